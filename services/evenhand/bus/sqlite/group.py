"""A consumer group of file locks: one for each shard, and one by which each member shows that it lives."""

import asyncio
import fcntl
import hashlib
import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evenhand.bus.errors import BusError
from evenhand.bus.interface import Group, Progress, Term
from evenhand.bus.parts import cancel
from evenhand.bus.sqlite.membership import SqliteMembership
from evenhand.bus.sqlite.store import explained, side_directory

if TYPE_CHECKING:
    from evenhand.bus.sqlite.log import SqliteLog

_COUNT_SECONDS = 0.25


class SqliteGroup(SqliteMembership, Group):
    def __init__(self, log: "SqliteLog", group: str, shards: Sequence[str]) -> None:
        # A group's name may be anything, and a file's name may not.
        prefix = hashlib.sha256(f"{log.partition}/{group}".encode()).hexdigest()[:16]
        super().__init__(log.bus.path, f".{prefix}")
        self._log = log
        self._group = group
        self._shard_count = self._share = len(shards)
        self._directory = side_directory(log.bus.path)
        self._pattern = f"{prefix}.*.member"
        self._presence = self._directory / self._pattern.replace("*", secrets.token_hex(8))
        with explained(log.bus.path):
            draft = self._presence.with_suffix(".new")  # Unlocked, it would be taken for a dead member's.
            self._file = draft.open("w")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(self._presence)
        self._rebalance()
        self._task = asyncio.create_task(self._keep_balanced())

    async def load(self, shard: str) -> Progress | None:
        return self._log.bus.reading.progress(self._group, self._log.name(shard))

    async def save(self, shard: str, progress: Progress) -> None:
        await self._log.bus.write(lambda store: store.save_progress(self._group, self._log.name(shard), progress))

    async def close(self) -> None:
        await cancel(self._task)
        await super().close()
        self._presence.unlink(missing_ok=True)
        self._file.close()

    def _has_room(self) -> bool:
        return len(self._held()) < self._share

    def _held(self) -> list[Term]:
        return [term for term in self._terms.values() if not term.lost.is_set()]

    async def _keep_balanced(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_SECONDS)
            with suppress(BusError):  # `lead` raises it.
                self._rebalance()

    def _rebalance(self) -> None:
        with explained(self._log.bus.path):
            members = sum(map(_lives, self._directory.glob(self._pattern)))
        self._share = math.ceil(self._shard_count / max(members, 1))
        for place, term in enumerate(self._held()):
            term.wanted = place >= self._share


def _lives(presence: Path) -> bool:
    try:
        with presence.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            presence.unlink()
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
