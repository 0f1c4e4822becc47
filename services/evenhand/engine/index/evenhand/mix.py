"""The mix of recent asks, which stands for those that are to come."""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable
from itertools import accumulate
from typing import Final, NamedTuple, TypeAlias

from evenhand.engine.state.entities import Ask
from evenhand.model.quantities import Resource

COMMON: Final = ("vcore", "memory")  # Nearly all work needs these. Any other type is taken to be scarce.
ASKS_KEPT: Final = 2_048

_LAG_MAX: Final = 512  # The most asks that arrive before the mix is counted anew.
_SELECTORS_MAX: Final = 12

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
        self.version = 0  # It changes with the profiles.
        self._recent: deque[tuple[Resource, Selector]] = deque(maxlen=ASKS_KEPT)
        self._counts: Counter[tuple[Resource, Selector]] = Counter()
        self._uncounted = 0
        self._profiles: dict[str, Profile | None] = {}

    def note(self, ask: Ask) -> None:
        selector = ask.spec.node_selector
        self._recent.append((ask.size.resource, tuple(sorted(selector.items())) if selector else ()))
        self._uncounted += 1
        if self._uncounted > min(len(self._recent) // 4, _LAG_MAX):  # So each ask pays little for the count.
            self._counts, self._uncounted = Counter(self._recent), 0
            self._profiles.clear()
            self.version += 1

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
