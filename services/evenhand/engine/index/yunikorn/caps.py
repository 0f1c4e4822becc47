"""Bounds on usage: queue maxima, the cluster's capacity, user and group limits, and guarantees."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenhand.engine.index.yunikorn.turns import Obstacle
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.packing import Size
from evenhand.model.facts import WaitCode

if TYPE_CHECKING:
    from evenhand.engine.index.yunikorn.groups import Group


class Shortage(Obstacle):
    """A cap lacks the room for one size."""

    __slots__ = ("cap", "test", "types")

    def __init__(self, cap: Cap, test: int, types: int) -> None:
        self.bays = 0
        self.cap, self.test, self.types = cap, test, types

    def passable(self) -> bool:
        return (self.cap.room + self.test) & self.types == self.types

    def abandoned(self) -> None:
        del self.cap.shortages[self.test, self.types]


class Verdict:
    """Whether a cap had room for one size when last judged, and the groups that must hear when that changes."""

    __slots__ = ("fits", "groups", "size")

    def __init__(self, size: Size, fits: bool) -> None:
        self.size, self.fits = size, fits
        self.groups: dict[Group, None] = {}


class Cap:
    """`room` is the bound less usage and less what claims hold. It means something only in the lanes of `types`."""

    __slots__ = (
        "claimed", "claims", "code", "held", "held_soon", "queue", "room", "shortages", "stale", "types", "users",
        "verdicts",
    )  # fmt: skip

    def __init__(self, queue: Queue, code: WaitCode, room: int, types: int) -> None:
        self.queue, self.code, self.room, self.types = queue, code, room, types
        self.held = 0
        self.held_soon = 0  # what claims will hold once their punctual victims are gone
        self.claimed = 0  # and once all are
        self.claims: dict[Ask, tuple[int, int, int]] = {}  # each one's part of those three
        self.stale: dict[Size, dict[Ask, None]] = {}  # stale reservations, which last only while they fit
        self.shortages: dict[tuple[int, int], Shortage] = {}
        self.verdicts: dict[int, Verdict] = {}  # by packed size
        self.users = 0  # the applications under a limit

    def lacks(self, size: Size) -> bool:
        return bool(~(self.room + size.test) & size.types & self.types)

    def shortage(self, size: Size, held_for_it: int = 0, types: int = -1) -> Shortage | None:
        """What to wait behind, unless there is room."""
        test, types = size.test + held_for_it, size.types & self.types & types
        if (self.room + test) & types == types:
            return None
        found = self.shortages.get((test, types))
        if found is None:
            found = self.shortages[test, types] = Shortage(self, test, types)
        return found

    def relieved(self) -> list[Shortage]:
        room = self.room
        return [shortage for (test, types), shortage in self.shortages.items() if (room + test) & types == types]

    def room_soon(self) -> int:
        """Of a queue's maximum, once the leaving allocations that are not overdue are gone."""
        return self.room + self.held - self.held_soon + self.queue.leaving - self.queue.overdue

    def room_after_claims(self) -> int:
        """With every claim allocated. Under a queue's maximum all leaving allocations count as gone."""
        return self.room + self.held - self.claimed + (self.queue.leaving if self.code == "QUEUE_MAX" else 0)
