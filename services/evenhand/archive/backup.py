"""Copies the journal, the events and the tokens to a directory, from where the last backup there ended.

It reads as the projector does, so it ends on a whole batch, and what it stores has been decoded and has no gap.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Final

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.archive.files import Folder, Manifest
from evenhand.archive.tokens import save_tokens
from evenhand.bus import Log, Stored
from evenhand.history import Database, rows
from evenhand.history.batches import check_position, replay
from evenhand.history.checkpoints import position_at
from evenhand.history.recorder import Batch
from evenhand.history.tables import backups, positions
from evenhand.journal import JournalError, Pruned, find_checkpoint, last_entry
from evenhand.journal.checkpoints import encode_checkpoint
from evenhand.model.errors import EvenhandError
from evenhand.model.record import Record
from evenhand.model.topics import CHECKPOINTS

FILE_BYTES: Final = 32 << 20  # before compression


class BackedUp(Record, frozen=True):
    """The backup holds the partition up to its entry `entry`, of the time `until_nano`."""

    entry: int
    until_nano: int
    entries_added: int
    bytes: int
    tokens: int | None
    warnings: list[str]


async def backup(
    log: Log, database: Database | None, partition: str, directory: Path, advance: Callable[[int], None] | None = None
) -> BackedUp:
    """Without a database, the tokens stay as an earlier backup left them."""
    if await last_entry(log) is None:
        raise EvenhandError(f"The journal of partition {partition} is empty, so there is nothing to back up.")
    folder = Folder(directory / partition)
    with folder.locked():
        if manifest := folder.read_manifest():
            folder.check_sizes(manifest)
            await _check_continues(log, folder, manifest)
        else:
            manifest = await _begin(log, folder, partition)
        had = manifest.end.entry
        await _copy_entries(log, folder, manifest, advance)
        tokens, warnings = None, []
        if database is not None:
            tokens = _copy_tokens(database, folder, manifest)
            warnings = _register(database, folder, manifest)
    size = sum(file.size for file in manifest.files)
    return BackedUp(manifest.end.entry, manifest.end.time_ns, manifest.end.entry - had, size, tokens, warnings)


async def _begin(log: Log, folder: Folder, partition: str) -> Manifest:
    checkpoint = await find_checkpoint(log)
    manifest = Manifest(position_at(checkpoint, partition))
    if checkpoint is not None:
        chunks = [Stored(CHECKPOINTS, 0, chunk) for chunk in encode_checkpoint(checkpoint)]
        manifest.checkpoint = folder.write_records("checkpoint", [await check_position(log, manifest.end), *chunks])
        manifest.from_ns, manifest.write_version = checkpoint.before, checkpoint.write_version
        folder.write_manifest(manifest)
    return manifest


async def _check_continues(log: Log, folder: Folder, manifest: Manifest) -> None:
    try:
        await check_position(log, manifest.end)
    except JournalError as error:
        cause = "it was pruned past the backup's end" if isinstance(error, Pruned) else "it is another, or was restored"
        raise EvenhandError(
            f"This log does not go on from the backup in {folder.path}: {cause}. That backup is still good up to its "
            "end. Take the next into a new directory."
        ) from None


async def _copy_entries(log: Log, folder: Folder, manifest: Manifest, advance: Callable[[int], None] | None) -> None:
    pending: list[Stored] = []
    size, end = 0, manifest.end

    def write_file() -> None:
        manifest.entries.append(folder.write_records(f"entries-{manifest.end.entry + 1:012}", pending))
        manifest.end = end
        folder.write_manifest(manifest)
        pending.clear()

    async with aclosing(replay(log, manifest.end)) as chunks:
        async for batches in chunks:
            for batch in batches:
                pending += batch.records
                size += sum(len(stored.value or b"") for stored in batch.records)
                end = _after(end, batch)
                if size >= FILE_BYTES or batch is batches[-1]:
                    manifest.write_version = batch.source().version
                if size >= FILE_BYTES:
                    await asyncio.to_thread(write_file)
                    size = 0
            if advance is not None:
                advance(len(batches))
    if pending:
        await asyncio.to_thread(write_file)


def _after(position: rows.Position, batch: Batch) -> rows.Position:
    return replace(
        position,
        log_id=batch.log_id,
        entry=batch.entry,
        journal_offset=batch.journal_offset,
        events_offset=batch.events_offset,
        event_sequence=position.event_sequence + len(batch.events),
        time_ns=batch.time,
        digest=batch.digest,
    )


def _copy_tokens(database: Database, folder: Folder, manifest: Manifest) -> int:
    earlier = manifest.tokens
    try:
        database.check()
        manifest.tokens, count = save_tokens(database, folder, earlier)
    except EvenhandError as error:
        raise EvenhandError(f"The log is backed up, but the tokens are not: {error}") from error
    folder.write_manifest(manifest)
    if earlier not in (None, manifest.tokens):
        (folder.path / earlier.name).unlink()
    return count


def _register(database: Database, folder: Folder, manifest: Manifest) -> list[str]:
    """Notes for `evenhand prune` what is covered, and returns warnings."""
    key = {"partition": manifest.end.partition, "place": f"{socket.gethostname()}:{folder.path.parent.resolve()}"}
    covered = {"log_id": manifest.end.log_id, "from_ns": manifest.from_ns, "to_ns": manifest.end.time_ns}
    with database.read() as connection:
        names = sorted(connection.scalars(sa.select(positions.c.partition)))
    warnings = [
        f"Partition {name} has no backup here. Give it as --partition."
        for name in names
        if not (folder.path.parent / name).is_dir()
    ]
    try:
        with database.write() as connection:
            connection.execute(backups.delete().filter_by(**key))
            connection.execute(backups.insert().values(**key, **covered))
    except EvenhandError as error:
        warnings.append(f"`evenhand prune` will not know of this backup: {error}")
    return warnings
