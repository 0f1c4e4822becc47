"""Wakes the readers of other processes after a write, so that they are prompt without polling.

Each listening bus holds a named pipe open in a shared directory, and a writer drops a byte into every pipe there.
A ring is only a hint: readers also look by themselves now and then.
"""

import asyncio
import errno
import os
import secrets
from contextlib import suppress
from pathlib import Path


def ring(directory: Path) -> None:
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".pipe"):
                _ring(entry.path)


def _ring(path: str) -> None:
    with suppress(OSError):
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Its listener was killed.
                os.unlink(path)
            return
        try:
            os.write(descriptor, b".")
        finally:
            os.close(descriptor)


class Doorbell:
    def __init__(self, directory: Path) -> None:
        self.rung = asyncio.Event()  # Replaced at each ring, so take it before looking at the log.
        self._path = directory / f"{secrets.token_hex(8)}.pipe"
        draft = self._path.with_suffix(".new")  # A pipe that nobody has open would be taken for an abandoned one.
        directory.mkdir(exist_ok=True)
        os.mkfifo(draft)
        self._descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.rename(self._path)
        asyncio.get_running_loop().add_reader(self._descriptor, self._hear)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)
        self._path.unlink(missing_ok=True)

    def _hear(self) -> None:
        os.read(self._descriptor, 1 << 16)
        self.rung.set()
        self.rung = asyncio.Event()
