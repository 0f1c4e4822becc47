"""What happens when a timer falls due."""

from collections.abc import Callable
from typing import Any, Final

from evenhand.engine import timers
from evenhand.engine.decisions import standing
from evenhand.engine.ledger import Ledger
from evenhand.engine.preemption import quota
from evenhand.engine.preemption.laws import of_age_at
from evenhand.engine.state.entities import App, Ask, Node, Queue
from evenhand.model import facts


def cancel_quota_timers(ledger: Ledger) -> None:
    """Those whose excess is gone."""
    for queue in sorted(ledger.timers.quotas, key=lambda queue: queue.path):
        if queue.quota_due is None or not quota.excess(ledger.state, queue):
            ledger.set_quota_timer(queue, None)
            del ledger.timers.quotas[queue]


def _lease(ledger: Ledger, node: Node) -> None:
    if node.lapsed:
        ledger.remove_node(node, True, f"The lease of node {node.id} expired", None)
    else:
        capacity, occupied = node.capacity.resource, node.occupied.resource
        ledger.change_node(
            node, facts.NodeChanged(node.id, capacity, node.attributes, node.schedulable, occupied, True, None)
        )
        ledger.timers.node(node)


def _deadline(ledger: Ledger, ask: Ask) -> None:
    if ask.ending and ask.app.queue.policy.release_overdue:
        ledger.end(ask, ask.ending.termination_type, "DEADLINE", "The release was not confirmed in time", None, None)
        return
    ledger.record(facts.ReleaseOverdue(ask.key))
    ledger.index.leaving_changed(ask)


def _gang(ledger: Ledger, app: App) -> None:
    ledger.set_gang_timer(app, None)
    if app.state == "ACCEPTED":
        ledger.enter(app, "FAILING" if app.spec.hard else "RESUMING")
    message = "The placeholder timeout passed"
    for ask in list(app.asks.values()):
        if ask.node and ask.spec.placeholder and not ask.ending:
            ledger.request_end(ask, "TIMEOUT", "GANG_TIMEOUT", message)
        elif not ask.node and (ask.spec.placeholder or app.state == "FAILING"):
            ledger.end(ask, "TIMEOUT", "GANG_TIMEOUT", message, None, None)


def _completing(ledger: Ledger, app: App) -> None:
    if not app.asks:
        ledger.enter(app, "COMPLETED")
        return
    ledger.record(facts.AppClosing(app.id))
    for placeholder in app.asks.values():
        if not placeholder.ending:
            ledger.request_end(placeholder, "TIMEOUT", "COMPLETING_TIMEOUT", "The application has finished")


def _expiry(ledger: Ledger, number: int) -> None:
    ledger.record(facts.AppExpired(ledger.state.ended[number][0], number))


def _quota(ledger: Ledger, queue: Queue) -> None:
    state = ledger.state
    excess, claimant = quota.excess(state, queue), standing(state, queue)
    victims = quota.victims(state, queue, excess)
    for victim in victims:
        leaf = victim.app.queue
        message = f"Preempted by Quota change enforcement process in {leaf.path}"
        preemption = facts.Preemption("QUOTA", None, claimant, standing(state, leaf))
        ledger.request_end(victim, "PREEMPTED_BY_SCHEDULER", "PREEMPTED", message, preemption=preemption)
    if victims:
        ledger.record(facts.QuotaEnforced(queue.path))
    later = (time for time in map(of_age_at, quota.takeable(queue, excess)) if time > state.now)
    ledger.set_quota_timer(queue, min(later, default=None))


def _of_age(ledger: Ledger, victim: Ask) -> None:
    if victim.node:
        ledger.index.charge(victim.app, victim.node, 0)


ON_DUE: Final[dict[int, Callable[[Ledger, Any], None]]] = {
    timers.LEASE: _lease,
    timers.DEADLINE: _deadline,
    timers.GANG: _gang,
    timers.COMPLETING: _completing,
    timers.EXPIRY: _expiry,
    timers.QUOTA: _quota,
    timers.IDLE: Ledger.remove_queue,
    timers.OF_AGE: _of_age,
}
