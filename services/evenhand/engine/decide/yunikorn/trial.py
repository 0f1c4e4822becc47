"""One ask's try at preempting, on the state as it stands: which victims would make room on a given node."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evenhand.engine.decide.yunikorn import laws
from evenhand.engine.decide.yunikorn.laws import Trace
from evenhand.engine.decide.yunikorn.stock import Offer, Stock, cost
from evenhand.engine.index.yunikorn.groups import Group
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.rules.claims import firmly_shielded
from evenhand.engine.rules.fit import suits
from evenhand.engine.rules.laws import Need, exceeded, protection_by_usage
from evenhand.engine.rules.victims import Bound, immunity, take_victims
from evenhand.engine.state.entities import Ask, Node, Queue


class Plan(NamedTuple):
    cost: int
    node_id: str
    node: Node
    victims: list[Ask]


def entitled(group: Group, trace: Trace) -> bool:
    """The gate: the guarantees on the group's path cover one more of its asks."""
    return bool(group.promises) and not exceeded(group.sample, group.promises, laws.promised_room, (), trace.probe)


class Trial:
    """`trace` holds the conditions met since `restart`."""

    def __init__(self, stock: Stock, ask: Ask, group: Group) -> None:
        self.ask, self.group = ask, group
        self._stock, self._state = stock, stock.index.state
        self._own_claim = ask.size.packed if ask.victims is not None else 0
        self.maxima: list[Bound] = []  # those that the ask does not fit, from the leaf up
        self.scope: Queue | None = None  # the first of those
        self._lacking = 0
        self._premises: Trace = Trace()
        for cap in group.caps:
            if cap.code == "QUEUE_MAX":
                own, types = cap.claims[ask][1] if self._own_claim else 0, cap.types & ask.size.types
                if short := types ^ self._premises.probe(laws.room_soon, cap.queue, own + ask.size.test, types):
                    self.maxima.append(Bound(cap.room_soon() + own, types))
                    self.scope = self.scope or cap.queue
                    self._lacking |= short
        self._roomy: tuple[list[Ask] | None, Trace] | None = None
        self.restart()

    def restart(self) -> None:
        self.trace = Trace(self._premises)

    def entitled(self, gone: Sequence[Ask] = ()) -> bool:
        return not exceeded(self.ask, self.group.promises, laws.promised_room, gone, self.trace.probe)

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

    def need_on(self, node: Node) -> Need:
        return self._need(self._lacking | self.ask.size.short_in(self._stock.offer(node, self.ask).ladder[0]))

    def _need(self, lacking: int) -> Need:
        return Need(self.ask, lacking, self.scope, self._state.lanes.guards)

    def _allowed(self, need: Need, victim: Ask, taken: list[Ask]) -> bool:
        pair = self._stock.rivalry(self.group.leaf, victim.app.queue)
        return not protection_by_usage(need, pair, victim, taken, self.trace.probe)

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
            if not immunity(victim) and self._allowed(self._need(self._lacking), victim, []):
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
            self._roomy = victims, Trace(self.trace)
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
        allowed = partial(self._allowed, self._need(lacking))
        victims = take_victims(
            self.ask.size,
            node,
            offer.ladder[0],
            offer.victims,
            allowed=allowed,
            maxima=self.maxima,
            anywhere=self._anywhere,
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
