"""How the room on one node is counted, devices included.

A node's *room* is one packed integer (see `packing`). Its low lanes hold the amounts by type. Each device has a lane
of its own above those, so that taking and freeing room stay one subtraction and one addition.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Final, NamedTuple, TypeAlias

from evenhand.engine.state.packing import GUARD, LANE, LANE_BITS, Size

Devices: TypeAlias = dict[str, tuple[int, ...]]  # By resource type, the indices of the devices that an ask takes.

NO_DEVICES: Final[Devices] = {}


class Bank(NamedTuple):
    """The devices of one resource type."""

    name: str
    shift: int  # The lane of the type.
    unit: int  # The capacity of one device.
    lanes: range  # The lanes of the devices.

    def rooms(self, room: int) -> list[int]:
        """The room on each device. No lane of `room` may be negative."""
        span = len(self.lanes) * LANE_BITS
        own = room >> self.lanes.start & (1 << span) - 1  # Shifting the whole room for each device would be slow.
        return [own >> lane & LANE for lane in range(0, span, LANE_BITS)]


class Layout:
    """The lanes of a node's room. Nodes with the same capacity and devices can share one."""

    __slots__ = ("amounts", "banks", "full", "guards")

    def __init__(self, capacity: Size, devices: Mapping[str, int]) -> None:
        top = capacity.types.bit_length()
        self.amounts = sum(LANE << shift for shift, _ in capacity.parts)  # All bits of the types that the node has.
        self.full = capacity.packed  # The room of the empty node.
        banks = []
        for (name, amount), (shift, _) in zip(capacity.resource.items_stored, capacity.parts, strict=True):
            if count := devices.get(name):
                bank = Bank(name, shift, amount // count, range(top, top + count * LANE_BITS, LANE_BITS))
                self.full += bank.unit * _ones(count) << top
                banks.append(bank)
                top = bank.lanes.stop
        self.banks = tuple(banks)
        self.guards = GUARD * _ones(top // LANE_BITS)

    def divides(self, size: Size) -> bool:
        """Whether the size is a part of one device, or a number of whole ones, in each type that has devices."""
        for bank in self.banks:
            amount = size.packed >> bank.shift & LANE
            if amount > bank.unit and amount % bank.unit:
                return False
        return True

    def positive(self, room: int) -> int:
        """The room with zero in place of each negative lane."""
        guarded = room + self.guards
        kept = guarded & self.guards
        return guarded & (kept - (kept >> (LANE_BITS - 1)))

    def least(self, room: int, other: int) -> int:
        """The smaller of two rooms, lane by lane."""
        return room - self.positive(room - other)

    def usable(self, room: int) -> int:
        """The largest amounts that one ask could take of the room.

        That is all whole devices or, if none is whole, the most that is left on any one of them.
        """
        if not self.banks:
            return room
        room = self.positive(room)
        usable = room & self.amounts
        for bank in self.banks:
            rooms = bank.rooms(room)
            beyond = (room >> bank.shift & LANE) - (rooms.count(bank.unit) * bank.unit or max(rooms))
            if beyond > 0:
                usable -= beyond << bank.shift
        return usable

    def choose(self, size: Size, room: int, shun: int = 0) -> Devices:
        """A part of a device goes where it leaves least, and whole devices are the first that are free.

        Of devices that are alike, those with less of the room `shun` go first.
        Adopted work need not fit. It gets the devices with the most room.
        """
        if not self.banks:
            return NO_DEVICES
        room, chosen = self.positive(room), {}
        for bank in self.banks:
            if amount := size.packed >> bank.shift & LANE:
                each, count = min(amount, bank.unit), -(-amount // bank.unit)
                rooms = enumerate(zip(bank.rooms(room), bank.rooms(shun), strict=True))
                ranked = sorted([(left < each, abs(left - each), shunned, at) for at, (left, shunned) in rooms])
                chosen[bank.name] = tuple(sorted([device[-1] for device in ranked[:count]]))
        return chosen

    def footprint(self, size: Size, devices: Devices | None) -> int:
        """The room that an ask takes, if it has these devices."""
        return (size.packed & self.amounts) + self.on_devices(size, devices) if devices else size.packed & self.amounts

    def on_devices(self, size: Size, devices: Devices) -> int:
        """The part of a footprint that is in the devices' lanes. An index that the node no longer has takes nothing."""
        taken = 0
        for bank in self.banks:
            if indices := devices.get(bank.name):
                each = min((size.packed >> bank.shift & LANE) // len(indices), bank.unit)
                taken += sum([each << at * LANE_BITS for at in indices if at < len(bank.lanes)]) << bank.lanes.start
        return taken

    def after(self, size: Size, room: int) -> int:
        """The room that is left once an ask has taken its usual devices."""
        if not self.banks:
            return room - (size.packed & self.amounts)
        return room - self.footprint(size, self.choose(size, room))

    def count(self, size: Size, room: int) -> int:
        """How many asks of the size fit the room."""
        room = self.positive(room)
        count = min([(room >> shift & LANE) // amount for shift, amount in size.parts])
        for bank in self.banks if count else ():
            if (amount := size.packed >> bank.shift & LANE) > bank.unit:
                count = min(count, bank.rooms(room).count(bank.unit) // (amount // bank.unit))
            elif amount:
                count = min(count, sum([left // amount for left in bank.rooms(room)]))
        return count

    def fits(self, size: Size, room: int) -> bool:
        """The node must have every type of the size, and its devices must divide it."""
        if self.banks:
            room = self.usable(room)
        return (room + size.test) & size.types == size.types


def _ones(count: int) -> int:
    """A 1 in each of the lowest lanes."""
    return ((1 << count * LANE_BITS) - 1) // LANE


@lru_cache(maxsize=1024)
def layout_of(capacity: Size, devices: tuple[tuple[str, int], ...]) -> Layout:
    return Layout(capacity, dict(devices))
