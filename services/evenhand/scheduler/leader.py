"""One term of a leader: read commands, decide, commit.

The engine runs ahead of the journal, by the batch that is being committed and the one that is being decided. That is
safe because nobody hears of a batch before its commit, and any doubt about a commit ends the term and drops the state.
"""

import asyncio
import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final, NoReturn

from evenhand.bus import Fenced, Log, Outgoing, Stored, Writer
from evenhand.engine import Engine, Outcome, State
from evenhand.engine.state import snapshot
from evenhand.journal import Entry, Replica
from evenhand.journal.records import oldest_unread
from evenhand.journal.replica import weight
from evenhand.model import topics
from evenhand.model.quantities import SECOND
from evenhand.scheduler.activity import Activity, measure
from evenhand.scheduler.clock import Clock
from evenhand.scheduler.culprits import Pending, without_culprits
from evenhand.scheduler.intake import Intake
from evenhand.scheduler.lookahead import Lookahead
from evenhand.scheduler.outputs import encode_batch
from evenhand.scheduler.ration import take_ration
from evenhand.scheduler.settings import Settings
from evenhand.scheduler.snapshotter import Snapshotter
from evenhand.scheduler.status import Status

logger = logging.getLogger(__name__)

_CATCH_UP_SECONDS: Final = 0.02
_OUTAGE_SECONDS: Final = 1.0  # A log that answers so late may not have been taking heartbeats either.
_LAST_COMMIT_SECONDS: Final = 2.0


@dataclass(frozen=True)
class _Barrier:
    """Timers due by `time` may fire once the commands up to `ends` are applied."""

    time: int
    ends: dict[str, int]

    def precedes(self, cuts: dict[str, int]) -> bool:
        """Whether it comes before all commands that a batch has left."""
        return all(self.ends[topic] <= offset for topic, offset in cuts.items())


@dataclass(frozen=True)
class _Batch:
    entry: Entry
    outcome: Outcome
    records: dict[str, list[Outgoing]]
    activity: Activity


