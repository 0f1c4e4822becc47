"""What reservations, claims and swaps keep from other asks.

So that nobody else gets what its victims free, a claim *holds* its size less the victims that are still there: on its
node, and under each maximum on its path. *Soon* means once the leaving allocations that are not overdue are gone.
"""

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


def unclaimed_room(node: Node) -> int:
    """What is neither used, nor occupied, nor held for a swap from another node."""
    room = node.capacity.packed - node.occupied.packed - node.used
    for ask in node.incoming:
        if ask.partner and ask.partner.node is not node:
            room -= ask.size.packed
    return room


def room(lanes: Lanes, node: Node, ask: Ask | None = None, soon: bool = False) -> int:
    """The node's room for the ask, whose own claim does not count against it."""
    found = unclaimed_room(node)
    if soon:
        found += node.leaving - node.overdue
    for holder in node.holders:
        if holder is not ask and has_claim(holder):
            found -= held_on_node(lanes, holder, soon)
    return found
