"""A gang: asks that start together or not at all.

Placeholders take the room first, one for each member. The members are asked for only once every placeholder is
held, since a member whose placeholder was lost would otherwise start alone.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from evenhand.client.asks import AskHandle, Life, Tracker, release_of, send_releases
from evenhand.client.connection import Connection, logger
from evenhand.client.errors import Ended
from evenhand.client.tasks import Crew, Signal, cancel, within
from evenhand.model import commands
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Allocation, Release
from evenhand.model.quantities import Resource
from evenhand.wire import json

_TAKEN_AWAY = ("PREEMPTED_BY_SCHEDULER", "NODE_REMOVED")


class Gang:
    """Members that have all been allocated, by allocation key. `Client.gang` makes it."""

    def __init__(
        self, connection: Connection, members: Mapping[str, AskHandle], allocations: Mapping[str, Allocation]
    ) -> None:
        self.members = members
        self.allocations = allocations
        self._connection = connection

    async def ended(self, timeout: float | None = None) -> dict[str, Release]:
        """Waits until every member has ended."""
        async with within(timeout, lambda: f"The gang has not ended after {timeout:g} s."):
            return {key: await member.ended() for key, member in self.members.items()}

    async def release(self, *, graceful: bool = False, message: str | None = None) -> None:
        """Ends every member that is left."""
        releases = [release_of(member, graceful=graceful, message=message) for member in self.members.values()]
        await send_releases(self._connection, [json.checked(release) for release in releases])


class Gathering:
    """The way of one gang from its submission to its members' allocations."""

    def __init__(
        self,
        connection: Connection,
        tracker: Tracker,
        application: commands.SubmitApplication,
        members: Sequence[commands.Ask],
    ) -> None:
        if not members:
            raise Refused("a gang needs at least one member")
        self._connection = connection
        self._tracker = tracker
        self._application = replace(application, placeholder_ask=_total(members))
        # Equal members share a task group, so that any of their placeholders fits any of them.
        groups: dict[Resource, str] = {}
        self._asks = [
            replace(ask, task_group=groups.setdefault(ask.resource, f"group-{len(groups) + 1}")) for ask in members
        ]
        self._placeholders: dict[str, tuple[AskHandle, Life]] = {}
        self._members: list[tuple[AskHandle, Life]] = []
        self._swapping = False
        self._changed = Signal()

    async def gather(self, timeout: float | None) -> Gang:
        """Whatever stops it, the application is removed, so that no placeholder keeps its room."""
        await self._connection.require(self._application)
        name = self._application.application_id
        try:
            async with within(
                timeout, lambda: f"The gang {name!r} was not placed within {timeout:g} s, and is removed."
            ):
                return await self._place()
        except BaseException:
            with suppress(EvenhandError):
                await self._give_up()
            raise

    async def release_together(self, gang: Gang) -> None:
        """When one member is taken away, asks the others to stop."""
        watchers = [asyncio.create_task(_fate(life)) for _, life in self._members]
        try:
            for fate in asyncio.as_completed(watchers):
                if (release := await fate).termination_type in _TAKEN_AWAY:
                    message = f"the gang lost its member {release.allocation_key}"
                    releases = [release_of(member, graceful=True, message=message) for member in gang.members.values()]
                    return await send_releases(self._connection, releases, patient=True)
        except EvenhandError as error:
            logger.warning("The gang %r is no longer watched: %s", self._application.application_id, error)
        finally:
            await cancel(*watchers)

    async def _place(self) -> Gang:
        crew = Crew()
        try:
            placeholders = [
                replace(ask, allocation_key=f"{ask.allocation_key}-placeholder", placeholder=True) for ask in self._asks
            ]
            for ask, held in zip(placeholders, await self._tracker.ask(placeholders), strict=True):
                self._placeholders[ask.allocation_key] = held
                crew.start(self._keep(ask))
            return await crew.result(crew.start(self._swap()))
        finally:
            await crew.close()

    async def _keep(self, ask: commands.Ask) -> None:
        """Confirms the end of a placeholder, which has no work to stop, and replaces one that was taken away."""
        while True:
            handle, life = self._placeholders[ask.allocation_key]
            with suppress(Ended):
                await handle.allocated()
            self._changed.notify()
            release = await _fate(life)
            await send_releases(self._connection, [] if life.done else [release_of(handle)], patient=True)
            if self._swapping:
                return None
            if release.termination_type == "TIMEOUT" and self._application.gang_style == "Soft":
                self._swapping = True
                return self._changed.notify()
            if release.termination_type not in _TAKEN_AWAY:
                raise Ended(release)
            [self._placeholders[ask.allocation_key]] = await self._tracker.ask([ask], patient=True)

    async def _swap(self) -> Gang:
        await self._changed.until(lambda: self._swapping or all(_held(life) for _, life in self._placeholders.values()))
        self._swapping = True
        self._members = await self._tracker.ask(self._asks)
        members = {handle.allocation_key: handle for handle, _ in self._members}
        allocations = {key: await handle.allocated() for key, handle in members.items()}
        await self._release_placeholders()
        return Gang(self._connection, members, allocations)

    async def _release_placeholders(self) -> None:
        left = [release_of(handle) for handle, life in self._placeholders.values() if not life.done]
        await send_releases(self._connection, left)

    async def _give_up(self) -> None:
        """Members may already run, and then must be asked to stop. Nobody would confirm that for a placeholder."""
        await self._release_placeholders()
        removal = commands.RemoveApplication(
            self._application.application_id, graceful=self._swapping, message="the gang was given up"
        )
        await self._connection.send([removal])


async def _fate(life: Life) -> Release:
    """The first Release about an ask."""
    await life.until(lambda: life.requested or life.done)
    release = life.requested or life.done
    assert release
    return release


def _held(life: Life) -> bool:
    return bool(life.allocation and not life.requested and not life.done)


def _total(members: Sequence[commands.Ask]) -> Resource:
    total: Counter[str] = Counter()
    for ask in members:
        total.update(ask.resource.stored)
    return Resource.of(total)
