"""What a prune would do: how far it can go, what goes, and whether a backup covers that."""

import sqlalchemy as sa

from evenhand.audit.queries.daily import kept_dimensions
from evenhand.bus import Log
from evenhand.history import Database, rows
from evenhand.history.batches import check_fit
from evenhand.history.checkpoints import read_pruning
from evenhand.history.recorder import read_position
from evenhand.history.retention import Retention
from evenhand.history.tables import backups, queues
from evenhand.journal import Entry, JournalReader, feed_position, last_entry
from evenhand.model.errors import EvenhandError
from evenhand.model.record import Record
from evenhand.model.settings import FIXED_TAG
from evenhand.model.topics import FEED_POSITION


class Plan(Record, frozen=True):
    """The counts are of what had ended by `before_nano` and is no part of the story of live work."""

    before_nano: int
    last_entry: int  # No later one is touched.
    held_back_by: str | None  # What has yet to read up to the time that was asked for.
    asks: int
    applications: int
    preemptions: int
    events: int
    dimensions: tuple[str, ...]  # Those of the daily totals, beside the queue and the user.
    backup: str | None  # The place of one that covers all that goes.


async def make_plan(
    log: Log, database: Database, partition: str, before: int, keep: list[str], forget_feed: bool = False
) -> Plan:
    with database.read() as connection:
        position, pruning = read_position(connection, partition), read_pruning(connection, partition)
        fixed = _fixed_tags(connection, partition)
    dimensions = tuple(dict.fromkeys([*(pruning.dimensions if pruning else ()), *fixed, *kept_dimensions(keep)]))
    newest = await last_entry(log)
    if newest is None or not position.entry:
        raise EvenhandError(
            f"Partition {partition} has no history to prune. Are the scheduler and a projector running?"
        )
    if newest.version < 2:
        raise EvenhandError(
            "Release 0.1 cannot open a pruned log, so pruning needs write version 2. Once all schedulers and "
            "projectors are upgraded, start the schedulers with --write-version 2."
        )
    await check_fit(log, position)
    readers = {"the projector": (position.entry, position.time_ns)}
    if not forget_feed and (fed := await feed_position(log)) is not None:
        async with await JournalReader.open(log, fed) as reader:
            readers[f"the feed ({log.name(FEED_POSITION)})"] = fed.number, reader.last.time if reader.last else 0
    slowest = min(readers, key=readers.__getitem__)
    entry, reached = readers[slowest]
    held_back = entry < newest.number and reached <= before
    # A reader that lags may have stopped between two entries of one time.
    before = reached - 1 if held_back else min(before, reached)
    with database.read(patient=True) as connection:
        retention = Retention(partition, before)
        return Plan(
            before_nano=before,
            last_entry=entry,
            held_back_by=slowest if held_back else None,
            asks=retention.count_removed(connection, rows.Ask),
            applications=retention.count_removed(connection, rows.Application),
            preemptions=retention.count_removed(connection, rows.Preemption),
            events=retention.count_removed(connection, rows.Event),
            dimensions=dimensions,
            backup=_covering_backup(connection, partition, newest, pruning, before),
        )


def _fixed_tags(connection: sa.Connection, partition: str) -> list[str]:
    """A tag that a queue fixes is there to bill by."""
    configured = sa.select(queues.c.settings).where(queues.c.partition == partition, ~queues.c.dynamic)
    names = {name for settings in connection.scalars(configured) for name in settings.properties.extra}
    return sorted(f"tag:{name.removeprefix(FIXED_TAG)}" for name in names if name.startswith(FIXED_TAG))


def _covering_backup(
    connection: sa.Connection, partition: str, newest: Entry, pruning: rows.Pruning | None, before: int
) -> str | None:
    covers = (backups.c.from_ns <= (pruning.before_ns if pruning else 0), backups.c.to_ns >= before)
    query = sa.select(backups.c.place).where(backups.c.partition == partition, backups.c.log_id == newest.log_id)
    place: str | None = connection.scalar(query.where(*covers).order_by(backups.c.to_ns.desc()).limit(1))
    return place
