"""Searches EventRecords. A page costs the same however long history is: one filter's index yields it in order."""

from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import Page
from evenhand.audit.queries.cuts import Cut
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import Events
from evenhand.history import tables
from evenhand.model.messages import EventRecord

_EVENTS: Final = tables.events
_SEQUENCE: Final = _EVENTS.c.sequence
_RECORD: Final = "partition sequence time_ns type object_id reference_id change_type change_detail message resource"
# The first of these that a question gives chooses the index: those that usually match fewest events come first.
_FILTERS: Final = {
    "key": _EVENTS.c.allocation_key,
    "app": _EVENTS.c.application_id,
    "node": _EVENTS.c.node_id,
    "detail": _EVENTS.c.change_detail,
    "user": _EVENTS.c.user_name,
}
_LATEST: Final = 20


def search(scope: Scope, question: Events) -> Page[EventRecord]:
    found = _find(scope, question)
    return scope.page(question, found, lambda index: found[index].sequence)


def latest(scope: Scope, **filters: Any) -> tuple[EventRecord, ...]:
    return tuple(reversed(_find(scope, Events(newest_first=True, limit=_LATEST, **filters))[:_LATEST]))


def _find(scope: Scope, question: Events) -> list[EventRecord]:
    low, high = _bounds(scope, question)
    where = [scope.own(_EVENTS), _SEQUENCE.between(low, high)]
    given = [(column, value) for name, column in _FILTERS.items() if (value := getattr(question, name)) is not None]
    order: list[sa.ColumnElement[Any]] = [_EVENTS.c.partition, _SEQUENCE]
    if given:
        (column, value), *others = given
        where += [_indexed(column, value), *(_unindexed(column) == value for column, value in others)]
        order.insert(0, column)
    if question.queue == "root":
        where.append(_unindexed(_EVENTS.c.queue).is_not(None))
    elif question.queue is not None and given:
        where.append(tables.in_subtree(_unindexed(_EVENTS.c.queue), question.queue))
    elif question.queue is not None:
        where = [scope.own(_EVENTS), _SEQUENCE.in_(_of_subtree(scope, question, question.queue, low, high))]
    query = sa.select(*(_EVENTS.c[name] for name in _RECORD.split())).where(*where)
    query = query.order_by(*_directed(question, *order)).limit(question.limit + 1)
    return [EventRecord(*row) for row in scope.connection.execute(query)]


def _bounds(scope: Scope, question: Events) -> tuple[int, int]:
    """Time never runs backwards, so a window is a range of sequences."""
    low, high = question.after, 2**63 - 1
    if scope.since is not None:
        low = max(low, _last_sequence(scope, scope.since - 1))
    if scope.past:
        high = _before_cut(scope, scope.cut) if scope.cut else _last_sequence(scope, scope.until)
    if (after := scope.after(int)) is not None:
        low, high = (low, min(high, max(after, 1) - 1)) if question.newest_first else (max(low, after), high)
    return min(low, 2**63 - 2) + 1, high


def _before_cut(scope: Scope, cut: Cut) -> int:
    """The sequence of the last event before the first that tells of the victim's preemption."""
    tells = (_EVENTS.c.type == "REQUEST") & _EVENTS.c.message.startswith("Preempted by")
    tells |= _unindexed(_EVENTS.c.change_detail) == "ALLOC_PREEMPT"
    its = (_indexed(_EVENTS.c.allocation_key, cut.allocation_key), _EVENTS.c.allocation_id == cut.allocation_id)
    first = scope.connection.scalar(sa.select(sa.func.min(_SEQUENCE + 0)).where(scope.own(_EVENTS), *its, tells))
    return _last_sequence(scope, cut.time) if first is None else int(first) - 1


def _last_sequence(scope: Scope, moment: int) -> int:
    query = sa.select(_SEQUENCE).where(scope.own(_EVENTS), _EVENTS.c.time_ns <= max(moment, -1))
    order = (_EVENTS.c.time_ns.desc(), _EVENTS.c.partition.desc(), _SEQUENCE.desc())
    return scope.connection.scalar(query.order_by(*order).limit(1)) or 0


def _of_subtree(scope: Scope, question: Events, queue: str, low: int, high: int) -> sa.Select[Any]:
    """The page's sequences. It ends no later than the page of any one queue would, which bounds what is sorted."""
    path = tables.queues.c.path
    paths = sa.select(path).where(scope.own(tables.queues), tables.in_subtree(path, queue)).distinct()
    each = paths.subquery()
    own = sa.select(_SEQUENCE).where(scope.own(_EVENTS), _indexed(_EVENTS.c.queue, each.c.path)).correlate(each)
    own = own.order_by(*_directed(question, _EVENTS.c.queue, _EVENTS.c.partition, _SEQUENCE))
    soonest = sa.func.max if question.newest_first else sa.func.min
    own_end = own.where(_SEQUENCE.between(low, high)).offset(question.limit).limit(1)
    ends = sa.select(own_end.scalar_subquery().label("sequence")).select_from(each)
    end = scope.connection.scalar(sa.select(soonest(ends.subquery().c.sequence)))
    if end is not None:  # It replaces a bound: of two on one side, SQLite seeks by only one.
        low, high = (end, high) if question.newest_first else (low, end)
    within = _SEQUENCE.between(low, high)
    if scope.connection.dialect.name == "postgresql":  # Given a plain join, it may choose to scan all events.
        pages = own.where(within).limit(question.limit + 1).lateral()
        query = sa.select(pages.c.sequence).select_from(each.join(pages, sa.true()))
        return query.order_by(*_directed(question, pages.c.sequence)).limit(question.limit + 1)
    query = sa.select(_SEQUENCE).where(scope.own(_EVENTS), within, _EVENTS.c.queue.in_(paths)).correlate(None)
    return query.order_by(*_directed(question, _SEQUENCE + 0)).limit(question.limit + 1)


def _indexed(column: sa.ColumnElement[str], value: object) -> Condition:
    """With plain `=`, PostgreSQL may walk the primary key in the hope of early matches. A list prevents that."""
    return column.in_([value, value])


def _unindexed(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    return column.concat("")


def _directed(question: Events, *columns: sa.ColumnElement[Any]) -> list[sa.ColumnElement[Any]]:
    return [column.desc() if question.newest_first else column for column in columns]
