"""The due times in the state, as a heap. An entry counts only while the state still names its time."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Final, TypeAlias

from evenhand.engine.state.entities import App, Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.model.quantities import SECOND

IDLE_FOR: Final = 10 * SECOND
EXPIRE_AFTER: Final = 3 * 86_400 * SECOND

LEASE, DEADLINE, GANG, COMPLETING, EXPIRY, QUOTA, IDLE, OF_AGE = range(8)

_Entry: TypeAlias = tuple[int, tuple[Any, ...], int, int, Any]  # time, order among those due, serial, kind, subject


class Timers:
    def __init__(self, state: State) -> None:
        self.quotas: dict[Queue, None] = {}  # the queues whose quota timer may be running
        self._state = state
        self._heap: list[_Entry] = []
        self._ready: list[tuple[tuple[Any, ...], int, _Entry]] = []
        self._heap_max = 1024
        self._serial = 0
        self._of_age: dict[Ask, int] = {}
        for node in state.nodes.values():
            self.node(node)
        for ask in state.asks.values():
            if ask.ending:
                self.deadline(ask)
        for app in state.apps.values():
            self.app(app)
        for queue in state.queues.values():
            self.queue(queue)

    def node(self, node: Node) -> None:
        self._add(LEASE, node, (LEASE, node.number))

    def deadline(self, ask: Ask) -> None:
        self._add(DEADLINE, ask, (DEADLINE, ask.spec.allocation_id))

    def app(self, app: App) -> None:
        self._add(GANG, app, (GANG, app.spec.number, GANG))
        self._add(COMPLETING, app, (GANG, app.spec.number, COMPLETING))

    def queue(self, queue: Queue) -> None:
        if queue.quota_due is not None:
            self.quotas[queue] = None
        for kind in (QUOTA, IDLE):
            self._add(kind, queue, (QUOTA, -len(queue.lineage), queue.path, kind))

    def of_age(self, victim: Ask, time: int) -> None:
        """A preemptor has passed the allocation by for its youth."""
        if victim not in self._of_age:
            self._of_age[victim] = time
            self._add(OF_AGE, victim, (OF_AGE, victim.spec.allocation_id))

    def _add(self, kind: int, subject: Any, order: tuple[Any, ...]) -> None:
        time = self._time(kind, subject)
        if time is None:
            return
        if len(self._heap) > self._heap_max:
            self._heap = [entry for entry in self._heap if entry[3] == LEASE or self._holds(entry)]
            heapify(self._heap)
            self._heap_max = 2 * len(self._heap) + 1024
        self._serial += 1
        heappush(self._heap, (time, order, self._serial, kind, subject))

    def _time(self, kind: int, subject: Any) -> int | None:
        time: int | None = None
        if kind == LEASE:
            time = subject.lease and subject.heard + subject.lease * (2 if subject.lapsed else 1)
        elif kind == GANG:
            time = subject.gang_due
        elif kind == COMPLETING:
            if subject.state == "COMPLETING" and not subject.closing and not subject.removed:
                time = subject.since + subject.spec.completing_timeout
        elif kind == QUOTA:
            time = subject.quota_due
        elif kind == IDLE:
            time = None if subject.idle_since is None else subject.idle_since + IDLE_FOR
        elif not self._state.is_live(subject):
            self._of_age.pop(subject, None)
        elif kind == DEADLINE:
            time = None if subject.overdue else subject.ending.deadline
        else:
            time = self._of_age.get(subject)
        return time

    def _holds(self, entry: _Entry) -> bool:
        return self._time(entry[3], entry[4]) == entry[0]

    def _discard(self, entry: _Entry) -> None:
        """A Heartbeat leaves the heap alone, so a lease is put back with its later time when its old one comes up."""
        if entry[3] == LEASE:
            self.node(entry[4])

    def _expiry(self) -> tuple[int, int] | None:
        for number, (_, ended) in self._state.ended.items():
            return ended + EXPIRE_AFTER, number
        return None

    def next_time(self) -> int | None:
        while self._heap and not self._holds(self._heap[0]):
            self._discard(heappop(self._heap))
        expiry = self._expiry()
        if not self._heap:
            return expiry[0] if expiry else None
        return min(self._heap[0][0], expiry[0]) if expiry else self._heap[0][0]

    def due(self, now: int) -> Iterator[tuple[int, Any]]:
        """Each kind and subject in turn. The caller acts before drawing the next, and so may add or cancel some."""
        ready = self._ready
        while True:
            while self._heap and self._heap[0][0] <= now:
                entry = heappop(self._heap)
                heappush(ready, (entry[1], entry[2], entry))
            if (not ready or ready[0][0][0] > EXPIRY) and (expiry := self._expiry()) and expiry[0] <= now:
                yield EXPIRY, expiry[1]
            elif not ready:
                return
            elif self._holds(entry := heappop(ready)[2]):
                if entry[3] == OF_AGE:
                    del self._of_age[entry[4]]
                yield entry[3], entry[4]
            else:
                self._discard(entry)
