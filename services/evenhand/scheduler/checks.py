"""What must be true of the log before a scheduler decides anything. Each failure gives the cause and what to do."""

import asyncio
import logging
from typing import Final

from evenhand.bus import BusError, Log, LostRecords, Stored
from evenhand.engine import Sequences
from evenhand.journal import JournalError, Replica, find_checkpoint
from evenhand.journal.reader import RESTORE, find_last
from evenhand.journal.records import deferred_key
from evenhand.model.errors import Refused
from evenhand.model.topics import COMMAND_TOPICS, DECISIONS, EVENTS, JOURNAL, REPLIES
from evenhand.wire import avro

logger = logging.getLogger(__name__)

_OUTPUTS: Final = (DECISIONS, EVENTS, REPLIES)  # in the order of `Sequences`


async def check_journal_start(log: Log) -> None:
    """A snapshot would hide the loss, until the day when the snapshot is damaged or history is rebuilt."""
    if (start := (await log.spans([JOURNAL]))[JOURNAL].start) and await find_checkpoint(log) is None:
        raise JournalError(
            f"The journal {log.name(JOURNAL)} was truncated: its records before offset {start} are gone. {RESTORE} "
            "If a snapshot covers what is gone, --allow-trimmed-journal goes on from it."
        )


def check_restore_finished(log: Log, replica: Replica) -> None:
    """Half of a backup looks like a whole journal, from which old allocationIDs would be given out again."""
    if replica.reader.restoring:
        raise JournalError(
            f"A restore into {log.name(JOURNAL)} has not finished. Wait for it, or run `evenhand restore` again."
        )


async def last_published(log: Log) -> Sequences:
    found = await asyncio.gather(*(find_last(log, topic, _sequence_in) for topic in _OUTPUTS))
    return Sequences(*(sequence or 0 for sequence in found))


def check_published(log: Log, published: Sequences, journalled: Sequences) -> None:
    """A journal that was deleted, or lost its end, looks whole. Only what consumers were told gives it away."""
    for topic, found, expected in zip(_OUTPUTS, published, journalled, strict=True):
        if found > expected:
            raise JournalError(
                f"The journal {log.name(JOURNAL)} was deleted or truncated: it accounts for {expected} messages "
                f"on {log.name(topic)}, which has reached sequence {found}. {RESTORE}"
            )


def _sequence_in(stored: Stored) -> int | None:
    try:
        return avro.decode_message(stored.value or b"").sequence
    except Refused:
        return None


async def command_offsets(log: Log, journalled: dict[str, int], skip_lost: bool) -> dict[str, int]:
    """Where to go on reading."""
    offsets = {}
    for topic, span in (await log.spans(COMMAND_TOPICS)).items():
        for key in (topic, deferred_key(topic)) if deferred_key(topic) in journalled else (topic,):
            offset = offsets[key] = journalled.get(key, 0)
            if not span.start <= offset <= span.end:
                loss = LostRecords(topic, log.name(topic), offset, span.start, span.end)
                if not skip_lost:
                    raise commands_lost(loss)
                logger.warning("Skipping lost commands, as told. %s", loss)
                offsets[key] = span.start
        if offsets.get(deferred_key(topic), 0) > offsets[topic]:  # The topic was replaced.
            del offsets[deferred_key(topic)]
    return offsets


def commands_lost(loss: LostRecords) -> BusError:
    return BusError(
        f"Commands were lost before they were read. {loss} Start once with --skip-lost-commands to go on from the "
        "oldest that is left, and have producers repeat the commands that got no Reply."
    )
