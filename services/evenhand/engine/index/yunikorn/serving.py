"""The search for the first candidate, in service order, that can do something."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Final, TypeAlias

from evenhand.engine.index.yunikorn.parking import AppKey, Candidate, Entry, Obstacle, ReadyQueue, Source
from evenhand.engine.state.entities import Ask


class Status(Enum):
    DECIDED = "The attempt has decided something, or done a part of its work and is to be made again."
    ASLEEP = "The candidate can do nothing until it is woken by name."


DECIDED: Final = Status.DECIDED
ASLEEP: Final = Status.ASLEEP
Result: TypeAlias = Status | Obstacle
Attempt: TypeAlias = Callable[[Ask, Any], Result]  # It takes the candidate too.

_FAILURES_MAX: Final = 32  # After so many the search pauses, so that a batch can end.
_FEW_CHILDREN: Final = 24
_FEW_SOURCES: Final = 4


class Server:
    """`attempts` has the attempt of each stage."""

    def __init__(self, widely_open: dict[Source, None], attempts: Sequence[Attempt]) -> None:
        self.failures = 0
        self._open, self._attempts = widely_open, attempts

    def serve(self, tiers: Sequence[ReadyQueue]) -> bool:
        """Lets the first candidate beneath some of root's ready queues decide something. False means that none can."""
        for queue in tiers:
            if self._open and queue.parked:
                sources: tuple[Source, ...] = ()
                for source in self._open:
                    if queue.parked.get(source, 0) & source.open:
                        sources += (source,)
                if (queue.awake or sources) and self._serve(queue, sources):
                    return True
            elif queue.awake and self._serve(queue, ()):
                return True
        return False

    def _serve(self, queue: ReadyQueue, sources: Sequence[Source]) -> bool:
        """Serves the queue's own candidates, and those beneath it, in order. Only a leaf can have both.

        `sources` has at least the widely open ones that are waited for there.
        """
        awake, tier, children, is_leaf = queue.awake, queue.tier, queue.position.children, queue.position.is_leaf
        for entry in children if len(children) <= _FEW_CHILDREN else _children_to_visit(queue, sources):
            child = entry[-1].ready[tier]
            if child not in awake:
                for source in sources:
                    if child.parked.get(source, 0) & source.open:
                        break
                else:
                    continue
            if is_leaf and self._serve_own(queue, entry[0]):
                return True
            if self._serve(child, sources) if child.position.children else self._serve_own(child, None):
                return True
            awake.pop(child, None)
            if sources:
                _note_absence(child, sources)
            if not (awake or (sources and self._open)):
                break
        awake.clear()
        if is_leaf and self._serve_own(queue, None):
            return True
        if sources:
            _note_absence(queue, sources)
        return False

    def _serve_own(self, queue: ReadyQueue, before: AppKey | None) -> bool:
        """With `before`, it serves only the applications that come before that key."""
        heap = queue.heap
        if queue.woken:
            _admit_woken(queue)
        while True:
            while heap and heap[0][4].entry is not heap[0]:
                heappop(heap)
            parked = self._first_parked(queue) if queue.wait_lists and (self._open or queue.opened) else None
            entry = heap[0] if heap and (parked is None or heap[0] < parked) else parked
            if entry is None or (before is not None and entry[0] > before):
                return False
            candidate = entry[4]
            app_key, ask = candidate.head()
            if ask.age != entry[2] or app_key is not entry[0]:
                _move_back(candidate, entry, (app_key, entry[1], ask.age, entry[3], candidate))
                if parked or before is not None or heap[0] is not candidate.entry:
                    continue
            result = self._attempts[candidate.stage](ask, candidate)
            if result is DECIDED:
                return True
            if candidate.obstacle is None:
                heappop(heap)
            if type(result) is Obstacle:
                candidate.park(result)
            else:
                candidate.withdraw()
            self.failures += 1
            if not self.failures % _FAILURES_MAX:
                return True

    def _first_parked(self, queue: ReadyQueue) -> Entry | None:
        """Of those whose obstacle is open."""
        first, lists = None, queue.wait_lists
        for source in lists if len(lists) <= _FEW_SOURCES else (*queue.opened, *self._open):
            if source.open and source in lists and (entry := lists[source].first(source.open)):
                if first is None or entry < first:
                    first = entry
            elif queue.opened:
                queue.opened.pop(source, None)
        return first


def _note_absence(queue: ReadyQueue, sources: Sequence[Source]) -> None:
    """The queue has been served in vain, so nothing beneath it waits behind an open obstacle."""
    for source in sources:
        if source in queue.parked:
            queue.parked[source] &= ~source.open


def _children_to_visit(queue: ReadyQueue, sources: Sequence[Source]) -> list[Any]:
    """The entries of the children in order: of all, unless only a few of them are in question."""
    waiting = [queue.parked_beneath.get(source, ()) for source in sources]
    if len(queue.awake) + sum(map(len, waiting)) > _FEW_CHILDREN:
        return queue.position.children
    return sorted([child.position.entry for child in {*queue.awake}.union(*waiting) if child.position.entry])


def _admit_woken(queue: ReadyQueue) -> None:
    heap = queue.heap
    if len(heap) > queue.heap_max:
        heap[:] = [entry for entry in heap if entry[4].entry is entry]
        heapify(heap)
        queue.heap_max = 2 * len(heap) + 64
    for candidate in queue.woken:
        app_key, ask = candidate.head()
        candidate.entry = entry = (app_key, -ask.spec.priority, ask.age, candidate.tie, candidate)
        heappush(heap, entry)
    queue.woken.clear()


def _move_back(candidate: Candidate, old: Entry, new: Entry) -> None:
    """The candidate was thought to be the first, but its first ask has gone or its application has fallen back."""
    candidate.entry = new
    if obstacle := candidate.obstacle:
        candidate.ready.wait_lists[obstacle.source].move(old, new, obstacle.slot)
    else:
        heapreplace(candidate.ready.heap, new)
