"""Asks and allocations as they were at a moment."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import AskRow, Page, ReasonCount
from evenhand.audit.queries import gangs, tags
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.audit.questions import Asks
from evenhand.history import tables
from evenhand.model.errors import Refused
from evenhand.model.quantities import nanos

_ASKS: Final = tables.asks
_TERMS: Final = ("priority", "held", "time_limit", "requeue")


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
    if question.gang is not None:
        where.append(gangs.is_member(scope, question.gang))
    if question.jobs and question.node is not None:
        raise Refused("a gang spans nodes, so jobs cannot be listed by node; list the asks on the node instead")
    if question.jobs:
        where.append(stands_for_job(scope))
    found = find(scope, *scope.first(_ASKS.c.allocation_id, where, live, question.limit + 1))
    shown = as_jobs(scope, found) if question.jobs else found
    return scope.page(question, shown, lambda index: found[index].allocation_id)


def stands_for_job(scope: Scope) -> Condition:
    """True of one ask of each job: the newest that is live, or else the newest.

    Each search ends at the first sibling that it meets, or is made for one member only, so a wide gang costs no more
    than its members.
    """
    other, ended = _ASKS.alias(), _by_then(scope, _ASKS.c.to_ns)
    newer, live = other.c.allocation_id > _ASKS.c.allocation_id, ~_by_then(scope, other.c.to_ns)

    def sibling(*where: Condition) -> Condition:
        query = sa.select(other.c.allocation_id).where(scope.begun(other), other.c.job_id == _ASKS.c.job_id, *where)
        # Given EXISTS, PostgreSQL may scan the table in the hope of an early match.
        return query.order_by(other.c.allocation_id).limit(1).correlate(_ASKS).scalar_subquery().is_not(None)

    superseded = sa.case(
        (_ASKS.c.gang_key.is_(None), _ASKS.c.requeued & ended),
        (~ended, sibling(newer, live)),
        (sibling(newer), True),
        else_=sibling(live),
    )
    return ~superseded


def as_jobs(scope: Scope, found: Sequence[AskRow]) -> list[AskRow]:
    """The rows, with its whole gang in the place of each member."""
    members: dict[int | None, list[AskRow]] = defaultdict(list)
    if jobs := {row.job_id for row in found if row.gang_key is not None}:
        for member in find(scope, scope.begun(_ASKS), _ASKS.c.job_id.in_(jobs)):
            members[member.job_id].append(member)
    return [row if row.gang_key is None else gangs.as_one(row, members[row.job_id]) for row in found]


def find(scope: Scope, *where: Condition, limit: int = 0) -> list[AskRow]:
    query = sa.select(*scope.columns(_ASKS), state(scope).label("state"), _reason(scope).label("reason"), size(scope))
    query = query.add_columns(*(term(scope, name).label(f"{name}_then") for name in _TERMS))
    query = query.where(*where).order_by(_ASKS.c.allocation_id).limit(limit or None)
    return [_row(scope, row) for row in scope.connection.execute(query)]


def allocated(scope: Scope) -> Condition:
    return _by_then(scope, _ASKS.c.allocated_ns)


def leaving(scope: Scope) -> Condition:
    return _by_then(scope, _ASKS.c.requested_ns)


def size(scope: Scope) -> sa.Label[Any]:
    return term(scope, "resource").label("size")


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


def term(scope: Scope, name: str) -> sa.ColumnElement[Any]:
    """A column that may have changed, as it was at the moment: the ask's own row has only the latest."""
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
    after, other = tables.dependencies, _ASKS.alias()
    leaving_jobs = sa.select(other.c.job_id).where(scope.held(other), _by_then(scope, other.c.requested_ns))
    reason = sa.func.coalesce(
        sa.case((term(scope, "held"), "HELD")),
        lasting(after, sa.literal("DEPENDENCY"), after.c.allocation_id == _ASKS.c.allocation_id),
        sa.case((_ASKS.c.attempt == 1, sa.null()), (_ASKS.c.job_id.in_(leaving_jobs), "GANG_LEAVING")),
        lasting(holds, hold, holds.c.application_number == _ASKS.c.application_number),
        lasting(kept, awaited, kept.c.allocation_id == _ASKS.c.allocation_id, kept.c.kind != "RESERVATION"),
        lasting(waits, waits.c.code, waits.c.group_id == term(scope, "group_id")),
        "BACKLOG",
    )
    return sa.case((state(scope) == "WAITING", reason))


def _row(scope: Scope, row: SqlRow) -> AskRow:
    allocated_ns, limit = scope.known(row.allocated_ns), row.time_limit_then
    return AskRow(
        allocation_key=row.allocation_key,
        allocation_id=row.allocation_id,
        application_id=row.application_id,
        queue=row.queue,
        user=row.user_name,
        state=row.state,
        reason=row.reason,
        resource=row.size,
        priority=row.priority_then,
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
        job_id=row.job_id or row.allocation_id,
        attempt=row.attempt,
        time_limit=limit,
        ends_by_nano=allocated_ns + nanos(limit) if limit and allocated_ns is not None else None,
        requeue=row.requeue_then,
        requeued=row.requeued and row.state == "ENDED",
        held=row.held_then,
        after=tuple(row.other_fields.get("after", ())),
        tolerations=tuple(row.other_fields.get("tolerations", ())),
        devices={} if allocated_ns is None else row.devices or {},
        gang_key=row.gang_key,
        rank=row.rank,
    )
