"""YuniKorn's laws of preemption between queues: which ask may preempt, and whose work it may take.

What the configuration fixes is in `QueuePair`. What depends on usage is asked through a *probe*: in which of some
types a gauge of one queue, plus an offset, is at least zero. The engine passes a probe that notes the answers, since
a verdict stands for as long as they do.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from evenhand.engine.rules.victims import Protection, immunity, surplus
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE_BITS, Size
from evenhand.model.facts import NoPreemptionCode

Gauge: TypeAlias = Callable[[Queue], int]  # It gives a packed amount.
Probe: TypeAlias = Callable[[Gauge, Queue, int, int], int]  # The offset includes the guard bits.


def read(gauge: Gauge, queue: Queue, offset: int, types: int) -> int:
    """The plain probe."""
    return (gauge(queue) + offset) & types


def deficit(queue: Queue) -> int:
    """What is left of the queue's guarantee."""
    return queue.guaranteed.packed - queue.used + queue.leaving


def lanes_of(types: int) -> int:
    """All bits of the types' lanes."""
    return 2 * types - (types >> (LANE_BITS - 1))


# Who may preempt


class Guarantee(NamedTuple):
    """A queue whose guarantee must cover a preemptor, in these types."""

    queue: Queue
    types: int


def guarantees_for(leaf: Queue, size: Size) -> list[Guarantee]:
    """The leaf's own guarantee wins in the types that it names, and its ancestors only supply the others."""
    others = size.types & ~leaf.guaranteed.types
    named = ((queue, queue.guaranteed.types & (size.types if queue is leaf else others)) for queue in leaf.lineage)
    return [Guarantee(queue, types) for queue, types in named if types]


def bar(state: State, ask: Ask, guarantees: Sequence[Guarantee]) -> NoPreemptionCode | None:
    """What keeps the ask from ever preempting for its guarantee, however the cluster is used."""
    if not state.settings.preemption:
        return "DISABLED"
    if not ask.spec.allow_preempt_other:
        return "NOT_ALLOWED"
    return None if guarantees else "NO_GUARANTEE"


def exceeded(
    ask: Ask, guarantees: Sequence[Guarantee], left: Gauge, gone: Sequence[Ask] = (), probe: Probe = read
) -> Guarantee | None:
    """The gate: the first guarantee that would not cover the ask, once the victims in `gone` are gone.

    `left` is a queue's `deficit` less all claims beneath it, the ask's own too.
    """
    test = ask.size.test + (0 if ask.victims is None else ask.size.packed)
    for guarantee in guarantees:
        queue, types = guarantee
        freed = sum([victim.size.packed for victim in gone if queue in victim.app.queue.lineage]) if gone else 0
        others = ask.size.packed & ~lanes_of(types)  # They are taken out again, so that more asks ask the same.
        if probe(left, queue, test + others + freed, types) != types:
            return guarantee
    return None


# Whose work it may take


class Side:
    """The queues from a leaf up to, but without, the nearest that also holds another leaf."""

    __slots__ = ("fence", "guaranteed", "offset", "priority_fenced", "types")

    def __init__(self, leaf: Queue, other: Queue) -> None:
        queues = [queue for queue in leaf.lineage if queue not in other.lineage]
        self.guaranteed = [queue for queue in queues if queue.guaranteed.types]
        self.fence = next((queue for queue in queues if queue.policy.preemption == "fence"), None)
        self.types = 0  # Those that a guarantee on this side names.
        self.offset = 0
        self.priority_fenced = False
        for queue in queues:
            self.types |= queue.guaranteed.types
            self.offset = queue.policy.priority_offset + (0 if queue.policy.priority_fence else self.offset)
            self.priority_fenced |= queue.policy.priority_fence

    def rank(self, priority: int) -> int:
        """The priority, carried up this side."""
        return self.offset if self.priority_fenced else self.offset + priority


