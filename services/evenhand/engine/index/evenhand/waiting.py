"""The classes of waiting jobs, and what is known about each, as sets of bits.

The decider combines these sets to find what is worth a try. A failed try moves a class out of them, and a change that
may help moves it back, so the work follows what changes and not what waits.
"""

from collections.abc import Sequence
from typing import Final

from evenhand.engine.index.admission import AdmissionGate
from evenhand.engine.index.evenhand.bitsets import Slots
from evenhand.engine.index.evenhand.catalogue import Catalogue
from evenhand.engine.index.evenhand.guesses import RunTimes
from evenhand.engine.index.evenhand.hosts import Hosts, demand_key
from evenhand.engine.index.evenhand.jobs import Job, JobClass, Key, Shape, shape_of
from evenhand.engine.index.evenhand.line import ServiceOrder
from evenhand.engine.index.evenhand.quotas import Quota, Quotas
from evenhand.engine.rules import guarantees, shares
from evenhand.engine.rules.ages import ROUNDS
from evenhand.engine.rules.plans import PLAN_AFTER, place
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.timers import Timers
from evenhand.model.commands import AskSpec

_FEW: Final = 4  # So few classes are tested one by one.


def kind_of(app: App, needs: object, spec: AskSpec) -> Key:
    """What the jobs of one class have in common. `needs` stands for their shape."""
    policy = app.queue.policy
    owner = app if policy.fair and not policy.half_life else app.spec.user
    return needs, app.queue, owner, app.group, spec.time_limit, spec.allow_preempt_other


