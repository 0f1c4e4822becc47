"""The projector's loop: read whole batches from the log, and commit them with their position.

All that blocks runs in a thread, so the loop can be shared with a scheduler.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, Literal, TypeAlias

import msgspec

from evenhand.bus import Bus, Log, MissingTopic, Unavailable
from evenhand.history import Database, DatabaseUnavailable, rows
from evenhand.history.batches import BatchReader, open_batches
from evenhand.history.checkpoints import begin_history
from evenhand.history.recorder import Batch, PositionMoved, Recorder, mark_caught_up, read_caught_up, read_position
from evenhand.journal import Checkpoint, Pruned, find_checkpoint
from evenhand.model.topics import EVENTS, JOURNAL

logger: Final = logging.getLogger(__name__)

Role: TypeAlias = Literal["starting", "following", "standby", "waiting"]

_IDLE_SECONDS: Final = 0.5  # After this long without a batch, it makes sure that it is caught up, and says so.
_PACE_SECONDS: Final = 0.05  # The least time from write to write, so that a trickle is not committed batch by batch.
_RETRY_SECONDS: Final = (0.1, 0.2, 0.5, 1.0, 2.0)
_STANDBY_SECONDS: Final = 1.5
# A projector that is paused in mid-write loses its locks, and one that waits for a lock can still be stopped.
_POSTGRESQL_PATIENCE: Final = "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"


class Status(msgspec.Struct):
    """Where one partition's projector stands. It is updated in place."""

    role: Role = "starting"
    waiting_for: str = ""
    entry: int = 0
    as_of_ns: int = 0  # History is known to be whole up to this time.
    events_written: int = 0  # by this process
    transactions: int = 0

    @property
    def ready(self) -> bool:
        return self.role in ("following", "standby")


class Projector:
    """Keeps one partition's history."""

    def __init__(self, log: Log, database: Database, partition: str) -> None:
        self.status = Status()
        self._log = log
        self._database = database
        self._partition = partition
        self._recorder: Recorder | None = None
        self._failures = 0

    async def run(self) -> None:
        """Until it is cancelled, or meets something that waiting cannot cure."""
        while True:
            try:
                await self._follow()
            except PositionMoved:
                self._become("standby", "another writer of this history to stop")
            except MissingTopic:
                if self.status.entry:
                    raise
                await self._wait("a scheduler to create the topics", logging.INFO)
            except (Unavailable, Pruned) as error:
                await self._wait(f"the log: {error}")
            except DatabaseUnavailable as error:
                await self._wait(f"the database: {error}")

    async def _follow(self) -> None:
        if self.status.role == "standby":
            await self._stand_by()
        recorder = self._recorder = await asyncio.to_thread(self._load)
        self._note(recorder.position)
        await self._log.ends([JOURNAL])
        if not recorder.position.entry and (checkpoint := await find_checkpoint(self._log)):
            recorder = self._recorder = await asyncio.to_thread(self._begin_at, checkpoint)
        async with open_batches(self._log, recorder.position) as reader:
            while True:
                if not self._failures:  # Otherwise it has yet to show that it can write.
                    self._become("following")
                if batches := await reader.read(_IDLE_SECONDS):
                    await self._write(recorder, batches)
                else:
                    await self._confirm_idle(reader, recorder.position)
                self._failures = 0

    async def _write(self, recorder: Recorder, batches: Sequence[Batch]) -> None:
        def commit() -> None:
            with self._database.write() as connection:
                if self._database.postgresql:
                    connection.exec_driver_sql(_POSTGRESQL_PATIENCE)
                recorder.record(connection, batches)

        loop = asyncio.get_running_loop()
        next_write = loop.time() + _PACE_SECONDS
        self._recorder = None  # Unless the commit is known to have succeeded, it is ahead of the tables.
        await asyncio.to_thread(commit)
        self._recorder = recorder
        self._note(recorder.position)
        self._log.report("projector", {JOURNAL: batches[-1].journal_offset, EVENTS: batches[-1].events_offset})
        self.status.transactions += 1
        self.status.events_written += sum(len(batch.events) for batch in batches)
        await asyncio.sleep(next_write - loop.time())

    async def _confirm_idle(self, reader: BatchReader, position: rows.Position) -> None:
        def mark() -> None:
            with self._database.write() as connection:
                stored = read_position(connection, self._partition)
                if (stored.rebuilds, stored.entry) != (position.rebuilds, position.entry):
                    self._recorder = None
                    raise PositionMoved
                mark_caught_up(connection, self._partition, now)

        now = time.time_ns()
        ends = await self._log.ends([JOURNAL, EVENTS])
        if reader.has_passed(ends[JOURNAL]):
            await asyncio.to_thread(mark)
            self._log.report("projector", ends)  # They are past the last commit's markers, which would show as lag.
            self._note(position, now)

    async def _stand_by(self) -> None:
        """Loading the open rows is costly, so it waits for as long as the rival shows life, busy or idle."""
        seen = None
        while (signs := await asyncio.to_thread(self._signs_of_life)) != seen:
            position, caught_up = seen = signs
            self._note(position, caught_up)
            await asyncio.sleep(_STANDBY_SECONDS)

    def _load(self) -> Recorder:
        """The open rows that it remembers serve only if nobody has written since, who may also have pruned the log."""
        self._database.check()
        with self._database.read(patient=True) as connection:
            if self._recorder and self._recorder.position == read_position(connection, self._partition):
                return self._recorder
            return Recorder(connection, self._partition)

    def _begin_at(self, checkpoint: Checkpoint) -> Recorder:
        with self._database.write() as connection:
            begin_history(connection, self._partition, checkpoint)
        return self._load()

    def _signs_of_life(self) -> tuple[rows.Position, int]:
        with self._database.read() as connection:
            return read_position(connection, self._partition), read_caught_up(connection, self._partition)

    async def _wait(self, for_what: str, level: int = logging.WARNING) -> None:
        self._become("waiting", for_what, level)
        self._failures += 1
        await asyncio.sleep(_RETRY_SECONDS[min(self._failures, len(_RETRY_SECONDS)) - 1])

    def _note(self, position: rows.Position, caught_up_ns: int = 0) -> None:
        self.status.entry = position.entry
        self.status.as_of_ns = max(self.status.as_of_ns, position.time_ns, caught_up_ns)

    def _become(self, role: Role, waiting_for: str = "", level: int = logging.INFO) -> None:
        if (role, waiting_for) != (self.status.role, self.status.waiting_for):
            self.status.role, self.status.waiting_for = role, waiting_for
            doing = f"waiting for {waiting_for}" if waiting_for else f"projecting after entry {self.status.entry}."
            logger.log(level, "Partition %s: %s", self._partition, doing)


async def serve(bus: Bus, db_url: str, partitions: Sequence[str], statuses: dict[str, Status] | None = None) -> None:
    """Keeps the partitions' history until it is cancelled, and puts each one's status in `statuses`.

    A database or a bus that cannot be reached at the start is an error, since a wrong address looks the same.
    """
    with Database(db_url) as database:
        projectors = {partition: Projector(bus.log(partition), database, partition) for partition in partitions}
        if statuses is not None:
            statuses.update((partition, projector.status) for partition, projector in projectors.items())
        await asyncio.to_thread(database.check)
        with suppress(MissingTopic):
            await bus.log(partitions[0]).ends([JOURNAL])
        try:
            async with asyncio.TaskGroup() as group:
                for projector in projectors.values():
                    group.create_task(projector.run())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
