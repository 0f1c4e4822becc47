"""The room on each node, and the pool of nodes that suit each kind of ask."""

from collections.abc import Hashable, Iterable
from typing import Final, TypeAlias, TypeVar

import msgspec

from evenhand.engine.index.bitsets import mask_of
from evenhand.engine.index.evenhand.bitsets import SizeIndex, Slots
from evenhand.engine.index.evenhand.changes import Changes
from evenhand.engine.rules.fit import why_unsuited_for
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.layout import Devices
from evenhand.engine.state.packing import Size
from evenhand.model.commands import AskSpec

DemandKey: TypeAlias = tuple[int, tuple[tuple[str, tuple[str, ...]], ...], tuple[str, ...], str | None]
K = TypeVar("K", bound=Hashable)

_FEW: Final = 8  # So few hosts are tested one by one.
_NONE: Final = frozenset[str]()


def is_leaving(allocation: Ask) -> bool:
    """Whether its room can be counted on soon. That of an overdue one cannot, and that of a swap is spoken for."""
    return allocation.ending is not None and not allocation.overdue and allocation.partner is None


class Host:
    """A node as the index sees it. Its rooms are in the form of `Layout`."""

    __slots__ = (
        "amounts", "arriving", "bit", "claims", "free", "indexed", "layout", "node", "room", "slot", "soon", "usable",
    )  # fmt: skip

    def __init__(self, node: Node, slot: int) -> None:
        self.node, self.layout, self.slot, self.bit = node, node.layout, slot, 1 << slot
        self.arriving: dict[Ask, None] = {}  # The allocations that are being moved here.
        self.claims: dict[Ask, Devices] = {}  # Those that `soon` has room for, the earliest first.
        self.free = 0  # What is neither used nor held for a swap.
        self.soon = 0  # The room once the leaving allocations are gone and the claims have started.
        self.room = 0  # What is there both now and then, and so what a job without a claim may take.
        self.usable = 0  # The largest ask that fits `room`.
        self.amounts = 0  # The part of `room` that is in the lanes of types.
        self.indexed = 0  # `usable`, as the index of rooms last heard it.

    @property
    def empty(self) -> int:
        """The room if nothing were allocated."""
        return self.layout.full - (self.node.occupied.packed & self.layout.amounts)

    def footprint(self, allocation: Ask) -> int:
        return self.layout.footprint(allocation.size, allocation.devices)

    def settle(self) -> None:
        node, layout = self.node, self.layout
        self.free = self.soon = room = node.free
        if node.leaving or node.holders or node.incoming or self.arriving or self.claims:
            for ask in node.incoming:
                if ask.partner and ask.partner.node is not node:
                    self.free = layout.after(ask.size, self.free)
            self._count_claims()
            room = layout.least(self.free, self.soon)
        if room & layout.guards:  # A lane below zero has borrowed from its guard.
            room = layout.positive(room)
        self.room = self.usable = self.amounts = room
        if layout.banks:
            self.usable, self.amounts = layout.usable(room), room & layout.amounts

    def _count_claims(self) -> None:
        node, layout = self.node, self.layout
        soon = self.free + sum([self.footprint(ask) for ask in node.allocations.values() if is_leaving(ask)])
        asks = [*sorted(node.holders, key=_seniority), *self.arriving]
        self.claims, self.soon = self._fit_claims(asks, soon, 0)
        if layout.banks and asks:  # A device that is free already is better than the tightest, if all still fit.
            claims, left = self._fit_claims(asks, soon, self.free)
            if claims.keys() == self.claims.keys():
                self.claims, self.soon = claims, left

    def _fit_claims(self, asks: list[Ask], room: int, preferred: int) -> tuple[dict[Ask, Devices], int]:
        layout, claims = self.layout, {}
        for ask in asks:
            if layout.fits(ask.size, room):
                within = preferred if preferred and layout.fits(ask.size, preferred) else room
                claims[ask] = layout.choose(ask.size, within, shun=layout.full - layout.positive(self.free))
                footprint = layout.footprint(ask.size, claims[ask])
                room, preferred = room - footprint, preferred and preferred - footprint
        return claims, room

    def __lt__(self, other: "Host") -> bool:
        """An order may hold a removed host as a boundary, beside a new one with the same ID."""
        return self.node < other.node

    def __repr__(self) -> str:
        return f"Host({self.node.id!r})"


def _seniority(claim: Ask) -> tuple[int, int]:
    return claim.reserved_at, claim.spec.allocation_id


class Demand:
    """All that decides which nodes will do for one ask. Its *pool* is the set of hosts that suit it."""

    __slots__ = ("key", "pool", "sample", "size", "users")

    def __init__(self, key: DemandKey, sample: Ask) -> None:
        self.key, self.size, self.sample = key, sample.size, sample.spec
        self.pool = self.users = 0


