"""Preemption for one job: which searches are made, and what becomes of the cheapest proposal."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Final

from evenhand.engine.decide import decision
from evenhand.engine.decide.evenhand.arranging import RoomOf, arrange, domains
from evenhand.engine.decide.evenhand.backfill import Allowance, hosts_with_room
from evenhand.engine.decide.evenhand.floors import Floors
from evenhand.engine.decide.evenhand.market import Market
from evenhand.engine.decide.evenhand.offers import Appraiser
from evenhand.engine.decide.evenhand.victims import Proposal, Search
from evenhand.engine.index.evenhand.hosts import Demand, Host
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job, shape_of
from evenhand.engine.rules import guarantees, shares
from evenhand.engine.rules.guarantees import Asking, Ground, RunningJob
from evenhand.engine.state.entities import Ask, Node, Queue

_SIFTING: Final = 50  # The work of ruling out the classes of a leaf in bulk.
_MARKETS_KEPT: Final = 256
_FEW: Final = 4  # So few hosts are priced without a market.
_MUCH: Final = 1 / 16  # Of all that is used.
_MOVE_TRIES: Final = 8  # So often a search is repeated without a victim that turned out to have nowhere to go.


class Preemption:
    def __init__(self, index: Index) -> None:
        self.had_hosts = False  # The last search found a host for each member.
        self._scant = False  # It might have gone otherwise if a queue had more to give.
        self._index = index
        self._floors = Floors(index)
        self._markets: OrderedDict[Hashable, Market] = OrderedDict()

    def for_guarantee(self, job: Job) -> decision.Decision | None:
        """Also for a required node. The decision may have no victims, if the room is there or soon will be."""
        index, job_class = self._index, job.job_class
        self._scant = self.had_hosts = False
        required = index.waiting.required & job_class.bit
        if not (required or all(index.reach.hosts_for(demand) for demand, _ in job_class.shape.parts)):
            return None
        proposal = self._cheapest(job, self._asking(job), _room_soon, set())
        if proposal is None:
            return None
        entitled = guarantees.entitled(job_class.leaf, job_class.total, index.quotas.claimed, list(proposal.victims))
        return _decision(job, proposal, {}) if entitled or required else None

    def beside_plans(self, job: Job) -> decision.Decision | None:
        """For an entitled job whose room is there, but kept by a plan of its own leaf: the victims that would do."""
        index, total = self._index, job.job_class.total
        allowance, full = Allowance(index, job, soon=True), any(q.short(total, q.soon) for q in job.job_class.quotas)
        if not full and allowance.arrange(hosts_with_room(index, job)):
            return None  # The plan keeps only quota from it, which no victim would change.
        proposal = self._cheapest(job, self._asking(job), allowance.room, set())
        return _decision(job, proposal, {}) if proposal and proposal.victims else None

    def note_failure(self, job: Job) -> None:
        """Sets aside the class for which `for_guarantee` has found nothing, and those that must fail with it."""
        waiting, job_class = self._index.waiting, job.job_class
        failed = job_class.bit
        # With guarantees in several of its types, a larger job is short of more, and may take from more queues.
        one_type = (self._index.reach.guaranteed_types & job_class.total.types).bit_count() == 1
        if self.had_hosts or waiting.required & failed:
            waiting.near_miss |= failed
            waiting.kept_out &= ~failed
        elif job_class.single and job.first.spec.attempt == 1 and one_type:
            larger = waiting.catalogue.at_least_as_large(job_class) & waiting.order.beneath(job_class.leaf)
            failed |= larger & ~waiting.required
        self._index.reach.failed(failed, job_class.leaf)
        waiting.scant |= failed if self._scant else 0

    def note_near_miss(self, job: Job) -> None:
        """The same for a class whose room is there, but is kept by a plan. Others of its leaf may be no better off."""
        waiting, job_class = self._index.waiting, job.job_class
        others = waiting.order.beneath(job_class.leaf) & waiting.preempting & ~(waiting.no_victims | job_class.bit)
        for quota in job_class.quotas:
            if others and quota.code == "QUEUE_MAX":
                others ^= waiting.lacking(quota, quota.room, others)
        failed = job_class.bit
        # Beneath a parent's maximum, victims would come to help once that is full.
        lasting = not any(own.code == "QUEUE_MAX" and own.queue is not job_class.leaf for own in job_class.quotas)
        if job_class.single and (deferred := (others | failed) & waiting.deferred & ~waiting.gangs):
            roomy = Allowance(self._index, job, soon=True).hosts(job_class.single, *hosts_with_room(self._index, job))
            failed |= self._index.witnesses.find(deferred, job_class, roomy, lasting)
        if without_room := others & (waiting.deferred | ~waiting.may_fit) & ~failed:
            failed |= self._index.reach.without_gain(without_room)
        waiting.near_miss |= failed
        waiting.no_victims |= failed
        waiting.scant |= failed if self._scant else 0
        waiting.kept_out |= failed & ~(waiting.at_gates | waiting.borderline | waiting.by_usage) if lasting else 0

    def by_options(self, job: Job) -> decision.Decision | None:
        """No plan yields to these, so the job may use only its victims' room, and what the plans can spare."""
        index, job_class = self._index, job.job_class
        asking = self._asking(job, index.waiting.is_entitled(job_class), optional=True)
        if not self._has_prospects(job, asking):
            index.waiting.no_options |= index.waiting.order.beneath(job_class.leaf) & ~self._with_prospects(job, asking)
            return None
        allowance, immovable = Allowance(index, job, soon=True), set[RunningJob]()
        for _ in range(_MOVE_TRIES):
            proposal = self._cheapest(job, asking, allowance.room, immovable)
            if proposal is None and not immovable:
                index.waiting.no_options |= self._no_better_off(job)
            # Victims for a guarantee alone mean that the room is there, and that a plan of the job's own leaf keeps it.
            if proposal is None or max(proposal.victims.values(), default=Ground.FAIR_SHARE) < Ground.FAIR_SHARE:
                break
            stuck, moves = self._moves(proposal, allowance)
            if stuck is None:
                return _decision(job, proposal, moves)
            immovable.add(stuck)
        return None

    def _asking(self, job: Job, entitled: bool = True, optional: bool = False) -> Asking:
        index, total = self._index, job.job_class.total
        claimed, now = index.quotas.claimed, index.timers.settled
        return Asking(index.state, job.first, total, claimed, now, entitled, optional, index.reach.sides)

    def _has_prospects(self, job: Job, asking: Asking) -> bool:
        """Rules out most searches from totals alone."""
        index, leaf = self._index, job.job_class.leaf
        if leaf.policy.within_queue and index.running.priorities(leaf)[:1] < [job.first.spec.priority] and leaf.used:
            return True
        root = leaf.lineage[-1]
        if self._may_relocate(leaf) and not job.job_class.total.short_in(
            index.state.capacity - root.used + root.leaving
        ):
            return True
        return leaf.policy.fair_share and any(map(asking.has_more, index.running.leaves))

    def _with_prospects(self, job: Job, asking: Asking) -> int:
        """The classes of the job's leaf that `_has_prospects` might let pass."""
        index, waiting, leaf = self._index, self._index.waiting, job.job_class.leaf
        among, found, root = waiting.order.beneath(leaf), 0, leaf.lineage[-1]
        index.work += _SIFTING + len(index.running.leaves)
        if leaf.policy.within_queue and leaf.used:
            lowest = index.running.priorities(leaf)[:1]
            found = waiting.order.above_priority(leaf, lowest[0]) if lowest else among
        if self._may_relocate(leaf):
            found |= among ^ waiting.catalogue.beyond(index.state.capacity - root.used + root.leaving, -1, among)
        if leaf.policy.fair_share:
            found |= among ^ waiting.catalogue.beyond(*asking.room_in_share(index.running.leaves), among)
        return found

    def _may_relocate(self, leaf: Queue) -> bool:
        return leaf.policy.relocate and bool(self._index.exposed().movable())

    def _no_better_off(self, job: Job) -> int:
        """The classes that must fail by the optional rules, if the job has found no victims on any host."""
        waiting, plans, job_class = self._index.waiting, self._index.plans, job.job_class
        if not job_class.single or job is not job_class.head:
            return 0
        if any(own.short(job_class.total, own.room) for own in job_class.quotas):
            return 0
        leaf = job_class.leaf
        alike = waiting.catalogue.at_least_as_large(job_class) & waiting.order.beneath(leaf) & ~plans.holders
        if leaf.policy.within_queue:
            alike &= ~waiting.order.above_priority(leaf, job.first.spec.priority)
        return alike & ~waiting.challengers

    def _cheapest(self, job: Job, asking: Asking, room_of: RoomOf, immovable: set[RunningJob]) -> Proposal | None:
        return min(self._proposals(job, asking, room_of, immovable), key=lambda proposal: proposal.cost, default=None)

    def _proposals(self, job: Job, asking: Asking, room_of: RoomOf, immovable: set[RunningJob]) -> Iterator[Proposal]:
        """A greedy search can go wrong in known ways, so it is made in each way that could matter."""
        index, job_class = self._index, job.job_class
        shape = job_class.shape
        full = [q.queue for q in job_class.quotas if q.code == "QUEUE_MAX" and q.short(job_class.total, q.soon)]
        spreads = (1, len(job.asks)) if len(job.asks) > 1 and index.state.gangs else (1,)
        shared = room_of is _room_soon and shape.same_attribute is None and job.first.spec.required_node is None
        shared &= job_class.pool.bit_count() > _FEW
        for domain in domains(index.hosts, shape, [demand.pool for demand, _ in shape.parts]):
            for scope in [None, *full[:1]]:  # Beneath a maximum that is in the way, one victim may serve twice.
                for spread in spreads:
                    appraiser = Appraiser(index, job, asking, room_of, spread)
                    appraiser.scope, appraiser.immovable = scope, immovable
                    market_for = partial(self._market, job, asking, spread) if shared and scope is None else None
                    search = Search(index, job, appraiser, domain)
                    if proposal := search.run(market_for):
                        yield proposal
                    self.had_hosts |= search.has_hosts
                    self._scant |= appraiser.scant

    def _market(self, job: Job, asking: Asking, spread: int, demand: Demand) -> Market:
        """Sibling leaves that are set up alike share one, priced as if for a further sibling.

        A leaf that holds much has its own, since its work would fill a shared one with prices that it cannot have.
        """
        state, leaf, spread = self._index.state, job.job_class.leaf, 1 << (spread - 1).bit_length()
        holds_much = shares.of_cluster(state, leaf.used) > _MUCH * shares.of_cluster(state, leaf.lineage[-1].used)
        key = demand, spread, asking.kind(), leaf if holds_much else None
        market = self._markets[key] = self._markets.get(key) or Market(self._index, self._floors, demand)
        self._markets.move_to_end(key)
        if len(self._markets) > _MARKETS_KEPT:
            self._markets.popitem(last=False)
        market.open(Appraiser(self._index, job, asking if holds_much else asking.as_sibling(), _room_soon, spread))
        return market

    def _moves(self, proposal: Proposal, allowance: Allowance) -> tuple[RunningJob | None, dict[Ask, Node]]:
        """Where each allocation that is to be moved can start at once. It also gives a victim that cannot."""
        index, hosts, moves = self._index, self._index.hosts, dict[Ask, Node]()
        elsewhere, taken = ~sum({host.bit for host in proposal.hosts}) & ~hosts.closing, dict[Host, int]()

        def room(host: Host) -> int:
            return host.layout.least(host.room, allowance.room(host)) - taken.get(host, 0)

        for victim in [victim for victim, ground in proposal.victims.items() if ground is Ground.RELOCATION]:
            shape, asks = shape_of(hosts, victim.asks)
            roomy = [hosts.slots.of(hosts.with_room(demand.size, demand.pool & elsewhere)) for demand, _ in shape.parts]
            among = [
                sum(host.bit for host in some if host.layout.fits(demand.size, room(host)))
                for (demand, _), some in zip(shape.parts, roomy, strict=True)
            ]
            spots = arrange(hosts, shape, among, room, index.node_order)
            shape.release(hosts)
            if spots is None:
                return victim, {}
            for ask, (host, devices) in zip(asks, spots, strict=True):
                moves[ask] = host.node
                taken[host] = taken.get(host, 0) + host.layout.footprint(ask.size, devices)
        return None, moves


def _room_soon(host: Host) -> int:
    return host.soon


def _decision(job: Job, proposal: Proposal, moves: dict[Ask, Node]) -> decision.Decision:
    return decision.Decision(
        claims=[decision.Placement(ask, host.node) for ask, host in zip(job.asks, proposal.hosts, strict=True)],
        victims=[
            decision.Victim(ask, guarantees.RULES[ground], job.first, moves.get(ask))
            for victim, ground in proposal.victims.items()
            for ask in victim.asks
        ],
    )
