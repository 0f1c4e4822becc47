"""The SQLite adapter's side of the interface.

Writes wait for locks and for the disk, so they have a thread. Reads of a WAL database wait for neither, and run
in the event loop.
"""

import asyncio
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from evenhand.bus.errors import CommitFailed, Unavailable
from evenhand.bus.interface import (
    Bus,
    Group,
    Log,
    Membership,
    Outgoing,
    Reader,
    Service,
    Span,
    Stored,
    Writer,
    check_sizes,
)
from evenhand.bus.parts import Appender, Backlog, Opened, Outage, Part, positions_of, take, wait
from evenhand.bus.settings import FEED_SHARDS, SqliteSettings, check_partition
from evenhand.bus.sqlite.doorbell import Doorbell, ring
from evenhand.bus.sqlite.group import SqliteGroup
from evenhand.bus.sqlite.membership import SqliteMembership
from evenhand.bus.sqlite.store import Store, explained, side_directory
from evenhand.model.topics import ALL_TOPICS, FEED

_LOOK_SECONDS = 0.5  # A writer can die between its commit and its ring.
_T = TypeVar("_T")


class SqliteBus(Bus):
    def __init__(self, settings: SqliteSettings) -> None:
        self.path = settings.path
        self.reading = Store(self.path)
        self.opened = Opened()
        self.appenders: dict[str, Appender] = {}
        self._side = side_directory(self.path)
        self._writing = Store(self.path)
        self._thread = ThreadPoolExecutor(1, "evenhand-log")
        self._doorbell: Doorbell | None = None

    def __str__(self) -> str:
        return f"the log {self.path}"

    def log(self, partition: str) -> Log:
        return SqliteLog(self, check_partition(partition))

    async def join(self, partitions: Collection[str], service: Service = "scheduler") -> Membership:
        return self.opened.add(SqliteMembership(self.path, "" if service == "scheduler" else f".{service}"))

    async def close(self) -> None:
        await asyncio.gather(self.opened.close(), *(appender.stop() for appender in self.appenders.values()))
        if self._doorbell is not None:
            self._doorbell.close()
            self._doorbell = None
        await asyncio.get_running_loop().run_in_executor(self._thread, self._writing.close)
        self.reading.close()

    def next_ring(self) -> asyncio.Event:
        if self._doorbell is None:
            with explained(self.path):
                self._doorbell = Doorbell(self._side)
        return self._doorbell.rung

    async def write(self, change: Callable[[Store], _T]) -> _T:
        def write_and_ring() -> _T:
            result = change(self._writing)
            ring(self._side)
            return result

        return await asyncio.get_running_loop().run_in_executor(self._thread, write_and_ring)


class SqliteLog(Log):
    has_retention = False

    def __init__(self, bus: SqliteBus, partition: str) -> None:
        self.bus = bus
        self.partition = partition

    def name(self, topic: str) -> str:
        return f"evenhand.{self.partition}.{topic}"

    async def prepare(self, create: bool = True) -> list[str]:
        return await self.create(ALL_TOPICS, create)

    async def create(self, topics: Collection[str], create: bool = True) -> list[str]:
        stored = [part for topic in topics for part in (_shards(topic) if topic == FEED else [topic])]
        if create:
            await self.bus.write(lambda store: store.create([self.name(topic) for topic in stored]))
        await self.spans(stored)
        return []

    async def shards(self, topic: str) -> list[str]:
        return list(await self.spans(_shards(topic)))

    def shard_for(self, key: bytes, shards: Sequence[str]) -> str:
        return shards[zlib.crc32(key) % len(shards)]

    async def join(self, group: str, shards: Sequence[str]) -> Group:
        return self.bus.opened.add(SqliteGroup(self, group, shards))

    async def spans(self, topics: Collection[str]) -> dict[str, Span]:
        found = self.bus.reading.spans([self.name(topic) for topic in topics])
        return {topic: found[self.name(topic)] for topic in topics}

    async def ends(self, topics: Collection[str]) -> dict[str, int]:
        return {topic: span.end for topic, span in (await self.spans(topics)).items()}

    async def append(self, topic: str, values: Sequence[Outgoing]) -> int:
        if not values:
            return (await self.ends([topic]))[topic]
        name = self.name(topic)
        if name not in self.bus.appenders:
            self.bus.appenders[name] = Appender(partial(self._store, name))
        return await self.bus.appenders[name].append(values)

    async def trim(self, topic: str, before: int) -> None:
        await self.bus.write(lambda store: store.trim(self.name(topic), before))

    async def reader(self, positions: Mapping[str, int]) -> Reader:
        await self.spans(positions)
        return _Reader(self, positions)

    async def writer(self, service: Service = "scheduler") -> Writer:
        await self.spans(ALL_TOPICS)
        name = self.partition if service == "scheduler" else f"{self.partition}'s {service}"
        return self.bus.opened.add(_Writer(self, name, await self.bus.write(lambda store: store.fence(name))))

    async def _store(self, name: str, values: list[Outgoing]) -> range:
        end = (await self.bus.write(lambda store: store.write({name: values})))[name]
        return range(end - len(values), end)


