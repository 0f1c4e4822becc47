"""All that happens at a time and not at a command: the state's timers, and the wake-ups that an index asks for.

A *timer* is a due time that can be read off the state, so a new leader finds it again. A *wake-up* is not stored and
records no fact: it tells an index that something has reached an age that a rule names.

Both wait behind one barrier. They fire only up to `settled`, a time by which every command has been delivered, so a
backlog of commands expires no lease and misses no withdrawal.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any, Final, Generic, NamedTuple, TypeAlias, TypeVar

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


class _Entry(NamedTuple):
    time: int
    order: tuple[Any, ...]  # Among those that are due. It ends in a serial number, so no two are equal.
    timer: Timer[Any]
    subject: Subject


def _order(subject: Subject) -> tuple[Any, ...]:
    """Leases fire first, then the timers of asks, of applications, of the partition, and of queues from the deepest."""
    if isinstance(subject, Node):
        return 0, subject.number
    if isinstance(subject, Ask):
        return 1, subject.spec.allocation_id
    if isinstance(subject, App):
        return 2, subject.spec.number
    if isinstance(subject, Queue):
        return 4, -len(subject.lineage), subject.path
    return (3,)


class Timers:
    """An entry may be earlier than its timer, but never later: when it comes up, the state is asked for the truth.

    So stopping a timer or moving it on, as every Heartbeat does, needs no call here.
    """

    def __init__(self, state: State, table: Sequence[Timer[Any]]) -> None:
        self.settled = 0
        self._state = state
        self._table: dict[type, list[Timer[Any]]] = {}
        for timer in table:
            self._table.setdefault(timer.subject, []).append(timer)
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
        for place, timer in enumerate(self._table.get(type(subject), ())):
            time = timer.due(subject)
            if time is None or ((entry := self._entries.get((timer, subject))) and entry.time <= time):
                continue
            self._serial += 1
            self._entries[timer, subject] = entry = _Entry(
                time, (*_order(subject), place, self._serial), timer, subject
            )
            heappush(self._heap, entry)
        if len(self._heap) > self._heap_max:
            self._sweep()

    def wake(self, time: int | None, callback: Callable[[H], None], subject: H) -> None:
        """Has `callback(subject)` called once `settled` reaches `time`.

        It replaces an earlier request for the same callback and subject, which a `time` of None just cancels.
        """
        self._wake_ups.set(time, callback, subject)

    def cancel_wake_ups(self) -> None:
        """They end with the index that asked for them."""
        self._wake_ups = _WakeUps()

    def advance(self, time: int) -> None:
        """Moves the barrier, at the start of a batch. `due` and `wake_up` must follow before anything is decided."""
        self.settled = max(self.settled, time)

    def due(self) -> Iterator[tuple[Timer[Any], Subject]]:
        """Each timer to fire. The caller fires it before drawing the next, and may so start or stop others.

        It may stop drawing at any point, but must then go on in its next batch.
        """
        ready = self._ready
        while True:
            while self._heap and self._heap[0].time <= self.settled:
                entry = heappop(self._heap)
                heappush(ready, (entry.order, entry))
            if not ready:
                return
            _, entry = ready[0]
            if self._is_right(entry):
                yield entry.timer, entry.subject  # That stops it or moves it on, so it is not right a second time.
            else:
                self._replace(heappop(ready)[1])

    def wake_up(self) -> None:
        self._wake_ups.fire(self.settled)

    def any_due(self) -> bool:
        return bool(self._ready or (self._heap and self._heap[0].time <= self.settled))

    def next_time(self) -> int | None:
        while self._heap and not self._is_right(self._heap[0]):
            self._replace(heappop(self._heap))
        wake_up = self._wake_ups.next_time()
        if self._heap and (wake_up is None or self._heap[0].time < wake_up):
            return self._heap[0].time
        return wake_up

    def wake_time(self, callback: Callable[[H], None], subject: H) -> int | None:
        """When a wake-up is set for, so that an index can check its own."""
        return self._wake_ups.times.get(callback, {}).get(subject)

    def check(self) -> None:
        """No timer in the state may be missed, or fire late."""
        in_heap = {entry.order for entry in self._heap} | {order for order, _ in self._ready}
        for subject in self._subjects():
            for timer in self._table.get(type(subject), ()):
                time, entry = timer.due(subject), self._entries.get((timer, subject))
                if time is not None and (entry is None or entry.time > time or entry.order not in in_heap):
                    raise BrokenInvariant(f"{timer.fire.__name__} of {subject} is due at {time}, and would be missed")

    def _subjects(self) -> list[Subject]:
        state = self._state
        return [*state.nodes.values(), *state.asks.values(), *state.apps.values(), state, *state.queues.values()]

    def _exists(self, subject: Subject) -> bool:
        """Its name may since have gone to another."""
        state = self._state
        if isinstance(subject, Ask):
            return state.is_live(subject)
        if isinstance(subject, App):
            return state.apps.get(subject.id) is subject
        if isinstance(subject, Node):
            return state.nodes.get(subject.id) is subject
        return isinstance(subject, State) or state.queues.get(subject.path) is subject

    def _is_right(self, entry: _Entry) -> bool:
        timer, subject = entry.timer, entry.subject
        return (
            self._entries.get((timer, subject)) is entry and self._exists(subject) and timer.due(subject) == entry.time
        )

    def _replace(self, entry: _Entry) -> None:
        """The entry has left the heap. If its timer still runs, it gets a new one."""
        if self._entries.get((entry.timer, entry.subject)) is entry:
            del self._entries[entry.timer, entry.subject]
            if self._exists(entry.subject):
                self.review(entry.subject)

    def _sweep(self) -> None:
        """Drops outdated entries, which would keep ended asks and applications in memory until their time."""
        kept = []
        for entry in self._heap:
            key = entry.timer, entry.subject
            if self._entries.get(key) is entry:
                if self._exists(entry.subject) and entry.timer.due(entry.subject) is not None:
                    kept.append(entry)
                else:
                    del self._entries[key]
        heapify(kept)
        self._heap, self._heap_max = kept, 2 * len(kept) + _SWEEP_SLACK


class _WakeUps:
    """Thousands of asks reach one age at the same instant, so the heap holds only the distinct times."""

    def __init__(self) -> None:
        self.times: dict[Callable[[Any], None], dict[Any, int]] = {}  # By callback, then by subject.
        self._by_time: dict[int, dict[tuple[Callable[[Any], None], Any], None]] = {}
        self._heap: list[int] = []  # It may hold times at which nothing is left.

    def set(self, time: int | None, callback: Callable[[Any], None], subject: Any) -> None:
        times = self.times.setdefault(callback, {})
        earlier = times.pop(subject, None)
        if earlier is not None:
            del self._by_time[earlier][callback, subject]
            if not self._by_time[earlier]:
                del self._by_time[earlier]
        if time is None:
            return
        times[subject] = time
        if time not in self._by_time:
            if len(self._heap) > 2 * len(self._by_time) + _SWEEP_SLACK:
                self._heap = sorted(self._by_time)
            self._by_time[time] = {}
            heappush(self._heap, time)
        self._by_time[time][callback, subject] = None

    def next_time(self) -> int | None:
        while self._heap and self._heap[0] not in self._by_time:
            heappop(self._heap)
        return self._heap[0] if self._heap else None

    def fire(self, until: int) -> None:
        while self._heap and self._heap[0] <= until and (time := self.next_time()) is not None and time <= until:
            for callback, subject in list(self._by_time[time]):
                if self.times[callback].get(subject) == time:  # An earlier callback may have moved it.
                    self.set(None, callback, subject)
                    callback(subject)
