"""A decision: asks to start, asks that claim room, and victims. It is checked whole, and then committed whole."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evenhand.engine.rules.fit import why_unsuited
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.errors import BrokenInvariant
from evenhand.engine.state.fold import State
from evenhand.engine.state.layout import Devices
from evenhand.engine.transitions import Transitions
from evenhand.model.facts import PreemptionRule


class Placement(NamedTuple):
    ask: Ask
    node: Node
    devices: Devices | None = None  # For a start. Without it, the ask takes the usual ones.


class Victim(NamedTuple):
    ask: Ask
    rule: PreemptionRule
    claimant: Ask  # The ask, among the decision's claims, for which it is taken.
    moves_to: Node | None = None  # Where room is held for its next attempt.


class Decision(NamedTuple):
    starts: Sequence[Placement] = ()  # These are allocated now.
    claims: Sequence[Placement] = ()  # These keep their node until the victims, and all that is leaving, are gone.
    victims: Sequence[Victim] = ()
    displaced: Sequence[Ask] = ()  # These lose their reservations first.


class TentativeView:
    """The room on nodes and under queues' maxima as it would be after some changes. The state is left alone.

    It knows nothing of what a set of rules keeps back for waiting asks, nor of the limits on users and groups.
    """

    def __init__(self) -> None:
        self._added: Counter[Node | Queue] = Counter()  # Packed amounts.
        self._freed: Counter[Node | Queue] = Counter()

    def add(self, ask: Ask, node: Node) -> None:
        for place in _places(ask, node):
            self._added[place] += ask.size.packed

    def remove(self, ask: Ask, node: Node) -> None:
        """Takes back an `add`."""
        for place in _places(ask, node):
            self._added[place] -= ask.size.packed

    def preempt(self, victim: Ask, node: Node) -> None:
        for place in _places(victim, node):
            self._freed[place] += victim.size.packed

    def room(self, place: Node | Queue, soon: bool = False) -> int:
        """With `soon`, the victims and all that is leaving count as gone."""
        bound = place.capacity.packed - place.occupied.packed if isinstance(place, Node) else place.max.packed
        room = bound - place.used - self._added[place]
        return room + place.leaving + self._freed[place] if soon else room

    def first_full(self, ask: Ask, node: Node, soon: bool = False) -> Node | Queue | None:
        """The node or the first queue that lacks the room for the ask."""
        if ask.size.short_in(self.room(node, soon)):
            return node
        for queue in ask.app.queue.lineage:
            if queue.max.types and ask.size.short_in(self.room(queue, soon)) & queue.max.types:
                return queue
        return None


def _places(ask: Ask, node: Node) -> tuple[Node | Queue, ...]:
    return node, *ask.app.queue.lineage


def flaw(state: State, decision: Decision) -> str | None:
    """What is wrong with the decision under any set of rules."""
    placements = [*decision.starts, *decision.claims]
    asks = [part.ask for part in placements] + [victim.ask for victim in decision.victims]
    if len(set(asks)) < len(asks) or not all(map(state.is_live, asks)):
        return "it names an ask twice, or one that has ended"
    view, claimants = TentativeView(), {claim.ask for claim in decision.claims}
    for victim in decision.victims:
        if victim.ask.node is None or victim.ask.ending or victim.claimant not in claimants:
            return f"the victim {victim.ask} is not running, has been asked to end already, or has no claimant"
        view.preempt(victim.ask, victim.ask.node)
    for ask, node, _ in placements:
        if ask.node or state.nodes.get(node.id) is not node:
            return f"{ask} runs already, or {node} is gone"
        if reason := why_unsuited(node, ask):
            return f"{node} does not suit {ask}: {reason}"
        if full := view.first_full(ask, node, soon=ask in claimants):
            return f"{full} has no room for {ask}"
        view.add(ask, node)
    return None


def commit(transitions: Transitions, decision: Decision) -> None:
    """Records all of the decision, or raises `BrokenInvariant` before recording any of it."""
    if problem := flaw(transitions.state, decision):
        raise BrokenInvariant(f"a decision is unsound: {problem}")
    standings = {
        ask: transitions.standing(ask.app.queue) for ask in dict.fromkeys(own.claimant for own in decision.victims)
    }
    victims: dict[Ask, list[Ask]] = {claim.ask: [] for claim in decision.claims}
    for victim in decision.victims:
        victims[victim.claimant].append(victim.ask)
    for ask in decision.displaced:
        transitions.unreserve(ask)
    for ask, node, devices in decision.starts:
        transitions.allocate(ask, node, devices=devices)
    for ask, node, _ in decision.claims:
        transitions.claim(ask, node, victims[ask])
    for victim in decision.victims:
        transitions.preempt(victim.ask, victim.rule, victim.claimant, standings[victim.claimant], victim.moves_to)
