"""How much of a node's room is stranded, going by the mix of asks.

Room is valued in the node's main type (see `kinds`), such as its GPUs. A free GPU counts in full only if the asks of
the mix are small enough to take it, and find beside it the cores and memory that they need. The rest is *stranded*.
"""

from bisect import bisect_left
from typing import Final, NamedTuple

from evenhand.engine.index.evenhand.mix import COMMON, Distribution, Mix, Profile
from evenhand.engine.state.layout import Layout
from evenhand.engine.state.packing import LANE, Size

_CHANCES: Final = 50  # A gap on a device counts by the odds that one of so many asks fits it.
_GUESSED_NEEDS: Final = (0.25, 0.5, 1.0)  # Before any ask for a GPU: parts of the cores that the node has for each.
_GUESSED_UNITS_MAX: Final = 16  # If a node has more of a type without devices, that is likelier a disk than GPUs.


class Appraisal(NamedTuple):
    """Of one ask in one room. Amounts are in typical asks."""

    stranded: float  # How much more than before.
    taken: float
    breaks_a_device: bool


class _Room(NamedTuple):
    """What a room has of the main type."""

    whole: int  # On whole devices, or all of it if the type has no devices.
    gaps: list[int]  # Sorted.
    usable_gaps: float
    worth: float  # What is not stranded.


class Appraiser:
    """For the nodes of one layout, and one count of the mix."""

    def __init__(self, mix: Mix, capacity: Size, layout: Layout, main: str) -> None:
        lanes = dict(zip(capacity.resource, capacity.parts, strict=True))
        self._shift, whole = lanes[main]
        self._bank = next((bank for bank in layout.banks if bank.name == main), None)
        self._unit = self._bank.unit if self._bank else 1
        common = {name: lanes[name] for name in COMMON if name in lanes and name != main}
        profile = mix.profile(main) or self._guess(whole, {name: amount for name, (_, amount) in common.items()})
        self._typical, self._amounts = profile.mean, profile.amounts
        self._needs = [(shift, profile.needs[name]) for name, (shift, _) in common.items()]
        self._rooms: dict[int, _Room] = {}

    def _guess(self, whole: int, common: dict[str, int]) -> Profile:
        """For a type that nobody has asked for yet. The arguments are the node's capacity."""
        parts = _GUESSED_NEEDS if self._bank or whole <= _GUESSED_UNITS_MAX else (0.0,)
        needs = {name: Distribution((part * amount / whole, 1) for part in parts) for name, amount in common.items()}
        return Profile(self._unit, Distribution([(self._unit, 1)]), needs, [])

    def appraise(self, size: Size, room: int) -> Appraisal:
        """A share takes the tightest gap, as in `Layout.choose`. No lane of `room` may be negative."""
        whole, gaps, usable_gaps, before = self._rooms.get(room) or self._read(room)
        taken, breaks_a_device = size.packed >> self._shift & LANE, False
        if not 0 < taken < self._unit:
            whole -= taken
        elif (at := bisect_left(gaps, taken)) < len(gaps):
            usable_gaps += self._usable(gaps[at] - taken) - self._usable(gaps[at])
        else:
            whole, breaks_a_device = whole - self._unit, True
            usable_gaps += self._usable(self._unit - taken)
        lost = before - self._worth(max(whole, 0), usable_gaps, room, size.packed)
        return Appraisal((lost - taken) / self._typical, taken / self._typical, breaks_a_device)

    def _read(self, room: int) -> _Room:
        whole, gaps = room >> self._shift & LANE, []
        if self._bank:
            rooms = self._bank.rooms(room)
            whole = min(whole, rooms.count(self._unit) * self._unit)
            gaps = sorted([left for left in rooms if 0 < left < self._unit])
        usable_gaps = sum(map(self._usable, gaps))
        found = self._rooms[room] = _Room(whole, gaps, usable_gaps, self._worth(whole, usable_gaps, room, 0))
        return found

    def _usable(self, gap: int) -> float:
        return gap * (1 - (1 - self._amounts.at_most(gap)) ** _CHANCES)

    def _worth(self, whole: int, usable_gaps: float, room: int, taken: int) -> float:
        worth = usable = whole * self._amounts.at_most(whole) + usable_gaps
        if usable <= 0:
            return 0.0
        for shift, needs in self._needs:
            worth *= needs.covered_by(max((room >> shift & LANE) - (taken >> shift & LANE), 0) / usable)
        return worth
