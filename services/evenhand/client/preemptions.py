"""A consumer of requested releases: it calls a handler for each, and then confirms.

A request is *open* from the moment it is read until its confirmation has been answered. A checkpoint holds the
position and the open requests together, so that after a crash each request is handled at least once.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeAlias

import msgspec

from evenhand.client.asks import release_of, send_releases
from evenhand.client.connection import Connection, logger
from evenhand.client.errors import Gap
from evenhand.client.queries import query
from evenhand.client.tasks import Crew, call
from evenhand.client.transport import OLDEST, Selected
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Release
from evenhand.model.selection import Selection
from evenhand.model.topics import DECISIONS
from evenhand.wire import json

Handler: TypeAlias = Callable[[Release], Awaitable[object] | object]

_SAVE_SECONDS: Final = 0.2


class _Checkpoint(msgspec.Struct, forbid_unknown_fields=True):
    position: int
    sequence: int | None = None
    open: dict[int, Release] = {}


@dataclass(frozen=True)
class Requests:
    """Which requested releases a consumer wants, and what it does with each."""

    connection: Connection
    handler: Handler
    node_id: str | None
    application_id: str | None
    termination_types: Collection[str]

    def concerns(self, release: Release) -> bool:
        return (
            release.termination_type in self.termination_types
            and self.node_id in (None, release.node_id)
            and self.application_id in (None, release.application_id)
        )

    async def unconfirmed(self) -> list[Release]:
        filters = {"node_id": self.node_id, "application_id": self.application_id}
        pages = await query(self.connection, requested=True, keys=None, patient=True, **filters)
        return [ask.requested for page in pages for ask in page.asks if ask.requested and self.concerns(ask.requested)]

    async def handle(self, release: Release) -> None:
        await call(self.handler, release)
        # With its node named, the confirmation goes on the topic that nodes may write to.
        await send_releases(self.connection, [release_of(release, node_id=self.node_id)], patient=True)


class Consumer:
    def __init__(self, requests: Requests, file: Path | None) -> None:
        self._connection = requests.connection
        self._requests = requests
        self._file = file
        application_id, node_id = requests.application_id, requests.node_id
        self._selection = None
        if application_id or node_id:
            self._selection = (
                Selection(applications={application_id}) if application_id else Selection(nodes={node_id or ""})
            )
        self._state = _Checkpoint(OLDEST)
        self._found: set[int] = set()  # What was open when it caught up, and the topic may tell of again.
        self._saved = b""
        self._crew = Crew()

    async def run(self) -> None:
        end = await self._connection.end(DECISIONS)
        if self._file and self._file.exists():
            self._state = _load(self._file)
        else:
            await self._start_at(end)
        self._found = set(self._state.open)
        self._save()
        try:
            for release in self._state.open.values():
                self._crew.start(self._handle(release))
            self._crew.start(self._keep_saving())
            await self._crew.result(self._crew.start(self._follow()))
        finally:
            await self._crew.close()
            self._save()

    async def _start_at(self, end: int) -> None:
        """Without a checkpoint, what is over already is none of this consumer's business."""
        try:
            self._state.open = {release.allocation_id: release for release in await self._requests.unconfirmed()}
        except Refused:  # The scheduler is of release 0.1, or the token may only read.
            await self._replay(end)
        self._state.position = max(self._state.position, end)
        if self._state.position == OLDEST:  # Nothing was ever decided, so only the sequence could show a loss.
            self._state.sequence = 0

    async def _replay(self, until: int) -> None:
        async with aclosing(self._connection.read(DECISIONS, OLDEST, until, selection=self._selection)) as batches:
            async for batch in batches:
                for release in self._advance(batch):
                    if release.phase == "REQUESTED":
                        self._state.open[release.allocation_id] = release
                    else:
                        self._state.open.pop(release.allocation_id, None)

    async def _follow(self) -> None:
        while True:
            try:
                await self._read()
            except Gap as gap:
                if not await self._catch_up():
                    way_on = f" Remove {self._file} to go on with the requests that are still unconfirmed."
                    raise Gap(f"{gap} Preemptions may have been missed.{way_on if self._file else ''}") from None
                logger.warning("The consumer of preemptions has caught up: %s", gap)

    async def _read(self) -> None:
        state = self._state
        reading = self._connection.read(DECISIONS, state.position, None, state.sequence, selection=self._selection)
        async with aclosing(reading) as batches:
            async for batch in batches:
                for release in self._advance(batch):
                    if release.phase == "REQUESTED" and release.allocation_id not in self._found:
                        self._open(release)

    async def _catch_up(self) -> bool:
        """Says whether it could. With a checkpoint every request is owed, so it cannot if some have expired."""
        end = await self._connection.end(DECISIONS, patient=True)
        try:
            if self._file and not await self._was_restored():
                return False
            requests = await self._requests.unconfirmed()
        except Refused:
            return False
        self._state.position, self._state.sequence = OLDEST if self._file else end, None
        self._found = {release.allocation_id for release in requests}
        for release in requests:
            self._open(release)
        return True

    async def _was_restored(self) -> bool:
        """Each decision takes an offset, so only in another log can the sequence have grown more than the position."""
        state, [now] = self._state, await query(self._connection, keys=[], node_id=self._requests.node_id, patient=True)
        growth = await self._connection.end(DECISIONS, patient=True) - state.position
        return growth < 0 or (state.sequence is not None and now.sequence - state.sequence > growth)

    def _open(self, release: Release) -> None:
        if release.allocation_id not in self._state.open:
            self._state.open[release.allocation_id] = release
            self._crew.start(self._handle(release))

    def _advance(self, batch: Selected) -> list[Release]:
        self._state.position, self._state.sequence = batch[-1][0], batch[-1][1].sequence
        return [release for _, release in batch if isinstance(release, Release) and self._requests.concerns(release)]

    async def _handle(self, release: Release) -> None:
        await self._requests.handle(release)
        del self._state.open[release.allocation_id]

    async def _keep_saving(self) -> None:
        while self._file:
            await asyncio.sleep(_SAVE_SECONDS)
            self._save()

    def _save(self) -> None:
        if self._file and (text := json.encode(self._state)) != self._saved:
            draft = self._file.with_name(f"{self._file.name}.new")
            with draft.open("wb") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
            self._saved = text


def _load(file: Path) -> _Checkpoint:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Checkpoint, dec_hook=json.cached_resource)
    except json.STRICT_ERRORS as error:
        raise EvenhandError(f"{file} is not a checkpoint of Evenhand's: {error}") from None
