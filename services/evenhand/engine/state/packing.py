"""Resource arithmetic on single integers.

Each resource type has a *lane* of 66 bits, so one addition adds every type. A packed value may be negative in some
lanes. To compare, add the lanes' top bits, the *guards*, first: a guard survives exactly where its lane is at least
zero, and no lane borrows from the next. A set of types is the sum of their guards.
"""

from collections.abc import Container
from itertools import pairwise
from typing import Final

from evenhand.model.quantities import Resource

LANE_BITS: Final = 66
LANE: Final = (1 << LANE_BITS) - 1
GUARD: Final = 1 << (LANE_BITS - 1)
_SIZES_KEPT: Final = 16_384


class Size:
    """A resource in packed form. It fits `room` if `(room + size.test) & size.types == size.types`."""

    __slots__ = ("has_zeros", "packed", "parts", "resource", "test", "types")

    def __init__(self, resource: Resource, shifts: dict[str, int]) -> None:
        self.resource = resource
        self.has_zeros = not all(resource.stored.values())
        self.parts = tuple((shifts[name], amount) for name, amount in resource.items_stored)
        self.packed = sum(amount << shift for shift, amount in self.parts)
        self.types = sum(GUARD << shift for shift, _ in self.parts)
        self.test = sum(GUARD << shift for shift in range(0, self.types.bit_length(), LANE_BITS)) - self.packed

    def short_in(self, room: int) -> int:
        """The types in which this does not fit `room`."""
        return ~(room + self.test) & self.types


class Lanes:
    """Which resource type has which lane."""

    def __init__(self) -> None:
        self.shifts: dict[str, int] = {}
        self.by_name: list[tuple[str, int]] = []
        self.in_name_order = True  # The first name has the highest lane, so packed values compare type by type.
        self.guards = 0
        self.past_64_bits = 0
        self._spare: list[int] = []
        self._sizes: dict[int, Size] = {}  # by the identity of the Resource, which the Size keeps alive

    def known(self, resource: Resource) -> Size | None:
        return self._sizes.get(id(resource))

    def size(self, resource: Resource) -> Size:
        size = self._sizes.get(id(resource))
        if size is None:
            for name in reversed(resource.stored):
                if name not in self.shifts:
                    self._add(name)
            if len(self._sizes) >= _SIZES_KEPT:
                self._sizes.clear()
            size = self._sizes[id(resource)] = Size(resource, self.shifts)
        return size

    def _add(self, name: str) -> None:
        shift = self.shifts[name] = self._spare.pop() if self._spare else len(self.shifts) * LANE_BITS
        self._sort()
        self.guards |= GUARD << shift
        self.past_64_bits |= 1 << (shift + 63)

    def keep_only(self, names: Container[str]) -> None:
        """Frees the other lanes for reuse. Nothing live may have an amount in them."""
        self._spare += [self.shifts.pop(name) for name in list(self.shifts) if name not in names]
        self._sort()
        self._sizes.clear()

    def _sort(self) -> None:
        self.by_name = sorted(self.shifts.items())
        self.in_name_order = all(one[1] > other[1] for one, other in pairwise(self.by_name))

    def by_names(self, packed: int) -> int:
        """A number that compares as the amounts do, type by type in the order of their names."""
        found = 0
        for _, shift in self.by_name:
            found = found << LANE_BITS | packed >> shift & LANE
        return found

    def positive(self, packed: int) -> int:
        """With zero in place of each negative lane."""
        guarded = packed + self.guards
        kept = guarded & self.guards
        return guarded & (kept - (kept >> (LANE_BITS - 1)))

    def negative_types(self, packed: int) -> int:
        return ~(packed + self.guards) & self.guards

    def resource(self, packed: int) -> Resource:
        """The types above zero of a value that has no negative lane."""
        return Resource(tuple([(name, amount) for name, shift in self.by_name if (amount := packed >> shift & LANE)]))
