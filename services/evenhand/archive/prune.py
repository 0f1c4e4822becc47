"""Removes what had ended by a time from the database and from the log, in steps.

Each step does these in order, and may be interrupted anywhere:

1. It writes a checkpoint to the log. Nothing uses that yet.
2. In one transaction, history names the checkpoint and gets its daily totals. From here on the step is settled:
   questions treat the time as pruned, and the next run finishes what this one does not.
3. It deletes the ended rows that the checkpoint lacks, a few thousand to a transaction.
4. It trims the log, which from then on begins at the checkpoint.
"""

import asyncio
import time
from array import array
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Final

import msgspec
import sqlalchemy as sa

from evenhand.archive.folding import checkpoints_after
from evenhand.archive.plan import Plan
from evenhand.archive.transient import trim_transient_topics
from evenhand.bus import Log, MissingTopic
from evenhand.history import Database, bulk, rows, tables
from evenhand.history.checkpoints import blocks_in, read_pruning
from evenhand.history.retention import STORIES, ended_by, key_of
from evenhand.history.tables import TABLE_OF, positions, prunings
from evenhand.journal import Checkpoint, find_checkpoint
from evenhand.journal.checkpoints import encode_checkpoint, usable_checkpoints
from evenhand.journal.chunks import append_chunks
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import CHECKPOINTS, EVENTS, FEED_POSITION, JOURNAL

ROWS_PER_DELETE: Final = 5_000


async def prune(
    log: Log, database: Database, partition: str, plan: Plan, report: Callable[[int], None] | None = None
) -> int | None:
    """Returns the time up to which the partition is pruned, if any. `report` hears that time after each step."""
    await log.create([CHECKPOINTS])
    pruner = _Pruner(log, database, partition)
    base = await pruner.resume()
    async with aclosing(checkpoints_after(log, partition, base, plan)) as checkpoints:
        async for checkpoint in checkpoints:
            await append_chunks(log, CHECKPOINTS, encode_checkpoint(checkpoint))
            await pruner.settle(checkpoint, base)
            await pruner.finish(checkpoint)
            base = checkpoint
            if report is not None:
                report(checkpoint.before)
    return base.before if base else None


async def forget_feed(log: Log) -> None:
    """A feed that is started later begins anew."""
    with suppress(MissingTopic):
        await log.trim(FEED_POSITION, (await log.ends([FEED_POSITION]))[FEED_POSITION])


class _Pruner:
    def __init__(self, log: Log, database: Database, partition: str) -> None:
        self._log = log
        self._database = database
        self._partition = partition
        self._named: str | None = None  # The checkpoint that history names.

    async def resume(self) -> Checkpoint | None:
        """Brings history and the log to one checkpoint, and returns it."""
        with self._database.read() as connection:
            pruning = read_pruning(connection, self._partition)
        self._named = pruning.checkpoint_id if pruning else None
        usable = {checkpoint.id: checkpoint for checkpoint in (await usable_checkpoints(self._log)).values()}
        base = usable.get(self._named or "") or await find_checkpoint(self._log)
        if base is None or (pruning and pruning.entry > base.position.number):
            if pruning:
                raise EvenhandError("History is pruned further than this log. `evenhand rebuild` makes it anew.")
            return None
        if base.id != self._named:  # The log was pruned along with another database.
            await self.settle(base, None)
        if pruning is None or base.id != pruning.checkpoint_id or not pruning.finished:
            await self.finish(base)
        return base

    async def settle(self, checkpoint: Checkpoint, previous: Checkpoint | None) -> None:
        """History has the totals of `previous` already."""
        await self._offset_of(checkpoint)
        partition, totals = self._partition, tables.daily_usage
        with self._database.write() as connection:
            self._lock(connection)
            for table in (prunings, tables.ended_applications, *([] if previous else [totals])):
                connection.execute(table.delete().where(table.c.partition == partition))
            known = connection.scalar(sa.select(sa.func.max(totals.c.number)).where(totals.c.partition == partition))
            for block in blocks_in(checkpoint, rows.DailyUsage):
                bulk.insert(connection, rows.DailyUsage, [row for row in block if row.number > (known or 0)])
            for ended in blocks_in(checkpoint, rows.EndedApplication):
                bulk.insert(connection, rows.EndedApplication, ended)
            ((pruning,),) = blocks_in(checkpoint, rows.Pruning)
            bulk.insert(connection, rows.Pruning, [msgspec.structs.replace(pruning, finished=False)])
        self._named = checkpoint.id

    async def finish(self, checkpoint: Checkpoint) -> None:
        for kind in STORIES:
            await asyncio.to_thread(self._delete_rows, checkpoint, kind)
        await self._trim_log(checkpoint)
        with self._database.write() as connection:
            self._mark(connection, finished=True)

    def _lock(self, connection: sa.Connection) -> None:
        """The position's row is the one that every writer locks."""
        ours = positions.c.partition == self._partition
        connection.execute(positions.update().where(ours).values(entry=positions.c.entry))
        pruning = read_pruning(connection, self._partition)
        if (pruning.checkpoint_id if pruning else None) != self._named:
            raise _overtaken()

    def _mark(self, connection: sa.Connection, finished: bool) -> None:
        ours = (prunings.c.partition == self._partition, prunings.c.checkpoint_id == self._named)
        if not connection.execute(prunings.update().where(*ours).values(finished=finished)).rowcount:
            raise _overtaken()

    def _delete_rows(self, checkpoint: Checkpoint, kind: type[rows.Row]) -> None:
        table = TABLE_OF[kind]
        key, ours = key_of(table), table.c.partition == self._partition
        kept = {getattr(row, key.name) for block in blocks_in(checkpoint, kind) for row in block}
        ended = sa.select(key).where(ours, ended_by(table, checkpoint.before))
        with self._database.read(patient=True) as connection:
            found = connection.scalars(ended.execution_options(yield_per=ROWS_PER_DELETE))
            keys = array("q", (number for number in found if number not in kept))
        for first in range(0, len(keys), ROWS_PER_DELETE):
            started = time.monotonic()
            with self._database.write() as connection:
                self._mark(connection, finished=False)  # A rebuild may have put other rows here.
                connection.execute(table.delete().where(ours, key.in_(keys[first : first + ROWS_PER_DELETE].tolist())))
            if not self._database.postgresql:  # SQLite has one writer, and no queue for the projector to wait in.
                time.sleep(time.monotonic() - started)

    async def _offset_of(self, checkpoint: Checkpoint) -> int:
        """Nothing is removed on the strength of a checkpoint that cannot be read back."""
        for offset, found in (await usable_checkpoints(self._log)).items():
            if found.id == checkpoint.id and found.position == checkpoint.position:
                return offset
        raise _overtaken()

    async def _trim_log(self, checkpoint: Checkpoint) -> None:
        log, offset = self._log, await self._offset_of(checkpoint)
        await log.trim(JOURNAL, checkpoint.journal_start)
        await log.trim(EVENTS, checkpoint.events_offset)
        await log.trim(CHECKPOINTS, offset)
        if not log.has_retention:
            await trim_transient_topics(log, checkpoint)


def _overtaken() -> EvenhandError:
    return EvenhandError(
        "Another prune or a rebuild came between. Nothing is harmed: run this again once it has ended."
    )
