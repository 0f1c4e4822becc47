"""Runs the real engine on from a state, in virtual time, to see what becomes of waiting jobs.

No work arrives. Each job runs for its whole time limit and then succeeds, and one that is asked to end stops at once.
"""

from collections.abc import Collection, Iterator
from heapq import heappop, heappush
from typing import Final, NamedTuple

from msgspec.structs import replace

from evenhand.engine import Engine, State
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.snapshot import dump, load
from evenhand.model import commands, facts
from evenhand.model.commands import Delivery

WORK_MAX: Final = 2_000_000  # In the engine's units. It comes to a few seconds.
_WORK_OF_A_FACT: Final = 30

OWN_RULES: Final = "scheduling.rules: evenhand"
# The setting as it is written in queues.yaml, and the rule that it turns on.
OPTIONS: Final[dict[str, facts.PreemptionRule]] = {
    "preemption.fairshare: true": "FAIR_SHARE",
    "preemption.withinqueue: lowerpriority": "WITHIN_QUEUE",
    "preemption.relocate: true": "RELOCATION",
}


class Start(NamedTuple):
    time: int
    node_id: str
    preempts: bool


class Forecast:
    """It works on a copy of the state. `starts` has the keys among `wanted` that have started so far."""

    def __init__(self, state: State, wanted: Collection[str]) -> None:
        self.state = load(dump(state))
        self.starts: dict[str, Start] = {}
        self.too_far = False
        self._engine = Engine(self.state)
        self._waiting, self._preemptors = set(wanted), set[str | None]()
        self._ends: list[tuple[int, int, Ask]] = []
        self._limitless_end = False
        self._fact_count = 0
        for ask in self.state.asks.values():
            if ask.node and not ask.overdue:
                self._plan_end(ask, state.now if ask.ending else ask.ends_by)

    def run(self) -> None:
        """Until no wanted ask waits any longer, nothing more can happen, or it has gone `too_far`."""
        state = self.state
        now: int | None = state.now
        while self._waiting and now is not None and not self.too_far:
            outcome = self._engine.step(now, self._releases(now), work_max=WORK_MAX - self._work())
            for fact in outcome.facts:
                self._follow(fact)
            self._fact_count += len(outcome.facts) + 1
            self.too_far = self._work() >= WORK_MAX
            times = self._engine.next_due(), self._ends[0][0] if self._ends else None
            now = min((time for time in times if time is not None), default=None)

    def end_limitless_work(self) -> None:
        """From here on, work without a limit ends as soon as it runs, so times mean nothing."""
        self._limitless_end = True
        for ask in self.state.asks.values():
            if ask.node:
                self._plan_end(ask, self.state.now)

    def _work(self) -> int:
        return self._engine.decider.work + self._fact_count * _WORK_OF_A_FACT if self._fact_count else 0

    def _plan_end(self, ask: Ask, time: int | None) -> None:
        if time is not None:
            heappush(self._ends, (time, ask.spec.allocation_id, ask))

    def _releases(self, now: int) -> Iterator[Delivery]:
        while self._ends and self._ends[0][0] <= now:
            if self.state.is_live(ask := heappop(self._ends)[2]):
                yield Delivery(commands.Release(ask.app.id, ask.key))

    def _follow(self, fact: facts.Fact) -> None:
        state = self.state
        if type(fact) is facts.Allocated:
            if (key := fact.allocation_key) in self._waiting:
                self._waiting.remove(key)
                self.starts[key] = Start(state.now, fact.node_id, key in self._preemptors)
            if (ask := state.asks.get(key)) and ask.node:
                ends_now = self._limitless_end and not ask.spec.placeholder
                self._plan_end(ask, state.now if ends_now else ask.ends_by)
        elif type(fact) is facts.ReleaseRequested:
            self._preemptors.add(fact.preemption.preemptor_key if fact.preemption else None)
            if (ask := state.asks.get(fact.allocation_key)) and ask.ending is fact:
                self._plan_end(ask, state.now)
        elif type(fact) is facts.AskEnded:
            self._waiting.discard(fact.allocation_key)


def preemptors_with(setting: str, state: State, leaf: str, keys: Collection[str], time: int) -> set[str]:
    """Those of the keys that would take victims at that time, by the rule that the setting turns on for the leaf.

    No other job may preempt meanwhile. It could take the same victims first, and its search would cost time.
    """
    state = load(dump(state))
    for ask in state.asks.values():
        if not (ask.node or ask.reserved or ask.key in keys):
            ask.spec = replace(ask.spec, allow_preempt_other=False)
            ask.group_id = -ask.group_id  # It is no longer like the asks that shared its label.
    if setting == OWN_RULES:
        for ask in [ask for node in state.nodes.values() for ask in node.holders if ask.victims is None]:
            state.apply(facts.Unreserved(ask.key))
        state.settings = replace(state.settings, own_rules=True)
    else:
        queue = state.queues[leaf]
        own = queue.settings.properties
        properties = replace(own, extra=own.extra | {setting.partition(":")[0]: 1})
        state.apply(facts.QueueChanged(leaf, replace(queue.settings, properties=properties), queue.dynamic, False))
    decided = Engine(state).step(time, (), work_max=WORK_MAX).facts
    reasons = (fact.preemption for fact in decided if type(fact) is facts.ReleaseRequested and fact.preemption)
    return {why.preemptor_key for why in reasons if why.preemptor_key and OPTIONS.get(setting, why.rule) == why.rule}
