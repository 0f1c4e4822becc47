"""The part of history that one question is about: a partition, a moment or window, and a place in a listing."""

import base64
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any, Final, TypeAlias, TypeVar

import msgspec
import sqlalchemy as sa

from evenhand.audit.answers import Freshness, Page, Row
from evenhand.audit.queries.cuts import Cut, cut_before
from evenhand.audit.questions import Listing, Moment, Question, Report, Usage, to_parameters
from evenhand.history import rows, tables
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from evenhand.model.record import Int64, Text
from evenhand.model.settings import PartitionSettings
from evenhand.present.periods import month_window, notes_on_end, zone_named
from evenhand.present.times import MOMENT_MAX, checked_moment, format_time, parse_time, victim_in

Condition = sa.ColumnElement[bool]
SqlRow: TypeAlias = Any  # `sqlalchemy.Row` takes other type arguments in 2.0 than in 2.1.
Stored = TypeVar("Stored", bound=rows.Row)
Found = TypeVar("Found")

_STREAMED_ROWS: Final = 5_000


class Cursor(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Pins the window, so that `2h ago` and "now" mean the same on every page. `after` is the last row's place."""

    filters: int
    since: Int64 | None
    until: Int64
    after: Int64 | Text
    victim: Int64 | None = None  # of the cut


@dataclass(frozen=True)
class Scope:
    connection: sa.Connection
    freshness: Freshness
    newest: int  # the time of the last batch in history
    since: int | None
    until: int
    cursor: Cursor | None = None
    cut: Cut | None = None  # where history ends within its last instant
    filters: int = 0  # a digest of the question as it was typed, for cursors
    subtree: str | None = None  # The queue outside which the asker may not learn users and tags.
    zone: tzinfo = UTC  # of days, weeks and months
    month_end: int | None = None  # if the window is a month

    @property
    def start(self) -> int:
        """Where the window begins, within history."""
        return self.freshness.first_nano if self.since is None else max(self.since, self.freshness.first_nano)

    def is_pruned(self, moment: int) -> bool:
        return self.freshness.pruned and moment < self.freshness.first_nano

    @property
    def past(self) -> bool:
        return self.until < self.newest or self.cut is not None

    @cached_property
    def settings(self) -> PartitionSettings:
        """Those in force at the moment."""
        table = tables.configurations
        newest = sa.select(table.c.settings).where(self.begun(table)).order_by(table.c.ordinal.desc()).limit(1)
        return self.connection.scalar(newest) or PartitionSettings()

    @property
    def header(self) -> tuple[Freshness, int | None, int]:
        """The first fields of any `Answer`."""
        return self.freshness, self.since, self.until

    def at(self, moment: int) -> "Scope":
        return replace(self.between(moment, moment), since=None)

    def between(self, since: int, until: int) -> "Scope":
        cut = self.cut if self.cut and until >= self.cut.time else None
        return replace(self, since=since, until=until, cursor=None, cut=cut)

    def as_then(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """A column of time without what came after the cut. Compare it with `until`, or give its value to `known`."""
        return self.cut.as_then(column) if self.cut else column

    def columns(self, table: sa.FromClause) -> list[sa.ColumnElement[Any]]:
        """All of a table's columns, each `as_then`."""
        return [self.as_then(column).label(column.name) if self.cut else column for column in table.c]

    def known(self, moment: int | None) -> int | None:
        """`moment`, unless it is still to come."""
        return moment if moment is not None and moment <= self.until else None

    def own(self, table: sa.FromClause) -> Condition:
        """Whether a row is of this partition. Unless told that most are, SQLite prefers the primary key."""
        same = table.c.partition == self.freshness.partition
        return sa.func.likely(same) if self.connection.dialect.name == "sqlite" else same

    def discloses(self, queue: sa.ColumnElement[str]) -> Condition:
        """Whether the asker may learn the users and tags of a row in this queue."""
        return sa.true() if self.subtree is None else tables.in_subtree(queue, self.subtree)

    def held(self, table: sa.FromClause) -> Condition:
        if self.cut:
            return self.between(self.until, self.until).overlaps(table)
        return sa.and_(self.own(table), tables.held_at(table, self.until if self.past else None))

    def begun(self, table: sa.FromClause) -> Condition:
        begun = sa.and_(self.own(table), table.c.from_ns <= self.until)
        # The sum keeps the planner to the indexes that it uses without a cut.
        return begun & (table.c.ordinal + 0 < self.cut.ordinal) if self.cut and "ordinal" in table.c else begun

    def overlaps(self, table: sa.FromClause) -> Condition:
        """Whether a row held at some time in the window."""
        if self.since is None:
            return self.begun(table)
        end = table.c.to_ns
        if self.cut:
            return sa.and_(sa.or_(end.is_(None), end >= self.since), self.touches(table))
        return sa.and_(self.begun(table), sa.or_(end.is_(None), end > self.since))

    def touches(self, table: sa.FromClause) -> Condition:
        """Like `overlaps`, for a look-up by another column: the planner is not tempted by the index on `to_ns`."""
        end = sa.func.coalesce(self.as_then(table.c.to_ns), MOMENT_MAX + 1)
        return sa.and_(self.begun(table), end > (-1 if self.since is None else self.since))

    def first(self, key: sa.Column[int], where: list[Condition], live: bool, count: int) -> list[Condition]:
        """Picks the rows of a page that goes by `key`, so that only those get worked out.

        What is live now is a small part of history: sorting it beats walking the primary key past all that has ended.
        """
        after = self.after(int)
        where = [self.held(key.table) if live else self.begun(key.table), *where]
        order = key + 0 if live and not self.past else key
        keys = sa.select(key).where(*where, sa.true() if after is None else order > after).order_by(order).limit(count)
        return [self.own(key.table), key.in_(keys.correlate(None))]

    def load(self, kind: type[Stored], *where: Condition, order: Sequence[Any] = (), limit: int = 0) -> list[Stored]:
        """Whole rows, by default in the order in which they came about."""
        table = tables.TABLE_OF[kind]
        query = sa.select(*self.columns(table)).where(*where).order_by(*order or [table.c.ordinal]).limit(limit or None)
        return [kind(*row) for row in self.connection.execute(query)]

    def stream(self, query: sa.Executable) -> Iterator[SqlRow]:
        with self.connection.execute(query.execution_options(yield_per=_STREAMED_ROWS)) as result:
            yield from result

    def after(self, kind: type[Found]) -> Found | None:
        """The place of the last row of the page before."""
        if self.cursor is None:
            return None
        if not isinstance(self.cursor.after, kind):
            raise _bad_cursor()
        return self.cursor.after

    def page(self, listing: Listing[Row], found: Sequence[Row], place: Callable[[int], int | str]) -> Page[Row]:
        """`found` has a row more than the limit if the listing goes on. `place` gives the place of one by its index."""
        following = None
        if len(found) > listing.limit:
            victim = self.cut.allocation_id if self.cut else None
            cursor = Cursor(self.filters, self.since, self.until, place(listing.limit - 1), victim)
            following = base64.urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")
        notes = notes_on_end(getattr(listing, "until", None))
        looks_back = (hasattr(listing, "since") or getattr(listing, "ended", False)) and not isinstance(listing, Usage)
        if looks_back and self.is_pruned(self.since or 0):
            notes += (f"What had ended by {format_time(self.freshness.first_nano)} was pruned, and is left out.",)
        return Page(*self.header, tuple(found[: listing.limit]), following, notes)

    def page_of_all(self, listing: Listing[Row], everything: Sequence[Row]) -> Page[Row]:
        """For a listing that must be worked out whole."""
        first = max(self.after(int) or 0, 0)
        return self.page(listing, everything[first : first + listing.limit + 1], lambda index: first + index + 1)


def open_scope(connection: sa.Connection, partition: str, question: Question[Any]) -> Scope:
    now = time.time_ns()
    freshness, newest = _reach(connection, partition, now)
    scope = Scope(connection, freshness, newest, None, freshness.as_of_nano)
    month = None
    if isinstance(question, Report):
        zone = zone_named(question.zone)
        month = _month(question, zone, now)
        scope = replace(scope, zone=zone, month_end=month and month[1])
    if isinstance(question, Listing):
        scope = replace(scope, filters=_filters(question))
        if question.cursor is not None:
            cursor = _read_cursor(question)
            cut = _cut(scope, cursor.victim)
            pinned = cut.time if cut else min(cursor.until, scope.until)
            return replace(scope, since=cursor.since, until=pinned, cursor=cursor, cut=cut)
    if month:
        _check_not_pruned(scope, question, month[1])
        return replace(scope, since=month[0], until=min(month[1], scope.until))
    end: Moment = getattr(question, "at", getattr(question, "until", None))
    cut = _cut(scope, victim_in(end) if isinstance(end, str) else None)
    since = _moment(getattr(question, "since", None), now, scope.zone)
    until = cut.time if cut else _moment(end, now, scope.zone)
    at = until if hasattr(question, "at") else None
    _check_not_pruned(scope, question, until)
    if at is not None and at < freshness.first_nano:
        raise Refused(f"history begins at {format_time(freshness.first_nano)}, which is after {format_time(at)}")
    if since is not None and until is not None and since > until:
        raise Refused(f"the window ends at {format_time(until)}, before it begins at {format_time(since)}")
    return replace(scope, since=since, until=scope.until if until is None else min(until, scope.until), cut=cut)


def _check_not_pruned(scope: Scope, question: Question[Any], until: int | None) -> None:
    if until is not None and scope.is_pruned(until) and not isinstance(question, Usage):
        raise Refused(
            f"history before {format_time(scope.freshness.first_nano)} was pruned, so {format_time(until)} is gone; "
            "restore a backup from before the prune to see it"
        )


def _cut(scope: Scope, victim: int | None) -> Cut | None:
    return None if victim is None else cut_before(scope.connection, scope.freshness.partition, victim)


def _reach(connection: sa.Connection, partition: str, now: int) -> tuple[Freshness, int]:
    positions, watermarks, prunings = tables.positions, tables.watermarks, tables.prunings
    query = sa.select(positions.c.partition, positions.c.first_ns, positions.c.time_ns, watermarks.c.caught_up_ns)
    query = query.outerjoin(watermarks, watermarks.c.partition == positions.c.partition)
    query = query.add_columns(prunings.c.before_ns).outerjoin(prunings, prunings.c.partition == positions.c.partition)
    found = {row.partition: row for row in connection.execute(query.where(positions.c.first_ns.is_not(None)))}
    row = found.get(partition)
    if row is None:
        hint = f"it has {', '.join(sorted(found)[:10])}" if found else "are the scheduler and the projector running?"
        raise Refused(f"history has nothing of the partition {partition[:80]!r} yet; {hint}", "unknown")
    as_of = max(row.time_ns, row.caught_up_ns or 0)
    first, lag = max(row.first_ns, row.before_ns or 0), round(max(now - as_of, 0) / SECOND, 3)
    return Freshness(row.partition, first, as_of, lag, row.before_ns is not None), row.time_ns


def _month(report: Report[Any], zone: tzinfo, now: int) -> tuple[int, int] | None:
    if report.month is None:
        return None
    if report.since is not None or report.until is not None:
        raise Refused("give either a month, or since and until")
    return month_window(report.month, zone, now)


def _moment(given: Moment, now: int, zone: tzinfo) -> int | None:
    if given is None:
        return None
    return parse_time(given, now, zone) if isinstance(given, str) else checked_moment(given)


def _filters(listing: Listing[Any]) -> int:
    unpinned = to_parameters(listing).items()
    kept = sorted(item for item in unpinned if item[0] not in ("limit", "cursor", "at", "since", "until"))
    return zlib.crc32(msgspec.json.encode([type(listing).__name__, kept]))


def _read_cursor(listing: Listing[Any]) -> Cursor:
    try:
        cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(f"{listing.cursor}=="), type=Cursor)
    except (ValueError, msgspec.MsgspecError):
        raise _bad_cursor() from None
    if cursor.filters != _filters(listing):
        raise _bad_cursor()
    return cursor


def _bad_cursor() -> Refused:
    return Refused("the cursor is not one that this listing gave; keep the filters as they were, or start again")
