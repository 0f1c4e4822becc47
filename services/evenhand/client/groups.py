"""Consumers of requested releases that share the feed's shards as a group.

A shard's offset is that of its oldest request that is still open, so after a crash each request is handled at least
once. The note beside it keeps a successor from handling again what was finished after that one.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar, cast

import msgspec

from evenhand.bus import BusError, Group, Log, LostRecords, MissingTopic, Progress, Stored, Term, Unavailable
from evenhand.client.connection import command_of
from evenhand.client.direct import DirectTransport
from evenhand.client.errors import Gap
from evenhand.client.preemptions import Requests
from evenhand.client.tasks import Crew, within
from evenhand.model.commands import Query, TerminationType
from evenhand.model.errors import Refused
from evenhand.model.messages import Preemptor, Release
from evenhand.model.steps import STOP_REQUESTED, JobStep
from evenhand.model.topics import FEED
from evenhand.wire.feed import STEP_HEADER, decode_step

T = TypeVar("T")
logger: Final = logging.getLogger("evenhand.client")

_READ_SECONDS: Final = 0.2
_HAND_OVER_SECONDS: Final = 1.0  # How long new requests wait for a shard to fall idle and change hands.
_LAST_SAVE_SECONDS: Final = 2.0
_RECOUNT_SECONDS: Final = 10.0
_RETRY_SECONDS: Final = 0.25
_NAME_LENGTH_MAX: Final = 255
_NOTED_MAX: Final = 180  # So many offsets fit a note.
_REQUEST: Final = (STEP_HEADER, STOP_REQUESTED.encode())


class _Note(msgspec.Struct, frozen=True, omit_defaults=True):
    """Kafka's tools leave an empty note when they reset an offset, and then only the offset counts."""

    read: int = 0  # The requests before this offset are finished, but for those that are `open`.
    open: tuple[int, ...] = ()
    since: int = 0  # When the group began. Earlier requests are learnt from the scheduler.
    inherited: bool = False  # Some of those are still open.


class GroupConsumer:
    def __init__(self, requests: Requests, name: str) -> None:
        connection = requests.connection
        if not (isinstance(name, str) and 0 < len(name) <= _NAME_LENGTH_MAX and name.isprintable()):
            raise Refused(f"group must be a name of 1 to {_NAME_LENGTH_MAX} printable characters")
        if not isinstance(connection.transport, DirectTransport):
            raise Refused("A group reads the feed on the bus itself. Give the client a bus, and not a gateway's URL.")
        self.connection = connection
        self.requests = requests
        self.name = name
        self.log: Log = connection.transport.log
        self._handlers = Crew()
        self._running: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            await self._handlers.result(self._handlers.start(self._take_part()))
        finally:
            await self._handlers.close()

    def start(self, release: Release) -> asyncio.Task[None]:
        """A handler outlives its shard's term, and is not started twice if the shard comes back."""
        number = release.allocation_id
        if number not in self._running:
            self._running[number] = self._handlers.start(self.requests.handle(release))
            self._running[number].add_done_callback(lambda _: self._running.pop(number))
        return self._running[number]

    async def _take_part(self) -> None:
        shards = await self._find_feed()
        while True:
            serving = Crew()
            async with await self.log.join(self.name, shards) as group:
                try:
                    for shard in shards:
                        serving.start(self._serve(group, shard, shards))
                    shards = await serving.result(serving.start(self._await_other_shards(shards)))
                finally:
                    await serving.close()

    async def _find_feed(self) -> list[str]:
        trouble: BusError | None = None
        async with within(self.connection.timeout, lambda _: f"A group needs `evenhand feed` to run. {trouble or ''}"):
            while True:
                try:
                    return await self.log.shards(FEED)
                except (MissingTopic, Unavailable) as error:
                    trouble = error
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _await_other_shards(self, shards: list[str]) -> list[str]:
        while (found := await _patiently(partial(self.log.shards, FEED))) == shards:
            await asyncio.sleep(_RECOUNT_SECONDS)
        return found

    async def _serve(self, group: Group, shard: str, shards: list[str]) -> None:
        while True:
            term = await group.lead(shard)
            try:
                await _Share(self, group, shard, shards).run(term)
            except LostRecords as lost:
                raise Gap(
                    f"{lost} Preemptions may have been missed. Delete group {self.name}, or choose another name, to go "
                    "on with the requests that are still unconfirmed."
                ) from None
            term.resign()


