"""An idempotent producer, and the requests of a transaction.

A partition has one batch on its way at a time. A batch whose fate is unknown is sent again unchanged, and the broker
knows it by its sequence number. After any error that is raised, the numbers may differ from the broker's, so the
producer is of no further use.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from evenhand.bus.errors import BusError, Fenced
from evenhand.bus.interface import Labelled, Outgoing, split_shard
from evenhand.bus.kafka.cluster import TRANSACTION, Address, Cluster, by_topic
from evenhand.bus.kafka.failures import check
from evenhand.bus.parts import chunks

_BATCH_BYTES = 900_000
_RECORD_OVERHEAD = 24
_BATCH_FORMAT = 2
_ALL_REPLICAS = -1
_SEQUENCES = 2**31
_SENDING_SECONDS = 1  # For a full batch to cross a slow network.
_SETTLING_SECONDS = 0.002  # The broker finishes a commit after answering it, and turns away the next until then.
_PRODUCER_FENCED = 90  # Brokers tell clients of older protocol versions INVALID_PRODUCER_EPOCH instead.
_FORGOTTEN = (
    errors.UnknownProducerId.errno,
    errors.OutOfOrderSequenceNumber.errno,
    errors.InvalidProducerIdMapping.errno,
)


class Producer:
    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        self._settings = cluster.settings
        self._transactional_id = transactional_id
        self._leaders = cluster.separate(_SENDING_SECONDS)
        self._coordinator = cluster.separate()  # A throttled Produce must not hold up the commit of what it stored.
        self._identity = (-1, -1)  # The producer's id and epoch.
        self._sequences: defaultdict[str, int] = defaultdict(int)

    async def start(self) -> None:
        """With a transactional id, this settles the open transaction of an earlier producer, and fences it."""
        request = InitProducerIdRequest(self._transactional_id, int(1000 * self._settings.transaction_timeout))

        async def attempt() -> None:
            answer = await (self._coordinate if self._transactional_id else self._leaders.send_any)(request)
            check(answer.error_code)
            self._identity = answer.producer_id, answer.producer_epoch

        action = f"use transactional id {self._transactional_id}" if self._transactional_id else "get a producer id"
        await self._coordinator.retry(action, attempt)

    def close(self) -> None:
        self._leaders.close()
        self._coordinator.close()

    async def send(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, list[int]]:
        """Returns the offsets once all replicas that are in step have every record."""
        offsets: dict[str, list[int]] = {name: [] for name in records}
        for runs in zip_longest(*(chunks(values, _BATCH_BYTES, _RECORD_OVERHEAD) for values in records.values())):
            sending = {name: run for name, run in zip(records, runs, strict=True) if run}
            firsts = await self._produce({name: self._batch(name, run) for name, run in sending.items()})
            for name, first in firsts.items():
                offsets[name] += range(first, first + len(sending[name]))
        return offsets

    async def commit(self, records: Mapping[str, Sequence[Outgoing]]) -> dict[str, list[int]]:
        """As `send`, in one transaction."""
        action = f"commit to {', '.join(records)}"
        await self._coordinator.retry(action, partial(self._begin, records))
        offsets = await self.send(records)
        await self._coordinator.retry(action, self._end)
        return offsets

    async def _begin(self, names: Collection[str]) -> None:
        topics = defaultdict(list)
        for topic, index in map(split_shard, names):
            topics[topic].append(index)
        request = AddPartitionsToTxnRequest(self._transactional_id, *self._identity, list(topics.items()))
        while True:
            answers = self._coordinator.answers((await self._coordinate(request)).errors, names)
            codes = {name: code for name, (code,) in answers.items() if code != errors.OperationNotAttempted.errno}
            if errors.ConcurrentTransactions.errno not in codes.values():
                break
            await asyncio.sleep(_SETTLING_SECONDS)
        for name, code in codes.items():
            self._check(code, name)
        if len(codes) < len(names):
            raise errors.OperationNotAttempted

    async def _end(self) -> None:
        self._check((await self._coordinate(EndTxnRequest(self._transactional_id, *self._identity, True))).error_code)

    async def _coordinate(self, request: Any) -> Any:
        return await self._coordinator.send_coordinator(TRANSACTION, self._transactional_id or "", request)

    async def _produce(self, batches: dict[str, bytes]) -> dict[str, int]:
        """The first offset of each batch."""
        firsts: dict[str, int] = {}
        timeout_ms = int(1000 * self._settings.timeout / 2)

        async def ask(address: Address, led: list[str]) -> None:
            topics = by_topic({name: (batches[name],) for name in led})
            request = ProduceRequest(self._transactional_id, _ALL_REPLICAS, timeout_ms, topics)
            answers = self._leaders.answers((await self._leaders.send(address, request)).topics, led)
            firsts.update((name, first) for name, (code, first, *_) in answers.items() if not code)
            for name, (code, *_) in answers.items():
                self._check(code, name)

        async def attempt() -> None:
            await self._leaders.ask_leaders([name for name in batches if name not in firsts], ask)

        await self._leaders.retry(f"write to topic {', '.join(batches)}", attempt)
        return firsts

    def _batch(self, name: str, run: Sequence[Outgoing]) -> bytes:
        """Only transactions are compressed: the topics of commands would unpack a batch again."""
        transactional = self._transactional_id is not None
        codec = DefaultRecordBatch.CODEC_ZSTD if transactional else DefaultRecordBatch.CODEC_NONE
        batch = DefaultRecordBatchBuilder(
            _BATCH_FORMAT, codec, transactional, *self._identity, self._sequences[name], _BATCH_BYTES + 1000
        )
        for place, record in enumerate(run):
            if isinstance(record, Labelled):
                added = batch.append(place, None, record.key, record.value, list(record.headers))
            else:
                added = batch.append(place, None, None, record, [])
            if added is None:
                raise BusError(f"A batch for {name} is full before its time.")
        self._sequences[name] = (self._sequences[name] + len(run)) % _SEQUENCES
        return bytes(batch.build())

    def _check(self, code: int, detail: str | None = None) -> None:
        if code in (errors.InvalidProducerEpoch.errno, _PRODUCER_FENCED):
            raise Fenced(f"Another writer has taken over {self._transactional_id}, or a transaction timed out.")
        if code in _FORGOTTEN:
            raise Fenced(f"{self._settings} no longer knows this producer: {errors.for_code(code).message}.")
        check(code, detail)
