"""Waits and preemptions by leaf queue, for metrics.

A fact names its ask only by key, and the next batch may be decided before this one is committed. So a batch is measured
straight after it is decided, and its figures are added to the totals once it is committed.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final

from evenhand.engine import Outcome, State
from evenhand.model import facts
from evenhand.model.quantities import SECOND

WAIT_BUCKETS: Final = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86_400, 3 * 86_400, 7 * 86_400)


@dataclass
class QueueActivity:
    waits: list[int] = field(default_factory=lambda: [0] * (len(WAIT_BUCKETS) + 1))  # The last is for longer ones.
    waited_seconds: float = 0
    preemptions: int = 0
    lost: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # resource-seconds by type

    def add(self, other: "QueueActivity") -> None:
        self.waits = [mine + theirs for mine, theirs in zip(self.waits, other.waits, strict=True)]
        self.waited_seconds += other.waited_seconds
        self.preemptions += other.preemptions
        for name, work in other.lost.items():
            self.lost[name] += work


@dataclass
class Activity:
    queues: defaultdict[str, QueueActivity] = field(default_factory=lambda: defaultdict(QueueActivity))
    removed: list[str] = field(default_factory=list)  # The queues that a batch removed. Totals forget them.

    def add(self, batch: "Activity") -> None:
        for path in batch.removed:
            self.queues.pop(path, None)
        for path, own in batch.queues.items():
            self.queues[path].add(own)


def measure(outcome: Outcome, state: State) -> Activity:
    """A gang waits once. A further attempt is left out, since its age includes the runs before it."""
    activity = Activity()
    for fact in outcome.facts:
        if type(fact) is facts.Allocated:
            ask = state.asks.get(fact.allocation_key)
            if ask and not fact.adopted and ask.spec.attempt == 1 and not ask.spec.rank:
                own, seconds = activity.queues[ask.app.queue.path], max(outcome.time - ask.spec.created, 0) / SECOND
                own.waits[bisect_left(WAIT_BUCKETS, seconds)] += 1
                own.waited_seconds += seconds
        elif type(fact) is facts.ReleaseRequested and fact.preemption:
            own = activity.queues[fact.preemption.victim.queue]
            own.preemptions += 1
            if (ask := state.asks.get(fact.allocation_key)) and ask.node:
                for name, amount in ask.size.resource.items():
                    own.lost[name] += amount * (outcome.time - ask.allocated_at) / SECOND
        elif type(fact) is facts.QueueRemoved:
            activity.removed.append(fact.path)
    return activity
