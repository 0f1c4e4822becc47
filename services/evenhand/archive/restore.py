"""Fills an empty log from a backup.

Entries and events are written as they were. One more entry then ends the restore: it moves `allocationID`s and the
sequences of decisions and replies past all that the lost log can have used, and tells each node what it holds. Until
then the journal ends in a mark that keeps schedulers out, and by which another run knows that it may go on.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from evenhand.archive.files import MANIFEST, DamagedBackup, File, Folder, Manifest
from evenhand.bus import Labelled, Log, MissingTopic, Outgoing, Stored, Writer
from evenhand.engine.restoring import resume_after_restore
from evenhand.journal import FORMAT, Entry, Replica, encode_mark
from evenhand.journal.checkpoints import decode_checkpoints, encode_checkpoint
from evenhand.journal.chunks import append_chunks, candidates_in
from evenhand.journal.reader import find_last
from evenhand.journal.records import CODEC, RESTORING, JournalRecord
from evenhand.journal.snapshots import encode_snapshot
from evenhand.model import topics
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.topics import CHECKPOINTS, EVENTS, JOURNAL, SNAPSHOTS
from evenhand.scheduler.outputs import encode_batch

COMMIT_BYTES: Final = 4 << 20

_MARK: Final = encode_mark(RESTORING)
_WRITTEN: Final = (JOURNAL, EVENTS, topics.DECISIONS, topics.REPLIES, SNAPSHOTS, CHECKPOINTS, topics.FEED_POSITION)
_LOOK_SECONDS: Final = 0.02


def open_backup(directory: Path, partition: str) -> tuple[Folder, Manifest]:
    """Raises unless every file is there and matches its checksum."""
    folder = Folder(directory if (directory / MANIFEST).exists() else directory / partition)
    if (manifest := folder.read_manifest()) is None:
        if any(folder.path.glob("*.avro")):
            raise DamagedBackup(folder.path / MANIFEST, "is missing")
        others = sorted(path.parent.name for path in directory.glob(f"*/{MANIFEST}"))
        hint = f" It has {', '.join(others)}: give one as --partition." if others else ""
        raise EvenhandError(f"{directory} has no backup of partition {partition}.{hint}")
    if manifest.end.partition != partition:
        raise EvenhandError(f"The backup in {folder.path} is of partition {manifest.end.partition}, not {partition}.")
    folder.check(manifest)
    return folder, manifest


async def check_target(log: Log) -> None:
    """Raises unless the log is empty, or holds a restore that was interrupted."""

    def unfinished(stored: Stored) -> bool | None:
        """A scheduler that was turned away may have left its own mark."""
        with suppress(Refused):
            record = CODEC.decode(stored.value or b"")
            if record.kind == "LEADER":
                return record.leader == RESTORING or None
        return False

    for topic in _WRITTEN:
        with suppress(MissingTopic):
            if topic == JOURNAL and await find_last(log, JOURNAL, unfinished):
                return
            if (await log.spans([topic]))[topic].start or await find_last(log, topic, lambda _: True):
                raise EvenhandError(
                    f"A restore needs an empty log, but {log.name(topic)} is in use. Name another log, or stop the "
                    "services and delete the partition's topics."
                )


async def restore(
    log: Log, folder: Folder, manifest: Manifest, create: bool = True, advance: Callable[[int], None] | None = None
) -> list[str]:
    """Returns warnings."""
    await check_target(log)
    warnings = await log.prepare(create)
    if manifest.checkpoint is not None:
        warnings += await log.create([CHECKPOINTS], create)
    # Commands that outlasted the journal may have taken effect already, and nothing tells which.
    offsets = await log.ends(topics.COMMAND_TOPICS)
    warnings += [f"The commands that {log.name(topic)} held are passed over." for topic in offsets if offsets[topic]]
    async with await log.writer() as writer:
        await check_target(log)  # A scheduler may have begun before it was fenced.
        await _commit(log, writer, {JOURNAL: [_MARK]})
        last = await find_last(log, JOURNAL, _batch_record)
        if last is not None and (last.log_id != manifest.end.log_id or last.number > manifest.end.entry):
            raise _another_backup(log)
        if manifest.checkpoint is not None:
            last = await _write_checkpoint(log, writer, folder, manifest.checkpoint, last)
        entries = _entries(stored for file in manifest.entries for stored in folder.read_records(file))
        await _write_entries(log, writer, _after(log, entries, last), advance)
        await _finish(log, writer, manifest, offsets)
    return warnings


def _batch_record(stored: Stored) -> JournalRecord | None:
    record = CODEC.decode(stored.value or b"")
    return record if record.kind == "BATCH" else None


def _another_backup(log: Log) -> EvenhandError:
    return EvenhandError(
        f"{log.name(JOURNAL)} holds part of another backup. Finish that restore, or delete the partition's topics."
    )


async def _commit(log: Log, writer: Writer, records: dict[str, list[Outgoing]]) -> int:
    """Returns the journal's end, once readers can see up to it."""
    end = (await writer.commit(records))[JOURNAL]
    while (await log.ends([JOURNAL]))[JOURNAL] < end:
        await asyncio.sleep(_LOOK_SECONDS)
    return end


