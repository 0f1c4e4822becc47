"""Reads the journal entry by entry, and trusts nothing: numbers must be gapless, and all of one log.

A log that is put back from a copy grows anew, with other entries under the same numbers, maybe at the same offsets. So
a position holds a digest of its entry's last record. That names the leader's term and the time, and so stands for all
that came before it. The digest is checked at the start, and whenever another leader shows, as one must after a restore.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Final, Self, TypeVar

from evenhand.bus import Log, LostRecords, Reader, Stored
from evenhand.bus.interface import Closing
from evenhand.journal.checkpoints import Pruned, find_checkpoint
from evenhand.journal.records import CODEC, FORMAT, RESTORING, Entry, JournalError, JournalRecord, Position
from evenhand.model.errors import Refused
from evenhand.model.facts import Fact
from evenhand.model.topics import JOURNAL
from evenhand.wire import avro

Found = TypeVar("Found")

START: Final = Position()
RESTORE: Final = "Restore the partition with `evenhand restore`, or delete its topics and its history to start afresh."

_UPGRADE: Final = "Run that version here too."
_RECORDS_MAX: Final = 100  # Each may hold thousands of facts.
_CATCH_UP_SECONDS: Final = 0.02


class JournalReader(Closing):
    """Open it with `open`. After an error or a cancelled `read`, open another at the last position that was used."""

    def __init__(self, log: Log, reader: Reader, position: Position, last: JournalRecord | None) -> None:
        self.position = position
        self.last = last  # The record just before `position`.
        self.marks: list[str] = []  # The leaders whose marks the last `read` passed.
        self.records: dict[int, list[Stored]] = {}  # Those of each entry that the last `read` gave, by its number.
        self.restoring = False  # Whether all that was read is only a part of a backup.
        self._log = log
        self._name = log.name(JOURNAL)
        self._reader = reader
        self._parts: list[Stored] = []  # Read so far of the next entry.
        self._pieces: list[bytes] = []
        self._facts: list[Fact] = []

    @classmethod
    async def open(cls, log: Log, position: Position = START) -> Self:
        """Raises `JournalError` unless the entry that `position` names stands just before it."""
        last = _decode(log.name(JOURNAL), await record_before(log, position)) if position.number else None
        return cls(log, await log.reader({JOURNAL: position.offset}), position, last)

    @property
    def offset(self) -> int:
        """To compare with the topic's end. It may be past `position`, by records that are no whole entry."""
        return self._reader.positions[JOURNAL]

    async def read(self, timeout: float) -> list[tuple[Entry, Position]]:
        """The next whole entries, each with the position after it. It may return none before the timeout."""
        self.marks, self.records = [], {}
        try:
            records = await self._reader.read(timeout, _RECORDS_MAX)
        except LostRecords as loss:
            raise await _explain_loss(self._log, loss) from None
        if not records:
            return []
        before, last = self.position, self.last
        entries = await asyncio.to_thread(self._assemble, records)
        if last is not None and (self.marks or any(entry.leader != last.leader for entry, _ in entries)):
            await record_before(self._log, before)
        return entries

    async def read_until(self, end: int) -> AsyncGenerator[list[tuple[Entry, Position]], None]:
        """Reads to an offset that `Log.ends` gave. Newer entries may come along."""
        while self.offset < end:
            if entries := await self.read(_CATCH_UP_SECONDS):
                yield entries

    async def close(self) -> None:
        await self._reader.close()

    def _assemble(self, records: list[Stored]) -> list[tuple[Entry, Position]]:
        entries = []
        for stored in records:
            record = _decode(self._name, stored)
            if record.kind == "LEADER":
                self.marks.append(record.leader)
                self.restoring = self.restoring or record.leader == RESTORING
                continue
            self._check_turn(record, stored.offset)
            self._parts.append(stored)
            self._take_facts(record, stored.offset)
            if record.entry_ends:
                self.position = Position(stored.offset + 1, record.number, record.log_id, _digest(stored))
                self.last, self.records[record.number], self.restoring = record, self._parts, False
                entries.append((record.entry(self._facts), self.position))
                self._parts, self._facts = [], []
        return entries

    def _check_turn(self, record: JournalRecord, offset: int) -> None:
        if self.position.number and record.log_id != self.position.log_id:
            raise _another_log(self._name, record, self.position)
        if (record.number, record.part) != (self.position.number + 1, len(self._parts)):
            raise JournalError(
                f"The journal {self._name} has a gap or a repeat: offset {offset} holds entry {record.number} part "
                f"{record.part}, where entry {self.position.number + 1} part {len(self._parts)} belongs. {RESTORE}"
            )

    def _take_facts(self, record: JournalRecord, offset: int) -> None:
        if record.facts:
            self._pieces.append(record.facts)
            if record.block_ends:
                with _explained(self._name, offset):
                    self._facts += avro.decode_facts(b"".join(self._pieces))
                self._pieces = []


