"""The stages that use room as it is. Each attempt decides something, or names what its candidate must wait for.

An attempt here changes one ask on one node, and has checked all that a `Decision` would, so it records its result
directly.
"""

from functools import partial

from evenhand.engine.decide.swaps import try_swap
from evenhand.engine.index.yunikorn.classes import AskClass, ClassCandidate, ReservedCandidate
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.index.yunikorn.parking import Obstacle
from evenhand.engine.index.yunikorn.serving import ASLEEP, DECIDED, Result
from evenhand.engine.rules import claims
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.transitions import Transitions


def lacks_quota(index: YuniKornIndex, ask: Ask, ask_class: AskClass, maxima: bool = True) -> Obstacle | None:
    """What keeps the ask from being eligible or, with `maxima`, from being within its configured maxima."""
    if (gate := index.counts.gates.get(ask.app)) and not gate.is_open():
        return index.unadmitted(gate)
    size = ask.size
    for cap in ask_class.caps:
        if ~(cap.room + size.test) & size.types & cap.types and (maxima or cap.code != "QUEUE_MAX"):
            held_for_it = cap.claims[ask].now if claims.has_claim(ask) else 0
            if obstacle := cap.shortage(size, held_for_it):
                if ask_class.indifferent:
                    index.reasons.unjudged[ask_class] = None
                return obstacle
    return None


def ordinary_holders(node: Node, ask: Ask) -> list[Ask]:
    """Those whose reservation gives way to a claim, or to an ask that requires the node."""
    return [holder for holder in node.holders if holder is not ask and claims.is_ordinary(holder)]


class Placing:
    def __init__(self, transitions: Transitions, index: YuniKornIndex) -> None:
        self._transitions, self._index, self._state = transitions, index, index.state
        self._nodes, self._cluster = index.nodes, index.caps.cluster

    def place(self, ask: Ask, candidate: ClassCandidate) -> Result:
        ask_class = candidate.ask_class
        if (ask_class.caps or candidate.gate) and (obstacle := lacks_quota(self._index, ask, ask_class)):
            return obstacle
        if ask_class.required is not None:
            return self._place_required(ask, ask_class.required)
        node = self._nodes.first_fit(ask, ask_class.shape)
        if node is None:
            return self._no_room(ask, ask_class)
        if ~(self._cluster.room + ask.size.test) & ask.size.types and (obstacle := self._cluster.shortage(ask.size)):
            return obstacle
        self._transitions.allocate(ask, node)
        return DECIDED

    def _no_room(self, ask: Ask, ask_class: AskClass) -> Obstacle:
        return self._nodes.room.obstacle(ask_class.shape, ask.size.packed, ask.spec)

    def _place_required(self, ask: Ask, node_id: str) -> Result:
        node = self._state.nodes.get(node_id)
        if node is None or not claims.may_start_on(node, ask, self._state.now):
            return ASLEEP
        has_room = claims.has_room(self._state.lanes, node, ask)
        if not (has_room or claims.may_wait_for(node, ask)):
            return ASLEEP
        for holder in ordinary_holders(node, ask):
            self._transitions.unreserve(holder)
        if has_room:
            self._transitions.allocate(ask, node)
        else:
            self._transitions.reserve(ask, node)
        return DECIDED

    def reserve(self, ask: Ask, candidate: ClassCandidate) -> Result:
        """No node has room, since the same ask's `place` came first."""
        ask_class, nodes = candidate.ask_class, self._nodes
        if not nodes.listings:
            return nodes.reservable.lack(candidate, of_nodes=True)
        for cap in ask_class.caps:
            if cap.lacks(ask.size) and nodes.reservable.holds(candidate):
                return nodes.reservable.lack_under(candidate, cap)
        if (ask_class.caps or candidate.gate) and (obstacle := lacks_quota(self._index, ask, ask_class)):
            return obstacle
        if self._cluster.lacks(ask.size):
            return nodes.reservable.lack(candidate, of_nodes=False)
        node = nodes.best_to_reserve(ask)
        if node is None and ask.spec.node_selector and not nodes.selects_any(ask):
            return nodes.reservable.lack_any_node(candidate)
        if node is None:
            return nodes.reservable.lack(candidate, of_nodes=True)
        self._transitions.reserve(ask, node)
        return DECIDED

    def place_reserved(self, ask: Ask, candidate: ReservedCandidate) -> Result:
        """On its own node if it fits there, or else on any other."""
        ask_class, node = candidate.ask_class, ask.reserved
        if (ask_class.caps or self._index.counts.gates) and (obstacle := lacks_quota(self._index, ask, ask_class)):
            return obstacle
        if node is None or not claims.has_room(self._state.lanes, node, ask):
            if ask_class.required is not None:
                return ASLEEP
            if (node := self._nodes.first_fit(ask, ask_class.shape)) is None:
                return self._no_room(ask, ask_class)
        if self._cluster.lacks(ask.size) and claims.is_ordinary(ask) and (obstacle := self._cluster.shortage(ask.size)):
            return obstacle
        self._transitions.allocate(ask, node)
        return DECIDED

    def swap(self, ask: Ask, candidate: ClassCandidate) -> Result:
        index, ask_class = self._index, candidate.ask_class
        code = try_swap(self._transitions, index.placeholders, ask, partial(self._node_for_swap, ask))
        if code is None:
            return DECIDED
        ask_class.no_swap = code
        index.reasons.unjudged[ask_class] = None
        index.swaps.tried(ask.app, ask_class)
        return self._no_room(ask, ask_class) if code == "NO_NODE_FOR_SWAP" and ask_class.required is None else ASLEEP

    def _node_for_swap(self, ask: Ask) -> Node | None:
        if ask.spec.required_node is None:
            return self._nodes.first_fit(ask, self._index.class_of(ask).shape)
        node = self._state.nodes.get(ask.spec.required_node)
        if node is None or node.holders or not claims.may_start_on(node, ask, self._state.now):
            return None
        return node if claims.has_room(self._state.lanes, node, ask) else None

    def is_useless(self, ask: Ask) -> bool:
        """Whether the ask has a reservation or claim that must end."""
        node, size = ask.reserved, ask.size
        if node is None:
            return False
        if not claims.may_wait_for(node, ask):
            return True
        ask_class = self._index.class_of(ask)
        if claims.has_claim(ask):
            short = [size.short_in(cap.room_after_claims() + size.packed) & cap.types for cap in ask_class.caps]
            return (
                ask_class.kept
                or any(short)
                or bool(size.short_in(claims.room_in_the_end(self._state.lanes, node, ask)))
            )
        if self._index.timers.settled < stale_at(ask):
            return False
        gate = self._index.counts.gates.get(ask.app)
        if ask_class.kept or (gate and not gate.is_open()) or any(cap.lacks(size) for cap in ask_class.caps):
            return True
        return ask_class.required is None and self._cluster.lacks(size)
