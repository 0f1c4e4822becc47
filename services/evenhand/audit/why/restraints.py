"""Says, with numbers, why a waiting ask did not preempt."""

from collections import Counter
from typing import Final

from evenhand.audit.why.obstacles import Scene
from evenhand.audit.why.outlook import job_key
from evenhand.engine.rules import claims, guarantees, laws
from evenhand.engine.rules.ages import ROUNDS
from evenhand.engine.rules.headroom import ceilings
from evenhand.engine.rules.victims import Protection, immunity, protection_from_required
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.present.amounts import spoken
from evenhand.present.times import spoken_duration
from evenhand.present.words import counted, listed, some

CANDIDATES: Final = "that are candidates (but too few can be spared on any node that it may claim)"
TAKEABLE: Final = "that it may take"
SHIELDED: Final = "on nodes that other asks have claimed"
PROTECTED: Final[dict[Protection | guarantees.Protection, str]] = {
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
    "NOT_ENTITLED": "in other queues, which no guarantee lets it take from",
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
            types = " or ".join(scene.total.resource)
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


def _claimed(state: State) -> Counter[Queue]:
    """What Evenhand's rules count as claimed beneath each queue. That includes the work that is being moved."""
    claimed = Counter[Queue]()
    moving = [ask for ask in state.asks.values() if ask.ending and ask.ending.moves_to in state.nodes]
    for ask in [*_claims_beneath(state, state.queues["root"]), *moving]:
        claimed.update(dict.fromkeys(ask.app.queue.lineage, ask.size.packed))
    return claimed


def _over_guarantee(scene: Scene) -> str:
    """What other asks have claimed counts as usage."""
    state, ask, lead = scene.then.crowded, scene.job[0], "It does not preempt, because that would take"

    def left(queue: Queue) -> int:
        return laws.deficit(queue) - sum(claim.size.packed for claim in _claims_beneath(state, queue))

    if state.settings.own_rules:
        queue = guarantees.exceeded(ask.app.queue, scene.total, _claimed(state))
    else:
        guarantee = laws.exceeded(ask, laws.guarantees_for(ask.app.queue, ask.size), left)
        queue = guarantee.queue if guarantee else None
    if queue is None:
        return f"{lead} its queue past the guarantee."
    names = scene.names(scene.total.short_in(left(queue)) & queue.guaranteed.types)
    used = spoken(state.lanes.resource(queue.guaranteed.packed - left(queue)), names)
    taken = f"{used} in use{' or claimed' if _claims_beneath(state, queue) else ''}"
    return f"{lead} {queue.path} past its guarantee of {spoken(queue.guaranteed.resource, names)}, with {taken}."


def _no_victims(scene: Scene) -> str:
    """Counts the allocations on the nodes that suit it by the first thing that protects them."""
    state, ask = scene.then.crowded, scene.census.member
    suitable = [node for node in state.nodes.values() if scene.census.unsuited[node.id] is None]
    need, lead, tail = _need_under_maxima(state, ask, scene.total), "It finds no victims that make room.", ""
    if state.settings.own_rules:
        verdicts = _verdicts_on_jobs(scene, need.lacking, suitable)
        counts, takeable = Counter(verdicts.values()), [key for key, why in verdicts.items() if why == TAKEABLE]
        tail = f" It could take {some(takeable)}, but that would not let it start." if takeable else ""
    else:
        counts = Counter(verdict for node in suitable for verdict in _verdicts(state, need, node))
    if not counts:
        return lead
    fence = next((queue.path for queue in ask.app.queue.lineage if queue.policy.preemption == "fence"), "")
    scope = need.scope.path if need.scope else ""
    ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
    found = listed([f"{count:,} {why.format(fence=fence, scope=scope)}" for why, count in ranked])
    noun = "job" if state.settings.own_rules else "allocation"
    return f"{lead} Of {counted(counts.total(), noun)} where it could run: {found}.{tail}"


def _verdicts_on_jobs(scene: Scene, lacking: int, nodes: list[Node]) -> dict[str, str]:
    """By Evenhand's rules, for the key of each job on the nodes. `lacking` are the types that a maximum lacks."""
    state, ask, claimed = scene.then.crowded, scene.census.member, _claimed(scene.then.crowded)
    leaf, found = ask.app.queue, dict[str, str]()
    entitled = guarantees.entitled(leaf, scene.total, claimed)
    asking = guarantees.Asking(state, ask, scene.total, claimed, state.now, entitled, leaf.policy.optional_preemption)
    for node in nodes:
        # Where the member would fit, its gang or its devices lack the room, and any of its types may help.
        short = lacking | ask.size.short_in(claims.room(state.lanes, node, ask, soon=True)) or ask.size.types
        for other in node.allocations.values():
            if found.get(key := job_key(other)) in (None, PROTECTED["NOTHING_NEEDED"]):
                verdict = immunity(other) or asking.verdict(guarantees.running_job(other), short, ())
                found[key] = TAKEABLE if isinstance(verdict, guarantees.Ground) else PROTECTED[verdict]
    return found


def _need_under_maxima(state: State, ask: Ask, total: Size) -> laws.Need:
    scope, lacking = None, 0
    for ceiling in ceilings(state.lanes, ask.app):
        if ceiling.code == "QUEUE_MAX":
            queue = ceiling.queue
            others = (claim for claim in _claims_beneath(state, queue) if claim is not ask)
            held = sum(claims.held_beneath(state.lanes, claim, queue, soon=True) for claim in others)
            if short := ceiling.short_in(total, queue.used - queue.leaving + queue.overdue + held):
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
