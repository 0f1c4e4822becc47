"""Turns a simulated run into a history, or into a log."""

import asyncio
from contextlib import asynccontextmanager
from itertools import islice

from evenhand.history.recorder import Batch, Recorder, read_position, select_rows
from evenhand.history.tables import TABLE_OF, events
from evenhand.journal import Entry, encode_entry, last_entry
from evenhand.model.messages import EventRecord, Reply
from evenhand.model.topics import DECISIONS, EVENTS, JOURNAL, REPLIES
from evenhand.scheduler.outputs import record_of

LOG_ID = "simulated"


def events_of(outcome):
    return [message for message in outcome.messages if type(message) is EventRecord]


def fill(database, outcomes, partition="default", batches_per_write=500):
    """Adds the outcomes to a migrated `Database`. It may be called again with those that follow."""
    outcomes = iter(outcomes)
    with database.write() as connection:
        recorder = Recorder(connection, partition)
        while some := list(islice(outcomes, batches_per_write)):
            batches = [
                Batch(LOG_ID, number, outcome.time, outcome.facts, events_of(outcome), 0, 0)
                for number, outcome in enumerate(some, recorder.position.entry + 1)
            ]
            recorder.record(connection, batches)


async def publish(bus, outcomes, partition="default", log_id=LOG_ID):
    """Adds the outcomes to a log as a scheduler would, though in one commit. Returns the last entry's number."""
    log = bus.log(partition)
    await log.prepare()
    newest = await last_entry(log)
    number = newest.number if newest else 0
    records = {JOURNAL: [], EVENTS: [], DECISIONS: [], REPLIES: []}
    for outcome in outcomes:
        number += 1
        entry = Entry(log_id, number, "test", outcome.time, {}, outcome.sequences, outcome.unfinished, outcome.facts)
        records[JOURNAL] += encode_entry(entry)
        for message in outcome.messages:
            records[{EventRecord: EVENTS, Reply: REPLIES}.get(type(message), DECISIONS)].append(record_of(message))
    async with await log.writer() as writer:
        ends = await writer.commit({topic: values for topic, values in records.items() if values})
    async with await log.reader({topic: end - 1 for topic, end in ends.items()}) as reader:
        async for _ in reader.read_until(ends):  # A commit is visible a moment after it returns.
            pass
    return number


def position_of(database, partition="default"):
    with database.read() as connection:
        return read_position(connection, partition)


def contents(database, partition="default"):
    """Every row that is derived from the log, by table."""
    with database.read() as connection:
        found = {
            table.name: list(select_rows(connection, kind, table.c.partition == partition, order=[table.c[1]]))
            for kind, table in TABLE_OF.items()
        }
        shown = events.select().where(events.c.partition == partition).order_by(events.c.sequence)
        return found | {"events": connection.execute(shown).all()}


def execute(database, sql):
    with database.write() as connection:
        result = connection.exec_driver_sql(sql)
        return [tuple(row) for row in result] if result.returns_rows else result.rowcount


@asynccontextmanager
async def running(service):
    task = asyncio.create_task(service)
    try:
        yield
    finally:
        task.cancel()
        (result,) = await asyncio.gather(task, return_exceptions=True)
        if not isinstance(result, asyncio.CancelledError):
            raise result
