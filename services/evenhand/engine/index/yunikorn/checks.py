"""Recounts what the index keeps."""

from collections import Counter
from collections.abc import Iterable

from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.classes import class_key
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.index.yunikorn.parking import Candidate
from evenhand.engine.index.yunikorn.waiting import stages_of
from evenhand.engine.rules import claims
from evenhand.engine.rules.headroom import ceilings
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.errors import BrokenInvariant, check_same
from evenhand.engine.state.fold import State


def check_index(index: YuniKornIndex) -> None:
    """The index must be settled."""
    _check_waiting(index.state, index)
    for ask in index.waiting.waiters:
        _check_stages(index, ask)
    for candidate in index.waiting.candidates():
        _check_findable(candidate)
    _check_caps(index.state, index)
    index.order.check()
    index.nodes.check()
    index.counts.check()
    index.placeholders.check()


def _total(asks: Iterable[Ask]) -> int:
    return sum(ask.size.packed for ask in asks)


def _check_waiting(state: State, index: YuniKornIndex) -> None:
    waiting, classes = (
        [ask for ask in state.asks.values() if not ask.node and not ask.passed_over],
        index.waiting.classes,
    )
    classed = {(ask, key) for key, ask_class in classes.items() for ask in ask_class.asks}
    check_same("classes", "asks", classed, {(ask, class_key(ask.app, ask.size, ask.spec)) for ask in waiting})
    candidates = (candidate for ask_class in classes.values() for candidate in ask_class.candidates.values())
    standing = {(ask, part) for each in candidates for part in each.parts.values() for ask in part.asks.values()}
    parts = {(ask, part) for ask, waiter in index.waiting.waiters.items() for part in waiter.parts}
    check_same("candidates", "asks", standing, parts)
    apps = index.order.apps
    priorities = {(app, priority): count for app in apps for priority, count in apps[app].priorities.counts.items()}
    check_same("applications", "priorities", priorities, dict(Counter((ask.app, ask.spec.priority) for ask in waiting)))


def _check_stages(index: YuniKornIndex, ask: Ask) -> None:
    """The ask has the candidates that it should, and will be looked at again when its age changes that."""
    waiting = index.waiting
    waiter = waiting.waiters[ask]
    stages = stages_of(ask, waiter.ask_class, index.timers.settled)
    check_same(ask, "stages", sorted(part.candidate.stage for part in waiter.parts), stages.with_class)
    check_same(ask, "stages of its own", {candidate.stage for candidate in waiter.reserved}, set(stages.alone))
    if stages.until is None:
        return
    due = index.timers.wake_time(waiting.follow_up_newcomers, None) if waiter.due is None else None
    if waiter.due is not None and ask in waiting.by_due.get(waiter.due, ()):
        due = index.timers.wake_time(waiting.come_of_age, waiter.due)
    if due is None or due > stages.until:
        raise BrokenInvariant(f"{ask} reaches an age at {stages.until}, but its wake-up is at {due}")


def _check_findable(candidate: Candidate) -> None:
    """The search must come to a candidate no later than its turn."""
    entry, obstacle, ready = candidate.entry, candidate.obstacle, candidate.ready
    app_key, ask = candidate.head()
    if entry and entry[:3] > (app_key, -ask.spec.priority, ask.age):
        raise BrokenInvariant(f"the candidate for {ask} stands later than it should")
    if obstacle:
        masks = [queue.parked[obstacle.source] for queue in (ready, *(parent for parent, _ in ready.path))]
        if not all(mask >> obstacle.slot & 1 for mask in masks):
            raise BrokenInvariant(f"no signpost leads to the parked candidate for {ask}")
    elif (entry or candidate in ready.woken) and not all(child in parent.awake for parent, child in ready.path):
        raise BrokenInvariant(f"no signpost leads to the ready candidate for {ask}")


def _check_caps(state: State, index: YuniKornIndex) -> None:
    under: dict[Cap, list[Ask]] = {cap: [] for cap in index.caps.maxima.values()}
    for app, caps in index.caps.of_app.items():
        bounds = [(ceiling.code, ceiling.queue, ceiling.most.packed) for ceiling in ceilings(state.lanes, app)]
        check_same(app, "caps", [(cap.code, cap.queue, cap.bound) for cap in caps if cap.types], bounds)
        for cap in caps:
            under.setdefault(cap, []).extend(app.asks.values())
    for cap, asks in under.items():
        name, claimants = f"{cap.code} on {cap.queue.path}", list(filter(claims.has_claim, asks))
        held = held_soon = _total(claimants)
        check_same(name, "claims", cap.claimed, held)
        if cap.code == "QUEUE_MAX":
            held = sum(claims.held_beneath(state.lanes, ask, cap.queue) for ask in claimants)
            held_soon = sum(claims.held_beneath(state.lanes, ask, cap.queue, soon=True) for ask in claimants)
        check_same(name, "what claims will hold", cap.held_soon, held_soon)
        check_same(name, "room", cap.room, cap.bound - held - _total(ask for ask in asks if ask.node))
    claimed = Counter[object]()
    for ask in filter(claims.has_claim, state.asks.values()):
        claimed.update(dict.fromkeys(ask.app.queue.lineage, ask.size.packed))
    check_same("queues", "claims", {queue: size for queue, size in index.caps.claimed.items() if size}, dict(claimed))
