"""What every kind of preemption has in common: who may be a victim at all, in which order, and how many."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from evenhand.engine.rules.ages import of_age_at
from evenhand.engine.state.entities import Ask, Queue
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
    node_room: Callable[[Sequence[Ask]], int],
    on_node: Iterable[Ask],
    *,
    allowed: Callable[[Ask, list[Ask]], bool] = lambda victim, taken: True,
    maxima: Sequence[Bound] = (),
    anywhere: Callable[[], Iterable[Ask]] = tuple,
) -> list[Ask] | None:
    """Takes victims in order until `size` fits the node, and then each maximum. None means that it cannot.

    `node_room` is the room without some victims. `allowed` is asked about each candidate, with the victims taken so
    far. Those for the maxima come from `anywhere`. Every candidate must lie beneath every one of `maxima`.
    """

    def short_of(bound: Bound | None, victims: list[Ask]) -> int:
        if bound is None:
            return size.short_in(node_room(victims))
        return size.short_in(bound.room + sum([victim.size.packed for victim in victims])) & bound.types

    places = (None, *maxima)
    taken: list[Ask] = []
    for place in places:
        if not (short := short_of(place, taken)):
            continue
        for victim in on_node if place is None else anywhere():
            if short & victim.size.types and victim not in taken and allowed(victim, taken):
                taken.append(victim)
                if not (short := short_of(place, taken)):
                    break
        else:
            return None
    for victim in taken[-2::-1]:  # From the last to the first, each is spared if the rest will do.
        rest = [other for other in taken if other is not victim]
        if not any(short_of(place, rest) for place in places):
            taken = rest
    return taken
