"""History's part of a checkpoint: the rows that pruning keeps, as they were at its entry.

Rows are stored as JSON under their columns' names, so a checkpoint still opens once a column with a default is added.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Final

import msgspec
import sqlalchemy as sa

from evenhand.history import bulk, rows
from evenhand.history.book import AnyRow
from evenhand.history.columns import from_json, json_text
from evenhand.history.recorder import PositionMoved, ensure_position, read_position, select_rows
from evenhand.history.tables import TABLE_OF, positions, prunings
from evenhand.journal import Checkpoint

_BLOCK_ROWS: Final = 5_000


def dump_rows(connection: sa.Connection, partition: str) -> dict[str, list[bytes]]:
    def blocks(kind: type[rows.Row], table: sa.Table) -> Iterator[bytes]:
        found = select_rows(connection, kind, table.c.partition == partition, order=list(table.primary_key))
        while block := list(islice(found, _BLOCK_ROWS)):
            yield zlib.compress(json_text(block).encode())

    return {table.name: list(blocks(kind, table)) for kind, table in TABLE_OF.items()}


def blocks_in(checkpoint: Checkpoint, kind: type[AnyRow]) -> Iterator[list[AnyRow]]:
    for block in checkpoint.history.get(TABLE_OF[kind].name, ()):
        yield from_json(zlib.decompress(block), list[kind])  # type: ignore[valid-type]


def position_at(checkpoint: Checkpoint | None, partition: str) -> rows.Position:
    """The offsets are the checkpoint's own, since a restore gives it new ones."""
    if checkpoint is None:
        return rows.Position(partition)
    ((stored,),) = blocks_in(checkpoint, rows.Position)
    offsets = {"journal_offset": checkpoint.position.offset, "events_offset": checkpoint.events_offset}
    return msgspec.structs.replace(stored, **offsets)


def begin_history(connection: sa.Connection, partition: str, checkpoint: Checkpoint | None) -> None:
    """Brings an empty history to where the log begins."""
    if checkpoint is None:
        return
    ensure_position(connection, partition)
    rebuilds = read_position(connection, partition).rebuilds
    empty = (positions.c.partition == partition, positions.c.entry == 0, positions.c.rebuilds == rebuilds)
    start = msgspec.structs.asdict(position_at(checkpoint, partition)) | {"rebuilds": rebuilds}
    if not connection.execute(sa.update(positions).where(*empty), start).rowcount:
        raise PositionMoved(f"someone else has written the history of partition {partition}")
    for kind in TABLE_OF.keys() - {rows.Position}:
        for block in blocks_in(checkpoint, kind):
            bulk.insert(connection, kind, block)


def read_pruning(connection: sa.Connection, partition: str) -> rows.Pruning | None:
    found = connection.execute(sa.select(prunings).where(prunings.c.partition == partition)).first()
    return None if found is None else rows.Pruning(*found)
