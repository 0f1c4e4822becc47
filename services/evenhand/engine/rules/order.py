"""The shares and loads by which queues, applications and nodes are ordered."""

from fractions import Fraction
from math import lcm
from typing import Final, TypeAlias

from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE, Size
from evenhand.model.settings import PartitionSettings

Bases: TypeAlias = list[tuple[int, int | None]]  # For each lane, in the order of the types' names, its base.
_Scale: TypeAlias = tuple[list[tuple[int, int]], int]  # For each lane its factor, and the divisor of their sum.

DEFAULT_WEIGHTS: Final = {"vcore": 1.0, "memory": 1.0}
_LOADS_KEPT: Final = 16_384


def share_bases(state: State, queue: Queue) -> Bases:
    """A type's base is the queue's own guarantee, or else the nearest maximum. Root's is the cluster."""
    bounds = [queue.settings.guaranteed.stored, *(above.settings.max.stored for above in queue.lineage)]
    bounds.append(state.lanes.resource(state.capacity).stored)
    return [
        (shift, next((bound[name] for bound in bounds if name in bound), None)) for name, shift in state.lanes.by_name
    ]


def queue_share(used: int, bases: Bases) -> float:
    """The largest of usage over base. A base of 0 gives 1, and a type without one is passed over."""
    share = 0.0
    for shift, base in bases:
        if base:
            if (part := (used >> shift & LANE) / base) > share:
                share = part
        elif base == 0 and used >> shift & LANE:
            share = max(share, 1.0)
    return share


def application_share(state: State, app: App) -> list[float]:
    """For each type that it holds, the amount over its leaf's guarantee, or the bare amount. The largest is first."""
    guaranteed, used = app.queue.settings.guaranteed.stored, state.lanes.resource(app.real_used)
    return sorted([amount / (guaranteed.get(name) or 1) for name, amount in used.items_stored], reverse=True)


class Loads(dict[tuple[Size, int], float]):
    """By a node's capacity and what is taken of it, its load. That is negated for bin packing, so the lowest is first.

    It comes of one division of integers, so that equal loads are equal floats.
    """

    def __init__(self, settings: PartitionSettings) -> None:
        self._weights, self._sign = settings.weights or DEFAULT_WEIGHTS, -1 if settings.binpacking else 1
        self._scales: dict[int, _Scale] = {}

    def __missing__(self, key: tuple[Size, int]) -> float:
        capacity, taken = key
        factors, divisor = self._scales.get(capacity.packed) or self._scale(capacity)
        total = 0
        for shift, factor in factors:
            total += (taken >> shift & LANE) * factor
        if len(self) >= _LOADS_KEPT:
            self.clear()
        self[key] = load = self._sign * total / divisor
        return load

    def _scale(self, capacity: Size) -> _Scale:
        exact = {name: Fraction(str(weight)) for name, weight in self._weights.items() if weight}
        whole = lcm(*(weight.denominator for weight in exact.values()))
        parts = zip(capacity.resource.items_stored, capacity.parts, strict=True)
        weighed = [(shift, amount, int(exact[name] * whole)) for (name, amount), (shift, _) in parts if name in exact]
        common = lcm(*(amount for _, amount, _ in weighed))
        factors = [(shift, weight * common // amount) for shift, amount, weight in weighed]
        if len(self._scales) >= _LOADS_KEPT:
            self._scales.clear()
        self._scales[capacity.packed] = scale = factors, common * (sum(weight for _, _, weight in weighed) or 1)
        return scale
