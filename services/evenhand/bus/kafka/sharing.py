"""Who leads which partition: evenly spread, and moved as little as possible, since each move is a takeover."""

from collections import Counter
from collections.abc import Mapping

import msgspec


class Offer(msgspec.Struct, frozen=True):
    """What a member tells the group. Members of different versions read it, so only add optional fields."""

    offered: list[str]
    held: list[str]
    resigned: list[str]  # Better given to another, in case the trouble is this member's.
    generation: int  # Of `held`: a member that missed a round may claim what has since moved.


def share(offers: Mapping[str, Offer]) -> dict[str, list[str]]:
    members = sorted(offers, key=lambda member: (offers[member].generation, member))
    leaders = {partition: member for member in members for partition in offers[member].held}
    load = Counter(leaders.values())

    def best(partition: str) -> str:
        able = [member for member in members if partition in offers[member].offered]
        return min(able, key=lambda member: (partition in offers[member].resigned, load[member]))

    for partition in sorted({partition for offer in offers.values() for partition in offer.offered} - leaders.keys()):
        leaders[partition] = best(partition)
        load[leaders[partition]] += 1
    while partition := next((each for each in leaders if load[best(each)] + 1 < load[leaders[each]]), ""):
        old, leaders[partition] = leaders[partition], best(partition)
        load[old] -= 1
        load[leaders[partition]] += 1
    return {member: [partition for partition in leaders if leaders[partition] == member] for member in members}


def hand_over(offers: Mapping[str, Offer]) -> dict[str, tuple[list[str], list[str]]]:
    """As `share`, but nothing is taken from a member. Each gets what it now holds, and what it should give up."""
    by_age = sorted(offers, key=lambda member: (offers[member].generation, member))
    holders = {name: member for member in by_age for name in offers[member].held}
    result: dict[str, tuple[list[str], list[str]]] = {member: ([], []) for member in offers}
    for member, names in share(offers).items():
        for name in names:
            held, wanted = result[holders.get(name, member)]
            held.append(name)
            if holders.get(name, member) != member:
                wanted.append(name)
    return result
