"""Writing through aiokafka's producer, which left alone commits after a failed send and hangs in an outage.

So every send is awaited before the commit, all of it runs under one deadline, and a producer that has failed once
is thrown away: its sequence numbers no longer match the broker's.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.producer import sender

from evenhand.bus.errors import BusError, CommitFailed, Denied, Fenced, Unavailable
from evenhand.bus.interface import Labelled, Outgoing, Writer, check_sizes
from evenhand.bus.kafka.cluster import LATEST, Address, Cluster, client_options, explain
from evenhand.bus.parts import Appender, Part, chunks
from evenhand.bus.settings import KafkaSettings

_BATCH_BYTES = 900_000
_RECORD_OVERHEAD = 24
_RECORDS_MAX = 2**31 - 2**26  # Here aiokafka's sequence numbers would soon wrap differently from the broker's.
_BYTES_PER_SECOND = 1 << 20  # A deadline grows with the size, or one huge step would fail for every successor too.
_TRANSACTION_SECONDS = 300  # Room for a huge step. A successor aborts what is open without waiting for this.


class _Producer:
    def __init__(self, settings: KafkaSettings, broker: Address, **options: Any) -> None:
        """`broker` has just answered, which the first addresses may no longer do."""
        self.settings = settings
        self.sent = 0
        self.client = AIOKafkaProducer(
            bootstrap_servers=f"[{broker[0]}]:{broker[1]}" if ":" in broker[0] else f"{broker[0]}:{broker[1]}",
            enable_idempotence=True,
            max_batch_size=_BATCH_BYTES + 1000,
            request_timeout_ms=int(1000 * settings.timeout),
            retry_backoff_ms=50,
            **client_options(settings),
            **options,
        )

    async def start(self, names: Sequence[str]) -> None:
        async with asyncio.timeout(self.settings.timeout):
            await self.client.start()
            await self.client.client.set_topics(names)

    def deadline(self, *lists: Sequence[Outgoing]) -> asyncio.Timeout:
        size = sum(sum(map(len, values)) for values in lists)
        return asyncio.timeout(self.settings.timeout + size / _BYTES_PER_SECOND)

    async def send(self, name: str, values: Sequence[Outgoing]) -> list[int]:
        """Returns the offsets once the broker has every value. Only one batch is on its way at a time anyway."""
        offsets: list[int] = []
        self.sent += len(values)
        for chunk in chunks(values, _BATCH_BYTES, _RECORD_OVERHEAD):
            batch = self.client.create_batch()
            for value in chunk:
                if isinstance(value, Labelled):
                    added = batch.append(key=value.key, value=value.value, timestamp=None, headers=list(value.headers))
                else:
                    added = batch.append(key=None, value=value, timestamp=None)
                if added is None:
                    raise BusError(f"A batch for {name} is full before its time.")
            first = (await (await self.client.send_batch(batch, name, partition=0))).offset
            offsets += range(first, first + len(chunk))
        return offsets

    async def discard(self) -> None:
        """`stop` would try to deliver what is pending, for ever if the broker is down."""
        self.client._closed = True
        task = self.client._sender.sender_task
        for _ in range(2):  # Cancelled once, the sender waits for its requests, which may connect again.
            if task is not None:
                task.cancel()
            await self.client.client.close()
            if task is not None:
                await asyncio.wait([task], timeout=0.5)


class KafkaAppender(Appender):
    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(self._send)
        self._cluster = cluster
        self._name = name
        self._producer: _Producer | None = None

    async def stop(self) -> None:
        await super().stop()
        await self._discard()

    async def _send(self, values: list[Outgoing]) -> list[int]:
        if self._producer is not None and self._producer.sent > _RECORDS_MAX:
            await self._discard()
        try:
            if self._producer is None:
                await self._cluster.offsets([self._name], LATEST)  # The producer would not say what is wrong.
                self._producer = _Producer(self._cluster.settings, await self._cluster.leader(self._name))
                await self._producer.start([self._name])
            async with self._producer.deadline(values):
                return await self._producer.send(self._name, values)
        except (OSError, errors.KafkaError, AssertionError) as error:
            await self._discard()
            failure = explain(error, self._cluster.settings, f"write to topic {self._name}")
            lasting = isinstance(failure, Denied) or isinstance(error, errors.MessageSizeTooLargeError)
            raise (failure if lasting else Unavailable(str(failure))) from None

    async def _discard(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await producer.discard()


class KafkaWriter(Writer, Part):
    def __init__(self, settings: KafkaSettings, broker: Address, partition: str) -> None:
        # The broker finishes a commit after answering it, and turns away the next until then. aiokafka waits 20 ms.
        sender.BACKOFF_OVERRIDE = 0.002
        self._settings = settings
        self._partition = partition
        self._usable = False
        self._producer = _Producer(
            settings,
            broker,
            transactional_id=settings.writer_id(partition),
            transaction_timeout_ms=1000 * _TRANSACTION_SECONDS,
            compression_type="zstd",
        )

    async def start(self, names: Sequence[str]) -> None:
        try:
            await self._producer.start(names)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError | errors.KafkaError):
                action = f"use transactional id {self._settings.writer_id(self._partition)}"
                raise explain(error, self._settings, action) from None
            raise
        self._usable = True

    async def commit(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, int]:
        for values in records.values():
            check_sizes(values)
        if self.closed or not self._usable or self._producer.sent > _RECORDS_MAX:
            raise CommitFailed("This writer has failed, was closed, or has written all that it may.")
        self._usable = False
        names = {topic: self._settings.topic_name(self._partition, topic) for topic in records if records[topic]}
        try:
            async with self._producer.deadline(*records.values()):
                await self._producer.client.begin_transaction()
                offsets = await self._send_all({name: records[topic] for topic, name in names.items()})
                await self._producer.client.commit_transaction()
        except (OSError, errors.KafkaError, errors.IllegalOperation, AssertionError) as error:
            await self.close()
            raise self._failure(error, ", ".join(names.values())) from None
        self._usable = True
        return {topic: sent[-1] + 1 for topic, sent in zip(names, offsets, strict=True)}

    async def close(self) -> None:
        self.closed = True
        await self._producer.discard()

    async def _send_all(self, records: Mapping[str, Sequence[Outgoing]]) -> list[list[int]]:
        """Started together, the topics join the transaction in one request."""
        sends = [asyncio.create_task(self._producer.send(name, values)) for name, values in records.items()]
        try:
            return await asyncio.gather(*sends)
        finally:
            for send in sends:
                send.cancel()

    def _failure(self, error: Exception, names: str) -> BusError:
        if isinstance(error, errors.ProducerFenced | errors.InvalidProducerEpoch):
            return Fenced(f"Another scheduler has taken over partition {self._partition}.")
        failure = explain(error, self._settings, f"commit to {names}")
        return failure if isinstance(failure, Denied) else CommitFailed(str(failure))
