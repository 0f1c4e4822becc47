"""The *floor* of a host: what room there must cost an entitled job at least, worked out once for all sizes."""

from collections.abc import Hashable
from itertools import groupby
from typing import Final, NamedTuple

from evenhand.engine.decide.evenhand.offers import FREE, Appraiser, Cost, Reluctance
from evenhand.engine.index.evenhand.hosts import Host
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.rules.guarantees import Ground
from evenhand.engine.state.packing import LANE, Size

_ALMOST: Final = 1 - 1e-9  # Rounding must not lift a floor above a price.
_NONE_YET: Final = (float("inf"),) * 4

_KINDS_KEPT: Final = 64

_MEASURING: Final = 4  # The work for each victim.


class _Level(NamedTuple):
    """What the victims up to one reluctance can give."""

    reluctance: Reluctance
    usable: int
    # By lane: the least lost work and share of one victim that holds the type, and the same for one unit of it.
    least: dict[int, tuple[float, ...]]


class Floor:
    """It holds until `Reach` measures the host again."""

    __slots__ = ("_levels", "_room", "_time", "_usable", "borrowed")

    def __init__(self, index: Index, appraiser: Appraiser, host: Host) -> None:
        layout, room = host.layout, host.soon
        self.borrowed, self._time = index.reach.borrowed(host), index.state.now
        self._room, self._usable = layout.positive(room), layout.positive(layout.usable(room))
        self._levels: list[_Level] = []
        own_leaf = appraiser.asking.own_leaf
        victims = [
            (appraiser.price(victim, Ground.BORROWED), _ALMOST / appraiser.spread if victim.asks[1:] else 1, footprint)
            for victim, footprint in self.borrowed
            if victim.leaf is not own_leaf
        ]
        index.work += _MEASURING * (1 + len(victims))
        least: dict[int, tuple[float, ...]] = {}
        for reluctance, alike in groupby(sorted(victims), key=lambda own: own[0][0]):
            cheapest: dict[tuple[int, float, float], float] = {}  # Of victims that are alike, the first loses least.
            for (_, lost, share), part, footprint in alike:
                room, lost, share = room + footprint, lost * part, share * part
                cheapest.setdefault((footprint, share, part), lost)
            for (footprint, share, _), lost in cheapest.items():
                for shift, _ in host.node.capacity.parts:
                    if amount := footprint >> shift & LANE:
                        own = lost, share, lost / amount * _ALMOST, share / amount * _ALMOST
                        least[shift] = tuple(map(min, own, least.get(shift, _NONE_YET)))
            self._levels.append(_Level(reluctance, layout.usable(room), dict(least)))

    def cost(self, size: Size, now: int) -> Cost | None:
        """It is None if no victims would make the room."""
        test, types = size.test, size.types
        if (self._usable + test) & types == types:
            return FREE
        for reluctance, usable, least in self._levels:
            if (usable + test) & types == types:
                lost = share = 0.0
                for shift, amount in size.parts:
                    if amount > self._usable >> shift & LANE:
                        one_lost, one_share, unit_lost, unit_share = least[shift]
                        lacking = amount - (self._room >> shift & LANE)
                        lost = max(lost, one_lost, lacking * unit_lost)
                        share = max(share, one_share, lacking * unit_share)
                return reluctance, lost if now == self._time else (lost + share * (now - self._time)) * _ALMOST, share
        return None


class Floors:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._known: dict[Hashable, dict[Host, Floor]] = {}  # By what they take from the appraiser.
        self._pools_version = -1

    def under(self, appraiser: Appraiser, size: Size, hosts: list[Host]) -> list[Cost | None]:
        """For each host, the least that room for the size could cost."""
        index = self._index
        if self._pools_version != index.hosts.pools_version or len(self._known) > _KINDS_KEPT:
            self._known, self._pools_version = {}, index.hosts.pools_version
        known, costs = self._known.setdefault((appraiser.spread, appraiser.asking.own_leaf), {}), []
        for host in hosts:
            floor = known.get(host)
            if floor is None or floor.borrowed is not index.reach.borrowed(host):
                floor = known[host] = Floor(index, appraiser, host)
            costs.append(floor.cost(size, index.state.now))
        index.work += _MEASURING * len(hosts)
        return costs
