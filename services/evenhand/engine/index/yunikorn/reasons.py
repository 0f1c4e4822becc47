"""Why work still waits, judged when a batch's decisions are done: notices for users, and reasons for history.

Only what may have changed is judged again, and a group is judged once for all of its asks.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from evenhand.engine.index.yunikorn.caps import Cap, Verdict
from evenhand.engine.index.yunikorn.groups import Group
from evenhand.engine.index.yunikorn.nodes import Shape
from evenhand.engine.rules.fit import suits
from evenhand.engine.state.entities import NOT_HELD, NOTICE_BITS, Ask, Node
from evenhand.engine.state.fold import State
from evenhand.model import facts

_Notice = Literal["OVER_LIMIT", "OVER_MAXIMUM", "NO_VICTIM", "NO_MATCH"]


class Reasons:
    def __init__(self, state: State) -> None:
        self.caps: dict[Cap, None] = {}
        self.groups: dict[Group, None] = {}
        self.nodes: dict[Node, None] = {}  # registered, reconfigured or removed
        self._state = state
        self._watching: dict[Group, None] = {}

    def reconsider(self, ask: Ask, group: Group) -> None:
        """The ask is new to its group, or may no longer be set aside."""
        self.groups[group] = None
        for notice, untold in group.untold.items():
            if not ask.told & NOTICE_BITS[notice]:
                untold[ask] = None

    def forget(self, group: Group) -> None:
        self.groups.pop(group, None)
        if group in self._watching:
            del self._watching[group]
            for cap in group.caps:
                verdict = cap.verdicts[group.size.packed]
                del verdict.groups[group]
                if not verdict.groups:
                    del cap.verdicts[group.size.packed]

    def judge(self) -> Iterator[facts.Fact]:
        """Each fact is to be applied before the next is drawn."""
        for cap in self.caps:
            for verdict in cap.verdicts.values():
                if cap.lacks(verdict.size) == verdict.fits:
                    verdict.fits = not verdict.fits
                    self.groups.update(verdict.groups)
        self.caps.clear()
        if self.nodes:
            self.groups.update(self._watching)
            for shape in {group.shape for group in self._watching if group.shape.witness is None}:
                shape.witness = next(filter(shape.suited_by, self.nodes), None)
            self.nodes.clear()
        for group in sorted(self.groups, key=lambda group: group.id):
            yield from self._judge_group(group)
        self.groups.clear()

    def _judge_group(self, group: Group) -> Iterator[facts.Fact]:
        if group not in self._watching:
            self._watch(group)
        code, subject = self._reason(group)
        if (code, subject, group.no_preemption) != group.told:
            group.told = code, subject, group.no_preemption
            for label in group.labels:
                yield facts.GroupWaits(label, *group.told)
        if notice := self._notice(group, code):
            untold: Iterable[Ask] = group.untold.get(notice, group.asks)
            group.untold[notice] = {}
            for ask in sorted(untold, key=lambda ask: ask.spec.allocation_id):
                set_aside = ask.app.held != NOT_HELD or ask.victims is not None
                if not (set_aside or ask.told & NOTICE_BITS[notice] or (notice == "NO_VICTIM" and not ask.reserved)):
                    yield facts.AskNoticed(ask.key, notice)

    def _watch(self, group: Group) -> None:
        self._watching[group] = None
        for cap in group.caps:
            if group.size.packed not in cap.verdicts:
                cap.verdicts[group.size.packed] = Verdict(group.size, not cap.lacks(group.size))
            cap.verdicts[group.size.packed].groups[group] = None
        if group.shape.witness is None and group.required is None:
            self._find_witness(group.shape)

    def _find_witness(self, shape: Shape) -> None:
        nodes = self._state.nodes.values() if shape.selected is None else shape.selected
        shape.witness = next(filter(shape.suited_by, nodes), None)

    def _reason(self, group: Group) -> tuple[facts.WaitCode, str]:
        if group.kept:
            return group.no_swap, ""
        for cap in group.caps:
            if cap.lacks(group.size):
                return cap.code, cap.queue.path
        if group.required is not None:
            node = self._state.nodes.get(group.required)
            suited = node is not None and suits(node, group.sample)
            return "REQUIRED_NODE_FULL" if suited else "REQUIRED_NODE_UNSUITABLE", group.required
        if group.shape.witness and not group.shape.suited_by(group.shape.witness):
            self._find_witness(group.shape)
        return "NO_ROOM" if group.shape.witness else "NO_SUITABLE_NODE", ""

    def _notice(self, group: Group, code: facts.WaitCode) -> _Notice | None:
        if code in ("USER_LIMIT", "GROUP_LIMIT"):
            return "OVER_LIMIT"
        if code == "QUEUE_MAX":
            return "OVER_MAXIMUM"
        if code == "REQUIRED_NODE_FULL":
            return "NO_VICTIM"
        return "NO_MATCH" if group.selector and not group.selector.nodes and not group.kept else None
