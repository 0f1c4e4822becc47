"""The line of one leaf, worked out whole. The indexes keep the same order change by change."""

from collections.abc import Hashable
from typing import Any

from evenhand.engine.rules import order, plans, shares
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State


def job_of(state: State, ask: Ask) -> Hashable:
    """It is the same for the waiting asks that start together."""
    return ask.gang or (ask.app if ask.spec.placeholder and state.settings.own_rules else ask)


def line(state: State, leaf: Queue) -> list[Ask]:
    """The first ask of each waiting job that is not passed over, in the order in which they are served."""
    firsts: dict[Hashable, Ask] = {}
    for app in leaf.apps.values():
        waiting = [ask for ask in app.asks.values() if ask.node is None and not ask.passed_over]
        for ask in sorted(waiting, key=lambda ask: (-ask.spec.priority, ask.age)):
            firsts.setdefault(job_of(state, ask), ask)
    weights = {app: _weight(state, app) for app in leaf.apps.values()}
    priorities: dict[App, int] = {}
    for ask in firsts.values():
        priorities.setdefault(ask.app, ask.spec.priority)

    def key(ask: Ask) -> tuple[Any, ...]:
        app, by_priority = ask.app, leaf.policy.by_priority
        if state.settings.own_rules:
            first, *rest = plans.place(ask)
            return (first, weights[app], *rest) if by_priority else (weights[app], first, *rest)
        # Under YuniKorn's rules whole applications take turns, each by its most urgent ask.
        ranks = -priorities[app], weights[app] if leaf.policy.fair else app.age
        return *(ranks if by_priority else ranks[::-1]), app.age, -ask.spec.priority, ask.age

    return sorted(firsts.values(), key=key)


def _weight(state: State, app: App) -> list[float]:
    leaf = app.queue
    if leaf.policy.half_life and state.settings.own_rules:
        return [shares.past_usage(state.past_usage.get((leaf.path, app.spec.user)), state.now)]
    return order.application_share(state, app) if leaf.policy.fair else []
