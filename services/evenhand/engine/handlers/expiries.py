"""The state's timers: when each is due, and what it then does.

To add one, write those two functions and list them in `TIMERS`. Whatever starts it calls `Timers.review`.
"""

from typing import Any, Final

from msgspec.structs import replace

from evenhand.engine.handlers import endings, maintenance, nodes
from evenhand.engine.rules import quota
from evenhand.engine.rules.ages import of_age_at
from evenhand.engine.rules.jobs import whole_job
from evenhand.engine.state.entities import App, Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.timers import Timer
from evenhand.engine.transitions import Transitions
from evenhand.model import facts
from evenhand.model.quantities import SECOND

IDLE_FOR: Final = 10 * SECOND  # An empty queue that is dynamic or draining is removed after this time.
EXPIRE_AFTER: Final = 3 * 86_400 * SECOND  # An ended application is forgotten after this time.


def _lease_due(node: Node) -> int | None:
    """A node lapses one lease after it was last heard, and is removed after two."""
    return None if node.lease is None else node.heard + node.lease * (2 if node.lapsed else 1)


def _lease_passed(transitions: Transitions, node: Node) -> None:
    if node.lapsed:
        nodes.lose(transitions, node, True, f"The lease of node {node.id} expired", None)
    else:
        transitions.change_node(node, replace(nodes.unchanged(node), lapsed=True))


def _limit_reached(transitions: Transitions, ask: Ask) -> None:
    message = f"It reached its time limit of {ask.spec.time_limit:,.10g} s"
    transitions.request_end(ask, "TIMEOUT", "TIME_LIMIT", message)


def _release_due(ask: Ask) -> int | None:
    return ask.ending.deadline if ask.ending and not ask.overdue else None


def _release_unconfirmed(transitions: Transitions, ask: Ask) -> None:
    if ask.ending and ask.app.queue.policy.release_overdue:
        message = "The release was not confirmed in time"
        endings.end(transitions, [ask], endings.End(ask.ending.termination_type, "DEADLINE", message))
    else:
        transitions.record(facts.ReleaseOverdue(ask.key))


def _gang_timed_out(transitions: Transitions, app: App) -> None:
    transitions.set_gang_timer(app, None)
    transitions.advance(app, "HARD_GANG_TIMED_OUT" if app.spec.hard else "SOFT_GANG_TIMED_OUT")
    message = "The placeholder timeout passed"
    for ask in list(app.asks.values()):
        if ask.node and ask.spec.placeholder and not ask.ending:
            transitions.request_end(ask, "TIMEOUT", "GANG_TIMEOUT", message)
        elif not ask.node and (ask.spec.placeholder or app.state == "FAILING") and transitions.state.is_live(ask):
            asks = ask.gang.by_rank() if ask.gang else [ask]
            endings.end(transitions, asks, endings.End("TIMEOUT", "GANG_TIMEOUT", message))


def _completion_due(app: App) -> int | None:
    if app.state != "COMPLETING" or app.closing or app.removed:
        return None
    return app.since + app.spec.completing_timeout


def _complete(transitions: Transitions, app: App) -> None:
    """Placeholders that are left over are asked to end first."""
    if not app.asks:
        transitions.advance(app, "CLOSED")
        return
    transitions.record(facts.AppClosing(app.id))
    for placeholder in app.asks.values():
        if not placeholder.ending:
            transitions.request_end(placeholder, "TIMEOUT", "COMPLETING_TIMEOUT", "The application has finished")


def _oldest_expiry_due(state: State) -> int | None:
    for _, ended in state.ended.values():
        return ended + EXPIRE_AFTER
    return None


def _expire_oldest(transitions: Transitions, state: State) -> None:
    number, (application_id, _) = next(iter(state.ended.items()))
    transitions.record(facts.AppExpired(application_id, number))


def _quarantine_due(state: State) -> int | None:
    return min(state.maintenance.quarantined.values()) if state.maintenance.quarantined else None


def _enforce_quota(transitions: Transitions, queue: Queue) -> None:
    """The timer is set again for the first allocation that was spared only for its youth."""
    state, settled = transitions.state, transitions.timers.settled
    excess, claimant = quota.excess(state, queue), transitions.standing(queue)
    victims = quota.victims(state, queue, excess, settled)
    for victim in victims:
        for member in whole_job(victim):
            transitions.preempt(member, "QUOTA", None, claimant)
    if victims:
        transitions.record(facts.QuotaEnforced(queue.path))
    later = (time for time in map(of_age_at, quota.takeable(queue, excess)) if time > settled)
    transitions.set_quota_timer(queue, min(later, default=None))


def cancel_quota_timers(transitions: Transitions) -> None:
    """Stops the timers of queues that are no longer over their maximum."""
    for queue in sorted(transitions.state.quota_timed, key=lambda queue: queue.path):
        if not quota.excess(transitions.state, queue):
            transitions.set_quota_timer(queue, None)


def _idleness_due(queue: Queue) -> int | None:
    return None if queue.idle_since is None else queue.idle_since + IDLE_FOR


# The timers of one subject that are due together fire in this order.
TIMERS: Final[tuple[Timer[Any], ...]] = (
    Timer(Node, _lease_due, _lease_passed),
    Timer(Node, lambda node: node.closes_at, maintenance.evict),
    Timer(Ask, lambda ask: None if ask.ending else ask.ends_by, _limit_reached),
    Timer(Ask, _release_due, _release_unconfirmed),
    Timer(App, lambda app: app.gang_due, _gang_timed_out),
    Timer(App, _completion_due, _complete),
    Timer(State, _oldest_expiry_due, _expire_oldest),
    Timer(State, _quarantine_due, lambda transitions, _: maintenance.review_quarantines(transitions)),
    Timer(Queue, lambda queue: queue.quota_due, _enforce_quota),
    Timer(Queue, _idleness_due, Transitions.remove_queue),
)
