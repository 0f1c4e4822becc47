"""A producer's asks, followed on `decisions` from before they are sent until they end."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing

from evenhand.client.connection import Connection, check
from evenhand.client.errors import Ended
from evenhand.client.tasks import Crew, Signal, within
from evenhand.client.transport import OLDEST
from evenhand.model import commands
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Allocation, Message, Release, Reply
from evenhand.model.topics import DECISIONS
from evenhand.wire import json


class Life:
    """What has been decided about one ask so far."""

    __slots__ = ("allocation", "changed", "done", "failure", "requested")

    def __init__(self) -> None:
        self.allocation: Allocation | None = None
        self.requested: Release | None = None
        self.done: Release | None = None
        self.failure: Exception | None = None
        self.changed = Signal()

    def note(self, decision: Allocation | Release) -> None:
        if isinstance(decision, Allocation):
            self.allocation = decision
        elif decision.phase == "REQUESTED":
            self.requested = decision
        else:
            self.done = decision
        self.changed.notify()

    async def until(self, condition: Callable[[], object]) -> None:
        await self.changed.until(lambda: condition() or self.failure)
        if self.failure and not condition():
            raise self.failure


class AskHandle:
    """An ask that the scheduler has accepted. `Client.ask` makes it."""

    def __init__(self, connection: Connection, ask: commands.Ask, allocation_id: int, life: Life) -> None:
        self.application_id: str = ask.application_id
        self.allocation_key: str = ask.allocation_key
        self.allocation_id = allocation_id
        self._connection = connection
        self._life = life

    async def allocated(self, timeout: float | None = None) -> Allocation:
        """Waits for the Allocation. Raises `Ended` if the ask ends first; after `TimedOut` it goes on waiting."""
        life = self._life
        async with within(timeout, lambda: f"The ask {self.allocation_key!r} still waits after {timeout:g} s."):
            await life.until(lambda: life.allocation or life.done)
        if life.done and not life.allocation:
            raise Ended(life.done)
        assert life.allocation
        return life.allocation

    async def ended(self, timeout: float | None = None) -> Release:
        """Waits for the Release that is `DONE`."""
        async with within(timeout, lambda: f"The ask {self.allocation_key!r} has not ended after {timeout:g} s."):
            await self._life.until(lambda: self._life.done)
        assert self._life.done
        return self._life.done

    async def release(
        self, *, graceful: bool = False, exit_code: int | None = None, message: str | None = None
    ) -> None:
        """Withdraws the ask or ends its allocation, unless it has ended. `graceful` lets the work stop first."""
        command = release_of(self, graceful=graceful, exit_code=exit_code, message=message)
        await send_releases(self._connection, [json.checked(command)])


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


class Tracker:
    """Hands each decision to the life that it belongs to.

    A decision can overtake the Reply that tells the ask's `allocationID`. So while a key is being asked for, all
    decisions about that key are kept.
    """

    def __init__(self, connection: Connection, crew: Crew) -> None:
        self._connection = connection
        self._crew = crew
        self._lives: dict[int, Life] = {}
        self._early: dict[str, list[list[Allocation | Release]]] = {}
        self._follower: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._failure = Exception()  # Why the last follower ended.

    async def ask(
        self, asks: Sequence[commands.Ask], *, resume: bool = False, patient: bool = False
    ) -> list[tuple[AskHandle, Life]]:
        """Raises the first rejection."""
        follower = await self._start(patient)
        early: list[Allocation | Release] = []
        keys = {ask.allocation_key for ask in asks}
        for key in keys:
            self._early.setdefault(key, []).append(early)
        try:
            replies = await self._connection.require(*asks, patient=patient)
            ids = [_allocation_id(reply) for reply in replies]
            past = await self._look_back(set(ids)) if resume else []
        finally:
            for key in keys:
                self._early[key] = [other for other in self._early[key] if other is not early]
                if not self._early[key]:
                    del self._early[key]
        if follower.done():
            raise self._failure
        lives = [self._lives.setdefault(allocation_id, Life()) for allocation_id in ids]
        for decision in past + early:
            self._hand_over(decision)
        return [
            (AskHandle(self._connection, ask, allocation_id, life), life)
            for ask, allocation_id, life in zip(asks, ids, lives, strict=True)
        ]

    async def _start(self, patient: bool) -> asyncio.Task[None]:
        async with self._starting:
            if self._follower is None or self._follower.done():
                position = await self._connection.end(DECISIONS, patient=patient)
                self._follower = self._crew.start(self._follow(position))
            return self._follower

    async def _follow(self, position: int) -> None:
        self._failure = EvenhandError("The client is closed.")
        try:
            async with aclosing(self._connection.read(DECISIONS, position)) as batches:
                async for batch in batches:
                    for _, decision in batch:
                        self._note(decision)
        except Exception as error:
            self._failure = error
        finally:
            for life in self._lives.values():
                life.failure = self._failure
                life.changed.notify()
            self._lives.clear()

    def _note(self, decision: Message) -> None:
        if isinstance(decision, Allocation | Release):
            for early in self._early.get(decision.allocation_key, ()):
                early.append(decision)
            self._hand_over(decision)

    def _hand_over(self, decision: Allocation | Release) -> None:
        if life := self._lives.get(decision.allocation_id):
            life.note(decision)
            if life.done:
                del self._lives[decision.allocation_id]

    async def _look_back(self, ids: set[int]) -> list[Allocation | Release]:
        until = await self._connection.end(DECISIONS)
        async with aclosing(self._connection.read(DECISIONS, OLDEST, until)) as batches:
            return [
                decision
                async for batch in batches
                for _, decision in batch
                if isinstance(decision, Allocation | Release) and decision.allocation_id in ids
            ]


def _allocation_id(reply: Reply) -> int:
    assert reply.allocation_id is not None
    return reply.allocation_id
