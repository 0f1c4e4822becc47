"""Asks and allocations as they were at a moment."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import AskRow, Page, ReasonCount
from evenhand.audit.queries import tags
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.audit.questions import Asks
from evenhand.history import tables

_ASKS: Final = tables.asks


def listing(scope: Scope, question: Asks) -> Page[AskRow]:
    where, live = [], not question.ended and question.state != "ENDED"
    if question.queue is not None:
        where.append(tables.in_subtree(_ASKS.c.queue, question.queue))
    if question.node is not None:
        where += [_ASKS.c.node_id == question.node, allocated(scope)]
    if question.state == "ALLOCATED":
        where.append(state(scope).in_(["RUNNING", "RELEASING"]))
    elif question.state is not None:
        where.append(state(scope) == question.state)
    equal = (
        (_ASKS.c.application_id, question.app),
        (_ASKS.c.user_name, question.user),
        (_reason(scope), question.reason),
    )
    where += [column == value for column, value in equal if value is not None]
    where += tags.on_ask(scope, _ASKS, question.tag)
    found = find(scope, *scope.first(_ASKS.c.allocation_id, where, live, question.limit + 1))
    return scope.page(question, found, lambda index: found[index].allocation_id)


def find(scope: Scope, *where: Condition, limit: int = 0) -> list[AskRow]:
    query = sa.select(*scope.columns(_ASKS), state(scope).label("state"), _reason(scope).label("reason"), size(scope))
    query = query.where(*where).order_by(_ASKS.c.allocation_id).limit(limit or None)
    return [_row(scope, row) for row in scope.connection.execute(query)]


def allocated(scope: Scope) -> Condition:
    return _by_then(scope, _ASKS.c.allocated_ns)


def leaving(scope: Scope) -> Condition:
    return _by_then(scope, _ASKS.c.requested_ns)


def size(scope: Scope) -> sa.Label[Any]:
    return _sized(scope, "resource").label("size")


def grouped(scope: Scope, keys: Sequence[sa.ColumnElement[Any]], *where: Condition) -> Sequence[SqlRow]:
    """How many of the live asks have each value of `keys`. The count comes last."""
    live = sa.select(*keys).where(scope.held(_ASKS), *where).subquery()
    return scope.connection.execute(sa.select(*live.c, sa.func.count()).group_by(*live.c)).all()


def totals(scope: Scope, key: sa.ColumnElement[Any], *where: Condition) -> dict[Any, Total]:
    """The sum of the live asks for each value of `key`."""
    found: dict[Any, Total] = defaultdict(Total)
    for value, resource, count in grouped(scope, [key, size(scope)], *where):
        found[value].add(resource, count)
    return found


def reasons(scope: Scope, *where: Condition) -> tuple[ReasonCount, ...]:
    counts = grouped(scope, [_reason(scope).label("reason")], ~allocated(scope), *where)
    return tuple(ReasonCount(*row) for row in sorted(counts, key=lambda row: (-row[1], row[0])))


def _by_then(scope: Scope, moment: sa.ColumnElement[int]) -> Condition:
    moment = scope.as_then(moment)
    return sa.and_(moment.is_not(None), moment <= scope.until)


def _sized(scope: Scope, name: str) -> sa.ColumnElement[Any]:
    """The ask's resource or group at the moment: its own row has only the latest."""
    if not scope.past:
        return _ASKS.c[name]
    sizes = tables.ask_sizes
    then = sa.select(sizes.c[name]).where(scope.begun(sizes), sizes.c.allocation_id == _ASKS.c.allocation_id)
    then = then.order_by((sizes.c.ordinal + 0).desc()).limit(1).correlate(_ASKS)
    return sa.type_coerce(sa.case((_ASKS.c.resized, then.scalar_subquery()), else_=_ASKS.c[name]), _ASKS.c[name].type)


def state(scope: Scope) -> sa.ColumnElement[str]:
    ended = _by_then(scope, _ASKS.c.to_ns)
    return sa.case((ended, "ENDED"), (leaving(scope), "RELEASING"), (allocated(scope), "RUNNING"), else_="WAITING")


def _reason(scope: Scope) -> sa.ColumnElement[str]:
    """Why it waits. `stretches` does the same for one ask over time."""

    now = scope.between(scope.until, scope.until)

    def lasting(table: sa.Table, value: sa.ColumnElement[str], *where: Condition) -> sa.ScalarSelect[str]:
        return sa.select(value).where(now.touches(table), *where).limit(1).correlate(_ASKS).scalar_subquery()

    holds, kept, waits = tables.holds, tables.reservations, tables.group_waits
    hold = sa.case(
        (holds.c.by_queue.is_not(None), "QUEUE_APPLICATIONS"),
        (holds.c.by_user_limit.is_not(None), "USER_APPLICATIONS"),
        (holds.c.by_group_limit.is_not(None), "GROUP_APPLICATIONS"),
    )
    awaited = sa.case((kept.c.kind == "SWAP", "PLACEHOLDER_LEAVING"), else_="VICTIMS_LEAVING")
    reason = sa.func.coalesce(
        lasting(holds, hold, holds.c.application_number == _ASKS.c.application_number),
        lasting(kept, awaited, kept.c.allocation_id == _ASKS.c.allocation_id, kept.c.kind != "RESERVATION"),
        lasting(waits, waits.c.code, waits.c.group_id == _sized(scope, "group_id")),
        "BACKLOG",
    )
    return sa.case((state(scope) == "WAITING", reason))


def _row(scope: Scope, row: SqlRow) -> AskRow:
    allocated_ns = scope.known(row.allocated_ns)
    return AskRow(
        allocation_key=row.allocation_key,
        allocation_id=row.allocation_id,
        application_id=row.application_id,
        queue=row.queue,
        user=row.user_name,
        state=row.state,
        reason=row.reason,
        resource=row.size,
        priority=row.priority,
        placeholder=row.placeholder,
        task_group=row.task_group,
        required_node=row.required_node,
        node_selector=row.node_selector,
        tags=row.tags,
        node_id=None if allocated_ns is None else row.node_id,
        asked_nano=row.from_ns,
        allocated_nano=allocated_ns,
        requested_nano=scope.known(row.requested_ns),
        ended_nano=scope.known(row.to_ns),
        termination_type=row.termination_type if row.state in ("RELEASING", "ENDED") else None,
    )
