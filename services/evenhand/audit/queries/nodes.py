"""Nodes as they were at a moment."""

from collections import defaultdict
from typing import Final

import sqlalchemy as sa

from evenhand.audit.answers import Drain, NodeDetail, NodeRow, NodeStatus, Page, Quarantine, Reservation
from evenhand.audit.queries import asks, events, plans
from evenhand.audit.queries.names import not_yet
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import DescribeNode, Nodes
from evenhand.history import rows, tables
from evenhand.model.quantities import SECOND

_NODES: Final = tables.nodes
_ALLOCATIONS_SHOWN: Final = 1_000


def listing(scope: Scope, question: Nodes) -> Page[NodeRow]:
    node_id = _NODES.c.node_id
    where = [scope.held(_NODES), node_id > (scope.after(str) or "")]
    if part := (question.name or "").strip():  # Unlike LIKE, this has no wildcards and minds case in both databases.
        where.append(sa.func.replace(node_id, part, "") != node_id)
    if question.state is not None:
        state = sa.case((_NODES.c.lapsed, "LAPSED"), (_closed(scope), "UNSCHEDULABLE"), else_="READY")
        where.append(state == question.state)
    versions = scope.load(rows.Node, *where, order=[node_id], limit=question.limit + 1)
    return scope.page(question, _rows(scope, versions), lambda index: versions[index].node_id)


def describe(scope: Scope, question: DescribeNode) -> NodeDetail:
    newest = [_NODES.c.from_ns.desc(), _NODES.c.ordinal.desc()]
    versions = scope.load(rows.Node, scope.begun(_NODES), _NODES.c.node_id == question.node, order=newest, limit=1)
    if not versions:
        raise not_yet("node", question.node)
    there = (scope.held(tables.asks), tables.asks.c.node_id == question.node, asks.allocated(scope))
    return NodeDetail(
        *scope.header,
        node=_rows(scope, versions)[0],
        allocations=tuple(asks.find(scope, *there, limit=_ALLOCATIONS_SHOWN)),
        reservations=tuple(reservations(scope, tables.reservations.c.node_id == question.node)[question.node]),
        events=events.latest(scope, node=question.node),
        device_use=_device_use(scope, versions[0], *there),
        plans=tuple(plan for plan in plans.held(scope).values() if question.node in plan.node_ids),
    )


def _device_use(scope: Scope, node: rows.Node, *there: Condition) -> dict[str, tuple[float, ...]]:
    taken = {name: [0.0] * count for name, count in node.devices.items()}
    for devices, size, count in asks.grouped(scope, [tables.asks.c.devices, asks.size(scope)], *there) if taken else ():
        for name in taken.keys() & (devices or {}).keys():
            each = size.stored.get(name, 0) / len(devices[name]) * node.devices[name] / node.capacity.stored[name]
            for index in (index for index in devices[name] if index < node.devices[name]):
                taken[name][index] += each * count
    return {name: tuple(round(part, 4) for part in parts) for name, parts in taken.items()}


def _closed(scope: Scope) -> Condition:
    """Whether a node takes no new work, whatever its lease."""
    drains, quarantines = tables.drains, tables.quarantines
    drained = sa.select(drains.c.node_id).where(scope.held(drains), drains.c.evict_ns.is_(None))
    quarantined = sa.select(quarantines.c.node_id).where(scope.held(quarantines))
    return ~_NODES.c.schedulable | _NODES.c.node_id.in_(drained.union_all(quarantined))


def reservations(scope: Scope, *where: Condition) -> dict[str, list[Reservation]]:
    """By node. The room that is held for a swap is no reservation."""
    kept, ask = tables.reservations, tables.asks
    query = sa.select(kept.c.node_id, ask.c.allocation_key, ask.c.application_id, asks.size(scope), kept.c.from_ns)
    its_ask = ask.c.allocation_id == kept.c.allocation_id + 0  # The sum keeps SQLite from going through all asks.
    query = query.add_columns(kept.c.kind == "CLAIM").join_from(kept, ask, its_ask)
    query = query.where(scope.held(kept), scope.own(ask), kept.c.kind != "SWAP", *where).order_by(kept.c.ordinal + 0)
    found = defaultdict(list)
    for node_id, *fields in scope.connection.execute(query):
        found[node_id].append(Reservation(*fields))
    return found


def count(scope: Scope) -> tuple[int, int]:
    """How many nodes are registered, and how many of them take no new work."""
    unavailable = sa.func.count().filter(_NODES.c.lapsed | _closed(scope))
    found = scope.connection.execute(sa.select(sa.func.count(), unavailable).where(scope.held(_NODES))).one()
    return found[0], found[1]


def _rows(scope: Scope, versions: list[rows.Node]) -> list[NodeRow]:
    node_id, names = tables.asks.c.node_id, [node.node_id for node in versions]
    allocated = asks.totals(scope, node_id, node_id.in_(names), asks.allocated(scope))
    reserved = reservations(scope, tables.reservations.c.node_id.in_(names))
    drains = {
        row.node_id: Drain(row.from_ns, row.evict_ns, row.reason, row.actor)
        for row in scope.load(rows.Drain, scope.held(tables.drains), order=[tables.drains.c.ordinal + 0])
    }
    quarantines = {
        row.node_id: Quarantine(row.from_ns, row.until_ns, row.reason)
        for row in scope.load(rows.Quarantine, scope.held(tables.quarantines), order=[tables.quarantines.c.ordinal + 0])
    }
    return [
        NodeRow(
            node_id=node.node_id,
            state=_state(scope, node, drains.get(node.node_id), quarantines.get(node.node_id)),
            capacity=node.capacity,
            allocated=allocated[node.node_id].resource(),
            occupied=node.occupied,
            allocations=allocated[node.node_id].count,
            reserved_for=tuple(reservation.allocation_key for reservation in reserved[node.node_id]),
            attributes=node.attributes,
            lease=node.lease_ns / SECOND if node.lease_ns else None,
            devices=node.devices,
            taints=node.taints,
            drain=drains.get(node.node_id),
            quarantine=quarantines.get(node.node_id),
        )
        for node in versions
    ]


def _state(scope: Scope, node: rows.Node, drain: Drain | None, quarantine: Quarantine | None) -> NodeStatus:
    if scope.known(node.to_ns) is not None:
        return "REMOVED"
    closed = not node.schedulable or quarantine or (drain and drain.evict_nano is None)
    return "LAPSED" if node.lapsed else "UNSCHEDULABLE" if closed else "READY"
