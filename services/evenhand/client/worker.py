"""Keeps one machine registered, and what runs on it equal to what is allocated there.

The danger is a job that runs twice. The scheduler gives a node up two leases after the last renewal that it saw,
and the owners of its allocations then ask again. So the worker counts from the moment when it *sent* the last
renewal that was accepted, which cannot be later, and fences itself: it asks its work to stop after 1.25 leases,
and kills it after 1.75. It starts nothing before it has a renewal and a NodeState that are newer than that.
"""

import asyncio
import math
import time
from collections import OrderedDict
from contextlib import aclosing, suppress
from typing import Final

from msgspec.structs import replace

from evenhand.client.asks import release_of
from evenhand.client.connection import Connection, check, logger
from evenhand.client.errors import Gap
from evenhand.client.queries import TOO_NEW
from evenhand.client.runner import Runner, StartFailed
from evenhand.client.tasks import Crew, Signal, call, cancel
from evenhand.model import commands
from evenhand.model.errors import Refused
from evenhand.model.limits import REASON_LENGTH_MAX
from evenhand.model.messages import Allocation, LiveAllocation, Message, NodeState, Release
from evenhand.model.quantities import SECOND
from evenhand.model.selection import Selection, Skipped
from evenhand.model.topics import DECISIONS

_RENEW_AFTER_LEASES: Final = 0.25
_STOP_AFTER_LEASES: Final = 1.25
_KILL_AFTER_LEASES: Final = 1.75
_LAST_REPORTS_SECONDS: Final = 5.0
_FINISHED_REMEMBERED: Final = 10_000


class _Job:
    """An allocation of this node, or work that is left of one. Times are monotonic."""

    def __init__(self, allocation_id: int, *, running: bool = False) -> None:
        self.allocation_id = allocation_id
        self.allocation: Allocation | None = None
        self.running = self.known_to_runner = running
        self.reporting = False
        self.deadline = math.inf  # Finite once the scheduler wants it to end.
        self.termination_type: commands.TerminationType = "STOPPED_BY_RM"
        self.gone = False  # The scheduler counts its resources as free.
        self.changed = Signal()

    @property
    def ending(self) -> bool:
        return self.deadline < math.inf

    def end_by(self, deadline: float) -> None:
        self.deadline = min(self.deadline, deadline)
        self.changed.notify()

    def request_end(self, termination_type: commands.TerminationType, deadline_nano: int | None) -> None:
        self.termination_type = termination_type
        self.end_by(time.monotonic() + ((deadline_nano or 0) - time.time_ns()) / SECOND)


