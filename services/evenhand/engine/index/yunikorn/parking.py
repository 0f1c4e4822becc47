"""Candidates, and the obstacles that they are parked behind.

A *candidate* is one thing to try (its *stage*) for the first of some equal asks. When the try fails it would fail for
all of them, so the candidate is parked behind the *obstacle* that it met, and costs nothing until that may have gone.

Obstacles belong to a *source* of room, such as the nodes or one queue's maximum. When room comes, the source *opens*
the obstacles that it may remove, as one mask. That wakes nothing: the search takes parked candidates in service order,
and the source shuts again once the room is used. So a release costs the same whether ten or ten thousand sizes wait.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Final, TypeAlias

from evenhand.engine.index.bitsets import MaskedList
from evenhand.engine.index.matching import SizeSet
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.packing import Lanes
from evenhand.model.commands import AskSpec

# For one ask, the stages of a tier are tried in this order.
PLACE: Final = 0
RESERVE: Final = 1
PREEMPT_RESERVED: Final = 2  # What a reserved ask can do that the rest of its class cannot.
PREEMPT: Final = 3
SWAP: Final = 4
PLACE_RESERVED: Final = 5
TIER_OF: Final = (2, 2, 2, 2, 1, 0)  # Reserved asks come first, then swaps, then all others.
TIERS: Final = 3

_FEW_QUEUES: Final = 3  # A source that no more ready queues wait for tells each of them when it opens.

AppKey: TypeAlias = tuple[Any, ...]
# A place in service order: the application's key, the negated priority, the age and a tie-break. It is a plain tuple
# for speed. It may be out of date, but is never later than the truth: the search checks it on use.
Entry: TypeAlias = "tuple[AppKey, int, int, int, Candidate]"


class Position:
    """A queue in the tree of service order, or an application that has ready queues of its own."""

    __slots__ = ("children", "entry", "is_leaf", "ready")

    def __init__(self, parent: Position | None, is_leaf: bool) -> None:
        self.is_leaf = is_leaf  # Then it can have candidates of its own.
        self.entry: tuple[Any, ...] | None = None  # Its key among its siblings, and itself, while asks wait beneath it.
        self.children: list[tuple[Any, ...]] = []  # Their entries, in order.
        self.ready: tuple[ReadyQueue, ...] = tuple(
            ReadyQueue(self, tier, parent.ready[tier] if parent else None) for tier in range(TIERS)
        )


class ReadyQueue:
    """The candidates of one tier at one position, and signposts to those beneath it."""

    __slots__ = (
        "awake", "heap", "heap_max", "opened", "parked", "parked_beneath", "path", "position", "tier", "wait_lists",
        "woken",
    )  # fmt: skip

    def __init__(self, position: Position, tier: int, parent: ReadyQueue | None) -> None:
        self.position, self.tier = position, tier
        self.path: tuple[tuple[ReadyQueue, ReadyQueue], ...] = ((parent, self), *parent.path) if parent else ()
        self.woken: dict[Candidate, None] = {}  # They enter the heap at the search, since keys change until then.
        self.heap: list[Entry] = []  # The candidates that are worth a try.
        self.heap_max = 64  # Past this, outdated entries are swept.
        self.wait_lists: dict[Source, MaskedList[Entry]] = {}  # An entry has the slot of its obstacle.
        self.opened: dict[Source, None] = {}
        self.awake: dict[ReadyQueue, None] = {}  # The children that have something woken or opened beneath them.
        self.parked_beneath: dict[Source, dict[ReadyQueue, None]] = {}  # The children that wait for each.
        self.parked: dict[Source, int] = {}  # At least the obstacles that are waited for here and beneath.

    def rouse(self) -> None:
        for parent, child in self.path:
            parent.awake[child] = None

    def add_parked(self, entry: Entry, obstacle: Obstacle) -> None:
        source, bit = obstacle.source, 1 << obstacle.slot
        if source not in self.wait_lists:
            self.wait_lists[source], source.queues[self] = MaskedList(), None
            for parent, child in self.path:
                parent.parked_beneath.setdefault(source, {})[child] = None
        self.wait_lists[source].add(entry, obstacle.slot)
        self.parked[source] = self.parked.get(source, 0) | bit
        for parent, _ in self.path:
            parent.parked[source] = parent.parked.get(source, 0) | bit

    def remove_parked(self, entry: Entry, source: Source) -> None:
        wait_list = self.wait_lists[source]
        wait_list.remove(entry)
        if wait_list.blocks[0].items:
            return
        del self.wait_lists[source], source.queues[self]
        self.opened.pop(source, None)
        queue = self
        while source not in queue.parked_beneath and source not in queue.wait_lists:
            del queue.parked[source]
            if not queue.path:
                break
            queue, child = queue.path[0]
            del queue.parked_beneath[source][child]
            if not queue.parked_beneath[source]:
                del queue.parked_beneath[source]


class Candidate(ABC):
    """It is woken, in the heap of its ready queue, parked, or asleep until it is woken by name."""

    __slots__ = ("entry", "obstacle", "ready", "stage", "tie")

    def __init__(self, position: Position, stage: int, serial: int) -> None:
        self.stage = stage
        self.tie = stage << 60 | serial
        self.ready = position.ready[TIER_OF[stage]]
        self.entry: Entry | None = None  # Any other entry of it in a heap is outdated.
        self.obstacle: Obstacle | None = None

    @abstractmethod
    def head(self) -> tuple[AppKey, Ask]:
        """The ask to try for, with the key that its application has in the ready queue."""

    def wake(self) -> None:
        if self.entry:
            self.withdraw()
        self.ready.woken[self] = None
        for parent, child in self.ready.path:
            parent.awake[child] = None

    def park(self, obstacle: Obstacle) -> None:
        """The obstacle has just been found to be there."""
        if obstacle is not self.obstacle:
            entry = self.entry
            obstacle.candidates += 1  # This comes first, so that it keeps its slot.
            if self.obstacle:
                self.withdraw()
            assert entry
            self.entry, self.obstacle = entry, obstacle
            self.ready.add_parked(entry, obstacle)
        if obstacle.source.open:
            obstacle.source.shut(obstacle)

    def withdraw(self) -> None:
        """Takes it out of its ready queue."""
        if self.entry is None:
            self.ready.woken.pop(self, None)
        elif obstacle := self.obstacle:
            self.ready.remove_parked(self.entry, obstacle.source)
            obstacle.candidates -= 1
            if not obstacle.candidates:
                obstacle.source.forget(obstacle)
        self.entry = self.obstacle = None


class Obstacle:
    """A lack of room at one source. All candidates behind it need the same."""

    __slots__ = ("candidates", "key", "slot", "source")

    def __init__(self, source: Source, key: Any, slot: int) -> None:
        self.source, self.key, self.slot = source, key, slot
        self.candidates = 0


class Source:
    """Somewhere that room comes from. `open` is the mask of its obstacles that may have gone."""

    __slots__ = ("obstacles", "open", "queues", "sizes", "widely_open")

    def __init__(self, lanes: Lanes, widely_open: dict[Source, None]) -> None:
        self.obstacles: dict[Hashable, Obstacle] = {}
        self.sizes = SizeSet[Hashable](lanes)
        self.open = 0
        self.queues: dict[ReadyQueue, None] = {}  # Those that have a wait list for it.
        self.widely_open = widely_open  # The open sources that the search must look for. All sources share it.

    def obstacle(self, key: Hashable, amount: int, spec: AskSpec | None = None) -> Obstacle:
        """A candidate must be parked behind it next."""
        found = self.obstacles.get(key)
        if found is None:
            found = self.obstacles[key] = Obstacle(self, key, self.sizes.add(key, amount, spec))
        return found

    def forget(self, obstacle: Obstacle) -> None:
        del self.obstacles[obstacle.key]
        self.narrow(~(1 << self.sizes.remove(obstacle.key)))

    def shut(self, obstacle: Obstacle) -> None:
        self.narrow(~(1 << obstacle.slot))

    def narrow(self, mask: int) -> None:
        if self.open:
            self.open &= mask
            if not self.open:
                self.widely_open.pop(self, None)

    def open_only(self, mask: int) -> None:
        self.open = mask
        if not mask:
            self.widely_open.pop(self, None)
        elif len(self.queues) > _FEW_QUEUES:
            self.widely_open[self] = None
        else:
            for queue in self.queues:
                queue.opened[self] = None
                queue.rouse()


class NodeSource(Source):
    """Room on any one node. An obstacle can have gone only at a *fresh* node: one that has changed for the better."""

    __slots__ = ("_doubts", "fresh")

    def __init__(self, lanes: Lanes, widely_open: dict[Source, None]) -> None:
        super().__init__(lanes, widely_open)
        self.fresh: dict[Node, int] = {}  # With the room that each has now.
        self._doubts = 0

    def _fitting(self, node: Node, room: int) -> int:
        return self.sizes.fitting(node, room)

    def offer(self, node: Node, room: int) -> None:
        if node in self.fresh:
            self.reduce(node, None)
        if found := self._fitting(node, room):
            self.fresh[node] = room
            self.open_only(self.open | found)

    def reduce(self, node: Node, room: int | None) -> None:
        """The node has less room than before, or none at all."""
        if node in self.fresh:
            if room is None:
                del self.fresh[node]
            else:
                self.fresh[node] = room
            self._doubt()

    def shut(self, obstacle: Obstacle) -> None:
        if self.open >> obstacle.slot & 1:
            super().shut(obstacle)
            self._doubt()

    def _doubt(self) -> None:
        """Looks at the fresh nodes again once there are as many signs of too much being open as nodes."""
        self._doubts += 1
        if self.open and self._doubts < len(self.fresh):
            return
        still, fresh = 0, {}
        for node, room in self.fresh.items():
            if found := self.open and self.open & self._fitting(node, room):
                still |= found
                fresh[node] = room
        self.narrow(still)
        self.fresh, self._doubts = fresh, 0
