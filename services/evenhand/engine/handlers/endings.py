"""Ending asks, with all that follows for the rest of their gangs and for the jobs that wait for them."""

from collections import deque
from collections.abc import Iterable

import msgspec
from msgspec.structs import astuple, replace

from evenhand.engine.rules.jobs import whole_job
from evenhand.engine.state.entities import Ask, Gang
from evenhand.engine.transitions import Transitions
from evenhand.model import facts
from evenhand.model.commands import TerminationType


class End(msgspec.Struct, frozen=True, gc=False):
    how: TerminationType
    cause: facts.Cause
    message: str
    exit_code: int | None = None
    actor: str | None = None


def end(transitions: Transitions, asks: list[Ask], why: End) -> None:
    """All of the asks end before anything follows, so none of them is first asked to end for another's sake."""
    for ask in asks:
        transitions.end(ask, why.how, why.cause, why.message, why.exit_code, why.actor)
    state = transitions.state
    if state.gangs:
        broken = {ask.gang: ask for ask in reversed(asks) if ask.gang and _breaks_gang(ask, why)}
        for gang, culprit in broken.items():
            asks = [*asks, *_stop_rest(transitions, gang, culprit, why)]
    if state.dependents:
        tell_dependents(transitions, asks)


def _breaks_gang(member: Ask, why: End) -> bool:
    return member.node is None or bool(why.exit_code) or (why.how == "NODE_REMOVED" and not member.ending)


def _stop_rest(transitions: Transitions, gang: Gang, culprit: Ask, why: End) -> list[Ask]:
    """Returns the members that ended at once."""
    if culprit.node is None:
        waiting = [member for member in gang.by_rank() if member.node is None]
        cancel_requeue(transitions, gang.by_rank(), why.actor)
        for member in waiting:
            transitions.end(member, "STOPPED_BY_RM", "GANG_FAILED", f"{culprit.key} was withdrawn", None, why.actor)
        return waiting
    for member in whole_job(culprit):
        if why.exit_code:
            message = f"{culprit.key} of its gang failed with exit code {why.exit_code}"
            transitions.request_end(member, "STOPPED_BY_RM", "GANG_FAILED", message)
        else:
            message = f"{culprit.key} of its gang lost its node, {culprit.node.id}"
            transitions.request_end(member, "NODE_REMOVED", "GANG_LOST", message)
    return []


def cancel_requeue(transitions: Transitions, asks: Iterable[Ask], actor: str | None) -> None:
    """For those that have been asked to end, and would then have waited again."""
    for ask in asks:
        if ask.ending and ask.ending.requeue and ask.spec.requeue:
            transitions.update(ask, replace(ask.spec, requeue=0), actor)


def tell_dependents(transitions: Transitions, ended: Iterable[Ask]) -> None:
    """A job whose predecessor has failed ends too, and so may a chain of any length."""
    state = transitions.state
    keys = deque(key for ask in ended for key in _keys(ask))
    while keys:
        key = keys.popleft()
        if key not in state.dependents or key in state.asks or key in state.gangs:
            continue
        outcome = state.ended_jobs.get(key)
        for ask in sorted(state.dependents[key], key=lambda ask: ask.spec.allocation_id):
            if outcome and outcome.succeeded:
                transitions.record(facts.DependencyMet(ask.key, key))
            else:
                transitions.end(ask, *astuple(failed_dependency(key)))
                keys += _keys(ask)


def failed_dependency(key: str) -> End:
    return End("STOPPED_BY_RM", "DEPENDENCY_FAILED", f"It was to run after {key}, which did not succeed")


def _keys(ask: Ask) -> tuple[str, ...]:
    return (ask.key, ask.gang.key) if ask.gang else (ask.key,)
