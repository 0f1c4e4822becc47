"""Waiting jobs, and the classes of jobs that can or cannot start together."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec

from evenhand.engine.index.admission import AdmissionGate
from evenhand.engine.index.evenhand.hosts import Demand, Hosts, demand_key
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.rules.plans import Place
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.packing import Size
from evenhand.model.facts import NoPreemptionCode

Key: TypeAlias = tuple[Any, ...]

_SLACK: Final = 16


class Shape(NamedTuple):
    """What a job needs of the nodes. A single ask has one part, with a count of 1."""

    parts: tuple[tuple[Demand, int], ...]
    same_attribute: str | None = None
    one_per_node: bool = False

    def pool(self) -> int:
        """The hosts that suit any member."""
        found = 0
        for demand, _ in self.parts:
            found |= demand.pool
        return found

    def members(self) -> list[Demand]:
        return [demand for demand, count in self.parts for _ in range(count)]

    def release(self, hosts: Hosts) -> None:
        for demand, _ in self.parts:
            hosts.release(demand)


def shape_of(hosts: Hosts, asks: Sequence[Ask]) -> tuple[Shape, tuple[Ask, ...]]:
    """The shape of a job, and its asks in the order of the parts. The caller must release the shape."""
    members: dict[object, list[Ask]] = {}
    for ask in asks:
        members.setdefault(demand_key(ask.size, ask.spec), []).append(ask)
    parts = tuple([(hosts.acquire(alike[0]), len(alike)) for alike in members.values()])
    gang = asks[0].gang
    shape = Shape(parts, gang.spec.same_attribute, gang.spec.one_per_node) if gang else Shape(parts)
    return shape, tuple([ask for alike in members.values() for ask in alike])


class Job(msgspec.Struct, eq=False):
    """A single ask, a gang, or the waiting placeholders of one application.

    `asks` are in the order of the shape's parts, and `first` is the one by which facts name the job.
    """

    asks: tuple[Ask, ...]
    first: Ask
    job_class: "JobClass"
    place: Place
    waiting: bool = True
    ripening: bool = False  # It has a wake-up for the end of its `preemption.delay`.

    def __repr__(self) -> str:
        return f"Job({self.first.key!r})"


class JobQueue:
    """Jobs by their places. One that no longer waits is dropped when it comes to the front, or when there are many."""

    __slots__ = ("_in_order", "_others", "_start")

    def __init__(self) -> None:
        self._in_order: list[Job] = []  # Most jobs come in order, and need no comparing.
        self._start = 0  # Those before this have left. A deque would double the memory of a class.
        self._others: list[tuple[Place, int, Job]] = []  # A heap.

    def push(self, job: Job, waiting: int) -> None:
        if len(self._in_order) + len(self._others) > 2 * waiting + _SLACK:
            self._in_order, self._start = [own for own in self._in_order if own.waiting], 0
            self._others = sorted([entry for entry in self._others if entry[2].waiting])
        if not self._in_order or self._in_order[-1].place < job.place:
            self._in_order.append(job)
        else:
            heappush(self._others, (job.place, id(job), job))  # Only a job's earlier self can have the same place.

    def first(self) -> Job | None:
        in_order, others, start = self._in_order, self._others, self._start
        while start < len(in_order) and not in_order[start].waiting:
            start += 1
        if 2 * start >= len(in_order):
            del in_order[:start]
            start = 0
        self._start = start
        while others and not others[0][2].waiting:
            heappop(others)
        if others and (not in_order or others[0][0] < in_order[start].place):
            return others[0][2]
        return in_order[start] if in_order else None

    def __iter__(self) -> Iterator[Job]:
        return (job for job in chain(self._in_order, (entry[2] for entry in self._others)) if job.waiting)


class JobClass:
    """The waiting jobs of one leaf that are alike in all but priority and age. One try stands for all of them."""

    __slots__ = (
        "backfill_key", "bar", "bit", "count", "gate", "head", "jobs", "key", "labels", "leaf", "limit", "order_key",
        "owner", "pool", "preemptors", "quotas", "shape", "single", "slot", "told", "total", "untold",
    )  # fmt: skip

    head: Job  # The first of `jobs`.
    owner: object  # The application or user by whose usage its leaf orders it, if any.
    quotas: tuple[Quota, ...]  # The limits on its user and group, then the maxima from the leaf up.
    gate: AdmissionGate | None
    bar: NoPreemptionCode | None  # What keeps it from preempting, however the cluster is used.

    def __init__(self, key: Key, slot: int, first: Ask, shape: Shape, total: Size) -> None:
        self.key, self.slot, self.bit = key, slot, 1 << slot
        self.leaf, self.limit = first.app.queue, first.limit
        self.shape, self.total, self.pool = shape, total, shape.pool()
        alone = len(shape.parts) == 1 and shape.parts[0][1] == 1 and shape.same_attribute is None
        self.single = shape.parts[0][0] if alone else None
        self.count = 0
        self.jobs = JobQueue()
        self.preemptors = JobQueue()  # The jobs that have waited for `preemption.delay`.
        self.order_key: Key = ()
        self.backfill_key: Key = ()
        self.labels: dict[int, int] = {}  # How many of its asks carry each journalled `group_id`.
        self.told: dict[int, object] = {}  # By label, the reason that was last journalled.
        self.untold: dict[str, list[Job]] = {}  # By notice, the jobs that have joined since the class last had it.

    def dissolve(self) -> None:
        """Breaks its cycles, so that it and its jobs need not wait for the garbage collector."""
        del self.head, self.jobs, self.preemptors, self.untold, self.order_key, self.backfill_key

    def __repr__(self) -> str:
        return f"JobClass({self.head.first.key!r}, {self.count})" if self.count else "JobClass()"
