"""The Kafka adapter's side of the interface."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial

from aiokafka.partitioner import murmur2
from aiokafka.protocol.admin import DeleteRecordsRequest

from evenhand.bus.interface import Bus, Group, Log, Membership, Outgoing, Reader, Service, Span, Writer
from evenhand.bus.kafka import admin
from evenhand.bus.kafka.cluster import EARLIEST, LATEST, READ_UNCOMMITTED, RETRY_SECONDS, Cluster, by_topic
from evenhand.bus.kafka.failures import check
from evenhand.bus.kafka.group import KafkaGroup
from evenhand.bus.kafka.membership import KafkaMembership
from evenhand.bus.kafka.offsets import Reporter
from evenhand.bus.kafka.reader import KafkaReader
from evenhand.bus.kafka.writer import KafkaAppender, KafkaWriter
from evenhand.bus.parts import Opened
from evenhand.bus.plan import COMMITTED_TOPICS
from evenhand.bus.settings import KafkaSettings, check_partition
from evenhand.model.topics import ALL_TOPICS

_hash = lru_cache(10_000)(murmur2)


class KafkaBus(Bus):
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self.opened = Opened()
        self.appenders: dict[str, KafkaAppender] = {}
        self.reporters: dict[str, Reporter] = {}

    def __str__(self) -> str:
        return str(self.settings)

    def log(self, partition: str) -> Log:
        return KafkaLog(self, check_partition(partition))

    async def join(self, partitions: Collection[str], service: Service = "scheduler") -> Membership:
        names = [check_partition(name) for name in partitions]
        return self.opened.add(KafkaMembership(self.cluster, names, self.settings.leader_group(service)))

    async def close(self) -> None:
        await asyncio.gather(self.opened.close(), *(appender.stop() for appender in self.appenders.values()))
        self.cluster.close()


class KafkaLog(Log):
    def __init__(self, bus: KafkaBus, partition: str) -> None:
        self._bus = bus
        self._cluster = bus.cluster
        self._partition = partition

    def name(self, topic: str) -> str:
        return self._bus.settings.topic_name(self._partition, topic)

    async def prepare(self, create: bool = True) -> list[str]:
        return await self.create(ALL_TOPICS, create)

    async def create(self, topics: Collection[str], create: bool = True) -> list[str]:
        return await admin.prepare(self._cluster, self._partition, topics, create)

    async def shards(self, topic: str) -> list[str]:
        name = self.name(topic)
        found = await self._cluster.retry(f"describe topic {name}", partial(self._cluster.partitions, name))
        return [f"{topic}#{index}" for index in range(len(found))]

    def shard_for(self, key: bytes, shards: Sequence[str]) -> str:
        """As Java's producer chooses, so that the feed can be joined with other topics that have the same keys."""
        return shards[(int(_hash(key)) & 0x7FFFFFFF) % len(shards)]

    async def join(self, group: str, shards: Sequence[str]) -> Group:
        return self._bus.opened.add(KafkaGroup(self._cluster, group, {shard: self.name(shard) for shard in shards}))

    async def spans(self, topics: Collection[str]) -> dict[str, Span]:
        starts, ends = await self._offsets(topics, EARLIEST), await self._offsets(topics, LATEST)
        return {topic: Span(starts[topic], ends[topic]) for topic in topics}

    async def ends(self, topics: Collection[str]) -> dict[str, int]:
        return await self._offsets(topics, LATEST)

    async def append(self, topic: str, values: Sequence[Outgoing]) -> int:
        if not values:
            return (await self.ends([topic]))[topic]
        name = self.name(topic)
        if name not in self._bus.appenders:
            self._bus.appenders[name] = KafkaAppender(self._cluster, name)
        return await self._bus.appenders[name].append(values)

    async def trim(self, topic: str, before: int) -> None:
        name = self.name(topic)
        request = DeleteRecordsRequest(by_topic({name: (before,)}), int(1000 * self._bus.settings.timeout / 2))

        async def attempt() -> None:
            response = await self._cluster.send(await self._cluster.leader(name), request)
            _, code, *_ = self._cluster.answers(response.topics, [name])[name]
            check(code)

        await self._cluster.retry(f"delete old records of topic {name}", attempt)

    def report(self, service: str, positions: Mapping[str, int]) -> None:
        group = self._bus.settings.lag_group(self._partition, service)
        if group not in self._bus.reporters:
            self._bus.reporters[group] = self._bus.opened.add(Reporter(self._cluster, group))
        self._bus.reporters[group].report({self.name(topic): offset for topic, offset in positions.items()})

    async def held_up(self, topics: Collection[str], seconds: float) -> dict[str, int]:
        written = await self._cluster.offsets([self.name(topic) for topic in topics], LATEST, READ_UNCOMMITTED)
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while True:
            held = {topic: end for topic, end in (await self.ends(topics)).items() if end < written[self.name(topic)]}
            if not held or clock() >= deadline:
                return held
            await asyncio.sleep(RETRY_SECONDS)

    async def reader(self, positions: Mapping[str, int]) -> Reader:
        await self.ends(positions)
        return self._bus.opened.add(KafkaReader(self._cluster, self._partition, positions))

    async def writer(self, service: Service = "scheduler") -> Writer:
        if service == "scheduler":
            await self.ends(COMMITTED_TOPICS)  # Nobody is fenced by a writer that lacks a topic.
        transactional_id = self._bus.settings.writer_id(self._partition, service)
        writer = self._bus.opened.add(KafkaWriter(self._cluster, self._partition, transactional_id))
        await writer.start()
        return writer

    async def _offsets(self, topics: Collection[str], which: int) -> dict[str, int]:
        found = await self._cluster.offsets([self.name(topic) for topic in topics], which)
        return {topic: found[self.name(topic)] for topic in topics}
