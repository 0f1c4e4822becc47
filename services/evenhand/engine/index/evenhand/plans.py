"""The plans: which jobs have one, what each keeps, and which other jobs each binds.

A plan *keeps* some hosts and quotas. On each it can *spare* what will be left when its job has started. A job that the
plan binds, and that might *outlast* it by running past its horizon, may take no more than that.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Final

from evenhand.engine.index.evenhand.bitsets import Multiset
from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.jobs import Job, JobClass
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.index.evenhand.running import end_of
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.rules.plans import Place, outranks
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.model import facts

_WIDE: Final = 8  # A plan on more hosts than this remembers which of them are closed to each demand.

_A_LOOK: Final = 16  # A look at one plan costs as much as the union of so many sets.


class Plan:
    __slots__ = (
        "candidates", "closed", "firm", "horizon", "hosts", "job", "lacks_quota", "members", "moved",
        "open_ended", "owed", "patient_until", "pool", "quotas", "seen", "seniority", "since", "spots", "starts",
    )  # fmt: skip

    def __init__(self, job: Job, seniority: float, since: int) -> None:
        self.job, self.seniority, self.since = job, seniority, since
        self.firm = False  # Its job has headed its class for a whole turnover of the cluster.
        self.owed = False  # It was firm while its job was entitled, and so no longer yields to other entitled jobs.
        self.moved = since  # When its hosts were last chosen afresh.
        self.patient_until = since  # Until then it keeps the hosts that it has guessed.
        self.starts: int | None = None
        self.horizon = since  # The job cannot start before this. It is `starts`, if that is known.
        self.spots: list[Host] = []  # For each of the job's asks.
        self.members: dict[Host, list[Size]] = {}
        self.hosts = 0
        self.pool = 0  # That of its job, as `Plans.pools` has counted it.
        self.quotas: tuple[Quota, ...] = ()
        self.lacks_quota = False
        self.open_ended = False  # Nobody knows when its quota will be there, so no change on a host concerns it.
        self.closed: dict[Demand, int] = {}
        self.candidates = 0  # Only these hosts, and those that have changed since `seen`, can bring it forward.
        self.seen = 0

    def rank(self) -> tuple[float, Place]:
        return self.seniority, self.job.place

    def __repr__(self) -> str:
        return f"Plan({self.job.first.key!r})"


class Plans:
    def __init__(self, state: State, hosts: Hosts, waiting: Waiting) -> None:
        self.by_ask: dict[Ask, Plan] = {}
        self.by_class: dict[JobClass, list[Plan]] = {}
        self.by_leaf: dict[Queue, list[Plan]] = {}
        self.ranked: list[Plan] = []  # The most senior first.
        self.pools = Multiset()  # Those of the plans that do not lack quota.
        self.lacking_quota: dict[Plan, None] = {}
        self.on_host: dict[Host, dict[Plan, int]] = {}  # What each can spare there.
        self.on_quota: dict[Quota, dict[Plan, None]] = {}
        self.wide: dict[Plan, None] = {}
        self.holders = 0  # The classes that have a job with a plan.
        self.out_of_turn = 0  # Those of them whose plans may yield to classes that are no challengers.
        self.kept = 0  # The hosts.
        self.opened = 0  # The hosts on which plans have come to keep less.
        self.stale: dict[Plan, None] = {}  # These must be worked out anew before they bind anybody.
        self.improvable: dict[Plan, None] = {}  # These hold, but might keep less of what is free.
        self.unjournalled: dict[Ask, None] = {}
        self._state, self._hosts, self._waiting = state, hosts, waiting
        self.parked: dict[Ask, Plan] = {}  # Their jobs have changed, and may be filed again.
        self.version = 0  # It grows whenever a plan comes or goes, or comes to cover other hosts.
        self.offsets = any(queue.policy.priority_offset for queue in state.queues.values())
        self._ranked_classes: list[int] = []  # For each of `ranked`.

    # Who has a plan

    def add(self, plan: Plan, out_of_turn: bool = True) -> None:
        """A plan is `out_of_turn` if jobs that come before its own may be waiting behind other plans."""
        job_class, waiting = plan.job.job_class, self._waiting
        self.by_ask[plan.job.first] = plan
        self.by_class.setdefault(job_class, []).append(plan)
        self.by_leaf.setdefault(job_class.leaf, []).append(plan)
        at = self._position(plan)
        self.ranked.insert(at, plan)
        self._ranked_classes.insert(at, job_class.bit)
        self._count(plan, plan.lacks_quota)
        self.holders |= job_class.bit
        self.out_of_turn |= job_class.bit if out_of_turn else 0
        aside = waiting.blocked | waiting.deferred | waiting.young | waiting.gated | waiting.hopeless
        waiting.stirred |= aside and aside & waiting.order.beneath(job_class.leaf) & ~self.holders
        waiting.undefer(job_class.bit)
        self.stale[plan] = None

    def remove(self, plan: Plan) -> None:
        job_class = plan.job.job_class
        self.keep(plan, [], ())
        del self.by_ask[plan.job.first]
        at = self._position(plan)
        del self.ranked[at], self._ranked_classes[at]
        self._uncount(plan)
        self.by_class[job_class].remove(plan)
        if not self.by_class[job_class]:
            del self.by_class[job_class]
            self.holders ^= job_class.bit
            self.out_of_turn &= self.holders
        self.by_leaf[job_class.leaf].remove(plan)
        if not self.by_leaf[job_class.leaf]:
            del self.by_leaf[job_class.leaf]
        self.stale.pop(plan, None)
        self.improvable.pop(plan, None)
        if job_class.gate:
            self._waiting.deferred &= ~self._waiting.at_gates

    def _position(self, plan: Plan) -> int:
        return bisect_left(self.ranked, plan.rank(), key=Plan.rank)

    def _count(self, plan: Plan, lacks_quota: bool) -> None:
        plan.lacks_quota, plan.pool = lacks_quota, plan.job.job_class.pool
        if lacks_quota:
            self.lacking_quota[plan] = None
        else:
            self.pools.add(plan.pool)
        self.version += 1

    def _uncount(self, plan: Plan) -> None:
        if plan.lacks_quota:
            del self.lacking_quota[plan]
        else:
            self.pools.remove(plan.pool)
        self.version += 1

    def set_lacks_quota(self, plan: Plan, lacks: bool) -> None:
        if lacks != plan.lacks_quota:
            self._uncount(plan)
            self._count(plan, lacks)

    def update_pools(self, redefined: int) -> None:
        """These hosts have come, gone or been redefined."""
        for plan in self.by_ask.values():
            if (plan.pool | plan.job.job_class.pool) & redefined:
                self._uncount(plan)
                self._count(plan, plan.lacks_quota)
                plan.candidates, self.stale[plan] = 0, None

    def park(self, job: Job) -> None:
        """The job is about to leave its class. It keeps its plan if it joins one again before the next decision."""
        if plan := self.by_ask.get(job.first):
            spots = plan.spots
            self.remove(plan)
            plan.spots = spots
            self.parked[job.first] = plan

    def resume(self, job: Job) -> None:
        """The job has joined a class."""
        if plan := self.parked.pop(job.first, None):
            plan.job, plan.candidates = job, 0
            self.add(plan)
            self._waiting.retry(job.job_class.bit)

    def load(self, job: Job, fact: facts.Planned) -> None:
        plan = Plan(job, fact.seniority, fact.since)
        plan.moved, plan.patient_until = fact.moved, 2 * fact.moved - fact.since
        plan.spots = [self._hosts.of[node] for name in fact.nodes if (node := self._state.nodes.get(name))]
        self._waiting.is_entitled(job.job_class)  # Whom the plan covers depends on that.
        self.add(plan)

    def of(self, classes: int) -> Iterator[Plan]:
        for job_class in self._waiting.slots.of(classes & self.holders):
            yield from self.by_class[job_class]

    def juniors_first(self, classes: int) -> Iterable[Plan]:
        if (classes & self.holders).bit_count() * _A_LOOK < len(self.ranked):
            return sorted(self.of(classes), key=Plan.rank, reverse=True)
        return (plan for plan in reversed(self.ranked) if plan.job.job_class.bit & classes)

    # What a plan keeps

    def keep(self, plan: Plan, spots: list[Host], quotas: tuple[Quota, ...], horizon: int | None = None) -> None:
        before = {host: self.on_host[host].pop(plan) for host in plan.members}
        later = horizon is not None and horizon > plan.horizon
        plan.spots, plan.members, plan.hosts, plan.horizon = spots, {}, 0, horizon or plan.horizon
        plan.closed.clear()
        for host, ask in zip(spots, plan.job.asks, strict=False):
            plan.members.setdefault(host, []).append(ask.size)
        for host in plan.members:
            plan.hosts |= host.bit
            self.on_host.setdefault(host, {})[plan] = spare = self._spare(plan, host)
            if host in before and not later and before[host] == spare:
                del before[host]
        self.kept |= plan.hosts
        for host in before:
            self.opened |= host.bit if host.usable else 0
            if not self.on_host[host]:
                del self.on_host[host]
                self.kept ^= host.bit
        self.wide.pop(plan, None)
        if len(plan.members) > _WIDE:
            self.wide[plan] = None
        if later and plan.job.job_class.gate:
            self._waiting.deferred &= ~self._waiting.at_gates
        if plan.quotas or quotas:
            self._keep_quotas(plan, quotas, later)
        self.unjournalled[plan.job.first] = None

    def _keep_quotas(self, plan: Plan, quotas: tuple[Quota, ...], later: bool) -> None:
        for quota in plan.quotas:
            if later or quota not in quotas:
                self._waiting.undefer(quota.classes)
            del self.on_quota[quota][plan]
            if not self.on_quota[quota]:
                del self.on_quota[quota]
        plan.quotas = quotas
        for quota in quotas:
            self.on_quota.setdefault(quota, {})[plan] = None

    def _spare(self, plan: Plan, host: Host) -> int:
        layout, room = host.layout, room_at(host, plan.horizon)
        for size in plan.members[host]:
            if plan.starts is not None and not layout.fits(size, room):
                plan.candidates = 0
                self.stale[plan] = None
            room -= layout.footprint(size, layout.choose(size, room, shun=host.room))
        return layout.positive(room)

    def host_changed(self, host: Host) -> None:
        spares = self.on_host[host]
        for plan, before in spares.items():
            spares[plan] = spare = self._spare(plan, host)
            if spare != before and host.layout.positive(spare - before):
                plan.closed.clear()
                self.opened |= host.bit

    def forget_host(self, host: Host) -> None:
        for plan in list(self.on_host.get(host, ())):
            spots = plan.spots
            self.keep(plan, [], ())
            plan.spots, plan.candidates = [other for other in spots if other is not host], 0
            self.stale[plan] = None
        self.opened &= ~host.bit

    def withheld(self, plan: Plan) -> int:
        """The total of the room that is free now, and that the plan cannot spare."""
        roomy = [host for host in plan.members if host.amounts]
        return sum([host.layout.positive(host.room - self.on_host[host][plan]) & host.layout.amounts for host in roomy])

    def closed_to(self, plan: Plan, demand: Demand) -> int:
        """The hosts on which the plan cannot spare that much."""
        if demand not in plan.closed:
            short = (host for host in plan.members if not host.layout.fits(demand.size, self.on_host[host][plan]))
            plan.closed[demand] = sum(host.bit for host in short)
        return plan.closed[demand]

    # Whom a plan binds

    def queue_added(self, queue: Queue) -> None:
        self.offsets |= bool(queue.policy.priority_offset)

    def outranks(self, job: Job, holder: Job) -> bool:
        if job.job_class is holder.job_class:  # Only a class's head is tried, so no plan of the class may bind that.
            return job.place < holder.place
        may = self.offsets or self._waiting.required or job.job_class.leaf is holder.job_class.leaf
        return bool(may) and outranks(job.first, holder.first)

    def gives_way(self, plan: Plan, job: Job) -> bool:
        """Whether the job's own plan would be senior to this one."""
        holder, waiting = plan.job, self._waiting
        if self.outranks(job, holder):
            return True
        if holder.job_class.leaf is job.job_class.leaf or self.outranks(holder, job):
            return False
        return waiting.is_entitled(job.job_class) and not waiting.is_entitled(holder.job_class)

    def binds(self, plan: Plan, job: Job, starting: bool = True) -> bool:
        own, holder, waiting = self.by_ask.get(job.first), plan.job, self._waiting
        if own and own.rank() <= plan.rank():
            return False
        same_leaf = holder.job_class.leaf is job.job_class.leaf
        if self.outranks(job, holder):
            return False
        if not (same_leaf or plan.owed or waiting.required & holder.job_class.bit) and waiting.is_entitled(
            job.job_class
        ):
            return False
        return not (starting and waiting.by_usage & job.job_class.bit and waiting.order.is_lighter(job, holder))

    def surely_bound(self, plan: Plan, among: int, thorough: bool = False) -> int:
        """Those of some classes that the plan is known to bind, and that might outlast it.

        If the plan was given in turn, only a challenger or a holder can be ahead of it. To be `thorough` it does
        not rely on that, and leaves out all holders.
        """
        waiting, leaf = self._waiting, plan.job.job_class.leaf
        free = ~among | waiting.by_usage | waiting.required
        if holders := among & self.holders:
            free |= holders if thorough else self._senior_holders(plan, holders)
        free |= (waiting.promised & ~waiting.unentitled | self._with_offsets()) & ~waiting.order.beneath(leaf)
        in_turn = not (thorough or self.out_of_turn & plan.job.job_class.bit)
        if doubtful := (waiting.challengers | waiting.stirred | self.holders if in_turn else waiting.all) & ~free:
            free |= waiting.order.ahead_of(plan.job, doubtful)
        return waiting.catalogue.outlasting(plan.horizon) & ~free

    def _senior_holders(self, plan: Plan, among: int) -> int:
        """Those of some classes that have the plan, or one that is senior to it."""
        if among.bit_count() * _A_LOOK < len(self.ranked):
            return sum({own.job.job_class.bit for own in self.of(among) if own.rank() <= plan.rank()})
        return reduce(or_, self._ranked_classes[: self._position(plan) + 1], 0) & among

    def surely_free(self, plan: Plan, among: int) -> int:
        """Those of some classes that the plan is known not to bind whenever they may preempt for a guarantee."""
        waiting, job_class = self._waiting, plan.job.job_class
        if waiting.required & job_class.bit:
            return 0
        others = 0 if plan.owed else among & ~waiting.borderline & ~waiting.order.beneath(job_class.leaf)
        return others | waiting.order.ahead_of(plan.job, among)

    def _with_offsets(self) -> int:
        """The classes that may outrank another leaf's."""
        return self._waiting.all if self.offsets else 0

    def find_challengers(self) -> int:
        """Among the classes that are stirred, those to which a plan of their own leaf yields. It returns them too."""
        waiting, found = self._waiting, 0
        stirred, waiting.stirred = waiting.stirred & ~waiting.challengers, 0
        few = stirred.bit_count() < len(self.by_leaf)
        leaves = dict.fromkeys(own.leaf for own in waiting.slots.of(stirred)) if few else self.by_leaf
        for leaf in leaves:
            plans, among = self.by_leaf.get(leaf, ()), stirred & waiting.order.beneath(leaf)
            if not (plans and among):
                continue
            last = max([plan.job for plan in plans], key=lambda job: job.place)
            if ahead := waiting.order.ahead_of(last, among):
                planned = [plan.job.job_class.bit for plan in plans if plan.job is plan.job.job_class.head]
                found |= ahead & ~sum(planned)
        waiting.challengers |= found
        waiting.undefer(found)
        return found

    # The journal

    def judge(self) -> Iterator[facts.Fact]:
        for first in self.unjournalled:
            plan, journalled = self.by_ask.get(first), self._state.plans.get(first)
            if plan:
                nodes = tuple(sorted([host.node.id for host in plan.members]))
                fact = facts.Planned(first.key, plan.seniority, plan.since, plan.moved, plan.starts, nodes)
                if fact != journalled:
                    yield fact
            elif journalled:
                yield facts.PlanEnded(first.key)
        self.unjournalled.clear()


def room_at(host: Host, time: int) -> int:
    """The room then, by the time limits of the host's work."""
    room = host.soon
    for ask in host.node.allocations.values():
        if ask.limit and (end := end_of(ask)) and end[0] <= time:
            room += host.footprint(ask)
    return room
