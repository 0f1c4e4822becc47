"""Sets held in one integer, a *mask*, in which each member has a bit: its *slot*.

Python combines two masks of ten thousand members in a fraction of a microsecond. So "which of these sizes fit that
room" and "which of those comes first" take a few dozen operations, and no look at each member.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Hashable, Iterator
from functools import reduce
from heapq import heappop, heappush
from itertools import chain
from operator import or_
from typing import Any, Final, Generic, TypeVar

from evenhand.engine.state.errors import check_same
from evenhand.engine.state.packing import LANE, LANE_BITS, Lanes, Size

H = TypeVar("H", bound=Hashable)
T = TypeVar("T", bound=tuple[Any, ...])

_FEW: Final = 16  # So many members are tested one by one as quickly as by planes.
_ANSWERS_MAX: Final = 256
_BLOCK_MIN: Final = 24
_BLOCK_MAX: Final = 128


def slots_in(mask: int) -> Iterator[int]:
    while mask:
        slot = mask.bit_length() - 1
        mask ^= 1 << slot
        yield slot


def mask_of(slots: Collection[int]) -> int:
    """Setting the bits one by one would copy the whole mask each time."""
    if len(slots) <= _FEW:
        return sum([1 << slot for slot in slots])
    octets = bytearray(max(slots) // 8 + 1)
    for slot in slots:
        octets[slot >> 3] |= 1 << (slot & 7)
    return int.from_bytes(octets, "little")


class Slots(Generic[H]):
    """Gives each member a slot. The lowest free one is used first, which keeps masks short."""

    __slots__ = ("_free", "members", "of")

    def __init__(self) -> None:
        self.of: dict[H, int] = {}
        self.members: dict[int, H] = {}
        self._free: list[int] = []

    def add(self, member: H) -> int:
        self.of[member] = slot = heappop(self._free) if self._free else len(self.of)
        self.members[slot] = member
        return slot

    def remove(self, member: H) -> int:
        slot = self.of.pop(member)
        del self.members[slot]
        heappush(self._free, slot)
        return slot

    def among(self, mask: int) -> list[H]:
        found = []
        while mask:
            slot = mask.bit_length() - 1
            mask ^= 1 << slot
            found.append(self.members[slot])
        return found


class AmountIndex:
    """A bit-sliced index of one packed amount for each slot, which must not be negative in any lane.

    For each bit of the amounts there is a *plane*: the mask of the slots whose amount has that bit. The planes catch
    up only when they are asked, so a change costs next to nothing while nobody asks.
    """

    __slots__ = (
        "_above",
        "_answers",
        "_changed",
        "_covering",
        "_in_planes",
        "_lanes",
        "_planes",
        "_used_bits",
        "amounts",
        "present",
    )

    def __init__(self, lanes: Lanes) -> None:
        self.amounts: dict[int, int] = {}
        self.present = 0
        self._lanes = lanes
        self._changed: set[int] = set()
        self._in_planes: dict[int, int] = {}
        self._answers: dict[int, int] = {}  # Those of `within` since the last change. The same rooms come up often.
        self._covering: dict[Size, int] = {}  # Those of `covering`.
        self._above: dict[tuple[int, int], int] = {}  # Those of `above`. They hold until a plane changes.
        self._planes: list[int] = []
        self._used_bits = 0  # So no amount has ever been above this.

    def set(self, slot: int, amount: int) -> None:
        if slot not in self.amounts:
            self.present |= 1 << slot
        elif self.amounts[slot] == amount:
            return
        self.amounts[slot] = amount
        self._used_bits |= amount
        self._changed.add(slot)
        self._answers.clear()
        self._covering.clear()

    def update(self, amounts: dict[int, int]) -> None:
        """`set`, for any number of slots."""
        self.present |= mask_of(amounts)
        self.amounts.update(amounts)
        self._used_bits = reduce(or_, amounts.values(), self._used_bits)
        self._changed.update(amounts)
        self._answers.clear()
        self._covering.clear()

    def discard(self, slot: int) -> None:
        """The planes keep the slot's last amount, since its next one is often the same."""
        if self.amounts.pop(slot, None) is not None:
            self.present ^= 1 << slot
            self._changed.discard(slot)
            self._answers.clear()
            self._covering.clear()

    def within(self, room: int) -> int:
        """The slots whose amount fits the room. A negative lane of the room counts as zero."""
        guards = self._lanes.guards
        if (room + guards - self._used_bits) & guards == guards:
            return self.present
        found = self._answers.get(room)
        if found is None:
            if len(self._answers) > _ANSWERS_MAX:
                self._answers.clear()
            found = self._answers[room] = self._within(self._lanes.positive(room))
        return found

    def _within(self, room: int) -> int:
        found, guards = self.present, self._lanes.guards
        if len(self.amounts) <= _FEW:
            for slot, amount in self.amounts.items():
                if (room + guards - amount) & guards != guards:
                    found ^= 1 << slot
            return found
        for shift in range(0, self._used_bits.bit_length(), LANE_BITS):
            if not (found := found & ~self.above(shift, room >> shift & LANE)):
                break
        return found

    def covering(self, size: Size) -> int:
        """The slots whose amount the size fits into."""
        found = self._covering.get(size)
        if found is None:
            found = self.present
            for shift, amount in size.parts:
                found = found and found & self.above(shift, amount - 1)
            if len(self._covering) > _ANSWERS_MAX:
                self._covering.clear()
            self._covering[size] = found
        return found

    def above(self, shift: int, amount: int) -> int:
        """The slots that have more than `amount` in one lane, and perhaps some that are not `present`."""
        used = self._used_bits >> shift & LANE
        if amount >= used:
            return 0
        if self._changed:
            self._catch_up()
        if (greater := self._above.get(key := (shift, amount))) is None:
            lowest = (used & -used).bit_length() - 1
            amount >>= lowest
            greater = 0  # Judged by the bits so far, which a higher bit overrules.
            for plane in self._planes[shift + lowest : shift + used.bit_length()]:
                greater = greater & plane if amount & 1 else greater | plane
                amount >>= 1
            if len(self._above) > _ANSWERS_MAX:
                self._above.clear()
            self._above[key] = greater
        return greater

    def _catch_up(self) -> None:
        planes, amounts, in_planes = self._planes, self.amounts, self._in_planes
        planes += [0] * (self._used_bits.bit_length() - len(planes))
        alike: dict[int, list[int]] = {}  # By the bits in which their amounts have changed.
        for slot in self._changed:
            if differing := amounts[slot] ^ in_planes.get(slot, 0):
                in_planes[slot] = amounts[slot]
                alike.setdefault(differing, []).append(slot)
        for differing, slots in alike.items():
            mask = mask_of(slots) if len(slots) > 1 else 1 << slots[0]
            self._above.clear()
            while differing:
                place = differing.bit_length() - 1
                differing ^= 1 << place
                planes[place] ^= mask
        self._changed.clear()


