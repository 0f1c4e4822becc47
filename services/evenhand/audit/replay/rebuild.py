"""Makes a partition's history anew from the log."""

from collections.abc import Callable
from contextlib import aclosing

import msgspec
import sqlalchemy as sa

from evenhand.bus import Log
from evenhand.history import Database, rows
from evenhand.history.batches import replay
from evenhand.history.checkpoints import begin_history
from evenhand.history.recorder import Recorder, ensure_position, read_position
from evenhand.history.tables import TABLE_OF, positions
from evenhand.journal import find_checkpoint, last_entry
from evenhand.model.errors import EvenhandError


async def rebuild(
    log: Log, database: Database, partition: str, advance: Callable[[int], None] | None = None
) -> rows.Position:
    """All is one transaction: readers see the old rows until it commits, and a projector waits. It blocks meanwhile."""
    if await last_entry(log) is None:
        raise EvenhandError(f"the journal of partition {partition} is empty, so its history is left as it is")
    with database.write() as connection:
        _clear(connection, partition)
        begin_history(connection, partition, await find_checkpoint(log))
        recorder = Recorder(connection, partition)
        async with aclosing(replay(log, recorder.position)) as chunks:
            async for batches in chunks:
                recorder.record(connection, batches)
                if advance is not None:
                    advance(len(batches))
    return recorder.position


def _clear(connection: sa.Connection, partition: str) -> None:
    """Counting the rebuild makes every projector forget the rows that it has in memory."""
    ensure_position(connection, partition)
    ours = sa.update(positions).where(positions.c.partition == partition)
    connection.execute(ours.values(rebuilds=positions.c.rebuilds + 1))
    start = rows.Position(partition, read_position(connection, partition).rebuilds)
    connection.execute(ours.values(msgspec.structs.asdict(start)))
    for table in TABLE_OF.values():
        if table is not positions:
            connection.execute(sa.delete(table).where(table.c.partition == partition))
