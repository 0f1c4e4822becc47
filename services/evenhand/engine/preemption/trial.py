"""One ask's try at preempting, on the state as it stands: which victims would make room on a given node."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from evenhand.engine.entities import Ask, Node, Queue
from evenhand.engine.index.groups import STALE_AFTER, Group
from evenhand.engine.packing import LANE, Size
from evenhand.engine.preemption import laws
from evenhand.engine.preemption.laws import Condition, Probe
from evenhand.engine.preemption.stock import Stock

Cost: TypeAlias = tuple[bool, bool, int, str]  # an opted-out victim, an originator, how many, the node's ID
Bound: TypeAlias = tuple[int, int]  # room, and the types in which it binds


class Plan(NamedTuple):
    cost: Cost
    node: Node
    victims: list[Ask]


def take_victims(
    size: Size,
    node: Node,
    room: int,
    on_node: Iterable[Ask],
    allowed: Callable[[Ask, list[Ask]], bool],
    maxima: Iterable[Bound] = (),
    anywhere: Callable[[], Iterable[Ask]] = tuple,
) -> list[Ask] | None:
    """Takes victims in order until `size` fits the node, then each maximum, and spares those not needed after all.

    Every candidate lies beneath every one of `maxima`.
    """
    taken: list[Ask] = []
    freed = 0
    for place, (start, types) in enumerate([(room, size.types), *maxima]):
        short = size.short_in(start + freed) & types
        for victim in () if not short else anywhere() if place else on_node:
            if short & victim.size.types and victim not in taken and allowed(victim, taken):
                taken.append(victim)
                freed += victim.size.packed
                if not (short := size.short_in(start + freed) & types):
                    break
        if short:
            return None
    room += sum([victim.size.packed for victim in taken if victim.node is node])
    for victim in taken[::-1]:
        packed = victim.size.packed
        without = room - packed if victim.node is node else room
        if not size.short_in(without) and not any(size.short_in(start + freed - packed) & t for start, t in maxima):
            taken.remove(victim)
            room, freed = without, freed - packed
    return taken


def firmly_shielded(node: Node, ask: Ask | None = None) -> bool:
    """By another ask's claim or required-node reservation."""
    for holder in node.holders:
        if holder is not ask and (holder.victims is not None or holder.spec.required_node is not None):
            return True
    return False


def entitled(stock: Stock, group: Group, trace: dict[Probe, int], relief: int = 0, gone: Iterable[Ask] = ()) -> bool:
    """The gate: the guarantees on the group's path cover one more of its asks, once `gone` is gone."""
    for queue, types in group.promises:
        freed = sum([victim.size.packed for victim in gone if queue in victim.app.queue.lineage])
        probe = laws.covers, queue, group.size.test + relief + freed, types
        trace[probe] = answer = laws.ask_probe(stock.index.state.lanes, probe)
        if not answer:
            return False
    return bool(group.promises)