async def _write_checkpoint(
    log: Log, writer: Writer, folder: Folder, file: File, last: JournalRecord | None
) -> JournalRecord | None:
    """Returns the last record of the entries that the log already has after the checkpoint, if any."""
    anchor, *chunks = folder.read_records(file)
    (checkpoint,) = decode_checkpoints(candidates_in(chunks)).values()
    if last is not None and last.number < checkpoint.position.number:
        raise _another_backup(log)
    if last is not None and last.number > checkpoint.position.number:
        return last
    end = await _commit(log, writer, {JOURNAL: [anchor.value or b"", _MARK]})
    moved = replace(checkpoint, position=replace(checkpoint.position, offset=end - 1), events_offset=0)
    await append_chunks(log, CHECKPOINTS, encode_checkpoint(moved))
    await log.trim(JOURNAL, moved.journal_start)
    return None


def _entries(records: Iterable[Stored]) -> Iterator[list[Stored]]:
    """The records of each entry, with those of its events."""
    entry: list[Stored] = []
    for stored in records:
        if stored.topic == JOURNAL and entry and CODEC.decode(stored.value or b"").part == 0:
            yield entry
            entry = []
        entry.append(stored)
    if entry:
        yield entry


def _after(log: Log, entries: Iterator[list[Stored]], last: JournalRecord | None) -> Iterator[list[Stored]]:
    """Skips what an interrupted restore has written."""
    if last is not None and not any(
        _batch_record(stored) == last for entry in entries for stored in entry if stored.topic == JOURNAL
    ):
        raise _another_backup(log)
    return entries


async def _write_entries(
    log: Log, writer: Writer, entries: Iterator[list[Stored]], advance: Callable[[int], None] | None
) -> None:
    def take() -> tuple[int, dict[str, list[Outgoing]]]:
        records: dict[str, list[Outgoing]] = {JOURNAL: [], EVENTS: []}
        count = size = 0
        while size < COMMIT_BYTES and (entry := next(entries, None)):
            count += 1
            for stored in entry:
                value = stored.value or b""
                records[stored.topic].append(Labelled(value, None, stored.headers) if stored.headers else value)
                size += len(value)
        records[JOURNAL].append(_MARK)
        return count, records

    while True:
        count, records = await asyncio.to_thread(take)
        if not count:
            return
        await _commit(log, writer, records)
        if advance is not None:
            advance(count)


async def _finish(log: Log, writer: Writer, manifest: Manifest, offsets: dict[str, int]) -> None:
    async with await Replica.open(log) as replica:
        await replica.catch_up()
    position, state = replica.position, replica.state
    if (position.number, position.digest) != (manifest.end.entry, manifest.end.digest):
        raise _another_backup(log)
    await append_chunks(log, SNAPSHOTS, encode_snapshot(state, position, replica.offsets, replica.write_version))
    outcome = resume_after_restore(state, manifest.end.partition, time.time_ns())
    entry = Entry(
        log_id=position.log_id,
        number=position.number + 1,
        leader=RESTORING,
        time=outcome.time,
        offsets=offsets,
        sequences=outcome.sequences,
        unfinished=True,
        facts=outcome.facts,
        version=FORMAT,
    )
    await _commit(log, writer, encode_batch(entry, outcome))
