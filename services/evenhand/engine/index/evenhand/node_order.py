"""Node order: which of the hosts that have room an ask gets."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import Any, Final, Protocol, TypeAlias

from evenhand.engine.index.bitsets import MaskedList
from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.rules.order import Loads
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.layout import Devices
from evenhand.model.settings import PartitionSettings

_Entry: TypeAlias = tuple[Any, str, Host]

_FEW: Final = 16  # So few hosts are sorted afresh.
_GLANCE: Final = 4  # So many hosts at the front are tried before the index of rooms is brought up to date.


class Preference(Protocol):
    """An order of hosts for the members of a job."""

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        """Some of the hosts, the `count` best among them. It may give more, and need not sort them."""

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        """Sorts a host on which earlier members of the job take so much room. The lowest is best."""


class NodeOrder(ABC):
    """Keeps the hosts sorted by `key`, whatever the ask."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._entries: dict[Host, _Entry] = {}
        self._sorted = MaskedList[_Entry]()

    @abstractmethod
    def key(self, host: Host, taken: int) -> Any:
        """Sorts a host of which so much more room is taken. The lowest is best."""

    def note(self, ask: Ask) -> None:  # noqa: B027  Most orders learn nothing.
        """An ask has arrived, for an order that learns from them."""

    def remove(self, host: Host) -> None:
        if entry := self._entries.pop(host, None):
            self._sorted.remove(entry)

    def _refresh(self) -> None:
        entries = self._entries
        for host in self._hosts.unranked:
            key, old = self.key(host, 0), entries.get(host)
            if old:
                if old[0] == key:
                    continue
                self._sorted.remove(old)
            entries[host] = entry = key, host.node.id, host
            self._sorted.add(entry, host.slot)
        self._hosts.unranked.clear()

    def at_a_glance(self, demand: Demand) -> Host | None:
        """The best host with room, if that is quickly seen."""
        self._refresh()
        test, types, pool = demand.size.test, demand.size.types, demand.pool
        for _, _, host in self._sorted.blocks[0].items[:_GLANCE]:
            if (host.usable + test) & types == types and host.bit & pool:
                return host
        return None

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        found = among.bit_count()
        if found <= count:
            return list(self._hosts.slots.of(among))
        if found <= _GLANCE < len(self._hosts.unranked):  # Their keys cost less than bringing the order up to date.
            return sorted(self._hosts.slots.of(among), key=lambda host: (self.key(host, 0), host.node.id))[:count]
        self._refresh()
        if found <= _FEW:
            return sorted(self._hosts.slots.of(among), key=self._entries.__getitem__)[:count]
        return [host for _, _, host in islice(self._sorted.among(among), count)]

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
        self._loads = Loads(settings)

    def key(self, host: Host, taken: int) -> float:
        node = host.node
        return self._loads[node.capacity, node.used + node.occupied.packed + taken]