class Trial:
    """`trace` holds the probes asked since `restart`."""

    def __init__(self, stock: Stock, ask: Ask, group: Group) -> None:
        self.ask, self.group = ask, group
        self.trace: dict[Probe, int] = {}
        self._stock, self._state = stock, stock.index.state
        self._own_claim = ask.size.packed if ask.victims is not None else 0
        self.maxima: list[Bound] = []  # those that the ask does not fit, from the leaf up
        self.scope: Queue | None = None  # the first of those
        self._lacking = 0
        for cap in group.caps:
            if cap.code == "QUEUE_MAX":
                room = cap.room_soon() + (cap.claims[ask][1] if self._own_claim else 0)
                self.trace[laws.maximum_lacks, cap.queue, ask.size] = short = ask.size.short_in(room) & cap.types
                if short:
                    self.maxima.append((room, cap.types))
                    self.scope = self.scope or cap.queue
                    self._lacking |= short
        self._premises = self.trace
        self._depth = len(self.scope.lineage) if self.scope else 0
        self._roomy: tuple[list[Ask] | None, dict[Probe, int]] | None = None
        self.restart()

    def restart(self) -> None:
        self.trace = dict(self._premises)

    def conditions(self) -> list[Condition]:
        return list(self.trace.items())

    def _probe(self, *probe: object) -> int:
        answer = self.trace.get(probe)
        if answer is None:
            answer = self.trace[probe] = laws.ask_probe(self._state.lanes, probe)
        return answer

    def entitled(self, gone: Iterable[Ask] = ()) -> bool:
        return entitled(self._stock, self.group, self.trace, self._own_claim, gone)

    def shielded(self, node: Node) -> bool:
        """By an ordinary reservation. The node is not firmly shielded."""
        for holder in node.holders:
            if holder is not self.ask and holder.group:
                if self._state.now >= holder.reserved_at + STALE_AFTER:
                    rivalry = self._stock.rivalry(self.group.leaf, holder.app.queue)
                    if rivalry.giving.rank(holder) < rivalry.asking.rank(self.ask):
                        return False
                return entitled(self._stock, holder.group, self.trace)
        return False

    def candidates(self, victims: Iterable[Ask]) -> Iterator[Ask]:
        """Those that the configuration alone does not rule out."""
        ask, leaf, rivalry = self.ask, self.group.leaf, self._stock.rivalry
        return (v for v in victims if v.app.queue is not leaf and rivalry(leaf, v.app.queue).admits(ask, v))

    def _allowed(self, victim: Ask, taken: list[Ask], lacking: int) -> bool:
        rivalry, wanted = self._stock.rivalry(self.group.leaf, victim.app.queue), self.ask.size.types
        if rivalry.depth < self._depth:
            return False
        for queue in rivalry.judged:
            if self._probe(laws.is_over, queue, queue.guaranteed.types & wanted):
                break
        else:
            if rivalry.judged:
                return False
        for queue in rivalry.giving.guaranteed:
            if named := queue.guaranteed.types & victim.size.types:
                # Only the guaranteed types are passed on, so that more victims share one probe.
                lanes = _lanes_of(named)
                gone = sum([other.size.packed for other in taken if queue in other.app.queue.lineage]) & lanes
                size = victim.size.packed & lanes
                if not self._probe(laws.can_spare, queue, gone, size, named, lacking & named, wanted & named):
                    return False
        return True

    def _anywhere(self) -> Iterator[Ask]:
        return filter(self._stock.takeable, self.candidates(self._stock.beneath(self.scope) if self.scope else ()))

    def maxima_are_hopeless(self) -> bool:
        """Whether the first maximum would lack room even if every victim that may go by itself did."""
        if self.scope is None:
            return False
        if self.scope is self.group.leaf:
            return True
        self.trace[laws.changed, self.scope] = 0
        room, types = self.maxima[0]
        for leaf in self.scope.subtree():
            for victim in self.candidates(leaf.allocations() if leaf.apps and leaf is not self.group.leaf else ()):
                if not victim.ending and victim.spec.required_node is None and self._allowed(victim, [], self._lacking):
                    room += victim.size.packed
                    if not self.ask.size.short_in(room) & types:
                        return False
        return True

    def room(self, node: Node) -> int:
        if self._own_claim and node is self.ask.reserved:
            return self._stock.index.room_soon(node, self.ask)
        return self._stock.on(node).room

    def least_cost(self, node: Node, pool: list[Ask]) -> Cost | None:
        """No plan for the node costs less, whatever the queues' usage. None if there can be no plan."""
        size, room = self.ask.size, self.room(node)
        if not size.short_in(room):
            return False, False, 0, node.id
        everyone = willing = followers = room
        for victim in pool:
            everyone += victim.size.packed
            willing += victim.size.packed if victim.spec.allow_preempt_self else 0
            followers += 0 if victim.spec.originator else victim.size.packed
        if size.short_in(everyone):
            return None
        count, missing = 1, self._state.lanes.positive(size.packed - room)
        for shift, _ in size.parts:
            needed = missing >> shift & LANE
            amounts = sorted([victim.size.packed >> shift & LANE for victim in pool]) if needed else []
            while needed > 0:
                needed -= amounts.pop()
                count = max(count, len(pool) - len(amounts))
        return bool(size.short_in(willing)), bool(size.short_in(followers)), count, node.id

    def plan(self, node: Node, pool: list[Ask]) -> Plan | None:
        room = self.room(node)
        short = self.ask.size.short_in(room)
        if short:
            victims = self._victims(node, room, pool, self._lacking | short)
        elif self._roomy is None:  # The answer is the same for every node that has room.
            victims = self._victims(node, room, pool, self._lacking)
            self._roomy = victims, dict(self.trace)
        else:
            victims = self._roomy[0]
            self.trace.update(self._roomy[1])
        if victims is None:
            return None
        opted_out = not all([victim.spec.allow_preempt_self for victim in victims])
        return Plan((opted_out, any([v.spec.originator for v in victims]), len(victims), node.id), node, victims)

    def _victims(self, node: Node, room: int, pool: list[Ask], lacking: int) -> list[Ask] | None:
        def allowed(victim: Ask, taken: list[Ask]) -> bool:
            return self._allowed(victim, taken, lacking)

        if self.maxima:
            self.trace[laws.changed, self._stock.index.root] = 0
        victims = take_victims(self.ask.size, node, room, pool, allowed, self.maxima, self._anywhere)
        return victims if victims is not None and self.entitled(victims) else None

    def examine(self, node: Node) -> Plan | None:
        """The whole test of one node."""
        if not node.suits(self.ask) or firmly_shielded(node, self.ask):
            return None
        pool = list(self.candidates(self._stock.on(node).victims))
        if self.least_cost(node, pool) is None or self.shielded(node):
            return None
        return self.plan(node, pool)


def _lanes_of(types: int) -> int:
    return 2 * types - (types >> (LANE.bit_length() - 1))
