"""Paces the searches for victims that any change may help, once they have failed."""

from typing import Final

from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.timers import Timers
from evenhand.model.quantities import SECOND

_NANOS_A_UNIT: Final = 20_000  # A unit of work is about a microsecond, so failures take a twentieth of the time.
_CREDIT: Final = SECOND  # So far they may run ahead of that.
_PAUSE_MAX: Final = 10 * SECOND

_CHANGES_A_RETRY: Final = 4  # So many changes pay for one failed search.
_RETRIES_AHEAD: Final = 64  # So many searches may fail before they are paid for.


class Pacing:
    """For the optional rules. Cheap searches are repeated after each change. Dear ones wait for their work to be paid.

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


class BorderlinePacing:
    """For the jobs that only their victims could make entitled. They share a search for every few changes.

    A job's first search never waits, nor does one that is entitled without victims.
    """

    def __init__(self, timers: Timers, waiting: Waiting) -> None:
        self._timers, self._waiting = timers, waiting
        self._owed = 0  # In changes.
        self._paused = False

    def failed(self, classes: int) -> None:
        self._waiting.unlucky |= classes
        self._waiting.revived &= ~classes
        self._owed += _CHANGES_A_RETRY

    def note_change(self) -> None:
        self._owed = max(self._owed - 1, 0)
        if self._owed <= _RETRIES_AHEAD * _CHANGES_A_RETRY:
            self._resume()
        elif not self._paused:
            self._paused = True
            self._timers.wake(self._timers.settled + _PAUSE_MAX, BorderlinePacing._resume, self)

    def _resume(self) -> None:
        if self._paused:
            self._timers.wake(None, BorderlinePacing._resume, self)
        self._waiting.unlucky, self._paused = 0, False
        self._owed = min(self._owed, _RETRIES_AHEAD * _CHANGES_A_RETRY)
