"""All that happens at a time and not at a command: the state's timers, and the wake-ups that an index asks for.

A *timer* is a due time that can be read off the state, so a new leader finds it again. A *wake-up* is not stored and
records no fact: it tells an index that something has reached an age that a rule names.

Both wait behind one barrier. They fire only up to `settled`, a time by which every command has been delivered, so a
backlog of commands expires no lease and misses no withdrawal.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any, Final, Generic, TypeAlias, TypeVar

from evenhand.engine.state.entities import App, Ask, Node, Queue
from evenhand.engine.state.errors import BrokenInvariant
from evenhand.engine.state.fold import State

Subject: TypeAlias = Node | Ask | App | State | Queue
S = TypeVar("S")
H = TypeVar("H", bound=Hashable)

_SWEEP_SLACK: Final = 1024  # So many outdated entries are always put up with.


@dataclass(frozen=True, eq=False)
class Timer(Generic[S]):
    """One kind of timer. `handlers/expiries.py` has the table of them."""

    subject: type[S]
    due: Callable[[S], int | None]  # None means that it is not running.
    fire: Callable[[Any, S], None]  # It takes the `Transitions`, and must stop the timer or move it on.


# The time; the order among those that are due, which ends in a serial number; the timer; and its subject.
_Entry: TypeAlias = tuple[int, tuple[Any, ...], Timer[Any], Any]
_WakeUp: TypeAlias = tuple[Callable[[Any], None], Any]  # A callback and its subject.

# Leases fire first, then the timers of asks, of applications, of the partition, and of queues from the deepest.
_ORDER: Final[dict[type, Callable[[Any], tuple[Any, ...]]]] = {
    Node: lambda node: (0, node.number),
    Ask: lambda ask: (1, ask.spec.allocation_id),
    App: lambda app: (2, app.spec.number),
    State: lambda _: (3,),
    Queue: lambda queue: (4, -len(queue.lineage), queue.path),
}
# A subject's name may since have gone to another.
_EXISTS: Final[dict[type, Callable[[State, Any], bool]]] = {
    Node: lambda state, node: state.nodes.get(node.id) is node,
    Ask: State.is_live,
    App: lambda state, app: state.apps.get(app.id) is app,
    State: lambda state, _: True,
    Queue: lambda state, queue: state.queues.get(queue.path) is queue,
}


class Timers:
    """An entry may be earlier than its timer, but never later: when it comes up, the state is asked for the truth.

    So stopping a timer or moving it on, as every Heartbeat does, needs no call here.
    """

    def __init__(self, state: State, table: Sequence[Timer[Any]]) -> None:
        self.settled = 0  # Whoever moves it must call `fire_next` and `wake_up` before any decision.
        self._state = state
        self._table = {kind: [timer for timer in table if timer.subject is kind] for kind in _ORDER}
        self._places = {timer: place for place, timer in enumerate(table)}
        self._heap: list[_Entry] = []
        self._heap_max = _SWEEP_SLACK
        self._ready: list[tuple[tuple[Any, ...], _Entry]] = []  # A heap of those that are due, in the order of firing.
        self._entries: dict[tuple[Timer[Any], Subject], _Entry] = {}  # The others in the heap are outdated.
        self._serial = 0
        self._wake_ups = _WakeUps()
        for subject in self._subjects():
            self.review(subject)

    def review(self, subject: Subject) -> None:
        """Must follow any change that may have started one of the subject's timers, or brought it forward."""
        for timer in self._table[type(subject)]:
            if (time := timer.due(subject)) is not None:
                entry = self._entries.get((timer, subject))
                if entry is None or time < entry[0]:
                    self._enter(time, timer, subject)

    def _enter(self, time: int, timer: Timer[Any], subject: Subject) -> None:
        self._serial += 1
        order = _ORDER[timer.subject](subject), self._places[timer], self._serial
        self._entries[timer, subject] = entry = time, order, timer, subject
        heappush(self._heap, entry)
        if len(self._heap) > self._heap_max:
            self._sweep()

    def wake(self, time: int | None, callback: Callable[[H], None], subject: H) -> None:
        """Has `callback(subject)` called once `settled` reaches `time`.

        It replaces an earlier request for the same callback and subject, which a `time` of None just cancels.
        """
        self._wake_ups.set(time, (callback, subject))

    def cancel_wake_ups(self) -> None:
        """They end with the index that asked for them."""
        self._wake_ups = _WakeUps()

    def fire_next(self, transitions: object) -> bool:
        """Fires the first timer that is due, which may start or stop others. False means that there is none.

        The caller may stop at any point, but must then go on in its next batch.
        """
        heap, ready = self._heap, self._ready
        while ready or (heap and heap[0][0] <= self.settled):
            while heap and heap[0][0] <= self.settled:
                entry = heappop(heap)
                heappush(ready, (entry[1], entry))
            time, _, timer, subject = entry = heappop(ready)[1]
            if is_due := self._true_time(entry) == time:
                timer.fire(transitions, subject)
            self._replace(entry)
            if is_due:
                return True
        return False

    def wake_up(self) -> None:
        if (times := self._wake_ups.heap) and times[0] <= self.settled:
            self._wake_ups.fire(self.settled)

    def next_time(self, latest: int | None = None) -> int | None:
        """When a timer or wake-up is next due, or `latest` if that is earlier."""
        heap, times, time = self._heap, self._wake_ups.heap, latest
        if times and (time is None or times[0] < time):
            time = self._wake_ups.next_time(latest)
        while heap and (time is None or heap[0][0] < time):
            if self._true_time(heap[0]) == heap[0][0]:
                return heap[0][0]
            self._replace(heappop(heap))
        return time

    def wake_time(self, callback: Callable[[H], None], subject: H) -> int | None:
        """When a wake-up is set for, so that an index can check its own."""
        return self._wake_ups.times.get((callback, subject))

    def check(self) -> None:
        """No timer in the state may be missed, or fire late."""
        in_heap = {order for _, order, _, _ in self._heap} | {order for order, _ in self._ready}
        for subject in self._subjects():
            for timer in self._table[type(subject)]:
                time, entry = timer.due(subject), self._entries.get((timer, subject))
                if time is not None and (entry is None or entry[0] > time or entry[1] not in in_heap):
                    raise BrokenInvariant(f"{timer.fire.__name__} of {subject} is due at {time}, and would be missed")

    def _subjects(self) -> list[Subject]:
        state = self._state
        return [*state.nodes.values(), *state.asks.values(), *state.apps.values(), state, *state.queues.values()]

    def _true_time(self, entry: _Entry) -> int | None:
        """It is None if the entry is outdated, or its timer has stopped."""
        _, _, timer, subject = entry
        if self._entries.get((timer, subject)) is entry and _EXISTS[timer.subject](self._state, subject):
            return timer.due(subject)
        return None

    def _replace(self, entry: _Entry) -> None:
        """The entry has left the heap. If its timer still runs, it gets a new one."""
        _, _, timer, subject = entry
        if (time := self._true_time(entry)) is not None:
            self._enter(time, timer, subject)
        elif self._entries.get((timer, subject)) is entry:
            del self._entries[timer, subject]

    def _sweep(self) -> None:
        """Drops outdated entries, which would keep ended asks and applications in memory until their time."""
        kept = []
        for entry in self._heap:
            if self._true_time(entry) is None:
                self._replace(entry)
            else:
                kept.append(entry)
        heapify(kept)
        self._heap[:], self._heap_max = kept, 2 * len(kept) + _SWEEP_SLACK


