"""The units that take turns in service order, and what they wait behind.

A *turn* is one thing to try (its *stage*) for the first of some equal asks. When the try fails it would fail for all
of them, so the turn is parked behind the *obstacle* that it met, and costs nothing until that may have gone.
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush, heapreplace
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from evenhand.engine.index.admission import AdmissionGate
from evenhand.engine.state.entities import App, Ask

if TYPE_CHECKING:
    from evenhand.engine.index.yunikorn.groups import Group
    from evenhand.engine.index.yunikorn.order import Bay, Desk

# For one ask, the stages of a tier are tried in this order.
PLACE: Final = 0
RESERVE: Final = 1
PREEMPT_RESERVED: Final = 2  # what a reserved ask can do that the rest of its group cannot
PREEMPT: Final = 3
SWAP: Final = 4
PLACE_RESERVED: Final = 5
TIER_OF: Final = (2, 2, 2, 2, 1, 0)  # Reserved asks come first, then swaps, then all others.

AppKey: TypeAlias = tuple[Any, ...]
Entry: TypeAlias = "tuple[AppKey, int, int, int, Turn | Bay]"  # application, priority, age, a tie-break, and whose


class Obstacle:
    """A condition that all turns behind it need. Whoever may have met it calls `Order.open`."""

    __slots__ = ("bays",)

    def __init__(self) -> None:
        self.bays = 0

    def passable(self) -> bool:
        return False

    def abandoned(self) -> None:
        """No turn is behind it any more."""


class Unadmitted(Obstacle):
    __slots__ = ("gate", "registry")

    def __init__(self, gate: AdmissionGate, registry: dict[AdmissionGate, Unadmitted]) -> None:
        self.bays, self.gate, self.registry = 0, gate, registry

    def passable(self) -> bool:
        return self.gate.is_open()

    def abandoned(self) -> None:
        del self.registry[self.gate]


ASLEEP: Final = Obstacle()  # The turn waits until something wakes it by name.


class Turn:
    """`entry` is its place in a heap. Keys may be stale, but never later than the truth: the top is checked on use."""

    __slots__ = ("bay", "desk", "entry", "group", "retired", "stage", "tie")

    def __init__(self, group: Group, stage: int, serial: int) -> None:
        self.group = group
        self.stage = stage
        self.tie = stage << 60 | serial
        self.desk: Desk = group.leaf.rank.desks[TIER_OF[stage]]
        self.entry: Entry | None = None
        self.bay: Bay | None = None
        self.retired = False


class Solo(Turn):
    """The turn of one reserved ask."""

    __slots__ = ("ask",)

    def __init__(self, group: Group, stage: int, serial: int, ask: Ask) -> None:
        Turn.__init__(self, group, stage, serial)
        self.ask = ask

    def head(self) -> Ask:
        return self.ask


class Strand:
    """One application's part of a line. Its asks have one priority, so age orders them."""

    __slots__ = ("ages", "app", "asks", "entry", "line")

    def __init__(self, line: Line, app: App) -> None:
        self.line = line
        self.app = app
        self.asks: dict[int, Ask] = {}
        self.ages: list[int] = []  # a heap, which may hold the ages of asks that left
        self.entry: tuple[AppKey, int, Strand] | None = None


class Line(Turn):
    """The turn of all asks of a group that are at one stage."""

    __slots__ = ("_heap", "_pushed", "entrance", "strands")

    def __init__(self, group: Group, stage: int, serial: int, entrance: AdmissionGate | None) -> None:
        Turn.__init__(self, group, stage, serial)
        self.entrance = entrance
        self.strands: dict[App, Strand] = {}
        self._heap: list[tuple[AppKey, int, Strand]] = []
        self._pushed = 0

    def add(self, ask: Ask) -> Strand:
        app = ask.app
        strand = self.strands.get(app)
        if strand is None:
            strand = self.strands[app] = Strand(self, app)
            app.strands[strand] = None
            self.rank(strand)
        strand.asks[ask.age] = ask
        heappush(strand.ages, ask.age)
        return strand

    def remove(self, strand: Strand, ask: Ask) -> None:
        asks, ages = strand.asks, strand.ages
        del asks[ask.age]
        if not asks:
            del self.strands[strand.app], strand.app.strands[strand]
            strand.entry = None
        elif ages[0] == ask.age:
            heappop(ages)
        elif len(ages) > 2 * len(asks) + 16:
            strand.ages = sorted(asks)

    def rank(self, strand: Strand) -> None:
        """Needed when the strand is new or its application has moved forward."""
        if len(self._heap) > 2 * len(self.strands) + 16:
            self._heap = [entry for entry in self._heap if entry[2].entry is entry]
            heapify(self._heap)
        self._pushed += 1
        strand.entry = entry = (strand.app.key, self._pushed, strand)
        heappush(self._heap, entry)

    def head(self) -> Ask:
        heap = self._heap
        while True:
            entry = heap[0]
            strand = entry[2]
            if strand.entry is not entry:
                heappop(heap)
            elif strand.app.key is not entry[0]:
                strand.entry = entry = (strand.app.key, entry[1], strand)
                heapreplace(heap, entry)
            else:
                while (ask := strand.asks.get(strand.ages[0])) is None:
                    heappop(strand.ages)
                return ask
