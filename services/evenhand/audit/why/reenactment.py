"""A past moment as the engine saw it, so that the engine's own rules can be asked about it.

It is a real `State`, folded from facts that are made up from history's rows. They have only what the rules read.
"""

from collections import defaultdict
from functools import cached_property
from typing import Final

import sqlalchemy as sa

from evenhand.audit.queries import asks
from evenhand.audit.queries.scope import Scope, SqlRow
from evenhand.audit.queries.tree import Tree
from evenhand.engine import State
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.packing import GUARD
from evenhand.history import rows, tables
from evenhand.model import facts
from evenhand.model.quantities import NOTHING, Resource

_ASKS: Final = tables.asks
_SPEC_COLUMNS: Final = ("allocation_id", "allocation_key", "application_id", "queue", "user_name", "priority")


class Reenactment:
    """At first it has the queues, the nodes and the one waiting `ask`. `crowded` adds the other work."""

    def __init__(
        self, scope: Scope, tree: Tree, nodes: list[rows.Node], app: rows.Application, ask: rows.Ask, size: Resource
    ) -> None:
        self._scope = scope
        self.state = state = State()
        for path, queue in tree.queues.items():
            state.apply(facts.QueueAdded(path, queue.settings, queue.dynamic))
        for node in nodes:
            self._add_node(node)
        self.ask = self._add_ask(ask, size, ask.node_selector)
        if app.charged_group is not None:
            state.apply(facts.AppCharged(app.application_id, app.charged_group))

    def names(self, types: int) -> list[str]:
        """Of some of the types that the ask uses."""
        return [name for name in self.ask.size.resource if types >> self.state.lanes.shifts[name] & GUARD]

    @cached_property
    def crowded(self) -> State:
        """The state with all allocations, reservations, claims and swaps."""
        scope, kept = self._scope, tables.reservations
        reserving = _ASKS.c.allocation_id.in_(sa.select(kept.c.allocation_id).where(scope.held(kept)))
        names = (*_SPEC_COLUMNS, "required_node", "node_id", "allocated_ns", "requested_ns", "overdue_ns")
        columns = [scope.as_then(_ASKS.c[name]).label(name) for name in names]
        query = sa.select(*columns, asks.size(scope)).where(scope.held(_ASKS), asks.allocated(scope) | reserving)
        for row in scope.stream(query):
            if row.allocation_id != self.ask.spec.allocation_id:
                self._add_ask(row, row.size, {})
                if scope.known(row.allocated_ns) is not None:
                    self._allocate(row)
        victims = defaultdict(list)
        for victim in scope.load(rows.Preemption, scope.held(tables.preemptions)):
            victims[victim.preemptor_id].append(victim)
        for reservation in scope.load(rows.Reservation, scope.held(kept)):
            self._keep(reservation, victims[reservation.allocation_id])
        self.state.now = scope.until
        return self.state

    def _add_node(self, node: rows.Node) -> None:
        name, capacity, attributes = node.node_id, node.capacity, node.attributes
        self.state.apply(facts.NodeRegistered(name, capacity, attributes, node.schedulable, None, None))
        if node.occupied or node.lapsed:
            change = facts.NodeChanged(name, capacity, attributes, node.schedulable, node.occupied, node.lapsed, None)
            self.state.apply(change)

    def _add_ask(self, row: SqlRow, size: Resource, selector: dict[str, tuple[str, ...]]) -> Ask:
        if row.application_id not in self.state.apps:
            self.state.apply(_submission(row))
        added = facts.AskAdded(
            application_id=row.application_id,
            allocation_key=row.allocation_key,
            resource=size,
            priority=row.priority,
            required_node=row.required_node,
            node_selector=selector,
            allocation_id=row.allocation_id,
            group_id=0,
            created=0,
            actor=None,
        )
        self.state.apply(added)
        return self.state.asks[row.allocation_key]

    def _allocate(self, row: SqlRow) -> None:
        state, key = self.state, row.allocation_key
        state.now = row.allocated_ns
        state.apply(facts.Allocated(key, row.node_id, False))
        if self._scope.known(row.requested_ns) is not None:
            state.apply(facts.ReleaseRequested(key, "STOPPED_BY_RM", "RELEASED", 0, "", None, None, None))
        if self._scope.known(row.overdue_ns) is not None:
            state.apply(facts.ReleaseOverdue(key))

    def _keep(self, kept: rows.Reservation, victims: list[rows.Preemption]) -> None:
        key = kept.allocation_key
        if kept.placeholder_key is not None:
            self.state.apply(facts.SwapBegun(key, kept.placeholder_key, kept.node_id))
            return
        self.state.apply(facts.Reserved(key, kept.node_id))
        if kept.kind == "CLAIM":
            this_round = tuple(victim.allocation_key for victim in victims if victim.ordinal > kept.ordinal)
            self.state.apply(facts.Claimed(key, this_round))


def _submission(ask: SqlRow) -> facts.AppSubmitted:
    return facts.AppSubmitted(
        application_id=ask.application_id,
        number=0,
        queue=ask.queue,
        requested_queue=ask.queue,
        user=ask.user_name,
        groups=(),
        tags={},
        placeholder_ask=NOTHING,
        hard=False,
        placeholder_timeout=0,
        completing_timeout=0,
        actor=None,
    )
