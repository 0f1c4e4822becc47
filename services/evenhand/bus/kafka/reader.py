"""Reading: each topic has its own connection and its own waiting fetch, so that none delays another."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest

from evenhand.bus.errors import LostRecords, Unavailable
from evenhand.bus.interface import Reader, Stored
from evenhand.bus.kafka.cluster import EARLIEST, LATEST, READ_COMMITTED, RETRY_SECONDS, Cluster, by_topic
from evenhand.bus.kafka.failures import Incomplete, check
from evenhand.bus.kafka.records import committed
from evenhand.bus.parts import Backlog, Outage, Part, cancel, positions_of, take, wait
from evenhand.model.topics import COMMAND_TOPICS

_WAIT_SECONDS = 2
_FETCH_BYTES_MAX = 1 << 20
_FETCH_BYTES_MIN = 1 << 14
_FETCH_VERSION_MAX = 10
_AHEAD_RECORDS_MAX = 20_000
_AHEAD_BYTES_MAX = 8 << 20
_logger = logging.getLogger("evenhand.bus")


class _LeaderFetch:
    """A Fetch that only the leader serves. From version 11 a former leader goes on answering, though late."""

    def __init__(self, name: str, position: int, bytes_max: int) -> None:
        wanted = by_topic({name: (position, bytes_max)})
        self._request = FetchRequest(1000 * _WAIT_SECONDS, 1, bytes_max, READ_COMMITTED, wanted)

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[FetchRequest.API_KEY]
        return self._request.prepare({FetchRequest.API_KEY: (oldest, min(newest, _FETCH_VERSION_MAX))})


class _Follower(Backlog):
    """Fetches one topic ahead of its reader."""

    def __init__(self, cluster: Cluster, topic: str, name: str, position: int, news: asyncio.Event) -> None:
        super().__init__(position)
        self.taken = asyncio.Event()
        self._topic = topic
        self._name = name
        self._news = news
        self._cluster = cluster.separate(_WAIT_SECONDS)
        self._ahead_bytes = 0
        self._fetch_bytes = _FETCH_BYTES_MAX
        self._served_at = self._counted_at = time.monotonic()
        self._partition_count = 1
        self.failure: Exception | None = None
        self.task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        action = f"read topic {self._name}"
        outage = Outage(action)
        try:
            while True:
                await self._wait_for_room()
                try:
                    if await self._cluster.retry(action, self._fetch):
                        outage.end()
                    elif time.monotonic() > self._served_at + 3 * self._cluster.settings.timeout:
                        outage.report(Unavailable("A quota holds it back. It must let a whole batch through."))
                except Unavailable as error:
                    outage.report(error)
                    await asyncio.sleep(5 * RETRY_SECONDS)
        except Exception as error:
            self.failure = error
            self._news.set()
        finally:
            self._cluster.close()

    async def _wait_for_room(self) -> None:
        while self.records and (len(self.records) > _AHEAD_RECORDS_MAX or self._ahead_bytes > _AHEAD_BYTES_MAX):
            self.taken.clear()
            await self.taken.wait()

    async def _fetch(self) -> bool:
        """False if a quota withheld the answer."""
        await self._notice_added_partitions()
        request = _LeaderFetch(self._name, self.fetched, self._fetch_bytes)
        response = await self._cluster.send(await self._cluster.leader(self._name), request)
        check(response.error_code)
        if response.throttle_time_ms and not response.topics:
            # An answer is withheld whole, so a large one would starve while smaller ones use up the quota.
            self._fetch_bytes = max(self._fetch_bytes // 4, _FETCH_BYTES_MIN)
            return False
        code, _, _, _, aborted, data = self._cluster.answers(response.topics, [self._name])[self._name]
        if code == errors.OffsetOutOfRangeError.errno:
            start, end = [(await self._cluster.offsets([self._name], at))[self._name] for at in (EARLIEST, LATEST)]
            if start <= self.fetched <= end:
                raise Incomplete(self._cluster.settings, f"offset {self.fetched}, which it holds")
            raise LostRecords(self._topic, self._name, self.fetched, start, end)
        check(code)
        self._fetch_bytes, self._served_at = min(2 * self._fetch_bytes, _FETCH_BYTES_MAX), time.monotonic()
        records, self.fetched = committed(self._topic, data or b"", aborted or (), self.fetched)
        if records:
            held = self._ahead_bytes if self.records else 0
            self._ahead_bytes = held + sum(len(record.value or b"") for record in records)
            self.records += records
            self._news.set()
        return True

    async def _notice_added_partitions(self) -> None:
        """Other people's clients write commands, and would spread them over any partition that is added."""
        if self._topic in COMMAND_TOPICS and time.monotonic() > self._counted_at + self._cluster.settings.timeout:
            count, self._counted_at = len(await self._cluster.partitions(self._name)), time.monotonic()
            if count > self._partition_count:
                _logger.error(
                    "Topic %s now has %d partitions, but needs exactly one: commands in the others are never read, "
                    "and no scheduler will start. Delete the topic, and start once with --skip-lost-commands.",
                    self._name,
                    count,
                )
            self._partition_count = count


class KafkaReader(Reader, Part):
    def __init__(self, cluster: Cluster, partition: str, positions: Mapping[str, int]) -> None:
        self._cluster = cluster
        self._partition = partition
        self._news = asyncio.Event()
        self._followers = {topic: self._follow(topic, offset) for topic, offset in positions.items()}

    @property
    def positions(self) -> Mapping[str, int]:
        return positions_of(self._followers)

    def seek(self, topic: str, offset: int) -> None:
        self._followers[topic].task.cancel()
        self._followers[topic] = self._follow(topic, offset)

    def unread(self, topic: str, records: Sequence[Stored]) -> None:
        self._followers[topic].records[:0] = records

    async def read(self, timeout: float, records_max: int = 10_000) -> list[Stored]:
        followers = self._followers.values()
        if timeout > 0 and not any(follower.records or follower.failure for follower in followers):
            self._news.clear()
            await wait(self._news, timeout)
        else:
            await asyncio.sleep(0)  # A caller that always finds records must still let the fetches run.
        for follower in followers:
            if follower.failure and not follower.records:
                raise follower.failure
            follower.taken.set()
        return take(followers, records_max)

    async def close(self) -> None:
        self.closed = True
        await cancel(*(follower.task for follower in self._followers.values()))

    def _follow(self, topic: str, offset: int) -> _Follower:
        name = self._cluster.settings.topic_name(self._partition, topic)
        return _Follower(self._cluster, topic, name, offset, self._news)
