"""The room that preemption could make on each node at best, indexed so that few nodes need to be examined."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Final

import msgspec

from evenhand.engine.decide.yunikorn.attempt import cost
from evenhand.engine.decide.yunikorn.victims import HIGHEST, VictimCache, ladder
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
_MISLED_MAX: Final = 32
_WORTH_MEASURING: Final = 8  # The obstacles of one standing.


class Standing(msgspec.Struct, frozen=True):
    """All that decides which of two asks outranks the other."""

    leaf: Queue
    priority: int


class PreemptionSource(NodeSource):
    """Its obstacles are those of classes. A node with a stale shield opens only those that outrank its holder.

    An offer counts the victims of any ask. Where that has opened an obstacle in vain, later offers are measured anew
    for all obstacles of its standing.
    """

    __slots__ = ("_by_standing", "_cache", "_depths", "_misled", "_outranking", "stale_shields", "victims")

    def __init__(self, cache: VictimCache) -> None:
        super().__init__(cache.index.state.lanes, cache.index.widely_open)
        self.stale_shields: dict[Node, Standing] = {}
        self.victims: dict[Node, list[Ask]] = {}  # Those of each node's last offer.
        self._cache = cache
        self._depths = AmountIndex(cache.index.state.lanes)  # How far below `HIGHEST` each obstacle's ask is.
        self._misled: dict[Standing, Ask] = {}  # With an ask of each.
        self._by_standing: dict[Standing, int] = {}  # The obstacles.
        self._outranking: dict[Standing, int] = {}  # By the standing of a holder.

    def no_node(self, ask_class: AskClass) -> Obstacle:
        standing = Standing(ask_class.leaf, ask_class.sample.spec.priority)
        obstacle = self.obstacle((standing, ask_class), ask_class.size.packed, ask_class.sample.spec)
        if not obstacle.candidates:
            toggle(self._by_standing, [standing], obstacle.slot)
            self._depths.set(obstacle.slot, HIGHEST - self._cache.height(standing.leaf, standing.priority, HIGHEST))
            self._outranking.clear()
        elif len(self._misled) < _MISLED_MAX and self._by_standing[standing].bit_count() >= _WORTH_MEASURING:
            self._misled[standing] = ask_class.sample
        return obstacle

    def forget(self, obstacle: Obstacle) -> None:
        toggle(self._by_standing, [obstacle.key[0]], obstacle.slot)
        self._outranking.clear()
        if self._misled and obstacle.key[0] not in self._by_standing:
            self._misled.pop(obstacle.key[0], None)
        super().forget(obstacle)

    def outranking(self, node: Node) -> int:
        """The obstacles that no stale shield keeps off the node."""
        if (holder := self.stale_shields.get(node)) is None:
            return -1
        if (found := self._outranking.get(holder)) is None:
            found = 0
            for asking, obstacles in self._by_standing.items():
                if self._cache.pair(asking.leaf, holder.leaf).outranks(asking.priority, holder.priority):
                    found |= obstacles
            self._outranking[holder] = found
        return found

    def _fitting(self, node: Node, room: int) -> int:
        allowed = self.outranking(node)
        found = allowed and allowed & self.sizes.fitting(node, room)
        if not (found and (victims := self.victims[node])):
            return found
        if outranked := found & self._depths.above(0, HIGHEST - self._cache.lowest(victims)):
            found ^= outranked & self.sizes.beyond(room - sum([victim.size.packed for victim in victims]))
        for standing, ask in self._misled.items():
            if alike := found & ~outranked & self._by_standing[standing]:
                left = room
                for victim in victims:
                    if self._cache.pair(standing.leaf, victim.app.queue).protection(ask, victim):
                        left -= victim.size.packed
                if left != room:
                    found ^= alike & self.sizes.beyond(left)
        return found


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
        self._reach = AmountIndex(lanes)  # With all victims gone.
        self._unmeasured = 0  # The nodes that are left out of that, while nobody who waits may preempt there.
        self._by_count = [AmountIndex(lanes) for _ in range(_STEPS + 1)]  # With none gone, with one, and so on.
        self._willing = AmountIndex(lanes)  # With all gone that have not opted out.
        self._followers = AmountIndex(lanes)  # With all gone that are no originators.
        self._ranking = (self._willing, self._followers, *self._by_count)
        self._lowest = AmountIndex(lanes)  # The height of the lowest victim, in the first lane.
        self._unranked = 0  # Those catch up only when there is a node to choose.
        self._stale_shields: dict[Standing, int] = {}  # The nodes, by the standing of the holder.
        self._slots: dict[Node, int] = {}
        self._log: list[int] = []  # The slots of the latest changes.

    @property
    def present(self) -> int:
        """The nodes that make an offer."""
        return self._reach.present | self._unmeasured

    def covering(self, size: Size) -> int:
        return self._reach.covering(size) | self._unmeasured

    def catch_up(self) -> None:
        self._see(self.unseen)
        self.unseen.clear()

    def catch_up_with(self, count: int) -> None:
        """Sees and ranks so many of the nodes."""
        nodes = [self.unseen.popitem()[0] for _ in range(count)]
        self._see(nodes)
        for node in nodes:
            if node in self._slots:
                self._rank(node)
                self._unranked &= ~(1 << self._slots[node])

    def _see(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if (slot := self.update(node)) is not None:
                self._log.append(slot)
                self.changes += 1
                if self.source.obstacles and slot in self._reach.amounts:
                    self.source.offer(node, self._reach.amounts[slot])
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
        """Works out the node's reach, and returns its slot if it makes an offer."""
        is_closed = not node.open or node.closes_at is not None or (node.holders and claims.firmly_shielded(node))
        holder = None if is_closed else self._cache.shield(node)
        if is_closed or (holder and self._index.timers.settled < stale_at(holder)):
            if node in self._slots:
                self._withdraw(node)
            return None
        self._slots[node] = slot = self._index.nodes.sets.slots.of[node]
        self._unranked |= 1 << slot
        if holder or node in self.source.stale_shields:
            self._set_shield(node, slot, Standing(holder.app.queue, holder.spec.priority) if holder else None)
        if holder and not self.source.outranking(node):
            self._unmeasured |= 1 << slot
            self._reach.discard(slot)
            self.source.reduce(node, None)
            return slot
        reach = claims.total_room(self._lanes, node, soon=True)
        self.source.victims[node] = victims = self._cache.on(node)
        for victim in victims:
            reach += victim.size.packed
        self._unmeasured &= ~(1 << slot)
        self._reach.set(slot, reach := self._lanes.positive(reach))
        if node in self.source.fresh:
            self.source.fresh[node] = reach
        return slot

    def _withdraw(self, node: Node) -> None:
        slot = self._slots.pop(node)
        self._set_shield(node, slot, None)
        self.source.victims.pop(node, None)
        self._reach.discard(slot)
        self._unranked &= ~(1 << slot)
        self._unmeasured &= ~(1 << slot)
        self.source.reduce(node, None)

    def _set_shield(self, node: Node, slot: int, standing: Standing | None) -> None:
        if (before := self.source.stale_shields.pop(node, None)) != standing:
            toggle(self._stale_shields, filter(None, (before, standing)), slot)
        if standing:
            self.source.stale_shields[node] = standing

    def shielded_from(self, ask: Ask) -> int:
        """The nodes that have a stale shield whose holder the ask does not outrank."""
        found = 0
        for holder, nodes in self._stale_shields.items():
            if not self._cache.pair(ask.app.queue, holder.leaf).outranks(ask.spec.priority, holder.priority):
                found |= nodes
        return found

    def _rank(self, node: Node) -> None:
        for index, room in zip(self._ranking, self._rooms(node), strict=True):
            index.set(self._slots[node], room)
        self._lowest.set(self._slots[node], self._cache.lowest(self._cache.on(node)))

    def _rooms(self, node: Node) -> list[int]:
        """For each of `_ranking`."""
        victims, room = self._cache.on(node), claims.total_room(self._lanes, node, soon=True)
        willing = followers = room
        for victim in victims:
            willing += victim.size.packed * victim.spec.allow_preempt_self
            followers += victim.size.packed * (not victim.spec.originator)
        rooms = [willing, followers, *ladder(room, victims, self._types, _STEPS)]
        if node.devices:
            rooms[2] = claims.room(self._lanes, node, soon=True)
        return list(map(self._lanes.positive, rooms)) if self._lanes.negative_types(room) else rooms

    def by_least_cost(self, ask: Ask, nodes: int) -> Iterator[tuple[int, int]]:
        """Splits a mask of nodes by the least that preempting there could cost, from the cheapest."""
        for node in self._index.nodes.sets.slots.among(self._unranked & nodes):
            self._rank(node)
        self._unranked &= ~nodes
        size, height = ask.size, self._cache.height(ask.app.queue, ask.spec.priority, HIGHEST)
        if too_high := nodes & self._lowest.above(0, height):
            nodes ^= too_high & ~self._by_count[0].covering(size)
        if not nodes:
            return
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
            fresh._rank(node)
            ranking = () if self._unranked >> slot & 1 else zip(self._ranking, fresh._ranking, strict=True)
            reach = () if node in fresh.source.stale_shields else [(self._reach, fresh._reach)]
            for kept, counted in () if node in self.unseen else (*reach, *ranking):
                if slot not in kept.amounts or self._lanes.negative_types(kept.amounts[slot] - counted.amounts[slot]):
                    raise BrokenInvariant(f"{node} offers a preemptor more than is recorded")
