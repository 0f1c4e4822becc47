"""Gives waiting asks that are alike the same `group_id`, so that one fact can say why all of them wait."""

from collections.abc import Hashable
from typing import Final

from evenhand.engine.state.fold import State

_SLACK: Final = 1024


class Labels:
    """It hears of no fact. A label is used again for as long as the last ask that got it still waits."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._last: dict[Hashable, tuple[str, int]] = {}  # By kind of ask, the key of the last one and its label.

    def label(self, kind: Hashable, allocation_key: str) -> int:
        last = self._last.get(kind)
        label = last[1] if last and self._in_use(*last) else self._state.last_number + 1
        if last is None and len(self._last) > 2 * self._state.waiting_count + _SLACK:
            self._last = {kind: last for kind, last in self._last.items() if self._in_use(*last)}
        self._last[kind] = allocation_key, label
        return label

    def _in_use(self, allocation_key: str, label: int) -> bool:
        ask = self._state.asks.get(allocation_key)
        return ask is not None and ask.node is None and ask.group_id == label
