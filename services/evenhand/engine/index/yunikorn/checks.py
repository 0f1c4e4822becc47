"""Recounts what the index keeps."""

from collections import Counter
from collections.abc import Iterable

from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.groups import group_key
from evenhand.engine.index.yunikorn.index import Index
from evenhand.engine.rules import claims
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State


def check_index(index: Index) -> None:
    """The index must be settled."""
    _check_waiting(index.state, index)
    _check_caps(index.state, index)
    index.counts.check()
    index.placeholders.check()


def _total(asks: Iterable[Ask]) -> int:
    return sum(ask.size.packed for ask in asks)


def _check_waiting(state: State, index: Index) -> None:
    waiting = [ask for ask in state.asks.values() if not ask.node]
    grouped = {(ask, group.key) for group in index.groups.by_key.values() for ask in group.asks}
    check_same("groups", "asks", grouped, {(ask, group_key(ask.app, ask.size, ask.spec)) for ask in waiting})
    lines = (line for group in index.groups.by_key.values() for line in group.lines.values())
    lined_up = {(ask, strand) for line in lines for strand in line.strands.values() for ask in strand.asks.values()}
    check_same("lines", "asks", lined_up, {(ask, strand) for ask in waiting for strand in ask.strands})
    for app in state.apps.values():
        priorities = Counter(ask.spec.priority for ask in app.asks.values() if not ask.node)
        check_same(app, "priorities", app.priorities.counts if app.priorities else {}, dict(priorities))
    for queue in state.queues.values():
        ranked = [entry[4].queue for entry in sorted(queue.rank.children)]
        check_same(queue.path, "order", [entry[4].queue for entry in queue.rank.children], ranked)
        check_same(
            queue.path, "waiting children", set(ranked), {child for child in queue.children.values() if child.pending}
        )
    listings = index.nodes.listings()
    check_same("nodes", "order", listings, sorted(listings))
    free = {(node.room, node) for node in state.nodes.values() if node.open and not node.holders}
    check_same("nodes", "listings", {listing[2:] for listing in listings}, free)
    for node in state.nodes.values():
        check_same(node, "room", node.room, claims.room(state.lanes, node))


def _check_caps(state: State, index: Index) -> None:
    under: dict[Cap, list[Ask]] = {queue.cap: [] for queue in state.queues.values() if queue.cap}
    for ask in state.asks.values():
        for cap in ask.app.caps:
            under.setdefault(cap, []).append(ask)
    for cap, asks in under.items():
        name, claims = f"{cap.code} on {cap.queue.path}", [ask for ask in asks if ask.victims is not None]
        check_same(name, "claims", cap.claimed, _total(claims))
        if cap.code == "QUEUE_MAX":
            beneath = [[v for v in (c.victims or {}).values() if cap.queue in v.app.queue.lineage] for c in claims]
            held = sum(state.lanes.positive(c.size.packed - _total(v)) for c, v in zip(claims, beneath, strict=True))
            bound = cap.queue.max.packed
        else:
            subject = "user" if cap.code == "USER_LIMIT" else "group"
            (limit,) = (own for queue, own in asks[0].app.limits() if queue is cap.queue and own.subject == subject)
            held, bound = _total(claims), state.lanes.size(limit.max_resources).packed
        check_same(name, "room", cap.room, bound - held - _total(ask for ask in asks if ask.node))
    for queue in state.queues.values():
        if queue.promise:
            claims = [ask for ask in index.holds.claims if queue in ask.app.queue.lineage]
            check_same(queue.path, "claims on its guarantee", queue.promise.claimed, _total(claims))
