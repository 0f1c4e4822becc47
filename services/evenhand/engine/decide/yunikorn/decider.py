"""Decides by YuniKorn's rules: one ask on one node at a time, always for the first in service order."""

from typing import Any, Final

from evenhand.engine.decide.yunikorn.placement import Placing
from evenhand.engine.decide.yunikorn.preemption import Preemption
from evenhand.engine.index.yunikorn.checks import check_index
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.index.yunikorn.parking import PREEMPT, TIER_OF
from evenhand.engine.index.yunikorn.serving import Server
from evenhand.engine.state.entities import Ask
from evenhand.engine.transitions import Transitions

# What some steps cost, in the units of `Decider.work`.
_ARRANGING: Final = 10
_FAILING: Final = 10
_EXAMINING: Final = 30


class YuniKornDecider:
    """It takes over from `previous` what that has told history, so as not to say it again."""

    def __init__(self, transitions: Transitions, previous: "YuniKornDecider | None" = None) -> None:
        told = previous.index.reasons.told if previous else {}
        index = YuniKornIndex(transitions.state, transitions.timers, transitions.drop_index, told)
        self.index: YuniKornIndex = index
        self.judge = index.judge
        self._transitions = transitions
        self._placing = placing = Placing(transitions, index)
        self._preemption = preemption = Preemption(transitions, index)
        by_stage = (
            placing.place, placing.reserve, preemption.preempt_reserved, preemption.preempt, placing.swap,
            placing.place_reserved,
        )  # fmt: skip
        self._server = Server(index.widely_open, by_stage)
        self._tiers = index.order.queues[index.root].ready
        self._first_tiers = self._tiers[: TIER_OF[PREEMPT]]
        self._useless: list[Ask] = []  # The reservations to end, in service order.

    @property
    def work(self) -> int:
        search = self._preemption.search
        examined = search.examined if search else 0
        return _ARRANGING * self.index.arranged + _FAILING * self._server.failures + _EXAMINING * examined

    def decide(self) -> bool:
        index = self.index
        if not index.settle():
            return True
        if index.changed_nodes or index.changed_leaves or index.findings_outdated:
            self._tell_preemption()
        if (index.holds.suspects or self._useless) and self._end_a_reservation():
            return True
        if (search := self._preemption.search) and search.is_behind:
            if self._server.serve(self._first_tiers):  # Freed room mostly goes to a reservation, unseen by the search.
                return True
            search.settle()
            if search.examined >= search.next_look:
                self._preemption.look_for_truce()
        return self._server.serve(self._tiers)

    def check(self) -> None:
        while not self.index.settle():
            pass
        self._tell_preemption()
        if self._preemption.search:
            self._preemption.search.settle()
            self._preemption.search.check()
        self.index.truce.check(self.index.waiting.classes.values())
        check_index(self.index)

    def _tell_preemption(self) -> None:
        index = self.index
        if index.truce.holds and (index.changed_leaves or index.changed_work):
            index.truce.review(index.changed_leaves, index.changed_work)
        if index.findings_outdated:
            index.findings_outdated = False
            self._preemption.start_afresh()
        if self._preemption.search:
            self._preemption.search.note_changes()
        index.changed_nodes.clear()
        index.changed_work.clear()
        index.changed_leaves.clear()

    def _end_a_reservation(self) -> bool:
        """Ends the last, in service order, of those that are of no more use."""
        suspects, is_useless = self.index.holds.suspects, self._placing.is_useless
        if suspects:
            self._useless = sorted(filter(is_useless, {*suspects, *self._useless}), key=self._place_in_order)
            suspects.clear()
        while self._useless:
            if is_useless(ask := self._useless.pop()):
                self._transitions.unreserve(ask)
                return True
        return False

    def _place_in_order(self, ask: Ask) -> list[Any]:
        return [*self.index.order.key_of(ask.app), -ask.spec.priority, ask.age]
