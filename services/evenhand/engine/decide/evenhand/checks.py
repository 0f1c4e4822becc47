"""Recounts what the index keeps, and confirms that nothing which it has set aside could start."""

from functools import reduce
from operator import or_

from evenhand.engine.decide.evenhand.backfill import Allowance, hosts_with_room
from evenhand.engine.index.evenhand.hosts import Host, is_leaving
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.plans import Plan
from evenhand.engine.index.evenhand.running import end_of
from evenhand.engine.rules import guarantees
from evenhand.engine.rules.fit import why_unsuited_for
from evenhand.engine.state.errors import BrokenInvariant, check_same


def check(index: Index, at_rest: bool) -> None:
    while not index.settle():
        pass
    index.counts.check()
    index.intake.placeholders.check()
    if index.exposure:
        index.exposure.check()
    _check_hosts(index)
    _check_totals(index)
    _check_classes(index)
    if at_rest:
        _check_plans(index)
        _check_nothing_can_start(index)


def _check_hosts(index: Index) -> None:
    hosts = index.hosts
    check_same("hosts", "nodes", set(hosts.of), set(index.state.nodes.values()))
    check_same("hosts", "room", hosts.total_room, sum(host.amounts for host in hosts.of.values()))
    check_same("hosts", "freeing", hosts.freeing, sum(host.bit for host in hosts.of.values() if host.soon != host.free))
    for node, host in hosts.of.items():
        fresh = Host(node, host.slot)
        fresh.arriving = host.arriving
        fresh.settle()
        check_same(host, "rooms", (host.free, host.soon, host.usable), (fresh.free, fresh.soon, fresh.usable))
    for demand in hosts.demands.values():
        suited = [host for node, host in hosts.of.items() if why_unsuited_for(node, demand.size, demand.sample) is None]
        pool = [host for host in suited if host.layout.fits(demand.size, host.empty)]
        check_same(demand.key, "its pool", demand.pool, sum(host.bit for host in pool))
        roomy = sum(host.bit for host in pool if host.layout.fits(demand.size, host.room))
        check_same(demand.key, "hosts with room", hosts.rooms().at_least(demand.size.parts, demand.pool), roomy)


def _check_totals(index: Index) -> None:
    asks = index.state.asks.values()
    check_same(
        "running work", "ends", index.running.ends, sorted(end for ask in asks if ask.node and (end := end_of(ask)))
    )
    check_same("running work", "its count", index.running.count, sum(ask.node is not None for ask in asks))
    totals = {quota: [0, 0, 0] for quota in index.quotas.by_key.values()}
    for ask in [ask for ask in asks if ask.node or ask.reserved]:
        claims = ask.reserved is not None or (ask.ending is not None and ask.ending.moves_to is not None)
        for quota in index.quotas.of(ask.app):
            for at, counts in enumerate((ask.node is not None, is_leaving(ask), claims)):
                totals[quota][at] += ask.size.packed * counts
    for quota, counted in totals.items():
        check_same(quota.key, "used, leaving and claimed", [quota.used, quota.leaving, quota.claimed], counted)


def _check_classes(index: Index) -> None:
    waiting, intake = index.waiting, index.intake
    for ask in index.state.asks.values():
        aside = ask.node or ask.reserved or ask.partner or ask.passed_over or (ask.gang and ask.gang.running)
        if not ask.spec.placeholder and (ask in waiting.job_of) == bool(aside or intake.is_kept(ask)):
            raise BrokenInvariant(f"{ask} is {'in a class' if ask in waiting.job_of else 'in no class'}, wrongly")
    check_same("classes", "all", waiting.all, sum(job_class.bit for job_class in waiting.by_key.values()))
    for hosts in (index.plans.kept, ~index.plans.kept):
        suited = sum(job_class.bit for job_class in waiting.by_key.values() if job_class.pool & hosts)
        check_same("classes", "those that some hosts suit", waiting.catalogue.suited_by(hosts), suited)
    for job_class in waiting.by_key.values():
        bit, jobs = job_class.bit, list(job_class.jobs)
        check_same(job_class, "its jobs", job_class.count, len(jobs))
        check_same(job_class, "its head", job_class.head, min(jobs, key=lambda job: job.place))
        check_same(job_class, "its pool", job_class.pool, job_class.shape.pool())
        check_same(job_class, "gated", bool(waiting.gated & bit), bool(job_class.gate and not job_class.gate.is_open()))
        if waiting.blocked & bit and not any(quota.short(job_class.total, quota.room) for quota in job_class.quotas):
            raise BrokenInvariant(f"{job_class} is set aside for a quota that has room")
        if waiting.capped & bit and not any(quota.short(job_class.total, quota.soon) for quota in job_class.quotas):
            raise BrokenInvariant(f"{job_class} seeks no victims, for a maximum that will have room")
        if waiting.unentitled & bit and guarantees.entitled(job_class.leaf, job_class.total, index.quotas.claimed):
            raise BrokenInvariant(f"{job_class} is thought not to be entitled, but is")


def _check_plans(index: Index) -> None:
    plans = index.plans
    check_same("plans", "their jobs", set(plans.by_ask), set(index.state.plans))
    check_same("plans", "their ranks", plans.ranked, sorted(plans.by_ask.values(), key=Plan.rank))
    pools = [plan.job.job_class.pool for plan in plans.ranked if not plan.lacks_quota]
    check_same("plans", "their pools", plans.pools.union(), reduce(or_, pools, 0))
    kept = {(host, plan) for plan in plans.by_ask.values() for host in plan.members}
    check_same("plans", "their hosts", {(host, plan) for host, own in plans.on_host.items() for plan in own}, kept)
    check_same("plans", "kept hosts", plans.kept, sum(host.bit for host in plans.on_host))


def _check_nothing_can_start(index: Index) -> None:
    """Under a half-life a plan comes to yield as usage decays, which nothing waits for."""
    waiting = index.waiting
    for job_class in waiting.slots.of(waiting.all & ~waiting.gated & ~waiting.by_usage):
        if len(job_class.shape.parts) == 1 and not any(q.short(job_class.total, q.room) for q in job_class.quotas):
            allowance = Allowance(index, job_class.head)
            if not allowance.deferred() and allowance.arrange(hosts_with_room(index, job_class.head)):
                raise BrokenInvariant(f"{job_class} could start, and was not tried")
