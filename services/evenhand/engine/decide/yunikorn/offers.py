"""The room that preemption could make on each node at best, indexed so that few nodes need to be examined."""

from collections.abc import Iterator
from itertools import product
from typing import Final

from evenhand.engine.decide.yunikorn.attempt import cost
from evenhand.engine.decide.yunikorn.victims import VictimCache, ladder
from evenhand.engine.index.bitsets import AmountIndex
from evenhand.engine.index.matching import toggle
from evenhand.engine.index.yunikorn.classes import AskClass
from evenhand.engine.index.yunikorn.parking import NodeSource, Obstacle
from evenhand.engine.rules import claims
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.errors import BrokenInvariant
from evenhand.engine.state.packing import Size

_STEPS: Final = 8  # Nodes that need more victims than this are not told apart.


class PreemptionSource(NodeSource):
    """Its obstacles are those of classes. A node with a stale shield opens only those that outrank its holder."""

    __slots__ = ("_by_standing", "_cache", "stale_shields")

    def __init__(self, cache: VictimCache) -> None:
        super().__init__(cache.index.state.lanes, cache.index.widely_open)
        self.stale_shields: dict[Node, Ask] = {}
        self._cache = cache
        self._by_standing: dict[tuple[Queue, int], int] = {}  # The obstacles, by leaf and priority.

    def no_node(self, ask_class: AskClass) -> Obstacle:
        standing = ask_class.leaf, ask_class.sample.spec.priority
        obstacle = self.obstacle((standing, ask_class), ask_class.size.packed, ask_class.sample.spec)
        if not obstacle.candidates:
            toggle(self._by_standing, [standing], obstacle.slot)
        return obstacle

    def forget(self, obstacle: Obstacle) -> None:
        toggle(self._by_standing, [obstacle.key[0]], obstacle.slot)
        super().forget(obstacle)

    def _fitting(self, node: Node, room: int) -> int:
        allowed = -1
        if holder := self.stale_shields.get(node):
            allowed = 0
            for (leaf, priority), obstacles in self._by_standing.items():
                if self._cache.pair(leaf, holder.app.queue).outranks(priority, holder):
                    allowed |= obstacles
        return allowed and allowed & self.sizes.fitting(node, room)


class Offers:
    """Upper bounds that hold for all asks of some types. Preemptors that find no node wait for its `source`.

    Changed nodes only pile up in `unseen` until a preemptor waits or searches.
    """

    def __init__(self, cache: VictimCache, types: int) -> None:
        self._cache, self._index, self._types = cache, cache.index, types
        self._lanes = lanes = cache.index.state.lanes
        self.source = PreemptionSource(cache)
        self.unseen = dict.fromkeys(cache.index.state.nodes.values())
        self.searches = 0
        self.changes = 0  # How many times a node has changed.
        self.reach = AmountIndex(lanes)  # With all victims gone.
        self._by_count = [AmountIndex(lanes) for _ in range(_STEPS + 1)]  # With none gone, with one, and so on.
        self._willing = AmountIndex(lanes)  # With all gone that have not opted out.
        self._followers = AmountIndex(lanes)  # With all gone that are no originators.
        self._indexes = (self.reach, self._willing, self._followers, *self._by_count)
        self._slots: dict[Node, int] = {}
        self._log: list[int] = []  # The slots of the latest changes.

    def catch_up(self) -> None:
        for node in self.unseen:
            if (slot := self.update(node)) is not None:
                self._log.append(slot)
                self.changes += 1
                if self.source.obstacles:
                    self.source.offer(node, self.reach.amounts[slot])
        self.unseen.clear()
        if len(self._log) > 4 * len(self._slots) + 64:
            del self._log[: len(self._log) // 2]

    def changed_since(self, changes: int) -> int:
        """A mask with at least the nodes that have changed since `changes` was that."""
        if self.changes - changes > len(self._log):
            return -1
        mask = 0
        for slot in self._log[len(self._log) - (self.changes - changes) :]:
            mask |= 1 << slot
        return mask

    def update(self, node: Node) -> int | None:
        """Works out the node's offer, and returns its slot if it makes one."""
        self.source.stale_shields.pop(node, None)
        is_closed = not node.open or node.closes_at is not None or claims.firmly_shielded(node)
        if not is_closed and (holder := self._cache.shield(node)):
            is_closed = self._index.timers.settled < stale_at(holder)
            if not is_closed:
                self.source.stale_shields[node] = holder
        if is_closed:
            if (old := self._slots.pop(node, None)) is not None:
                for index in self._indexes:
                    index.discard(old)
                self.source.reduce(node, None)
            return None
        self._slots[node] = slot = self._index.nodes.sets.slots.of[node]
        for index, room in zip(self._indexes, self._rooms(node), strict=True):
            index.set(slot, room)
        return slot

    def _rooms(self, node: Node) -> list[int]:
        """For each of `_indexes`."""
        victims, room = self._cache.on(node), claims.total_room(self._lanes, node, soon=True)
        reach = willing = followers = room
        for victim in victims:
            reach += victim.size.packed
            willing += victim.size.packed * victim.spec.allow_preempt_self
            followers += victim.size.packed * (not victim.spec.originator)
        rooms = [reach, willing, followers, *ladder(room, victims, self._types, _STEPS)]
        if node.devices:
            rooms[3] = claims.room(self._lanes, node, soon=True)
        return list(map(self._lanes.positive, rooms)) if self._lanes.negative_types(room) else rooms

    def by_least_cost(self, size: Size, nodes: int) -> Iterator[tuple[int, int]]:
        """Splits a mask of nodes by the least that preempting there could cost, from the cheapest."""
        willing, followers = self._willing.covering(size), self._followers.covering(size)
        for opted_out, originator in product((False, True), repeat=2):
            left = nodes & (~willing if opted_out else willing) & (~followers if originator else followers)
            for count, index in enumerate(self._by_count):
                if enough := left and left & index.covering(size):
                    yield cost(opted_out, originator, count), enough
                    left ^= enough
            if left:
                yield cost(opted_out, originator, _STEPS + 1), left

    def check(self) -> None:
        """No offer may be less than a new one would be."""
        fresh = Offers(VictimCache(self._index), self._types)
        fresh.catch_up()
        for node, slot in fresh._slots.items():
            for kept, counted in zip(self._indexes, fresh._indexes, strict=True) if node not in self.unseen else ():
                if slot not in kept.amounts or self._lanes.negative_types(kept.amounts[slot] - counted.amounts[slot]):
                    raise BrokenInvariant(f"{node} offers a preemptor more than is recorded")
