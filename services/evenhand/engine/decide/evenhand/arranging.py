"""Finding a host for each member of a job. It changes nothing, so it serves starts, plans and preemption alike."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, Final, NamedTuple, TypeAlias

from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.jobs import Shape
from evenhand.engine.index.evenhand.node_order import Preference
from evenhand.engine.state.layout import Devices
from evenhand.engine.state.packing import LANE

RoomOf: TypeAlias = Callable[[Host], int]

_SEARCH_MEMBERS_MAX: Final = 64
_SEARCH_STEPS: Final = 2_000


class Spot(NamedTuple):
    host: Host
    devices: Devices


class AnyHosts:
    """The preference of one who only asks whether a job fits."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        return [host for host, _ in zip(self._hosts.slots.of(among), range(count), strict=False)]

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        return not taken


def arrange(
    hosts: Hosts, shape: Shape, among: Sequence[int], room_of: RoomOf, preference: Preference
) -> list[Spot] | None:
    """A spot for each member, in the order of the parts. `among` has for each part the hosts that one member fits."""
    for domain in domains(hosts, shape, among):
        within = [some & domain for some in among]
        spots = _Greedy(shape, room_of, preference).arrange(within)
        if spots is None and len(shape.parts) > 1:
            spots = _Search(hosts, shape, room_of, within).arrange()
        if spots is not None:
            return spots
    return None


def domains(hosts: Hosts, shape: Shape, among: Sequence[int]) -> Iterator[int]:
    """The sets of hosts within which the job may lie. The smallest come first, which keeps the large ones whole."""
    if shape.same_attribute is None:
        return iter([-1] if all(among) else [])
    found = [
        (sum((domain & some).bit_count() for some in among), value, domain)
        for value, domain in hosts.domains(shape.same_attribute).items()
        if all(domain & some for some in among)
    ]
    return (domain for _, _, domain in sorted(found))


def hardest_first(shape: Shape, among: Sequence[int]) -> list[int]:
    """The parts by their places in the shape: those with the fewest hosts first, and then the largest."""
    if len(shape.parts) == 1:
        return [0]
    sizes = [demand.size for demand, _ in shape.parts]
    most = {shift: max(size.packed >> shift & LANE for size in sizes) for size in sizes for shift, _ in size.parts}
    bulk = [sum(amount / most[shift] for shift, amount in size.parts) for size in sizes]
    return sorted(range(len(sizes)), key=lambda at: (among[at].bit_count(), -bulk[at]))


class _Greedy:
    """Gives each member in turn the best host that is left. If all are alike, it finds a way if there is one."""

    def __init__(self, shape: Shape, room_of: RoomOf, preference: Preference) -> None:
        self._shape, self._room_of, self._preference = shape, room_of, preference
        self._taken: dict[Host, int] = {}

    def arrange(self, among: Sequence[int]) -> list[Spot] | None:
        found: dict[int, list[Spot]] = {}
        for at in hardest_first(self._shape, among):
            spots = self._place(*self._shape.parts[at], among[at])
            if spots is None:
                return None
            found[at] = spots
        return [spot for at in sorted(found) for spot in found[at]]

    def _place(self, demand: Demand, count: int, among: int) -> list[Spot] | None:
        size, taken, rank, alone = demand.size, self._taken, self._preference.rank, self._shape.one_per_node
        shared = [host for host in taken if host.bit & among]
        among ^= sum(host.bit for host in shared)
        if alone and among.bit_count() < count:
            return None
        hosts = self._preference.best(demand, among, count)
        rooms = {host: self._room_of(host) - taken.get(host, 0) for host in (hosts if alone else hosts + shared)}
        if len(rooms) < count and sum(host.layout.count(size, room) for host, room in rooms.items()) < count:
            return None
        heap = [
            (rank(demand, host, taken.get(host, 0)), host.node.number, host)
            for host, room in rooms.items()
            if host.layout.fits(size, room)
        ]
        heapify(heap)
        spots: list[Spot] = []
        while heap and len(spots) < count:
            host = heappop(heap)[-1]
            devices = host.layout.choose(size, rooms[host])
            footprint = host.layout.footprint(size, devices)
            spots.append(Spot(host, devices))
            rooms[host] -= footprint
            taken[host] = taken.get(host, 0) + footprint
            if not alone and len(spots) < count and host.layout.fits(size, rooms[host]):
                heappush(heap, (rank(demand, host, taken[host]), host.node.number, host))
        return spots if len(spots) == count else None


