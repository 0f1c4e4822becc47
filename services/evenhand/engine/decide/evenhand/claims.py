"""Starting a job that has claimed its room, or giving the claim up."""

from collections import Counter
from functools import cache
from itertools import takewhile

from evenhand.engine.decide.decision import Decision, Placement, commit
from evenhand.engine.decide.evenhand.arranging import arrange
from evenhand.engine.index.evenhand.hosts import Host, is_leaving
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.intake import Claim
from evenhand.engine.index.evenhand.jobs import shape_of
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.rules.fit import suits
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.packing import Size
from evenhand.engine.transitions import Transitions


def review(transitions: Transitions, index: Index, claim: Claim) -> None:
    """A job whose claim no longer holds waits like any other, and may preempt again if it has a round left."""
    hosts = [index.hosts.of[ask.reserved] for ask in claim if ask.reserved]
    total, quotas = _total(index, claim), index.quotas.of(claim[0].app)
    sound = all(
        ask in host.claims and suits(host.node, ask) and host.node.closes_at is None
        for ask, host in zip(claim, hosts, strict=True)
    )
    lacking = [quota for quota in quotas if quota.short(total, quota.bound.packed - quota.used)]
    if not sound or any(quota.short(total, quota.soon + total.packed) for quota in lacking):
        for ask in claim:
            transitions.unreserve(ask)
    elif not all(_has_quota(index, claim, total, quota) for quota in quotas):
        index.claims_short_of_quota[claim[0]] = None
    elif all(_is_ready(index, claim, host) for host in dict.fromkeys(hosts)):
        starts = [Placement(ask, host.node, host.claims[ask]) for ask, host in zip(claim, hosts, strict=True)]
        commit(transitions, Decision(starts=starts))


def _total(index: Index, claim: Claim) -> Size:
    lanes = index.state.lanes
    return lanes.size(lanes.resource(sum(ask.size.packed for ask in claim))) if len(claim) > 1 else claim[0].size


def _is_ready(index: Index, claim: Claim, host: Host) -> bool:
    """Whether the members fit the host now, beside what the victims of earlier claims have freed for those."""
    layout, needs = host.layout, Counter[Ask]()  # By the first ask of each job, the earliest claim first.
    for ask, devices in host.claims.items():
        needs[index.intake.claim_of.get(ask, (ask,))[0]] += layout.footprint(ask.size, devices)
    room = host.free
    for first, need in takewhile(lambda own: own[0] is not claim[0], needs.items()):
        leaving = (own for own in host.node.allocations.values() if own.claimant is first and is_leaving(own))
        room -= layout.positive(need - sum(map(host.footprint, leaving)))
    return layout.least(needs[claim[0]], layout.positive(room)) == needs[claim[0]]


def _has_quota(index: Index, claim: Claim, total: Size, quota: Quota) -> bool:
    """The same under a quota."""
    room = quota.bound.packed - quota.used
    if not quota.short(total, room - quota.claimed + total.packed):
        return True
    own = claim[0].reserved_at, claim[0].spec.allocation_id
    for first, other in index.intake.claim_of.items():
        if quota.short(total, room):
            return False
        if (
            first is other[0]
            and (first.reserved_at, first.spec.allocation_id) < own
            and quota in index.quotas.of(first.app)
        ):
            victims = (victim for victim in (first.victims or {}).values() if quota in index.quotas.of(victim.app))
            room -= index.state.lanes.positive(_total(index, other).packed - sum(ask.size.packed for ask in victims))
    return not quota.short(total, room)


class Shortcuts:
    """A job need not wait for slow victims if room has come free elsewhere, and nobody else has a use for it."""

    def __init__(self, transitions: Transitions, index: Index) -> None:
        self._transitions, self._index = transitions, index
        self._seen = self._kept = 0  # The hosts' changes, and those that plans kept, at the last look in vain.

    def take_one(self) -> bool:
        """Says whether a job started."""
        index, hosts, kept = self._index, self._index.hosts, self._index.plans.kept
        idle = ~kept & ~hosts.closing
        opened = (sum(host.bit for host in hosts.changes.since(self._seen) if host.usable) | self._kept) & idle
        if opened := hosts.present(opened):
            fits = cache(lambda size: hosts.with_room(size, opened))
            for ask, claim in index.intake.claim_of.items():
                if ask is claim[0] and any(fits(member.size) for member in claim) and self._start(claim, idle):
                    return True
        self._seen, self._kept = hosts.changes.count, kept
        return False

    def _start(self, claim: Claim, idle: int) -> bool:
        index, hosts, total = self._index, self._index.hosts, _total(self._index, claim)
        if not all(_has_quota(index, claim, total, quota) for quota in index.quotas.of(claim[0].app)):
            return False
        shape, asks = shape_of(hosts, claim)
        among = [hosts.with_room(demand.size, demand.pool & idle) for demand, _ in shape.parts]
        spots = arrange(hosts, shape, among, lambda host: host.room, index.node_order)
        shape.release(hosts)
        if spots:
            starts = [Placement(ask, host.node, devices) for ask, (host, devices) in zip(asks, spots, strict=True)]
            commit(self._transitions, Decision(starts=starts))
        return bool(spots)
