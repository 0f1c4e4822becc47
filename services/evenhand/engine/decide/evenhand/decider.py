"""The order of the steps. Each call of `decide` takes the first step that is possible:

1. A job that has claimed its room starts, or gives the claim up. A placeholder is swapped.
2. The *front* of the line is served in service order: a job starts, or else it gets a plan.
3. An entitled job that has waited for `preemption.delay` takes victims.
4. The rest *backfill*: they start where they cannot delay a plan.
5. A job takes victims by one of the optional rules.

A step either changes the state, or learns that a class of jobs is not worth that step until something changes.
"""

from itertools import islice
from typing import Final

from evenhand.engine.decide.decision import Decision, Placement, commit
from evenhand.engine.decide.evenhand import claims, placeholders
from evenhand.engine.decide.evenhand.arranging import Spot
from evenhand.engine.decide.evenhand.backfill import Allowance, hosts_with_room
from evenhand.engine.decide.evenhand.checks import check
from evenhand.engine.decide.evenhand.planning import Planner
from evenhand.engine.decide.evenhand.preemption import Preemption
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job, JobClass
from evenhand.engine.rules.order import queue_share, share_bases
from evenhand.engine.rules.plans import outranks
from evenhand.engine.transitions import Transitions

# What some steps cost, in the units of `Decider.work`.
_DECIDING: Final = 40
_ARRANGING: Final = 10  # For each member.
_MEASURING: Final = 50  # For each host.

_SIZED_AT_ONCE: Final = 100
_TURNOVER_MIN: Final = 16  # The fewest starts between two looks for a job that starves.


