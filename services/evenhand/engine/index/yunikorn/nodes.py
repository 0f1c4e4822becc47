"""The *listed* nodes, which take work and are not reserved, in node order, and the searches among them."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from typing import Final, TypeAlias

from evenhand.engine.index.bitsets import AmountIndex, MaskedList
from evenhand.engine.index.matching import NodeSets
from evenhand.engine.index.yunikorn.parking import NodeSource, Source
from evenhand.engine.index.yunikorn.reserving import ReservationSource
from evenhand.engine.rules import claims
from evenhand.engine.rules.order import Loads
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import GUARD, LANE, LANE_BITS, Size

Listing: TypeAlias = tuple[float, str, int, Node]  # The load (negated for bin packing), the ID, the room and the node.

_CACHED_MAX: Final = 256
_FEW_NODES: Final = 24  # So many are scored one by one.
_room_of: Final = itemgetter(2)


class NodeOrder:
    """Its owner calls `relist` after any change to a node."""

    def __init__(self, state: State, widely_open: dict[Source, None]) -> None:
        self.sets = NodeSets(state.lanes)
        self.listings: dict[Node, Listing] = {}
        self.room = NodeSource(state.lanes, widely_open)
        self.reservable = ReservationSource(state.lanes, widely_open, self.listings)
        self._state, self._lanes, self._slots = state, state.lanes, self.sets.slots.of
        self._order = MaskedList[Listing]()
        self._listed = 0
        self._rooms = AmountIndex(state.lanes)
        self._changed_rooms: dict[int, int] = {}  # By slot. The first node mostly fits, so `_rooms` can wait.
        self._loads = Loads(state.settings)

    def unlist(self, node: Node) -> None:
        if listing := self.listings.pop(node, None):
            self._order.remove(listing)
            slot = self._slots[node]
            self._listed ^= 1 << slot
            self._rooms.discard(slot)
            self._changed_rooms.pop(slot, None)
            if node in self.room.fresh:
                self.room.reduce(node, None)
            self.reservable.doubt(1)

    def relist(self, node: Node) -> None:
        if node.holders or not node.open:
            if node in self.listings:
                self.unlist(node)
            return
        taken, slot, old = node.used + node.occupied.packed, self._slots[node], self.listings.get(node)
        room = claims.room(self._lanes, node) if node.incoming or node.devices else node.capacity.packed - taken
        if old:
            self._order.remove(old)
        else:
            self._listed |= 1 << slot
            self.reservable.offer(node)
        self.listings[node] = listing = (self._loads[node.capacity, taken], node.id, room, node)
        self._order.add(listing, slot)
        self._changed_rooms[slot] = self._lanes.positive(room) if room & self._lanes.guards else room
        if self.room.obstacles:
            if old is None or self._lanes.negative_types(old[2] - room):
                self.room.offer(node, room)
            else:
                self.room.reduce(node, room)

    def _current_rooms(self) -> AmountIndex:
        if self._changed_rooms:
            self._rooms.update(self._changed_rooms)
            self._changed_rooms.clear()
        return self._rooms

    def first_fit(self, ask: Ask, shape: Hashable) -> Node | None:
        """The first listed node that suits the ask and has the room for it."""
        obstacle = self.room.obstacles.get(shape)
        if not self.listings or (obstacle and not self.room.open >> obstacle.slot & 1):
            return None
        size, now = ask.size, self._state.now
        _, _, room, node = self._order.blocks[0].items[0]
        if (room + size.test) & size.types == size.types:
            is_particular = ask.spec.node_selector or node.taints or node.devices or node.closes_at is not None
            if not is_particular or claims.may_start_on(node, ask, now):
                return node
        if len(self.listings) <= _FEW_NODES:
            roomy = (node for _, _, room, node in self._order if (room + size.test) & size.types == size.types)
            return next((node for node in roomy if claims.may_start_on(node, ask, now)), None)
        fitting = self._current_rooms().covering(size) & self.sets.allowed(ask.spec)
        while fitting and (listing := self._order.first(fitting)):
            if claims.may_start_on(listing[3], ask, now):
                return listing[3]
            fitting ^= 1 << self._slots[listing[3]]
        return None

    def selects_any(self, ask: Ask) -> bool:
        """Whether a listed node matches its selector."""
        return bool(self._listed & self.sets.selected(ask.spec))

    def best_to_reserve(self, ask: Ask) -> Node | None:
        """Of the listed nodes that suit the ask, the first of those with the lowest score."""
        size, found = ask.size, []
        left = self._listed & self.sets.suiting(ask) & ~self.sets.closing
        while left.bit_count() > _FEW_NODES:
            # Any one node rules out all that have at least as much to spare in every type.
            rooms = self._current_rooms()
            no_better, equal = self._compare(rooms, rooms.amounts[left.bit_length() - 1], size)
            if listing := self._order.first(left & equal):
                found.append(listing)
            left &= ~no_better
        found += (
            self.listings.values()
            if left == self._listed
            else map(self.listings.__getitem__, self.sets.slots.among(left))
        )
        if len(found) < 2:
            return found[0][3] if found else None
        scores = list(map(_scores(size.packed, self._lanes.guards).__getitem__, map(_room_of, found)))
        return min(compress(found, map(min(scores).__eq__, scores)))[3]

    def _compare(self, rooms: AmountIndex, room: int, size: Size) -> tuple[int, int]:
        """The nodes whose score is in every type at least that of `room`, and those in which it is the same."""
        no_better = equal = rooms.present
        for _, shift in self._lanes.by_name:
            free, wanted = room >> shift & LANE, size.packed >> shift & LANE
            if free <= wanted:
                equal &= ~rooms.above(shift, wanted)
            elif not wanted:
                no_better &= rooms.above(shift, 0)
            else:
                no_better &= rooms.above(shift, free - 1)
                equal &= ~rooms.above(shift, free)
        return no_better, equal & no_better

    def check(self) -> None:
        self._order.check("the nodes")
        listed = [node for node in self._state.nodes.values() if node.open and not node.holders]
        loads = {node: self._loads[node.capacity, node.used + node.occupied.packed] for node in listed}
        listings = [(loads[node], node.id, claims.room(self._lanes, node), node) for node in listed]
        check_same("the nodes", "listings", list(self._order), sorted(listings))
        rooms = {self._slots[node]: self._lanes.positive(room) for _, _, room, node in listings}
        check_same("the nodes", "rooms", self._current_rooms().amounts, rooms)


class _Scores(dict[int, float]):
    """By room, the share of it that one size would leave, summed over types exactly. The lowest is best."""

    def __init__(self, size: int, guards: int) -> None:
        self._size, self._guards = size, guards

    def __missing__(self, room: int) -> float:
        above, below, guarded = 0, 1, room + self._guards
        for shift in range(0, self._guards.bit_length(), LANE_BITS):
            free = (guarded >> shift & LANE) - GUARD
            if (left := free - (self._size >> shift & LANE)) > 0:
                above, below = above * free + left * below, below * free
        if len(self) >= _CACHED_MAX:
            self.clear()
        self[room] = score = above / below
        return score


_scores: Final = lru_cache(maxsize=_CACHED_MAX)(_Scores)
