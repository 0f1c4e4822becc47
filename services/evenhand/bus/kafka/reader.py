"""Reading: each topic has its own connection and its own waiting fetch, so that none delays another."""

import asyncio
from collections.abc import Mapping

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest

from evenhand.bus.errors import LostRecords, Unavailable
from evenhand.bus.interface import Reader, Stored
from evenhand.bus.kafka.cluster import EARLIEST, LATEST, READ_COMMITTED, RETRY_SECONDS, Cluster, check
from evenhand.bus.kafka.records import committed
from evenhand.bus.parts import Backlog, Outage, Part, cancel, positions_of, take, wait

_WAIT_SECONDS = 2
_FETCH_BYTES = 1 << 20
_AHEAD_RECORDS_MAX = 20_000
_AHEAD_BYTES_MAX = 8 << 20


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
        self.failure: Exception | None = None
        self.task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        action = f"read topic {self._name}"
        outage = Outage(action)
        try:
            while True:
                await self._wait_for_room()
                try:
                    await self._cluster.retry(action, self._fetch)
                    outage.end()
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

    async def _fetch(self) -> None:
        wanted = [(self._name, [(0, self.fetched, _FETCH_BYTES)])]
        request = FetchRequest(1000 * _WAIT_SECONDS, 1, _FETCH_BYTES, READ_COMMITTED, wanted)
        response = await self._cluster.send(await self._cluster.leader(self._name), request)
        check(response.error_code)
        [(_, [(_, code, _, _, _, aborted, *_, data)])] = response.topics
        if code == errors.OffsetOutOfRangeError.errno:
            start, end = [(await self._cluster.offsets([self._name], at))[self._name] for at in (EARLIEST, LATEST)]
            raise LostRecords(self._topic, self._name, self.fetched, start, end)
        check(code)
        records, self.fetched = committed(self._topic, data or b"", aborted or (), self.fetched)
        if records:
            held = self._ahead_bytes if self.records else 0
            self._ahead_bytes = held + sum(len(record.value or b"") for record in records)
            self.records += records
            self._news.set()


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
