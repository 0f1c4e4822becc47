"""Parsing a long configuration beside the batches. Its topic waits meanwhile, and the others are served."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from evenhand.bus import Stored
from evenhand.engine import Engine
from evenhand.model.topics import CONFIG
from evenhand.scheduler.culprits import delivery_of

_BYTES_MIN: Final = 32_000  # A shorter one is parsed within its batch's budget.


def is_long(stored: Stored) -> bool:
    return stored.topic == CONFIG and len(stored.value or b"") >= _BYTES_MIN


class Lookahead:
    def __init__(self) -> None:
        self._offset: int | None = None
        self._parsing: asyncio.Future[None] | None = None

    def first_unready(self, engine: Engine, records: Iterable[Stored]) -> Stored | None:
        """The command that the next batch must leave, with all after it on its topic. One is parsed at a time."""
        long = filter(is_long, records)
        if (first := next(long, None)) is None:
            return None
        if self._parsing is None or first.offset != self._offset:
            self._offset = first.offset
            self._parsing = asyncio.get_running_loop().run_in_executor(None, _prepare, engine, first)
        return next(long, None) if self._parsing.done() else first

    async def wait(self, timeout: float) -> None:
        """Returns at once if nothing is being parsed."""
        if self._parsing is not None and not self._parsing.done():
            await asyncio.wait([self._parsing], timeout=timeout)


def _prepare(engine: Engine, stored: Stored) -> None:
    with suppress(Exception):  # A defect shows again in the batch, which then rejects the command and logs the cause.
        engine.prepare(delivery_of(stored))
