"""The laws of preemption between queues, split into what the configuration fixes and what usage decides.

Whatever depends on usage is asked through a *probe*: a function of one queue's totals, with its arguments. A failed
try keeps the probes that it asked and their answers. It would fail again until one of those answers changes.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from evenhand.engine.entities import Ask, Queue
from evenhand.engine.packing import Lanes, Size

Probe: TypeAlias = tuple[Any, ...]  # the function, the queue, and the further arguments
Condition: TypeAlias = tuple[Probe, int]


def ask_probe(lanes: Lanes, probe: Probe) -> int:
    function: Callable[..., int] = probe[0]
    return function(lanes, *probe[1:])


def surplus(queue: Queue) -> int:
    """Usage that stays, less the guarantee."""
    return queue.used - queue.leaving - queue.guaranteed.packed


def promised_room(queue: Queue) -> int:
    """What is left of the guarantee, with claims counted as usage."""
    return -surplus(queue) - (queue.promise.claimed if queue.promise else 0)


def is_over(lanes: Lanes, queue: Queue, types: int) -> int:
    return bool(lanes.negative_types(-surplus(queue)) & types)


def covers(lanes: Lanes, queue: Queue, test: int, types: int) -> int:
    return (promised_room(queue) + test) & types == types


def can_spare(lanes: Lanes, queue: Queue, gone: int, victim: int, named: int, lacking: int, wanted: int) -> int:
    """The guard. A type is excused if the queue is below its guarantee in it already and the ask does not lack it."""
    spare = surplus(queue) - gone
    binding = named & (~lanes.negative_types(spare) | lacking)
    return bool(binding & wanted) and not lanes.negative_types(spare - victim) & binding


def maximum_lacks(lanes: Lanes, queue: Queue, size: Size) -> int:
    return size.short_in(queue.cap.room_soon()) & queue.cap.types if queue.cap else 0


def changed(lanes: Lanes, queue: Queue) -> int:
    """Filed with the answer 0, it is upset by any change beneath the queue."""
    return 1


def victim_order(victim: Ask) -> tuple[bool, bool, int]:
    return not victim.spec.allow_preempt_self, victim.spec.originator, -victim.age


def of_age_at(victim: Ask) -> int:
    return victim.allocated_at + victim.app.queue.policy.min_runtime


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
