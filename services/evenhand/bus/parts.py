"""What both adapters are built from."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from evenhand.bus.errors import BusError, Unavailable
from evenhand.bus.interface import Closing, Outgoing, Stored, check_sizes

_REPEAT_SECONDS = 30
_logger = logging.getLogger("evenhand.bus")


class Part(Closing):
    closed = False


_P = TypeVar("_P", bound=Part)


class Opened:
    """All that a bus has opened and nobody has closed."""

    def __init__(self) -> None:
        self._parts: list[Part] = []

    def add(self, part: _P) -> _P:
        self._parts = [*(kept for kept in self._parts if not kept.closed), part]
        return part

    async def close(self) -> None:
        await asyncio.gather(*(part.close() for part in self._parts))


class Outage:
    """Says what a task that never gives up is waiting for: at once, now and then, and when it is over."""

    def __init__(self, goal: str) -> None:
        self._goal = goal
        self._said_at: float | None = None

    def report(self, cause: BusError) -> None:
        if self._said_at is None or time.monotonic() > self._said_at + _REPEAT_SECONDS:
            _logger.warning("Waiting to %s. %s", self._goal, cause)
            self._said_at = time.monotonic()

    def end(self) -> None:
        if self._said_at is not None:
            _logger.info("Able to %s again.", self._goal)
            self._said_at = None


class Backlog:
    """The records of one topic that a reader has fetched and not yet returned."""

    def __init__(self, position: int) -> None:
        self.records: list[Stored] = []
        self.fetched = position

    @property
    def position(self) -> int:
        return self.records[0].offset if self.records else self.fetched


def take(backlogs: Collection[Backlog], records_max: int) -> list[Stored]:
    """Shares the room equally, and gives what the short backlogs leave to the long ones."""
    taken: list[Stored] = []
    waiting = sorted(backlogs, key=lambda backlog: len(backlog.records))
    for index, backlog in enumerate(waiting):
        share = -(-(records_max - len(taken)) // (len(waiting) - index))
        taken += backlog.records[:share]
        del backlog.records[:share]
    return taken


def positions_of(backlogs: Mapping[str, Backlog]) -> dict[str, int]:
    return {topic: backlog.position for topic, backlog in backlogs.items()}


def chunks(values: Sequence[Outgoing], bytes_max: int, overhead: int) -> Iterator[Sequence[Outgoing]]:
    """Splits the values into runs of at most `bytes_max`. A larger value has a run to itself."""
    start = size = 0
    for index, value in enumerate(values):
        size += len(value) + overhead
        if size > bytes_max and index > start:
            yield values[start:index]
            start, size = index, len(value) + overhead
    if values:
        yield values[start:]


class Appender:
    """Joins the appends that arrive during one write into the next, so that many small ones cost little.

    `store` returns the offset of each value.
    """

    def __init__(self, store: Callable[[list[Outgoing]], Awaitable[Sequence[int]]]) -> None:
        self._store = store
        self._values: list[Outgoing] = []
        self._callers: list[tuple[asyncio.Future[int], int]] = []
        self._task: asyncio.Task[None] | None = None

    async def append(self, values: Sequence[Outgoing]) -> int:
        check_sizes(values)
        self._values += values
        stored = asyncio.get_running_loop().create_future()
        self._callers.append((stored, len(self._values) - 1))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_all())
        result: int = await stored
        return result

    async def stop(self) -> None:
        await cancel(self._task)
        self._fail(len(self._callers), Unavailable("The bus was closed."))
        self._values.clear()

    async def _write_all(self) -> None:
        while count := len(self._callers):
            values, self._values = self._values, []
            try:
                offsets = await self._store(values)
            except Exception as error:
                self._fail(count, error)
                continue
            for stored, last in self._callers[:count]:
                if not stored.done():
                    stored.set_result(offsets[last] + 1)
            del self._callers[:count]

    def _fail(self, count: int, error: Exception) -> None:
        for stored, _ in self._callers[:count]:
            if not stored.done():
                stored.set_exception(error)
        del self._callers[:count]


async def cancel(*tasks: asyncio.Task[Any] | None) -> None:
    """Returns once they have all ended."""
    running = [task for task in tasks if task is not None]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Until the event is set or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
