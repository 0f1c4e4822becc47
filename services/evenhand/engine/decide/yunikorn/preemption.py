"""The stages that preempt. Each attempt makes a claim, or names what its candidate must wait for."""

from evenhand.engine.decide.decision import Decision, Placement, Victim, commit
from evenhand.engine.decide.yunikorn.attempt import PreemptionAttempt
from evenhand.engine.decide.yunikorn.conditions import unchanged
from evenhand.engine.decide.yunikorn.placement import lacks_quota, ordinary_holders
from evenhand.engine.decide.yunikorn.search import NodeSearch
from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.classes import AskClass, ClassCandidate, ReservedCandidate
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.index.yunikorn.parking import PREEMPT, PREEMPT_RESERVED, Obstacle
from evenhand.engine.index.yunikorn.serving import ASLEEP, DECIDED, Result
from evenhand.engine.rules import claims
from evenhand.engine.rules.ages import ROUNDS
from evenhand.engine.rules.victims import order_for_required, protection_from_required, take_victims
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.transitions import Transitions
from evenhand.model import facts


class Preemption:
    """There is no `search` to keep up to date until an ask first tries to preempt for its guarantee, nor in a truce."""

    def __init__(self, transitions: Transitions, index: YuniKornIndex) -> None:
        self.search: NodeSearch | None = None
        self._in_truce = False
        self._transitions, self._index, self._lanes = transitions, index, index.state.lanes

    def start_afresh(self) -> None:
        """Nothing that was found out can be trusted, or is needed any more."""
        if self.search or self._in_truce:
            self.search, self._in_truce = None, self._index.truce.holds
            self._index.waiting.on_preemptor_gone = lambda preemptor: None
            for candidate in self._index.waiting.candidates():
                if candidate.stage in (PREEMPT, PREEMPT_RESERVED):
                    candidate.wake()

    def look_for_truce(self) -> None:
        if self._index.truce.begin(self._index.waiting.classes.values()):
            self.start_afresh()
        else:
            self._put_off_next_look(self._searching())

    def _put_off_next_look(self, search: NodeSearch) -> None:
        """The search first does about the work that a look, and starting afresh after a short truce, would cost."""
        state, classes = self._index.state, self._index.waiting.classes
        search.next_look = search.examined + 2 * len(state.nodes) + 4 * len(classes) + len(state.asks) // 8

    def _searching(self) -> NodeSearch:
        if self.search is None:
            self.search = NodeSearch(self._index)
            self._index.waiting.on_preemptor_gone = self.search.forget
            self._put_off_next_look(self.search)
        return self.search

    def preempt(self, ask: Ask, candidate: ClassCandidate) -> Result:
        """For an ask without a claim, on any node that it has not reserved."""
        ask_class = candidate.ask_class
        if self._in_truce:
            if obstacle := lacks_quota(self._index, ask, ask_class, maxima=False):
                return obstacle
            self._say(ask_class, "NO_VICTIMS")
            return ASLEEP
        search = self._searching()
        if obstacle := self._barred(ask, ask_class):
            return obstacle
        if cap := self._sealed_maximum(ask, ask_class):
            self._say(ask_class, "OWN_MAXIMUM" if cap.queue is ask_class.leaf else "NO_VICTIMS")
            return cap.wait_for(ask.size)
        attempt = PreemptionAttempt(search.cache, ask, ask_class)
        if attempt.maxima_are_hopeless():
            self._say(ask_class, "NO_VICTIMS")
            search.sleep(ask_class, attempt.trace)
            return ASLEEP
        if search.prepare(ask_class):
            return DECIDED
        if option := search.best(attempt):
            return self._claim(ask, option.node, option.victims, "GUARANTEE")
        self._say(ask_class, "NO_VICTIMS" if attempt.is_entitled() else "OVER_GUARANTEE")
        return search.no_node(ask_class)

    def preempt_reserved(self, ask: Ask, candidate: ReservedCandidate) -> Result:
        """For a reserved ask. If its own node will not do, the candidate of its class looks at the others."""
        ask_class, node = candidate.ask_class, ask.reserved
        assert node
        if self._in_truce:
            return ASLEEP
        if ask_class.required is not None:
            return lacks_quota(self._index, ask, ask_class) or self._preempt_required(ask, node)
        if claims.has_claim(ask):
            return self._preempt_again(ask, candidate, node)
        search = self._searching()
        if ask.size.short_in(claims.room(self._lanes, node, ask, soon=True, gone=search.cache.on(node))):
            return ASLEEP
        if obstacle := self._barred(ask, ask_class):
            return obstacle
        if cap := self._sealed_maximum(ask, ask_class):
            return cap.wait_for(ask.size)
        attempt = PreemptionAttempt(search.cache, ask, ask_class)
        if own := attempt.examine(node):
            if search.prepare(ask_class):
                return DECIDED
            option = search.best(attempt, own) or own
            return self._claim(ask, option.node, option.victims, "GUARANTEE")
        if attempt.trace:
            search.sleep(candidate, attempt.trace)
        return ASLEEP

    def _preempt_again(self, ask: Ask, candidate: ReservedCandidate, node: Node) -> Result:
        """A claim gets a further round if it waits for an overdue release. That is rare, so nothing is remembered."""
        if not node.overdue and not any(cap.queue.overdue for cap in candidate.ask_class.caps):
            return ASLEEP
        search = self._searching()
        attempt = PreemptionAttempt(search.cache, ask, candidate.ask_class)
        if attempt.maxima or ask.size.short_in(claims.room(self._lanes, node, ask, soon=True)):
            if obstacle := self._barred(ask, candidate.ask_class):
                return obstacle
            search.examined += len(self._index.state.nodes)
            if option := min(filter(None, map(attempt.examine, self._index.state.nodes.values())), default=None):
                return self._claim(ask, option.node, option.victims, "GUARANTEE")
        search.sleep(candidate, [unchanged(self._index.root)])
        return ASLEEP

    def _preempt_required(self, ask: Ask, node: Node) -> Result:
        room_after = claims.room_after_victims(self._lanes, node, ask)
        if ask.rounds >= ROUNDS or (claims.has_claim(ask) and not ask.size.short_in(room_after([]))):
            return ASLEEP
        candidates = [each for each in node.allocations.values() if not protection_from_required(ask, each)]
        victims = take_victims(ask.size, room_after, sorted(candidates, key=order_for_required))
        return ASLEEP if victims is None else self._claim(ask, node, victims, "REQUIRED_NODE")

    def _barred(self, ask: Ask, ask_class: AskClass) -> Obstacle | None:
        """What rules out preemption whoever the victims might be."""
        index = self._index
        if obstacle := lacks_quota(index, ask, ask_class, maxima=False):
            return obstacle
        own_claim = ask.size.packed if claims.has_claim(ask) else 0
        for queue, types in ask_class.guarantees:
            is_decisive = queue is ask_class.leaf or index.is_sealed(queue)
            if is_decisive and (obstacle := index.caps.guarantee(queue).shortage(ask.size, own_claim, types)):
                self._say(ask_class, "OVER_GUARANTEE")
                return obstacle
        return None

    def _sealed_maximum(self, ask: Ask, ask_class: AskClass) -> Cap | None:
        """One that the ask will not fit, and beneath which no leaf takes from another."""
        for cap in ask_class.caps:
            sealed = cap.code == "QUEUE_MAX" and cap.types and self._index.is_sealed(cap.queue)
            if sealed and (soon := self._index.caps.maximum_soon(cap.queue)).lacks(ask.size):
                return soon
        return None

    def _say(self, ask_class: AskClass, code: facts.NoPreemptionCode) -> None:
        if code != ask_class.no_preemption:
            ask_class.no_preemption = code
            self._index.reasons.unjudged[ask_class] = None

    def _claim(self, ask: Ask, node: Node, victims: list[Ask], rule: facts.PreemptionRule) -> Result:
        decision = Decision(
            claims=[Placement(ask, node)],
            victims=[Victim(victim, rule, ask) for victim in victims],
            displaced=ordinary_holders(node, ask),
        )
        commit(self._transitions, decision)
        return DECIDED
