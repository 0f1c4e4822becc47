"""Prunes the topics that on Kafka expire by themselves, for a log on which they do not."""

from collections.abc import Callable
from contextlib import suppress

from evenhand.bus import Log, MissingTopic, Stored
from evenhand.journal import Checkpoint
from evenhand.journal.records import oldest_unread
from evenhand.model.topics import COMMAND_TOPICS, DECISIONS, FEED, REPLIES
from evenhand.wire.avro import decode_message
from evenhand.wire.feed import decode_step


async def trim_transient_topics(log: Log, checkpoint: Checkpoint) -> None:
    for topic, span in (await log.spans(COMMAND_TOPICS)).items():
        await log.trim(topic, min(oldest_unread(checkpoint.offsets).get(topic, 0), span.end))
    for topic in (DECISIONS, REPLIES):
        await _trim(log, topic, lambda one: decode_message(one.value or b"").timestamp_nano > checkpoint.before)
    with suppress(MissingTopic):
        for shard in await log.shards(FEED):
            await _trim(
                log, shard, lambda one: decode_step(one.value or b"", one.headers).timestamp_nano > checkpoint.before
            )


async def _trim(log: Log, topic: str, is_later: Callable[[Stored], bool]) -> None:
    """It bisects, so the topic's offsets must be dense."""
    span = (await log.spans([topic]))[topic]
    low, high = span.start, span.end
    async with await log.reader({topic: low}) as reader:
        while low < high:
            reader.seek(topic, middle := (low + high) // 2)
            (stored,) = await reader.read(1, 1)
            low, high = (low, middle) if is_later(stored) else (middle + 1, high)
    await log.trim(topic, low)
