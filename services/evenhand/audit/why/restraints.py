"""Says, with numbers, why a waiting ask did not preempt."""

from collections import Counter
from typing import Final

from evenhand.audit.why.obstacles import Scene
from evenhand.engine.rules import claims, laws
from evenhand.engine.rules.ages import ROUNDS
from evenhand.engine.rules.headroom import ceilings
from evenhand.engine.rules.victims import Protection, protection_from_required
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.present.amounts import spoken
from evenhand.present.times import spoken_duration
from evenhand.present.words import counted, listed

CANDIDATES: Final = "that are candidates (but too few can be spared on any node that it may claim)"
SHIELDED: Final = "on nodes that other asks have claimed"
PROTECTED: Final[dict[Protection, str]] = {
    "LEAVING": "already asked to end",
    "BOUND_TO_NODE": "bound to the node",
    "TOO_YOUNG": "younger than preemption.minruntime",
    "NOTHING_NEEDED": "holding nothing that it needs",
    "HIGHER_PRIORITY": "of higher priority",
    "OWN_APPLICATION": "of its own application",
    "OWN_QUEUE": "in its own queue",
    "FENCED": "outside the fence of {fence}",
    "OUTSIDE_MAXIMUM": "outside {scope}, whose maximum is in the way",
    "DISABLED": "in queues with preemption disabled",
    "SHARED_GUARANTEE": "in queues that only share its own queue's guarantee",
    "WITHIN_GUARANTEE": "in queues within their guarantee",
    "CANNOT_BE_SPARED": "whose loss would take their queue below its guarantee",
}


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


def _claims_beneath(state: State, queue: Queue) -> list[Ask]:
    holders = (holder for node in state.nodes.values() for holder in node.holders)
    return [holder for holder in holders if claims.has_claim(holder) and queue in holder.app.queue.lineage]


def _over_guarantee(scene: Scene) -> str:
    """What other asks have claimed counts as usage."""
    state, ask, lead = scene.then.crowded, scene.then.ask, "It does not preempt, because that would take"

    def left(queue: Queue) -> int:
        return laws.deficit(queue) - sum(claim.size.packed for claim in _claims_beneath(state, queue))

    guarantee = laws.exceeded(ask, laws.guarantees_for(ask.app.queue, ask.size), left)
    if guarantee is None:
        return f"{lead} its queue past the guarantee."
    queue = guarantee.queue
    names = scene.then.names(ask.size.short_in(left(queue)) & guarantee.types)
    used = spoken(state.lanes.resource(queue.guaranteed.packed - left(queue)), names)
    taken = f"{used} in use{' or claimed' if _claims_beneath(state, queue) else ''}"
    return f"{lead} {queue.path} past its guarantee of {spoken(queue.guaranteed.resource, names)}, with {taken}."


def _no_victims(scene: Scene) -> str:
    """Counts the allocations on the nodes that suit it by the first thing that protects them."""
    state, ask, counts = scene.then.crowded, scene.then.ask, Counter[str]()
    need = _need_under_maxima(state, ask)
    for node in state.nodes.values():
        if node.id in scene.suitable:
            counts.update(_verdicts(state, need, node))
    lead = "It finds no victims that make room."
    if not counts:
        return lead
    fence = next((queue.path for queue in ask.app.queue.lineage if queue.policy.preemption == "fence"), "")
    scope = need.scope.path if need.scope else ""
    ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
    found = listed([f"{count:,} {why.format(fence=fence, scope=scope)}" for why, count in ranked])
    return f"{lead} Of {counted(counts.total(), 'allocation')} where it could run: {found}."


def _need_under_maxima(state: State, ask: Ask) -> laws.Need:
    scope, lacking = None, 0
    for ceiling in ceilings(state.lanes, ask.app):
        if ceiling.code == "QUEUE_MAX":
            queue = ceiling.queue
            others = (claim for claim in _claims_beneath(state, queue) if claim is not ask)
            held = sum(claims.held_beneath(state.lanes, claim, queue, soon=True) for claim in others)
            if short := ceiling.short_in(ask.size, queue.used - queue.leaving + queue.overdue + held):
                scope, lacking = scope or queue, lacking | short
    return laws.Need(ask, lacking, scope, state.lanes.guards)


def _verdicts(state: State, need: laws.Need, node: Node) -> list[str]:
    ask, allocations = need.ask, node.allocations.values()
    if ask.spec.required_node is not None:
        protections, otherwise = [protection_from_required(ask, each) for each in allocations], CANDIDATES
    else:
        need = need._replace(lacking=need.lacking | ask.size.short_in(claims.room(state.lanes, node, ask, soon=True)))
        protections = [laws.protection(need, each, state.now) for each in allocations]
        otherwise = SHIELDED if claims.firmly_shielded(node, ask) else CANDIDATES
    return [PROTECTED[protection] if protection else otherwise for protection in protections]
