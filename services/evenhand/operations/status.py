"""Who leads a partition, how far the services lag, and what is wrong."""

import asyncio
from contextlib import aclosing, suppress
from typing import Final

from evenhand import config
from evenhand.audit import Audit, Auditor, questions
from evenhand.bus import BusError, Denied, Log, MissingTopic, Unavailable
from evenhand.client.connection import Connection
from evenhand.config import advice
from evenhand.journal import JournalError, JournalReader, last_entry
from evenhand.journal.feed import last_bookmark
from evenhand.journal.records import deferred_key, oldest_unread
from evenhand.model.commands import Heartbeat, Sender
from evenhand.model.errors import EvenhandError
from evenhand.model.quantities import SECOND
from evenhand.model.record import Record
from evenhand.model.topics import COMMAND_TOPICS, FEED_POSITION, JOURNAL
from evenhand.model.versions import NEWEST

ANSWER_SECONDS: Final = 5.0
_TRANSACTION_SECONDS: Final = 3.0  # A producer in good order ends its transaction far sooner.
_LAG_SECONDS_MAX: Final = 30.0
# An idle leader writes next to nothing, so only an answer shows that it lives. This is always rejected, and a
# Heartbeat is not journalled, so it changes nothing.
_PING: Final = Heartbeat("evenhand status", sender=Sender("evenhand-status", "reader"))


class Leadership(Record, frozen=True):
    """`leader` wrote the journal's last `entry`. `commands_waiting` may count a minute of answered Heartbeats."""

    leader: str | None
    entry: int
    time_nano: int | None
    commands_waiting: int
    write_version: int = 1


class FeedStatus(Record, frozen=True):
    """`leader` published the journal up to `entry`. `lag` is the seconds that the entries after it span."""

    leader: str
    entry: int
    lag: float


class Status(Record, frozen=True):
    """A partition works if there are no `problems`. `answerSeconds` is how long the leader took over a command."""

    partition: str
    leadership: Leadership | None
    answer_seconds: float | None
    history_lag: float | None
    problems: list[str]
    warnings: list[str]
    feed: FeedStatus | None = None  # where one has run


async def leadership(log: Log) -> Leadership:
    entry, spans = await last_entry(log), await log.spans(COMMAND_TOPICS)
    offsets = oldest_unread(entry.offsets) if entry else {}
    waiting = sum(max(0, span.end - offsets.get(topic, span.start)) for topic, span in spans.items())
    if entry is None:
        return Leadership(None, 0, None, waiting, NEWEST)
    return Leadership(entry.leader, entry.number, entry.time, waiting, entry.version)


async def examine(partition: str, log: Log, connection: Connection, auditor: Auditor) -> Status:
    """What cannot be reached is one of the problems, and the rest is still looked at."""
    problems: list[str] = []
    warnings: list[str] = []
    (led, seconds), lag = await asyncio.gather(
        _examine_log(log, connection, problems, warnings),
        asyncio.to_thread(_examine_history, auditor, problems, warnings),
    )
    if led is not None and lag is not None and isinstance(auditor, Audit):
        await _check_fit(log, auditor, problems)
    feed = await _examine_feed(log, led.time_nano, problems) if led and led.time_nano else None
    if led and led.write_version < NEWEST:
        warnings.append(
            f"The journal is at write version {led.write_version}, so what this release adds is rejected. Once all "
            f"services are upgraded, start the schedulers with --write-version {NEWEST}."
        )
    return Status(partition, led, seconds, lag, sorted(problems), sorted(warnings), feed)


async def _examine_feed(log: Log, newest_time: int, problems: list[str]) -> FeedStatus | None:
    try:
        bookmark = await last_bookmark(log)
        if bookmark is None or bookmark.position is None:
            return None
        end, lag = (await log.ends([JOURNAL]))[JOURNAL], 0.0
        async with await JournalReader.open(log, bookmark.position) as reader, aclosing(reader.read_until(end)) as rest:
            if unread := await anext(rest, None):
                lag = max(0, newest_time - unread[0][0].time) / SECOND
    except Denied:  # A cluster with no feed has no ACL for its topics either.
        return None
    except (BusError, JournalError) as error:
        problems.append(f"Feed: {error}")
        return None
    if lag > _LAG_SECONDS_MAX:
        problems.append(
            f"The feed is {lag:,.0f} s behind: none runs, or it cannot keep up. If it is no longer wanted, delete the "
            f"topic {log.name(FEED_POSITION)}."
        )
    return FeedStatus(bookmark.leader, bookmark.position.number, lag)


async def _examine_log(
    log: Log, connection: Connection, problems: list[str], warnings: list[str]
) -> tuple[Leadership | None, float | None]:
    try:
        await _check_topics(log, problems, warnings)
        seconds, held = await asyncio.gather(_ping(connection), log.held_up(COMMAND_TOPICS, _TRANSACTION_SECONDS))
        problems += [_held_up(log.name(topic), offset) for topic, offset in held.items()]
        if seconds is None:
            problems.append(f"No scheduler answered within {ANSWER_SECONDS:g} s: none runs, or it is far behind.")
        problems += await _deferred(log)
        return await leadership(log), seconds
    except EvenhandError as error:
        problems.append(str(error))
        return None, None


async def _deferred(log: Log) -> list[str]:
    offsets = entry.offsets if (entry := await last_entry(log)) else {}
    return [
        f"Commands in a registry's framing wait on {log.name(topic)} from offset {offsets[deferred_key(topic)]}, "
        "until the schema registry gives their schema. The scheduler's log has the cause."
        for topic in COMMAND_TOPICS
        if deferred_key(topic) in offsets
    ]


def _held_up(name: str, offset: int) -> str:
    return (
        f"A producer's open transaction holds up all commands on {name} from offset {offset}, until it ends or times "
        f"out. `kafka-transactions.sh describe-producers --topic {name} --partition 0` names the producer."
    )


async def _check_topics(log: Log, problems: list[str], warnings: list[str]) -> None:
    try:
        warnings += await log.prepare(create=False)
    except (Unavailable, MissingTopic, Denied):
        raise
    except BusError as error:  # A harmful setting.
        problems.append(str(error))


async def _check_fit(log: Log, audit: Audit, problems: list[str]) -> None:
    try:
        await audit.check_against(log)
    except EvenhandError as error:
        problems.append(str(error))


async def _ping(connection: Connection) -> float | None:
    clock = asyncio.get_running_loop().time
    began = clock()
    with suppress(TimeoutError):
        await asyncio.wait_for(connection.send([_PING], patient=True), ANSWER_SECONDS)
        return clock() - began
    return None


def _examine_history(auditor: Auditor, problems: list[str], warnings: list[str]) -> float | None:
    try:
        page = auditor.answer(questions.Configurations(limit=1))
        for row in page.rows:
            loaded, capacity = config.load(row.text), auditor.answer(questions.Queues(limit=1)).rows[0].max
            doubts = advice.about_partition(config.partition_of(loaded, page.freshness.partition), capacity)
            warnings += [f"queues.yaml: {warning}" for warning in (*loaded.warnings, *doubts)]
    except EvenhandError as error:
        problems.append(f"History: {error}")
        return None
    if page.freshness.lag > _LAG_SECONDS_MAX:
        problems.append(f"History is {page.freshness.lag:,.0f} s behind: no projector runs, or it cannot keep up.")
    return page.freshness.lag