class Leader:
    def __init__(
        self,
        *,
        name: str,
        write_version: int,
        partition: str,
        log: Log,
        replica: Replica,
        commands: Intake,
        writer: Writer,
        snapshotter: Snapshotter,
        settings: Settings,
        status: Status,
    ) -> None:
        self._name = name
        self._partition = partition
        self._log = log
        self._replica = replica
        self._commands = commands
        self._writer = writer
        self._snapshotter = snapshotter
        self._settings = settings
        self._status = status
        self._loop = asyncio.get_running_loop()
        self._new_engine = partial(
            Engine, partition=partition, config_text=settings.config_text, write_version=write_version
        )
        self._engine = self._new_engine(replica.state)
        # No node could have sent a heartbeat in the time that a leap skips.
        self._clock = Clock(settings.wall_clock, replica.state.now, on_leap=lambda: self._engine.restart_leases())
        self._due: int | None = None
        self._unfinished = True  # So the first step is taken at once, and its entry names the leader.
        self._barrier: _Barrier | None = None
        self._caught_up = 0
        self._cuts: dict[str, int] = {}  # By topic, the first command that the last step left for the next.
        self._lookahead = Lookahead()
        self._log_id = replica.position.log_id or str(uuid.uuid4())
        self._number = replica.position.number
        self._journalled_offsets = replica.offsets
        self._journalled_at = self._loop.time()
        self._uncounted_commands = 0
        self._committing: asyncio.Task[None] | None = None

    async def run(self) -> NoReturn:
        """Raises what ends the term."""
        try:
            while True:
                records = await self._read(waiting=self._committing is None)
                started = self._loop.time()
                batch = await self._decide(records)
                await self._end_commit()
                if batch is None:
                    self._log.report("scheduler", self._status.offsets)  # Heartbeats are done without a commit.
                    continue
                self._committing = asyncio.create_task(self._commit(batch, started))
                if len(records) < self._settings.overlap_from and not (self._unfinished or self._cuts):
                    await self._end_commit()  # What arrives meanwhile makes one batch, with one wait.
        finally:
            if self._committing is not None:
                await _settle(self._committing)

    async def _end_commit(self) -> None:
        if self._committing is not None:
            await asyncio.shield(self._committing)
            self._committing = None

    async def _read(self, waiting: bool) -> list[Stored]:
        """Also sets the barrier: a timer fires only after the commands that were in the log when it fell due."""
        now, started = self._clock.now(), self._loop.time()
        if self._barrier is None and self._due is not None and self._due <= now:
            self._barrier = _Barrier(now, await self._log.ends(topics.COMMAND_TOPICS))
        timeout = self._patience(now) if waiting and not self._unfinished and not self._barrier_reached() else 0
        if waiting and not self._unfinished and self._cuts.keys() == {topics.CONFIG}:
            await self._lookahead.wait(_CATCH_UP_SECONDS)  # The read will not wait, since it has the command left.
        records = await self._commands.read(timeout, self._settings.commands_max)
        if self._loop.time() - started > timeout + _OUTAGE_SECONDS or self._commands.defers(topics.NODES):
            self._engine.restart_leases()  # Heartbeats may have been held up.
        return [stored for stored in records if not self._skips(stored)] if self._settings.skip_commands else records

    def _skips(self, stored: Stored) -> bool:
        name = self._log.name(stored.topic)
        if skips := (name, stored.offset) in self._settings.skip_commands:
            logger.warning("Skipping the command at offset %d of %s, as told.", stored.offset, name)
        return skips

    def _barrier_reached(self) -> bool:
        return self._barrier is not None and self._commands.has_reached(self._barrier.ends)

    def _patience(self, now: int) -> float:
        if self._barrier is not None:
            return _CATCH_UP_SECONDS
        until_pulse = max(self._pulse_at() - self._loop.time(), 0)
        return until_pulse if self._due is None else min(until_pulse, (self._due - now) / SECOND)

    def _pulse_at(self) -> float:
        moved = self._commands.positions != self._journalled_offsets
        return self._journalled_at + (self._settings.pulse_after_reading if moved else self._settings.pulse_when_idle)

    async def _decide(self, records: list[Stored]) -> _Batch | None:
        now = self._clock.now()
        offsets = self._commands.positions
        barrier = self._barrier if self._barrier_reached() else None
        entry_due = self._unfinished or self._loop.time() >= self._pulse_at()
        unready = self._lookahead.first_unready(self._engine, records)
        step = partial(self._step, now=now, offsets=offsets, barrier=barrier, entry_due=entry_due, unready=unready)
        async with self._replica.lock:
            try:
                # In a thread, so that group heartbeats and the last commit go on however long the step takes.
                batch = await asyncio.to_thread(step, self._engine, records)
            except Exception:
                logger.exception(
                    "Partition %s: a batch failed. Looking for the command that caused it.", self._partition
                )
                batch = await self._decide_again(step, records)
        cuts = self._cuts
        offsets = self._commands.rewound(offsets, cuts)
        self._commands.unread(records, cuts)
        self._status.offsets = oldest_unread(offsets)
        self._uncounted_commands += sum(one.topic not in cuts or one.offset < cuts[one.topic] for one in records)
        if barrier and barrier.precedes(cuts):
            self._caught_up, self._barrier = barrier.time, None
        if batch is not None:
            self._number, self._journalled_offsets, self._journalled_at = batch.entry.number, offsets, self._loop.time()
        return batch

    async def _decide_again(
        self, step: Callable[[Engine, Sequence[Pending]], _Batch | None], records: list[Stored]
    ) -> _Batch | None:
        """The engine stopped half way through a batch, so each try has a new one, on what the journal holds."""
        await self._end_commit()
        image = await asyncio.to_thread(snapshot.dump, await self._committed_state())

        def attempt(commands: Sequence[Pending]) -> tuple[Engine, _Batch | None]:
            engine = self._new_engine(snapshot.load(image))
            return engine, step(engine, commands)

        self._engine, batch = await without_culprits(records, attempt, self._log)
        self._engine.restart_leases()  # The search may have taken longer than a lease.
        self._replica.state = self._engine.state
        return batch

    async def _committed_state(self) -> State:
        async with await Replica.open(self._log) as replica:
            while replica.position.number < self._number:
                await replica.follow(_CATCH_UP_SECONDS)
        if replica.position.number > self._number:
            raise Fenced(f"Another scheduler has taken over partition {self._partition}.")
        return replica.state

    def _step(
        self,
        engine: Engine,
        commands: Sequence[Pending],
        *,
        now: int,
        offsets: dict[str, int],
        barrier: _Barrier | None,
        entry_due: bool,
        unready: Stored | None,
    ) -> _Batch | None:
        """`offsets` and `barrier` are those that the commands reach if all are taken."""
        self._cuts = cuts = take_ration(engine, now, commands, self._settings.work_max, unready)
        caught_up = barrier.time if barrier and barrier.precedes(cuts) else self._caught_up
        outcome = engine.step(now, (), caught_up, self._settings.decisions_max, self._settings.work_max)
        self._due, self._unfinished = engine.next_due(), outcome.unfinished
        if not (outcome.facts or outcome.messages or entry_due):
            return None
        entry = Entry(
            log_id=self._log_id,
            number=self._number + 1,
            leader=self._name,
            time=outcome.time,
            offsets=self._commands.rewound(offsets, cuts),
            sequences=outcome.sequences,
            unfinished=outcome.unfinished,
            facts=outcome.facts,
            version=engine.write_version,
        )
        return _Batch(entry, outcome, encode_batch(entry, outcome), measure(outcome, engine.state))

    async def _commit(self, batch: _Batch, started: float) -> None:
        commands, self._uncounted_commands = self._uncounted_commands, 0
        await self._writer.commit(batch.records)
        self._log.report("scheduler", oldest_unread(batch.entry.offsets))
        status = self._status
        status.batches += 1
        status.commands += commands
        status.facts += len(batch.entry.facts)
        status.activity.add(batch.activity)
        for observe in status.observers:
            observe(batch.outcome, self._loop.time() - started)
        for warning in batch.outcome.warnings:
            logger.warning("Partition %s: %s", self._partition, warning)
        self._snapshotter.count(weight(batch.entry), self._replica.state)


async def _settle(commit: asyncio.Task[None]) -> None:
    """A transaction that is left open holds up every reader until the next leader comes, so it gets time to end."""
    try:
        await asyncio.wait([commit], timeout=_LAST_COMMIT_SECONDS)
    finally:
        commit.cancel()
        await asyncio.gather(commit, return_exceptions=True)