def _shards(topic: str) -> list[str]:
    return [f"{topic}#{index}" for index in range(FEED_SHARDS)]


class _Reader(Reader):
    def __init__(self, log: SqliteLog, positions: Mapping[str, int]) -> None:
        self._log = log
        self._backlogs = {topic: Backlog(offset) for topic, offset in positions.items()}
        self._outage = Outage(f"read {', '.join(map(log.name, positions))}")

    @property
    def positions(self) -> Mapping[str, int]:
        return positions_of(self._backlogs)

    def seek(self, topic: str, offset: int) -> None:
        self._backlogs[topic] = Backlog(offset)

    def unread(self, topic: str, records: Sequence[Stored]) -> None:
        self._backlogs[topic].records[:0] = records

    async def read(self, timeout: float, records_max: int = 10_000) -> list[Stored]:
        deadline = time.monotonic() + timeout
        await asyncio.sleep(0)  # A caller that always finds records must still let other tasks run.
        while True:
            rung = self._fetch()
            if (records := take(self._backlogs.values(), records_max)) or time.monotonic() >= deadline:
                return records
            await wait(rung, min(_LOOK_SECONDS, deadline - time.monotonic()))

    async def close(self) -> None:
        for backlog in self._backlogs.values():
            backlog.fetched = backlog.position
            backlog.records.clear()

    def _fetch(self) -> asyncio.Event:
        """Returns what is set when there may be more."""
        empty = {topic: backlog for topic, backlog in self._backlogs.items() if not backlog.records}
        try:
            rung = self._log.bus.next_ring()
            found = self._log.bus.reading.read(
                {topic: (self._log.name(topic), empty[topic].fetched) for topic in empty}
            )
        except Unavailable as error:
            self._outage.report(error)
            return asyncio.Event()
        self._outage.end()
        for topic, records in found.items():
            empty[topic].records = records
            empty[topic].fetched += len(records)
        return rung


class _Writer(Writer, Part):
    def __init__(self, log: SqliteLog, name: str, epoch: int) -> None:
        self._name = name
        self._log = log
        self._epoch = epoch
        self._usable = True

    async def commit(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, int]:
        for values in records.values():
            check_sizes(values)
        if self.closed or not self._usable:
            raise CommitFailed("This writer has failed or was closed.")
        self._usable = False
        named = {self._log.name(topic): values for topic, values in records.items() if values}
        try:
            ends = await self._log.bus.write(lambda store: store.write(named, (self._name, self._epoch)))
        except Unavailable as error:
            raise CommitFailed(str(error)) from None
        self._usable = True
        return {topic: ends[self._log.name(topic)] for topic, values in records.items() if values}

    async def close(self) -> None:
        self.closed = True