def demand_key(size: Size, spec: AskSpec) -> DemandKey:
    selector = tuple(sorted(spec.node_selector.items())) if spec.node_selector else ()
    return size.packed, selector, spec.tolerations, spec.required_node


class Hosts:
    """Every set of hosts here is an integer, with the bit of each member set.

    Nodes that differ only in their attributes share a *model*, so a pool costs one test for each model. If there are
    many, an index finds those that are large enough.
    """

    def __init__(self) -> None:
        self.of: dict[Node, Host] = {}
        self.slots = Slots[Host]()
        self.closing = 0  # The hosts of a drain that will evict. They take short jobs, but no plan or claim.
        self.freeing = 0  # Those that will soon have more room than now.
        self.total_room = 0
        self.changes = Changes[Host]()
        self.pools_version = 0
        self.unranked: dict[Host, None] = {}  # Those that have changed since the node order last looked.
        self.demands: dict[DemandKey, Demand] = {}
        self._models: dict[_Model, int] = {}
        self._makes: dict[Hashable, int] = {}
        self._empty_rooms = SizeIndex()
        self._unmeasured: dict[int, int] = {}  # By empty room, the hosts that have yet to enter that.
        self._all = 0
        self._by_id: dict[str, int] = {}
        self._having: dict[str, dict[str, int]] = {}  # By attribute, then by value.
        self._redefined = 0  # The hosts that the pools have not been tested against yet.
        self._redefined_values: dict[str, set[str]] = {}  # By attribute, those that they have or had.
        self._rooms = SizeIndex()
        self._unindexed: dict[Host, None] = {}
        self._destinations: tuple[int, dict[DemandKey, int]] = -1, {}  # With the changes for which they hold.
        self._largest: tuple[int, list[int]] = -1, []

    # Changes

    def add(self, node: Node) -> Host:
        host = self.of[node] = Host(node, self.slots.next())
        self.slots.members[host.slot], self._by_id[node.id] = host, host.bit
        self._all |= host.bit
        self.enter(host)
        return host

    def remove(self, node: Node) -> Host:
        host = self.of.pop(node)
        self.leave(host)
        self._rooms.change(host.bit, host.indexed)
        self.total_room -= host.amounts
        self.freeing &= ~host.bit
        self._all ^= host.bit
        self.slots.free(host.slot)
        self.changes.forget(host)
        self._unindexed.pop(host, None)
        self.unranked.pop(host, None)
        del self._by_id[node.id]
        return host

    def enter(self, host: Host) -> None:
        """Files a host under its node's definition. `leave` must come before that changes."""
        node, bit = host.node, host.bit
        host.layout = node.layout
        for name, value in node.attributes.items():
            having = self._having.setdefault(name, {})
            having[value] = having.get(value, 0) | bit
            self._redefined_values.setdefault(name, set()).add(value)
        model = _model(host)
        self._models[model] = self._models.get(model, 0) | bit
        self._makes[model.make] = self._makes.get(model.make, 0) | bit
        self._unmeasured[model.empty_room] = self._unmeasured.get(model.empty_room, 0) | bit
        if node.closes_at is not None:
            self.closing |= bit
        self._redefined |= bit

    def leave(self, host: Host) -> None:
        for name, value in host.node.attributes.items():
            _discard(self._having[name], value, host.bit)
            self._redefined_values.setdefault(name, set()).add(value)
            if not self._having[name]:
                del self._having[name]
        model = _model(host)
        _discard(self._models, model, host.bit)
        _discard(self._makes, model.make, host.bit)
        self._measure()
        self._empty_rooms.change(host.bit, model.empty_room)
        self.closing &= ~host.bit
        self._redefined |= host.bit

    def _measure(self) -> None:
        for room, hosts in self._unmeasured.items():
            self._empty_rooms.change(hosts, room)
        self._unmeasured.clear()

    def settle(self, host: Host) -> None:
        amounts, was_freeing = host.amounts, host.soon != host.free
        host.settle()
        self.total_room += host.amounts - amounts
        if host.soon != host.free:
            self.freeing |= host.bit
        elif was_freeing:
            self.freeing &= ~host.bit
        self.changes.note(host)
        self._unindexed[host] = self.unranked[host] = None

    # Pools

    def acquire(self, ask: Ask) -> Demand:
        key = demand_key(ask.size, ask.spec)
        demand = self.demands.get(key)
        if demand is None:
            demand = self.demands[key] = Demand(key, ask)
            demand.pool = self.pool(ask.size, ask.spec)
        demand.users += 1
        return demand

    def release(self, demand: Demand) -> None:
        demand.users -= 1
        if not demand.users:
            del self.demands[demand.key]

    def domains(self, attribute: str) -> dict[str, int]:
        """The hosts that have each value of the attribute."""
        return self._having.get(attribute, {})

    def matching(self, selector: dict[str, tuple[str, ...]], among: int = -1) -> int:
        for name, values in selector.items():
            accepted, having = 0, self.domains(name)
            for value in values:
                accepted |= having.get(value, 0)
            among &= accepted
        return among

    def pool(self, size: Size, spec: AskSpec, among: int = -1) -> int:
        if spec.required_node is not None:
            among &= self._by_id.get(spec.required_node, 0)
        groups: Iterable[int]
        among, pool = self.present(self.matching(spec.node_selector, among)), 0
        if len(self._models) > _FEW and among.bit_count() > _FEW:
            self._measure()
            among, groups = self._empty_rooms.at_least(size.parts, among), self._makes.values()
        elif among.bit_count() < len(self._models):
            groups = [host.bit for host in self.slots.of(among)]
        else:
            groups = self._models.values()
        for alike in groups:
            if alike := alike & among:
                host = self.slots.members[alike.bit_length() - 1]
                if why_unsuited_for(host.node, size, spec) is None and host.layout.fits(size, host.empty):
                    pool |= alike
        return pool

    def present(self, hosts: int) -> int:
        """The set without the bits of hosts that have been removed."""
        return hosts & self._all

    def update_pools(self) -> int:
        """Returns the hosts that have come, gone or been redefined."""
        redefined, self._redefined = self._redefined, 0
        values, self._redefined_values = self._redefined_values, {}
        self.pools_version += 1
        matches: dict[object, int] = {}  # By selector.
        for (_, selector, _, _), demand in self.demands.items() if redefined else ():
            if selector and values.get(selector[0][0], _NONE).isdisjoint(selector[0][1]):
                continue
            if (among := matches.get(selector)) is None:
                among = matches[selector] = self.present(self.matching(demand.sample.node_selector, redefined))
            demand.pool = demand.pool & ~redefined | (among and self.pool(demand.size, demand.sample, among))
        return redefined

    # Rooms

    def with_room(self, size: Size, among: int) -> int:
        """Those of the hosts that the size fits now."""
        if among.bit_count() <= _FEW:
            test, types = size.test, size.types
            return sum([host.bit for host in self.slots.of(among) if (host.usable + test) & types == types])
        return self.rooms().at_least(size.parts, among)

    def destinations(self, allocation: Ask) -> int:
        """The hosts to which it could be moved now."""
        if self._destinations[0] != self.changes.count + self.pools_version:
            self._destinations = self.changes.count + self.pools_version, {}
        known, size, spec = self._destinations[1], allocation.size, allocation.spec
        if (key := demand_key(size, spec)) not in known:
            roomy = self.with_room(size, self._all & ~self.closing)
            known[key] = roomy and self.pool(size, spec, roomy)
        return known[key]

    def largest_rooms(self) -> list[int]:
        """A few of the usable rooms. Whatever fits any host fits one of these."""
        if self._largest[0] != self.changes.count:
            rooms, left, largest = self.rooms(), self._all, []
            while left:
                room = self.slots.members[rooms.greatest(left)].usable
                left &= rooms.too_large(room)
                largest.append(room)
            self._largest = self.changes.count, largest
        return self._largest[1]

    def rooms(self) -> SizeIndex:
        """The hosts by their usable room."""
        alike: dict[int, list[int]] = {}  # By the bits in which their rooms have changed.
        for host in self._unindexed:
            alike.setdefault(host.indexed ^ host.usable, []).append(host.slot)
            host.indexed = host.usable
        for difference, slots in alike.items():
            self._rooms.change(mask_of(slots) if len(slots) > 1 else 1 << slots[0], difference)
        self._unindexed.clear()
        return self._rooms


class _Model(msgspec.Struct, frozen=True):
    empty_room: int  # The largest ask that fits the empty node.
    make: Hashable  # All else that decides whether it suits an ask, but for its attributes.


def _model(host: Host) -> _Model:
    node, layout = host.node, host.layout
    units = tuple([(bank.name, bank.unit) for bank in layout.banks]) if layout.banks else ()
    make = units, node.taints, node.schedulable, node.lapsed, node.drained, node.quarantined
    return _Model(layout.usable(layout.positive(host.empty)), make)


def _discard(sets: dict[K, int], key: K, bit: int) -> None:
    sets[key] &= ~bit
    if not sets[key]:
        del sets[key]
