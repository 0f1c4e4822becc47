"""Connections to the brokers: finding who serves a topic, and retrying under a deadline.

A name here is a topic's full name, which stands for its first Kafka partition, or that of a shard: `name#3`.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from evenhand.bus.errors import BusError, MissingTopic, Unavailable, Unreachable
from evenhand.bus.interface import split_shard
from evenhand.bus.kafka.connection import Connection, client_options
from evenhand.bus.kafka.failures import Incomplete, check, explain, missing
from evenhand.bus.settings import KafkaSettings

RETRY_SECONDS = 0.1
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
EARLIEST, LATEST = -2, -1
GROUP, TRANSACTION = 0, 1  # The kinds of coordinator.
_SPREAD_SECONDS = 0.5  # A new topic reaches the brokers one by one.
_T = TypeVar("_T")
Address = tuple[str, int]


def by_topic(fields: Mapping[str, tuple[Any, ...]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """Nests each name's fields as requests do: by topic, and then after the number of the Kafka partition."""
    topics = defaultdict(list)
    for name, own in fields.items():
        topic, index = split_shard(name)
        topics[topic].append((index, *own))
    return list(topics.items())


class Cluster:
    """One connection per broker. A broker answers a connection's requests in order, so what waits needs its own."""

    def __init__(self, settings: KafkaSettings, wait_seconds: float = 0) -> None:
        """`wait_seconds` is the longest that a request asks a broker to hold back its answer."""
        self.settings = settings
        self._options = client_options(settings)
        self._wait_seconds = wait_seconds
        self._seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(settings.servers)]
        self._brokers: dict[int, Address] = {}
        self._controller = -1
        self._leaders: dict[tuple[str, int], Address] = {}
        self._coordinators: dict[tuple[int, str], Address] = {}
        self._connections: dict[Address, Connection] = {}
        self._connecting: defaultdict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._doubted_at: dict[Address, float] = {}
        self._informant: Address | None = None  # The broker that last said who serves what.
        self._throttled_until = 0.0

    def separate(self, wait_seconds: float = 0) -> "Cluster":
        """Has its own connections, and knows the same brokers, so that any of the first addresses may be lost."""
        other = Cluster(self.settings, wait_seconds)
        other._brokers = self._brokers
        return other

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def retry(self, action: str, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Tries until the deadline, unless no broker has ever answered: then the address is probably wrong.

        A broker ignores a client that is over its quota for a time that it names. That is waited out first, and does
        not count against the deadline.
        """
        clock = asyncio.get_running_loop().time
        if self._throttled_until > clock():
            await asyncio.sleep(self._throttled_until - clock())
        started = clock()
        failure: BusError | None = None
        try:
            async with asyncio.timeout(self.settings.timeout + self._wait_seconds):
                while True:
                    try:
                        return await attempt()
                    except (OSError, errors.KafkaError, BusError) as error:
                        failure = explain(error, self.settings, action)
                    self.forget_routes()
                    if type(failure) is Unavailable and not self._brokers:
                        raise Unreachable(str(failure))
                    spreading = isinstance(failure, MissingTopic) and clock() < started + _SPREAD_SECONDS
                    if not (spreading or isinstance(failure, Unavailable)):
                        raise failure
                    await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError as error:
            raise failure or explain(error, self.settings, action) from None

    def forget_routes(self) -> None:
        """Another broker is asked next, since one that is cut off from the controller goes on giving old answers."""
        self._leaders.clear()
        self._coordinators.clear()
        if self._informant is not None:
            self._doubted_at[self._informant] = asyncio.get_running_loop().time()

    async def send(self, address: Address, request: Any) -> Any:
        clock = asyncio.get_running_loop().time
        connection = None
        try:
            connection = await self._connection(address)
            response = await connection.send(request)
        except (OSError, errors.KafkaError):
            self._doubted_at[address] = clock()
            if connection is not None:
                connection.close()
            raise
        if throttle_ms := getattr(response, "throttle_time_ms", 0):
            self._throttled_until = max(self._throttled_until, clock() + throttle_ms / 1000)
        return response

    async def send_any(self, request: Any) -> Any:
        """The first addresses stay in the running, for a cluster that comes back elsewhere."""
        known = dict.fromkeys([*self._connections, *self._brokers.values(), *self._seeds])
        *others, last = sorted(known, key=lambda address: self._doubted_at.get(address, 0))
        for address in others:
            self._informant = address
            try:
                return await self.send(address, request)
            except (OSError, errors.KafkaConnectionError):
                continue
        self._informant = last
        return await self.send(last, request)

    async def send_coordinator(self, kind: int, key: str, request: Any) -> Any:
        if (address := self._coordinators.get((kind, key))) is None:
            found = await self.send_any(FindCoordinatorRequest(key, kind))
            check(found.error_code)
            address = self._coordinators[kind, key] = found.host, found.port
        return await self.send(address, request)

    async def send_controller(self, request: Any) -> Any:
        """A cluster with ZooKeeper takes changes to its topics nowhere else."""
        await self.describe([])
        if self._controller not in self._brokers:
            raise errors.NotControllerError("the cluster has no controller")
        return await self.send(self._brokers[self._controller], request)

    def answers(self, topics: Iterable[Any], names: Collection[str]) -> dict[str, list[Any]]:
        """The reverse of `by_topic`, for a response. Each name must be answered."""
        found = {(topic, index): rest for topic, partitions, *_ in topics for index, *rest in partitions}
        if lacking := [name for name in names if split_shard(name) not in found]:
            raise Incomplete(self.settings, f"topic {lacking[0]}")
        return {name: found[split_shard(name)] for name in names}

    async def describe(self, names: Collection[str]) -> dict[str, list[Any]]:
        """The Kafka partitions of each topic that exists."""
        response = await self.send_any(MetadataRequest(list(names), allow_auto_topic_creation=False))
        if not response.brokers:  # It has only just started, and would call every topic unknown.
            raise Incomplete(self.settings, "any broker")
        self._brokers.clear()
        self._brokers.update((node, (host, port)) for node, host, port, _ in response.brokers)
        self._controller = response.controller_id
        answers = {name: (code, partitions) for code, name, _, partitions in response.topics}
        found = {}
        for name in names:
            code, partitions = answers.get(name, (0, []))
            if code == errors.TopicAuthorizationFailedError.errno:
                raise explain(errors.TopicAuthorizationFailedError(), self.settings, f"use topic {name}")
            if code != errors.UnknownTopicOrPartitionError.errno:
                check(code, name)
                if not partitions:
                    raise Incomplete(self.settings, f"topic {name}")
                found[name] = partitions
        return found

    @property
    def broker_count(self) -> int:
        return len(self._brokers)

    async def partitions(self, topic: str) -> list[Any]:
        if not (found := await self.describe([topic])):
            raise missing(topic, self.settings)
        return found[topic]

    async def leader(self, name: str) -> Address:
        topic, _ = place = split_shard(name)
        if place not in self._leaders:
            for _, index, node, *_ in await self.partitions(topic):
                if node in self._brokers:
                    self._leaders[topic, index] = self._brokers[node]
        if place not in self._leaders:
            raise errors.LeaderNotAvailableError(name)
        return self._leaders[place]

    async def ask_leaders(self, names: Collection[str], ask: Callable[[Address, list[str]], Awaitable[None]]) -> None:
        """Calls `ask` for all leaders at once, each with the names that it leads. None is left running."""
        led = defaultdict(list)
        for name in names:
            led[await self.leader(name)].append(name)
        for result in await asyncio.gather(*(ask(*item) for item in led.items()), return_exceptions=True):
            if result is not None:
                raise result

    async def offsets(self, names: Collection[str], which: int, isolation: int = READ_COMMITTED) -> dict[str, int]:
        found = {}

        async def ask(address: Address, led: list[str]) -> None:
            response = await self.send(address, OffsetRequest(-1, isolation, by_topic(dict.fromkeys(led, (which,)))))
            for name, (code, _, offset) in self.answers(response.topics, led).items():
                check(code, name)
                if offset < 0:
                    raise Incomplete(self.settings, f"an offset of topic {name}")
                found[name] = offset

        await self.retry(f"find the offsets of {', '.join(names)}", lambda: self.ask_leaders(names, ask))
        return found

    async def _connection(self, address: Address) -> Connection:
        async with self._connecting[address]:
            if address in self._connections and not self._connections[address].connected():
                self._connections.pop(address).close()
            if address not in self._connections:
                # Half of the deadline, so that a silent broker leaves time to try another.
                patience = self.settings.timeout / 2
                timeout_ms = 1000 * (patience + self._wait_seconds)
                connection = Connection(*address, request_timeout_ms=timeout_ms, **self._options)
                async with asyncio.timeout(patience):
                    await connection.connect()
                self._connections[address] = connection
            return self._connections[address]
