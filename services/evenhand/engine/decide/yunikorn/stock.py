"""The allocations that could be victims, by node and by queue, kept until something changes there."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Final

from evenhand.engine.decide.yunikorn.laws import Condition
from evenhand.engine.decide.yunikorn.watches import Watches
from evenhand.engine.index.yunikorn.index import Index
from evenhand.engine.rules import claims
from evenhand.engine.rules.ages import of_age_at
from evenhand.engine.rules.laws import QueuePair, lanes_of
from evenhand.engine.rules.victims import immunity, surplus, victim_order
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.packing import Size

_RIVALRIES_MAX: Final = 100_000


class Offer:
    """What a node offers to asks that use certain types, if all of `victims` may be taken.

    `ladder[k]` is the most room that `k` victims could leave, type by type, and `reach` is its top.
    """

    __slots__ = ("followers", "ladder", "reach", "victims", "willing")

    def __init__(self, room: int, victims: list[Ask], types: int) -> None:
        self.victims = victims
        self.willing = self.followers = room  # the room without opted-out victims; without originators
        for victim in victims:
            if victim.spec.allow_preempt_self:
                self.willing += victim.size.packed
            if not victim.spec.originator:
                self.followers += victim.size.packed
        steps = [0] * len(victims)
        while types and victims:
            lane = lanes_of(types & -types)
            types &= types - 1
            for place, amount in enumerate(sorted([victim.size.packed & lane for victim in victims], reverse=True)):
                steps[place] += amount
        self.ladder = list(accumulate(steps, initial=room))
        self.reach = self.ladder[-1]

    def least_cost(self, size: Size) -> int | None:
        """No plan for the node costs less. None if there can be no plan."""
        test, types = size.test, size.types
        for count, room in enumerate(self.ladder):
            if (room + test) & types == types:
                return cost((self.willing + test) & types != types, (self.followers + test) & types != types, count)
        return None


def cost(opted_out: bool, originator: bool, count: int) -> int:
    """Orders plans: those without an opted-out victim first, then those without an originator, then by victims."""
    return opted_out << 29 | originator << 28 | count


class _NodeStock:
    """It leaves out the allocations that their own leaf cannot spare, for as long as `unspared` hold."""

    __slots__ = ("offers", "room", "unspared", "victims")

    def __init__(self, room: int) -> None:
        self.room = room
        self.victims: list[Ask] = []
        self.unspared: list[Condition] = []
        self.offers: dict[int | tuple[Queue, int, int], Offer] = {}


class Stock:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.watches = Watches[Node]()
        self._nodes: dict[Node, _NodeStock] = {}
        self._queues: dict[Queue, tuple[int, list[Ask]]] = {}
        self._rivalries: dict[tuple[Queue, Queue], QueuePair] = {}

    def rivalry(self, asking: Queue, giving: Queue) -> QueuePair:
        found = self._rivalries.get((asking, giving))
        if found is None:
            if len(self._rivalries) > _RIVALRIES_MAX:
                self._rivalries.clear()
            found = self._rivalries[asking, giving] = QueuePair(asking, giving)
        return found

    def takeable(self, victim: Ask) -> bool:
        protection = immunity(victim, self.index.timers.settled)
        if protection == "TOO_YOUNG":
            self.index.timers.wake(of_age_at(victim), self.index.touch, victim)
        return protection is None

    def candidates(self, ask: Ask, victims: Iterable[Ask]) -> Iterator[Ask]:
        """Those that the configuration alone does not rule out."""
        leaf = ask.app.queue
        return (
            v for v in victims if v.app.queue is not leaf and not self.rivalry(leaf, v.app.queue).protection(ask, v)
        )

    def _unspared(self, victim: Ask) -> Condition | None:
        """Why no ask can take it: its leaf would be below its guarantee in every guaranteed type that it holds."""
        leaf = victim.app.queue
        if named := leaf.guaranteed.types & victim.size.types:
            offset = self.index.state.lanes.guards - (victim.size.packed & lanes_of(named))
            if not (surplus(leaf) + offset) & named:
                return surplus, leaf, offset, named, 0
        return None

    def _on(self, node: Node) -> _NodeStock:
        stock = self._nodes.get(node)
        if stock is None:
            stock = self._nodes[node] = _NodeStock(claims.room(self.index.state.lanes, node, soon=True))
            for victim in filter(self.takeable, node.allocations.values()):
                if condition := self._unspared(victim):
                    stock.unspared.append(condition)
                    self.watches.add(condition, node)
                else:
                    stock.victims.append(victim)
            stock.victims.sort(key=victim_order)
        return stock

    def forget(self, node: Node) -> None:
        for condition in stock.unspared if (stock := self._nodes.pop(node, None)) else ():
            self.watches.discard(condition, node)

    def overstated(self, node: Node) -> bool:
        """Whether it lists a victim that can no longer be spared. That does no harm, but loosens bounds."""
        return any(map(self._unspared, self._on(node).victims))

    def common_offer(self, node: Node, types: int) -> Offer:
        """No ask of these types is offered more."""
        stock = self._on(node)
        return stock.offers.get(types) or stock.offers.setdefault(types, Offer(stock.room, stock.victims, types))

    def offer(self, node: Node, ask: Ask) -> Offer:
        stock, types = self._on(node), ask.size.types
        if ask.victims is not None and node is ask.reserved:
            return Offer(
                claims.room(self.index.state.lanes, node, ask, soon=True),
                list(self.candidates(ask, stock.victims)),
                types,
            )
        key = ask.app.queue, ask.spec.priority, types
        found = stock.offers.get(key)
        if found is None:
            victims = list(self.candidates(ask, stock.victims))
            everyone = len(victims) == len(stock.victims)
            found = stock.offers[key] = (
                self.common_offer(node, types) if everyone else Offer(stock.room, victims, types)
            )
        return found

    def beneath(self, queue: Queue) -> list[Ask]:
        """In victim order, takeable or not. Preemptions come in bursts, during which nothing starts or ends."""
        turnover, allocations = self._queues.get(queue, (-1, []))
        if turnover != self.index.turnover:
            self._queues = {q: kept for q, kept in self._queues.items() if kept[0] == self.index.turnover}
            allocations = sorted(queue.allocations(), key=victim_order)
            self._queues[queue] = self.index.turnover, allocations
        return allocations
