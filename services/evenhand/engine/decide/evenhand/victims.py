"""The search for the victims of one job: member by member, then under each maximum, and then sparing what it can."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import NamedTuple

from evenhand.engine.decide.evenhand.arranging import AnyHosts, Tally, arrange, hardest_first
from evenhand.engine.decide.evenhand.market import Market
from evenhand.engine.decide.evenhand.offers import Appraiser, Cost, Offer, Victims
from evenhand.engine.index.evenhand.hosts import Demand, Host
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.jobs import Job
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.rules.guarantees import Ground, RunningJob


class Proposal(NamedTuple):
    cost: Cost
    hosts: list[Host]  # For each of the job's asks.
    victims: Victims


class Search:
    """It changes nothing."""

    def __init__(self, index: Index, job: Job, appraiser: Appraiser, among: int) -> None:
        self._index, self._job_class, self._appraiser = index, job.job_class, appraiser
        self._room_of, self._among = appraiser.room_of, among & ~index.hosts.closing
        self.has_hosts = False  # It has found a host for each member, so at most a quota is in the way.
        self._victims: Victims = {}
        self._freed: dict[Host, int] = {}
        self._placed: dict[Host, int] = {}
        self._version = 0  # It grows with each member placed, since that may change every offer.

    def run(self, market_for: Callable[[Demand], Market] | None) -> Proposal | None:
        """Without a market, it looks at every host that could have room."""
        shape, found = self._job_class.shape, {}
        for at in hardest_first(shape, [demand.pool & self._among for demand, _ in shape.parts]):
            demand, count = shape.parts[at]
            found[at] = self._place(demand, count, market_for(demand) if market_for else None)
            if len(found[at]) < count:
                return None
        self.has_hosts = True
        if not all(map(self._free_quota, self._job_class.quotas)):
            return None
        hosts = [host for at in sorted(found) for host in found[at]]
        if len(self._victims) > 1:
            hosts = self._spare(hosts)
        return Proposal(self._appraiser.total(self._victims), hosts, self._victims)

    def _room(self, host: Host) -> int:
        return self._room_of(host) + self._freed.get(host, 0)

    def _place(self, demand: Demand, count: int, market: Market | None) -> list[Host]:
        among, alone = demand.pool & self._among, self._job_class.shape.one_per_node
        if not market:
            among &= self._appraiser.hosts_for(demand)
        heap: list[tuple[Cost, int, int, Host, Offer]] = []
        priced: dict[Host, int] = {}

        def consider(host: Host) -> None:
            if host.bit & among and priced.get(host) != self._version and not (alone and host in self._placed):
                priced[host] = self._version
                room = self._room(host) - self._placed.get(host, 0)
                if offer := self._appraiser.offer(demand, host, room, self._victims):
                    heappush(heap, (offer.cost, host.node.number, self._version, host, offer))

        for host in self._freed if market else self._index.hosts.slots.of(among):
            consider(host)
        found: list[Host] = []
        while len(found) < count:
            while market and (drawn := market.draw(heap[0][:2] if heap else None)):
                consider(drawn)
            if not heap:
                break
            _, _, version, host, offer = heappop(heap)
            if version != self._version:
                consider(host)
                continue
            self._version += 1
            changed = [other for victim, ground in offer.victims.items() for other in self._take(victim, ground)]
            room = self._room(host) - self._placed.get(host, 0)
            self._placed[host] = self._placed.get(host, 0) + room - host.layout.after(demand.size, room)
            found.append(host)
            for other in (host, *changed) if len(found) < count else ():
                consider(other)
        self._appraiser.scant |= bool(market and market.scant)
        return found

    def _take(self, victim: RunningJob, ground: Ground) -> list[Host]:
        self._victims[victim] = ground
        return self._free(victim, 1)

    def _free(self, victim: RunningJob, sign: int) -> list[Host]:
        hosts = []
        for ask in victim.asks:
            if ask.node:
                hosts.append(host := self._index.hosts.of[ask.node])
                self._freed[host] = self._freed.get(host, 0) + sign * host.footprint(ask)
        return hosts

    def _quota_room(self, quota: Quota, without: RunningJob | None = None) -> int:
        """A job that is moved keeps its quota."""
        if quota.code != "QUEUE_MAX":
            return quota.room
        return quota.soon + sum(
            victim.total
            for victim, ground in self._victims.items()
            if victim is not without and ground is not Ground.RELOCATION and quota.queue in victim.leaf.lineage
        )

    def _free_quota(self, quota: Quota) -> bool:
        total, appraiser, room = self._job_class.total, self._appraiser, self._quota_room(quota)
        if not (lacking := quota.short(total, room)):
            return True
        if quota.code != "QUEUE_MAX":
            return False
        short, candidates = quota.short(total, quota.soon), []
        allocations = (ask for ask in quota.queue.allocations() if not ask.ending and ask.spec.required_node is None)
        for victim in dict.fromkeys(map(self._index.running.job, allocations)):
            if victim not in self._victims and (ground := appraiser.ground(victim, short, self._victims)) is not None:
                candidates.append((appraiser.price(victim, ground), -victim.first.spec.allocation_id, victim))
        for _, _, victim in sorted(candidates):
            ground = appraiser.ground(victim, short, self._victims) if victim.types & lacking else None
            if ground is not None and ground is not Ground.RELOCATION:
                self._take(victim, ground)
                room += victim.total
                if not (lacking := quota.short(total, room)):
                    return True
        return False

    def _spare(self, spots: list[Host]) -> list[Host]:
        """Lets go each victim without which the job still fits, the dearest first. Members may move for that."""
        job_class, tally, count = self._job_class, Tally(self._job_class.shape), len(self._victims)
        for host in [*spots, *self._freed]:
            if host.bit & self._among:
                tally.set(host, self._room(host))

        def rearranged() -> list[Host] | None:
            hosts = self._index.hosts
            found = arrange(hosts, job_class.shape, tally.fitting, self._room, AnyHosts(hosts))
            return [spot.host for spot in found] if found else None

        def recount(victim: RunningJob, sign: int) -> None:
            for host in self._free(victim, sign):
                if host.bit & self._among:
                    tally.set(host, self._room(host))

        alike = len(job_class.shape.parts) == 1  # Then the tally alone tells whether the job fits.
        for victim in sorted(
            self._victims, key=lambda own: self._appraiser.price(own, self._victims[own]), reverse=True
        ):
            if any(quota.short(job_class.total, self._quota_room(quota, victim)) for quota in job_class.quotas):
                continue
            recount(victim, -1)
            if tally.enough and (moved := spots if alike else rearranged()):
                spots = moved
                del self._victims[victim]
            else:
                recount(victim, 1)
        return (rearranged() or spots) if alike and len(self._victims) < count else spots
