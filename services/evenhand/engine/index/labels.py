"""Gives waiting asks that are alike the same `group_id`, so that one fact can say why all of them wait."""

from collections.abc import Hashable
from typing import Final

import msgspec

from evenhand.engine.state.fold import State

_SLACK: Final = 1024


class _Last(msgspec.Struct, gc=False):
    allocation_key: str
    label: int


class Labels:
    """It hears of no fact. A label is used again for as long as the last ask that got it still waits."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._last: dict[Hashable, _Last] = {}  # By kind of ask.

    def label(self, kind: Hashable, allocation_key: str) -> int:
        last = self._last.get(kind)
        if last is None and len(self._last) > 2 * self._state.waiting_count + _SLACK:
            self._last = {kind: last for kind, last in self._last.items() if self._in_use(last)}
        if last is None or not self._in_use(last):
            last = self._last[kind] = _Last(allocation_key, self._state.last_number + 1)
        last.allocation_key = allocation_key
        return last.label

    def _in_use(self, last: _Last) -> bool:
        ask = self._state.asks.get(last.allocation_key)
        return ask is not None and ask.node is None and ask.group_id == last.label
