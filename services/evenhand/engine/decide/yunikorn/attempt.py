"""One ask's attempt to preempt for its guarantee, on the state as it stands: which victims would make room."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evenhand.engine.decide.yunikorn.conditions import Trace, unchanged
from evenhand.engine.decide.yunikorn.victims import VictimCache
from evenhand.engine.index.yunikorn.classes import AskClass
from evenhand.engine.rules import claims, laws
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.rules.victims import Bound, immunity, take_victims
from evenhand.engine.state.entities import Ask, Node, Queue


def cost(opted_out: bool, originator: bool, count: int) -> int:
    """Orders options: those without an opted-out victim first, then those without an originator, then by victims."""
    return opted_out << 29 | originator << 28 | count


class Option(NamedTuple):
    """A node, with the victims that would make room. The least is the best."""

    cost: int
    node_id: str
    node: Node
    victims: list[Ask]


class PreemptionAttempt:
    """`trace` holds the conditions that have been met since `restart`."""

    def __init__(self, cache: VictimCache, ask: Ask, ask_class: AskClass) -> None:
        self.ask, self.ask_class = ask, ask_class
        self.maxima: list[Bound] = []  # Those that the ask does not fit, from the leaf up.
        self.scope: Queue | None = None  # The queue of the first of those.
        self._cache, self._index, self._lanes = cache, cache.index, cache.index.state.lanes
        self._lacking = 0  # The types in which it does not fit them.
        self._premises = Trace()
        for cap in ask_class.caps:
            if cap.code == "QUEUE_MAX" and (types := cap.types & ask.size.types):
                own = cap.claims[ask].soon if claims.has_claim(ask) else 0
                fitting = self._premises.probe(
                    self._index.caps.maximum_left_soon, cap.queue, own + ask.size.test, types
                )
                if fitting != types:
                    self.maxima.append(Bound(cap.room_soon() + own, types))
                    self.scope = self.scope or cap.queue
                    self._lacking |= types ^ fitting
        self.restart()

    def restart(self) -> None:
        self.trace = Trace(self._premises)

    def is_entitled(self, gone: Sequence[Ask] = ()) -> bool:
        left = self._index.caps.guarantee_left
        return not laws.exceeded(self.ask, self.ask_class.guarantees, left, gone, self.trace.probe)

    def need_on(self, node: Node | None) -> laws.Need:
        """Without a node, it is the need under the maxima alone."""
        short = self.ask.size.short_in(claims.room(self._lanes, node, self.ask, soon=True)) if node else 0
        return laws.Need(self.ask, self._lacking | short, self.scope, self._lanes.guards)

    def maxima_are_hopeless(self) -> bool:
        """Whether the first maximum would lack room even if every victim that may go by itself did."""
        leaf = self.ask_class.leaf
        if self.scope is None:
            return False
        self.trace[unchanged(self.scope)] = None
        (room, types), need = self.maxima[0], self.need_on(None)
        apps = (app for queue in self.scope.subtree() if queue is not leaf for app in queue.apps.values())
        running = (victim for app in apps if app.allocated for victim in app.asks.values() if victim.node)
        for victim in self._cache.candidates(self.ask, running):
            if not immunity(victim) and self._may_take(need, victim, []):
                room += victim.size.packed
                if not self.ask.size.short_in(room) & types:
                    return False
        return True

    def is_shielded(self, node: Node) -> bool:
        """Whether another ask's reservation keeps this one off the node."""
        if claims.firmly_shielded(node, self.ask):
            return True
        for holder in node.holders:
            if holder is not self.ask:
                pair = self._cache.pair(self.ask_class.leaf, holder.app.queue)
                is_stale = self._index.timers.settled >= stale_at(holder)
                if is_stale and pair.outranks(self.ask.spec.priority, holder.spec.priority):
                    return False
                return self._cache.is_entitled(holder, self.trace)
        return False

    def examine(self, node: Node) -> Option | None:
        """The whole test of one node."""
        if not claims.may_wait_for(node, self.ask) or (node.holders and self.is_shielded(node)):
            return None
        on_node = self.candidates_on(node)
        if on_node is None:
            return None
        if self.maxima:
            self.trace[unchanged(self._index.root)] = None
        victims = take_victims(
            self.ask.size,
            claims.room_after_victims(self._lanes, node, self.ask),
            on_node,
            allowed=partial(self._may_take, self.need_on(node)),
            maxima=self.maxima,
            anywhere=self._anywhere,
        )
        if victims is None or not self.is_entitled(victims):
            return None
        opted_out = originator = False
        for victim in victims:
            opted_out |= not victim.spec.allow_preempt_self
            originator |= victim.spec.originator
        return Option(cost(opted_out, originator, len(victims)), node.id, node, victims)

    def candidates_on(self, node: Node) -> list[Ask] | None:
        """None means that the node would lack room even without all of them."""
        found = list(self._cache.candidates(self.ask, self._cache.on(node)))
        return None if self.ask.size.short_in(claims.room(self._lanes, node, self.ask, True, found)) else found

    def _may_take(self, need: laws.Need, victim: Ask, taken: list[Ask]) -> bool:
        pair = self._cache.pair(self.ask_class.leaf, victim.app.queue)
        return not laws.protection_by_usage(need, pair, victim, taken, self.trace.probe)

    def _anywhere(self) -> Iterator[Ask]:
        beneath = self._cache.beneath(self.scope) if self.scope else ()
        return filter(self._cache.takeable, self._cache.candidates(self.ask, beneath))
