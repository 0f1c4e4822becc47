"""What every kind of preemption has in common: who may be a victim at all, in which order, and how many."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from evenhand.engine.rules.ages import of_age_at
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.packing import Size

Protection: TypeAlias = Literal[
    "LEAVING",  # It has been asked to end already.
    "BOUND_TO_NODE",  # It has a required node.
    "TOO_YOUNG",  # It has not run for `preemption.minruntime`.
    "NOTHING_NEEDED",  # It holds no type that the ask uses.
    "HIGHER_PRIORITY",
    "OWN_APPLICATION",
    "OWN_QUEUE",
    "FENCED",  # It is outside the ask's fence.
    "OUTSIDE_MAXIMUM",  # It is outside the first queue whose maximum is in the ask's way.
    "DISABLED",  # By its leaf's `preemption.policy`.
    "SHARED_GUARANTEE",  # Its leaf and the ask's only draw on the same guarantee.
    "WITHIN_GUARANTEE",  # Its queue is not over its guarantee in a type that the ask uses.
    "CANNOT_BE_SPARED",  # Taking it would leave a queue below its guarantee.
]


class Bound(NamedTuple):
    """The room that is left under a maximum, and the types in which it binds."""

    room: int
    types: int


def immunity(allocation: Ask, now: int | None = None) -> Protection | None:
    """What protects the allocation whoever asks. Without `now`, its age is no protection."""
    if allocation.ending:
        return "LEAVING"
    if allocation.spec.required_node is not None:
        return "BOUND_TO_NODE"
    if now is not None and allocation.app.queue.policy.min_runtime and now < of_age_at(allocation):
        return "TOO_YOUNG"
    return None


def protection_from_required(ask: Ask, allocation: Ask) -> Protection | None:
    """What protects an allocation from an ask that requires its node. Queues and their guarantees do not."""
    if protection := immunity(allocation):
        return protection
    if not allocation.size.types & ask.size.types:
        return "NOTHING_NEEDED"
    if allocation.app is ask.app:
        return "OWN_APPLICATION"
    return "HIGHER_PRIORITY" if allocation.spec.priority > ask.spec.priority else None


def surplus(queue: Queue) -> int:
    """The queue's usage that is not leaving, less its guarantee. It is packed, and may be negative in some types."""
    return queue.used - queue.leaving - queue.guaranteed.packed


def victim_order(victim: Ask) -> tuple[bool, bool, int]:
    """Those that allow preemption go first, then those that are no originators, then the newest."""
    return not victim.spec.allow_preempt_self, victim.spec.originator, -victim.age


def order_for_required(victim: Ask) -> tuple[bool, bool, int, int]:
    """As `victim_order`, with a lower priority put before the newest."""
    opted_out, originator, newest = victim_order(victim)
    return opted_out, originator, victim.spec.priority, newest


def take_victims(
    size: Size,
    node: Node,
    room: int,
    on_node: Iterable[Ask],
    *,
    allowed: Callable[[Ask, list[Ask]], bool] = lambda victim, taken: True,
    maxima: Sequence[Bound] = (),
    anywhere: Callable[[], Iterable[Ask]] = tuple,
) -> list[Ask] | None:
    """Takes victims in order until `size` fits the node's `room`, and then each maximum. None means that it cannot.

    `allowed` is asked about each candidate, with the victims taken so far. Those for the maxima come from `anywhere`.
    Every candidate must lie beneath every one of `maxima`.
    """
    taken: list[Ask] = []
    freed = 0
    for place, (start, types) in enumerate([(room, size.types), *maxima]):
        short = size.short_in(start + freed) & types
        if not short:
            continue
        for victim in anywhere() if place else on_node:
            if short & victim.size.types and victim not in taken and allowed(victim, taken):
                taken.append(victim)
                freed += victim.size.packed
                short = size.short_in(start + freed) & types
                if not short:
                    break
        if short:
            return None
    return _needed(size, node, room, maxima, taken) if len(taken) > 1 else taken


def _needed(size: Size, node: Node, room: int, maxima: Sequence[Bound], taken: list[Ask]) -> list[Ask]:
    """Spares each victim without which the ask still fits everywhere, from the last taken to the first."""
    freed = sum([victim.size.packed for victim in taken])
    room += sum([victim.size.packed for victim in taken if victim.node is node])
    for victim in taken[::-1]:
        freed_without = freed - victim.size.packed
        room_without = room - victim.size.packed if victim.node is node else room
        if size.short_in(room_without):
            continue
        if not any(size.short_in(bound.room + freed_without) & bound.types for bound in maxima):
            taken.remove(victim)
            room, freed = room_without, freed_without
    return taken
