"""The hosts by the least that room for one demand could cost there. A *market* serves search after search."""

from heapq import heappop, heappush
from typing import TypeAlias

from evenhand.engine.decide.evenhand.floors import Floors
from evenhand.engine.decide.evenhand.offers import Appraiser, Cost
from evenhand.engine.index.evenhand.hosts import Demand, Host
from evenhand.engine.index.evenhand.index import Index

# A cost, the node's number, a serial number, the search in which it was priced (0 for a floor), and the host.
_Entry: TypeAlias = tuple[Cost, int, int, int, Host]


class Market:
    """A host enters at its floor, and is priced only when it comes to the top.

    Work only grows dearer as it runs, so an old price is a lower bound too. A host enters anew when it may have
    become cheaper, as `Reach.changes` tells.
    """

    _appraiser: Appraiser  # That of the present search.

    def __init__(self, index: Index, floors: Floors, demand: Demand) -> None:
        self._index, self._floors, self._demand = index, floors, demand
        self._heap: list[_Entry] = []
        self._entries: dict[Host, _Entry] = {}  # The others in the heap are outdated.
        self._drawn: list[_Entry] = []
        self._scant: dict[Host, None] = {}  # Their prices may fall when a queue has more to give.
        self._serial = self._searches = self._seen = self._surpluses = 0
        self._pools_version = -1

    @property
    def scant(self) -> bool:
        return bool(self._scant)

    def open(self, appraiser: Appraiser) -> None:
        index, hosts, pool = self._index, self._index.hosts, self._index.reach.hosts_for(self._demand)
        if self._pools_version != hosts.pools_version or len(self._heap) > 2 * len(hosts.of):
            self._heap, self._entries, self._drawn, self._scant = [], {}, [], {}
            entering = dict.fromkeys(hosts.slots.of(pool))
        else:
            entering = dict.fromkeys(index.reach.changes.since(self._seen))
        if self._surpluses != index.running.surpluses:
            entering.update(self._scant)
        self._seen, self._surpluses = index.reach.changes.count, index.running.surpluses
        self._appraiser, self._searches, self._pools_version = appraiser, self._searches + 1, hosts.pools_version
        while self._drawn:
            heappush(self._heap, self._drawn.pop())
        for host in entering:
            self._scant.pop(host, None)
            self._entries.pop(host, None)
        reachable = [host for host in entering if host.bit & pool]
        for host, cost in zip(reachable, self._floors.under(appraiser, self._demand.size, reachable), strict=True):
            if cost:
                self._enter(host, cost, 0)

    def _enter(self, host: Host, cost: Cost, search: int) -> None:
        self._serial += 1
        self._entries[host] = entry = cost, host.node.number, self._serial, search, host
        heappush(self._heap, entry)

    def draw(self, below: tuple[Cost, int] | None) -> Host | None:
        """The next host that could be cheaper than that, if there is one."""
        heap, appraiser = self._heap, self._appraiser
        while heap and (below is None or heap[0][:2] < below):
            *_, search, host = entry = heappop(heap)
            if self._entries.get(host) is not entry:
                continue
            if search == self._searches:
                self._drawn.append(entry)
                return host
            del self._entries[host]
            appraiser.scant = False
            if offer := appraiser.offer(self._demand, host, host.soon, ()):
                self._enter(host, offer.cost, self._searches)
            if appraiser.scant:
                self._scant[host] = None
        return None
