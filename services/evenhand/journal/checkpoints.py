"""A checkpoint stands for all that `evenhand prune` has removed from the log: the state then, and what history keeps.

Unlike a snapshot it cannot be made again, so it has a topic of its own, and every later release must read it. It is
written first, and takes effect when the journal is trimmed to its entry. One that an interrupted prune left lies later
in the journal, and is passed over.
"""

import asyncio
from collections.abc import Iterable

import msgspec

from evenhand.bus import Log, MissingTopic
from evenhand.journal.chunks import Candidate, find_candidates, split
from evenhand.journal.records import FORMAT, JournalError, Position
from evenhand.model.errors import Refused
from evenhand.model.topics import CHECKPOINTS, JOURNAL
from evenhand.present.times import format_time


class Checkpoint(msgspec.Struct, frozen=True):
    id: str
    before: int  # What had ended by this time is gone. The next entry is later.
    position: Position  # The last record of its entry stays in the journal, so the position can be checked.
    events_offset: int
    offsets: dict[str, int]  # of the command topics
    write_version: int
    state: bytes  # as `snapshots.encode_state` gives it
    history: dict[str, list[bytes]]  # blocks of rows, by table

    @property
    def journal_start(self) -> int:
        return self.position.offset - 1


class Pruned(JournalError):
    """The entries that a reader wants are gone, and a checkpoint stands for them."""

    def __init__(self, name: str, checkpoint: Checkpoint) -> None:
        super().__init__(f"The journal {name} was pruned up to {format_time(checkpoint.before)}, past this reader.")


def encode_checkpoint(checkpoint: Checkpoint) -> list[bytes]:
    return split(msgspec.msgpack.encode(checkpoint), FORMAT, checkpoint.position.number)


def decode_checkpoints(candidates: Iterable[Candidate]) -> dict[int, Checkpoint]:
    """Those that are whole, by the offset of their first chunk."""
    found = {}
    for candidate in candidates:
        if candidate.version > FORMAT:
            raise JournalError("The log was pruned by a newer version of Evenhand. Run that version here too.")
        try:
            found[candidate.offset] = msgspec.msgpack.decode(candidate.joined(), type=Checkpoint)
        except Refused:
            continue  # A prune was interrupted while it wrote this one.
    return found


async def usable_checkpoints(log: Log) -> dict[int, Checkpoint]:
    """Those after which the journal is whole, by their offsets."""
    start = (await log.spans([JOURNAL]))[JOURNAL].start  # Read first: a checkpoint is there before its trim.
    try:
        candidates = await find_candidates(log, CHECKPOINTS)
    except MissingTopic:
        return {}
    found = await asyncio.to_thread(decode_checkpoints, candidates)
    return {offset: checkpoint for offset, checkpoint in found.items() if checkpoint.journal_start >= start}


async def find_checkpoint(log: Log) -> Checkpoint | None:
    """The one at which the log begins. A log that was never pruned has none, and needs no access to their topic."""
    if not (await log.spans([JOURNAL]))[JOURNAL].start:
        return None
    found = await usable_checkpoints(log)
    return found[min(found, key=lambda offset: (found[offset].position.number, -offset))] if found else None
