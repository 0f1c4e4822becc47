"""The search for the first candidate, in service order, that can do something."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Final, TypeAlias

from evenhand.engine.index.yunikorn.parking import AppKey, Candidate, Entry, Obstacle, Position, ReadyQueue, Source
from evenhand.engine.state.entities import Ask


class Status(Enum):
    DECIDED = "The attempt has decided something."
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

    def __init__(self, root: Position, widely_open: dict[Source, None], attempts: Sequence[Attempt]) -> None:
        self.failures = 0
        self._root, self._open, self._attempts = root, widely_open, attempts

    def serve(self) -> bool:
        """Lets the first candidate that can decide something do so. False means that there is none."""
        for queue in self._root.ready:
            if (queue.awake or (self._open and queue.parked_beneath)) and self._serve(queue):
                return True
        return False

    def _serve(self, queue: ReadyQueue) -> bool:
        """Serves the queue's own candidates, and those beneath it, in order. Only a leaf can have both."""
        awake, tier, beneath = queue.awake, queue.tier, queue.parked_beneath
        signposts = [(source, beneath[source]) for source in self._open if source in beneath] if self._open else []
        for entry in _children_to_visit(queue, signposts):
            child = entry[-1].ready[tier]
            if child not in awake:
                for source, masks in signposts:
                    if masks.get(child, 0) & source.open:
                        break
                else:
                    continue
            if (queue.heap or queue.woken or queue.wait_lists) and self._serve_own(queue, before=entry[0]):
                return True
            if self._serve(child) if child.position.children else self._serve_own(child, None):
                return True
            awake.pop(child, None)
            for source, masks in signposts:
                if child in masks:
                    masks[child] &= ~source.open
            if not (awake or self._open):
                break
        awake.clear()
        return self._serve_own(queue, None)

    def _serve_own(self, queue: ReadyQueue, before: AppKey | None) -> bool:
        """With `before`, it serves only the applications that come before that key."""
        heap = queue.heap
        if queue.woken:
            _admit_woken(queue)
        while True:
            while heap and heap[0][4].entry is not heap[0]:
                heappop(heap)
            entry = self._first_parked(queue) if queue.wait_lists and (self._open or queue.opened) else None
            if heap and (entry is None or heap[0] < entry):
                entry = heap[0]
            if entry is None or (before is not None and entry[0] > before):
                return False
            candidate = entry[4]
            app_key, ask = candidate.head()
            if ask.age != entry[2] or app_key is not entry[0]:
                _move_back(candidate, entry, (app_key, entry[1], ask.age, entry[3], candidate))
                continue
            result = self._attempts[candidate.stage](ask, candidate)
            if result is DECIDED:
                return True
            if candidate.obstacle is None:
                heappop(heap)
            if isinstance(result, Obstacle):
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
            entry = lists[source].first(source.open) if source.open and source in lists else None
            if entry is None:
                queue.opened.pop(source, None)
            elif first is None or entry < first:
                first = entry
        return first


def _children_to_visit(queue: ReadyQueue, signposts: list[tuple[Source, dict[ReadyQueue, int]]]) -> list[Any]:
    """The entries of the children in order: of all, unless there are many and few of them are in question."""
    children = queue.position.children
    if len(children) <= _FEW_CHILDREN or len(queue.awake) + sum(len(masks) for _, masks in signposts) > _FEW_CHILDREN:
        return children
    few = {*queue.awake}.union(*(masks for _, masks in signposts))
    return sorted(child.position.entry for child in few if child.position.entry)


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
        wait_list = candidate.ready.wait_lists[obstacle.source]
        wait_list.remove(old)
        wait_list.add(new, obstacle.slot)
    else:
        heapreplace(candidate.ready.heap, new)
