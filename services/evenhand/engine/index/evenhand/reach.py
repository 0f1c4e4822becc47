"""The *reach* of a host: the most room that an entitled job could make there."""

from functools import lru_cache
from itertools import islice
from typing import Final

from evenhand.engine.index.evenhand.bitsets import SizeIndex
from evenhand.engine.index.evenhand.changes import Changes
from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.running import Running
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.rules import guarantees
from evenhand.engine.state.entities import Queue
from evenhand.engine.state.fold import State

_MEASURED_AT_ONCE: Final = 500
_MISLED_MAX: Final = 64  # At most so many leaves have a reach of their own.
_PATIENCE: Final = 4  # The reach for one leaf is measured until it has ruled out nothing so often in a row.
_PAIRS_KEPT: Final = 4096
_HOSTS_A_FAILURE: Final = 4  # Narrowing must not cost more than the searches that it saves.


class Reach:
    """It is a bound, so it only rules searches out. A host is measured when a question comes after it has changed."""

    def __init__(self, state: State, hosts: Hosts, running: Running, waiting: Waiting) -> None:
        self.guaranteed_types = guarantees.guaranteed_types(state.queues.values())
        self.changes = Changes[Host]()  # In what room there would cost, as of the last `hosts_for`.
        self._stale = 0  # The hosts that must be measured again.
        self._seen = 0  # Of the hosts' own changes.
        self._keepers: dict[Queue, Queue] = {}
        self.sides = lru_cache(_PAIRS_KEPT)(guarantees.sides)
        self._hosts, self._running, self._waiting = hosts, running, waiting
        self._freed = 0  # The hosts that may help the classes of `Waiting.revived`.
        self._misled: dict[Queue, int] = {}  # The leaves that were woken in vain, with the patience that is left.
        self._failures = self._misses = 0
        self._amounts: dict[Host, int] = {}
        self._borrowed: dict[Host, list[tuple[guarantees.RunningJob, int]]] = {}
        self._lending = 0  # The hosts that have such work.
        self._by_amounts = SizeIndex()

    def guarantee_added(self, queue: Queue) -> None:
        self.guaranteed_types |= queue.guaranteed.types
        self._keepers.clear()
        self.reprice_all()

    def reprice_all(self) -> None:
        self._seen = 0

    def forget_queue(self, queue: Queue) -> None:
        self._keepers.pop(queue, None)
        self._misled.pop(queue, None)

    def may_be_borrowed(self, job: guarantees.RunningJob) -> bool:
        keeper = self._keepers.get(job.leaf) or self._keepers.setdefault(job.leaf, self._keeper(job.leaf))
        return guarantees.may_be_borrowed(job, keeper, self._running.over(keeper), self.guaranteed_types)

    def _is_open_to(self, leaf: Queue, job: guarantees.RunningJob) -> bool:
        between, over = self.sides(leaf, job.leaf), self._running.over
        if job.leaf is leaf or between.fenced or not (types := between.asking_types | between.giving_types):
            return False
        return all(guarantees.may_be_borrowed(job, queue, over(queue), types) for queue in between.giving)

    def _keeper(self, leaf: Queue) -> Queue:
        nearest = next((queue for queue in leaf.lineage if queue.guaranteed.types), leaf)
        return leaf if self._waiting.has_guarantee_beneath(nearest) else nearest

    def forget(self, host: Host) -> None:
        self._by_amounts.change(host.bit, self._amounts.pop(host, 0))
        self.changes.forget(host)
        self._borrowed.pop(host, None)
        self._lending &= ~host.bit
        self._stale &= ~host.bit
        self._freed &= ~host.bit

    def widen(self, freed: int) -> None:
        """Wakes the classes without victims that these hosts may now help."""
        waiting = self._waiting
        self._freed = self._freed | freed if waiting.revived else freed
        woken = self._worth_a_search(freed, waiting.no_victims)
        waiting.no_victims ^= woken
        waiting.revived |= woken & ~(waiting.near_miss | waiting.scant | waiting.required)

    def crossed(self, queue: Queue, types: int) -> None:
        """The queue has gone over its guarantee in these types. Wakes the classes that may now take its work."""
        waiting = self._waiting
        woken = waiting.no_victims | waiting.revived
        for above in queue.lineage[1:]:
            if not (types := types & (~above.guaranteed.types | self._running.over(above))):
                woken &= waiting.order.beneath(above)  # Its guarantee shields the work from all others.
                break
        if woken and queue.settings.leaf:
            hosts = sum({self._hosts.of[ask.node].bit for ask in queue.allocations() if ask.node})
            woken &= waiting.catalogue.suited_by(hosts)
            if woken.bit_count() * _HOSTS_A_FAILURE >= hosts.bit_count():
                woken = self._worth_a_search(hosts, woken)
        waiting.no_victims &= ~(woken | waiting.near_miss)
        waiting.revived &= ~woken

    def _worth_a_search(self, hosts: int, among: int) -> int:
        waiting, found = self._waiting, self._helped(hosts, among)[0]
        seeking = found & ~waiting.near_miss & (~waiting.unentitled | waiting.borderline)
        for leaf in list(self._misled) if seeking else ():
            if alike := seeking & waiting.order.beneath(leaf):
                in_vain = alike ^ self._helped(hosts, alike, leaf)[0]
                found ^= in_vain
                self._misled[leaf] = _PATIENCE if in_vain else self._misled[leaf] - 1
                if not self._misled[leaf]:
                    del self._misled[leaf]
        return found

    def failed(self, classes: int, leaf: Queue) -> None:
        """Another job may have taken what woke them, so the others that it woke are narrowed in bulk."""
        waiting = self._waiting
        if classes & waiting.revived and len(self._misled) < _MISLED_MAX:
            self._misled[leaf] = _PATIENCE
        waiting.no_victims |= classes
        waiting.revived &= ~waiting.no_victims
        self._failures += 1
        if waiting.revived and self._failures * _HOSTS_A_FAILURE >= self._freed.bit_count():
            helped, self._freed = self._helped(self._freed, waiting.revived)
            waiting.no_victims |= waiting.revived ^ helped
            waiting.revived, self._failures = helped, 0

    def _helped(self, hosts: int, among: int, leaf: Queue | None = None) -> tuple[int, int]:
        """Those of some classes that are within the reach of one of the hosts, and the hosts on which any is.

        If all are of one `leaf`, the reach leaves out the work that is shielded from it.
        """
        catalogue, helped, useful = self._waiting.catalogue, 0, 0
        for host in self._hosts.slots.of(hosts) if among else ():
            if suited := among & catalogue.suited_by(host.bit):
                borrowed = self._find_borrowed(host)
                borrowed = [own for own in borrowed if self._is_open_to(leaf, own[0])] if leaf else borrowed
                found = suited & (~catalogue.too_large(_reach(host, borrowed)) | self._waiting.required)
                helped, useful = helped | found, useful | (host.bit if found else 0)
        return helped, useful

    def hosts_for(self, demand: Demand) -> int:
        """Those of its pool on which victims might make room for it."""
        pool = demand.pool & ~self._hosts.closing
        self._measure(pool)
        return self._by_amounts.at_least(demand.size.parts, pool)

    def borrowed(self, host: Host) -> list[tuple[guarantees.RunningJob, int]]:
        """The work that might be taken on one of `hosts_for`, as in `Running.on`. Each measuring makes a new list."""
        return self._borrowed[host]

    def without_gain(self, among: int) -> int:
        """Those of some classes that fit no host on which victims, or work that is leaving, would make more room."""
        self._measure(-1)
        hosts, self._misses = self._lending | self._hosts.freeing, self._misses + 1
        if self._misses * _HOSTS_A_FAILURE < hosts.bit_count():
            return 0
        self._misses = 0
        return among ^ self._helped(hosts, among)[0]

    def _find_borrowed(self, host: Host) -> list[tuple[guarantees.RunningJob, int]]:
        return [own for own in self._running.on(host) if self.may_be_borrowed(own[0])]

    def measure_some(self) -> int:
        """If very many hosts are stale, it measures some and returns their number, so that a batch can end."""
        if self._seen != self._hosts.changes.count or self._running.repriced:
            self._catch_up()
        if self._stale.bit_count() <= _MEASURED_AT_ONCE:
            return 0
        self._measure(sum([host.bit for host in islice(self._hosts.slots.of(self._stale), _MEASURED_AT_ONCE)]))
        return _MEASURED_AT_ONCE

    def _measure(self, among: int) -> None:
        if self._seen != self._hosts.changes.count or self._running.repriced:
            self._catch_up()
        for host in self._hosts.slots.of(self._stale & among):
            borrowed = self._borrowed[host] = self._find_borrowed(host)
            amounts = _reach(host, borrowed)
            self._by_amounts.change(host.bit, self._amounts.get(host, 0) ^ amounts)
            self._amounts[host] = amounts
            self._lending = self._lending | host.bit if borrowed else self._lending & ~host.bit
        self._stale &= ~among

    def _catch_up(self) -> None:
        hosts, repriced = self._hosts, self._running.repriced
        changed = dict.fromkeys(hosts.changes.since(self._seen))
        for queue in repriced if self._seen else ():
            if not self._waiting.has_guarantee_beneath(queue):
                changed.update({hosts.of[ask.node]: None for ask in queue.allocations() if ask.node})
            elif self._running.over(queue):  # It is no leaf's keeper, so prices may fall but no reach changes.
                for host in hosts.slots.of(self._lending):
                    self.changes.note(host)
        self._seen = hosts.changes.count
        repriced.clear()
        for host in changed:
            self.changes.note(host)
            self._stale |= host.bit


def _reach(host: Host, borrowed: list[tuple[guarantees.RunningJob, int]]) -> int:
    return host.layout.positive(host.soon + sum([footprint for _, footprint in borrowed])) & host.layout.amounts