class QueuePair:
    """What holds between an asking leaf and a giving one, whatever their usage."""

    __slots__ = ("asking", "barrier", "depth", "giving", "judged")

    def __init__(self, asking: Queue, giving: Queue) -> None:
        self.asking, self.giving = Side(asking, giving), Side(giving, asking)
        self.depth = sum(queue in giving.lineage for queue in asking.lineage)  # Of the nearest queue that holds both.
        self.barrier: Protection | None = None
        if asking is giving:
            self.barrier = "OWN_QUEUE"
        elif self.asking.fence:
            self.barrier = "FENCED"
        elif giving.policy.preemption == "disabled":
            self.barrier = "DISABLED"
        # The sibling rule: an asking leaf with a guarantee of its own sets those of its ancestors aside.
        everyone = [queue for queue in giving.lineage if queue.guaranteed.types]
        self.judged = self.giving.guaranteed if asking.guaranteed.types else everyone

    def protection(self, ask: Ask, allocation: Ask) -> Protection | None:
        """What the configuration alone protects the allocation by."""
        types = allocation.size.types
        if not types & ask.size.types:
            return "NOTHING_NEEDED"
        if self.barrier:
            return self.barrier
        if not (self.asking.types & ask.size.types or self.giving.types & types):
            return "SHARED_GUARANTEE"
        is_higher = self.giving.rank(allocation.spec.priority) > self.asking.rank(ask.spec.priority)
        return "HIGHER_PRIORITY" if is_higher else None

    def outranks(self, priority: int, holders_priority: int) -> bool:
        """Whether an ask of this priority may set aside a stale reservation."""
        return self.asking.rank(priority) > self.giving.rank(holders_priority)


class Need(NamedTuple):
    """What an ask lacks, on one node and under the maxima on its path."""

    ask: Ask
    lacking: int  # The types that it is short of.
    scope: Queue | None  # The first queue whose maximum it does not fit. Victims must lie beneath it.
    guards: int  # Those of all lanes.


def protection(need: Need, allocation: Ask, now: int) -> Protection | None:
    """The whole verdict on an allocation as the ask's first victim. The engine asks the same in three steps."""
    pair = QueuePair(need.ask.app.queue, allocation.app.queue)
    return (
        immunity(allocation, now)
        or pair.protection(need.ask, allocation)
        or protection_by_usage(need, pair, allocation)
    )


def protection_by_usage(
    need: Need, pair: QueuePair, allocation: Ask, taken: Sequence[Ask] = (), probe: Probe = read
) -> Protection | None:
    """What protects the allocation as queues stand, with the victims in `taken` gone."""
    if need.scope and pair.depth < len(need.scope.lineage):
        return "OUTSIDE_MAXIMUM"
    if pair.judged and not _any_over(need, pair.judged, probe):
        return "WITHIN_GUARANTEE"
    for queue in pair.giving.guaranteed:
        if not _can_spare(need, queue, allocation, taken, probe):
            return "CANNOT_BE_SPARED"
    return None


def _any_over(need: Need, queues: Sequence[Queue], probe: Probe) -> bool:
    """Whether one of the queues is over its guarantee in a type that the ask uses."""
    for queue in queues:
        types = queue.guaranteed.types & need.ask.size.types
        if probe(deficit, queue, need.guards, types) != types:
            return True
    return False


def _can_spare(need: Need, queue: Queue, allocation: Ask, taken: Sequence[Ask], probe: Probe) -> bool:
    """The guard: whether the queue keeps its guarantee without the allocation.

    A type is excused if the queue is below its guarantee in it already and the ask does not lack it. At least one
    type that the ask uses must be left unexcused.
    """
    named = queue.guaranteed.types & allocation.size.types
    if not named:
        return True
    # Only the guaranteed types go into the offsets, so that more victims ask the same question.
    lanes, offset = lanes_of(named), need.guards
    for victim in taken:
        if queue in victim.app.queue.lineage:
            offset -= victim.size.packed & lanes
    kept_after = probe(surplus, queue, offset - (allocation.size.packed & lanes), named)
    binding = named if kept_after == named else probe(surplus, queue, offset, named) | named & need.lacking
    return bool(binding & need.ask.size.types) and not binding & ~kept_after