async def last_entry(log: Log) -> Entry | None:
    """The newest entry, without its facts. Each leader begins with one, so it names the latest leader."""

    def entry_in(stored: Stored) -> Entry | None:
        record = _decode(log.name(JOURNAL), stored)
        return record.entry() if record.kind == "BATCH" else None

    return await find_last(log, JOURNAL, entry_in)


async def find_last(log: Log, topic: str, parse: Callable[[Stored], Found | None]) -> Found | None:
    """What `parse` makes of the newest record of which it makes anything."""
    span = (await log.spans([topic]))[topic]
    end, width = span.end, 4  # Offsets are not dense, so the search goes back in widening windows.
    while end > span.start:
        start = max(span.start, end - width)
        for stored in reversed(await _records_between(log, topic, start, end)):
            if (found := parse(stored)) is not None:
                return found
        end, width = start, min(width * 8, 100_000)
    return None


async def _records_between(log: Log, topic: str, start: int, end: int) -> list[Stored]:
    async with await log.reader({topic: start}) as reader:
        found: list[Stored] = []
        while reader.positions[topic] < end:
            found += await reader.read(_CATCH_UP_SECONDS, end - reader.positions[topic])
    return [stored for stored in found if stored.offset < end]


async def record_before(log: Log, position: Position) -> Stored:
    """Raises `JournalError` unless it ends the entry that the position names."""
    name, offset = log.name(JOURNAL), position.offset - 1
    span = (await log.spans([JOURNAL]))[JOURNAL]
    try:
        if not span.start <= offset < span.end:
            raise LostRecords(JOURNAL, name, offset, span.start, span.end)
        there = await _records_between(log, JOURNAL, offset, offset + 1)
    except LostRecords as loss:
        raise await _explain_loss(log, loss) from None
    found = [_decode(name, stored) for stored in there]
    if found and found[0].kind == "BATCH" and found[0].log_id != position.log_id:
        raise _another_log(name, found[0], position)
    if not found or found[0].number != position.number or not found[0].entry_ends:
        raise JournalError(
            f"The journal {name} was truncated or replaced: entry {position.number} of log {position.log_id} "
            f"is no longer at offset {offset}. {RESTORE}"
        )
    if position.digest not in (0, _digest(there[0])):
        raise diverged(name, position.number)
    return there[0]


async def _explain_loss(log: Log, loss: LostRecords) -> JournalError:
    if loss.position < loss.start and (checkpoint := await find_checkpoint(log)):
        return Pruned(log.name(JOURNAL), checkpoint)
    return JournalError(f"The journal is not whole. {loss} {RESTORE}")


def _digest(stored: Stored) -> int:
    return int.from_bytes(hashlib.sha256(stored.value or b"").digest()[:8], signed=True)


def diverged(name: str, number: int) -> JournalError:
    return JournalError(
        f"The journal {name} was put back from an older copy, and has gone on differently: its entry {number} is not "
        "the one that was read before. Restart every service that was reading it."
    )


def _another_log(name: str, record: JournalRecord, position: Position) -> JournalError:
    return JournalError(
        f"The journal {name} is of log {record.log_id}, but what was read so far belongs to another log, "
        f"{position.log_id}. Check the bus and the partition. If the journal was replaced: {RESTORE}"
    )


def _decode(name: str, stored: Stored) -> JournalRecord:
    with _explained(name, stored.offset):
        record = CODEC.decode(stored.value or b"")
    if record.format > FORMAT:
        raise JournalError(
            f"The journal {name} was written by a newer version of Evenhand: offset {stored.offset} is in format "
            f"{record.format}, and this release reads up to {FORMAT}. {_UPGRADE}"
        )
    return record


@contextmanager
def _explained(name: str, offset: int) -> Iterator[None]:
    try:
        yield
    except avro.UnknownSchema as error:
        raise JournalError(
            f"The journal {name} was written by a newer version of Evenhand: at offset {offset}, {error}. {_UPGRADE}"
        ) from None
    except Refused as error:
        raise JournalError(f"The journal {name} is damaged at offset {offset}: {error}. {RESTORE}") from None
