"""The geometry of bars and timelines, in percent of their width."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from evenhand.audit.answers import AskRow, NodeRow, QueueRow, Sample
from evenhand.model.quantities import Resource


class Part(NamedTuple):
    """`kind` is its class in the style sheet."""

    kind: str
    start: float
    width: float


class Gauge(NamedTuple):
    parts: list[Part]
    guarantee: float | None = None
    maximum: float | None = None


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0


def of_queue(row: QueueRow, name: str, capacity: Resource) -> Gauge:
    """The bar ends at the maximum. Without one it ends at twice the guarantee, and without that at the capacity."""
    used, borrowed, leaving = (part.stored.get(name, 0) for part in (row.used, row.borrowed, row.leaving))
    guarantee, maximum = row.guaranteed.stored.get(name), row.max.stored.get(name)
    whole = capacity.stored.get(name, 0)
    end = maximum if maximum is not None else min(2 * guarantee, whole) if guarantee else whole
    end = max(end, used, guarantee or 0)
    staying = used - leaving
    within = min(used - borrowed, staying)
    return Gauge(
        _stacked(end, used=within, borrowed=staying - within, leaving=leaving),
        None if guarantee is None else percent(guarantee, end),
        None if maximum is None else percent(maximum, end),
    )


def of_cluster(root: QueueRow, name: str) -> Gauge:
    used, leaving, capacity = (part.stored.get(name, 0) for part in (root.used, root.leaving, root.max))
    return Gauge(_stacked(max(used, capacity), used=used - leaving, leaving=leaving))


def of_node(row: NodeRow, name: str) -> Gauge:
    capacity, allocated, occupied = (part.stored.get(name, 0) for part in (row.capacity, row.allocated, row.occupied))
    return Gauge(_stacked(max(capacity, allocated + occupied), used=allocated, occupied=occupied))


def of_share(part: float, whole: float, kind: str = "used") -> Gauge:
    return Gauge(_stacked(max(part, whole), **{kind: part}))


def of_ask(row: AskRow, since: int, until: int) -> Gauge:
    parts = []
    for kind, start, end in stretches(row, until):
        width = max(percent(end - start, until - since), 0.6)  # However short, it must show.
        parts.append(Part(kind, min(percent(start - since, until - since), 100 - width), width))
    return Gauge(parts)


def stretches(row: AskRow, until: int) -> list[tuple[str, int, int]]:
    """When an ask waited, ran and was stopping."""
    stopping = "leaving" if row.termination_type == "PREEMPTED_BY_SCHEDULER" else "occupied"
    starts = {"waiting": row.asked_nano, "used": row.allocated_nano, stopping: row.requested_nano}
    begun = [(kind, start) for kind, start in starts.items() if start is not None]
    ends = pairwise([*begun, ("", until if row.ended_nano is None else row.ended_nano)])
    return [(kind, start, end) for (kind, start), (_, end) in ends if end > start]


def dominant(used: Resource, capacity: Resource) -> tuple[str, float]:
    """The type of which `used` is the largest share, and that share."""
    shares = [(name, percent(amount, capacity.stored.get(name, 0))) for name, amount in used.items_stored]
    return max(shares, key=lambda share: share[1], default=("", 0))


def types_of(rows: Iterable[QueueRow | Sample]) -> list[str]:
    """Those that most guarantees name come first, since they are the ones that queues contend for."""
    guarantees = Counter[str]()
    for row in rows:
        guarantees.update(dict.fromkeys([*row.used.positive(), *row.demand.positive(), *row.max.positive()], 0))
        guarantees.update(row.guaranteed.keys())
    return sorted(guarantees, key=lambda name: (-guarantees[name], name == "memory", name))


def _stacked(end: float, **amounts: float) -> list[Part]:
    parts, start = [], 0.0
    for kind, amount in amounts.items():
        if amount:
            parts.append(Part(kind, percent(start, end), percent(amount, end)))
            start += amount
    return parts
