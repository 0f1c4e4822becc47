"""Working out a plan: the earliest time and place at which a job will fit, by the time limits of what runs."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, Final

from evenhand.engine.decide.evenhand.arranging import AnyHosts, Spot, Tally, arrange
from evenhand.engine.index.evenhand.hosts import Demand, Host, is_leaving
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job, JobClass, Shape
from evenhand.engine.index.evenhand.plans import Plan
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.index.evenhand.running import End, end_of
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.packing import LANE
from evenhand.model.quantities import SECOND

_PATIENCE: Final = 30 * SECOND  # A guess is kept for at least so long.
_INERTIA: Final = 2  # After that, it gives way only to a host that looks so many times as good.

# What planning costs, in the units of `Decider.work`.
_A_HOST: Final = 4
_A_MEMBER: Final = 100

_SURCHARGE: Final = 5 * SECOND  # Even a job that has just begun is likely to run this long.
_SHORTLIST: Final = 8  # A guess looks at so many hosts, and at four more for each member.
_ALL_HOSTS: Final = 16  # In a pool of up to so many, it looks at all.
_SHORTLIST_SMALL: Final = 2  # For a small ask nearly any host will soon have room.


class Planner:
    def __init__(self, index: Index) -> None:
        self._index, self._hosts, self._plans = index, index.hosts, index.plans
        self._fits_empty: dict[Shape, bool] = {}
        self._pools_version = -1

    # Who has a plan

    def is_hopeless(self, job_class: JobClass) -> bool:
        """Whether it would not fit its nodes, or one of its quotas, even if nothing ran."""
        waiting, bit = self._index.waiting, job_class.bit
        if waiting.unsized & bit:
            waiting.unsized ^= bit
            self._index.work += _A_HOST * len(job_class.head.asks)
            too_large = any(quota.short(job_class.total, quota.bound.packed) for quota in job_class.quotas)
            if too_large or not self._fits_when_empty(job_class):
                waiting.hopeless |= bit
        return bool(waiting.hopeless & bit)

    def _fits_when_empty(self, job_class: JobClass) -> bool:
        hosts, shape = self._hosts, job_class.shape
        if job_class.single:
            return bool(job_class.pool & ~hosts.closing)
        if self._pools_version != hosts.pools_version or len(self._fits_empty) > 2 * len(self._index.waiting.by_key):
            self._fits_empty.clear()
            self._pools_version = hosts.pools_version
        if shape not in self._fits_empty:
            among = [demand.pool & ~hosts.closing for demand, _ in shape.parts]
            self._fits_empty[shape] = bool(arrange(hosts, shape, among, _empty_room, AnyHosts(hosts)))
        return self._fits_empty[shape]

    def give_plan(self, job: Job, out_of_turn: bool) -> Plan:
        """A plan of its own leaf that gives way to it is replaced, if the new one covers as much."""
        job_class, plans, waiting = job.job_class, self._plans, self._index.waiting
        near = waiting.catalogue.suited_by(job_class.pool) if plans.by_ask else 0
        plan, lacking = Plan(job, self._seniority(job, near), self._index.state.now), self._lacking(job_class)
        siblings, lack_alike = plans.holders & waiting.order.beneath(job_class.leaf), 0
        for quota in lacking:
            lack_alike |= waiting.lacking(quota, quota.soon, siblings & quota.classes)
        for rival in list(plans.of(siblings & near | lack_alike)):
            other = rival.job.job_class
            alike = not other.pool & ~job_class.pool and rival.lacks_quota == bool(lacking)
            if (alike or other.bit & lack_alike) and plans.gives_way(rival, job):
                plans.remove(rival)
        plans.add(plan, out_of_turn=out_of_turn or bool(plans.by_ask))
        plans.set_lacks_quota(plan, bool(lacking))
        return plan

    def _seniority(self, job: Job, near: int) -> float:
        """It ranks just after the last plan that may want the same hosts or the same quota, and does not give way."""
        for quota in job.job_class.quotas:
            near |= quota.classes
        yielding: list[float] = []
        for rival in self._plans.juniors_first(near):
            if not self._plans.gives_way(rival, job):
                lowest = rival.seniority
                break
            yielding.append(rival.seniority)
        else:
            lowest = min(yielding, default=0.0) - 2
        return (lowest + min([own for own in yielding if own > lowest], default=lowest + 2)) / 2

    def _lacking(self, job_class: JobClass) -> list[Quota]:
        return [quota for quota in job_class.quotas if quota.short(job_class.total, quota.soon)]

    # Where and when

    def work_out_for(self, job: Job) -> bool:
        """Brings the plans that bind the job up to date. Says whether any was not."""
        job_class, plans = job.job_class, self._plans
        due = [
            plan
            for plan in plans.stale
            if (plan.job.job_class.pool & job_class.pool or (job_class.quotas and plan.job.job_class.quotas))
            and plans.binds(plan, job)
        ]
        for plan in due:
            self.work_out(plan)
        return bool(due)

    def work_out(self, plan: Plan) -> None:
        plans, job_class = self._plans, plan.job.job_class
        if self.is_hopeless(job_class):
            plans.remove(plan)
            return
        self._index.waiting.is_entitled(job_class)  # Whom the plan covers depends on that.
        lacking = self._lacking(job_class)
        plans.set_lacks_quota(plan, bool(lacking))
        plan.open_ended = False
        if lacking:
            self._wait_for_quota(plan, lacking)
        elif not self._by_limits(plan, self._index.state.now):
            self._by_guess(plan)
        self._index.work += _A_MEMBER * len(plan.job.asks)
        plan.seen = self._hosts.changes.count
        plans.stale.pop(plan, None)
        plans.improvable.pop(plan, None)

    def _wait_for_quota(self, plan: Plan, lacking: list[Quota]) -> None:
        """It keeps nodes too only if it lacks them as well, and the time at which it can start is known."""
        now, job_class = self._index.state.now, plan.job.job_class
        times = [time for quota in lacking if (time := self._quota_free_at(job_class, quota)) is not None]
        known, shape = len(times) == len(lacking), job_class.shape
        plan.candidates, plan.open_ended = 0, not known
        if known:
            among = [self._hosts.with_room(demand.size, demand.pool) for demand, _ in shape.parts]
            fits_now = arrange(self._hosts, shape, among, _room_now, AnyHosts(self._hosts))
            if not fits_now and self._by_limits(plan, max(times)):
                plan.candidates = 0
                return
        last = job_class.quotas.index(lacking[-1 if known else 0])
        plan.starts = max(times) if known and fits_now else None
        self._plans.keep(plan, [], job_class.quotas[: last + 1], max(times, default=now))

    def _quota_free_at(self, job_class: JobClass, quota: Quota) -> int | None:
        room, quotas = quota.soon, self._index.quotas
        for end, _, ask in self._index.running.ends:
            if quota in quotas.of(ask.app):
                room += ask.size.packed
                if not quota.short(job_class.total, room):
                    return end
        return None

    def _by_limits(self, plan: Plan, earliest: int) -> bool:
        """Says whether the time limits make room for the job at all."""
        hosts, job_class = self._hosts, plan.job.job_class
        pool = job_class.pool & ~hosts.closing
        found = None
        if plan.candidates and plan.starts is not None:
            among = plan.candidates | sum(host.bit for host in hosts.changes.since(plan.seen))
            found = self._sweep(plan, among & pool, earliest)
            found = found if found and found[0] <= max(plan.starts, earliest) else None
        if found is None and (self._index.running.ends or hosts.freeing & pool or not job_class.single):
            found = self._sweep(plan, pool, earliest)
        if found is None:
            return False
        time, spots, plan.candidates = found
        if plan.starts is None or time > earliest or plan.starts > earliest or plan.lacks_quota:
            plan.starts = time  # A time that has come is not journalled anew in every batch.
        self._plans.keep(plan, [spot.host for spot in spots], job_class.quotas, time)
        return True

    def _sweep(self, plan: Plan, among: int, time: int) -> tuple[int, list[Spot], int] | None:
        """Lets the work on some hosts end in order until the job fits. It also gives the hosts that a member fits."""
        hosts, shape = self._hosts, plan.job.job_class.shape
        tally, roomy = Tally(shape), hosts.freeing
        for demand, _ in shape.parts:
            roomy |= hosts.with_room(demand.size, demand.pool & among)
        for host in hosts.slots.of(roomy & among):
            tally.set(host, host.soon)
            self._index.work += _A_HOST
        rooms, thrift = tally.rooms, _Thrift(self._index, tally.rooms, plan)
        changes, failures = 1, 0
        for end, _, ask in self._ends_on(among):
            if end > time:
                if tally.enough and changes > failures:
                    if spots := arrange(hosts, shape, tally.fitting, rooms.__getitem__, thrift):
                        return time, spots, _union(tally.fitting)
                    changes, failures = 0, 2 * failures + 1  # Unlike members may fit one by one, and not together.
                time = end
            if ask.node and (host := hosts.of[ask.node]).bit & among:
                self._index.work += _A_HOST
                changes += tally.set(host, rooms.get(host, host.soon) + host.footprint(ask))
        spots = arrange(hosts, shape, tally.fitting, rooms.__getitem__, thrift) if tally.enough else None
        return (time, spots, _union(tally.fitting)) if spots else None

    def _ends_on(self, among: int) -> Iterable[End]:
        """In order. It may give those on other hosts too."""
        ends = self._index.running.ends
        if not ends or among.bit_count() * 8 > len(self._hosts.of):
            return ends
        allocations = (ask for host in self._hosts.slots.of(among) for ask in host.node.allocations.values())
        return sorted(filter(None, map(end_of, allocations)))

    def _by_guess(self, plan: Plan) -> None:
        """Work without a limit is in the way, so the plan keeps the hosts that are likely to have room soonest."""
        hosts, now, job_class = self._hosts, self._index.state.now, plan.job.job_class
        among = [demand.pool & ~hosts.closing for demand, _ in job_class.shape.parts]
        kept, patient = _union(host.bit for host in plan.spots), now < plan.patient_until
        if job_class.single and patient and kept & among[0]:
            spots = plan.spots
        else:
            guess = _Guess(self._index, kept, patient)
            if job_class.shape.same_attribute is not None:
                among = guess.likeliest_domain(job_class.shape, among)
            spots = [spot.host for spot in arrange(hosts, job_class.shape, among, _empty_room, guess) or ()]
        if not patient:
            if moves := any(not host.bit & kept and host.soon != host.empty for host in spots):
                plan.moved = now
            plan.patient_until = now + max(_PATIENCE, (now - plan.since) // (1 if moves else 4))
        plan.starts, plan.candidates = None, 0
        self._plans.keep(plan, spots, job_class.quotas, self._horizon(plan.job, spots))

    def _horizon(self, job: Job, spots: list[Host]) -> int:
        """When the job would fit its hosts if all work without a limit ended now."""
        horizon, needs = self._index.state.now, dict.fromkeys(spots, 0)
        if not self._index.running.ends:
            return horizon
        for host, ask in zip(spots, job.asks, strict=False):
            needs[host] += ask.size.packed
        for host, need in needs.items():
            room = (host.empty & host.layout.amounts) - need
            for end, _, ask in sorted(filter(None, map(end_of, host.node.allocations.values())), reverse=True):
                room -= ask.size.packed & host.layout.amounts
                if host.layout.positive(room) != room:
                    horizon = max(horizon, end)
                    break
        return horizon


def _empty_room(host: Host) -> int:
    return host.empty


def _room_now(host: Host) -> int:
    return host.room


def _union(sets: Iterable[int]) -> int:
    found = 0
    for members in sets:
        found |= members
    return found


class _Thrift:
    """Prefers the hosts on which a member would use least of what is free now, and then those that the plan has."""

    def __init__(self, index: Index, rooms: dict[Host, int], plan: Plan) -> None:
        self._hosts, self._rooms, self._plan = index.hosts, rooms, plan

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        return list(self._hosts.slots.of(among))

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        withheld = 0.0
        if host.amounts:
            lacking = host.amounts - (self._rooms[host] - taken & host.layout.amounts)
            more = host.layout.positive(lacking + demand.size.packed) - host.layout.positive(lacking)
            withheld = sum([(more >> shift & LANE) / amount for shift, amount in demand.size.parts])
        return withheld, not host.bit & self._plan.hosts, not taken


class _Guess:
    """Prefers hosts that have room already, then those that are `kept`, then those with the least and youngest work.

    A job that has run for long is likely to run on for long. Keeping to a guess is what makes a wide job start in the
    end: if the plan moved to each host with younger work, every host would be filled again before it was empty.
    """

    def __init__(self, index: Index, kept: int, patient: bool) -> None:
        self._hosts, self._now, self._kept, self._patient = index.hosts, index.state.now, kept, patient

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        hosts = self._hosts
        if not among:
            return []
        sample = hosts.slots.members[among.bit_length() - 1]
        share, shift = max((amount / (sample.layout.full >> at & LANE), at) for at, amount in demand.size.parts)
        length = _SHORTLIST_SMALL if count == 1 and share <= 1 / 4 else _SHORTLIST + 4 * count
        if among.bit_count() > max(2 * length, _ALL_HOSTS):
            recent = sum(host.bit for host in islice(hosts.changes.since(0), length))
            among &= self._kept | recent | hosts.rooms().lane(shift).largest(among, length)
        return list(hosts.slots.of(among))

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        layout, room, wait = host.layout, host.soon - taken, 0.0
        short = demand.size.short_in(layout.usable(room))
        if not short:
            return 0, 0.0
        staying = [ask for ask in host.node.allocations.values() if not is_leaving(ask)]
        for time_left, _, ask in sorted([(self._time_left(own), own.spec.allocation_id, own) for own in staying]):
            if ask.size.types & short:
                room, wait = room + host.footprint(ask), wait + time_left + _SURCHARGE
                if not (short := demand.size.short_in(layout.usable(room))):
                    break
        if host.bit & self._kept:
            return (1, wait) if self._patient else (2, wait / _INERTIA)
        return 3 if short else 2, wait  # If it is still short, a claim is in the way.

    def _time_left(self, ask: Ask) -> int:
        end = end_of(ask)
        return end[0] - self._now if end else self._now - ask.allocated_at

    def likeliest_domain(self, shape: Shape, among: list[int]) -> list[int]:
        """Narrows the hosts to the one value of the gang's attribute whose slowest host is likely to be free first."""
        best: tuple[Any, list[int]] = (), among
        domains = sorted(self._hosts.domains(shape.same_attribute or "").items())
        for _, domain in [own for own in domains if own[1] & self._kept] + domains:
            within = [some & domain for some in among]
            if spots := arrange(self._hosts, shape._replace(same_attribute=None), within, _empty_room, self):
                if domain & self._kept and self._patient:
                    return within
                taken: dict[Host, int] = {}
                ranks = []
                for demand, (host, devices) in zip(shape.members(), spots, strict=True):
                    ranks.append(self.rank(demand, host, taken.get(host, 0)))
                    taken[host] = taken.get(host, 0) + host.layout.footprint(demand.size, devices)
                if not best[0] or sorted(ranks, reverse=True) < best[0]:
                    best = sorted(ranks, reverse=True), within
        return best[1]
