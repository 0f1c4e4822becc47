"""One term's writing. Each commit holds the steps of whole entries, and the bookmark after them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Final

import msgspec
from msgspec.structs import replace

from evenhand.bus import Denied, Labelled, Log, Outgoing, Writer
from evenhand.bus.parts import cancel
from evenhand.journal import Position
from evenhand.journal.feed import Bookmark
from evenhand.model.limits import RECORD_BYTES_MAX
from evenhand.model.steps import JobStep
from evenhand.model.topics import FEED, FEED_POSITION
from evenhand.wire.feed import headers_of

logger: Final = logging.getLogger(__name__)

_UPKEEP_SECONDS: Final = 60.0
_LAST_COMMIT_SECONDS: Final = 2.0
_SETTLING_SECONDS: Final = 0.01


class Publisher:
    def __init__(self, log: Log, writer: Writer, leader: str, encode: Callable[[JobStep], bytes]) -> None:
        self._log = log
        self._writer = writer
        self._leader = leader
        self._encode = encode
        self._shards: list[str] = []
        self._upkeep_at = 0.0
        self._old_bookmark = 0  # The offset of one that every reader can see by now.
        self._may_trim = True

    async def begin(self) -> None:
        """Returns once readers can see all that earlier leaders committed, since they can see this one's mark."""
        end = await self._commit({}, None)
        while (await self._log.ends([FEED_POSITION]))[FEED_POSITION] < end:
            await asyncio.sleep(_SETTLING_SECONDS)
        self._shards = await self._log.shards(FEED)

    async def publish(self, steps: Sequence[JobStep], position: Position) -> None:
        end = await self._commit(await asyncio.to_thread(self._records, steps) if steps else {}, position)
        if time.monotonic() >= self._upkeep_at:
            self._shards = await self._log.shards(FEED)  # Kafka partitions can be added at any time.
            await self._trim()
            self._upkeep_at, self._old_bookmark = time.monotonic() + _UPKEEP_SECONDS, end - 1

    def _records(self, steps: Sequence[JobStep]) -> dict[str, list[Outgoing]]:
        records = defaultdict[str, list[Outgoing]](list)
        for step in steps:
            key, headers = step.application_id.encode(), headers_of(step)
            record = Labelled(self._encode(step), key, headers)
            if len(record) > RECORD_BYTES_MAX:  # JSON spends six bytes on a control character.
                record = Labelled(self._encode(replace(step, tags={}, message="", truncated=True)), key, headers)
            records[self._log.shard_for(key, self._shards)].append(record)
        return records

    async def _commit(self, records: dict[str, list[Outgoing]], position: Position | None) -> int:
        """A transaction that is left open holds up every reader until the next leader comes, so it gets time to end."""
        bookmark = msgspec.json.encode(Bookmark(self._leader, position))
        commit = asyncio.create_task(self._writer.commit({**records, FEED_POSITION: [bookmark]}))
        try:
            return (await asyncio.shield(commit))[FEED_POSITION]
        finally:
            await asyncio.wait([commit], timeout=_LAST_COMMIT_SECONDS)
            await cancel(commit)

    async def _trim(self) -> None:
        try:
            if self._old_bookmark and self._may_trim:
                await self._log.trim(FEED_POSITION, self._old_bookmark)
        except Denied as error:
            self._may_trim = False
            logger.warning("The feed's old positions are not removed: %s", error)
