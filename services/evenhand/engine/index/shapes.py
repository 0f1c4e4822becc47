"""Things that each have a shape, and which of them a node with a given room would do for, without a look at each."""

from bisect import bisect_right
from collections.abc import Hashable
from itertools import accumulate
from typing import Final, Generic, TypeVar

from evenhand.engine.state.entities import Node
from evenhand.engine.state.packing import LANE, Lanes, Size

T = TypeVar("T", bound=Hashable)

_TABLE_MAX: Final = 2048  # A table's memory grows with the square of its members.
_LOOSE_FREE: Final = 8  # So many are tested one by one as quickly as by a table.
_TABLE_COST: Final = 16  # of making one, in tests for each member


class _Table(Generic[T]):
    """Each member has a bit. For each lane it keeps the amounts in order, and the members that each amount covers."""

    def __init__(self, members: list[tuple[T, tuple[Size, set[Node] | None]]]) -> None:
        self.members = [member for member, _ in members]
        self.present = (1 << len(members)) - 1
        self.lanes: list[tuple[int, list[int], list[int]]] = []
        sizes = [(size, 1 << place) for place, (_, (size, _)) in enumerate(members)]
        for shift in {shift for size, _ in sizes for shift, _ in size.parts}:
            ranked = sorted([(size.packed >> shift & LANE, bit) for size, bit in sizes])
            self.lanes.append((shift, [amount for amount, _ in ranked], [0, *accumulate(bit for _, bit in ranked)]))
        selecting: dict[int, tuple[set[Node], int]] = {}
        for place, (_, (_, selected)) in enumerate(members):
            if selected is not None:
                selecting[id(selected)] = selected, selecting.get(id(selected), (selected, 0))[1] | 1 << place
        self.selecting = [(selected, ~bits) for selected, bits in selecting.values()]

    def add_fitting(self, node: Node, room: int, found: list[T]) -> None:
        fitting = self.present
        for shift, amounts, covered in self.lanes:
            fitting &= covered[bisect_right(amounts, room >> shift & LANE)]
        for selected, others in self.selecting if fitting else ():
            if node not in selected:
                fitting &= others
        while fitting:
            place = fitting.bit_length() - 1
            found.append(self.members[place])
            fitting ^= 1 << place


class ShapeSet(Generic[T]):
    """A member that leaves keeps its bit until the tables are next made, since many soon come back."""

    def __init__(self, lanes: Lanes) -> None:
        self.members: dict[T, tuple[Size, set[Node] | None]] = {}
        self._lanes = lanes
        self._tables: list[_Table[T]] = []
        self._bits: dict[T, tuple[_Table[T], int]] = {}
        self._loose: dict[T, tuple[Size, set[Node] | None]] = {}  # those that are in no table yet
        self._loose_tests = 0

    def add(self, member: T, size: Size, selected: set[Node] | None) -> None:
        self.members[member] = size, selected
        if tabled := self._bits.get(member):
            tabled[0].present |= 1 << tabled[1]
        else:
            self._loose[member] = size, selected

    def discard(self, member: T) -> None:
        if self.members.pop(member, None) and not self._loose.pop(member, None):
            table, place = self._bits[member]
            table.present &= ~(1 << place)

    def fitting(self, node: Node, room: int) -> list[T]:
        self._loose_tests += max(len(self._loose) - _LOOSE_FREE, 0)
        if self._loose_tests > _TABLE_COST * len(self.members):  # They have cost as much as new tables do.
            self._tabulate()
        found = [
            member
            for member, (size, selected) in self._loose.items()
            if (room + size.test) & size.types == size.types and (selected is None or node in selected)
        ]
        for table in self._tables:
            table.add_fitting(node, self._lanes.positive(room), found)
        return found

    def _tabulate(self) -> None:
        members = list(self.members.items())
        self._tables = [_Table(members[start : start + _TABLE_MAX]) for start in range(0, len(members), _TABLE_MAX)]
        self._bits = {member: (table, place) for table in self._tables for place, member in enumerate(table.members)}
        self._loose, self._loose_tests = {}, 0
