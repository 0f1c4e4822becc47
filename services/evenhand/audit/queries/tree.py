"""The queue tree as it was at a moment."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from evenhand.audit.answers import QueueRow
from evenhand.audit.queries.scope import Scope
from evenhand.engine.state.entities import Policy, Queue
from evenhand.engine.state.packing import Lanes
from evenhand.history import rows, tables
from evenhand.model.errors import Refused
from evenhand.model.quantities import NOTHING, Resource


def lineage(path: str) -> Iterator[str]:
    """The queue, then its ancestors."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def is_beneath(path: str, top: str) -> bool:
    """A queue is beneath itself too."""
    return path == top or path.startswith(f"{top}.")


def policy_of(queues: Mapping[str, rows.Queue], path: str) -> Policy:
    """A queue's properties after inheritance, which the engine's own code works out."""
    queue, lanes = None, Lanes()
    for each in reversed(list(lineage(path))):
        queue = Queue(each, queue, queues[each].settings, queues[each].dynamic, lanes)
    return queue.policy if queue else Policy()


def latest_usage(scope: Scope, path: str | sa.ColumnElement[str], *columns: Any) -> sa.Select[Any]:
    """One probe of an index, where `held` would read all that came later."""
    usage = tables.queue_usage
    query = sa.select(*columns).where(scope.begun(usage), usage.c.path == path)
    return query.order_by(usage.c.from_ns.desc(), usage.c.ordinal.desc()).limit(1)


class Tree:
    """Every queue at the scope's moment."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        found = scope.load(rows.Queue, scope.held(tables.queues), order=[tables.queues.c.ordinal + 0])
        self.queues = {queue.path: queue for queue in sorted(found, key=lambda queue: queue.path.split("."))}

    @cached_property
    def policies(self) -> dict[str, Policy]:
        return {path: policy_of(self.queues, path) for path in self.queues}

    @cached_property
    def usage(self) -> dict[str, rows.QueueUsage]:
        scope, usage = self._scope, tables.queue_usage
        each = latest_usage(scope, tables.queues.c.path, usage.c.ordinal).correlate(tables.queues).scalar_subquery()
        ordinals = sa.select(each).select_from(tables.queues).where(scope.held(tables.queues))
        return {row.path: row for row in scope.load(rows.QueueUsage, scope.own(usage), usage.c.ordinal.in_(ordinals))}

    @cached_property
    def capacity(self) -> Resource:
        held = sa.select(tables.capacities.c.capacity).where(self._scope.held(tables.capacities))
        return self._scope.connection.scalar(held) or NOTHING

    def row(self, path: str) -> QueueRow:
        if path not in self.queues:
            raise Refused(f"there was no queue {path!r} at that time; its `history` shows when there was", "unknown")
        queue, usage = self.queues[path], self.usage[path]
        above = {name: usage.allocated.stored.get(name, 0) - own for name, own in queue.guaranteed.items_stored}
        return QueueRow(
            queue=path,
            leaf=queue.leaf,
            dynamic=queue.dynamic,
            draining=any(self.queues[each].left_out for each in lineage(path)),
            used=usage.allocated,
            demand=usage.pending,
            leaving=usage.preempting,
            placeholder=usage.placeholder,
            borrowed=Resource.of({name: amount for name, amount in above.items() if amount > 0}),
            guaranteed=queue.guaranteed,
            max=self.capacity if path == "root" else queue.maximum,
            applications=usage.applications,
            running=usage.allocations,
            waiting=usage.waiting_asks,
        )
