"""Sets as the bits of an integer, so that thousands of members are combined in one operation."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, reduce
from heapq import heappop, heappush
from operator import or_
from typing import Final, Generic, TypeVar

from evenhand.engine.state.packing import GUARD, LANE, LANE_BITS

T = TypeVar("T")

_ANSWERS_MAX: Final = 256


def slots_in(members: int) -> Iterator[int]:
    """The positions of the set bits, the lowest first."""
    if members.bit_count() < 8:
        while members:
            lowest = members & -members
            yield lowest.bit_length() - 1
            members ^= lowest
        return
    digits = bin(members)[:1:-1]
    slot = digits.find("1")
    while slot >= 0:
        yield slot
        slot = digits.find("1", slot + 1)


@lru_cache(maxsize=4096)
def _ones(number: int) -> list[int]:
    """The digits that are 1, the highest first. The same amounts come and go all the time."""
    found = []
    while number:
        found.append(digit := number.bit_length() - 1)
        number ^= 1 << digit
    return found


class Slots(Generic[T]):
    """Gives each member a bit. The lowest free one is used first, which keeps the integers short."""

    def __init__(self) -> None:
        self.members: dict[int, T] = {}
        self._free: list[int] = []

    def next(self) -> int:
        """A free slot, which the caller then fills in `members`."""
        return heappop(self._free) if self._free else len(self.members)

    def free(self, slot: int) -> None:
        del self.members[slot]
        heappush(self._free, slot)

    def of(self, members: int) -> Iterator[T]:
        return map(self.members.__getitem__, slots_in(members))


class Multiset:
    """The union of sets that come and go. It counts each member, with one set for each binary digit of the counts."""

    __slots__ = ("_digits",)

    def __init__(self) -> None:
        self._digits: list[int] = []

    def add(self, members: int) -> None:
        for at, digit in enumerate(self._digits):
            self._digits[at], members = digit ^ members, members & digit
        if members:
            self._digits.append(members)

    def remove(self, members: int) -> None:
        for at, digit in enumerate(self._digits):
            self._digits[at], members = digit ^ members, members & ~digit

    def union(self) -> int:
        return reduce(or_, self._digits, 0)


class NumberIndex:
    """Finds all members whose number is above a bound, without a look at each.

    It is a bit-sliced index: for each binary digit it keeps the set of members in whose number that digit is 1.
    """

    __slots__ = ("_answers", "_digits", "_lowest")

    def __init__(self) -> None:
        self._digits: list[int] = []
        self._answers: dict[int, int] = {}  # Those of `above` since the last change.
        self._lowest = 64  # Amounts of memory end in many zeros, which a search can skip.

    def flip(self, bit: int, number: int) -> None:
        """Adds the member, or removes it if it was added with this number."""
        digits = self._digits
        if number >> len(digits):
            digits += [0] * (number.bit_length() - len(digits))
        ones = _ones(number)
        for digit in ones:
            digits[digit] ^= bit
        if ones and ones[-1] < self._lowest:
            self._lowest = ones[-1]
        self._answers.clear()

    def above(self, bound: int) -> int:
        if bound >> len(self._digits):
            return 0
        if (found := self._answers.get(bound)) is None:
            found, rest = 0, bound >> self._lowest
            for members in self._digits[self._lowest :]:
                found = found & members if rest & 1 else found | members
                rest >>= 1
            if len(self._answers) > _ANSWERS_MAX:
                self._answers.clear()
            self._answers[bound] = found
        return found

    def least(self, among: int) -> int:
        """The smallest number that one of some members has."""
        number = 0
        for members in reversed(self._digits[self._lowest :]):
            without = among ^ among & members
            number, among = 2 * number + (not without), without or among
        return number << self._lowest

    def largest(self, among: int, count: int) -> int:
        """About so many of some members, those with the largest numbers. Ties go to the lowest bits."""
        found = 0
        for members in reversed(self._digits[self._lowest :]):
            if (found | among & members).bit_count() > count:
                among &= members
            else:
                found, among = found | among & members, among & ~members
        for _ in range(count - found.bit_count()):
            found, among = found | among & -among, among & (among - 1)
        return found


class SizeIndex:
    """Finds members by their packed amounts, such as the sizes of jobs or the room on hosts."""

    __slots__ = ("_lanes",)

    def __init__(self) -> None:
        self._lanes = defaultdict[int, NumberIndex](NumberIndex)

    def change(self, bit: int, difference: int) -> None:
        """Adds, removes or changes a member. `difference` is its old amounts xor its new ones."""
        while difference:
            shift = (difference.bit_length() - 1) // LANE_BITS * LANE_BITS
            amount = difference >> shift
            self._lanes[shift].flip(bit, amount)
            difference ^= amount << shift

    def lane(self, shift: int) -> NumberIndex:
        return self._lanes[shift]

    def at_least(self, parts: tuple[tuple[int, int], ...], among: int) -> int:
        for shift, amount in parts:
            among &= self._lanes[shift].above(amount - 1)
        return among

    def least(self, among: int) -> tuple[tuple[int, int], ...]:
        """By lane, the least that one of some members has, unless that is nothing."""
        return tuple([(shift, amount) for shift, amounts in self._lanes.items() if (amount := amounts.least(among))])

    def greatest(self, among: int) -> int:
        """The slot of a member that has the most in one lane."""
        amounts = next(iter(self._lanes.values()), None)
        return (amounts.largest(among, 1) if amounts else among).bit_length() - 1

    def too_large(self, room: int, types: int = -1) -> int:
        """Only `types` count. No lane of `room` may be negative."""
        found = 0
        for shift, amounts in self._lanes.items():
            if types >> shift & GUARD:
                found |= amounts.above(room >> shift & LANE)
        return found