class Worker:
    """After a restart, the node keeps the devices and taints that the worker does not name, unless `exact` is set."""

    def __init__(
        self, connection: Connection, runner: Runner, node: commands.RegisterNode, detach: bool, exact: bool = False
    ) -> None:
        if not node.lease:
            raise Refused("a worker's lease must be above 0 seconds")
        self._exact = exact
        self._connection = connection
        self._runner = runner
        self._node = node
        self._lease = node.lease
        self._detach = detach
        self._jobs: dict[int, _Job] = {}
        # By allocationID, the exit codes and messages of work that must not run again if a NodeState still lists it.
        self._finished: OrderedDict[int, tuple[int | None, str | None]] = OrderedDict()
        self._renewed_at = -math.inf
        self._in_sync = False
        self._closing = False
        self._follower: asyncio.Task[None] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._progress = Signal()
        self._crew = Crew()

    async def run(self) -> None:
        await self._register(patient=False)
        await self._renew()
        try:
            for allocation_id in await call(self._runner.recover):
                self._add(_Job(allocation_id, running=True))
            self._catch_up()
            self._keeper = self._crew.start(self._keep_lease())
            await self._crew.result(self._keeper)
        finally:
            try:
                await self._wind_down()
            finally:
                await self._crew.close()

    async def _wind_down(self) -> None:
        """Allocations stay, for the next worker to run. It must not run again what has finished."""
        await cancel(self._keeper, self._follower)
        if not self._detach:
            self._closing = True
            self._wake_all()
            await self._progress.until(lambda: not any(job.running for job in self._jobs.values()))
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORTS_SECONDS):
                await self._progress.until(lambda: not any(job.reporting for job in self._jobs.values()))

    # The lease

    async def _register(self, patient: bool) -> None:
        node = self._node
        [reply] = await self._connection.send([node], patient=patient)
        check(reply, "conflict")
        if not reply.accepted:  # This is a restart. Whether the node is drained is the operator's to say.
            named = commands.UpdateNode(
                node.node_id, node.capacity, node.attributes, devices=node.devices or None, taints=node.taints or None
            )
            update = replace(named, devices=node.devices, taints=node.taints) if self._exact else named
            try:
                await self._connection.require(update, patient=patient, harmless=["unknown"])
            except Refused as refusal:
                if refusal.code not in TOO_NEW or update == named:
                    raise
                await self._connection.require(named, patient=patient, harmless=["unknown"])

    async def _renew(self) -> bool:
        """Says whether the lease was broken in between."""
        broken = False
        while True:
            sent_at = time.monotonic()
            [reply] = await self._connection.send([commands.Heartbeat(self._node.node_id)], patient=True)
            check(reply, "unknown")
            if reply.accepted and time.monotonic() < sent_at + self._lease:
                break
            if not reply.accepted:
                logger.warning("Node %r was removed. Its work is killed, and it registers anew.", self._node.node_id)
                broken = True
                await self._lose_sync()
                self._drop_all_but(set())
                await self._register(patient=True)
        if self._fenced():
            broken = True
            await self._lose_sync()
        await call(self._runner.renewed, sent_at + self._lease * _KILL_AFTER_LEASES - time.monotonic())
        self._renewed_at = sent_at
        self._wake_all()
        return broken

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self._after(_RENEW_AFTER_LEASES) - time.monotonic())
            if await self._renew():
                self._catch_up()

    def _after(self, leases: float) -> float:
        return self._renewed_at + self._lease * leases

    def _fenced(self) -> bool:
        return time.monotonic() >= self._after(_STOP_AFTER_LEASES)

    # What is allocated here

    async def _lose_sync(self) -> None:
        await cancel(self._follower)
        self._in_sync = False

    def _catch_up(self) -> None:
        self._follower = self._crew.start(self._follow())

    async def _follow(self) -> None:
        while True:
            try:
                await self._follow_from_now()
            except Gap as gap:
                logger.warning("Node %r catches up: %s", self._node.node_id, gap)
                self._in_sync = False

    async def _follow_from_now(self) -> None:
        """What stands before the NodeState is of no interest, since that sums it up."""
        position = await self._connection.end(DECISIONS, patient=True)
        await self._sync()
        listed: list[LiveAllocation] = []
        own = Selection(nodes=frozenset([self._node.node_id]))
        async with aclosing(self._connection.read(DECISIONS, position, selection=own)) as batches:
            async for batch in batches:
                for _, message in batch:
                    if isinstance(message, NodeState) and message.node_id == self._node.node_id:
                        listed += message.allocations
                        if not message.more:
                            self._in_sync = True
                            self._reconcile(message, listed)
                            listed = []
                    elif self._in_sync:
                        self._note(message)

    async def _sync(self) -> None:
        await self._connection.require(commands.SyncNode(self._node.node_id), patient=True)

    def _reconcile(self, state: NodeState, listed: list[LiveAllocation]) -> None:
        self._drop_all_but({live.allocation_id for live in listed})
        for live in listed:
            job = self._allocated(live.as_allocation(state.partition, state.sequence, state.timestamp_nano))
            if live.termination_type:
                job.request_end(live.termination_type, live.deadline_nano)
        self._wake_all()

    def _note(self, message: Message | Skipped) -> None:
        if isinstance(message, Allocation) and message.node_id == self._node.node_id:
            self._allocated(message)
        elif isinstance(message, Release) and (job := self._jobs.get(message.allocation_id)):
            if message.phase == "DONE":
                self._drop(job)
            else:
                job.request_end(message.termination_type, message.deadline_nano)

    def _allocated(self, allocation: Allocation) -> _Job:
        job = self._jobs.get(allocation.allocation_id) or self._add(_Job(allocation.allocation_id))
        job.allocation = allocation
        return job

    def _add(self, job: _Job) -> _Job:
        self._jobs[job.allocation_id] = job
        self._crew.start(self._see_through(job))
        return job

    def _drop(self, job: _Job) -> None:
        job.gone = True
        job.end_by(time.monotonic())

    def _drop_all_but(self, allocation_ids: set[int]) -> None:
        for allocation_id in self._jobs.keys() - allocation_ids:
            self._drop(self._jobs[allocation_id])

    def _wake_all(self) -> None:
        for job in self._jobs.values():
            job.changed.notify()

    # What runs here

    async def _see_through(self, job: _Job) -> None:
        outcome = self._finished.get(job.allocation_id) or await self._run_until_over(job)
        if not job.ending:
            self._finished[job.allocation_id] = outcome
            if len(self._finished) > _FINISHED_REMEMBERED:
                self._finished.popitem(last=False)
        job.reporting = True
        await job.changed.until(lambda: job.gone or job.allocation)
        agreed = job.gone or await self._report(job, *outcome)
        if job.known_to_runner:
            await call(self._runner.forget, job.allocation_id)
        del self._jobs[job.allocation_id]
        self._progress.notify()
        if not agreed:
            await self._sync()

    async def _report(self, job: _Job, exit_code: int | None, message: str | None) -> bool:
        """Says whether the scheduler agrees. One that was restored from a backup may not have asked for the end."""
        assert job.allocation
        release = release_of(job.allocation, exit_code=exit_code, message=message, node_id=self._node.node_id)
        [reply] = await self._connection.send([replace(release, termination_type=job.termination_type)], patient=True)
        check(reply, "unknown", "conflict")
        return reply.code != "conflict"

    async def _run_until_over(self, job: _Job) -> tuple[int | None, str | None]:
        """The exit code, and why there was no start."""
        while True:
            if not job.running:
                await job.changed.until(lambda: job.ending or self._may_start(job))
                if job.ending:
                    return None, None
            try:
                if not job.running and (failure := await self._start(job)):
                    return failure
                exit_code, interrupted = await self._watch(job)
            except Exception:
                await call(self._runner.kill, job.allocation_id)  # Nobody is left to watch it.
                raise
            finally:
                job.running = False
                self._progress.notify()
                if job.gone:
                    self._wake_all()
            if job.ending or not interrupted:
                return exit_code, None

    def _may_start(self, job: _Job) -> bool:
        """Work that is being killed still uses the room, and may be an earlier run of this very job."""
        if not job.allocation or job.allocation.placeholder or not self._in_sync or self._must_stop_all():
            return False
        return not any(other.gone and other.running for other in self._jobs.values())

    def _must_stop_all(self) -> bool:
        return self._closing or self._fenced()

    async def _start(self, job: _Job) -> tuple[int, str] | None:
        """A failure needs an exit code, since an end without one counts as a success."""
        job.running = True
        try:
            await call(self._runner.start, job.allocation)
        except StartFailed as failure:
            logger.warning("Allocation %d could not be started: %s", job.allocation_id, failure)
            return failure.exit_code, f"could not be started: {failure}"[:REASON_LENGTH_MAX]
        except Exception as error:
            logger.warning("Allocation %d could not be started", job.allocation_id, exc_info=True)
            return 1, f"could not be started: {error!r}"[:REASON_LENGTH_MAX]
        job.known_to_runner = True
        return None

    async def _watch(self, job: _Job) -> tuple[int | None, bool]:
        """The exit code, and whether the work was interrupted for the worker's own reasons."""
        waiting = self._crew.start(call(self._runner.wait, job.allocation_id))
        waiting.add_done_callback(lambda _: job.changed.notify())
        while not (waiting.done() or job.ending or self._must_stop_all()):
            await job.changed.wait(self._after(_STOP_AFTER_LEASES) - time.monotonic())
        if waiting.done():
            return waiting.result(), self._fenced()  # While the worker was paused, the work may have fenced itself.
        await self._stop(job, waiting, self._after(_KILL_AFTER_LEASES) if self._must_stop_all() else job.deadline)
        return await waiting, True

    async def _stop(self, job: _Job, waiting: asyncio.Task[int | None], deadline: float) -> None:
        def seconds_left() -> float:
            return min(deadline, job.deadline, self._after(_KILL_AFTER_LEASES)) - time.monotonic()

        if seconds_left() > 0:  # The call is not awaited, so that a slow runner cannot put off the kill.
            seconds = min(deadline, job.deadline) - time.monotonic()
            self._crew.start(call(self._runner.stop, job.allocation_id, seconds))
        while not waiting.done() and seconds_left() > 0:
            await job.changed.wait(seconds_left())
        if not waiting.done():
            await call(self._runner.kill, job.allocation_id)
