"""Says, with numbers, why a waiting ask did not preempt."""

from collections import Counter
from itertools import takewhile
from typing import Final

import sqlalchemy as sa

from evenhand.audit.queries import asks
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import SqlRow
from evenhand.audit.queries.tree import is_beneath, lineage
from evenhand.audit.why.obstacles import Scene
from evenhand.engine.rules.ages import ROUNDS
from evenhand.history import tables
from evenhand.model.quantities import Resource
from evenhand.present.amounts import spoken
from evenhand.present.times import spoken_duration
from evenhand.present.words import counted, listed

_ASKS: Final = tables.asks
_CANDIDATES: Final = "that are candidates (but too few can be spared on any node that it may claim)"


def explain(scene: Scene) -> str | None:
    ask, moment = scene.ask, scene.scope.until
    match scene.obstacle.no_preemption:
        case None:
            return None
        case "NOT_ELIGIBLE":
            return "Preemption cannot remove this obstacle."
        case "DISABLED":
            return "It does not preempt, because preemption is disabled on the partition."
        case "NOT_ALLOWED":
            return "It does not preempt, because it was sent with allowPreemptOther false."
        case "ROUNDS_USED":
            return f"It does not preempt again, because it has used all {ROUNDS} of its rounds."
        case "DELAY":
            delay = scene.wait.delay(moment)
            left = spoken_duration(ask.created_ns + delay - moment)
            return (
                f"It may not preempt for another {left}: preemption.delay is {spoken_duration(delay)} in {ask.queue}."
            )
        case "NO_GUARANTEE":
            types = " or ".join(scene.size)
            return f"It does not preempt, because neither {ask.queue} nor a queue above it is guaranteed {types}."
        case "OWN_MAXIMUM":
            return (
                f"It does not preempt, because no victim in another queue frees room under the maximum of {ask.queue}."
            )
        case "OVER_GUARANTEE":
            return _over_guarantee(scene)
        case "NO_VICTIMS":
            return _no_victims(scene)


def _staying(scene: Scene, path: str) -> Resource:
    usage = scene.tree.usage[path]
    leaving = usage.preempting.stored
    return Resource.of({name: amount - leaving.get(name, 0) for name, amount in usage.allocated.items_stored})


def _over_guarantee(scene: Scene) -> str:
    """What other asks have claimed counts as usage."""
    scope, kept, lead = scene.scope, tables.reservations, "It does not preempt, because that would take"
    claims = sa.select(kept.c.allocation_id).where(scope.held(kept), kept.c.kind == "CLAIM")
    claimed = asks.totals(scope, _ASKS.c.queue, _ASKS.c.allocation_id.in_(claims))
    for path in lineage(scene.ask.queue):
        guaranteed, used, total = scene.tree.queues[path].guaranteed, _staying(scene, path), Total()
        beneath = [own.resource() for leaf, own in claimed.items() if is_beneath(leaf, path)]
        for resource in (used, *beneath):
            total.add(resource)
        if names := scene.lacking(guaranteed, total.resource()):
            taken = f"{spoken(total.resource(), names)} in use{' or claimed' if beneath else ''}"
            return f"{lead} {path} past its guarantee of {spoken(guaranteed, names)}, with {taken}."
    return f"{lead} its queue past the guarantee."


def _no_victims(scene: Scene) -> str:
    """Counts the allocations on the nodes that suit it by the first thing that protects them."""
    scope, counts = scene.scope, Counter[str]()
    names = ("node_id", "queue", "application_id", "priority", "allocated_ns", "required_node")
    keys = [*(_ASKS.c[name] for name in names), asks.leaving(scope).label("leaving"), asks.size(scope)]
    for row in asks.grouped(scope, keys, asks.allocated(scope)):
        if row.node_id in scene.suitable:
            counts[_protection(scene, row) or _CANDIDATES] += row[-1]
    lead = "It finds no victims that make room."
    if not counts:
        return lead
    found = listed([f"{count:,} {why}" for why, count in counts.most_common()])
    return f"{lead} Of {counted(counts.total(), 'allocation')} where it could run: {found}."


def _protection(scene: Scene, other: SqlRow) -> str | None:
    ask = scene.ask
    if other.leaving:
        return "already asked to end"
    if not scene.size.keys() & other.size.keys():
        return "holding nothing that it needs"
    if other.required_node is not None:
        return "bound to the node"
    if ask.required_node is None:
        claimed = any(each.claim for each in scene.reserved_for_others(other.node_id))
        return _protection_by_queue(scene, other) or ("on nodes that other asks have claimed" if claimed else None)
    if other.application_id == ask.application_id:
        return "of its own application"
    return "of higher priority" if other.priority > ask.priority else None


def _protection_by_queue(scene: Scene, other: SqlRow) -> str | None:
    queues, policies, leaf = scene.tree.queues, scene.tree.policies, scene.ask.queue
    if other.queue == leaf:
        return "in its own queue"
    own_side, other_side = _side(leaf, other.queue), _side(other.queue, leaf)
    for path in own_side:
        if policies[path].preemption == "fence":
            return f"outside the fence of {path}"
        if scene.lacking(queues[path].maximum, _staying(scene, path)):
            return f"outside {path}, whose maximum is in the way"
    if policies[other.queue].preemption == "disabled":
        return "in queues with preemption disabled"
    if _within_guarantee(scene, other_side):
        return "in queues within their guarantee"
    if scene.scope.until - other.allocated_ns < policies[other.queue].min_runtime:
        return "younger than preemption.minruntime"
    if _rank(scene, other.priority, other_side) > _rank(scene, scene.ask.priority, own_side):
        return "of higher priority"
    return None


def _side(leaf: str, other: str) -> list[str]:
    """The queues from `leaf` up to, but without, the nearest that holds both."""
    return list(takewhile(lambda path: not is_beneath(other, path), lineage(leaf)))


def _within_guarantee(scene: Scene, side: list[str]) -> bool:
    """Whether one of the queues has nothing to spare, in any guaranteed type that the ask uses."""
    for path in side:
        promised, used = scene.tree.queues[path].guaranteed.stored, _staying(scene, path).stored
        names = [name for name in scene.size if name in promised]
        if names and all(used.get(name, 0) <= promised[name] for name in names):
            return True
    return False


def _rank(scene: Scene, priority: int, side: list[str]) -> int:
    for path in side:
        policy = scene.tree.policies[path]
        priority = (0 if policy.priority_fence else priority) + policy.priority_offset
    return priority
