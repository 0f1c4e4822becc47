"""The allocations that could be victims, by node and by queue, kept until something changes there."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Final

from evenhand.engine.entities import Ask, Node, Queue
from evenhand.engine.index import Index
from evenhand.engine.packing import LANE, Size
from evenhand.engine.preemption.laws import Rivalry, of_age_at, victim_order

_RIVALRIES_MAX: Final = 100_000


class Offer:
    """What a node offers to the asks of one leaf and priority that use the same types, whatever the queues' usage.

    `ladder[k]` is the most room that `k` victims could leave, type by type, and `reach` is its top.
    """

    __slots__ = ("followers", "ladder", "reach", "victims", "willing")

    def __init__(self, room: int, victims: list[Ask], size: Size) -> None:
        self.victims = victims
        self.willing = self.followers = room  # the room without opted-out victims; without originators
        for victim in victims:
            if victim.spec.allow_preempt_self:
                self.willing += victim.size.packed
            if not victim.spec.originator:
                self.followers += victim.size.packed
        steps = [0] * len(victims)
        for shift, _ in size.parts if victims else ():
            lane = LANE << shift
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


class Stock:
    def __init__(self, index: Index, look_again: Callable[[Ask, int], None]) -> None:
        self.index = index
        self.nodes: dict[Node, dict[tuple[Queue, int, int], Offer]] = {}
        self._look_again = look_again
        self._queues: dict[Queue, tuple[int, list[Ask]]] = {}
        self._rivalries: dict[tuple[Queue, Queue], Rivalry] = {}

    def rivalry(self, asking: Queue, giving: Queue) -> Rivalry:
        found = self._rivalries.get((asking, giving))
        if found is None:
            if len(self._rivalries) > _RIVALRIES_MAX:
                self._rivalries.clear()
            found = self._rivalries[asking, giving] = Rivalry(asking, giving)
        return found

    def takeable(self, victim: Ask) -> bool:
        if victim.ending or victim.spec.required_node is not None:
            return False
        if victim.app.queue.policy.min_runtime and of_age_at(victim) > self.index.state.now:
            self._look_again(victim, of_age_at(victim))
            return False
        return True

    def candidates(self, ask: Ask, victims: Iterable[Ask]) -> Iterator[Ask]:
        """Those that the configuration alone does not rule out."""
        leaf = ask.app.queue
        return (v for v in victims if v.app.queue is not leaf and self.rivalry(leaf, v.app.queue).admits(ask, v))

    def offer(self, node: Node, ask: Ask) -> Offer:
        if ask.victims is not None and node is ask.reserved:
            return self._make_offer(node, ask, self.index.room_soon(node, ask))
        offers, key = self.nodes.setdefault(node, {}), (ask.app.queue, ask.spec.priority, ask.size.types)
        found = offers.get(key)
        if found is None:
            found = offers[key] = self._make_offer(node, ask, self.index.room_soon(node))
        return found

    def _make_offer(self, node: Node, ask: Ask, room: int) -> Offer:
        victims = filter(self.takeable, self.candidates(ask, node.allocations.values()))
        return Offer(room, sorted(victims, key=victim_order), ask.size)

    def beneath(self, queue: Queue) -> list[Ask]:
        """In victim order, takeable or not. Preemptions come in bursts, during which nothing starts or ends."""
        turnover, allocations = self._queues.get(queue, (-1, []))
        if turnover != self.index.turnover:
            self._queues = {q: kept for q, kept in self._queues.items() if kept[0] == self.index.turnover}
            allocations = sorted(queue.allocations(), key=victim_order)
            self._queues[queue] = self.index.turnover, allocations
        return allocations
