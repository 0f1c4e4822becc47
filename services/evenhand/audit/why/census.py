"""Counts the nodes by the first thing that keeps a waiting job off each."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from typing import Final

from evenhand.audit.answers import Plan
from evenhand.audit.queries import plans
from evenhand.audit.queries.scope import Scope
from evenhand.audit.why.reenactment import Reenactment
from evenhand.engine.rules.fit import Unsuited, ends_in_time, suits, why_unsuited
from evenhand.engine.rules.headroom import ceilings
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.packing import GUARD, Lanes, Size
from evenhand.model.quantities import Resource

RULED_OUT: Final = {
    "SELECTOR": "not matching its selector",
    "TOO_SMALL": "too small even when empty",
    "DEVICE_SIZE": "with devices of which it is neither a part nor a whole number",
    "TAINTED": "with a taint that it does not tolerate",
    "DRAINED": "drained",
    "QUARANTINED": "in quarantine",
    "LAPSED": "with a lapsed lease",
    "UNSCHEDULABLE": "unschedulable",
    "SHORT": "short of ",
    "DEVICES": "with room that is split among devices",
    "CLOSING": "about to be drained, before its time limit would end",
    "PLANNED": "with room that another job's plan keeps",
    "RESERVED": "reserved for other asks",
    "CLUSTER_FULL": "with room, but overfull nodes leave the cluster as a whole none",
    "TOO_FEW": "with room for it, but not for the rest too",
    "HELD": "with room that is held for other asks' claims or swaps",
}
_PLANS_SHOWN: Final = 5


def said(code: str) -> str:
    kind, _, name = code.partition(":")
    return RULED_OUT[kind] + name


def type_names(lanes: Lanes, size: Size, types: int) -> list[str]:
    return [name for name in size.resource if types >> lanes.shifts[name] & GUARD]


class Census:
    """It is about one `member` of the job. `take` fills in the three results."""

    def __init__(self, scope: Scope, then: Reenactment, job: list[Ask]) -> None:
        self.ruled_out: Counter[str] = Counter()
        self.scarce: Counter[str] = Counter()  # By type, the suitable nodes that are short of it.
        self.plans: list[Plan] = []  # Other jobs' plans on suitable nodes. Those that keep free room come first.
        self._scope, self._then, self._job = scope, then, job
        self._asks = set(job)

    @cached_property
    def member(self) -> Ask:
        """The hardest to place: the one that the fewest nodes suit, and then the largest."""
        kinds = {(ask.size.packed, repr(ask.spec.node_selector)): ask for ask in reversed(self._job)}
        nodes = self._then.state.nodes.values() if len(kinds) > 1 else ()
        return min(kinds.values(), key=lambda ask: (sum(suits(node, ask) for node in nodes), -ask.size.packed))

    @cached_property
    def unsuited(self) -> dict[str, Unsuited | None]:
        return {name: why_unsuited(node, self.member) for name, node in self._then.state.nodes.items()}

    def summary(self) -> str:
        return ", ".join(f"{count:,} {said(code)}" for code, count in self.ruled_out.most_common())

    def take(self, among: Iterable[Node]) -> dict[str, Resource]:
        """A node that is short of several types counts for the scarcest. Returns the room on those that suit."""
        suitable = []
        for node in among:
            if verdict := self.unsuited[node.id]:
                self.ruled_out[verdict] += 1
            else:
                suitable.append(node)
        if not suitable:
            return {}
        lanes, size = self._then.crowded.lanes, self.member.size
        free = {node: node.capacity.packed - node.occupied.packed - node.used for node in suitable}
        lacking = {node: type_names(lanes, size, size.short_in(room)) for node, room in free.items()}
        self.scarce.update(name for names in lacking.values() for name in names)
        for node, names in lacking.items():
            self.ruled_out[f"SHORT:{max(names, key=self.scarce.__getitem__)}" if names else self._withheld(node)] += 1
        on_suitable = [plan for node in suitable for plan in self._planned.get(node.id, ())]
        self.plans = list(dict.fromkeys([*self.plans, *on_suitable]))[:_PLANS_SHOWN]
        return {node.id: lanes.resource(lanes.positive(room)) for node, room in free.items()}

    def _withheld(self, node: Node) -> str:
        """Why the member does not get a suitable node on which enough is free."""
        state, ask = self._then.crowded, self.member
        if not node.layout.fits(ask.size, node.free):
            return "DEVICES"
        if not ends_in_time(node, ask.limit, state.now):
            return "CLOSING"
        if not self._asks.issuperset(node.holders):
            return "HELD" if state.settings.own_rules else "RESERVED"
        if not state.settings.own_rules:
            return "CLUSTER_FULL" if ask.size.short_in(state.capacity - state.queues["root"].used) else "HELD"
        in_the_way = self._planned.get(node.id) or (self._on_its_quota if len(self._job) == 1 else [])
        self.plans += in_the_way
        return "PLANNED" if in_the_way else "TOO_FEW" if len(self._job) > 1 else "HELD"

    @cached_property
    def _others(self) -> list[Plan]:
        """The plans that come before its own, if it has one."""
        held = plans.held(self._scope) if self._then.state.settings.own_rules else {}
        own = {ask.job_id for ask in self._job}
        return [held[job_id] for job_id in takewhile(lambda job_id: job_id not in own, held)]

    @cached_property
    def _planned(self) -> dict[str, list[Plan]]:
        found: dict[str, list[Plan]] = {}
        for plan in self._others:
            for node_id in plan.node_ids:
                found.setdefault(node_id, []).append(plan)
        return found

    @cached_property
    def _on_its_quota(self) -> list[Plan]:
        """The plans of jobs that are beneath one of its maxima or limits."""
        state = self._then.state
        bounded = {ceiling.queue for ceiling in ceilings(state.lanes, self.member.app)}
        return [plan for plan in self._others if not bounded.isdisjoint(state.queues[plan.queue].lineage)]
