"""What it would cost to make room for one member of a job on one host."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple, TypeAlias

from evenhand.engine.decide.evenhand.arranging import RoomOf
from evenhand.engine.index.evenhand.hosts import Demand, Host
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job
from evenhand.engine.rules import shares
from evenhand.engine.rules.guarantees import Asking, Ground, RunningJob
from evenhand.engine.state.entities import Queue

Reluctance: TypeAlias = tuple[int, ...]  # The ground, then as `RunningJob.reluctance`, then the rank of its priority.
Cost: TypeAlias = tuple[Reluctance, float, float]  # The greatest reluctance, the work lost, the share of the cluster.
Victims: TypeAlias = dict[RunningJob, Ground]

_APPRAISING: Final = 8  # The work of judging one victim.

FREE: Final[Cost] = ((), 0.0, 0.0)


class Offer(NamedTuple):
    cost: Cost
    victims: Victims


class _Candidate(NamedTuple):
    cost: Cost
    newness: int
    victim: RunningJob
    footprint: int


class Appraiser:
    """Finds the cheapest victims for one job.

    A gang is priced whole, unless `spread` is above 1: then its cost is spread over the members that it serves.
    """

    def __init__(self, index: Index, job: Job, asking: Asking, room_of: RoomOf, spread: int) -> None:
        self.asking = asking
        self.room_of = room_of  # The room that the job may use on a host, once the leaving allocations are gone.
        self.scope: Queue | None = None  # Victims come only from beneath this.
        self.immovable: set[RunningJob] = set()
        self.scant = False  # A victim was spared, or made dearer, only because its queue has so little to give.
        self._index, self._job, self.spread = index, job, spread
        self._shares: dict[int, float] = {}
        self._exposed: dict[tuple[Queue, int, int], bool] = {}

    def ground(self, victim: RunningJob, short: int, taken: Collection[RunningJob]) -> Ground | None:
        if self.scope and self.scope not in victim.leaf.lineage:
            return None
        verdict = self.asking.verdict(victim, short, taken)
        if verdict is Ground.PARTLY_BORROWED or (taken and verdict == "WITHIN_GUARANTEE"):
            self.scant = True
        if isinstance(verdict, Ground):
            return None if verdict is Ground.RELOCATION and not self._can_move(victim) else verdict
        if verdict == "TOO_YOUNG":
            self._index.touch_at(self.asking.safe_until(victim), victim.first)
        return None

    def hosts_for(self, demand: Demand) -> int:
        """Those on which it may have an offer."""
        index, hosts, size = self._index, self._index.hosts, demand.size
        if not self.asking.optional:
            return -1 if self._job.first.spec.required_node is not None else index.reach.hosts_for(demand)
        gains = self._exposed_room()
        if self.asking.entitled:
            return index.reach.hosts_for(demand) | sum([host.bit for host in gains])
        enough = [host.bit for host, gain in gains.items() if host.layout.fits(size, host.soon + gain)]
        return sum(enough) | hosts.with_room(size, demand.pool) | hosts.freeing

    def _exposed_room(self) -> dict[Host, int]:
        """By host, at least the room of the work that an optional rule might give to the job."""
        index, asking, spec, leaf = self._index, self.asking, self._job.first.spec, self._job.job_class.leaf
        exposure = index.exposed()
        groups = exposure.movable() if asking.policy.relocate else 0
        if asking.policy.fair_share:
            richer, slack = 0, dict[int, int]()
            for other in filter(asking.has_more, index.running.leaves):
                richer |= exposure.beneath(other)
                slack.update({shift: max(amount, slack.get(shift, 0)) for shift, amount in asking.slack(other)})
            groups |= richer & exposure.within_any(slack.items())
        exposed = list(exposure.allocations(groups))
        if asking.policy.within_queue:
            own = exposure.allocations(exposure.beneath(leaf) & ~groups)
            exposed += [ask for ask in own if ask.spec.priority < spec.priority]
        index.work += len(exposed)
        gains: dict[Host, int] = {}
        for ask in exposed:
            if ask.node:
                host = index.hosts.of[ask.node]
                gains[host] = gains.get(host, 0) + host.footprint(ask)
        return gains

    def _is_exposed(self, victim: RunningJob) -> bool:
        """A quick test for the work that any rule might give to the job. Most hosts have too little of it."""
        asking, key = self.asking, (victim.leaf, victim.total, victim.first.spec.priority)
        if (exposed := self._exposed.get(key)) is None:
            borrowed = asking.entitled and self._index.reach.may_be_borrowed(victim)
            exposed = self._exposed[key] = borrowed or asking.may_take(victim)
        return exposed or (asking.policy.relocate and self._can_move(victim))

    def _can_move(self, victim: RunningJob) -> bool:
        hosts, first = self._index.hosts, victim.first
        if victim in self.immovable or first.node is None:
            return False
        others = hosts.destinations(first) & ~hosts.of[first.node].bit
        if others & ~self._index.plans.kept:
            return True
        return any(host.layout.fits(first.size, self.room_of(host)) for host in hosts.slots.of(others))

    def _share(self, packed: int) -> float:
        if packed not in self._shares:
            self._shares[packed] = shares.of_cluster(self._index.state, packed)
        return self._shares[packed]

    def price(self, victim: RunningJob, ground: Ground) -> Cost:
        rank, share = victim.first.spec.priority, self._shares.get(victim.total) or self._share(victim.total)
        if ground is not Ground.REQUIRED_NODE:
            rank = bisect_left(self._index.running.priorities(victim.leaf), rank)
        return (ground, *victim.reluctance, rank), share * (self._index.state.now - victim.started), share

    def total(self, victims: Victims) -> Cost:
        return _sum([self.price(victim, ground) for victim, ground in victims.items()])

    def offer(self, demand: Demand, host: Host, room: int, taken: Collection[RunningJob]) -> Offer | None:
        """The cheapest victims that make the member fit the room, beside those that are taken already."""
        size, layout = demand.size, host.layout
        short = size.short_in(layout.usable(room))
        if not short:
            return Offer(FREE, {})
        candidates, reach, running = [], room, self._index.running.on(host)
        if self.asking.optional:
            self._index.work += len(running)
            running = [own for own in running if self._is_exposed(own[0])]
            if not layout.fits(size, room + sum([footprint for _, footprint in running])):
                return None
        self._index.work += _APPRAISING * (1 + len(running))
        for victim, footprint in running:
            if (
                victim.types & short
                and victim not in taken
                and (ground := self.ground(victim, short, taken)) is not None
            ):
                cost = self.price(victim, ground)
                if self.spread > 1 and len(victim.asks) > 1:
                    part = min(max(1 / self.spread, self._share(size.packed) / (cost[2] or 1)), 1)
                    cost = cost[0], cost[1] * part, cost[2] * part
                candidates.append(_Candidate(cost, -victim.first.spec.allocation_id, victim, footprint))
                reach += footprint
        if not layout.fits(size, reach):
            return None
        candidates.sort()
        alone = next((own for own in candidates if layout.fits(size, room + own.footprint)), None)
        best = Offer(alone.cost, {alone.victim: Ground(alone.cost[0][0])}) if alone else None
        if alone is candidates[0]:
            return best
        for highest in sorted({own.cost[0][0] for own in candidates} | {Ground.PARTLY_BORROWED}):
            cheapest = [own for own in candidates if own.cost[0][0] <= highest]
            youngest = sorted(
                cheapest, key=lambda own: (own.cost[0], -own.victim.started)
            )  # They lose least for their size.
            orders = [cheapest] if youngest == cheapest else [cheapest, youngest]
            if offers := [
                offer for order in orders if (offer := self._several(demand, host, room, order, highest, taken))
            ]:
                several = min(offers, key=lambda offer: offer.cost)
                return best if best and best.cost <= several.cost else several
        return best

    def _several(
        self,
        demand: Demand,
        host: Host,
        room: int,
        candidates: Sequence[_Candidate],
        highest: int,
        taken: Collection[RunningJob],
    ) -> Offer | None:
        """Takes the candidates in order until the member fits, and then spares those that it turns out not to need."""
        size, layout = demand.size, host.layout
        short = lacking = size.short_in(layout.usable(room))
        chosen: list[_Candidate] = []
        victims: Victims = {}
        for candidate in candidates:
            if candidate.victim.types & lacking:
                ground = self.ground(candidate.victim, short, [*taken, *victims])
                if ground is not None and ground <= highest:
                    chosen.append(candidate)
                    victims[candidate.victim] = ground
                    room += candidate.footprint
                    if not (lacking := size.short_in(layout.usable(room))):
                        break
        if lacking:
            return None
        for candidate in chosen[-2::-1]:
            if layout.fits(size, room - candidate.footprint):
                chosen.remove(candidate)
                room -= candidate.footprint
        if len(chosen) < len(victims):  # With fewer taken, a ground may be better.
            victims = {}
            for own in chosen:
                ground = self.ground(own.victim, short, [*taken, *victims])
                victims[own.victim] = Ground(own.cost[0][0]) if ground is None else ground
        costs = [((victims[victim], *cost[0][1:]), cost[1], cost[2]) for cost, _, victim, _ in chosen]
        return Offer(_sum(costs), victims)


def _sum(costs: Sequence[Cost]) -> Cost:
    if not costs:
        return FREE
    reluctances, lost, parts = zip(*costs, strict=True)
    return max(reluctances), sum(lost), sum(parts)
