"""The work that runs: when it is due to end, and what it would cost as a victim."""

from bisect import bisect_left, insort
from collections import Counter
from typing import TypeAlias

from evenhand.engine.index.evenhand.hosts import Host
from evenhand.engine.rules import guarantees
from evenhand.engine.rules.guarantees import RunningJob
from evenhand.engine.state.entities import Ask, Gang, Queue
from evenhand.engine.state.fold import State

End: TypeAlias = tuple[int, int, Ask]  # When its time limit is reached, its `allocationID`, and the allocation.


def end_of(allocation: Ask) -> End | None:
    """It is None if that is unknown, or if the allocation has been asked to end already."""
    if allocation.limit and not allocation.ending:
        return allocation.allocated_at + allocation.limit, allocation.spec.allocation_id, allocation
    return None


class Running:
    """Its owner calls `remove` before an allocation changes or ends, and `add` after one starts or changes."""

    def __init__(self, state: State) -> None:
        self.count = 0
        self.ends: list[End] = []  # Sorted.
        self.repriced: dict[Queue, None] = {}  # Beneath these, work that has not itself changed may be cheaper to take.
        self.leaves: dict[Queue, None] = {}  # Those that hold anything.
        self.crossed: dict[Queue, int] = {}  # The types in which each queue has gone over its guarantee.
        self.surpluses = 0  # It grows whenever one goes further over.
        self._state = state
        self._over: dict[Queue, tuple[int, int]] = {}  # The types in which each is over its guarantee, and its usage.
        self._priorities: dict[Queue, Counter[int]] = {}
        self._ranked: dict[Queue, list[int]] = {}
        self._jobs: dict[Ask | Gang, RunningJob] = {}
        self.on_host: dict[Host, list[tuple[RunningJob, int]]] = {}

    def add(self, ask: Ask) -> None:
        self.count += 1
        if ask.limit and (end := end_of(ask)):
            insort(self.ends, end)
        if self._priorities and not ask.ending and (priorities := self._priorities.get(ask.app.queue)) is not None:
            priorities[ask.spec.priority] += 1
            if priorities[ask.spec.priority] == 1:
                insort(self._ranked[ask.app.queue], ask.spec.priority)
        if self._jobs:
            self._forget(ask)

    def remove(self, ask: Ask) -> None:
        self.count -= 1
        if ask.limit and (end := end_of(ask)):
            del self.ends[bisect_left(self.ends, end[:2])]
        if self._priorities and not ask.ending and (priorities := self._priorities.get(ask.app.queue)) is not None:
            priorities[ask.spec.priority] -= 1
            if not priorities[ask.spec.priority]:
                ranked = self._ranked[ask.app.queue]
                at = bisect_left(ranked, ask.spec.priority)
                del priorities[ask.spec.priority], ranked[at]
                if at < len(ranked):
                    self.repriced[ask.app.queue] = None
        if self._jobs:
            self._forget(ask)

    def _forget(self, ask: Ask) -> None:
        if self._jobs.pop(ask.gang or ask, None) and ask.gang:
            self.on_host.clear()

    def forget_host(self, host: Host) -> None:
        self.on_host.pop(host, None)

    def forget_queue(self, queue: Queue) -> None:
        self.repriced.pop(queue, None)
        self._over.pop(queue, None)
        self._priorities.pop(queue, None)
        self._ranked.pop(queue, None)

    def usage_changed(self, leaf: Queue) -> None:
        """Notes what has `crossed`, and counts `surpluses`."""
        if leaf.used:
            self.leaves[leaf] = None
        else:
            self.leaves.pop(leaf, None)
        for queue in leaf.lineage:
            if queue.guaranteed.types:
                over = guarantees.over_in(queue, self._state.lanes)
                was_over, held = self._over.get(queue, (0, 0))
                if over & ~was_over:
                    self.crossed[queue] = self.crossed.get(queue, 0) | over & ~was_over
                elif over and self._state.lanes.negative_types(held - queue.used + queue.leaving) & over:
                    self.surpluses += 1
                self._over[queue] = over, queue.used - queue.leaving
                if over != was_over:
                    self.repriced[queue] = None

    def over(self, queue: Queue) -> int:
        """The types in which it was over its guarantee at the last `usage_changed`."""
        return self._over[queue][0] if queue in self._over else 0

    def priorities(self, leaf: Queue) -> list[int]:
        """The distinct priorities of the work that stays in the leaf, the lowest first."""
        if leaf not in self._ranked:
            self._priorities[leaf] = Counter(ask.spec.priority for ask in leaf.allocations() if not ask.ending)
            self._ranked[leaf] = sorted(self._priorities[leaf])
        return self._ranked[leaf]

    def job(self, ask: Ask) -> RunningJob:
        """The job that an allocation belongs to. The allocation has not been asked to end."""
        found = self._jobs.get(ask.gang or ask)
        if found is None:
            found = self._jobs[ask.gang or ask] = guarantees.running_job(ask)
        return found

    def on(self, host: Host) -> list[tuple[RunningJob, int]]:
        """The jobs on the host that could be victims, each with the room that it takes there."""
        found = self.on_host.get(host)
        if found is None:
            taken: dict[RunningJob, int] = {}
            for ask in host.node.allocations.values():
                if not ask.ending and ask.spec.required_node is None:
                    job = self.job(ask)
                    taken[job] = taken.get(job, 0) + host.footprint(ask)
            found = self.on_host[host] = list(taken.items())
        return found
