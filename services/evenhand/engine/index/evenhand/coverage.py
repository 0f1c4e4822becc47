"""Which classes need a plan. A plan *covers* the hosts of its job's pool, for the classes that it would bind."""

from collections.abc import Iterable

from evenhand.engine.index.evenhand.hosts import Hosts
from evenhand.engine.index.evenhand.plans import Plan, Plans
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.rules import guarantees


class Coverage:
    """Each answer is remembered with all that it depends on, since it is asked for before every decision."""

    def __init__(self, hosts: Hosts, waiting: Waiting, plans: Plans) -> None:
        self._hosts, self._waiting, self._plans = hosts, waiting, plans
        self._uncovered: tuple[object, int] = None, 0
        self._outside: tuple[object, int] = None, 0
        self._beside: tuple[object, int] = None, 0

    def uncovered(self) -> int:
        """The classes that could use a host which is in the pool of no plan that would bind them."""
        waiting, plans = self._waiting, self._plans
        if not plans.by_ask:
            return waiting.all
        entitled = waiting.promised & ~waiting.unentitled
        key = plans.version, waiting.catalogue.version, entitled
        if self._uncovered[0] != key:
            self._uncovered = key, self._find_uncovered(entitled)
        return self._uncovered[1] & waiting.all

    def _find_uncovered(self, entitled: int) -> int:
        waiting, plans = self._waiting, self._plans
        found = self._outside_all_pools() | waiting.required
        if entitled & ~found and (apart := entitled & ~self._beside_plans()):
            found |= apart & self._outside_of(self._covering(entitled))
        if plans.offsets:
            covering = self._covering(waiting.all)
            offsets = {plan: guarantees.offset_of(plan.job.job_class.leaf.lineage) for plan in covering}
            for offset, alike in waiting.order.by_offset().items():
                found |= alike & self._outside_of([plan for plan in covering if offsets[plan] >= offset])
        return found & ~plans.holders

    def _covering(self, classes: int) -> list[Plan]:
        return [plan for plan in self._plans.ranked if plan.job.job_class.bit & classes and not plan.lacks_quota]

    def _outside_all_pools(self) -> int:
        catalogue, covered = self._waiting.catalogue, self._plans.pools.union() | self._hosts.closing
        if self._outside[0] != (key := (covered, catalogue.version)):
            self._outside = key, catalogue.suited_by(~covered)
        return self._outside[1]

    def _beside_plans(self) -> int:
        """The classes of the leaves that have a plan."""
        if self._beside[0] != (key := (self._plans.version, self._waiting.catalogue.version)):
            self._beside = key, sum(map(self._waiting.order.beneath, self._plans.by_leaf))
        return self._beside[1]

    def _outside_of(self, plans: Iterable[Plan]) -> int:
        pools = 0
        for plan in plans:
            pools |= plan.job.job_class.pool
        return self._waiting.catalogue.suited_by(~pools)

    def uncovered_without_quota(self) -> int:
        """The same for the classes that lack quota. One plan serves all that one quota blocks, whatever their pools."""
        waiting, plans = self._waiting, self._plans
        blocked = uncovered = waiting.blocked
        while holders := uncovered & plans.holders:
            holder = waiting.slots.members[holders.bit_length() - 1]
            uncovered ^= next(quota.blocking for quota in holder.quotas if quota.blocking & holder.bit)
        return uncovered and uncovered & self._outside_of([*plans.lacking_quota, *plans.of(blocked)])
