"""The queue tree as it was at a moment."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from evenhand.audit.answers import QueueRow
from evenhand.audit.queries import asks, pools
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.queries.shares import Shares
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
        if scope.cut:
            return self._recounted()
        each = latest_usage(scope, tables.queues.c.path, usage.c.ordinal).correlate(tables.queues).scalar_subquery()
        ordinals = sa.select(each).select_from(tables.queues).where(scope.held(tables.queues))
        return {row.path: row for row in scope.load(rows.QueueUsage, scope.own(usage), usage.c.ordinal.in_(ordinals))}

    @cached_property
    def capacity(self) -> Resource:
        if self._scope.cut:
            total = Total()
            for node in self._scope.load(rows.Node, self._scope.held(tables.nodes)):
                total.add(node.capacity)
            return total.resource().positive()
        held = sa.select(tables.capacities.c.capacity).where(self._scope.held(tables.capacities))
        return self._scope.connection.scalar(held) or NOTHING

    @cached_property
    def shares(self) -> Shares:
        return Shares(self._scope, self.queues, self.usage, self.capacity)

    @cached_property
    def _borrowed(self) -> dict[str, Counter[str]]:
        return pools.borrowed(self.queues, self.usage)

    @cached_property
    def _leaving(self) -> dict[str, Total]:
        """A queue's usage row has only what is being preempted, and not what was asked to end for other reasons."""
        return self._sums(tables.asks.c.requested_ns.is_not(None), asks.leaving(self._scope))

    def _sums(self, *where: Condition) -> dict[str, Total]:
        """Of the live asks beneath each queue."""
        sums: dict[str, Total] = defaultdict(Total)
        for leaf, size, count in asks.grouped(self._scope, [tables.asks.c.queue, asks.size(self._scope)], *where):
            for path in lineage(leaf):
                sums[path].add(size, count)
        return sums

    def _recounted(self) -> dict[str, rows.QueueUsage]:
        """Usage is stored for the end of each batch only."""
        scope, ask, apps = self._scope, tables.asks.c, tables.applications
        used, waiting = self._sums(asks.allocated(scope)), self._sums(~asks.allocated(scope))
        preempting = self._sums(asks.leaving(scope), ask.termination_type == "PREEMPTED_BY_SCHEDULER")
        placeholder = self._sums(asks.allocated(scope), ask.placeholder)
        leaves = scope.connection.scalars(sa.select(apps.c.queue).where(scope.held(apps), apps.c.queue.is_not(None)))
        applications = Counter(path for leaf in leaves for path in lineage(leaf))
        return {
            path: rows.QueueUsage(
                partition=scope.freshness.partition,
                ordinal=0,
                from_ns=scope.until,
                to_ns=None,
                path=path,
                allocated=used[path].resource().positive(),
                pending=waiting[path].resource().positive(),
                preempting=preempting[path].resource().positive(),
                placeholder=placeholder[path].resource().positive(),
                allocations=used[path].count,
                waiting_asks=waiting[path].count,
                applications=applications[path],
            )
            for path in self.queues
        }

    def row(self, path: str) -> QueueRow:
        if path not in self.queues:
            raise Refused(f"there was no queue {path!r} at that time; its `history` shows when there was", "unknown")
        queue, usage = self.queues[path], self.usage[path]
        return QueueRow(
            queue=path,
            leaf=queue.leaf,
            dynamic=queue.dynamic,
            draining=any(self.queues[each].left_out for each in lineage(path)),
            used=usage.allocated,
            demand=usage.pending,
            leaving=self._leaving[path].resource().positive(),
            placeholder=usage.placeholder,
            borrowed=Resource.of(+self._borrowed[path]),
            guaranteed=queue.guaranteed,
            max=self.capacity if path == "root" else queue.maximum,
            applications=usage.applications,
            running=usage.allocations,
            waiting=usage.waiting_asks,
            preempting=usage.preempting,
            fair_share=self.shares.fair_share(path),
            share=self.shares.share(path),
            past_usage=self.shares.past_usage(path),
        )
