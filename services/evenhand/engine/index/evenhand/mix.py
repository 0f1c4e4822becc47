"""The mix of recent asks, and what the free room of a node is worth to asks like them.

Each node has one *main* type, such as its GPUs, and room is valued in that. Free GPUs count in full only if the asks
in the mix are small enough to take them, and find the cores and memory that they need beside them. The rest is
*stranded*.
"""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable
from itertools import accumulate
from typing import Final, NamedTuple, TypeAlias

from evenhand.engine.state.entities import Ask
from evenhand.engine.state.layout import Layout
from evenhand.engine.state.packing import LANE, Size
from evenhand.model.quantities import Resource

COMMON: Final = ("vcore", "memory")  # Nearly all work needs these. Any other type is taken to be scarce.
ASKS_KEPT: Final = 2_048

_LAG_MAX: Final = 512  # The most asks that arrive before the mix is counted anew.
_SELECTORS_MAX: Final = 12
_GUESSED_NEEDS: Final = (0.25, 0.5, 1.0)  # Before any ask for a GPU: parts of the cores that the node has for each.
_CHANCES: Final = 50  # A gap on a device is worth its size times the odds that one of so many asks fits it.

Selector: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]


class Distribution:
    """Weighted numbers."""

    def __init__(self, weighted: Iterable[tuple[float, float]]) -> None:
        ordered = sorted(weighted)
        total = sum(weight for _, weight in ordered)
        self._numbers = [number for number, _ in ordered]
        self._below = [0.0, *accumulate(weight / total for _, weight in ordered)]
        inverses = [weight / total / number if number else 0.0 for number, weight in reversed(ordered)]
        self._inverses_above = [*reversed(list(accumulate(inverses))), 0.0]

    def at_most(self, bound: float) -> float:
        """The part of the weight that the bound is enough for."""
        return self._below[bisect_right(self._numbers, bound)]

    def covered_by(self, bound: float) -> float:
        """The same, but a number above the bound counts by the part of it that the bound covers."""
        at = bisect_right(self._numbers, bound)
        return self._below[at] + bound * self._inverses_above[at]


class Profile(NamedTuple):
    """The asks for one type. Each weighs as much as it takes of that type."""

    mean: float
    amounts: Distribution
    needs: dict[str, Distribution]  # Of each common type, for one unit of this type.
    selectors: list[tuple[Selector, float]]  # The heaviest, with their parts of the weight.


class Mix:
    """The last asks that arrived."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Resource, Selector]] = deque(maxlen=ASKS_KEPT)
        self._counts: Counter[tuple[Resource, Selector]] = Counter()
        self._uncounted = 0
        self._profiles: dict[str, Profile | None] = {}

    def note(self, ask: Ask) -> None:
        selector = ask.spec.node_selector
        self._recent.append((ask.size.resource, tuple(sorted(selector.items())) if selector else ()))
        self._uncounted += 1

    def recount(self) -> bool:
        """Says whether it did. It waits until a fair part of the asks is new, so that each pays little for it."""
        if self._uncounted <= min(len(self._recent) // 4, _LAG_MAX):
            return False
        self._counts, self._uncounted = Counter(self._recent), 0
        self._profiles.clear()
        return True

    def profile(self, name: str) -> Profile | None:
        """It is None if no ask has the type."""
        if name not in self._profiles:
            self._profiles[name] = self._profile(name)
        return self._profiles[name]

    def _profile(self, name: str) -> Profile | None:
        asks, number, selectors = [], 0, Counter[Selector]()
        for (resource, selector), count in self._counts.items():
            if amount := resource.stored.get(name):
                asks.append((resource.stored, amount, amount * count))
                number += count
                selectors[selector] += amount * count
        if not asks:
            return None
        total = selectors.total()
        del selectors[()]
        needs = {
            other: Distribution((stored.get(other, 0) / amount, weight) for stored, amount, weight in asks)
            for other in COMMON
            if other != name
        }
        heaviest = [(selector, weight / total) for selector, weight in selectors.most_common(_SELECTORS_MAX)]
        return Profile(total / number, Distribution((amount, weight) for _, amount, weight in asks), needs, heaviest)


class Appraiser:
    """Values rooms on the nodes of one layout."""

    def __init__(self, mix: Mix, capacity: Size, layout: Layout, main: str) -> None:
        lanes = dict(zip(capacity.resource, capacity.parts, strict=True))
        self.shift, whole = lanes[main]
        self._bank = next((bank for bank in layout.banks if bank.name == main), None)
        others = {name: lanes[name] for name in COMMON if name in lanes and name != main}
        unit = self._bank.unit if self._bank else 1
        profile = mix.profile(main) or _guess(unit, {name: amount / whole for name, (_, amount) in others.items()})
        self.typical = profile.mean  # The amount of a typical ask.
        self._amounts = profile.amounts
        self._needs = [(shift, profile.needs[name]) for name, (shift, _) in others.items()]

    def breaks_a_device(self, size: Size, room: int) -> bool:
        """Whether the ask is a share that fits none of the gaps."""
        if self._bank is None:
            return False
        amount, unit = size.packed >> self.shift & LANE, self._bank.unit
        return 0 < amount < unit and not any(amount <= left < unit for left in self._bank.rooms(room))

    def worth(self, room: int) -> float:
        """How much of the main type in the room is not stranded. No lane may be negative."""
        whole, usable, at_most = room >> self.shift & LANE, 0.0, self._amounts.at_most
        if self._bank and whole:
            unit, rooms = self._bank.unit, self._bank.rooms(room)
            whole = min(whole, rooms.count(unit) * unit)
            usable = sum([left * (1 - (1 - at_most(left)) ** _CHANCES) for left in rooms if 0 < left < unit])
        usable += whole * at_most(whole)
        worth = usable
        if usable:
            for shift, needs in self._needs:
                worth *= needs.covered_by((room >> shift & LANE) / usable)
        return worth


def _guess(unit: int, own: dict[str, float]) -> Profile:
    """For a type that nobody has asked for yet. `own` has the node's common types for one unit of it."""
    needs = {name: Distribution((part * each, 1) for part in _GUESSED_NEEDS) for name, each in own.items()}
    return Profile(unit, Distribution([(unit, 1)]), needs, [])
