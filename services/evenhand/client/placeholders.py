"""Places a gang with placeholders, where the scheduler does not take it whole.

Placeholders take the room first, one for each member. The members are asked for only once every placeholder is
held, since a member whose placeholder was lost would otherwise start alone.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from evenhand.client.asks import AskHandle, release_of, send_releases
from evenhand.client.connection import Connection, logger
from evenhand.client.errors import Ended
from evenhand.client.gangs import Gang
from evenhand.client.jobs import TAKEN_AWAY
from evenhand.client.tasks import Crew, Signal, cancel
from evenhand.client.tracker import Tracker
from evenhand.model import commands
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Release
from evenhand.model.quantities import Resource


def placeholder_key(member_key: str) -> str:
    return f"{member_key}-placeholder"


class Gathering:
    """The way of one gang from its placeholders to its members' allocations."""

    def __init__(
        self, connection: Connection, tracker: Tracker, application: commands.SubmitApplication, gang: commands.AskGang
    ) -> None:
        self._connection = connection
        self._tracker = tracker
        self._asks = _as_asks(gang)
        self.application = replace(application, placeholder_ask=_total(self._asks))
        self._placeholders: dict[str, AskHandle] = {}
        self.swapping = False
        self._changed = Signal()

    async def place(self, live: dict[str, AskHandle]) -> Gang:
        """`live` has the placeholders and members that an earlier process has left, by key."""
        crew = Crew()
        self.swapping = any(ask.allocation_key in live for ask in self._asks)
        try:
            placeholders = [
                replace(ask, allocation_key=placeholder_key(ask.allocation_key), placeholder=True, time_limit=None)
                for ask in self._asks
            ]
            if self.swapping:
                placeholders = [ask for ask in placeholders if ask.allocation_key in live]
            self._placeholders = await self._ask(placeholders, live)
            for ask in placeholders:
                crew.start(self._keep(ask))
            return await crew.result(crew.start(self._swap(live)))
        finally:
            await crew.close()

    async def release_placeholders(self) -> None:
        left = [release_of(handle) for handle in self._placeholders.values() if not handle._life.done]
        await send_releases(self._connection, left)

    async def _ask(
        self, asks: list[commands.Ask], live: dict[str, AskHandle], patient: bool = False
    ) -> dict[str, AskHandle]:
        handles = dict(live)
        if new := [ask for ask in asks if ask.allocation_key not in live]:
            for ask, (job, reply) in zip(new, await self._tracker.ask(new, patient=patient), strict=True):
                handles[ask.allocation_key] = AskHandle(self._connection, job, ask.allocation_key, reply.warnings)
        return {ask.allocation_key: handles[ask.allocation_key] for ask in asks}

    async def _keep(self, ask: commands.Ask) -> None:
        """Confirms the end of a placeholder, which has no work to stop, and replaces one that was taken away."""
        while True:
            handle = self._placeholders[ask.allocation_key]
            with suppress(Ended):
                await handle.allocated()
            self._changed.notify()
            release = await _fate(handle)
            await send_releases(self._connection, [] if handle._life.done else [release_of(handle)], patient=True)
            if self.swapping:
                return None
            if release.termination_type == "TIMEOUT" and self.application.gang_style == "Soft":
                self.swapping = True
                return self._changed.notify()
            if release.termination_type not in TAKEN_AWAY:
                raise Ended(release)
            self._placeholders |= await self._ask([ask], {}, patient=True)

    async def _swap(self, live: dict[str, AskHandle]) -> Gang:
        await self._changed.until(lambda: self.swapping or all(map(_held, self._placeholders.values())))
        self.swapping = True
        # The placeholders have waited for those jobs, which may be forgotten by now.
        members = await self._ask([replace(ask, after=()) for ask in self._asks], live)
        gang = Gang(members, tuple(warning for member in members.values() for warning in member.warnings))
        await gang.allocated()
        await self.release_placeholders()
        return gang


async def release_together(connection: Connection, gang: Gang) -> None:
    """When one member is taken away, asks the others to stop."""
    watchers = [asyncio.create_task(_fate(member)) for member in gang.members.values()]
    try:
        for fate in asyncio.as_completed(watchers):
            if (release := await fate).termination_type in TAKEN_AWAY:
                message = f"the gang lost its member {release.allocation_key}"
                releases = [release_of(member, graceful=True, message=message) for member in gang.members.values()]
                return await send_releases(connection, releases, patient=True)
    except EvenhandError as error:
        logger.warning("The gang %r is no longer watched: %s", gang.application_id, error)
    finally:
        await cancel(*watchers)


def _as_asks(gang: commands.AskGang) -> list[commands.Ask]:
    """Equal members share a task group, so that any of their placeholders fits any of them."""
    groups: dict[Resource, str] = {}
    return [
        commands.Ask(
            gang.application_id,
            member.allocation_key,
            member.resource,
            priority=gang.priority,
            task_group=groups.setdefault(member.resource, f"group-{len(groups) + 1}"),
            allow_preempt_self=gang.allow_preempt_self,
            allow_preempt_other=gang.allow_preempt_other,
            node_selector=gang.node_selector,
            tags=gang.tags | member.tags,
            time_limit=gang.time_limit,
            after=gang.after,
            tolerations=gang.tolerations,
        )
        for member in gang.members
    ]


async def _fate(handle: AskHandle) -> Release:
    """The first Release about an ask."""
    life = handle._life
    await handle._job.until(lambda: life.requested or life.done)
    release = life.requested or life.done
    assert release
    return release


def _held(handle: AskHandle) -> bool:
    life = handle._life
    return bool(life.allocation and not life.requested and not life.done)


def _total(members: list[commands.Ask]) -> Resource:
    total: Counter[str] = Counter()
    for ask in members:
        total.update(ask.resource.stored)
    return Resource.of(total)
