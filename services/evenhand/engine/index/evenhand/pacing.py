"""Paces the searches by the optional rules of preemption, since any change may help any that has failed."""

from typing import Final

from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.timers import Timers
from evenhand.model.quantities import SECOND

_NANOS_A_UNIT: Final = 20_000  # A unit of work is about a microsecond, so failures take a twentieth of the time.
_CREDIT: Final = SECOND  # So far they may run ahead of that.
_PAUSE_MAX: Final = 10 * SECOND


class Pacing:
    """Failed searches are repeated after each change while they are cheap. Dear ones wait for their work to be paid.

    Work is counted and not timed, so one input still has one result. A job's first search never waits.
    """

    def __init__(self, timers: Timers, waiting: Waiting) -> None:
        self._timers, self._waiting = timers, waiting
        self._paid_at = 0
        self._paused = False

    def charge(self, work: int) -> None:
        now = self._timers.settled
        self._paid_at = min(max(self._paid_at, now) + work * _NANOS_A_UNIT, now + _CREDIT + _PAUSE_MAX)

    def note_change(self) -> None:
        if self._paid_at - _CREDIT <= self._timers.settled:
            self._resume()
        elif not self._paused:
            self._paused = True
            self._timers.wake(self._paid_at - _CREDIT, Pacing._resume, self)

    def _resume(self) -> None:
        self._waiting.no_options, self._paused = 0, False
