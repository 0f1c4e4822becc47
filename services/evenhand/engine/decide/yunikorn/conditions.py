"""The conditions that a verdict on preemption rests on, and who must hear when one stops holding."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

import msgspec

from evenhand.engine.rules.laws import Gauge, read
from evenhand.engine.state.entities import Queue

T = TypeVar("T", bound=Hashable)


class Condition(msgspec.Struct, frozen=True, cache_hash=True):
    """One probe of a queue's usage (see `rules.laws`), with the answer that it got."""

    gauge: Gauge
    queue: Queue
    offset: int
    types: int
    answer: int

    def holds(self) -> bool:
        return read(self.gauge, self.queue, self.offset, self.types) == self.answer


def _any_change(queue: Queue) -> int:
    return 1


def unchanged(queue: Queue) -> Condition:
    """A condition that any change beneath the queue upsets. Beneath root that includes any change to a node."""
    return Condition(_any_change, queue, 0, 1, 0)


class Trace(dict[Condition, None]):
    """The conditions that have been asked about through its `probe`."""

    def probe(self, gauge: Gauge, queue: Queue, offset: int, types: int) -> int:
        answer = (gauge(queue) + offset) & types
        self[Condition(gauge, queue, offset, types, answer)] = None
        return answer


class Watches(Generic[T]):
    """Watchers of conditions, by queue and gauge, so that a gauge is read once for all conditions on it."""

    def __init__(self) -> None:
        self.queues: dict[Queue, dict[Gauge, dict[Condition, None]]] = {}
        self._watchers: dict[Condition, dict[T, None]] = {}
        self._readings: dict[tuple[Queue, Gauge], int] = {}  # At which all of the gauge's conditions held.

    def add(self, condition: Condition, watcher: T) -> None:
        """The condition holds now."""
        if (watchers := self._watchers.get(condition)) is None:
            watchers = self._watchers[condition] = {}
            self.queues.setdefault(condition.queue, {}).setdefault(condition.gauge, {})[condition] = None
        watchers[watcher] = None

    def watchers(self, condition: Condition) -> dict[T, None]:
        return self._watchers.get(condition, {})

    def discard(self, condition: Condition, watcher: T) -> None:
        if (watchers := self._watchers.get(condition)) and watcher in watchers:
            del watchers[watcher]
            if not watchers:
                self._drop(condition)

    def _drop(self, condition: Condition) -> None:
        gauge, queue = condition.gauge, condition.queue
        by_gauge = self.queues[queue]
        del by_gauge[gauge][condition], self._watchers[condition]
        if not by_gauge[gauge]:
            del by_gauge[gauge]
            self._readings.pop((queue, gauge), None)
            if not by_gauge:
                del self.queues[queue]

    def upset(self, queue: Queue) -> Iterator[tuple[Condition, dict[T, None]]]:
        """Follows a change beneath a queue that is in `queues`. The conditions that it yields are watched no more."""
        for gauge, conditions in list(self.queues[queue].items()):
            reading = gauge(queue)
            if gauge is _any_change or reading != self._readings.get((queue, gauge)):
                self._readings[queue, gauge] = reading
                for condition in [each for each in conditions if (reading + each.offset) & each.types != each.answer]:
                    yield condition, self._watchers[condition]
                    self._drop(condition)