class _WakeUps:
    """Thousands of asks reach one age at the same instant, so the heap holds only the distinct times."""

    def __init__(self) -> None:
        self.times: dict[_WakeUp, int] = {}
        self._by_time: dict[int, dict[_WakeUp, None]] = {}
        self.heap: list[int] = []  # It may hold times at which nothing is left.

    def set(self, time: int | None, wake_up: _WakeUp) -> None:
        by_time = self._by_time
        if (earlier := self.times.pop(wake_up, None)) is not None:
            del by_time[earlier][wake_up]
            if not by_time[earlier]:
                del by_time[earlier]
        if time is None:
            return
        self.times[wake_up] = time
        if time in by_time:
            by_time[time][wake_up] = None
            return
        if len(self.heap) > 2 * len(by_time) + _SWEEP_SLACK:
            self.heap[:] = sorted(by_time)
        by_time[time] = {wake_up: None}
        heappush(self.heap, time)

    def next_time(self, latest: int | None) -> int | None:
        heap = self.heap
        while heap and (latest is None or heap[0] < latest):
            if heap[0] in self._by_time:
                return heap[0]
            heappop(heap)
        return latest

    def fire(self, until: int) -> None:
        heap = self.heap
        while heap and (time := heap[0]) <= until:
            if time not in self._by_time:
                heappop(heap)
                continue
            for wake_up in list(self._by_time[time]):
                if self.times.get(wake_up) == time:  # An earlier callback may have moved it.
                    self.set(None, wake_up)
                    wake_up[0](wake_up[1])
