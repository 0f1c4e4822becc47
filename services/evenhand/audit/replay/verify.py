"""Compares the tables with what the log gives."""

from collections.abc import Callable, Iterator
from contextlib import aclosing
from itertools import zip_longest
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from evenhand.audit.answers import Verdict
from evenhand.bus import Log
from evenhand.history import Database, rows
from evenhand.history.batches import replay
from evenhand.history.checkpoints import begin_history, read_pruning
from evenhand.history.columns import Json, from_plain
from evenhand.history.recorder import Recorder, read_position
from evenhand.history.retention import STORIES, ended_by
from evenhand.history.scratch import scratch_history
from evenhand.history.tables import TABLE_OF, event_rows, events, positions, prunings
from evenhand.journal import Checkpoint, find_checkpoint, last_entry
from evenhand.journal.checkpoints import usable_checkpoints
from evenhand.model.errors import EvenhandError
from evenhand.present.times import format_time

_ROWS_PER_FETCH: Final = 5_000
_SHOWN_LENGTH_MAX: Final = 200


async def verify(log: Log, database: Database, partition: str, advance: Callable[[int], None] | None = None) -> Verdict:
    """Folds the log into temporary tables, as far as history has got. It only reads the database. It blocks."""
    with database.read(patient=True) as stored, scratch_history() as folded:
        position = read_position(stored, partition)
        newest = await last_entry(log)
        entries = newest.number if newest else 0
        if position.entry > entries or (newest and position.entry and position.log_id != newest.log_id):
            ours = f"entry {position.entry:,} of log {position.log_id}"
            theirs = f"entry {entries:,} of log {newest.log_id}" if newest else "nothing"
            return Verdict(0, 0, 0, f"positions: history goes to {ours}, but the journal holds up to {theirs}")
        pruning = read_pruning(stored, partition)
        if position.entry > 0:
            begin_history(folded, partition, await _checkpoint_of(log, pruning))
            await _fold(log, folded, position, advance)
        # What an unfinished prune is removing may be there or not.
        uncertain = pruning.before_ns if pruning and not pruning.finished else None
        folded.execute(sa.update(prunings).values(finished=uncertain is None))
        count, difference = _compare(stored, folded, partition, uncertain)
        if difference is None and entries and not position.entry:
            raise EvenhandError(f"partition {partition} has no history to verify; is a projector running?")
        return Verdict(position.entry, entries - position.entry, count, difference)


async def _checkpoint_of(log: Log, pruning: rows.Pruning | None) -> Checkpoint | None:
    """The one that history names. Until its prune has trimmed the log, that is not where the log begins."""
    for checkpoint in (await usable_checkpoints(log)).values() if pruning else ():
        if pruning and checkpoint.id == pruning.checkpoint_id:
            return checkpoint
    first = await find_checkpoint(log)
    if first is not None and (pruning is None or pruning.entry < first.position.number):
        raise EvenhandError(
            f"The log is pruned up to {format_time(first.before)}, and this history is not, so they cannot be compared."
            " `evenhand prune` with that time removes the same from it."
        )
    return first


async def _fold(log: Log, into: sa.Connection, to: rows.Position, advance: Callable[[int], None] | None) -> None:
    recorder = Recorder(into, to.partition)
    async with aclosing(replay(log, recorder.position)) as chunks:
        async for chunk in chunks:
            if batches := [batch for batch in chunk if batch.entry <= to.entry]:
                recorder.record(into, batches)
            if advance is not None:
                advance(len(batches))
            if recorder.position.entry >= to.entry:
                break
    into.execute(sa.update(positions).values(rebuilds=to.rebuilds))
    if not to.digest:
        into.execute(sa.update(positions).values(digest=0))


def _compare(
    stored: sa.Connection, folded: sa.Connection, partition: str, uncertain: int | None
) -> tuple[int, str | None]:
    count = 0
    # Events are compared as readers see them, and so after the asks, from which their view takes some columns.
    for kind, table in sorted(TABLE_OF.items(), key=lambda item: item[1] is event_rows):
        shown = events if table is event_rows else table
        keys = table.primary_key.columns.keys()
        where = shown.c.partition == partition
        if uncertain is not None and kind in STORIES:
            where &= ended_by(shown, uncertain).is_not(True)
        for found, wanted in zip_longest(*(_rows(side, shown, keys, where) for side in (stored, folded))):
            if found != wanted and (difference := _difference(shown, len(keys) - 1, found, wanted)):
                return count, f"{shown.name}: {difference}"
            count += 1
    return count, None


def _rows(
    connection: sa.Connection, table: sa.TableClause, keys: list[str], where: sa.ColumnElement[bool]
) -> Iterator[list[Any]]:
    """JSON comes as plain values: it may have been changed into anything."""
    places = [place for place, column in enumerate(table.c) if isinstance(column.type, Json)]
    columns = [sa.cast(column, sa.Text) if place in places else column for place, column in enumerate(table.c)]
    query = sa.select(*columns).where(where).order_by(*(table.c[key] for key in keys))
    with connection.execute(query.execution_options(yield_per=_ROWS_PER_FETCH)) as result:
        for row in result:
            values = list(row)
            for place in places:
                values[place] = _parsed(values[place])
            yield values


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, TypeError):  # SQLite takes any value.
        return text


def _difference(table: sa.TableClause, place: int, found: list[Any] | None, wanted: list[Any] | None) -> str | None:
    """`place` is that of the last column of the key."""
    key = table.c[place].name
    if wanted and (not found or (isinstance(found[place], type(wanted[place])) and found[place] > wanted[place])):
        return f"the row with {key} {wanted[place]} is missing"
    if not found or not wanted or found[place] != wanted[place]:
        return f"the row with {key} {found and found[place]} is not in the log"
    for column, has, should in zip(table.c, found, wanted, strict=True):
        if has != should and not _means_the_same(column, has, should):
            values = f"has {column.name} {_shown(has)}, but the log gives {_shown(should)}"
            return f"the row with {key} {found[place]} {values}"
    return None


def _means_the_same(column: sa.ColumnElement[Any], has: object, should: object) -> bool:
    """Records gain fields with defaults, which the JSON that an older version wrote lacks."""
    try:
        return isinstance(column.type, Json) and from_plain(has, column.type.kind) == from_plain(
            should, column.type.kind
        )
    except (msgspec.ValidationError, TypeError, AttributeError):
        return False


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()[:_SHOWN_LENGTH_MAX]
