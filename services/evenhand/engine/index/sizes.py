"""Things of many sizes, and which of them fit a given room, without a look at each."""

from bisect import bisect_right
from collections.abc import Hashable
from itertools import accumulate
from typing import Final, Generic, TypeVar

from evenhand.engine.packing import LANE, Lanes, Size

T = TypeVar("T", bound=Hashable)

_TABLE_MAX: Final = 2048  # A table's memory grows with the square of its sizes.


class _Table(Generic[T]):
    """Each size has a bit. For each lane it keeps the amounts in order, and the sizes that each amount covers."""

    def __init__(self, bins: list[tuple[Size, dict[T, None]]]) -> None:
        self.members = [members for _, members in bins]
        self.lanes: list[tuple[int, list[int], list[int]]] = []
        for shift in {shift for size, _ in bins for shift, _ in size.parts}:
            ranked = sorted((size.packed >> shift & LANE, 1 << place) for place, (size, _) in enumerate(bins))
            self.lanes.append((shift, [amount for amount, _ in ranked], [0, *accumulate(bit for _, bit in ranked)]))

    def add_fitting(self, room: int, found: list[T]) -> None:
        fitting = -1
        for shift, amounts, covered in self.lanes:
            fitting &= covered[bisect_right(amounts, room >> shift & LANE)]
        while fitting:
            place = fitting.bit_length() - 1
            found += self.members[place]
            fitting ^= 1 << place


class SizeSet(Generic[T]):
    def __init__(self, lanes: Lanes) -> None:
        self.count = 0
        self._lanes = lanes
        self._bins: dict[int, tuple[Size, dict[T, None]]] = {}  # Empty ones stay until the tables are next made.
        self._tables: list[_Table[T]] = []
        self._recent: list[tuple[int, int, dict[T, None]]] = []  # those that are in no table yet

    def add(self, size: Size, member: T) -> None:
        found = self._bins.get(size.packed)
        if found is None:
            if len(self._recent) > 1024 + 2 * self.count:
                self._tabulate()
            found = self._bins[size.packed] = size, {}
            self._recent.append((size.test, size.types, found[1]))
        self.count += member not in found[1]
        found[1][member] = None

    def discard(self, size: Size, member: T) -> None:
        if (found := self._bins.get(size.packed)) and member in found[1]:
            del found[1][member]
            self.count -= 1

    def fitting(self, room: int) -> list[T]:
        if len(self._recent) > 12 + len(self._bins) // 16:
            self._tabulate()
        found: list[T] = []
        for test, types, members in self._recent:
            if (room + test) & types == types:
                found += members
        for table in self._tables:
            table.add_fitting(self._lanes.positive(room), found)
        return found

    def _tabulate(self) -> None:
        if len(self._bins) > 256 + 2 * self.count:
            self._bins = {packed: found for packed, found in self._bins.items() if found[1]}
        bins = list(self._bins.values())
        self._tables = [_Table(bins[start : start + _TABLE_MAX]) for start in range(0, len(bins), _TABLE_MAX)]
        self._recent = []
