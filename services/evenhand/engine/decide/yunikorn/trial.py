"""One ask's try at preempting, on the state as it stands: which victims would make room on a given node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from evenhand.engine.decide.yunikorn import laws
from evenhand.engine.decide.yunikorn.laws import Trace, probe
from evenhand.engine.decide.yunikorn.stock import Offer, Stock, cost
from evenhand.engine.index.yunikorn.groups import Group
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.rules.fit import suits
from evenhand.engine.rules.victims import surplus
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.packing import Size

Bound: TypeAlias = tuple[int, int]  # room, and the types in which it binds


class Plan(NamedTuple):
    cost: int
    node_id: str
    node: Node
    victims: list[Ask]


def take_victims(
    size: Size,
    node: Node,
    room: int,
    on_node: Iterable[Ask],
    allowed: Callable[[Ask, list[Ask]], bool],
    maxima: Sequence[Bound] = (),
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
    if len(taken) < 2:
        return taken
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


def entitled(group: Group, trace: Trace, relief: int = 0, gone: Sequence[Ask] = ()) -> bool:
    """The gate: the guarantees on the group's path cover one more of its asks, once `gone` is gone."""
    for queue, types in group.promises:
        offset = group.size.test + relief
        if queue is not group.leaf:
            offset += sum([victim.size.packed for victim in gone if queue in victim.app.queue.lineage])
        if probe(trace, laws.promised_room, queue, offset, types) != types:
            return False
    return bool(group.promises)


class Trial:
    """`trace` holds the conditions met since `restart`."""

    def __init__(self, stock: Stock, ask: Ask, group: Group) -> None:
        self.ask, self.group = ask, group
        self._stock, self._state = stock, stock.index.state
        self._own_claim = ask.size.packed if ask.victims is not None else 0
        self.maxima: list[Bound] = []  # those that the ask does not fit, from the leaf up
        self.scope: Queue | None = None  # the first of those
        self._lacking = 0
        self._premises: Trace = {}
        for cap in group.caps:
            if cap.code == "QUEUE_MAX":
                own, types = cap.claims[ask][1] if self._own_claim else 0, cap.types & ask.size.types
                if short := types ^ probe(self._premises, laws.room_soon, cap.queue, own + ask.size.test, types):
                    self.maxima.append((cap.room_soon() + own, types))
                    self.scope = self.scope or cap.queue
                    self._lacking |= short
        self._depth = len(self.scope.lineage) if self.scope else 0
        self._roomy: tuple[list[Ask] | None, Trace] | None = None
        self.restart()

    def restart(self) -> None:
        self.trace = dict(self._premises)

    def entitled(self, gone: Sequence[Ask] = ()) -> bool:
        return entitled(self.group, self.trace, self._own_claim, gone)

    def shielded(self, node: Node) -> bool:
        """By an ordinary reservation. The node is not firmly shielded."""
        for holder in node.holders:
            if holder is not self.ask and holder.group:
                if self._stock.index.timers.settled >= stale_at(holder):
                    rivalry = self._stock.rivalry(self.group.leaf, holder.app.queue)
                    if rivalry.giving.rank(holder) < rivalry.asking.rank(self.ask):
                        return False
                return entitled(holder.group, self.trace)
        return False

    def _allowed(self, lacking: int, victim: Ask, taken: list[Ask]) -> bool:
        rivalry, trace = self._stock.rivalry(self.group.leaf, victim.app.queue), self.trace
        wanted, guards = self.ask.size.types, self._state.lanes.guards
        if rivalry.depth < self._depth:
            return False
        for queue in rivalry.judged:
            types = queue.guaranteed.types & wanted
            if probe(trace, laws.deficit, queue, guards, types) != types:
                break  # It is over its guarantee.
        else:
            if rivalry.judged:
                return False
        for queue in rivalry.giving.guaranteed:
            if named := queue.guaranteed.types & victim.size.types:
                # The guard. Only the guaranteed types go into the offsets, so that more victims share one condition.
                lanes, before = laws.lanes_of(named), guards
                for other in taken:
                    if queue in other.app.queue.lineage:
                        before -= other.size.packed & lanes
                after = probe(trace, surplus, queue, before - (victim.size.packed & lanes), named)
                # A type is excused if the queue is below its guarantee in it already and the ask does not lack it.
                binding = named if after == named else probe(trace, surplus, queue, before, named) | named & lacking
                if not binding & wanted or binding & ~after:
                    return False
        return True

    def _anywhere(self) -> Iterator[Ask]:
        beneath = self._stock.beneath(self.scope) if self.scope else ()
        return filter(self._stock.takeable, self._stock.candidates(self.ask, beneath))

    def maxima_are_hopeless(self) -> bool:
        """Whether the first maximum would lack room even if every victim that may go by itself did."""
        if self.scope is None:
            return False
        if self.scope is self.group.leaf:
            return True
        self.trace[laws.unchanged(self.scope)] = None
        room, types = self.maxima[0]
        apps = (app for queue in self.scope.subtree() if queue is not self.group.leaf for app in queue.apps.values())
        running = (victim for app in apps if app.allocated for victim in app.asks.values() if victim.node)
        for victim in self._stock.candidates(self.ask, running):
            if not victim.ending and victim.spec.required_node is None and self._allowed(self._lacking, victim, []):
                room += victim.size.packed
                if not self.ask.size.short_in(room) & types:
                    return False
        return True

    def plan(self, node: Node, offer: Offer) -> Plan | None:
        short = self.ask.size.short_in(offer.ladder[0])
        if short:
            victims = self._victims(node, offer, self._lacking | short)
        elif self._roomy is None:  # The answer is the same for every node that has room.
            victims = self._victims(node, offer, self._lacking)
            self._roomy = victims, dict(self.trace)
        else:
            victims = self._roomy[0]
            self.trace.update(self._roomy[1])
        if victims is None:
            return None
        opted_out = originator = False
        for victim in victims:
            opted_out |= not victim.spec.allow_preempt_self
            originator |= victim.spec.originator
        return Plan(cost(opted_out, originator, len(victims)), node.id, node, victims)

    def _victims(self, node: Node, offer: Offer, lacking: int) -> list[Ask] | None:
        if self.maxima:
            self.trace[laws.unchanged(self._stock.index.root)] = None
        allowed = partial(self._allowed, lacking)
        victims = take_victims(
            self.ask.size, node, offer.ladder[0], offer.victims, allowed, self.maxima, self._anywhere
        )
        return victims if victims is not None and self.entitled(victims) else None

    def examine(self, node: Node) -> Plan | None:
        """The whole test of one node."""
        if not suits(node, self.ask) or firmly_shielded(node, self.ask):
            return None
        offer = self._stock.offer(node, self.ask)
        if self.ask.size.short_in(offer.reach) or self.shielded(node):
            return None
        return self.plan(node, offer)
