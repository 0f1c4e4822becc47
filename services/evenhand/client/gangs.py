"""A gang: asks that start together or not at all."""

from collections.abc import Mapping

from evenhand.client.asks import AskHandle, release_all, send_releases
from evenhand.client.connection import command_of
from evenhand.client.tasks import within
from evenhand.model import commands
from evenhand.model.messages import Allocation, Release
from evenhand.present.times import Duration


class Gang:
    """Its members by allocation key, in the order of their ranks. It follows them when the gang is requeued.

    `gang_key` is None for a gang that was placed with placeholders, which the scheduler does not know as one job.
    """

    def __init__(self, members: Mapping[str, AskHandle], warnings: tuple[str, ...] = ()) -> None:
        self._first = next(iter(members.values()))
        self.application_id: str = self._first.application_id
        self.gang_key: str | None = self._first._job.gang_key
        self._name = self.gang_key or (self.application_id if len(members) > 1 else self._first.allocation_key)
        self.members = members
        self.warnings = warnings

    @property
    def allocations(self) -> Mapping[str, Allocation]:
        """Those of the newest attempt. There are none while the gang waits."""
        return {key: allocation for key, member in self.members.items() if (allocation := member.allocation)}

    async def allocated(self, timeout: Duration | None = None, *, attempt: int = 1) -> dict[str, Allocation]:
        """Waits until every member is allocated, in `attempt` or a later one. Raises `Ended` if one ends first."""
        async with within(timeout, lambda s: f"The job {self._name!r} still waits after {s:g} s."):
            while True:
                placed = {key: await member.allocated(attempt=attempt) for key, member in self.members.items()}
                attempts = {allocation.attempt for allocation in placed.values()}
                if len(attempts) == 1:
                    return placed
                attempt = max(attempts)

    async def ended(self, timeout: Duration | None = None) -> dict[str, Release]:
        """Waits until every member has ended, and the gang does not wait again."""
        async with within(timeout, lambda s: f"The gang has not ended after {s:g} s."):
            for member in self.members.values():
                await member._job.over()
            return {key: await member.ended() for key, member in self.members.items()}

    async def update(
        self, *, priority: int | None = None, held: bool | None = None, time_limit: Duration | None = None
    ) -> None:
        """Changes the terms that are given."""
        for member in [self._first] if self.gang_key else self.members.values():
            await member.update(priority=priority, held=held, time_limit=time_limit)

    async def release(self, *, graceful: bool = False, message: str | None = None) -> None:
        """Ends every member that is left. As with one ask, only `graceful` also cancels a requeue that is under way."""
        if self.gang_key is None:
            return await release_all(list(self.members.values()), graceful=graceful, message=message)
        release = command_of(
            commands.Release,
            application_id=self.application_id,
            allocation_key=self.gang_key,
            allocation_id=self._first._job.id,
            graceful=graceful,
            message=message,
        )
        return await send_releases(self._first._connection, [release])