class _Block(Generic[T]):
    __slots__ = ("items", "mask", "slots")

    def __init__(self, items: list[T], slots: list[int], mask: int) -> None:
        self.items, self.slots = items, slots
        self.mask = mask  # It has the slots of the items, and perhaps those of some that have left.


class MaskedList(Generic[T]):
    """A sorted list of distinct items that each have a slot, which several may share."""

    __slots__ = ("_asked", "_block_max", "_found", "_starts", "blocks")

    def __init__(self) -> None:
        self.blocks: list[_Block[T]] = [_Block([], [], 0)]  # Only a sole block may be empty.
        self._starts: list[T] = []  # Where each block but the first begins.
        self._block_max = _BLOCK_MIN  # A search goes through the blocks and then through one, so they grow in step.
        self._asked = 0  # The mask for which `first` has found `_found`, if nothing has changed since.
        self._found: T | None = None

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable([block.items for block in self.blocks])

    def add(self, item: T, slot: int) -> None:
        at, self._asked = bisect_right(self._starts, item), 0
        block = self.blocks[at]
        place = bisect_right(block.items, item)
        block.items.insert(place, item)
        block.slots.insert(place, slot)
        block.mask |= 1 << slot
        if len(block.items) > self._block_max:
            half = len(block.items) // 2
            self._block_max = min(_BLOCK_MIN + 2 * len(self.blocks), _BLOCK_MAX)
            self.blocks.insert(at + 1, _Block(block.items[half:], block.slots[half:], block.mask))
            self._starts.insert(at, block.items[half])
            del block.items[half:], block.slots[half:]

    def remove(self, item: T) -> None:
        at = place = self._asked = 0
        block = self.blocks[0]
        if block.items[0] is not item:
            at = bisect_right(self._starts, item)
            block = self.blocks[at]
            place = bisect_left(block.items, item)
        del block.items[place], block.slots[place]
        if not block.items and self._starts:
            del self.blocks[at], self._starts[max(at - 1, 0)]

    def move(self, old: T, new: T, slot: int) -> None:
        """An item mostly moves so little that it keeps its place."""
        items = self.blocks[0].items
        place = 0 if items[0] is old else bisect_left(items, old)
        if old < new and (new < items[place + 1] if place + 1 < len(items) else not self._starts):
            items[place] = new
            if self._found is old:
                self._found = new
        else:
            self.remove(old)
            self.add(new, slot)

    def first(self, mask: int) -> T | None:
        """The first item whose slot is in the mask."""
        if mask and mask == self._asked:
            return self._found
        self._asked, self._found = mask, None
        for block in self.blocks:
            if wanted := block.mask & mask:
                for slot in block.slots:
                    if wanted >> slot & 1:
                        self._found = found = block.items[block.slots.index(slot)]
                        return found
                block.mask ^= wanted
        return None

    def among(self, mask: int) -> Iterator[T]:
        """The items whose slots are in the mask, in order."""
        for block in self.blocks:
            if wanted := block.mask & mask:
                unseen = wanted
                for item, slot in zip(block.items, block.slots, strict=True):
                    if wanted >> slot & 1:
                        yield item
                        unseen &= ~(1 << slot)
                block.mask ^= unseen

    def check(self, owner: object) -> None:
        check_same(owner, "the order", list(self), sorted(self))
        missed = [slot for block in self.blocks for slot in block.slots if not block.mask >> slot & 1]
        check_same(owner, "the slots that a search would miss", missed, [])
