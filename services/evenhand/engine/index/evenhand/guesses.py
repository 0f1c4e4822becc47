"""Guesses how long a job will run, from its user's last jobs. A guess only orders backfill, and decides no plan."""

from collections import OrderedDict
from typing import Final

from evenhand.engine.state.entities import Ask
from evenhand.engine.state.fold import State

_USERS_REMEMBERED: Final = 10_000
_UNKNOWN: Final = 1 << 62


class RunTimes:
    def __init__(self, state: State) -> None:
        self._last: OrderedDict[str, tuple[int, int]] = OrderedDict()
        for ended in state.ended_jobs.values():
            if ended.succeeded and ended.started is not None and ended.gang_key in (None, ended.key):
                self.note(ended.user, ended.time - ended.started)

    def note(self, user: str, run_time: int) -> None:
        before = self._last.pop(user, None)
        self._last[user] = run_time, before[0] if before else run_time
        if len(self._last) > _USERS_REMEMBERED:
            self._last.popitem(last=False)

    def guess(self, ask: Ask) -> int:
        """The mean of the user's last two run times, within the limit. Without a limit there is no guess."""
        if ask.limit is None:
            return _UNKNOWN
        last = self._last.get(ask.app.spec.user)
        return min(ask.limit, sum(last) // 2) if last else ask.limit
