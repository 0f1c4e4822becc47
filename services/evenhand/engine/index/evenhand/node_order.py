"""Node order: which of the hosts that have room an ask gets."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final, Protocol, TypeAlias

from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.rules.order import LoadScale, load_scale
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.layout import Devices, Layout
from evenhand.model.settings import PartitionSettings

_Entry: TypeAlias = tuple[Any, str, Host]

_BLOCK: Final = 64
_GLANCE: Final = 4  # So many hosts at the front are tried before the index of rooms is brought up to date.


class Preference(Protocol):
    """An order of hosts for the members of a job."""

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        """Some of the hosts, the `count` best among them. It may give more, and need not sort them."""

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        """Sorts a host on which earlier members of the job take so much room. The lowest is best."""


class SortedHosts:
    """Hosts by a key, in blocks. A block knows its hosts as a set, so a search passes over most blocks in one step."""

    def __init__(self) -> None:
        self.entries: dict[Host, _Entry] = {}
        self._blocks: list[list[_Entry]] = []
        self._lasts: list[_Entry] = []  # No entry of a block is above this, and none of the next block below.
        self._members: list[int] = []

    def put(self, host: Host, key: Any) -> None:
        if old := self.entries.get(host):
            if old[0] == key:
                return
            self.discard(host)
        entry = self.entries[host] = key, host.node.id, host
        at = bisect_left(self._lasts, entry)
        if at == len(self._lasts):
            if not at or len(self._blocks[-1]) >= _BLOCK:
                self._insert_block(at, [entry])
                return
            at, self._lasts[-1] = at - 1, entry
        block = self._blocks[at]
        insort(block, entry)
        self._members[at] |= host.bit
        if len(block) > 2 * _BLOCK:
            self._insert_block(at, block[:_BLOCK])
            self._members[at + 1] ^= self._members[at]
            del block[:_BLOCK]

    def _insert_block(self, at: int, block: list[_Entry]) -> None:
        self._blocks.insert(at, block)
        self._lasts.insert(at, block[-1])
        self._members.insert(at, sum([entry[2].bit for entry in block]))

    def discard(self, host: Host) -> None:
        if entry := self.entries.pop(host, None):
            at = bisect_left(self._lasts, entry)
            block = self._blocks[at]
            del block[0 if block[0] is entry else bisect_left(block, entry)]
            if block:
                self._members[at] ^= host.bit
                self._lasts[at] = block[-1]
            else:
                del self._blocks[at], self._lasts[at], self._members[at]

    def front(self) -> list[_Entry]:
        return self._blocks[0] if self._blocks else []

    def in_order(self, among: int) -> Iterator[Host]:
        for block, members in zip(self._blocks, self._members, strict=True):
            if members := members & among:
                yield from (host for _, _, host in block if host.bit & members)


class NodeOrder(ABC):
    """Keeps the hosts sorted by `key`, whatever the ask."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._sorted = SortedHosts()

    @abstractmethod
    def key(self, host: Host, taken: int) -> Any:
        """Sorts a host of which so much more room is taken. The lowest is best."""

    def note(self, ask: Ask) -> None:  # noqa: B027  Most orders learn nothing.
        """An ask has arrived, for an order that learns from them."""

    def remove(self, host: Host) -> None:
        self._sorted.discard(host)

    def _refresh(self) -> None:
        for host in self._hosts.unranked:
            self._sorted.put(host, self.key(host, 0))
        self._hosts.unranked.clear()

    def at_a_glance(self, demand: Demand) -> Host | None:
        """The best host with room, if that is quickly seen."""
        self._refresh()
        test, types, pool = demand.size.test, demand.size.types, demand.pool
        for _, _, host in self._sorted.front()[:_GLANCE]:
            if (host.usable + test) & types == types and host.bit & pool:
                return host
        return None

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        found = among.bit_count()
        if found <= count:
            return list(self._hosts.slots.of(among))
        self._refresh()
        if found <= _BLOCK // 4:
            return sorted(self._hosts.slots.of(among), key=self._sorted.entries.__getitem__)[:count]
        return list(islice(self._sorted.in_order(among), count))

    def first(self, demand: Demand, among: int) -> Host:
        return self.best(demand, among, 1)[0]

    def devices(self, demand: Demand, host: Host, room: int) -> Devices:
        return host.layout.choose(demand.size, room)

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        return self.key(host, taken), host.node.id


class ByLoad(NodeOrder):
    """The `nodesortpolicy`: the lowest load first if it is `fair`, and the highest if it is `binpacking`."""

    def __init__(self, hosts: Hosts, settings: PartitionSettings) -> None:
        super().__init__(hosts)
        self._weights, self._sign = settings.weights, -1 if settings.binpacking else 1
        self._scales: dict[Layout, LoadScale] = {}

    def key(self, host: Host, taken: int) -> float:
        node = host.node
        scale = self._scales.get(host.layout)
        if scale is None:
            if len(self._scales) > 2 * len(self._hosts.of):
                self._scales.clear()
            scale = self._scales[host.layout] = load_scale(node.capacity, self._weights)
        return self._sign * scale.load(node.used + node.occupied.packed + taken)
