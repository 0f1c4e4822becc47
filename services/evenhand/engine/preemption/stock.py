"""The allocations that could be victims, by node and by queue, kept until something changes there."""

from collections.abc import Callable
from typing import Final

from evenhand.engine.entities import Ask, Node, Queue
from evenhand.engine.index import Index
from evenhand.engine.preemption.laws import Rivalry, of_age_at, victim_order

_RIVALRIES_MAX: Final = 100_000


class NodeStock:
    """`reach` is the room that the node would have if all of `victims` went."""

    __slots__ = ("by_leaf", "reach", "room", "victims")

    def __init__(self, room: int, victims: list[Ask]) -> None:
        self.room = self.reach = room
        self.victims = victims
        self.by_leaf: dict[Queue, int] = {}
        for victim in victims:
            self.reach += victim.size.packed
            self.by_leaf[victim.app.queue] = self.by_leaf.get(victim.app.queue, 0) + victim.size.packed


class Stock:
    def __init__(self, index: Index, look_again: Callable[[Ask, int], None]) -> None:
        self.index = index
        self.nodes: dict[Node, NodeStock] = {}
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

    def on(self, node: Node) -> NodeStock:
        stock = self.nodes.get(node)
        if stock is None:
            victims = sorted(filter(self.takeable, node.allocations.values()), key=victim_order)
            stock = self.nodes[node] = NodeStock(self.index.room_soon(node), victims)
        return stock

    def beneath(self, queue: Queue) -> list[Ask]:
        """In victim order, takeable or not. Preemptions come in bursts, during which nothing starts or ends."""
        turnover, allocations = self._queues.get(queue, (-1, []))
        if turnover != self.index.turnover:
            self._queues = {q: kept for q, kept in self._queues.items() if kept[0] == self.index.turnover}
            allocations = sorted(queue.allocations(), key=victim_order)
            self._queues[queue] = self.index.turnover, allocations
        return allocations
