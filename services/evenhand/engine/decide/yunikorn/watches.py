"""Who must hear when a condition on a queue's usage stops holding."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from evenhand.engine.decide.yunikorn.laws import Condition, change
from evenhand.engine.rules.laws import Gauge
from evenhand.engine.state.entities import Queue

T = TypeVar("T", bound=Hashable)


def holds(condition: Condition) -> bool:
    gauge, queue, offset, types, answer = condition
    return (gauge(queue) + offset) & types == answer


class Watches(Generic[T]):
    def __init__(self) -> None:
        self._watchers: dict[Queue, dict[Gauge, dict[Condition, dict[T, None]]]] = {}
        self._readings: dict[tuple[Queue, Gauge], int] = {}  # at which all of the gauge's conditions held

    def add(self, condition: Condition, watcher: T) -> None:
        """The condition holds now."""
        by_gauge = self._watchers.setdefault(condition[1], {})
        by_gauge.setdefault(condition[0], {}).setdefault(condition, {})[watcher] = None

    def discard(self, condition: Condition, watcher: T) -> None:
        watchers = self._watchers.get(condition[1], {}).get(condition[0], {}).get(condition)
        if watchers and watcher in watchers:
            del watchers[watcher]
            if not watchers:
                self._drop(condition)

    def _drop(self, condition: Condition) -> None:
        gauge, queue = condition[:2]
        by_gauge = self._watchers[queue]
        del by_gauge[gauge][condition]
        if not by_gauge[gauge]:
            del by_gauge[gauge]
            self._readings.pop((queue, gauge), None)
            if not by_gauge:
                del self._watchers[queue]

    def upset(self, queue: Queue) -> Iterator[tuple[Condition, dict[T, None]]]:
        """After a change beneath the queue. Those that it yields are watched no more."""
        for gauge, conditions in list(self._watchers[queue].items()) if queue in self._watchers else ():
            reading = gauge(queue)
            if gauge is change or reading != self._readings.get((queue, gauge)):
                self._readings[queue, gauge] = reading
                for condition in [c for c in conditions if (reading + c[2]) & c[3] != c[4]]:
                    yield condition, conditions[condition]
                    self._drop(condition)