class EvenhandDecider:
    def __init__(self, transitions: Transitions) -> None:
        self.index = Index(transitions.state, transitions.timers, transitions.drop_index)
        self.judge = self.index.judge
        self._transitions = transitions
        self._waiting, self._plans = self.index.waiting, self.index.plans
        self._planner = Planner(self.index)
        self._preemption = Preemption(self.index)
        self._shortcuts = claims.Shortcuts(transitions, self.index)
        self._next_look = 0
        # A plan for quota can wait until it is needed, unless the order of the leaves under a maximum may change first.
        queues = transitions.state.queues.values()
        self._shares_a_maximum = any(own.parent and not own.settings.leaf and own.max.types for own in queues)
        self._at_rest = False

    @property
    def work(self) -> int:
        return self.index.work

    def check(self) -> None:
        check(self.index, self._at_rest)

    def decide(self) -> bool:
        index, waiting, plans = self.index, self._waiting, self._plans
        index.work += _DECIDING
        self._at_rest, intake = False, index.intake
        if not index.settle():
            return True
        if intake.claims_due or intake.broken_claims or intake.swaps_due:
            self._follow_up()
            return True
        aside = waiting.gated or waiting.blocked or waiting.deferred or waiting.hopeless
        if waiting.all and not (aside or plans.by_ask) and waiting.may_fit == waiting.all:  # All are at the front.
            if not self._start_at_a_glance(job_class := waiting.order.first(waiting.all)):
                self._serve(job_class, waiting.all)
            return True
        if plans.holders & waiting.gated:
            plans.remove(next(plans.of(waiting.gated)))
            return True
        live = waiting.all ^ waiting.gated
        unblocked = live & ~(waiting.blocked | waiting.deferred)
        ready = unblocked & waiting.may_fit
        seeking = (index.coverage.uncovered() | waiting.challengers) & ~waiting.hopeless
        front = ready & (seeking | plans.holders | waiting.by_usage) | unblocked & seeking & ~waiting.young
        if ready & plans.out_of_turn:
            front |= ready
        if waiting.blocked and (index.running.ends or self._shares_a_maximum):
            front |= live & index.coverage.uncovered_without_quota() & ~waiting.young & ~waiting.hopeless
        if front:
            self._serve(waiting.order.first(front), seeking)
            return True
        if waiting.newcomers:
            waiting.time_newcomers()
        if waiting.outbid and waiting.outbid & waiting.deferred:
            index.witnesses.review()
        preempting = live & waiting.preempting & ~waiting.hopeless & ~waiting.over_limit
        entitled = waiting.promised & ~waiting.unentitled | waiting.borderline & ~waiting.unlucky | waiting.required
        if due := preempting & entitled & ~(waiting.no_victims | waiting.capped | waiting.outbid & waiting.deferred):
            self._preempt(waiting.order.first(due), optional=False)
        elif ready:
            self._try(waiting.order.first(ready, backfill=True))
        elif due := preempting & waiting.optional & ~waiting.no_options:
            self._preempt(self._poorest(due), optional=True)
        else:
            self._at_rest = not self._tidy_up(live)
        return not self._at_rest

    def _follow_up(self) -> None:
        index, intake = self.index, self.index.intake
        if intake.broken_claims:
            self._transitions.unreserve(intake.broken_claims.popitem()[0])
        elif intake.claims_due:
            first, _ = intake.claims_due.popitem(last=False)
            claims.review(self._transitions, index, intake.claim_of[first])
        else:
            placeholders.swap(self._transitions, index, intake.swaps_due.popitem(last=False)[0])

    def _tidy_up(self, live: int) -> bool:
        """Does what was put off for as long as jobs could start. Says whether there was anything."""
        index, waiting, plans = self.index, self._waiting, self._plans
        if plans.stale or plans.improvable:
            self._planner.work_out(next(iter(plans.stale or plans.improvable)))
            return True
        for job_class in islice(waiting.slots.of(waiting.unsized), _SIZED_AT_ONCE) if waiting.unsized else ():
            self._planner.is_hopeless(job_class)
        if index.intake.claim_of and self._shortcuts.take_one():
            return True
        if waiting.unsized:
            return True
        while index.intake.timers_due:
            placeholders.review_timer(self._transitions, index, self._planner, index.intake.timers_due.popitem()[0])
        return index.starts >= self._next_look and self._feed_starving(live)

    # Starting

    def _serve(self, job_class: JobClass, seeking: int) -> None:
        """The class is at the front. Its head starts, or gets a plan, or the class is found not to belong there."""
        waiting, plans, bit, job = self._waiting, self._plans, job_class.bit, job_class.head
        if not waiting.blocked & bit:
            if waiting.may_fit & bit:
                self._try(job_class)
                if not job.waiting or waiting.may_fit & bit or not seeking & bit:
                    return
            elif job_class.quotas and waiting.is_blocked(job_class):
                return
            if plans.on_quota and (deferred := Allowance(self.index, job).deferred()):
                waiting.deferred |= deferred
                return
        if self._planner.is_hopeless(job_class) or waiting.is_young(job_class):
            return
        if waiting.promised & ~waiting.unentitled & bit and not waiting.is_entitled(job_class):
            return
        challenges = waiting.challengers & bit and any(
            plans.outranks(job, plan.job) for plan in plans.of(waiting.catalogue.suited_by(job_class.pool))
        )
        waiting.challengers &= ~bit
        if job.first not in plans.by_ask and (challenges or (waiting.blocked | self.index.coverage.uncovered()) & bit):
            self._give_plan(job, out_of_turn=bool(waiting.blocked & bit))

    def _give_plan(self, job: Job, out_of_turn: bool = True) -> None:
        self._planner.give_plan(job, out_of_turn)
        if job.first.spec.placeholder:
            self.index.intake.timers_due[job.first.app] = None

    def _try(self, job_class: JobClass) -> None:
        """Starts the head of the class if it can. If it first has to bring plans up to date, it does only that."""
        index, waiting, plans, job = self.index, self._waiting, self._plans, job_class.head
        if job_class.quotas and (waiting.is_blocked(job_class) or self._plan_for_quota(job_class)):
            return
        if not plans.by_ask and self._start_at_a_glance(job_class):
            return
        with_room = hosts_with_room(index, job)
        if all(with_room):
            if plans.stale and self._planner.work_out_for(job):
                return
            allowance = Allowance(index, job)
            index.work += _ARRANGING * len(job.asks)
            if plans.by_ask and (deferred := allowance.deferred()):
                if plan := plans.by_ask.get(job.first):  # It waits for quota, and so holds no node.
                    plans.remove(plan)
                waiting.deferred |= job_class.bit if plan else deferred
                return
            if spots := allowance.arrange(with_room) or self._as_planned(job, allowance):
                self._start(job, spots)
                return
        index.openings.failed(job_class.bit)

    def _start_at_a_glance(self, job_class: JobClass) -> bool:
        """While no plan binds anybody, a single ask that has its quota mostly finds room on one of the first hosts."""
        demand, node_order = job_class.single, self.index.node_order
        if demand is None or self.index.hosts.closing:
            return False
        for quota in job_class.quotas:
            if quota.short(demand.size, quota.room):
                return False
        if host := node_order.at_a_glance(demand):
            devices = node_order.devices(demand, host, host.room) if host.layout.banks else None
            self._transitions.allocate(job_class.head.first, host.node, False, devices)
        return host is not None

    def _as_planned(self, job: Job, allowance: Allowance) -> list[Spot] | None:
        """Unlike members may fit in the way that their plan found, and in no way that the node order finds."""
        plan = self._plans.by_ask.get(job.first)
        if plan is None or len(job.job_class.shape.parts) == 1 or len(plan.spots) != len(job.asks) or not plan.hosts:
            return None
        rooms, spots = {host: allowance.room(host) for host in plan.members}, []
        for demand, host in zip(job.job_class.shape.members(), plan.spots, strict=True):
            if not (host.bit & demand.pool & ~self.index.hosts.closing and host.layout.fits(demand.size, rooms[host])):
                return None
            spots.append(Spot(host, host.layout.choose(demand.size, rooms[host])))
            rooms[host] -= host.layout.footprint(demand.size, spots[-1].devices)
        return spots

    def _start(self, job: Job, spots: list[Spot]) -> None:
        plans, limit = self._plans, job.job_class.limit
        if limit and plans.by_ask:  # A plan could count on the room of a job that ends in time, and keep less.
            for plan in plans.of(self._waiting.catalogue.suited_by(spots[0].host.bit)):
                if self.index.state.now + limit <= plan.horizon and any(s.host not in plan.members for s in spots):
                    plans.improvable[plan] = None
        if len(spots) == 1 and not job.first.spec.placeholder:
            self._transitions.allocate(job.first, spots[0].host.node, devices=spots[0].devices)
        else:
            starts = [Placement(ask, host.node, devices) for ask, (host, devices) in zip(job.asks, spots, strict=True)]
            commit(self._transitions, Decision(starts=starts))

    # Plans that are given only when they are needed

    def _plan_for_quota(self, job_class: JobClass) -> bool:
        """Before a job takes quota, one that comes first and lacks that quota gets a plan. Says whether one did.

        A job that has only just come never goes first here, since the other's plan was due before.
        """
        waiting, plans = self._waiting, self._plans
        for quota in job_class.quotas:
            seeking = quota.blocking
            if quota in plans.on_quota or seeking & plans.holders:
                seeking &= waiting.challengers and waiting.challengers | plans.holders  # Its plan may yield to one.
            while among := seeking & ~(waiting.gated | waiting.hopeless | waiting.young):
                first = waiting.order.first(among if waiting.is_young(job_class) else among | job_class.bit)
                if first is job_class or first.head.first in plans.by_ask:
                    break
                if not (self._planner.is_hopeless(first) or waiting.is_young(first)):
                    waiting.challengers &= ~first.bit
                    self._give_plan(first.head)
                    return True
        return False

    def _feed_starving(self, live: int) -> bool:
        """Shares could put a job second for ever. So once in each turnover of the cluster the oldest gets a plan too.

        Only a job that has headed its class all that time counts, so queues that simply take turns are left alone.
        """
        index, waiting, plans = self.index, self._waiting, self._plans
        self._next_look = index.starts + max(2 * index.running.count, len(waiting.by_key), _TURNOVER_MIN)
        for plan in plans.of(waiting.lingering):
            plan.firm, plan.owed = True, plan.owed or waiting.is_entitled(plan.job.job_class)
        among, waiting.lingering = waiting.lingering & live & ~waiting.hopeless & ~plans.holders, waiting.all
        if not among:
            return False
        fed = 0
        for plan in plans.by_ask.values():
            fed |= plan.job.job_class.pool if plan.firm and plan.hosts else 0
        outranked: dict[object, int] = {}
        for job_class in sorted(waiting.slots.of(among), key=lambda own: own.head.first.age):
            key = job_class.leaf, job_class.pool
            if job_class.pool & fed or waiting.is_young(job_class) or self._is_next_in_turn(job_class):
                continue
            if key not in outranked:
                near = waiting.order.beneath(job_class.leaf) & waiting.catalogue.suited_by(job_class.pool)
                outranked[key] = waiting.order.first(near & live & ~waiting.hopeless).slot
            if not outranks(waiting.slots.members[outranked[key]].head.first, job_class.head.first):
                self._give_plan(job_class.head)
                plans.by_ask[job_class.head.first].firm = True
                return True
        return False

    def _is_next_in_turn(self, job_class: JobClass) -> bool:
        """It has not been passed over, since an older job has the plan for its pool."""
        return any(
            plan.hosts
            and plan.job.first.age < job_class.head.first.age
            and not job_class.pool & ~plan.job.job_class.pool
            for plan in self._plans.by_ask.values()
        )

    # Preempting

    def _poorest(self, due: int) -> JobClass:
        """Where room is shared out, claims count toward a share. Otherwise one leaf would take another's part too."""
        state, order, claimed = self.index.state, self._waiting.order, self.index.quotas.claimed
        heads = [order.first(due)]
        while (leaf := heads[-1].leaf).policy.fair_share and leaf in claimed and (due := due & ~order.beneath(leaf)):
            heads.append(order.first(due))
        if len(heads) == 1:
            return heads[0]
        return min(
            heads, key=lambda own: queue_share(own.leaf.used + claimed.get(own.leaf, 0), share_bases(state, own.leaf))
        )

    def _preempt(self, job_class: JobClass, optional: bool) -> None:
        waiting, bit = self._waiting, job_class.bit
        job = job_class.preemptors.first() or job_class.head
        if self._planner.is_hopeless(job_class) or (waiting.is_blocked(job_class) and waiting.over_limit & bit):
            return
        if not (optional or waiting.is_entitled(job_class) or (waiting.borderline | waiting.required) & bit):
            return
        if not optional and waiting.is_capped(job_class):
            return
        if optional and self._plans.stale and self._planner.work_out_for(job):
            return
        if not optional and waiting.may_fit & ~waiting.blocked & ~waiting.deferred & bit and job is job_class.head:
            self._try(job_class)
            return
        self.index.note_surpluses()
        if not optional and (measured := self.index.reach.measure_some()):
            self.index.work += _MEASURING * measured
            return
        work = self.work
        decision = self._preemption.by_options(job) if optional else self._preemption.for_guarantee(job)
        if decision and not decision.victims:
            if self._plans.stale and self._planner.work_out_for(job):
                return
            decision = self._without_victims(job, insisting=False)
            # A guarantee comes before a plan of its own leaf. Nobody is stopped for it while the room is there.
            if (
                not (decision or optional)
                and waiting.is_entitled(job_class)
                and (other := self._preemption.beside_plans(job))
            ):
                decision = self._without_victims(job, insisting=True) or other
            waiting.near_miss |= 0 if decision else bit
        if decision:
            commit(self._transitions, decision)
        elif optional:
            waiting.no_options |= bit
            self.index.pacing.charge(_DECIDING + self.work - work)
        elif self._preemption.had_hosts and waiting.unentitled & ~waiting.required & bit:
            self.index.borderline_pacing.failed(bit)
        elif waiting.near_miss & bit:
            self._preemption.note_near_miss(job)
        else:
            self._preemption.note_failure(job)

    def _without_victims(self, job: Job, insisting: bool) -> Decision | None:
        """The room is there, or will be once the leaving allocations are gone. But a plan may keep it."""
        index, job_class = self.index, job.job_class
        with_room = hosts_with_room(index, job)
        for soon in (False, True):
            allowance = Allowance(index, job, soon, insisting)
            blocked = not soon and any(quota.short(job_class.total, quota.room) for quota in job_class.quotas)
            if not (blocked or allowance.deferred()) and (spots := allowance.arrange(with_room)):
                found = [
                    Placement(ask, host.node, devices) for ask, (host, devices) in zip(job.asks, spots, strict=True)
                ]
                return Decision(claims=found) if soon else Decision(starts=found)
        return None
