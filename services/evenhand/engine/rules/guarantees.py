"""Evenhand's own rules of preemption: which job is entitled, and whose work it may take."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Final, Literal, NamedTuple, TypeAlias

from evenhand.engine.rules import order
from evenhand.engine.rules.jobs import has_requeue_left, whole_job
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import GUARD, LANE, LANE_BITS, Lanes, Size
from evenhand.model.commands import AskSpec
from evenhand.model.facts import NoPreemptionCode, PreemptionRule
from evenhand.model.quantities import SECOND
from evenhand.model.settings import PartitionSettings

OPTIONAL_ATTEMPTS: Final = (
    3  # A later attempt preempts only for a guarantee, so that no mix of options goes in circles.
)
SETTLING: Final = SECOND // 100  # Work is safe for so long, so that none is stopped in the instant of its start.

Protection: TypeAlias = Literal[
    "NOTHING_NEEDED", "DISABLED", "FENCED", "OWN_QUEUE", "NOT_ENTITLED", "SHARED_GUARANTEE", "WITHIN_GUARANTEE",
    "TOO_YOUNG", "OWN_APPLICATION", "HIGHER_PRIORITY",
]  # fmt: skip


class Ground(IntEnum):
    """Why a victim may be taken. A lower ground is used before a higher."""

    BORROWED = 0  # Its queue keeps its guarantee without it.
    PARTLY_BORROWED = 1  # Its queue is over its guarantee with it, and under without.
    FAIR_SHARE = 2
    WITHIN_QUEUE = 3
    RELOCATION = 4
    REQUIRED_NODE = 5


RULES: Final[dict[Ground, PreemptionRule]] = {
    Ground.BORROWED: "GUARANTEE",
    Ground.PARTLY_BORROWED: "GUARANTEE",
    Ground.FAIR_SHARE: "FAIR_SHARE",
    Ground.WITHIN_QUEUE: "WITHIN_QUEUE",
    Ground.RELOCATION: "RELOCATION",
    Ground.REQUIRED_NODE: "REQUIRED_NODE",
}


class RunningJob:
    """A running job as a whole: one allocation, or the members of a gang that have not been asked to end."""

    __slots__ = ("asks", "first", "leaf", "reluctance", "safe_until", "started", "total", "types")

    def __init__(self, asks: Sequence[Ask]) -> None:
        self.asks, self.first = asks, asks[0]
        self.leaf, self.started = self.first.app.queue, self.first.allocated_at
        self.total = self.types = 0
        for ask in asks:
            self.total += ask.size.packed
            self.types |= ask.size.types
        self.safe_until = self.started + max(self.leaf.policy.min_runtime, SETTLING)
        spec = self.first.spec
        self.reluctance = not spec.allow_preempt_self, spec.originator, offset_of(self.leaf.lineage)

    def __repr__(self) -> str:
        return f"RunningJob({self.first.key!r})"


def running_job(allocation: Ask) -> RunningJob:
    return RunningJob(whole_job(allocation))


def offset_of(queues: Iterable[Queue]) -> int:
    """The `priority.offset` of a leaf, carried up through these queues. A priority fence hides what is beneath it."""
    offset = 0
    for queue in queues:
        offset = queue.policy.priority_offset + (0 if queue.policy.priority_fence else offset)
    return offset


class Sides(NamedTuple):
    """For two leaves, the queues above each that do not also hold the other."""

    asking_types: int  # The types that a guarantee on the asking side names.
    giving: tuple[Queue, ...]  # The queues on the giving side that have a guarantee.
    giving_types: int
    fenced: bool
    outranks: bool  # The asking side has the higher `priority.offset`.


def sides(asking: Queue, giving: Queue) -> Sides:
    own = [queue for queue in asking.lineage if queue not in giving.lineage]
    other = [queue for queue in giving.lineage if queue not in asking.lineage]
    return Sides(
        asking_types=guaranteed_types(own),
        giving=tuple(queue for queue in other if queue.guaranteed.types),
        giving_types=guaranteed_types(other),
        fenced=any(queue.policy.preemption == "fence" for queue in own),
        outranks=offset_of(own) > offset_of(other),
    )


def guaranteed_types(queues: Iterable[Queue]) -> int:
    types = 0
    for queue in queues:
        types |= queue.guaranteed.types
    return types


def promised_types(leaf: Queue) -> int:
    return guaranteed_types(leaf.lineage)


def bar(settings: PartitionSettings, leaf: Queue, spec: AskSpec, types: int) -> NoPreemptionCode | None:
    """What keeps a job from preempting, however the cluster is used."""
    if spec.required_node is not None:
        return None
    if not settings.preemption:
        return "DISABLED"
    if not spec.allow_preempt_other:
        return "NOT_ALLOWED"
    return None if promised_types(leaf) & types or leaf.policy.optional_preemption else "NO_GUARANTEE"


def room_in_guarantee(queue: Queue, claimed: Mapping[Queue, int]) -> int:
    """What is left of the guarantee. Claims count as usage, and leaving allocations do not."""
    return queue.guaranteed.packed - queue.used + queue.leaving - claimed.get(queue, 0)


def exceeded(leaf: Queue, size: Size, claimed: Mapping[Queue, int], gone: Sequence[RunningJob] = ()) -> Queue | None:
    """The first queue whose guarantee would not cover the job. The leaf's own wins in the types that it names."""
    types = size.types
    for queue in leaf.lineage:
        if named := queue.guaranteed.types & types:
            room = room_in_guarantee(queue, claimed)
            if gone and queue is not leaf:
                room += sum(victim.total for victim in gone if queue in victim.leaf.lineage)
            if size.short_in(room) & named:
                return queue
            if queue is leaf:
                types &= ~named
    return None


