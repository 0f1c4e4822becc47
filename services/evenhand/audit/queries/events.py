"""Searches EventRecords. A page costs the same however long history is: one filter's index yields it in order.

A page is picked among `event_rows`, which has the indexes, and only those rows are then made into events.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.answers import Page
from evenhand.audit.queries import gangs, tags
from evenhand.audit.queries.cuts import Cut
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import Events
from evenhand.history import tables
from evenhand.model.messages import EventRecord

_ROWS: Final = tables.event_rows
_SEQUENCE: Final = _ROWS.c.sequence
_BLOCK: Final = _SEQUENCE.op(">>")(sa.literal_column(str(tables.BLOCK_BITS)))
_PAIRED: Final = sa.literal_column("paired", sa.types.NULLTYPE)  # Bare, as the index has it.
# After a key, the first of these that a question gives chooses the index: those that match fewest events come first.
_FILTERS: Final = {
    "app": _ROWS.c.application_id,
    "node": _ROWS.c.node_id,
    "detail": _ROWS.c.change_detail,
    "user": _ROWS.c.user_name,
}
_LATEST: Final = 20


def search(scope: Scope, question: Events) -> Page[EventRecord]:
    found = _find(scope, question)
    return scope.page(question, found, lambda index: found[index].sequence)


def latest(scope: Scope, **filters: Any) -> tuple[EventRecord, ...]:
    return tuple(reversed(_find(scope, Events(newest_first=True, limit=_LATEST, **filters))[:_LATEST]))


def _find(scope: Scope, question: Events) -> list[EventRecord]:
    low, high = _bounds(scope, question)
    picked = list(_pick(scope, question, low - 1, high))
    if question.detail == "NODE_ALLOC":
        picked += _pick(scope, replace(question, detail=None), low - 1, high, only_pairs=True)
    found = [
        event
        for event in _events_of(scope, picked)
        if low <= event.sequence <= high and question.detail in (None, event.event_change_detail)
    ]
    return sorted(found, key=lambda event: event.sequence, reverse=question.newest_first)[: question.limit + 1]


def _events_of(scope: Scope, sequences: Sequence[int]) -> Iterator[EventRecord]:
    """What the view `events` makes of these rows. Neither planner looks up a list of sequences in the view itself."""
    row, ask, size = _ROWS.c, tables.asks.c, tables.ask_sizes.c
    first_size = sa.select(size.resource).where(size.partition == ask.partition, size.ordinal == ask.ordinal)
    resource = sa.func.coalesce(row.resource, sa.case((ask.resized, first_size.scalar_subquery()), else_=ask.resource))
    its = (ask.partition == row.partition) & (ask.allocation_id == row.allocation_id)
    query = sa.select(*(resource.label("resource") if column is row.resource else column for column in row))
    query = query.add_columns(ask.allocation_key).outerjoin_from(_ROWS, tables.asks, its)
    for one in scope.connection.execute(
        query.where(row.partition == scope.freshness.partition, _SEQUENCE.in_(sequences))
    ):
        usual = one.node_id if one.type == "NODE" else one.application_id
        event = EventRecord(
            partition=one.partition,
            sequence=one.sequence,
            timestamp_nano=one.time_ns,
            type=one.type,
            object_id=usual if one.object_id is None else one.object_id,
            reference_id=one.allocation_key if one.reference_id is None else one.reference_id,
            event_change_type=one.change_type,
            event_change_detail=one.change_detail,
            message=one.message,
            resource=one.resource,
        )
        yield event
        if one.paired:
            names = {"object_id": one.node_id, "reference_id": one.allocation_key, "message": ""}
            yield replace(event, sequence=one.sequence + 1, type="NODE", event_change_detail="NODE_ALLOC", **names)


def _pick(scope: Scope, question: Events, low: int, high: int, only_pairs: bool = False) -> Sequence[int]:
    """The `sequence` of enough rows for a page, though one at either end may lie outside the bounds."""
    given = [(column, value) for name, column in _FILTERS.items() if (value := getattr(question, name)) is not None]
    query = sa.select(_SEQUENCE).where(scope.own(_ROWS), _PAIRED if only_pairs else sa.true())
    if question.tag:
        query = query.where(tags.on_event(scope, question.tag))
    order: list[sa.ColumnElement[Any]]
    if question.key is not None and gangs.exists(scope, question.key):
        its = sa.select(tables.asks.c.allocation_id).where(scope.own(tables.asks), gangs.has_key(scope, question.key))
        query, order = query.where(_ROWS.c.allocation_id.in_(its), (_SEQUENCE + 0).between(low, high)), [_SEQUENCE + 0]
    elif question.key is not None:  # The lives of a key follow each other, so their order is that of the events.
        asks = tables.asks.c
        query = query.where(scope.own(tables.asks), _indexed(asks.allocation_key, question.key))
        query = query.where(asks.allocation_id == _ROWS.c.allocation_id, (_SEQUENCE + 0).between(low, high))
        order = [asks.allocation_key, asks.partition, asks.allocation_id, _SEQUENCE]
    elif given:
        column, value = given.pop(0)
        query = query.where(_indexed(column, value), _within(low, high))
        order = [column, _ROWS.c.partition, _BLOCK, _SEQUENCE]
    elif question.queue is not None and question.queue != "root":
        return _of_subtree(scope, question, query, low, high)
    else:
        query, order = query.where(_SEQUENCE.between(low, high)), [_ROWS.c.partition, _SEQUENCE]
    query = query.where(*(_unindexed(column) == value for column, value in given))
    if question.queue is not None:
        query = query.where(tables.in_subtree(_unindexed(_ROWS.c.queue), question.queue))
    return scope.connection.scalars(query.order_by(*_directed(question, *order)).limit(question.limit + 2)).all()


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
    tells = (_ROWS.c.type == "REQUEST") & _ROWS.c.message.startswith("Preempted by")
    tells |= _unindexed(_ROWS.c.change_detail) == "ALLOC_PREEMPT"
    its = _ROWS.c.allocation_id == cut.allocation_id
    first = scope.connection.scalar(sa.select(sa.func.min(_SEQUENCE + 0)).where(scope.own(_ROWS), its, tells))
    return _last_sequence(scope, cut.time) if first is None else int(first) - 1


def _last_sequence(scope: Scope, moment: int) -> int:
    query = sa.select(_SEQUENCE, _ROWS.c.paired).where(scope.own(_ROWS), _ROWS.c.time_ns <= max(moment, -1))
    order = (_ROWS.c.time_ns, _ROWS.c.partition, _BLOCK, _SEQUENCE)
    last = scope.connection.execute(query.order_by(*(column.desc() for column in order)).limit(1)).first()
    return 0 if last is None else int(last.sequence + last.paired)


def _of_subtree(scope: Scope, question: Events, rows: sa.Select[Any], low: int, high: int) -> Sequence[int]:
    """The page ends no later than the page of any one queue would, which bounds what is sorted."""
    path, count = tables.queues.c.path, question.limit + 2
    paths = sa.select(path).where(scope.own(tables.queues), tables.in_subtree(path, question.queue or "")).distinct()
    each = paths.subquery()
    own = rows.where(_indexed(_ROWS.c.queue, each.c.path)).correlate(each)
    own = own.order_by(*_directed(question, _ROWS.c.queue, _ROWS.c.partition, _BLOCK))
    own_end = own.with_only_columns(_BLOCK).where(_within(low, high)).offset(count).limit(1)
    ends = sa.select(own_end.scalar_subquery().label("block")).select_from(each).subquery()
    block = scope.connection.scalar(sa.select((sa.func.max if question.newest_first else sa.func.min)(ends.c.block)))
    if block is not None and question.newest_first:
        low = max(low, block << tables.BLOCK_BITS)
    elif block is not None:
        high = min(high, (block + 1 << tables.BLOCK_BITS) - 1)
    if scope.connection.dialect.name == "postgresql":  # Given a plain join, it may choose to scan all events.
        pages = own.where(_within(low, high)).offset(0).lateral()
        query = sa.select(pages).select_from(each.join(pages, sa.true())).order_by(*_directed(question, pages.c[0]))
    else:
        query = rows.where(_within(low, high), _ROWS.c.queue.in_(paths)).order_by(*_directed(question, _SEQUENCE + 0))
    return scope.connection.scalars(query.limit(count)).all()


def _within(low: int, high: int) -> Condition:
    """The blocks bound the search in an index.

    The exact test is worded so that PostgreSQL takes it to pass nearly every row, and so walks that index in order.
    A plain range would draw it to the primary key, and one on an expression would make it sort every match.
    """
    exactly = sa.case((_SEQUENCE.between(low, high), 1)).is_not(None)
    return _BLOCK.between(low >> tables.BLOCK_BITS, high >> tables.BLOCK_BITS) & exactly


def _indexed(column: sa.ColumnElement[str], value: object) -> Condition:
    """With plain `=`, PostgreSQL may walk the primary key in the hope of early matches. A list prevents that."""
    return column.in_([value, value])


def _unindexed(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    return column.concat("")


def _directed(question: Events, *columns: sa.ColumnElement[Any]) -> list[sa.ColumnElement[Any]]:
    return [column.desc() if question.newest_first else column for column in columns]