class Waiting:
    """Every set of classes here is an integer, with the bit of each member set."""

    def __init__(self, state: State, timers: Timers, hosts: Hosts, quotas: Quotas, run_times: RunTimes) -> None:
        self.all = 0
        # What a class is.
        self.gangs = 0  # Its jobs are not single asks.
        self.by_usage = 0  # It is ordered by past usage, so it takes no part in the order of backfill.
        self.required = 0  # It names its node.
        self.promised = 0  # A guarantee on its path names a type that it uses.
        self.borderline = 0  # Its victims may bring it within a guarantee that it shares with them.
        self.at_gates = 0  # A count of applications may hold it.
        self.optional = 0  # It may preempt by an optional rule.
        # Whether it can start.
        self.may_fit = 0  # It has not failed to find room since room last grew.
        self.no_room = 0  # It has failed, so only hosts that have gained room since then can help it.
        self.gated = 0  # A count of applications holds it.
        self.blocked = 0  # It is in the `blocking` of a quota.
        self.over_limit = 0  # That quota is a limit, which no victim can cure.
        self.deferred = 0  # A plan keeps the quota, or the place among the applications, that it needs.
        # Whether it may have a plan.
        self.young = 0  # Its head could not start, and is too young for a plan.
        self.hopeless = 0  # It would not fit even if nothing ran.
        self.unsized = 0  # It is not yet known whether it is hopeless.
        self.challengers = 0  # A plan of its leaf yields to its head, or that has been passed over for too long.
        self.stirred = 0  # It may have become a challenger.
        self.lingering = 0  # It has had the same head since the last look for jobs that starve.
        # Whether it can preempt.
        self.preempting = 0  # It has a job that has waited for `preemption.delay`.
        self.unentitled = 0  # It is known to exceed a guarantee.
        self.capped = 0  # It is in the `capping` of a maximum.
        self.no_victims = 0  # It is entitled, but found no victims.
        self.revived = 0  # It found none, so only hosts that have been freed since then can help it.
        self.scant = 0  # It found none, but might if a queue had more to give.
        self.near_miss = 0  # It found none for a reason that any change may cure.
        self.kept_out = 0  # That reason is a plan, which only a change in its pool or its quotas may cure.
        self.outbid = 0  # It has its room, so it needs no victims while it is deferred. See `Witnesses`.
        self.unlucky = 0  # The victims that it found would not have made it entitled.
        self.no_options = 0  # It found no victims by the optional rules.

        self.slots = Slots[JobClass]()
        self.by_key: dict[Key, JobClass] = {}
        self.job_of: dict[Ask, Job] = {}
        self.newcomers: list[Job] = []  # They have no wake-up yet for their `preemption.delay`.
        self.unjudged = 0  # Its reason for waiting may have changed.
        self.relieved = 0  # That reason is a quota, which has room for it by now.
        self.untold = 0  # It would have had a notice, if it had not been gated.
        self.order = ServiceOrder(state, self.slots, self._backfill_key)
        self.catalogue = Catalogue(state)
        self._state, self._timers, self._hosts, self._quotas = state, timers, hosts, quotas
        self._run_times = run_times
        self._guarantees_beneath: dict[Queue, bool] = {}
        self._at_gate: dict[AdmissionGate, int] = {}
        # Those of `unentitled`, by the queue whose guarantee they exceed, and then by the types in which that binds.
        self._exceeding: dict[Queue, dict[int, int]] = {}

    # Jobs

    def add(self, asks: Sequence[Ask], gate: AdmissionGate | None) -> Job:
        first = asks[0]
        app, spec = first.app, first.spec
        attempt = 0 if spec.attempt == 1 else 1 if spec.attempt <= guarantees.OPTIONAL_ATTEMPTS else 2
        if len(asks) == 1 and not first.gang:
            key: Key = kind_of(app, demand_key(first.size, spec), spec), attempt, gate
            ordered: tuple[Ask, ...] = (first,)
            job_class = self.by_key.get(key)
            job_class = job_class or self._create(key, ordered, Shape(((self._hosts.acquire(first), 1),)), gate)
        else:
            shape, ordered = shape_of(self._hosts, asks)
            key = kind_of(app, shape, spec), attempt, gate
            if key in self.by_key:
                shape.release(self._hosts)
            job_class = self.by_key.get(key) or self._create(key, ordered, shape, gate)
        return self.add_to(job_class, ordered)

    def add_to(self, job_class: JobClass, asks: tuple[Ask, ...]) -> Job:
        first, labels = asks[0], job_class.labels
        job = Job(asks, first, job_class, place(first))
        for ask in asks:
            self.job_of[ask] = job
            labels[ask.group_id] = labels.get(ask.group_id, 0) + 1
        job_class.jobs.push(job, job_class.count)
        job_class.count += 1
        if job_class.count == 1 or job.place < job_class.head.place:
            self._set_head(job_class, job)
        for untold in job_class.untold.values() if job_class.untold else ():
            untold.append(job)
        if job_class.bar is None and first.rounds < ROUNDS:
            self.newcomers.append(job)
        self.unjudged |= job_class.bit
        self.order.moved[job_class.leaf] = None
        return job

    def remove(self, job: Job) -> None:
        job_class, job.waiting = job.job_class, False
        for ask in job.asks:
            del self.job_of[ask]
            if count := job_class.labels[ask.group_id] - 1:
                job_class.labels[ask.group_id] = count
            else:
                del job_class.labels[ask.group_id]
                job_class.told.pop(ask.group_id, None)
        if job.ripening:
            self._timers.wake(None, self._ripen, job)
        job_class.count -= 1
        self.order.moved[job_class.leaf] = None
        if not job_class.count:
            self._drop(job_class)
            return
        if job is job_class.head:
            self._set_head(job_class, job_class.jobs.first() or job)
        if self.preempting & job_class.bit and job_class.preemptors.first() is None:
            self.preempting ^= job_class.bit

    def _set_head(self, job_class: JobClass, job: Job) -> None:
        job_class.head, bit = job, job_class.bit
        self.order.place(job_class)
        self.stirred |= bit
        if self.lingering and self.lingering & bit:
            self.lingering ^= bit
        if self.challengers and self.challengers & bit:
            self.challengers ^= bit
        if self.outbid and self.outbid & bit:
            self.outbid ^= bit
        if self.young and self.young & bit:
            self._timers.wake(None, self._come_of_age, job_class)
            self.young ^= bit

    def retry(self, classes: int) -> None:
        """Fewer plans bind the classes than when they last failed."""
        self.may_fit |= classes
        self.no_room &= ~classes
        self.undefer(classes)

    # Ages

    def is_young(self, job_class: JobClass) -> bool:
        """Whether its head is too young for a plan. If so, the class is in `young` until that changes."""
        due = job_class.head.first.spec.created + PLAN_AFTER
        if due <= self._timers.settled or self.required & job_class.bit:
            return False
        self.young |= job_class.bit
        self._timers.wake(due, self._come_of_age, job_class)
        return True

    def _come_of_age(self, job_class: JobClass) -> None:
        self.young &= ~job_class.bit

    def time_newcomers(self) -> None:
        """Most jobs start at once, so this is left until no more can."""
        for job in self.newcomers:
            if job.waiting:
                due = job.first.spec.created + job.job_class.leaf.policy.delay
                if due <= self._timers.settled or job.first.spec.required_node is not None:
                    self._ripen(job)
                else:
                    job.ripening = True
                    self._timers.wake(due, self._ripen, job)
        self.newcomers.clear()

    def _ripen(self, job: Job) -> None:
        job_class, job.ripening = job.job_class, False
        job_class.preemptors.push(job, job_class.count)
        if job_class.preemptors.first() is job:
            self.preempting |= job_class.bit
            self.no_victims &= ~(job_class.bit & (self.near_miss | self.required))  # Else its jobs fare alike.
            self.no_options &= ~job_class.bit
            self.unlucky &= ~job_class.bit

    # Classes

    def _create(self, key: Key, asks: tuple[Ask, ...], shape: Shape, gate: AdmissionGate | None) -> JobClass:
        first, lanes = asks[0], self._state.lanes
        app, leaf, policy = first.app, first.app.queue, first.app.queue.policy
        total = first.size if len(asks) == 1 else lanes.size(lanes.resource(sum(ask.size.packed for ask in asks)))
        job_class = JobClass(key, self.slots.next(), first, shape, total)
        job_class.owner = app.spec.user if policy.half_life else app if policy.fair else None
        job_class.gate, job_class.quotas = gate, self._quotas.of(app)
        job_class.bar = guarantees.bar(self._state.settings, leaf, first.spec, total.types)
        self.by_key[key] = self.slots.members[job_class.slot] = job_class
        bit = job_class.bit
        self.all |= bit
        self.may_fit |= bit
        self.unsized |= bit
        if job_class.single is None:
            self.gangs |= bit
        if policy.half_life:
            self.by_usage |= bit
        if first.spec.required_node is not None:
            self.required |= bit
        elif policy.optional_preemption and first.spec.attempt <= guarantees.OPTIONAL_ATTEMPTS:
            self.optional |= bit
        if guarantees.promised_types(leaf) & total.types:
            self.promised |= bit
            if self._shares_a_guarantee(leaf, total.types):
                self.borderline |= bit
        for quota in job_class.quotas:
            quota.classes |= bit
        if gate:
            self._at_gate[gate] = self._at_gate.get(gate, 0) | bit
            self.at_gates |= bit
            self.gated |= 0 if gate.is_open() else bit
        self.catalogue.add(job_class)
        self.order.add(job_class)
        return job_class

    def _shares_a_guarantee(self, leaf: Queue, types: int) -> bool:
        above = [queue for queue in leaf.lineage[1:] if queue.guaranteed.types & types & ~leaf.guaranteed.types]
        return any(map(self.has_guarantee_beneath, above))

    def has_guarantee_beneath(self, queue: Queue) -> bool:
        if queue not in self._guarantees_beneath:
            self._guarantees_beneath[queue] = any(own.guaranteed.types for own in queue.subtree()[1:])
        return self._guarantees_beneath[queue]

    def guarantee_added(self) -> None:
        self._guarantees_beneath.clear()
        for quota in self._quotas.by_key.values() if self.capped else ():
            quota.capping = 0
        self.capped = 0

    def _drop(self, job_class: JobClass) -> None:
        bit, rest = job_class.bit, self.all ^ job_class.bit
        self.order.remove(job_class)
        self.catalogue.remove(job_class)
        if self.young & bit:
            self._timers.wake(None, self._come_of_age, job_class)
        if self.unentitled & bit:
            for queue in job_class.leaf.lineage:
                by_types = self._exceeding.pop(queue, {})
                if by_types := {types: own & rest for types, own in by_types.items() if own & rest}:
                    self._exceeding[queue] = by_types
        for quota in job_class.quotas:
            quota.classes, quota.blocking, quota.told = quota.classes & rest, quota.blocking & rest, quota.told & rest
            quota.capping &= rest
        if job_class.gate and (classes := self._at_gate.pop(job_class.gate) & rest):
            self._at_gate[job_class.gate] = classes
        self._keep_only(rest)
        job_class.shape.release(self._hosts)
        self.slots.free(job_class.slot)
        del self.by_key[job_class.key]
        job_class.dissolve()

    def _keep_only(self, rest: int) -> None:
        self.all = rest
        self.gangs &= rest
        self.by_usage &= rest
        self.required &= rest
        self.promised &= rest
        self.borderline &= rest
        self.at_gates &= rest
        self.optional &= rest
        self.may_fit &= rest
        self.no_room &= rest
        self.gated &= rest
        self.blocked &= rest
        self.over_limit &= rest
        self.deferred &= rest
        self.young &= rest
        self.hopeless &= rest
        self.unsized &= rest
        self.challengers &= rest
        self.stirred &= rest
        self.lingering &= rest
        self.preempting &= rest
        self.unentitled &= rest
        self.capped &= rest
        self.no_victims &= rest
        self.revived &= rest
        self.scant &= rest
        self.near_miss &= rest
        self.kept_out &= rest
        self.outbid &= rest
        self.unlucky &= rest
        self.no_options &= rest
        self.unjudged &= rest
        self.untold &= rest
        self.relieved &= rest

    def _backfill_key(self, job_class: JobClass) -> Key:
        first = job_class.head.first
        priority = -first.spec.priority if job_class.leaf.policy.by_priority else 0
        size = shares.of_cluster(self._state, job_class.total.packed)
        return priority, size, self._run_times.guess(first), job_class.head.place

    def update_pools(self, redefined: int) -> None:
        """These hosts have come, gone or been redefined."""
        self.unsized |= self.gangs | self.hopeless
        staying = ~self._hosts.closing
        for job_class in self.by_key.values():
            pool = job_class.single.pool if job_class.single else job_class.shape.pool()
            if pool != job_class.pool or not pool & staying:
                self.catalogue.move(job_class, pool)
                if not pool & staying:
                    self.unsized |= job_class.bit
        self.unjudged |= self.unsized
        self.hopeless = self.no_options = 0
        if self.no_victims or self.revived:
            untouched = ~self.catalogue.suited_by(redefined)
            self.no_victims, self.revived = self.no_victims & untouched, self.revived & untouched

    def gate_changed(self, gate: AdmissionGate) -> None:
        classes = self._at_gate.get(gate, 0)
        self.gated = self.gated & ~classes if gate.is_open() else self.gated | classes
        self.unjudged |= classes & self.untold & ~self.gated
        self.deferred &= ~self.at_gates

    # Quotas

    def lacking(self, quota: Quota, room: int, among: int) -> int:
        """Those of some classes that do not fit so much room under the quota."""
        if among.bit_count() <= _FEW:
            return sum([own.bit for own in self.slots.of(among) if quota.short(own.total, room)])
        return self.catalogue.beyond(room, quota.bound.types, among)

    def is_blocked(self, job_class: JobClass) -> bool:
        """Whether a quota lacks the room for it. If so, all that the quota lacks the room for are set aside."""
        for quota in job_class.quotas:
            if quota.short(job_class.total, quota.room):
                found = self.lacking(quota, quota.room, quota.classes & ~self.blocked)
                quota.blocking |= found
                self.blocked |= found
                self.relieved &= ~(found & quota.told)
                self.over_limit |= 0 if quota.code == "QUEUE_MAX" else found
                return True
        return False

    def is_capped(self, job_class: JobClass) -> bool:
        """Whether it lacks a maximum beneath which no leaf takes from another. If so, others are set aside too."""
        for quota in () if self.required & job_class.bit else job_class.quotas:
            short = quota.code == "QUEUE_MAX" and quota.short(job_class.total, quota.soon)
            if short and not self.has_guarantee_beneath(quota.queue):
                found = self.lacking(quota, quota.soon, quota.classes & ~self.capped & ~self.required)
                quota.capping |= found
                self.capped |= found
                return True
        return False

    def rebound(self, quota: Quota) -> None:
        """The quota has a new bound."""
        self.hopeless &= ~quota.classes
        self.unsized |= quota.classes
        self.unjudged |= quota.classes

    def ease(self, quota: Quota) -> None:
        if quota.blocking and (freed := quota.blocking ^ self.lacking(quota, quota.room, quota.blocking)):
            quota.blocking ^= freed
            self.blocked ^= freed
            self.over_limit &= ~freed
        if quota.capping and (freed := quota.capping ^ self.lacking(quota, quota.soon, quota.capping)):
            quota.capping ^= freed
            self.capped ^= freed
        if self.deferred or self.kept_out:
            self.undefer(quota.classes)

    def undefer(self, classes: int) -> None:
        """Plans may keep less from them, or their quota has more room."""
        self.deferred &= ~classes
        self.kept_out &= ~classes

    # Guarantees

    def is_entitled(self, job_class: JobClass) -> bool:
        """If it is not, it is in `unentitled` until the guarantee may cover it, and so are others that exceed it."""
        if not self.promised & job_class.bit or self.unentitled & job_class.bit:
            return False
        queue = guarantees.exceeded(job_class.leaf, job_class.total, self._quotas.claimed)
        if queue is None:
            return True
        leaf, by_types = job_class.leaf, self._exceeding.setdefault(queue, {})
        types = queue.guaranteed.types & (-1 if queue is leaf else ~leaf.guaranteed.types)  # The leaf's own wins.
        alike = self.order.beneath(leaf if self.has_guarantee_beneath(queue) else queue)
        found = self._beyond_guarantee(queue, types, alike & ~self.unentitled)
        by_types[types] = by_types.get(types, 0) | found
        self.unentitled |= found
        return False

    def _beyond_guarantee(self, queue: Queue, types: int, among: int) -> int:
        room = guarantees.room_in_guarantee(queue, self._quotas.claimed)
        if among.bit_count() <= _FEW:
            return sum([own.bit for own in self.slots.of(among) if own.total.short_in(room) & types])
        return self.catalogue.beyond(room, types, among)

    def ease_guarantees(self, leaf: Queue) -> int:
        """The leaf holds or claims less than it did. Returns the classes that may have become entitled."""
        eased = 0
        for queue in leaf.lineage:
            for types, classes in self._exceeding.pop(queue, {}).items():
                if still := self._beyond_guarantee(queue, types, classes):
                    self._exceeding.setdefault(queue, {})[types] = still
                eased |= classes ^ still
        self.unentitled ^= eased
        self.no_victims &= ~(eased & self.near_miss)
        return eased
