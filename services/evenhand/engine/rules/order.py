"""The shares and loads by which queues, applications and nodes are ordered."""

from collections.abc import Mapping
from fractions import Fraction
from math import lcm
from typing import Final, TypeAlias

import msgspec

from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE, LANE_BITS, Size

Bases: TypeAlias = list[tuple[int, int | None]]  # For each lane, in the order of the types' names, its base.

DEFAULT_WEIGHTS: Final = {"vcore": 1.0, "memory": 1.0}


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


def share_and_want(queue: Queue, bases: Bases) -> tuple[float, int]:
    """Its `queue_share`, and a number that is the lower the more it has pending, type by type.

    Every decision asks this of each queue on a path, so one loop does both.
    """
    used, pending, share, want = queue.used, queue.pending, 0.0, 0
    for shift, base in bases:
        want = (want << LANE_BITS) - (pending >> shift & LANE)
        if not base:
            share = queue_share(used, bases)
        elif (part := (used >> shift & LANE) / base) > share:
            share = part
    return share, want


def application_share(state: State, app: App) -> list[float]:
    """For each type that it holds, the amount over its leaf's guarantee, or the bare amount. The largest is first."""
    guaranteed, used = app.queue.settings.guaranteed.stored, state.lanes.resource(app.real_used)
    return sorted([amount / (guaranteed.get(name) or 1) for name, amount in used.items_stored], reverse=True)


class LoadScale(msgspec.Struct, frozen=True):
    """Gives the load of nodes of one capacity by one division of integers, so that equal loads are equal floats."""

    factors: list[tuple[int, int]]
    divisor: int

    def load(self, used: int) -> float:
        total = 0
        for shift, factor in self.factors:
            total += (used >> shift & LANE) * factor
        return total / self.divisor


def load_scale(capacity: Size, weights: Mapping[str, float]) -> LoadScale:
    exact = {name: Fraction(str(weight)) for name, weight in (weights or DEFAULT_WEIGHTS).items() if weight}
    whole = lcm(*(weight.denominator for weight in exact.values()))
    parts = zip(capacity.resource.items_stored, capacity.parts, strict=True)
    weighed = [(shift, amount, int(exact[name] * whole)) for (name, amount), (shift, _) in parts if name in exact]
    common = lcm(*(amount for _, amount, _ in weighed))
    factors = [(shift, weight * common // amount) for shift, amount, weight in weighed]
    return LoadScale(factors, common * (sum(weight for _, _, weight in weighed) or 1))