class _Share:
    """One term on one shard."""

    def __init__(self, consumer: GroupConsumer, group: Group, shard: str, shards: list[str]) -> None:
        self._consumer = consumer
        self._group = group
        self._shard = shard
        self._shards = shards
        self._saved: Progress | None = None
        self._note = _Note()  # As the predecessor left it.
        self._position = 0
        self._open: dict[int, asyncio.Task[None]] = {}  # by offset
        self._inherited: dict[int, asyncio.Task[None]] = {}  # by allocationID

    async def run(self, term: Term) -> None:
        await self._resume()
        try:
            async with await _patiently(partial(self._consumer.log.reader, {self._shard: self._position})) as reader:
                while not term.lost.is_set() and not (term.wanted and await self._falls_idle()):
                    await self._save()
                    records = await reader.read(_READ_SECONDS)
                    if not term.lost.is_set():
                        for stored in records:
                            self._take(stored)
                        self._position = reader.positions[self._shard]
        finally:
            with suppress(TimeoutError, BusError):
                async with asyncio.timeout(_LAST_SAVE_SECONDS):
                    if not term.lost.is_set():
                        await self._save()

    async def _resume(self) -> None:
        consumer = self._consumer
        self._saved = await _patiently(partial(self._group.load, self._shard))
        if self._saved is None:
            self._position = (await _patiently(partial(consumer.log.ends, [self._shard])))[self._shard]
            [reply] = await consumer.connection.send([command_of(Query, keys=[])], patient=True)
            self._note = _Note(since=reply.timestamp_nano, inherited=True)
        else:
            self._position = self._saved.offset
            with suppress(msgspec.DecodeError):
                self._note = msgspec.json.decode(self._saved.note, type=_Note)
        if self._note.inherited:
            for release in await consumer.requests.unconfirmed():
                if consumer.log.shard_for(release.application_id.encode(), self._shards) == self._shard:
                    self._inherited[release.allocation_id] = consumer.start(release)

    def _take(self, stored: Stored) -> None:
        if _REQUEST not in stored.headers or (stored.offset < self._note.read and stored.offset not in self._note.open):
            return
        release = _release_in(decode_step(stored.value or b"", stored.headers))
        is_new = release.timestamp_nano >= self._note.since and release.allocation_id not in self._inherited
        if is_new and self._consumer.requests.concerns(release):
            self._open[stored.offset] = self._consumer.start(release)

    async def _falls_idle(self) -> bool:
        handlers = [*self._open.values(), *self._inherited.values()]
        if handlers:
            await asyncio.wait(handlers, timeout=_HAND_OVER_SECONDS)
        return all(map(_finished, handlers))

    def _progress(self) -> Progress:
        self._open = {offset: handler for offset, handler in self._open.items() if not _finished(handler)}
        unread = [offset for offset in self._note.open if offset >= self._position]
        offsets = [*self._open, *unread]
        read = offsets[_NOTED_MAX] if len(offsets) > _NOTED_MAX else max(self._position, self._note.read)
        inherited = not all(map(_finished, self._inherited.values()))
        note = _Note(read, tuple(offsets[:_NOTED_MAX]), self._note.since, inherited)
        return Progress(min([self._position, *offsets]), msgspec.json.encode(note).decode())

    async def _save(self) -> None:
        if (progress := self._progress()) != self._saved:
            try:
                await self._group.save(self._shard, progress)
                self._saved = progress
            except Unavailable as trouble:
                logger.info("The offset of group %s is not saved yet: %s", self._consumer.name, trouble)


def _finished(handler: asyncio.Task[None]) -> bool:
    return handler.done() and not handler.cancelled() and handler.exception() is None


async def _patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await attempt()
        except Unavailable as trouble:
            logger.info("Trying again: %s", trouble)
            await asyncio.sleep(_RETRY_SECONDS)


def _release_in(step: JobStep) -> Release:
    key, application_id, queue = step.preemptor_allocation_key, step.preemptor_application_id, step.preemptor_queue
    return Release(
        partition=step.partition,
        sequence=0,
        timestamp_nano=step.timestamp_nano,
        application_id=step.application_id,
        allocation_key=step.allocation_key,
        allocation_id=step.allocation_id,
        queue=step.queue,
        node_id=step.node_id,
        resource=step.resource,
        termination_type=cast(TerminationType, step.termination_type),
        phase="REQUESTED",
        message=step.message,
        exit_code=None,
        deadline_nano=step.deadline_nano,
        preemptor=Preemptor(key, application_id, queue) if key and application_id and queue else None,
        user=step.user,
        tags=step.tags,
        requeued=step.requeued,
        attempt=step.attempt,
        job_id=None if step.job_id == step.allocation_id else step.job_id,
    )
