"""Appends and transactions. A producer that has failed once is thrown away."""

from collections.abc import Mapping, Sequence

from evenhand.bus.errors import BusError, CommitFailed, Denied, Fenced, Unavailable
from evenhand.bus.interface import Outgoing, Writer, check_sizes
from evenhand.bus.kafka.cluster import LATEST, Cluster
from evenhand.bus.kafka.producer import Producer
from evenhand.bus.parts import Appender, Part


class KafkaAppender(Appender):
    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(self._send)
        self._cluster = cluster
        self._name = name
        self._producer: Producer | None = None

    async def stop(self) -> None:
        await super().stop()
        self._discard()

    async def _send(self, values: list[Outgoing]) -> list[int]:
        try:
            if self._producer is None:
                await self._cluster.offsets([self._name], LATEST)  # Its errors name the topic.
                self._producer = Producer(self._cluster)
                await self._producer.start()
            return (await self._producer.send({self._name: values}))[self._name]
        except BusError as error:
            self._discard()
            if isinstance(error, Fenced):  # The broker has forgotten an idle producer. A new one will do.
                raise Unavailable(str(error)) from None
            raise

    def _discard(self) -> None:
        if self._producer is not None:
            self._producer.close()
            self._producer = None


class KafkaWriter(Writer, Part):
    def __init__(self, cluster: Cluster, partition: str, transactional_id: str) -> None:
        self._settings = cluster.settings
        self._partition = partition
        self._usable = False
        self._producer = Producer(cluster, transactional_id)

    async def start(self) -> None:
        try:
            await self._producer.start()
        except BaseException:
            await self.close()
            raise
        self._usable = True

    async def commit(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, int]:
        for values in records.values():
            check_sizes(values)
        if self.closed or not self._usable:
            raise CommitFailed("This writer has failed or was closed.")
        names = {topic: self._settings.topic_name(self._partition, topic) for topic in records if records[topic]}
        if not names:
            return {}
        self._usable = False
        try:
            offsets = await self._producer.commit({name: records[topic] for topic, name in names.items()})
        except BusError as error:
            await self.close()
            raise error if isinstance(error, Denied | CommitFailed) else CommitFailed(str(error)) from None
        self._usable = True
        return {topic: offsets[name][-1] + 1 for topic, name in names.items()}

    async def close(self) -> None:
        self.closed = True
        self._producer.close()
