"""The time of a batch: the wall clock's, but never running backwards."""

import asyncio
from collections.abc import Callable

from evenhand.model.quantities import SECOND


class Clock:
    """While the wall clock is behind the journal's time, that advances by the monotonic clock."""

    def __init__(self, wall_clock: Callable[[], int], start: int, on_leap: Callable[[], None]) -> None:
        self._wall_clock = wall_clock
        self._loop = asyncio.get_running_loop()
        self._offset = start - self._monotonic()
        self._on_leap = on_leap

    def now(self) -> int:
        wall = self._wall_clock()  # Read first, so that a pause between the two readings is not taken for a leap.
        monotonic = self._monotonic()
        if wall - monotonic > self._offset + SECOND // 10:
            self._on_leap()
        self._offset = max(self._offset, wall - monotonic)
        return monotonic + self._offset

    def _monotonic(self) -> int:
        return int(self._loop.time() * SECOND)
