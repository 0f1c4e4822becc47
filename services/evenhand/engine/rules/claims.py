"""What reservations, claims and swaps keep from other asks.

So that nobody else gets what its victims free, a claim *holds* its size less the victims that are still there: on its
node, and under each maximum on its path. *Soon* means once the leaving allocations that are not overdue are gone.
"""

from collections.abc import Callable, Sequence
from functools import partial

from evenhand.engine.rules.fit import ends_in_time, suits
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.packing import Lanes


def has_claim(ask: Ask) -> bool:
    """Whether its reservation is a claim. A claim may have no victims, or none left."""
    return ask.victims is not None


def is_ordinary(holder: Ask) -> bool:
    """Whether its reservation is neither a claim nor for a required node."""
    return holder.victims is None and holder.spec.required_node is None


def firmly_shielded(node: Node, ask: Ask | None = None) -> bool:
    """Whether another ask's claim or required-node reservation keeps a preemptor off the node."""
    return any(holder is not ask and not is_ordinary(holder) for holder in node.holders)


def held_on_node(lanes: Lanes, claim: Ask, soon: bool = False) -> int:
    held = claim.size.packed
    for victim in (claim.victims or {}).values():
        if victim.node is claim.reserved and (victim.overdue or not soon):
            held -= victim.size.packed
    return lanes.positive(held)


def held_beneath(lanes: Lanes, claim: Ask, queue: Queue, soon: bool = False) -> int:
    held = claim.size.packed
    for victim in (claim.victims or {}).values():
        if queue in victim.app.queue.lineage and (victim.overdue or not soon):
            held -= victim.size.packed
    return lanes.positive(held)


def may_start_on(node: Node, ask: Ask, now: int) -> bool:
    return suits(node, ask) and ends_in_time(node, ask.limit, now)


def may_wait_for(node: Node, ask: Ask) -> bool:
    """Whether it may reserve or claim the node. One that a drain will soon empty takes only what can start at once."""
    return node.closes_at is None and suits(node, ask)


def total_room(lanes: Lanes, node: Node, ask: Ask | None = None, soon: bool = False) -> int:
    """The node's room for the ask, whose own claim does not count against it. Devices are not told apart."""
    found = node.capacity.packed - node.occupied.packed - node.used
    if soon:
        found += node.leaving - node.overdue
    for holder in node.holders:
        if holder is not ask and has_claim(holder):
            found -= held_on_node(lanes, holder, soon)
    return found - sum([each.size.packed for each in _moving_in(node)]) if node.incoming else found


def room(lanes: Lanes, node: Node, ask: Ask | None = None, soon: bool = False, gone: Sequence[Ask] = ()) -> int:
    """The most that one ask could take of `total_room`, with the allocations in `gone` gone too."""
    if not (soon or gone or node.devices or node.incoming) and node.holders in ((), (ask,)):  # That is most calls.
        return node.capacity.packed - node.occupied.packed - node.used
    found = total_room(lanes, node, ask, soon)
    for allocation in gone:
        if allocation.node is node:
            found += allocation.size.packed
    if not node.devices:
        return found
    leaving = [each for each in _leaving(node) if not each.overdue] if soon else []
    return _on_devices(lanes, node, found, [*leaving, *gone])


def has_room(lanes: Lanes, node: Node, ask: Ask) -> bool:
    size = ask.size
    if ~(node.capacity.packed - node.occupied.packed - node.used + size.test) & size.types:
        return False
    return not ((node.devices or node.incoming or node.holders != (ask,)) and size.short_in(room(lanes, node, ask)))


def room_after_victims(lanes: Lanes, node: Node, ask: Ask) -> Callable[[Sequence[Ask]], int]:
    """Gives the room that the ask will soon have, for any victims."""
    return partial(room, lanes, node, ask, True)


def room_in_the_end(lanes: Lanes, node: Node, claim: Ask) -> int:
    """The room for a claim once all that is leaving is gone, and all other claims are allocated."""
    others = [holder for holder in node.holders if holder is not claim and has_claim(holder)]
    found = node.capacity.packed - node.occupied.packed - node.used + node.leaving
    found -= sum([each.size.packed for each in (*others, *_moving_in(node))])
    return _on_devices(lanes, node, found, _leaving(node)) if node.devices else found


def _moving_in(node: Node) -> list[Ask]:
    """The real asks for which room is held, because their placeholders are on other nodes."""
    return [ask for ask in node.incoming if ask.partner and ask.partner.node is not node]


def _leaving(node: Node) -> list[Ask]:
    return [each for each in node.allocations.values() if each.ending and not each.partner]


def _on_devices(lanes: Lanes, node: Node, total: int, gone: Sequence[Ask]) -> int:
    """Cuts a total down to what the node's devices have in one piece."""
    layout, free = node.layout, node.free
    for allocation in gone:
        if allocation.node is node:
            free += layout.footprint(allocation.size, allocation.devices or {})
    for ask in _moving_in(node):
        free = layout.after(ask.size, free)
    return total - lanes.positive(total - layout.usable(free))
