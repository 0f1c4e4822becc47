"""Drains and quarantines, which keep work off a node."""

from typing import Final

from msgspec.structs import replace

from evenhand.engine.handlers.checks import check_count
from evenhand.engine.rules.jobs import whole_job
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.fold import State
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND, nanos

FAILURES_MAX: Final = 3  # So many jobs in a row that fail at once put their node in quarantine.
AT_ONCE: Final = 60 * SECOND
LEASES_WITHIN: Final = 3600 * SECOND  # So does losing work to its lease twice within this time.


def drain(transitions: Transitions, command: commands.DrainNode, actor: str | None) -> None:
    """A node that is away can be drained too, since it may be rebooting."""
    state, node_id = transitions.state, command.node_id
    drains = state.maintenance.drains
    if not command.drained and command.evict_after is not None:
        raise Refused("evictAfter belongs to a drain, and drained is false")
    if node_id not in drains:
        if not command.drained:
            if node_id not in state.nodes:
                raise Refused(f"there is no node {node_id!r}, and no drain of one", "unknown")
            return
        check_count(len(drains) + 1, limits.NODES_MAX, "drained nodes")
    if command.drained and node_id not in state.nodes:
        transitions.warn(f"there is no node {node_id!r} now; it will be drained when it registers")
    evict_at = None if command.evict_after is None else state.now + nanos(command.evict_after)
    _record(transitions, facts.NodeDrained(node_id, command.drained, evict_at, command.reason or "", actor))


def evict(transitions: Transitions, node: Node) -> None:
    """A gang goes whole, also from its other nodes. A job whose time limit is reached just now is left to that."""
    ordered = transitions.state.maintenance.drains[node.id]
    _record(transitions, replace(ordered, evict_at=None))
    message = f"Evicted by the drain of node {node.id}" + (f": {ordered.reason}" if ordered.reason else "")
    for allocation in sorted(node.allocations.values(), key=lambda ask: ask.spec.allocation_id):
        timed_out = allocation.ends_by is not None and allocation.ends_by <= transitions.timers.settled
        for victim in () if allocation.ending or timed_out else whole_job(allocation):
            standing = transitions.standing(victim.app.queue)
            preemption = facts.Preemption("DRAIN", None, standing, standing)
            cut = message[: limits.REASON_LENGTH_MAX]
            transitions.request_end(victim, "PREEMPTED_BY_SCHEDULER", "EVICTED", cut, ordered.actor, preemption)


def _record(transitions: Transitions, fact: facts.NodeDrained | facts.NodeHealthChanged) -> None:
    if node := transitions.state.nodes.get(fact.node_id):
        transitions.change_node(node, fact)
        transitions.timers.review(node)
    else:
        transitions.record(fact)


def note_exit(transitions: Transitions, allocation: Ask, node: Node, exit_code: int | None) -> None:
    """An allocation has ended by its own Release, without having been asked to."""
    state = transitions.state
    if not state.queues["root"].policy.quarantine or node.quarantined:
        return
    health = _health(state, node.id)
    failures = health.failures + 1 if exit_code and state.now - allocation.allocated_at <= AT_ONCE else 0
    if failures >= FAILURES_MAX and _may_quarantine(state, node.id):
        _quarantine(transitions, node.id, f"{FAILURES_MAX} jobs in a row failed within a minute of starting")
    elif min(failures, FAILURES_MAX) != health.failures:
        _record(transitions, replace(health, failures=min(failures, FAILURES_MAX)))


def note_lost_lease(transitions: Transitions, node_id: str) -> None:
    """The node has been removed for its lease, with work on it."""
    state = transitions.state
    if not state.queues["root"].policy.quarantine:
        return
    health = _health(state, node_id)
    again = health.lease_lost_at is not None and state.now - health.lease_lost_at <= LEASES_WITHIN
    if again and _may_quarantine(state, node_id):
        _quarantine(transitions, node_id, "it lost work to its lease twice within an hour")
    else:
        _record(transitions, replace(health, lease_lost_at=state.now))


def _health(state: State, node_id: str) -> facts.NodeHealthChanged:
    return state.maintenance.health.get(node_id) or facts.NodeHealthChanged(node_id)


def _quarantine(transitions: Transitions, node_id: str, reason: str) -> None:
    state = transitions.state
    until = state.now + state.queues["root"].policy.quarantine
    _record(transitions, facts.NodeHealthChanged(node_id, quarantined_until=until, reason=reason))
    transitions.timers.review(state)


def _may_quarantine(state: State, node_id: str) -> bool:
    others = [other for other in state.maintenance.quarantined if other != node_id and other in state.nodes]
    allowed = _quarantines_max(len(state.nodes) + (node_id not in state.nodes))
    return len(others) < allowed and any(node.open and node.id != node_id for node in state.nodes.values())


def _quarantines_max(nodes: int) -> int:
    """A tenth of the nodes, but at least one and never the last, so that bad jobs cannot empty the cluster."""
    return max(min(max(nodes // 10, 1), nodes - 1), 0)


def review_quarantines(transitions: Transitions) -> None:
    """Ends those that are over, and those that the nodes that are left or the configuration no longer allow."""
    state, quarantined = transitions.state, transitions.state.maintenance.quarantined
    if not quarantined:
        return
    allowed, enabled = _quarantines_max(len(state.nodes)), state.queues["root"].policy.quarantine
    for node_id, until in sorted(quarantined.items(), key=lambda item: (-item[1], item[0])):
        present = node_id in state.nodes
        if not enabled or until <= transitions.timers.settled or (present and not allowed):
            _record(transitions, facts.NodeHealthChanged(node_id))
        else:
            allowed -= present
