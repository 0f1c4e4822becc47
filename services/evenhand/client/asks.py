"""A producer's hold on one ask, through all of its attempts."""

from collections.abc import Sequence

from msgspec.structs import replace

from evenhand.client.connection import Connection, check, command_of
from evenhand.client.errors import Ended
from evenhand.client.jobs import Job
from evenhand.client.queries import query
from evenhand.client.tasks import within
from evenhand.model import commands
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, Release
from evenhand.present.times import Duration
from evenhand.wire import json


class AskHandle:
    """An ask that the scheduler has accepted. It follows the ask when that is requeued."""

    def __init__(self, connection: Connection, job: Job, allocation_key: str, warnings: tuple[str, ...] = ()) -> None:
        self.application_id: str = job.application_id
        self.allocation_key: str = allocation_key
        self.warnings = warnings
        self._connection = connection
        self._job = job
        self._life = job.lives[allocation_key]

    @property
    def allocation_id(self) -> int:
        """That of the newest attempt that has been heard of."""
        return self._life.allocation_id

    @property
    def allocation(self) -> Allocation | None:
        """The Allocation of the newest attempt. It is None while the ask waits."""
        return None if self._job.waits_again(self._life) else self._life.allocation

    async def allocated(self, timeout: Duration | None = None, *, attempt: int = 1) -> Allocation:
        """Waits for the Allocation, of `attempt` or a later one.

        Raises `Ended` if the ask ends first. After `TimedOut` it goes on waiting.
        """
        job, life = self._job, self._life

        def placed() -> Allocation | None:
            return self.allocation if life.attempt >= attempt else None

        async with within(timeout, lambda s: f"The ask {self.allocation_key!r} still waits after {s:g} s."):
            await job.until(lambda: placed() or job.last)
        if allocation := placed():
            return allocation
        assert life.done
        raise Ended(life.done)

    async def ended(self, timeout: Duration | None = None) -> Release:
        """Waits for the Release that is `DONE`, and after which the ask does not wait again."""
        job, life = self._job, self._life
        async with within(timeout, lambda s: f"The ask {self.allocation_key!r} has not ended after {s:g} s."):
            await job.until(lambda: life.done and not job.waits_again(life))
        assert life.done
        return life.done

    async def update(
        self, *, priority: int | None = None, held: bool | None = None, time_limit: Duration | None = None
    ) -> None:
        """Changes the terms that are given. For a member, it changes those of its gang."""
        command = command_of(
            commands.UpdateAsk,
            application_id=self.application_id,
            allocation_key=self._job.gang_key or self.allocation_key,
            priority=priority,
            held=held,
            time_limit=time_limit,
        )
        await self._connection.require(command)

    async def release(
        self, *, graceful: bool = False, exit_code: int | None = None, message: str | None = None
    ) -> None:
        """Withdraws the ask or ends its allocation, unless it has ended. `graceful` lets the work stop first.

        If the scheduler has asked the work to stop, a release that is not graceful confirms that. A job with a
        `requeue` left then waits again.
        """
        await release_all([self], graceful=graceful, exit_code=exit_code, message=message)


async def release_all(
    handles: Sequence[AskHandle], *, graceful: bool, exit_code: int | None = None, message: str | None = None
) -> None:
    """A requeued job may be in an attempt that has not been heard of. Only the scheduler knows its IDs."""
    connection = handles[0]._connection
    releases = [release_of(handle, graceful=graceful, exit_code=exit_code, message=message) for handle in handles]
    jobs = {handle.allocation_key: handle._job for handle in handles}
    replies = await connection.send([json.checked(release) for release in releases])
    for release, reply in zip(releases, replies, strict=True):
        check(reply, "unknown", "conflict")
        job = jobs[release.allocation_key]
        while not reply.accepted and reply.code == "conflict" and not job.last:
            newer = await _newer_id(connection, job, release)
            if newer is None:
                break
            release = replace(release, allocation_id=newer)
            [reply] = await connection.send([release])
            check(reply, "unknown", "conflict")


async def _newer_id(connection: Connection, job: Job, release: commands.Release) -> int | None:
    try:
        pages = await query(connection, keys=[release.allocation_key])
    except Refused:  # The key is another user's by now, or the scheduler is too old to requeue.
        return None
    same = (ask for page in pages for ask in page.asks if ask.allocation_key == release.allocation_key)
    newer = (ask for ask in same if ask.job_id == job.id and ask.allocation_id != release.allocation_id)
    return next((ask.allocation_id for ask in newer if not ask.done), None)


def release_of(
    ask: AskHandle | Allocation | Release,
    *,
    graceful: bool = False,
    exit_code: int | None = None,
    message: str | None = None,
    node_id: str | None = None,
) -> commands.Release:
    """A Release that can end only this life of the key. Unless graceful, it also confirms a requested release."""
    return commands.Release(
        ask.application_id,
        ask.allocation_key,
        graceful=graceful,
        exit_code=exit_code,
        message=message,
        allocation_id=ask.allocation_id,
        node_id=node_id,
    )


async def send_releases(connection: Connection, releases: Sequence[commands.Command], patient: bool = False) -> None:
    """Being told that the ask is gone, or that its key has a new life, is as good as having ended it."""
    for reply in await connection.send(releases, patient=patient):
        check(reply, "unknown", "conflict")
