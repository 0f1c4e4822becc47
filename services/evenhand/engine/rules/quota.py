"""Quota preemption: the victims that bring a queue back toward its maximum."""

from collections import Counter
from fractions import Fraction

from evenhand.engine.rules.victims import immunity, surplus, victim_order
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.fold import State


def excess(state: State, queue: Queue) -> dict[str, int]:
    """How far the queue is over its own maximum. It is empty where quota preemption does not apply."""
    if not (state.settings.quota_preemption and queue.policy.quota_delay) or queue.dynamic:
        return {}
    over = state.lanes.resource(state.lanes.positive(queue.used - queue.leaving - queue.max.packed))
    return {name: amount for name, amount in over.items_stored if name in queue.settings.max}


def takeable(queue: Queue, part: dict[str, int]) -> list[Ask]:
    """The allocations that may be taken for this part once they have run for `preemption.minruntime`."""
    return [
        victim
        for victim in queue.allocations()
        if not immunity(victim) and part.keys() & victim.size.resource.stored.keys()
    ]


def victims(state: State, queue: Queue, part: dict[str, int], now: int) -> list[Ask]:
    """A parent splits its part of the excess among its children, by how far each is above its guarantee."""
    if not part:
        return []
    if queue.settings.leaf:
        return _leaf_victims(queue, part, now)
    lanes = state.lanes
    above = {child: lanes.resource(lanes.positive(surplus(child))).stored for child in queue.children.values()}
    whole: Counter[str] = Counter()
    for amounts in above.values():
        whole.update(amounts)
    found = []
    for child, amounts in above.items():
        shares = ((name, amount * amounts[name] // whole[name]) for name, amount in part.items() if name in amounts)
        found += victims(state, child, {name: share for name, share in shares if share}, now)
    return found


def _leaf_victims(leaf: Queue, part: dict[str, int], now: int) -> list[Ask]:
    def order(victim: Ask) -> tuple[bool, bool, Fraction, int, int]:
        opted_out, originator, newest = victim_order(victim)
        held = victim.size.resource.stored
        return opted_out, originator, -Fraction(len(held.keys() & part.keys()), len(held)), victim.spec.priority, newest

    taken, left = [], dict(part)
    for victim in sorted(takeable(leaf, part), key=order):
        held = victim.size.resource.stored
        if not immunity(victim, now) and all(held.get(name, 0) <= amount for name, amount in left.items()):
            taken.append(victim)
            left = {name: amount - held.get(name, 0) for name, amount in left.items()}
    return taken
