"""Sending a command file, and playing one against the clock as the owner of its asks."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import Final, cast

from evenhand.client.asks import release_of, send_releases
from evenhand.client.connection import Connection, chunks
from evenhand.client.jobs import Job, JobCommand, JobTable
from evenhand.client.tasks import Crew, Signal
from evenhand.model import commands
from evenhand.model.commands import Command, Unreadable
from evenhand.model.messages import Allocation, Release, Reply
from evenhand.model.quantities import SECOND
from evenhand.model.topics import DECISIONS
from evenhand.wire.script import ScriptLine

_FIRST_COMMANDS_MAX: Final = 500
_OUTAGE_SECONDS: Final = 300.0  # Once a scheduler has answered, silence is taken for a change of leader.


async def send_lines(
    connection: Connection, partition: str, lines: Iterable[ScriptLine]
) -> AsyncIterator[list[tuple[ScriptLine, Reply]]]:
    """Sends the lines in order. One that is no command is answered here, with `sequence` 0."""
    for unreadable, group in groupby(lines, lambda line: isinstance(line.command, Unreadable)):
        run = list(group)
        if unreadable:
            yield [(line, _refusal(partition, cast(Unreadable, line.command))) for line in run]
            continue
        sent = iter(run)
        sendable = [cast(Command, line.command) for line in run]
        # A busy scheduler must not be taken for an absent one, so the first answer is asked for with few commands.
        first = _FIRST_COMMANDS_MAX if connection.timeout and connection.timeout < _OUTAGE_SECONDS else 0
        for chunk in chain(chunks(sendable[:first]), chunks(sendable[first:])):
            replies = await connection.send(chunk)
            connection.timeout = connection.timeout and max(connection.timeout, _OUTAGE_SECONDS)
            yield [(next(sent), reply) for reply in replies]


def _refusal(partition: str, line: Unreadable) -> Reply:
    return Reply(partition, 0, time.time_ns(), line.command_id, False, line.reason, line.code)


@dataclass
class Tally:
    sent: int = 0
    rejected: int = 0
    allocated: int = 0
    preempted: int = 0
    timed: int = 0  # Jobs with `runFor`.
    timed_ended: int = 0
    timed_running: int = 0


class _Clock:
    """Seconds since the start, without the time spent waiting for the Replies to lines."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._stopped_at: float | None = None

    def now(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._start

    def stop(self) -> None:
        self._stopped_at = time.monotonic()

    def go(self) -> None:
        self._start = time.monotonic() - self.now()
        self._stopped_at = None


class Player:
    """Owns the jobs that its lines made, in all their attempts, and no others. `on_reply` hears each line's Reply."""

    def __init__(
        self,
        connection: Connection,
        partition: str,
        on_reply: Callable[[ScriptLine, Reply], None],
        confirm_after: float = 0.0,
    ) -> None:
        self.tally = Tally()
        self._connection = connection
        self._partition = partition
        self._on_reply = on_reply
        self._confirm_after = confirm_after
        self._clock = _Clock()
        self._jobs = JobTable()
        self._run_for: dict[Job, int] = {}
        self._running: dict[int, tuple[float, Allocation]] = {}
        self._ended: set[int] = set()
        self._requested: set[int] = set()
        self._held_back: list[Allocation | Release] | None = None
        self._due: list[tuple[float, int, commands.Release]] = []
        self._changed = Signal()

    async def play(self, lines: Sequence[ScriptLine]) -> None:
        position = await self._connection.end(DECISIONS)
        self._clock = _Clock()
        crew = Crew()
        try:
            crew.start(self._follow(position))
            crew.start(self._release_when_due())
            await crew.result(crew.start(self._send(lines)))
        finally:
            await crew.close()

    async def _send(self, lines: Sequence[ScriptLine]) -> None:
        for at, batch in groupby(lines, attrgetter("at")):
            await asyncio.sleep(at / SECOND - self._clock.now())
            self._clock.stop()
            self._held_back = []  # A decision can overtake the Reply that says whose it is.
            async for answered in send_lines(self._connection, self._partition, batch):
                for line, reply in answered:
                    self._note_reply(line, reply)
            decisions, self._held_back = self._held_back, None
            self._clock.go()
            self._note(decisions)
        await self._changed.until(lambda: self.tally.timed_ended == self.tally.timed and not self._requested)

    def _note_reply(self, line: ScriptLine, reply: Reply) -> None:
        self.tally.sent += 1
        self.tally.rejected += not reply.accepted
        self._on_reply(line, reply)
        if not (reply.accepted and isinstance(line.command, JobCommand)) or reply.allocation_id in self._ended:
            return
        job = self._jobs.add(Job.asked(line.command, reply))
        if line.run_for is not None and job not in self._run_for:
            self._run_for[job] = line.run_for
            self.tally.timed += 1
            for life in job.lives.values():
                if life.allocation_id in self._running:
                    self._time(job, life.allocation_id)

    async def _follow(self, position: int) -> None:
        async with aclosing(self._connection.read(DECISIONS, position)) as batches:
            async for batch in batches:
                decisions = [decision for _, decision in batch if isinstance(decision, Allocation | Release)]
                if self._held_back is None:
                    self._note(decisions)
                else:
                    self._held_back += decisions

    def _note(self, decisions: list[Allocation | Release]) -> None:
        for decision in decisions:
            for job in self._jobs.note(decision):
                self._act(job, decision)
        self._changed.notify()

    def _act(self, job: Job, decision: Allocation | Release) -> None:
        if isinstance(decision, Allocation):
            self.tally.allocated += 1
            self._running[decision.allocation_id] = self._clock.now(), decision
            self._time(job, decision.allocation_id)
        elif decision.phase == "REQUESTED":
            self.tally.preempted += decision.termination_type == "PREEMPTED_BY_SCHEDULER"
            self._requested.add(decision.allocation_id)
            self._plan(self._clock.now() + self._confirm_after, decision)
        else:
            self._end(job, decision.allocation_id)

    def _time(self, job: Job, allocation_id: int) -> None:
        if job in self._run_for:
            since, allocation = self._running[allocation_id]
            self.tally.timed_running += 1
            self._plan(since + self._run_for[job] / SECOND, allocation)

    def _plan(self, due: float, ask: Allocation | Release) -> None:
        heapq.heappush(self._due, (due, ask.sequence, release_of(ask)))

    def _end(self, job: Job, allocation_id: int) -> None:
        ran = self._running.pop(allocation_id, None) is not None
        self.tally.timed_running -= ran and job in self._run_for
        self._requested.discard(allocation_id)
        if job.last:
            self._jobs.drop(job)
            self._ended.add(job.id)
            self.tally.timed_ended += self._run_for.pop(job, None) is not None

    async def _release_when_due(self) -> None:
        while True:
            releases = {}
            while self._due and self._due[0][0] <= self._clock.now():
                release = heapq.heappop(self._due)[2]
                if release.allocation_id in self._running or release.allocation_id in self._requested:
                    releases[release.allocation_id] = release
            if releases:
                await send_releases(self._connection, list(releases.values()))
            else:
                clock_runs = self._due and self._held_back is None
                await self._changed.wait(self._due[0][0] - self._clock.now() if clock_runs else None)
