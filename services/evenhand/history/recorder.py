"""Writes whole batches into one partition's tables, exactly once."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from evenhand.bus import Stored
from evenhand.history import bulk, rows
from evenhand.history.book import AnyRow
from evenhand.history.projection import Projection
from evenhand.history.tables import TABLE_OF, applications, ended_applications, positions, watermarks
from evenhand.journal.records import CODEC, Entry
from evenhand.model.errors import EvenhandError
from evenhand.model.facts import AppExpired, Fact
from evenhand.model.messages import EventRecord

_ROWS_PER_FETCH: Final = 5_000


class Batch(msgspec.Struct, frozen=True):
    """A journal entry with its events, and where the log goes on after them."""

    log_id: str
    entry: int
    time: int
    facts: Sequence[Fact]
    events: Sequence[EventRecord]
    journal_offset: int
    events_offset: int
    digest: int = 0
    records: Sequence[Stored] = ()  # Those of the entry and then of the events, as the log has them.

    def source(self) -> Entry:
        """The entry in full. Each of its records repeats all but the facts."""
        return CODEC.decode(self.records[0].value or b"").entry(self.facts)


class PositionMoved(EvenhandError):
    """Another projector, or a rebuild, has written since this recorder read the tables."""


def read_position(connection: sa.Connection, partition: str) -> rows.Position:
    """How far a partition's history goes. One without history is at the start."""
    found = connection.execute(sa.select(positions).where(positions.c.partition == partition)).first()
    return rows.Position(partition) if found is None else rows.Position(*found)


def select_rows(
    connection: sa.Connection,
    kind: type[AnyRow],
    *where: sa.ColumnElement[bool],
    order: Sequence[sa.ColumnElement[int]] = (),
) -> Iterator[AnyRow]:
    query = sa.select(TABLE_OF[kind]).where(*where).order_by(*order).execution_options(yield_per=_ROWS_PER_FETCH)
    with connection.execute(query) as result:
        yield from (kind(*row) for row in result)


class Recorder:
    """It remembers the open rows, so after any failure, of the caller's commit too, make a new one."""

    def __init__(self, connection: sa.Connection, partition: str) -> None:
        def open_rows(kind: type[AnyRow]) -> list[AnyRow]:
            table = TABLE_OF[kind]
            return list(select_rows(connection, kind, table.c.partition == partition, table.c.to_ns.is_(None)))

        self.position = read_position(connection, partition)
        self._projection = Projection(self.position, open_rows)

    def record(self, connection: sa.Connection, batches: Sequence[Batch]) -> None:
        """Adds the batches that follow `position`, within the caller's transaction."""
        projection = self._projection
        self._recall_expiring(connection, batches)
        for batch in batches:
            try:
                projection.enter(batch.time, batch.facts, batch.events)
            except LookupError as error:
                raise EvenhandError(
                    f"the history of partition {self.position.partition} lacks a row that entry {batch.entry} of the"
                    f" journal needs ({error}); `evenhand rebuild` makes it anew"
                ) from error
        # The position goes first: its lock makes a rival wait, and then find it moved.
        self._move(connection, self._position_after(batches))
        bulk.write(connection, projection.book)
        projection.book.mark_written()
        projection.ended.clear()

    def _recall_expiring(self, connection: sa.Connection, batches: Sequence[Batch]) -> None:
        numbers = (fact.number for batch in batches for fact in batch.facts if type(fact) is AppExpired)
        while some := list(islice(numbers, _ROWS_PER_FETCH)):
            for table in (applications, ended_applications):  # A prune fills the second before it empties the first.
                query = sa.select(*table.c["application_number", "queue", "user_name"])
                query = query.where(table.c.partition == self.position.partition, table.c.application_number.in_(some))
                self._projection.ended.update((row[0], (row[1], row[2])) for row in connection.execute(query))

    def _position_after(self, batches: Sequence[Batch]) -> rows.Position:
        old, last = self.position, batches[-1]
        first = next((batch.time for batch in batches if batch.facts), None)
        return msgspec.structs.replace(
            old,
            log_id=last.log_id,
            entry=last.entry,
            journal_offset=last.journal_offset,
            events_offset=last.events_offset,
            event_sequence=old.event_sequence + sum(len(batch.events) for batch in batches),
            ordinal=self._projection.book.ordinal,
            first_ns=first if old.first_ns is None else old.first_ns,
            time_ns=last.time,
            digest=last.digest,
        )

    def _move(self, connection: sa.Connection, new: rows.Position) -> None:
        old, column = self.position, positions.c
        if old.entry == 0:
            ensure_position(connection, old.partition)
        unmoved = (column.partition == old.partition, column.entry == old.entry, column.rebuilds == old.rebuilds)
        if not connection.execute(sa.update(positions).where(*unmoved), msgspec.structs.asdict(new)).rowcount:
            raise PositionMoved(f"someone else has written the history of partition {old.partition}")
        self.position = new


def ensure_position(connection: sa.Connection, partition: str) -> None:
    """Gives a new partition the row that writers lock."""
    start = msgspec.structs.asdict(rows.Position(partition))
    connection.execute(_insert(connection, positions).on_conflict_do_nothing(), start)


def read_caught_up(connection: sa.Connection, partition: str) -> int:
    return connection.scalar(sa.select(watermarks.c.caught_up_ns).where(watermarks.c.partition == partition)) or 0


def mark_caught_up(connection: sa.Connection, partition: str, time_ns: int) -> None:
    mark = {"caught_up_ns": time_ns}
    insert = _insert(connection, watermarks).values(partition=partition, **mark)
    connection.execute(insert.on_conflict_do_update(index_elements=["partition"], set_=mark))


def _insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)