def entitled(leaf: Queue, size: Size, claimed: Mapping[Queue, int], gone: Sequence[RunningJob] = ()) -> bool:
    return bool(promised_types(leaf) & size.types) and exceeded(leaf, size, claimed, gone) is None


def over_in(queue: Queue, lanes: Lanes) -> int:
    """The types in which the usage that stays is above the guarantee."""
    return lanes.negative_types(queue.guaranteed.packed - queue.used + queue.leaving) & queue.guaranteed.types


def may_be_borrowed(job: RunningJob, keeper: Queue, over: int, guaranteed: int) -> bool:
    """A quick test for the work that some entitled job might take. `guaranteed` has the types that any queue names.

    `keeper` is its leaf, or a queue above that has no guarantee beneath it, and is `over` its own in these types.
    """
    if job.leaf.policy.preemption == "disabled":
        return False
    covered = job.types & keeper.guaranteed.types
    return bool(not covered or covered != job.types & guaranteed or over & covered)


class Asking:
    """Judges running jobs as the victims of one waiting job, by the rules that are open to it.

    `entitled` opens the rule of guarantees, and `optional` the rules that its leaf has turned on. `now` is for ages.
    """

    def __init__(
        self,
        state: State,
        first: Ask,
        total: Size,
        claimed: Mapping[Queue, int],
        now: int,
        entitled: bool,
        optional: bool = False,
        sides_of: Callable[[Queue, Queue], Sides] = sides,
    ) -> None:
        self.entitled, self.optional = entitled, optional
        self.policy = first.app.queue.policy
        self._state, self._first, self._leaf, self._total = state, first, first.app.queue, total
        self._claimed, self._now, self._sides_of = claimed, now, sides_of
        self._sides: dict[Queue, Sides] = {}
        self._verdicts: dict[tuple[Queue, int, int], Ground | Protection] = {}  # For a first victim.
        self._bases: dict[Queue, order.Bases] = {}
        self._shares: dict[tuple[Queue, int], float] = {}

    def kind(self) -> Hashable:
        """Jobs of one kind get the same verdicts under the rule of guarantees, but for the work of their own leaves."""
        leaf = self._leaf
        return (
            leaf.parent,
            leaf.guaranteed.types,
            leaf.policy.preemption,
            self._total.types,
            self._first.spec.attempt == 1,
        )

    def as_sibling(self) -> "Asking":
        """The same for a job of its kind in a further leaf, which holds nothing."""
        other = Asking(
            self._state, self._first, self._total, self._claimed, self._now, self.entitled, sides_of=self._sides_of
        )
        leaf, types = self._leaf, self._leaf.guaranteed.types
        other._sides[leaf] = Sides(types, (leaf,) if types else (), types, leaf.policy.preemption == "fence", False)
        return other

    @property
    def own_leaf(self) -> Queue | None:
        """That from which no guarantee lets it take. A further sibling has none."""
        return None if self._leaf in self._sides else self._leaf

    def safe_until(self, victim: RunningJob) -> int:
        """A required node passes over `preemption.minruntime`."""
        return victim.started + SETTLING if self._first.spec.required_node else victim.safe_until

    def verdict(self, victim: RunningJob, short: int, taken: Collection[RunningJob]) -> Ground | Protection:
        """Whether the job, short of these types, may take the victim after those `taken`."""
        if not victim.types & short:
            return "NOTHING_NEEDED"
        verdict = self._whatever_its_age(victim, short, taken)
        if self._now < victim.safe_until and isinstance(verdict, Ground) and self._now < self.safe_until(victim):
            return "TOO_YOUNG"
        return verdict

    def _whatever_its_age(self, victim: RunningJob, short: int, taken: Collection[RunningJob]) -> Ground | Protection:
        first, leaf = self._first, victim.leaf
        if first.spec.required_node is not None:
            if victim.first.app is first.app:
                return "OWN_APPLICATION"
            return "HIGHER_PRIORITY" if victim.first.spec.priority > first.spec.priority else Ground.REQUIRED_NODE
        if leaf.policy.preemption == "disabled":
            return "DISABLED"
        between = self._sides.get(leaf)
        if between is None and leaf is not self._leaf:
            between = self._sides[leaf] = self._sides_of(self._leaf, leaf)
        if between and between.fenced:
            return "FENCED"
        verdict: Ground | Protection = "NOT_ENTITLED" if between else "OWN_QUEUE"
        if between and self.entitled:
            if taken:
                verdict = self._borrowed(victim, between, short, taken)
            elif (known := self._verdicts.get(key := (leaf, victim.total, short))) is None:
                verdict = self._verdicts[key] = self._borrowed(victim, between, short, taken)
            else:
                verdict = known
        if isinstance(verdict, Ground) or not self.optional:
            return verdict
        if between and self.policy.fair_share and self._shared_out(victim, between, taken):
            return Ground.FAIR_SHARE
        if not between and self.policy.within_queue and victim.first.spec.priority < first.spec.priority:
            return Ground.WITHIN_QUEUE
        return Ground.RELOCATION if self.policy.relocate and _is_movable(victim) else verdict

    def _borrowed(
        self, victim: RunningJob, between: Sides, short: int, taken: Collection[RunningJob]
    ) -> Ground | Protection:
        """A type that no guarantee of the victim names is all borrowed.

        But work that its own guarantee covers in other types is entitled too. It goes last, only for a type that the
        job was promised, and only to a first attempt, or two such jobs would take turns for ever.
        """
        size = self._total
        if not (between.asking_types & size.types or between.giving_types & victim.types):
            return "SHARED_GUARANTEE"
        named, unnamed = between.giving_types & victim.types, victim.types & short & ~between.giving_types
        takes_unnamed = unnamed and between.asking_types & size.types
        if takes_unnamed and not named:
            return Ground.BORROWED
        ground = self._left_over(victim, between, named if takes_unnamed else named & short, taken)
        if ground is None and unnamed & between.asking_types and self._first.spec.attempt == 1:
            return Ground.PARTLY_BORROWED
        return "WITHIN_GUARANTEE" if ground is None else ground

    def _left_over(
        self, victim: RunningJob, between: Sides, types: int, taken: Collection[RunningJob]
    ) -> Ground | None:
        """The best ground in any of the types. It is None if the victim's side is over its guarantee in none."""
        best = None
        while types and best is not Ground.BORROWED:
            shift = types.bit_length() - LANE_BITS
            types ^= GUARD << shift
            if (ground := _left_over(victim, between.giving, shift, taken)) is not None:
                best = ground
        return best

    def _bases_of(self, leaf: Queue) -> order.Bases:
        if leaf not in self._bases:
            self._bases[leaf] = order.share_bases(self._state, leaf)
        return self._bases[leaf]

    def _share(self, leaf: Queue, change: int) -> float:
        share = self._shares.get((leaf, change))
        if share is None:
            used = leaf.used - leaf.leaving + self._claimed.get(leaf, 0) + change
            share = self._shares[leaf, change] = order.queue_share(used, self._bases_of(leaf))
        return share

    def has_more(self, leaf: Queue) -> bool:
        """Whether the leaf's share is at least what the job's own leaf would have with the job."""
        return leaf is not self._leaf and self._share(self._leaf, self._total.packed) <= self._share(leaf, 0)

    def room_in_share(self, leaves: Iterable[Queue]) -> tuple[int, int]:
        """The most that the job's leaf could add while one of these `has_more`, and the types in which that holds."""
        leaf, room, types = self._leaf, 0, 0
        most = max([self._share(other, 0) for other in leaves if other is not leaf], default=0.0)
        for shift, base in self._bases_of(leaf):
            if base:  # A little is added, so that rounding rules out no job.
                room, types = (
                    room + (min(int(most * base * (1 + 1e-9)) + 1, LANE >> 2) << shift),
                    types | GUARD << shift,
                )
        return room - (leaf.used - leaf.leaving + self._claimed.get(leaf, 0)), types

    def slack(self, leaf: Queue) -> list[tuple[int, int]]:
        """By lane, the most that a leaf which `has_more` could give, and still have more in that type."""
        own, used = self._share(self._leaf, self._total.packed), leaf.used - leaf.leaving + self._claimed.get(leaf, 0)
        return [
            (shift, amount)
            for shift, base in self._bases_of(leaf)
            if (amount := (used >> shift & LANE) - int(own * (base or 0) * (1 - 1e-9))) >= 0
        ]

    def may_take(self, victim: RunningJob) -> bool:
        """A quick test for the work that fair share or priority might give to the job."""
        if victim.leaf is self._leaf:
            return self.policy.within_queue and victim.first.spec.priority < self._first.spec.priority
        own = self._share(self._leaf, self._total.packed)
        return self.policy.fair_share and own <= self._share(victim.leaf, -victim.total)

    def _shared_out(self, victim: RunningJob, between: Sides, taken: Collection[RunningJob]) -> bool:
        """Only borrowed room is shared out, so the victim's queue keeps its guarantee."""
        gone = victim.total + sum(other.total for other in taken if other.leaf is victim.leaf)
        if self._share(self._leaf, self._total.packed) > self._share(victim.leaf, -gone):
            return False
        named = between.giving_types & victim.types
        return not named or self._left_over(victim, between, named, taken) is Ground.BORROWED


def _is_movable(job: RunningJob) -> bool:
    """It must come back whole, as the same members."""
    first = job.first
    whole = first.gang is None or len(job.asks) == first.gang.spec.size
    return whole and has_requeue_left(first) and not first.spec.held


def _left_over(victim: RunningJob, queues: Sequence[Queue], shift: int, taken: Collection[RunningJob]) -> Ground | None:
    """In one type. Victims may go in any order, so a queue must still be over its guarantee before the largest."""
    ground = Ground.BORROWED
    for queue in queues:
        if queue.guaranteed.types >> shift & GUARD:
            total = largest = victim.total >> shift & LANE
            for other in taken:
                if queue in other.leaf.lineage:
                    total += (amount := other.total >> shift & LANE)
                    largest = amount if amount > largest else largest
            surplus = (queue.used - queue.leaving >> shift & LANE) - (queue.guaranteed.packed >> shift & LANE)
            if surplus - total + largest <= 0:
                return None
            if surplus < total:
                ground = Ground.PARTLY_BORROWED
    return ground
