"""Why work still waits, judged when a batch's decisions are done: notices for users, and reasons for history.

Only what may have changed is judged again, and a class is judged once for all of its asks.
"""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from evenhand.engine.index.bitsets import slots_in
from evenhand.engine.index.matching import NodeSets, SizeSet
from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.classes import AskClass
from evenhand.engine.rules.claims import has_claim, may_start_on
from evenhand.engine.state.entities import NOT_HELD, NOTICE_BITS, Ask, Node
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Lanes
from evenhand.model import facts

Notice: TypeAlias = Literal["OVER_LIMIT", "OVER_MAXIMUM", "NO_VICTIM", "NO_MATCH"]
Reason: TypeAlias = tuple[facts.WaitCode, str, facts.NoPreemptionCode]  # As in `GroupWaits`.

_NOTICE_OF: Final[dict[facts.WaitCode, Notice]] = {
    "USER_LIMIT": "OVER_LIMIT",
    "GROUP_LIMIT": "OVER_LIMIT",
    "QUEUE_MAX": "OVER_MAXIMUM",
    "REQUIRED_NODE_FULL": "NO_VICTIM",
}


class _Verdicts:
    """The classes under one cap, and which of them had room when they were last judged."""

    def __init__(self, lanes: Lanes) -> None:
        self.classes = SizeSet[AskClass](lanes)
        self.fitting = 0
        self.indifferent = 0  # Those that lack room on the nodes, and have had the cap's notice already.


