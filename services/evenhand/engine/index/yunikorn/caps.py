"""Bounds on usage, with the room that is left under each: maxima, limits, the cluster's capacity and guarantees."""

from typing import NamedTuple

from evenhand.engine.index.yunikorn.parking import Obstacle, Source
from evenhand.engine.rules.headroom import ceilings
from evenhand.engine.rules.laws import deficit, lanes_of
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Lanes, Size
from evenhand.model.facts import WaitCode


class Held(NamedTuple):
    """What one claim keeps under a cap."""

    now: int
    soon: int  # Once its victims that are not overdue are gone.
    in_full: int  # Once all are.


class Cap:
    """`room` is the bound less usage and less what claims hold. It means something only in the lanes of `types`."""

    __slots__ = (
        "apps", "bound", "claimed", "claims", "code", "held", "held_soon", "queue", "reserving", "room", "source",
        "types",
    )  # fmt: skip

    def __init__(self, queue: Queue, code: WaitCode, bound: int, types: int, source: Source) -> None:
        self.queue, self.code, self.source = queue, code, source
        self.bound = self.room = bound
        self.types = types
        self.claims: dict[Ask, Held] = {}
        self.held = self.held_soon = self.claimed = 0  # The sums of those.
        self.apps = 0  # How many are subject to a limit.
        self.reserving = 0  # The obstacles of `ReservationSource` that need room under it.

    def rebound(self, bound: Size) -> None:
        self.room += bound.packed - self.bound
        self.bound, self.types = bound.packed, bound.types

    def part_of(self, size: Size) -> int:
        """The amounts that count under it."""
        return size.packed & lanes_of(size.types & self.types)

    def room_in_all_lanes(self, lanes: Lanes) -> int:
        """It has no bound in the types that the cap does not name."""
        unnamed = lanes.guards & ~self.types
        return lanes.positive(self.room) & lanes_of(self.types) | lanes_of(unnamed) ^ unnamed

    def lacks(self, size: Size) -> bool:
        return bool(~(self.room + size.test) & size.types & self.types)

    def shortage(self, size: Size, held_for_it: int = 0, types: int = -1) -> Obstacle | None:
        """What to wait behind, unless there is room in those of `types` that bind."""
        types &= size.types & self.types
        if (self.room + size.test + held_for_it) & types == types:
            return None
        return self.wait_for(size, held_for_it, types)

    def wait_for(self, size: Size, held_for_it: int = 0, types: int = -1) -> Obstacle:
        types &= size.types & self.types
        amount = size.packed - held_for_it & lanes_of(types)
        return self.source.obstacle((amount, types), amount)

    def relieve(self) -> None:
        """Follows any change of `room`."""
        self.source.open_only(self.source.sizes.within(self.room))

    def count(self, held: Held, sign: int) -> None:
        self.room -= sign * held.now
        self.held += sign * held.now
        self.held_soon += sign * held.soon
        self.claimed += sign * held.in_full

    def room_soon(self) -> int:
        """Of a queue's maximum, once the leaving allocations that are not overdue are gone."""
        return self.room + self.held - self.held_soon + self.queue.leaving - self.queue.overdue

    def room_after_claims(self) -> int:
        """With every claim allocated. Under a queue's maximum all leaving allocations count as gone."""
        return self.room + self.held - self.claimed + (self.queue.leaving if self.code == "QUEUE_MAX" else 0)


class Caps:
    """All caps of a partition. Its owner counts usage into them, and works through `changed`."""

    def __init__(self, state: State, widely_open: dict[Source, None]) -> None:
        self._state, self._open = state, widely_open
        self.cluster = self._new(state.queues["root"], "NO_ROOM", 0, -1)
        self.maxima: dict[Queue, Cap] = {}
        self.of_app: dict[App, tuple[Cap, ...]] = {}  # Its limits, then the maxima from the leaf up.
        self.guarantees: dict[Queue, Cap] = {}  # Those that a preemptor has waited for.
        self.maxima_soon: dict[Queue, Cap] = {}  # Likewise.
        self.claimed: dict[Queue, int] = {}  # The size of the claims beneath a queue.
        self.changed: dict[Cap, None] = {}
        self._limits: dict[tuple[Queue, str, str | None], Cap] = {}

    def _new(self, queue: Queue, code: WaitCode, bound: int, types: int) -> Cap:
        return Cap(queue, code, bound, types, Source(self._state.lanes, self._open))

    def add_queue(self, queue: Queue) -> None:
        """A dynamic leaf has a cap even without a maximum, since any submission may give it one."""
        if queue.max.types or (queue.dynamic and queue.settings.leaf):
            self.maxima[queue] = self._new(queue, "QUEUE_MAX", queue.max.packed, queue.max.types)

    def remove_queue(self, queue: Queue) -> None:
        for by_queue in (self.maxima, self.maxima_soon, self.guarantees, self.claimed):
            by_queue.pop(queue, None)

    def attach(self, app: App) -> None:
        """Comes at the application's first ask, when its group has been chosen."""
        limits = []
        for code, queue, name, most in ceilings(self._state.lanes, app) if app.queue.limited else ():
            if code != "QUEUE_MAX":
                if (queue, code, name) not in self._limits:
                    self._limits[queue, code, name] = self._new(queue, code, most.packed, most.types)
                limits.append(self._limits[queue, code, name])
                limits[-1].apps += 1
        maxima = [self.maxima[queue] for queue in app.queue.lineage if queue in self.maxima] if self.maxima else []
        self.of_app[app] = tuple(limits + maxima)

    def detach(self, app: App) -> None:
        for cap in self.of_app.pop(app, ()):
            if cap.code != "QUEUE_MAX":
                cap.apps -= 1
                if not cap.apps:
                    del self._limits[cap.queue, cap.code, app.spec.user if cap.code == "USER_LIMIT" else app.group]

    def guarantee(self, queue: Queue) -> Cap:
        """A cap whose room is brought up to date by this call."""
        cap = self.guarantees.get(queue) or self.guarantees.setdefault(queue, self._new(queue, "NO_ROOM", 0, -1))
        cap.room = self.guarantee_left(queue)
        return cap

    def maximum_soon(self, queue: Queue) -> Cap:
        """The same for `room_soon` under a maximum that no victim can add to."""
        cap = self.maxima_soon.get(queue) or self.maxima_soon.setdefault(queue, self._new(queue, "QUEUE_MAX", 0, -1))
        cap.room, cap.types = self.maximum_left_soon(queue), queue.max.types
        return cap

    def guarantee_left(self, queue: Queue) -> int:
        """Claims count as usage."""
        return deficit(queue) - self.claimed.get(queue, 0)

    def maximum_left_soon(self, queue: Queue) -> int:
        return self.maxima[queue].room_soon()
