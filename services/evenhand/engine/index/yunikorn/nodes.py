"""The *listed* nodes, which take work and are not reserved, in node order, and the searches among them."""

from collections.abc import Hashable
from typing import Final, TypeAlias

from evenhand.engine.index.bitsets import AmountIndex, MaskedList
from evenhand.engine.index.matching import NodeSets
from evenhand.engine.index.yunikorn.parking import NodeSource, Obstacle, Source
from evenhand.engine.rules import claims
from evenhand.engine.rules.order import LoadScale, load_scale
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE, Lanes, Size

Listing: TypeAlias = tuple[float, str, int, Node]  # The load (negated for bin packing), the ID, the room and the node.

_CACHED_MAX: Final = 4096
_FEW_NODES: Final = 12  # So many are scored one by one.


class ReservationSource(Source):
    """To reserve, an ask needs both a listed node that suits it and room in the cluster as a whole.

    They make one source because they take turns to be lacking, and candidates would wander from one to the other.
    """

    __slots__ = ("_doubts", "_listings", "_suited")

    def __init__(self, lanes: Lanes, widely_open: dict[Source, None], listings: dict[Node, Listing]) -> None:
        super().__init__(lanes, widely_open)
        self._listings = listings
        self._suited = 0  # The obstacles that some listed node may suit.
        self._doubts = 0

    def lack(self, shape: Hashable, ask: Ask, of_nodes: bool) -> Obstacle:
        obstacle = self.obstacle(shape, ask.size.packed, ask.spec)
        if not of_nodes:
            self._suited |= 1 << obstacle.slot
        elif self._suited >> obstacle.slot & 1:
            self._suited ^= 1 << obstacle.slot
            self.doubt(4)  # A try costs about as much as a look at four nodes.
        return obstacle

    def forget(self, obstacle: Obstacle) -> None:
        self._suited &= ~(1 << obstacle.slot)
        super().forget(obstacle)

    def offer(self, node: Node) -> None:
        if self.obstacles and node.closes_at is None:
            self._suited |= self.sizes.fitting(node, node.capacity.packed)

    def doubt(self, weight: int) -> None:
        """Looks at all listed nodes again once the signs of too much being open have cost as much as that does."""
        self._doubts += weight
        if self._suited and self._doubts >= len(self._listings):
            suited = self._doubts = 0
            for node in self._listings:
                suited |= self.sizes.fitting(node, node.capacity.packed)
            self._suited &= suited
            self.narrow(suited)

    def relieve(self, cluster_room: int) -> None:
        if self._suited:
            self.open_only(self._suited & self.sizes.within(cluster_room))


class NodeOrder:
    """Its owner calls `relist` after any change to a node."""

    def __init__(self, state: State, widely_open: dict[Source, None]) -> None:
        self.sets = NodeSets(state.lanes)
        self.listings: dict[Node, Listing] = {}
        self.room = NodeSource(state.lanes, widely_open)
        self.reservable = ReservationSource(state.lanes, widely_open, self.listings)
        self._state, self._lanes, self._slots = state, state.lanes, self.sets.slots.of
        self._order = MaskedList[Listing]()
        self._rooms = AmountIndex(state.lanes)
        self._changed_rooms: dict[Node, None] = {}  # The first node mostly fits, and then `_rooms` is not needed.
        self._scales: dict[int, LoadScale] = {}  # By capacity.

    def unlist(self, node: Node) -> None:
        if listing := self.listings.pop(node, None):
            self._order.remove(listing)
            self._rooms.discard(self._slots[node])
            self._changed_rooms.pop(node, None)
            self.room.reduce(node, None)
            self.reservable.doubt(1)

    def relist(self, node: Node) -> None:
        if node.holders or not node.open:
            self.unlist(node)
            return
        room, old = claims.room(self._lanes, node), self.listings.get(node)
        if old:
            self._order.remove(old)
        else:
            self.reservable.offer(node)
        self.listings[node] = listing = (self._load(node), node.id, room, node)
        self._order.add(listing, self._slots[node])
        self._changed_rooms[node] = None
        if self.room.obstacles:
            if old is None or self._lanes.negative_types(old[2] - room):
                self.room.offer(node, room)
            else:
                self.room.reduce(node, room)

    def _load(self, node: Node) -> float:
        settings, scale = self._state.settings, self._scales.get(node.capacity.packed)
        if scale is None:
            if len(self._scales) > _CACHED_MAX:
                self._scales.clear()
            scale = self._scales[node.capacity.packed] = load_scale(node.capacity, settings.weights)
        load = scale.load(node.used + node.occupied.packed)
        return -load if settings.binpacking else load

    def _current_rooms(self) -> AmountIndex:
        for node in self._changed_rooms:
            self._rooms.set(self._slots[node], self._lanes.positive(self.listings[node][2]))
        self._changed_rooms.clear()
        return self._rooms

    def first_fit(self, ask: Ask) -> Node | None:
        """The first listed node that suits the ask and has the room for it."""
        if not self.listings:
            return None
        size, now = ask.size, self._state.now
        _, _, room, node = self._order.blocks[0].items[0]
        if (room + size.test) & size.types == size.types and claims.may_start_on(node, ask, now):
            return node
        fitting = self._current_rooms().covering(size) & self.sets.allowed(ask.spec)
        while fitting and (listing := self._order.first(fitting)):
            if claims.may_start_on(listing[3], ask, now):
                return listing[3]
            fitting ^= 1 << self._slots[listing[3]]
        return None

    def best_to_reserve(self, ask: Ask) -> Node | None:
        """Of the listed nodes that suit the ask, the first of those with the lowest score."""
        rooms = self._current_rooms()
        left, found = rooms.present & self.sets.suiting(ask) & ~self.sets.closing, []
        while left.bit_count() > _FEW_NODES:
            # Any one node rules out all that have at least as much to spare in every type.
            no_better, equal = self._compare(rooms, rooms.amounts[left.bit_length() - 1], ask.size)
            if listing := self._order.first(left & equal):
                found.append(listing)
            left &= ~no_better
        found += [self.listings[node] for node in self.sets.slots.among(left)]
        return min((self._score(listing, ask.size), listing) for listing in found)[1][3] if found else None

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

    def _score(self, listing: Listing, size: Size) -> float:
        """The share of the node's room that the ask would leave, summed over types as one exact fraction."""
        room = self._lanes.positive(listing[2])
        above, below = 0, 1
        for shift, _ in listing[3].capacity.parts:
            free = room >> shift & LANE
            if (left := free - (size.packed >> shift & LANE)) > 0:
                above, below = above * free + left * below, below * free
        return above / below

    def check(self) -> None:
        self._order.check("the nodes")
        listed = [node for node in self._state.nodes.values() if node.open and not node.holders]
        listings = [(self._load(node), node.id, claims.room(self._lanes, node), node) for node in listed]
        check_same("the nodes", "listings", list(self._order), sorted(listings))
        rooms = {self._slots[node]: self._lanes.positive(room) for _, _, room, node in listings}
        check_same("the nodes", "rooms", self._current_rooms().amounts, rooms)
