"""A state that follows the committed journal, starting from the newest good snapshot, or else the checkpoint."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Self

from evenhand.bus import Denied, Log
from evenhand.bus.interface import Closing
from evenhand.engine import State
from evenhand.journal.checkpoints import Pruned, find_checkpoint
from evenhand.journal.chunks import append_chunks
from evenhand.journal.reader import JournalReader
from evenhand.journal.records import Entry, JournalError, Position
from evenhand.journal.snapshots import decode_state, encode_snapshot, find_snapshots, open_snapshot
from evenhand.model.errors import Refused
from evenhand.model.topics import JOURNAL, SNAPSHOTS

logger = logging.getLogger(__name__)


class Replica(Closing):
    """Open it with `open`. It folds in a worker thread, so hold `lock` to look at `state` while it follows."""

    def __init__(self, log: Log, reader: JournalReader, state: State, offsets: dict[str, int]) -> None:
        self.state = state
        self.position = reader.position
        self.offsets = offsets  # of the command topics
        self.write_version = 1  # of the last entry folded
        self.reader = reader
        self.lock = asyncio.Lock()
        self.snapshot_offset: int | None = None  # where the snapshot that it started from stands
        self.folded = 0  # the `weight` of the entries since then
        self._log = log

    @classmethod
    async def open(cls, log: Log, not_after: int | None = None) -> Self:
        """`not_after` is the number of the last entry that a snapshot may cover."""
        for candidate in await find_snapshots(log):
            if not_after is not None and candidate.number > not_after:
                continue
            try:
                state, position, offsets = await asyncio.to_thread(open_snapshot, candidate)
                replica = cls(log, await JournalReader.open(log, position), state, offsets)
            except Pruned:
                break  # The checkpoint is newer.
            except (Refused, JournalError) as error:
                name = log.name(SNAPSHOTS)
                logger.warning("Passing over the snapshot of entry %d in %s: %s", candidate.number, name, error)
            else:
                replica.snapshot_offset, replica.write_version = candidate.offset, candidate.version
                return replica
        if (checkpoint := await find_checkpoint(log)) is None:
            return cls(log, await JournalReader.open(log), State(), {})
        state = await asyncio.to_thread(decode_state, checkpoint.state)
        replica = cls(log, await JournalReader.open(log, checkpoint.position), state, checkpoint.offsets)
        replica.write_version = checkpoint.write_version
        return replica

    async def follow(self, timeout: float) -> None:
        """Folds the next entries, if any come within the timeout."""
        await self._fold(await self.reader.read(timeout))

    async def catch_up(self) -> None:
        """Folds at least what was committed when it was called."""
        end = (await self._log.ends([JOURNAL]))[JOURNAL]
        async for entries in self.reader.read_until(end):
            await self._fold(entries)

    async def close(self) -> None:
        await self.reader.close()

    async def _fold(self, entries: Sequence[tuple[Entry, Position]]) -> None:
        def fold_all() -> None:
            for entry, position in entries:
                self.state.fold(entry.time, entry.facts, entry.sequences)
                self.position, self.offsets, self.write_version = position, entry.offsets, entry.version
                self.folded += weight(entry)

        if entries:
            async with self.lock:
                await asyncio.to_thread(fold_all)


def weight(entry: Entry) -> int:
    """What folding the entry costs, in facts."""
    return len(entry.facts) + 2


async def take_snapshot(log: Log) -> None:
    """Writes one from a fold of the committed journal, and removes those older than the one that it started from.

    That one stays in case the new one is damaged. Any process may call this at any time.
    """
    async with await Replica.open(log) as replica:
        await replica.catch_up()
    if not replica.folded:
        return
    chunks = await asyncio.to_thread(
        encode_snapshot, replica.state, replica.position, replica.offsets, replica.write_version
    )
    earlier_end = (await log.ends([SNAPSHOTS]))[SNAPSHOTS]
    await append_chunks(log, SNAPSHOTS, chunks)
    try:
        await log.trim(SNAPSHOTS, earlier_end if replica.snapshot_offset is None else replica.snapshot_offset)
    except Denied as error:
        logger.warning("Old snapshots are not removed: %s", error)
