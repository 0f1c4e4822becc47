"""Starting a job that has claimed its room, or giving the claim up."""

from evenhand.engine.decide.decision import Decision, Placement, commit
from evenhand.engine.index.evenhand.hosts import Host, is_leaving
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.intake import Claim
from evenhand.engine.rules.fit import suits
from evenhand.engine.transitions import Transitions


def review(transitions: Transitions, index: Index, claim: Claim) -> None:
    """A job whose claim no longer holds waits like any other, and may preempt again if it has a round left."""
    hosts = [index.hosts.of[ask.reserved] for ask in claim if ask.reserved]
    total = (
        index.state.lanes.size(index.state.lanes.resource(sum(ask.size.packed for ask in claim)))
        if len(claim) > 1
        else claim[0].size
    )
    quotas = index.quotas.of(claim[0].app)
    sound = all(
        ask in host.claims and suits(host.node, ask) and host.node.closes_at is None
        for ask, host in zip(claim, hosts, strict=True)
    )
    lacking = [quota for quota in quotas if quota.short(total, quota.bound.packed - quota.used)]
    if not sound or any(quota.short(total, quota.soon + total.packed) for quota in lacking):
        for ask in claim:
            transitions.unreserve(ask)
    elif lacking:
        index.claims_short_of_quota[claim[0]] = None
    elif all(_is_ready(index, claim, host) for host in dict.fromkeys(hosts)):
        starts = [Placement(ask, host.node, host.claims[ask]) for ask, host in zip(claim, hosts, strict=True)]
        commit(transitions, Decision(starts=starts))


def _is_ready(index: Index, claim: Claim, host: Host) -> bool:
    """Whether the members fit the host now, beside what the victims of earlier claims have freed for those."""
    layout, claim_of = host.layout, index.intake.claim_of
    room, needed, earlier = host.free, 0, True
    for ask, devices in host.claims.items():
        footprint, other = layout.footprint(ask.size, devices), claim_of.get(ask)
        if other is claim:
            needed, earlier = needed + footprint, False
        elif earlier:
            victims = (other[0].victims if other else None) or {}
            leaving = (own for own in host.node.allocations.values() if own.key in victims and is_leaving(own))
            room -= layout.positive(footprint - sum(map(host.footprint, leaving)))
    return layout.least(needed, layout.positive(room)) == needed
