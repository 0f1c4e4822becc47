"""The allocations that could be victims, by node and by queue, kept until something changes there."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Final

from evenhand.engine.decide.yunikorn.conditions import Condition, Trace, Watches
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.rules import laws
from evenhand.engine.rules.ages import of_age_at
from evenhand.engine.rules.victims import immunity, surplus, victim_order
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.errors import BrokenInvariant, check_same
from evenhand.engine.state.packing import Size
from evenhand.model.limits import QUEUES_MAX

HIGHEST: Final = 1 << 40  # Above any sum of a priority and the offsets on a path.
_PAIRS_MAX: Final = 100_000


def ladder(room: int, victims: list[Ask], types: int, steps: int) -> list[int]:
    """The most room that none, one, two and so on of the victims could leave, in each of the types by itself."""
    gains = [0] * steps
    while types and victims:
        lane = laws.lanes_of(types & -types)
        types &= types - 1
        for step, amount in enumerate(sorted([victim.size.packed & lane for victim in victims], reverse=True)[:steps]):
            gains[step] += amount
    return list(accumulate(gains, initial=room))


def _offset(leaf: Queue) -> int | None:
    """The sum of the priority offsets on its path. It is None behind a priority fence."""
    fenced = any(queue.policy.priority_fence for queue in leaf.lineage[:-1])
    return None if fenced else sum([queue.policy.priority_offset for queue in leaf.lineage])


class VictimCache:
    """Its owner calls `forget_victims` when a node's work changes, and `forget` when its condition is upset."""

    def __init__(self, index: YuniKornIndex) -> None:
        self.index = index
        self.watches = Watches[Node]()
        self._on_node: dict[Node, list[Ask]] = {}
        self._conditions: dict[Node, list[Condition]] = {}  # Those that `_on_node` rests on.
        self._shields: dict[Node, tuple[Ask, Size, Trace]] = {}
        self._beneath: dict[Queue, list[Ask]] = {}
        self._beneath_at = 0  # The index's turnover.
        self._pairs: dict[tuple[Queue, Queue], laws.QueuePair] = {}
        self._offset, self._keeper = lru_cache(QUEUES_MAX)(_offset), lru_cache(QUEUES_MAX)(self._find_keeper)

    def pair(self, asking: Queue, giving: Queue) -> laws.QueuePair:
        found = self._pairs.get((asking, giving))
        if found is None:
            if len(self._pairs) > _PAIRS_MAX:
                self._pairs.clear()
            found = self._pairs[asking, giving] = laws.QueuePair(asking, giving)
        return found

    def height(self, leaf: Queue, priority: int, if_fenced: int) -> int:
        """An ask never takes work that is higher. Behind a priority fence that depends on both leaves."""
        offset = self._offset(leaf)
        return if_fenced if offset is None else HIGHEST // 2 + offset + priority

    def lowest(self, victims: list[Ask]) -> int:
        """The least of their heights."""
        return min([self.height(each.app.queue, each.spec.priority, 0) for each in victims], default=0)

    def takeable(self, allocation: Ask) -> bool:
        """One that is too young will make its node and its queue count as changed when it comes of age."""
        protection = immunity(allocation, self.index.timers.settled)
        if protection == "TOO_YOUNG":
            self.index.timers.wake(of_age_at(allocation), self.index.touch, allocation)
        return protection is None

    def candidates(self, ask: Ask, allocations: Iterable[Ask]) -> Iterator[Ask]:
        """Those that the configuration alone does not protect from the ask."""
        leaf = ask.app.queue
        return (each for each in allocations if not self.pair(leaf, each.app.queue).protection(ask, each))

    def on(self, node: Node) -> list[Ask]:
        """The allocations on the node that some ask might take, in victim order."""
        victims = self._on_node.get(node)
        if victims is None:
            victims = self._on_node[node] = []
            by_keeper: dict[Queue, list[Ask]] = {}
            for allocation in node.allocations.values():
                if (leaf := allocation.app.queue).policy.preemption != "disabled":
                    by_keeper.setdefault(self._keeper(leaf), []).append(allocation)
            conditions = self._conditions[node] = []
            for keeper, allocations in by_keeper.items():
                if spare := self._dispensable(keeper, allocations, conditions):
                    victims += filter(self.takeable, spare)
            for condition in conditions:
                self.watches.add(condition, node)
            victims.sort(key=victim_order)
        return victims

    def lists(self, node: Node) -> bool:
        """Whether its victims are known, and so their conditions watched."""
        return node in self._on_node

    def _find_keeper(self, leaf: Queue) -> Queue:
        """The queue whose guarantee shields the leaf's work from every ask: a sealed one above it, or else itself."""
        nearest = next((queue for queue in leaf.lineage if queue.guaranteed.types), leaf)
        return nearest if self.index.is_sealed(nearest) else leaf

    def _dispensable(self, keeper: Queue, allocations: list[Ask], conditions: list[Condition]) -> list[Ask]:
        """Leaves out those that their keeper cannot spare for any ask, and adds the conditions for that."""
        if not (types := keeper.guaranteed.types):
            return allocations
        guards = self.index.state.lanes.guards
        if laws.read(laws.deficit, keeper, guards, types) == types:  # One condition then speaks for them all.
            conditions.append(Condition(laws.deficit, keeper, guards, types, types))
            return [allocation for allocation in allocations if not allocation.size.types & types]
        spare = []
        for allocation in allocations:
            if condition := self._indispensable(allocation):
                conditions.append(condition)
            else:
                spare.append(allocation)
        return spare

    def _indispensable(self, allocation: Ask) -> Condition | None:
        """Why no ask can take it: its keeper would be below its guarantee in every guaranteed type that it holds."""
        keeper = self._keeper(allocation.app.queue)
        if named := keeper.guaranteed.types & allocation.size.types:
            offset = self.index.state.lanes.guards - (allocation.size.packed & laws.lanes_of(named))
            if not laws.read(surplus, keeper, offset, named):
                return Condition(surplus, keeper, offset, named, 0)
        return None

    def overstates(self, node: Node) -> bool:
        """Whether it lists a victim that can no longer be spared. That does no harm, but loosens bounds."""
        return any(map(self._indispensable, self.on(node)))

    def is_entitled(self, holder: Ask, trace: Trace) -> bool:
        """Whether its guarantees cover an ask without any victims."""
        guarantees = self.index.class_of(holder).guarantees
        left = self.index.caps.guarantee_left
        return bool(guarantees) and not laws.exceeded(holder, guarantees, left, (), trace.probe)

    def shield(self, node: Node) -> Ask | None:
        """The ask whose ordinary reservation keeps preemptors off the node. It does so until `forget`."""
        holder = node.holders[0] if node.holders else None
        if known := self._shields.get(node):
            if known[0] is holder and known[1] is holder.size:
                return holder
            self._forget_shield(node)
        if holder is None or not self.is_entitled(holder, trace := Trace()):
            return None
        self._shields[node] = holder, holder.size, trace
        for condition in trace:
            self.watches.add(condition, node)
        return holder

    def refresh(self, node: Node) -> None:
        """The victims are listed again at once, since a holder may sleep until one of their conditions is upset."""
        self.forget(node)
        if node.holders:
            self.on(node)

    def forget(self, node: Node) -> None:
        self.forget_victims(node)
        if node in self._shields:
            self._forget_shield(node)

    def forget_victims(self, node: Node) -> None:
        if self._on_node.pop(node, None) is not None:
            for condition in self._conditions.pop(node):
                self.watches.discard(condition, node)

    def _forget_shield(self, node: Node) -> None:
        """A shield's conditions are on a gauge of their own, so none of them is also a victim's."""
        for condition in self._shields.pop(node)[2]:
            self.watches.discard(condition, node)

    def beneath(self, queue: Queue) -> list[Ask]:
        """In victim order, takeable or not. Preemptions come in bursts, during which nothing starts or ends."""
        if self._beneath_at != self.index.turnover:
            self._beneath, self._beneath_at = {}, self.index.turnover
        if queue not in self._beneath:
            self._beneath[queue] = sorted(queue.allocations(), key=victim_order)
        return self._beneath[queue]

    def check(self) -> None:
        fresh = VictimCache(self.index)
        for node, victims in self._on_node.items():
            check_same(node, "victims", [each for each in victims if not self._indispensable(each)], fresh.on(node))
        for node, conditions in [*self._conditions.items(), *((node, own[2]) for node, own in self._shields.items())]:
            if not all(each.holds() and node in self.watches.watchers(each) for each in conditions):
                raise BrokenInvariant(f"what is kept of {node} rests on a condition that is upset or not watched")
        if self._beneath_at == self.index.turnover:
            for queue, allocations in self._beneath.items():
                check_same(queue, "allocations", allocations, fresh.beneath(queue))
