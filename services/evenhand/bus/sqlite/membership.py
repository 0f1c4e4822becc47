"""The leader of a partition holds a file lock, which the system frees when its process dies."""

import asyncio
import fcntl
from contextlib import suppress
from pathlib import Path

from evenhand.bus.errors import BusError
from evenhand.bus.interface import Membership, Term
from evenhand.bus.parts import Part
from evenhand.bus.sqlite.store import explained, side_directory

_TRY_SECONDS = 0.1


class _Term(Term):
    def __init__(self, lock: Path) -> None:
        super().__init__()
        self._file = lock.open("a")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._file.close()
            raise

    def resign(self) -> None:
        self._file.close()
        self.lost.set()


class SqliteMembership(Membership, Part):
    def __init__(self, path: Path, suffix: str = "") -> None:
        """The `suffix` keeps apart the locks of those who lead the same partition in different things."""
        self._path = path
        self._suffix = suffix
        self._terms: dict[str, Term] = {}

    async def lead(self, partition: str) -> Term:
        directory = side_directory(self._path)
        while not self.closed:
            if partition in self._terms and not self._terms[partition].lost.is_set():
                return self._terms[partition]
            if self._has_room():
                with explained(self._path), suppress(BlockingIOError):
                    directory.mkdir(exist_ok=True)
                    self._terms[partition] = _Term(directory / f"{partition}.lock{self._suffix}")
                    continue
            await asyncio.sleep(_TRY_SECONDS)
        raise BusError("The membership was closed.")

    def withdraw(self, partition: str) -> None:
        if partition in self._terms:
            self._terms[partition].resign()

    def _has_room(self) -> bool:
        return True

    async def close(self) -> None:
        self.closed = True
        for term in self._terms.values():
            term.resign()
