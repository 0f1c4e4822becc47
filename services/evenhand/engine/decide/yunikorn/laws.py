"""The laws of preemption between queues, split into what the configuration fixes and what usage decides.

Whatever depends on usage is asked through a *probe*: in which types a gauge of one queue, plus an offset, is at least
zero. A try keeps its probes and their answers as *conditions*, and would come out the same while all of them hold.
"""

from collections.abc import Callable
from typing import TypeAlias

from evenhand.engine.rules.victims import surplus
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.packing import LANE_BITS

Gauge: TypeAlias = Callable[[Queue], int]
Condition: TypeAlias = tuple[Gauge, Queue, int, int, int]  # and the offset (with guards), the types, and the answer
Trace: TypeAlias = dict[Condition, None]


def probe(trace: Trace, gauge: Gauge, queue: Queue, offset: int, types: int) -> int:
    answer = (gauge(queue) + offset) & types
    trace[gauge, queue, offset, types, answer] = None
    return answer


def unchanged(queue: Queue) -> Condition:
    """A condition that any change beneath the queue upsets. Beneath root that includes any change to a node."""
    return change, queue, 0, 1, 0


def change(queue: Queue) -> int:
    return 1


def promised_room(queue: Queue) -> int:
    """What is left of the guarantee, with claims counted as usage."""
    return -surplus(queue) - (queue.promise.claimed if queue.promise else 0)


def deficit(queue: Queue) -> int:
    return -surplus(queue)


def room_soon(queue: Queue) -> int:
    return queue.cap.room_soon() if queue.cap else 0


def lanes_of(types: int) -> int:
    """All bits of the types' lanes."""
    return 2 * types - (types >> (LANE_BITS - 1))


class Side:
    """The queues from a leaf up to, but without, the nearest that also holds another leaf."""

    __slots__ = ("fenced", "guaranteed", "offset", "types")

    def __init__(self, leaf: Queue, other: Queue) -> None:
        queues = [queue for queue in leaf.lineage if queue not in other.lineage]
        self.guaranteed = [queue for queue in queues if queue.guaranteed.types]
        self.types = self.offset = 0
        self.fenced = False
        for queue in queues:
            self.types |= queue.guaranteed.types
            self.offset = queue.policy.priority_offset + (0 if queue.policy.priority_fence else self.offset)
            self.fenced |= queue.policy.priority_fence

    def rank(self, ask: Ask) -> int:
        return self.offset if self.fenced else self.offset + ask.spec.priority


class Rivalry:
    """What holds between an asking leaf and another, whatever their usage."""

    __slots__ = ("asking", "depth", "giving", "judged", "possible")

    def __init__(self, asking: Queue, giving: Queue) -> None:
        self.asking, self.giving = Side(asking, giving), Side(giving, asking)
        shared = [queue for queue in asking.lineage if queue in giving.lineage]
        self.depth = len(shared)
        fenced = any(queue.policy.preemption == "fence" for queue in asking.lineage if queue not in shared)
        self.possible = asking is not giving and not fenced and giving.policy.preemption != "disabled"
        # The sibling rule: an asking leaf with a guarantee of its own sets those of its ancestors aside.
        everyone = [queue for queue in giving.lineage if queue.guaranteed.types]
        self.judged = self.giving.guaranteed if asking.guaranteed.types else everyone

    def admits(self, ask: Ask, victim: Ask) -> bool:
        types = victim.size.types
        return bool(
            self.possible
            and types & ask.size.types
            and (self.asking.types & ask.size.types or self.giving.types & types)
            and self.giving.rank(victim) <= self.asking.rank(ask)
        )
