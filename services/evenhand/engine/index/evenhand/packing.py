"""Packing: the node order that strands least.

A host ranks by the scarce types that the ask would leave idle there, then by its *cost*, and then by best fit. The cost
is how much more is stranded with the ask there (see `stranding`). To that come charges for starting on an empty node
or a whole device, and for taking room that asks with a selector depend on.

Only a shortlist is ranked, so the work for an ask hardly grows with the cluster.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Final

from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.kinds import Kinds
from evenhand.engine.index.evenhand.mix import ASKS_KEPT, Mix
from evenhand.engine.index.evenhand.node_order import NodeOrder
from evenhand.engine.index.evenhand.stranding import Appraisal, Appraiser
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.fold import State
from evenhand.engine.state.layout import Layout
from evenhand.engine.state.packing import LANE, Size

# Costs are in typical asks.
_OPENING: Final = 0.05  # For starting on an empty node.
_BREAKING: Final = 0.02  # For taking a share of a whole device.
_LAST_ONE: Final = 0.5  # Added to either, divided by the number of hosts that have one to give.
_CONTENTION: Final = 0.2  # For each typical ask's worth of room, at a pressure of 1.
_COST_STEP: Final = 0.02  # The mix is only a sample, so smaller differences are left to best fit.

# The shortlist has so many of the fullest hosts, of those with a gap that fits, and of the groups of empty ones.
_FULLEST: Final = 12
_WITH_GAPS: Final = 8
_EMPTY_GROUPS: Final = 16

_PRESSURE_MAX: Final = 2.0
_PRESSURE_STEP: Final = 0.125
_APPRAISALS_KEPT: Final = 16_384
_AGES_READ: Final = 64  # A node lists its work about in the order of starting, and may have thousands of allocations.


class Packing(NodeOrder):
    def __init__(self, hosts: Hosts, state: State) -> None:
        super().__init__(hosts)
        self._mix, self._kinds = Mix(), Kinds()
        self._plain = True  # All nodes have the same one type and no devices, so best fit is all there is to do.
        self._groups: list[int] = []  # Hosts of one kind and pressure, the smallest kind first.
        self._pressures: dict[float, int] = {}  # The hosts under each pressure but zero.
        self._grouped_at = -1, -1, -1
        self._appraised_at = -1
        self._appraisers: dict[Layout, Appraiser] = {}
        self._appraisals: dict[tuple[Layout, int, int], Appraisal] = {}  # By the room and the size.
        for ask in sorted(state.asks.values(), key=lambda ask: ask.age)[-ASKS_KEPT:]:
            self.note(ask)

    def note(self, ask: Ask) -> None:
        self._mix.note(ask)

    def remove(self, host: Host) -> None:
        super().remove(host)
        self._kinds.discard(host)

    def key(self, host: Host, taken: int) -> Any:
        """Best fit: by what is left of the main type, and then by the parts that are left of all types."""
        room, node = host.layout.positive(host.free - taken), host.node
        parts = sum([(room >> shift & LANE) / amount for shift, amount in node.capacity.parts])
        # Of nodes that are equally full, the one with the oldest work is the least likely to become empty.
        earliest = islice(node.allocations.values(), _AGES_READ if parts else 0)
        oldest = min([ask.allocated_at for ask in earliest], default=0)
        return room >> self._kinds.of(host).shift & LANE, parts, oldest

    def at_a_glance(self, demand: Demand) -> Host | None:
        self._refresh()
        return super().at_a_glance(demand) if self._plain else None

    def first(self, demand: Demand, among: int) -> Host:
        found = self.best(demand, among, 1)
        if len(found) == 1:
            return found[0]
        entries = self._entries
        return min(found, key=lambda host: (self._cost(demand.size, host, host.room), entries[host]))

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        self._refresh()
        if self._plain:
            return super().best(demand, among, count)
        found: list[Host] = []
        for tier in self._tiers(demand.size, among):
            lacking = count - len(found)
            found += self._in_use(demand, tier & ~self._kinds.empty, lacking)
            found += self._empty(demand, tier & self._kinds.empty, lacking)
            if len(found) >= count:
                break
        return found

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        self._refresh()
        if self._plain:
            return super().rank(demand, host, taken)
        idle = _idle_types(demand.size, self._kinds.of(host).scarce)
        cost = self._cost(demand.size, host, host.layout.positive(host.room - taken))
        return idle, cost, super().rank(demand, host, taken)

    # The shortlist

    def _tiers(self, size: Size, among: int) -> Iterator[int]:
        """The hosts by the number of scarce types that they have and the ask does not, the fewest first."""
        tiers: dict[int, int] = {}
        for scarce, members in self._kinds.by_scarce.items():
            idle = _idle_types(size, scarce)
            tiers[idle] = tiers.get(idle, 0) | members & among
        return (tiers[idle] for idle in sorted(tiers))

    def _in_use(self, demand: Demand, among: int, count: int) -> list[Host]:
        """The hosts with the tightest gaps for a share of a device, and those that are fullest."""
        found: list[Host] = []
        if among.bit_count() > count + _FULLEST:
            for members in self._kinds.with_gaps(demand.size):
                if members := members & among:
                    tightest = super().best(demand, members, _WITH_GAPS - len(found))
                    among ^= sum([host.bit for host in tightest])
                    found += tightest
                    if len(found) >= _WITH_GAPS:
                        break
        return found + super().best(demand, among, count + _FULLEST)

    def _empty(self, demand: Demand, among: int, count: int) -> list[Host]:
        """Empty hosts of one group cost about the same, so one speaks for all."""
        groups, found = (some for group in self._groups if (some := group & among)), list[Host]()

        def order(group: int) -> Any:
            host = self._hosts.slots.members[group.bit_length() - 1]
            return self._cost(demand.size, host, host.room), self._entries[host]

        for group in chain(sorted(islice(groups, _EMPTY_GROUPS), key=order), groups) if among else ():
            found += super().best(demand, group, count - len(found))
            if len(found) >= count:
                break
        return found

    # Costs

    def _cost(self, size: Size, host: Host, room: int) -> int:
        key, kinds = (host.layout, room, size.packed), self._kinds
        cost, taken, breaks_a_device = self._appraisals.get(key) or self._appraise(size, host, room)
        if kinds.empty & host.bit and room == host.room:
            cost += _OPENING + _LAST_ONE / kinds.empty.bit_count()
        if breaks_a_device:
            cost += _BREAKING + _LAST_ONE / (kinds.unbroken.bit_count() or 1)
        for pressure, members in self._pressures.items():
            if members & host.bit:
                cost += _CONTENTION * pressure * taken
                break
        return round(cost / _COST_STEP)

    def _appraise(self, size: Size, host: Host, room: int) -> Appraisal:
        if len(self._appraisals) >= _APPRAISALS_KEPT:
            self._forget_appraisals()
        layout = host.layout
        if layout not in self._appraisers:
            self._appraisers[layout] = Appraiser(self._mix, host.node.capacity, layout, self._kinds.of(host).main)
        found = self._appraisals[layout, room, size.packed] = self._appraisers[layout].appraise(size, room)
        return found

    def _forget_appraisals(self) -> None:
        self._appraisers.clear()
        self._appraisals.clear()

    # Keeping up

    def _refresh(self) -> None:
        if self._hosts.unranked:
            for host in self._hosts.unranked:
                self._kinds.put(host)
            super()._refresh()
        if self._appraised_at != self._mix.version:
            self._appraised_at = self._mix.version
            self._forget_appraisals()
        if self._grouped_at != (versions := (self._mix.version, self._kinds.version, self._hosts.pools_version)):
            self._grouped_at = versions
            self._regroup()

    def _regroup(self) -> None:
        kinds = self._kinds.members
        mains = sorted({kind.main for kind in kinds})
        self._plain = len(mains) == 1 and not any(
            kind.devices or len(kind.common) + kind.scarce.bit_count() > 1 for kind in kinds
        )
        self._pressures = {}
        for main in () if self._plain else mains:
            for pressure, members in self._contended(main).items():
                if level := round(min(pressure, _PRESSURE_MAX) / _PRESSURE_STEP) * _PRESSURE_STEP:
                    self._pressures[level] = self._pressures.get(level, 0) | members
        levels = [~sum(self._pressures.values()), *self._pressures.values()]
        self._groups = [group for kind in sorted(kinds) for level in levels if (group := kinds[kind] & level)]

    def _contended(self, main: str) -> dict[float, int]:
        """Hosts by their *pressure*: how full the asks that select them would make them in a full cluster."""
        profile = self._mix.profile(main)
        kinds = [(kind.amount, members) for kind, members in self._kinds.members.items() if kind.main == main]

        def capacity(hosts: int) -> int:
            return sum([amount * (members & hosts).bit_count() for amount, members in kinds])

        found, total = {0.0: sum([members for _, members in kinds])}, capacity(-1)
        for selector, part in profile.selectors if profile else ():
            selected = self._hosts.matching(dict(selector))
            if own := capacity(selected):
                added, before, found = part * total / own, found, {}
                for pressure, members in before.items():
                    for new, some in (pressure, members & ~selected), (pressure + added, members & selected):
                        if some:
                            found[new] = found.get(new, 0) | some
        return found


def _idle_types(size: Size, scarce: int) -> int:
    return (scarce & ~size.types).bit_count()