class _Search:
    """For members of several kinds, where the first choice of one may leave no room for another.

    It goes by best fit, and steps back from a dead end. That is bin packing, so the number of steps has a bound.
    """

    def __init__(self, hosts: Hosts, shape: Shape, room_of: RoomOf, among: Sequence[int]) -> None:
        self._shape, self._among = shape, among
        self._hosts = [list(hosts.slots.of(some)) for some in among]
        self._rooms = {host: room_of(host) for some in self._hosts for host in some}
        self._parts = [at for at in hardest_first(shape, among) for _ in range(shape.parts[at][1])]
        self._spots: list[Spot] = []

    def arrange(self) -> list[Spot] | None:
        for (demand, count), hosts in zip(self._shape.parts, self._hosts, strict=True):
            if sum(host.layout.count(demand.size, self._rooms[host]) for host in hosts) < count:
                return None
        choices = [self._choices()]
        steps = len(self._parts) + (_SEARCH_STEPS if len(self._parts) <= _SEARCH_MEMBERS_MAX else 0)
        while choices and steps:
            steps -= 1
            if host := next(choices[-1], None):
                self._take(host)
                if len(self._spots) == len(self._parts):
                    return [
                        spot for _, spot in sorted(zip(self._parts, self._spots, strict=True), key=lambda own: own[0])
                    ]
                choices.append(self._choices())
            else:
                choices.pop()
                if self._spots:
                    self._step_back()
        return None

    def _choices(self) -> Iterator[Host]:
        """For the next member, one of each kind of host that it fits, the tightest first."""
        at, kinds = self._parts[len(self._spots)], {}
        size = self._shape.parts[at][0].size
        used = {spot.host for spot in self._spots} if self._shape.one_per_node else ()
        for host in reversed(self._hosts[at]):
            if host not in used and host.layout.fits(size, room := self._rooms[host]):
                suited = tuple([bool(host.bit & some) for some in self._among])
                kinds[sum(suited), host.layout.count(size, room), room, suited] = host
        return (kinds[kind] for kind in sorted(kinds))

    def _take(self, host: Host) -> None:
        size = self._shape.parts[self._parts[len(self._spots)]][0].size
        devices = host.layout.choose(size, self._rooms[host])
        self._rooms[host] -= host.layout.footprint(size, devices)
        self._spots.append(Spot(host, devices))

    def _step_back(self) -> None:
        host, devices = self._spots.pop()
        size = self._shape.parts[self._parts[len(self._spots)]][0].size
        self._rooms[host] += host.layout.footprint(size, devices)


class Tally:
    """Counts how many members of each part some hosts would hold, as their rooms are changed one by one."""

    def __init__(self, shape: Shape) -> None:
        self.rooms: dict[Host, int] = {}
        self.fitting = [0] * len(shape.parts)  # For each part, the hosts that one member fits.
        self.enough: set[str | None] = set()  # The domains that hold each part, though perhaps not all together.
        self._shape = shape
        self._held: list[dict[Host, int]] = [{} for _ in shape.parts]
        self._lacking: dict[str | None, list[int]] = {}

    def set(self, host: Host, room: int) -> bool:
        """Says whether any count changed."""
        self.rooms[host], shape, changed = room, self._shape, False
        domain = None if shape.same_attribute is None else host.node.attributes.get(shape.same_attribute)
        if domain is None and shape.same_attribute is not None:
            return False
        for at, (demand, count) in enumerate(shape.parts):
            held = 0
            if host.bit & demand.pool and host.layout.fits(demand.size, room):
                held = 1 if shape.one_per_node or count == 1 else host.layout.count(demand.size, room)
            if held != (before := self._held[at].get(host, 0)):
                self._held[at][host], changed = held, True
                lacking = self._lacking.get(domain) or self._lacking.setdefault(domain, [n for _, n in shape.parts])
                lacking[at] -= held - before
                if not (held and before):
                    self.fitting[at] ^= host.bit
                (self.enough.add if max(lacking) <= 0 else self.enough.discard)(domain)
        return changed
