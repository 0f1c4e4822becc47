"""Standing by, taking over, and starting again after anything has gone wrong.

The takeover is: fence, commit a mark, fold the journal up to that mark, seek the commands, decide. Folding before
fencing could miss the last commit of the old leader. Every failure that can pass has one remedy: drop the state,
resign, and stand by again.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Final, Literal

from evenhand import config
from evenhand.bus import Bus, CommitFailed, LostRecords, Membership, Term, Unavailable
from evenhand.journal import FORMAT, Pruned, Replica, encode_mark, take_snapshot
from evenhand.journal.records import oldest_unread
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import COMMAND_TOPICS, JOURNAL
from evenhand.scheduler import checks
from evenhand.scheduler.intake import Intake
from evenhand.scheduler.leader import Leader
from evenhand.scheduler.settings import Settings
from evenhand.scheduler.snapshotter import Snapshotter
from evenhand.scheduler.status import Status

logger = logging.getLogger(__name__)

_RETRY_SECONDS_MIN: Final = 0.1
_RETRY_SECONDS_MAX: Final = 3.0
_FOLLOW_SECONDS: Final = 60.0


async def serve(bus: Bus, partitions: Collection[str], config_text: str | None = None) -> None:
    """Runs until it is cancelled."""
    await Scheduler(bus, partitions, Settings(config_text=config_text)).run()


class Scheduler:
    """Serves some partitions, as the leader of those that the bus gives to it and as a standby for the rest."""

    def __init__(self, bus: Bus, partitions: Collection[str], settings: Settings) -> None:
        if settings.write_version is not None and not 1 <= settings.write_version <= FORMAT:
            raise EvenhandError(f"This release writes versions 1 to {FORMAT}, not {settings.write_version}.")
        if settings.config_text is not None:
            parsed = config.load(settings.config_text)
            for partition in partitions:
                config.partition_of(parsed, partition)
        names = [bus.log(partition).name(topic) for partition in partitions for topic in COMMAND_TOPICS]
        if strange := [name for name, _ in settings.skip_commands if name not in names]:
            raise EvenhandError(f"Cannot skip a command on {strange[0]}. The command topics are {', '.join(names)}.")
        self._bus = bus
        self._partitions = [_Partition(bus, partition, settings) for partition in partitions]
        self.statuses = {partition.name: partition.status for partition in self._partitions}

    async def run(self) -> None:
        """Runs until it is cancelled, or raises an `EvenhandError` that waiting cannot cure.

        A bus that cannot be reached at the start is one of those, since a wrong address looks the same.
        Once it has started, such an error stops only its own partition, and is raised when none is left.
        """
        try:
            for partition in self._partitions:
                await partition.prepare()
            for partition in self._partitions:  # Before joining, or it would be given work that it is not ready for.
                await partition.persist(partition.recover)
            async with await self._bus.join(self.statuses) as membership:
                await _first_of(*(self._serve(partition, membership) for partition in self._partitions))
        finally:
            for partition in self._partitions:
                await partition.drop_state()

    async def _serve(self, partition: "_Partition", membership: Membership) -> None:
        try:
            await partition.serve(membership)
        except Exception as error:
            if all(other is partition or other.status.role == "stopped" for other in self._partitions):
                raise
            defect = not isinstance(error, EvenhandError)
            logger.error("Partition %s: stopped here, and the others go on. %s", partition.name, error, exc_info=defect)
            membership.withdraw(partition.name)
            await partition.drop_state("stopped")
            partition.status.waiting_for = str(error)
            await asyncio.Future()


class _Partition:
    def __init__(self, bus: Bus, name: str, settings: Settings) -> None:
        self.name = name
        self._log = bus.log(name)
        self._settings = settings
        self.status = Status(self._log)
        self._retry_seconds = _RETRY_SECONDS_MIN

    async def prepare(self) -> None:
        for warning in await self._log.prepare(self._settings.create_topics):
            logger.warning("%s", warning)

    async def serve(self, membership: Membership) -> None:
        while True:
            await self.persist(partial(self._serve_term, membership))
            await self.drop_state()

    async def persist(self, attempt: Callable[[], Awaitable[object]]) -> None:
        """Tries until no failure of the log gets in the way."""
        while True:
            batches = self.status.batches
            try:
                await attempt()
                return
            except (Unavailable, CommitFailed, Pruned) as error:
                await self.drop_state()
                self.status.role, self.status.waiting_for = "waiting", str(error)
                logger.warning("Partition %s: waiting for the log, and will then stand by. %s", self.name, error)
                if self.status.batches > batches:
                    self._retry_seconds = _RETRY_SECONDS_MIN
                await asyncio.sleep(self._retry_seconds)
                self._retry_seconds = min(self._retry_seconds * 2, _RETRY_SECONDS_MAX)

    async def recover(self) -> Replica:
        if not self._settings.allow_trimmed_journal:
            await checks.check_journal_start(self._log)
        self.status.role, self.status.waiting_for = "recovering", ""
        replica = self.status.replica = await Replica.open(self._log)
        await replica.catch_up()
        checks.check_restore_finished(self._log, replica)
        self.status.role = "standby"
        logger.info("Partition %s: standing by at entry %d.", self.name, replica.position.number)
        return replica

    async def drop_state(self, role: Literal["recovering", "stopped"] = "recovering") -> None:
        replica, self.status.replica, self.status.role = self.status.replica, None, role
        if replica is not None:
            await replica.close()

    async def _serve_term(self, membership: Membership) -> None:
        replica = self.status.replica or await self.recover()
        name = f"{self._settings.name}/{secrets.token_hex(4)}"
        folded = asyncio.Event()

        async def follow() -> None:
            while name not in replica.reader.marks:
                await replica.follow(_FOLLOW_SECONDS)
            await replica.close()
            folded.set()
            await asyncio.Future()

        async def lead() -> None:
            term = await membership.lead(self.name)
            try:
                await _first_of(self._await_loss(term), self._take_over(name, replica, folded))
            except LostRecords as loss:
                raise checks.commands_lost(loss) from None
            finally:
                term.resign()

        await _first_of(follow(), lead())

    async def _await_loss(self, term: Term) -> None:
        await term.lost.wait()
        logger.info("Partition %s: no longer the leader.", self.name)

    async def _take_over(self, name: str, replica: Replica, folded: asyncio.Event) -> None:
        log, settings, status = self._log, self._settings, self.status
        async with AsyncExitStack() as stack:
            writer = await stack.enter_async_context(await log.writer())
            published = await checks.last_published(log)  # Before the mark: after it, a successor may publish more.
            await writer.commit({JOURNAL: [encode_mark(name, replica.write_version)]})
            await folded.wait()
            checks.check_restore_finished(log, replica)
            checks.check_published(log, published, replica.state.sequences)
            offsets = await checks.command_offsets(log, replica.offsets, settings.skip_lost_commands)
            commands = await stack.enter_async_context(await Intake.open(log, offsets, settings.registry))
            status.offsets = oldest_unread(offsets)
            take = partial(settings.take_snapshot, self.name) if settings.take_snapshot else partial(take_snapshot, log)
            snapshotter = Snapshotter(take, settings.snapshot_facts_min, status)
            snapshotter.count(replica.folded, replica.state)
            leader = Leader(
                name=name,
                write_version=self._write_version(replica),
                partition=self.name,
                log=log,
                replica=replica,
                commands=commands,
                writer=writer,
                snapshotter=snapshotter,
                settings=settings,
                status=status,
            )
            if settings.config_text is not None and replica.state.config_text not in (None, settings.config_text):
                logger.warning(
                    "Partition %s keeps the configuration in its journal, which differs from the one given at the "
                    "start. Send a Configure command to change it.",
                    self.name,
                )
            status.role = "leading"
            status.takeovers += 1
            logger.info("Partition %s: leading as %s after entry %d.", self.name, name, replica.position.number)
            await _first_of(leader.run(), snapshotter.run())

    def _write_version(self, replica: Replica) -> int:
        """Raising it shuts out older releases for good, so it rises only when told to."""
        wanted, journalled = self._settings.write_version, replica.write_version
        if not replica.position.number:
            return wanted or FORMAT
        if wanted is not None and wanted < journalled:
            logger.warning("Partition %s stays at write version %d, which cannot be lowered.", self.name, journalled)
        elif wanted is not None and wanted > journalled:
            logger.info("Partition %s: raising the write version from %d to %d.", self.name, journalled, wanted)
        return max(wanted or 1, journalled)


async def _first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs the jobs until one ends, then cancels and awaits the rest. An error is raised as it is, not in a group."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()
