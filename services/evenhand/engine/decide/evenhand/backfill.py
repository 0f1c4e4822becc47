"""The room and the quota that a job may take without delaying a plan that binds it."""

from collections.abc import Iterator, Sequence
from typing import Final

from evenhand.engine.decide.evenhand.arranging import Spot, arrange
from evenhand.engine.index.evenhand.hosts import Demand, Host
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job
from evenhand.engine.index.evenhand.plans import Plan
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.rules.fit import ends_in_time

_FEW: Final = 8  # So few plans are tested one by one.


class Allowance:
    """That of one job, if it starts now. With `soon`, if it starts once the leaving allocations are gone.

    With `insisting`, only the plans that are firm count.
    """

    def __init__(self, index: Index, job: Job, soon: bool = False, insisting: bool = False) -> None:
        self._index, self._job, self._soon, self._insisting = index, job, soon, insisting
        self._limit = None if soon else job.job_class.limit
        self._heeded: dict[Plan, bool] = {}

    def heeds(self, plan: Plan) -> bool:
        """Whether the plan binds the job, and the job might outlast it."""
        found = self._heeded.get(plan)
        if found is None:
            counts = (plan.firm or not self._insisting) and self._may_outlast(plan)
            found = self._heeded[plan] = counts and self._index.plans.binds(plan, self._job, not self._soon)
        return found

    def room(self, host: Host) -> int:
        room = host.soon if self._soon else host.room
        if spares := self._index.plans.on_host.get(host):
            for plan, spare in spares.items():
                if self.heeds(plan):
                    room = host.layout.least(room, spare)
        return room

    def hosts(self, demand: Demand, with_room: int) -> int:
        """The hosts on which it may place one member. `with_room` has those that the member fits now."""
        hosts, plans = self._index.hosts, self._index.plans
        doubtful = with_room & plans.kept
        if self._soon:
            with_room = (with_room | demand.pool & hosts.freeing) & ~hosts.closing
            doubtful |= hosts.freeing
        for host in hosts.slots.of(with_room & hosts.closing) if hosts.closing else ():
            if not ends_in_time(host.node, self._limit, self._index.state.now):
                with_room ^= host.bit
        for plan in plans.wide if doubtful else ():
            if not self.heeds(plan):
                continue
            with_room &= ~plans.closed_to(plan, demand)
        if doubtful := doubtful & with_room:
            for host in hosts.slots.of(doubtful):
                if not host.layout.fits(demand.size, self.room(host)):
                    with_room ^= host.bit
        return with_room

    def arrange(self, with_room: Sequence[int]) -> list[Spot] | None:
        index, shape = self._index, self._job.job_class.shape
        among = [self.hosts(demand, some) for (demand, _), some in zip(shape.parts, with_room, strict=True)]
        if not all(among):
            return None
        if demand := self._job.job_class.single:
            host = index.node_order.first(demand, among[0])
            if host.bit & index.plans.kept and among[0] & ~index.plans.kept and self._would_delay(demand, host):
                host = index.node_order.first(demand, among[0] & ~index.plans.kept)
            return [Spot(host, index.node_order.devices(demand, host, self.room(host)))]
        return arrange(index.hosts, shape, among, self.room, index.node_order)

    def _would_delay(self, demand: Demand, host: Host) -> bool:
        """A plan that yields to the job is still not delayed while there is room elsewhere."""
        spares = self._index.plans.on_host[host].items()
        others = [spare for plan, spare in spares if plan.job is not self._job and self._may_outlast(plan)]
        return not all(host.layout.fits(demand.size, spare) for spare in others)

    def _may_outlast(self, plan: Plan) -> bool:
        return self._limit is None or self._index.state.now + self._limit > plan.horizon

    def deferred(self) -> int:
        """If a plan keeps quota or a place among applications that the job needs, the classes that must wait for it."""
        index, job_class = self._index, self._job.job_class
        for quota in job_class.quotas:
            for plan in self._crowded_out(quota) if quota in index.plans.on_quota else ():
                if self.heeds(plan) and quota.short(job_class.total, spare := self._spare(plan, quota)):
                    bound = index.plans.surely_bound(plan, quota.classes, thorough=True)
                    return job_class.bit | index.waiting.lacking(quota, spare, bound)
        last_places = (
            {count for count in job_class.gate.counts if count.value + 1 >= count.key.most} if job_class.gate else ()
        )
        for plan in index.plans.by_ask.values() if last_places else ():
            gate = plan.job.job_class.gate
            shuts = (
                gate and plan.job.first.app is not self._job.first.app and any(c in last_places for c in gate.counts)
            )
            if shuts and self.heeds(plan):
                return job_class.bit
        return 0

    def _crowded_out(self, quota: Quota) -> Iterator[Plan]:
        """The plans that keep the quota, and for whose jobs it soon has no room beside this one."""
        plans, total, soon = self._index.plans, self._job.job_class.total, quota.soon
        if len(keeping := plans.on_quota[quota]) > _FEW and not quota.short(total, soon):
            among, types = plans.holders & quota.classes, quota.bound.types & total.types
            large = self._index.waiting.catalogue.beyond(soon - total.packed, types, among)
            return (plan for plan in (keeping if large else ()) if plan.job.job_class.bit & large)
        return (plan for plan in keeping if quota.short(total, soon - plan.job.job_class.total.packed))

    def _spare(self, plan: Plan, quota: Quota) -> int:
        """It may leave out work that ends in time, once the job is sure to fit."""
        index, total = self._index, self._job.job_class.total
        spare = quota.soon - plan.job.job_class.total.packed
        for end, _, ask in index.running.ends:
            if end > plan.horizon or not quota.short(total, spare):
                break
            if quota in index.quotas.of(ask.app):
                spare += ask.size.packed
        return spare


def hosts_with_room(index: Index, job: Job) -> list[int]:
    """For each part, the hosts that one member fits now, whatever the plans."""
    return [index.hosts.with_room(demand.size, demand.pool) for demand, _ in job.job_class.shape.parts]
