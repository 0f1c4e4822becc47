"""Standing by, taking over, and publishing.

The takeover is: fence, commit a mark, read the last bookmark, fold the journal up to it. Records and their bookmark
are one transaction, so nothing is published twice. Every failure that can pass has one remedy: drop the state, resign,
and stand by again.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Final, Literal

from evenhand.bus import Bus, CommitFailed, Log, Membership, MissingTopic, Term, Unavailable
from evenhand.bus.parts import cancel
from evenhand.bus.plan import feed_subject
from evenhand.feed.cursor import Cursor
from evenhand.feed.publisher import Publisher
from evenhand.journal import JournalError, JournalReader, Position, Pruned, feed_position
from evenhand.model.topics import FEED, FEED_TOPICS, JOURNAL
from evenhand.wire.feed import SCHEMA, step_writer
from evenhand.wire.registry import Registry, RegistryAway

logger: Final = logging.getLogger(__name__)

_RETRY_SECONDS: Final = 1.0
_READ_SECONDS: Final = 1.0
_STANDBY_SECONDS: Final = 2.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    registry: Registry | None = None  # With one the feed is in Avro, and otherwise in JSON.
    create_topics: bool = True
    from_now: bool = False  # Without a position that the journal holds, begin at its end.
    name: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}")


@dataclass
class Status:
    """For metrics and readiness checks. The counters are of this process."""

    role: Literal["recovering", "standby", "leading", "waiting"] = "recovering"
    entry: int = 0
    as_of_ns: int = 0  # All that was decided before this time is published.
    records: int = 0
    takeovers: int = 0

    @property
    def ready(self) -> bool:
        return self.role in ("standby", "leading")


class Feed:
    """Publishes the feeds of the partitions that the bus gives to it, and stands by for the rest."""

    def __init__(self, bus: Bus, partitions: Collection[str], settings: Settings) -> None:
        self._bus = bus
        self._partitions = [_Partition(bus.log(name), name, settings) for name in partitions]
        self.statuses = {partition.name: partition.status for partition in self._partitions}

    async def run(self) -> None:
        """Runs until it is cancelled, or raises an `EvenhandError` that waiting cannot cure.

        A bus that cannot be reached at the start is one of those, since a wrong address looks the same.
        """
        tasks: list[asyncio.Task[None]] = []
        try:
            for partition in self._partitions:
                await partition.prepare()
            async with await self._bus.join(self.statuses, "feed") as membership:
                try:
                    tasks = [asyncio.create_task(partition.serve(membership)) for partition in self._partitions]
                    await asyncio.gather(*tasks)
                finally:
                    await cancel(*tasks)
        finally:
            for partition in self._partitions:
                await partition.drop_state()


class _Partition:
    def __init__(self, log: Log, name: str, settings: Settings) -> None:
        self.name = name
        self.status = Status()
        self._log = log
        self._settings = settings
        self._schema_id: int | None = None
        self._cursor: Cursor | None = None

    async def prepare(self) -> None:
        """It comes before joining, or this process would be given work that it is not ready for."""
        for warning in await self._log.create(FEED_TOPICS, self._settings.create_topics):
            logger.warning("%s", warning)
        await self._persist(self._recover)

    async def serve(self, membership: Membership) -> None:
        while True:
            await self._persist(partial(self._serve_term, membership))

    async def drop_state(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            await cursor.close()

    async def _persist(self, attempt: Callable[[], Awaitable[None]]) -> None:
        said = ""
        while True:
            try:
                return await attempt()
            except (Unavailable, CommitFailed, MissingTopic, Pruned, RegistryAway) as error:
                await self.drop_state()
                if self.status.role != "waiting" or str(error) != said:
                    logger.warning("Partition %s: the feed waits, and will then stand by. %s", self.name, error)
                self.status.role, said = "waiting", str(error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _recover(self) -> None:
        if self._settings.registry and self._schema_id is None:
            subject = feed_subject(self._log.name(FEED))
            self._schema_id = await self._settings.registry.register(subject, SCHEMA.source)
        await self._log.ends([JOURNAL])
        await self._follow_leader()

    async def _serve_term(self, membership: Membership) -> None:
        chosen = asyncio.create_task(membership.lead(self.name))
        try:
            while not chosen.done():
                await self._follow_leader()
                self.status.role = "standby"
                await asyncio.wait([chosen], timeout=_STANDBY_SECONDS)
            await self._lead(chosen.result())
        finally:
            await cancel(chosen)
            if not chosen.cancelled() and not chosen.exception():
                chosen.result().resign()

    async def _follow_leader(self) -> Cursor | None:
        """Moves the state to the last bookmark. There is no state while there is no bookmark to go on from."""
        position = await feed_position(self._log)
        if position is not None and (self._cursor is None or self._cursor.position != position):
            if self._cursor is not None and self._cursor.position.number > position.number:
                await self.drop_state()
            if not await self._holds(position):
                position = None
        if position is None:
            await self.drop_state()
            return None
        self._cursor = self._cursor or await Cursor.open(self._log, position.number)
        await self._cursor.skip_to(position.number)
        self.status.entry = position.number
        return self._cursor

    async def _holds(self, position: Position) -> bool:
        try:
            await (await JournalReader.open(self._log, position)).close()
        except JournalError as error:
            if not self._settings.from_now:
                raise JournalError(
                    f"The feed cannot go on after entry {position.number}. To give up the steps between that and the "
                    f"journal's end, start once with --from-now. The cause: {error}"
                ) from None
            logger.warning("Partition %s: the journal does not hold the feed's position. %s", self.name, error)
            return False
        return True

    async def _lead(self, term: Term) -> None:
        log, status = self._log, self.status
        async with await log.writer("feed") as writer:
            publisher = Publisher(log, writer, self._settings.name, step_writer(self._schema_id))
            await publisher.begin()
            cursor = await self._follow_leader()
            if cursor is None:
                cursor = self._cursor = await (Cursor.at_end(log) if self._settings.from_now else Cursor.open(log, 0))
            await publisher.publish([], cursor.position)
            status.role, status.entry, status.as_of_ns = "leading", cursor.position.number, cursor.time
            status.takeovers += 1
            form = "JSON" if self._schema_id is None else "Avro"
            logger.info("Partition %s: writing %s in %s after entry %d.", self.name, log.name(FEED), form, status.entry)
            while not term.lost.is_set():
                await self._publish_next(cursor, publisher)
        logger.info("Partition %s: no longer writing the feed.", self.name)

    async def _publish_next(self, cursor: Cursor, publisher: Publisher) -> None:
        status, steps = self.status, await cursor.next_steps(self.name, _READ_SECONDS)
        if steps is not None:
            await publisher.publish(steps, cursor.position)
            status.entry, status.as_of_ns = cursor.position.number, cursor.time
            status.records += len(steps)
            self._log.report("feed", {JOURNAL: cursor.position.offset})
            return
        now, ends = time.time_ns(), await self._log.ends([JOURNAL])
        if cursor.has_passed(ends[JOURNAL]):
            status.as_of_ns = now
            self._log.report("feed", ends)  # It is past the last commit's marker, which would show as lag.