class Reasons:
    """`told` has the reason that history holds for each label. It passes from one index to the next."""

    def __init__(self, state: State, nodes: NodeSets, told: dict[int, Reason]) -> None:
        self.told = told
        self.unjudged: dict[AskClass, None] = {}
        self.changed_caps: dict[Cap, None] = {}
        self.changed_nodes: dict[Node, None] = {}  # They were registered, reconfigured or removed.
        self.verdicts: dict[Cap, _Verdicts] = {}
        self._state, self._nodes = state, nodes
        # Each class that has been judged has a *witness*: one node that suits it, or None if none does.
        self._witness: dict[AskClass, Node | None] = {}
        self._by_witness: dict[Node | None, dict[AskClass, None]] = {}

    def keep_only(self, labels: set[int]) -> None:
        self.told = {label: reason for label, reason in self.told.items() if label in labels}

    def reconsider(self, ask: Ask, ask_class: AskClass) -> None:
        """The ask is new to its class, or may no longer be set aside."""
        if ask_class.unnoticed or not ask_class.judged or ask_class.task_group or ask_class.required:
            self.unjudged[ask_class] = None
            for notice, unnoticed in ask_class.unnoticed.items():
                if not ask.told & NOTICE_BITS[notice]:
                    unnoticed[ask] = None

    def forget(self, ask_class: AskClass) -> None:
        self.unjudged.pop(ask_class, None)
        if ask_class in self._witness:
            self._drop_witness(ask_class)
            for cap in ask_class.caps:
                verdicts = self.verdicts[cap]
                rest = ~(1 << verdicts.classes.remove(ask_class))
                verdicts.fitting, verdicts.indifferent = verdicts.fitting & rest, verdicts.indifferent & rest
                if not verdicts.classes.slots.of:
                    del self.verdicts[cap]

    def judge(self) -> Iterator[facts.Fact]:
        """Each fact is to be recorded before the next is drawn. What is not drawn is left for the next call."""
        for cap in self.changed_caps:
            if verdicts := self.verdicts.get(cap):
                before, verdicts.fitting = verdicts.fitting, verdicts.classes.within(cap.room)
                changed = (before ^ verdicts.fitting) & ~verdicts.indifferent
                self.unjudged.update(dict.fromkeys(verdicts.classes.slots.among(changed)))
        self.changed_caps.clear()
        if self.changed_nodes:
            for witness in (None, *self.changed_nodes):
                self.unjudged.update(self._by_witness.get(witness, {}))
            self.changed_nodes.clear()
        if self.unjudged:
            for ask_class in sorted(self.unjudged, key=lambda ask_class: min(ask_class.labels)):
                yield from self._judge_class(ask_class)
                del self.unjudged[ask_class]
            self.unjudged.clear()  # An emptied dictionary is slow to go through until it is cleared.

    def _judge_class(self, ask_class: AskClass) -> Iterator[facts.Fact]:
        self._watch(ask_class)
        code, subject = self._reason(ask_class)
        reason = code, subject, ask_class.no_preemption
        for label in ask_class.labels:
            if self.told.get(label) != reason:
                self.told[label] = reason
                yield facts.GroupWaits(label, *reason)
        ask_class.judged = True
        if notice := self._notice(ask_class, code):
            if notice not in ask_class.unnoticed:
                ask_class.unnoticed[notice] = dict(ask_class.asks)
            unnoticed = ask_class.unnoticed[notice]
            for ask in sorted(unnoticed, key=lambda ask: ask.spec.allocation_id):
                del unnoticed[ask]
                set_aside = ask.app.held != NOT_HELD or has_claim(ask) or (notice == "NO_VICTIM" and not ask.reserved)
                if not (set_aside or ask.told & NOTICE_BITS[notice]):
                    yield facts.AskNoticed(ask.key, notice)
            unnoticed.clear()
        if ask_class.unnoticed:
            self._note_indifference(ask_class, code)

    def _note_indifference(self, ask_class: AskClass, code: facts.WaitCode) -> None:
        """A class without room on any node keeps that reason while a cap fills and empties, until it is tried again."""
        ask_class.indifferent = False
        for cap in ask_class.caps:
            verdicts = self.verdicts[cap]
            bit = 1 << verdicts.classes.slots.of[ask_class]
            verdicts.indifferent &= ~bit
            if code == "NO_ROOM" and ask_class.unnoticed.get(_NOTICE_OF[cap.code]) == {}:
                verdicts.indifferent |= bit
                ask_class.indifferent = True

    def _watch(self, ask_class: AskClass) -> None:
        """Sees to it that the class is judged again when a cap or a node changes its reason."""
        if ask_class not in self._witness:
            for cap in ask_class.caps:
                verdicts = self.verdicts.get(cap) or self.verdicts.setdefault(cap, _Verdicts(self._state.lanes))
                slot = verdicts.classes.add(ask_class, cap.part_of(ask_class.size))
                verdicts.fitting |= (not cap.lacks(ask_class.size)) << slot
        elif (witness := self._witness[ask_class]) and self._is_witness(witness, ask_class):
            return
        else:
            self._drop_witness(ask_class)
        self._witness[ask_class] = witness = self._find_witness(ask_class)
        self._by_witness.setdefault(witness, {})[ask_class] = None

    def _is_witness(self, node: Node, ask_class: AskClass) -> bool:
        return self._state.nodes.get(node.id) is node and may_start_on(node, ask_class.sample, self._state.now)

    def _find_witness(self, ask_class: AskClass) -> Node | None:
        if ask_class.required is None:
            nodes = (self._nodes.slots.members[slot] for slot in slots_in(self._nodes.suiting(ask_class.sample)))
            return next((node for node in nodes if self._is_witness(node, ask_class)), None)
        node = self._state.nodes.get(ask_class.required)
        return node if node and self._is_witness(node, ask_class) else None

    def _drop_witness(self, ask_class: AskClass) -> None:
        witness = self._witness.pop(ask_class)
        del self._by_witness[witness][ask_class]
        if not self._by_witness[witness]:
            del self._by_witness[witness]

    def _reason(self, ask_class: AskClass) -> tuple[facts.WaitCode, str]:
        if ask_class.kept:
            return ask_class.no_swap, ""
        for cap in ask_class.caps:
            if cap.lacks(ask_class.size):
                return cap.code, cap.queue.path
        suited = self._witness[ask_class] is not None
        if ask_class.required is not None:
            return "REQUIRED_NODE_FULL" if suited else "REQUIRED_NODE_UNSUITABLE", ask_class.required
        return "NO_ROOM" if suited else "NO_SUITABLE_NODE", ""

    def _notice(self, ask_class: AskClass, code: facts.WaitCode) -> Notice | None:
        if code in _NOTICE_OF:
            return _NOTICE_OF[code]
        spec = ask_class.sample.spec
        return "NO_MATCH" if spec.node_selector and not ask_class.kept and not self._nodes.selected(spec) else None
