"""The hosts in sets, by what packing needs to know of them: their kind, whether they are empty, and their gaps."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Final, NamedTuple, TypeVar

from evenhand.engine.index.evenhand.hosts import Host
from evenhand.engine.index.evenhand.mix import COMMON
from evenhand.engine.state.layout import Layout
from evenhand.engine.state.packing import GUARD, Size

K = TypeVar("K", bound=Hashable)

# Amounts are compared by their first binary digits. Machines of one make report slightly different memory.
_KIND_DIGITS: Final = 3
_GAP_DIGITS: Final = 5


class Kind(NamedTuple):
    """Nodes that are about alike when empty. The smaller sorts first."""

    amount: int  # Of the main type.
    common: tuple[int, ...]
    main: str
    shift: int  # The lane of the main type.
    devices: int  # How many it has of that type.
    scarce: int  # The types that are not common.


@lru_cache(maxsize=1024)
def kind_of(capacity: Size, layout: Layout) -> Kind:
    """The main type is a scarce one if there is any: one with devices, or else that of which the node has least."""
    devices = {bank.name: len(bank.lanes) for bank in layout.banks}
    lanes = dict(zip(capacity.resource, capacity.parts, strict=True))
    scarce = [name for name in lanes if name not in COMMON]
    common = [name for name in COMMON if name in lanes]
    main = min(scarce, key=lambda name: (name not in devices, lanes[name][1]), default=common[0] if common else "")
    shift, amount = lanes.get(main, (0, 0))
    amounts = tuple([_roughly(lanes[name][1]) for name in common])
    types = sum([GUARD << lanes[name][0] for name in scarce])
    return Kind(_roughly(amount), amounts, main, shift, devices.get(main, 0), types)


def _roughly(amount: int, digits: int = _KIND_DIGITS) -> int:
    dropped = max(amount.bit_length() - digits, 0)
    return amount >> dropped << dropped


class _Entry(NamedTuple):
    layout: Layout
    kind: Kind
    gaps: set[tuple[int, int]]


class Kinds:
    """A *gap* is the room on a device that is partly taken."""

    def __init__(self) -> None:
        self.members: dict[Kind, int] = {}
        self.by_scarce: dict[int, int] = {}
        self.empty = 0
        self.unbroken = 0  # The hosts with a whole device free.
        self.version = 0  # It changes with `members`.
        self._entries: dict[Host, _Entry] = {}
        self._gaps: dict[tuple[int, int], int] = {}  # By the lane of the type, and the rough size.

    def of(self, host: Host) -> Kind:
        return self._entries[host].kind

    def put(self, host: Host) -> None:
        layout, entry = host.layout, self._entries.get(host)
        if entry is None or entry.layout is not layout:
            self.discard(host)
            entry = self._entries[host] = _Entry(layout, kind_of(host.node.capacity, layout), set())
            self._flip_kind(host, entry.kind)
        self.empty = _with(self.empty, host.bit, host.room == host.empty)
        if layout.banks:
            rooms = [(bank, left) for bank in layout.banks for left in set(bank.rooms(host.room))]
            gaps = {(bank.shift, _roughly(left, _GAP_DIGITS)) for bank, left in rooms if 0 < left < bank.unit}
            for gap in gaps ^ entry.gaps:
                _flip(self._gaps, gap, host.bit)
            self._entries[host] = _Entry(layout, entry.kind, gaps)
            self.unbroken = _with(self.unbroken, host.bit, any(left == bank.unit for bank, left in rooms))

    def discard(self, host: Host) -> None:
        if entry := self._entries.pop(host, None):
            self._flip_kind(host, entry.kind)
            for gap in entry.gaps:
                _flip(self._gaps, gap, host.bit)
            self.empty &= ~host.bit
            self.unbroken &= ~host.bit

    def _flip_kind(self, host: Host, kind: Kind) -> None:
        _flip(self.members, kind, host.bit)
        _flip(self.by_scarce, kind.scarce, host.bit)
        self.version += 1

    def with_gaps(self, size: Size) -> Iterator[int]:
        """Sets of hosts that have a gap which is about large enough, the tightest first."""
        gaps = sorted(self._gaps)
        for shift, amount in size.parts:
            for gap in gaps[
                bisect_left(gaps, (shift, _roughly(amount, _GAP_DIGITS))) : bisect_left(gaps, (shift + 1, 0))
            ]:
                yield self._gaps[gap]


def _with(members: int, bit: int, wanted: bool) -> int:
    return members | bit if wanted else members & ~bit


def _flip(sets: dict[K, int], key: K, bit: int) -> None:
    if members := sets.get(key, 0) ^ bit:
        sets[key] = members
    else:
        del sets[key]
