"""Reads whole batches: each journal entry with the events up to its `sequence`."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import islice, starmap
from typing import Final, TypeAlias

from evenhand.bus import Log, LostRecords, Reader, Stored, Unavailable
from evenhand.history import rows
from evenhand.history.recorder import Batch
from evenhand.journal import Entry, JournalError, JournalReader, Position, Pruned, find_checkpoint
from evenhand.journal.reader import diverged, record_before
from evenhand.journal.records import CODEC
from evenhand.model.errors import Refused
from evenhand.model.messages import EventRecord
from evenhand.model.topics import EVENTS, JOURNAL
from evenhand.wire.events import EventDecoder

_Read: TypeAlias = tuple[Entry, Position, list[Stored]]

# Entries, facts and events in one read, unless a single batch has more. An ask that begins and ends within one read is
# written once, so a projector that lags has less to do for each.
_WEIGHT_MAX: Final = 60_000
_EVENTS_PATIENCE_SECONDS: Final = 10.0  # The topics of one commit become visible one by one.
_REBUILD: Final = "To replace the history with what this log holds, run `evenhand rebuild`."


class BatchReader:
    """Get one from `open_batches`. After an error, open another."""

    def __init__(self, log: Log, journal: JournalReader, events: Reader, position: rows.Position) -> None:
        self._log = log
        self._journal = journal
        self._events = events
        self._entries: deque[_Read] = deque()
        self._stored: deque[Stored] = deque()
        self._sequence = position.event_sequence
        self._offset = position.events_offset
        self._ahead: asyncio.Task[list[Batch]] | None = None

    async def read(self, timeout: float) -> list[Batch]:
        """The next batches, or none. While the caller stores them, those after them are read."""
        ahead, self._ahead = self._ahead, None
        batches = (ahead and await ahead) or await self._read(timeout)
        if batches:
            self._ahead = asyncio.create_task(self._read(0))
        return batches

    def has_passed(self, end: int) -> bool:
        """Whether `read` has returned all that stands before an offset of the journal."""
        return self._ahead is None and not self._entries and self._journal.offset >= end

    async def stop_reading_ahead(self) -> None:
        if self._ahead is not None:
            self._ahead.cancel()
            await asyncio.gather(self._ahead, return_exceptions=True)

    async def _read(self, timeout: float) -> list[Batch]:
        entries: list[_Read] = []
        weight = count = 0
        while weight + count < _WEIGHT_MAX:
            if not self._entries:
                self._entries += await self._read_journal(0 if entries else timeout)
            if not self._entries:
                break
            entries.append(self._entries.popleft())
            weight += 1 + len(entries[-1][0].facts)
            count = entries[-1][0].sequences.events - self._sequence
        if not entries:
            return []
        await self._await_events(count)
        return await asyncio.to_thread(lambda: list(starmap(self._batch, entries)))

    async def _read_journal(self, timeout: float) -> list[_Read]:
        try:
            found = await self._journal.read(timeout)
        except Pruned:
            raise
        except JournalError as error:
            raise JournalError(f"{error} If the log was restored: {_REBUILD}") from None
        return [(entry, position, self._journal.records[entry.number]) for entry, position in found]

    async def _await_events(self, count: int) -> None:
        try:
            while len(self._stored) < count:
                found = await self._events.read(_EVENTS_PATIENCE_SECONDS)
                # Under a fetch quota they are slow to come, and a new reader would only fetch them again.
                if not found and self._events.positions[EVENTS] >= (await self._log.ends([EVENTS]))[EVENTS]:
                    missing = self._sequence + len(self._stored) + 1
                    raise Unavailable(f"{self._log.name(EVENTS)} does not yield event {missing}, which the journal has")
                self._stored += found
        except LostRecords as error:
            if (
                checkpoint := await find_checkpoint(self._log)
            ) and checkpoint.events_offset >= error.start > self._offset:
                raise Pruned(self._log.name(JOURNAL), checkpoint) from None
            raise JournalError(f"History needs every event. {error} Restore the topic from a backup.") from None

    def _batch(self, entry: Entry, position: Position, records: list[Stored]) -> Batch:
        decoder, count = EventDecoder(), entry.sequences.events - self._sequence
        records = [*records, *islice(self._stored, count)]
        events = [self._next_event(decoder) for _ in range(count)]
        return Batch(
            log_id=entry.log_id,
            entry=entry.number,
            time=entry.time,
            facts=entry.facts,
            events=events,
            journal_offset=position.offset,
            events_offset=self._offset,
            digest=position.digest,
            records=records,
        )

    def _next_event(self, decoder: EventDecoder) -> EventRecord:
        stored = self._stored.popleft()
        self._sequence += 1
        self._offset = stored.offset + 1
        try:
            event = decoder.decode(stored.value or b"", stored.headers)
        except Refused as error:
            raise self._misplaced(stored, f"something unreadable ({error})") from None
        if type(event) is not EventRecord or event.sequence != self._sequence:
            raise self._misplaced(stored, f"{type(event).__name__} {event.sequence}")
        return event

    def _misplaced(self, stored: Stored, found: str) -> JournalError:
        return JournalError(
            f"Offset {stored.offset} of {self._log.name(EVENTS)} holds {found}, where event {self._sequence} belongs."
            " Only the scheduler may write that topic, and none of it may be deleted. Restore it from a backup."
        )


async def check_position(log: Log, position: rows.Position) -> Stored:
    """The last record of the position's entry. Raises `JournalError` unless the log still holds that very one."""
    stored = await record_before(log, _in_journal(position))
    record = CODEC.decode(stored.value or b"")
    if (record.time, record.events) != (position.time_ns, position.event_sequence):
        # A history of release 0.1 has no digest, but the time in nanoseconds tells as much.
        raise diverged(log.name(JOURNAL), position.entry)
    return stored


async def check_fit(log: Log, position: rows.Position) -> None:
    """Raises `JournalError` unless history can go on from this log."""
    try:
        if position.entry:
            await check_position(log, position)
    except JournalError as error:
        raise JournalError(
            f"The database's history of partition {position.partition} does not fit this log. {error} {_REBUILD}"
        ) from None


def _in_journal(position: rows.Position) -> Position:
    return Position(position.journal_offset, position.entry, position.log_id, position.digest)


@asynccontextmanager
async def open_batches(log: Log, position: rows.Position) -> AsyncIterator[BatchReader]:
    """Raises what `check_fit` does."""
    await check_fit(log, position)
    async with AsyncExitStack() as stack:
        journal = await stack.enter_async_context(await JournalReader.open(log, _in_journal(position)))
        events = await stack.enter_async_context(await log.reader({EVENTS: position.events_offset}))
        reader = BatchReader(log, journal, events, position)
        stack.push_async_callback(reader.stop_reading_ahead)
        yield reader


async def replay(log: Log, position: rows.Position) -> AsyncGenerator[list[Batch], None]:
    """All that the log holds after the position. Newer batches may come along. Close it with `aclosing`."""
    end = (await log.ends([JOURNAL]))[JOURNAL]
    async with open_batches(log, position) as reader:
        while not reader.has_passed(end):
            if batches := await reader.read(0.1):
                yield batches
                if batches[-1].journal_offset >= end:
                    return
            else:
                await log.ends([JOURNAL])  # A reader would wait out an outage; this raises.
