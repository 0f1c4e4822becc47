"""The *reach* of a host: the most room that an entitled job could make there."""

from typing import Final

from evenhand.engine.index.evenhand.bitsets import SizeIndex
from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.running import Running
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.rules import guarantees
from evenhand.engine.state.entities import Queue
from evenhand.engine.state.fold import State

_HOSTS_A_FAILURE: Final = 4  # Narrowing must not cost more than the searches that it saves.


class Reach:
    """It is a bound, so it only rules searches out. A host is measured when a question comes after it has changed."""

    def __init__(self, state: State, hosts: Hosts, running: Running, waiting: Waiting) -> None:
        self.guaranteed_types = guarantees.guaranteed_types(state.queues.values())
        self._stale = 0  # The hosts that must be measured again, beside those that have changed since `_seen`.
        self._seen = 0
        self._lanes, self._hosts, self._running, self._waiting = state.lanes, hosts, running, waiting
        self._freed = 0  # The hosts that may help the classes of `Waiting.revived`.
        self._failures = 0
        self._amounts: dict[Host, int] = {}
        self._by_amounts = SizeIndex()
        self._crossed: dict[Queue, None] = {}

    def queue_added(self, queue: Queue) -> None:
        if queue.guaranteed.types & ~self.guaranteed_types:
            self.guaranteed_types |= queue.guaranteed.types
            self._stale = self._hosts.present(-1)

    def crossed(self, leaf: Queue) -> None:
        """The leaf has gone over its guarantee, or come back within it."""
        if self._amounts:
            self._crossed[leaf] = None

    def forget(self, host: Host) -> None:
        self._by_amounts.change(host.bit, self._amounts.pop(host, 0))
        self._stale &= ~host.bit
        self._freed &= ~host.bit

    def widen(self, freed: int) -> None:
        """Wakes the classes without victims that these hosts may now help."""
        waiting = self._waiting
        self._freed = self._freed | freed if waiting.revived else freed
        woken = self._helped(freed, waiting.no_victims)[0]
        waiting.no_victims ^= woken
        waiting.revived |= woken & ~(waiting.near_miss | waiting.scant | waiting.required)

    def failed(self, classes: int) -> None:
        """Another job may have taken what woke them, so the others that it woke are narrowed in bulk."""
        waiting = self._waiting
        waiting.no_victims |= classes
        waiting.revived &= ~waiting.no_victims
        self._failures += 1
        if waiting.revived and self._failures * _HOSTS_A_FAILURE >= self._freed.bit_count():
            helped, self._freed = self._helped(self._freed, waiting.revived)
            waiting.no_victims |= waiting.revived ^ helped
            waiting.revived, self._failures = helped, 0

    def _helped(self, hosts: int, among: int) -> tuple[int, int]:
        """Those of some classes that are within the reach of one of the hosts, and the hosts on which any is."""
        catalogue, helped, useful = self._waiting.catalogue, 0, 0
        for host in self._hosts.slots.of(hosts) if among else ():
            if suited := among & catalogue.suited_by(host.bit):
                found = suited & (~catalogue.too_large(self._measure(host)) | self._waiting.required)
                helped, useful = helped | found, useful | (host.bit if found else 0)
        return helped, useful

    def _measure(self, host: Host) -> int:
        room = host.soon
        for job, footprint in self._running.on(host):
            if guarantees.may_be_borrowed(job, self._lanes, self.guaranteed_types):
                room += footprint
        return host.layout.positive(room) & host.layout.amounts

    def hosts_for(self, demand: Demand) -> int:
        """Those of its pool on which victims might make room for it."""
        hosts, pool = self._hosts, demand.pool & ~self._hosts.closing
        for leaf in self._crossed:
            for node in {ask.node for ask in leaf.allocations() if ask.node}:
                self._stale |= hosts.of[node].bit
        self._crossed.clear()
        if self._seen != hosts.changes:
            self._stale |= sum([host.bit for host in hosts.changed_since(self._seen)])
            self._seen = hosts.changes
        for host in hosts.slots.of(self._stale & pool):
            amounts = self._measure(host)
            self._by_amounts.change(host.bit, self._amounts.get(host, 0) ^ amounts)
            self._amounts[host] = amounts
        self._stale &= ~pool
        return self._by_amounts.at_least(demand.size.parts, pool)
