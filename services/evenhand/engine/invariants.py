"""Recounts everything that the state and the index keep as totals. Tests call it after every step."""

from collections import Counter
from collections.abc import Iterable

from evenhand.engine.engine import Engine
from evenhand.engine.index import Index
from evenhand.engine.index.caps import Cap
from evenhand.engine.index.groups import group_key
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.fold import State


class BrokenInvariant(Exception):
    """A bug in the engine."""


def check_invariants(engine: Engine) -> None:
    """For an engine that has finished a step."""
    state = engine.state
    _check_totals(state)
    _check_links(state)
    _check_waiting(state, engine.ledger.index)
    _check_caps(state, engine.ledger.index)


def _same(what: object, field: str, kept: object, counted: object) -> None:
    if kept != counted:
        raise BrokenInvariant(f"{what} records {field} as {kept!r}, but a recount gives {counted!r}")


def _total(asks: Iterable[Ask]) -> int:
    return sum(ask.size.packed for ask in asks)


def _check_totals(state: State) -> None:
    within: dict[Queue | Node, list[Ask]] = {queue: [] for queue in state.queues.values()}
    within.update({node: [] for node in state.nodes.values()})
    for ask in state.asks.values():
        for queue in ask.app.queue.lineage:
            within[queue].append(ask)
        if ask.node:
            within[ask.node].append(ask)
    for place, asks in within.items():
        name = place.path if isinstance(place, Queue) else place
        leaving = [ask for ask in asks if ask.ending and not ask.partner]
        _same(name, "used", place.used, _total(ask for ask in asks if ask.node))
        _same(name, "leaving", place.leaving, _total(leaving))
        _same(name, "overdue", place.overdue, _total(ask for ask in leaving if ask.overdue))
        if isinstance(place, Queue):
            _same(name, "pending", place.pending, _total(ask for ask in asks if not ask.node))
        else:
            _same(name, "allocations", set(place.allocations.values()), set(asks))
    _same("root", "capacity", state.capacity, sum(node.capacity.packed for node in state.nodes.values()))
    _same("root", "waiting asks", state.waiting_count, sum(not ask.node for ask in state.asks.values()))
    _same("root", "asks", set(state.asks.values()), {ask for app in state.apps.values() for ask in app.asks.values()})
    for app in state.apps.values():
        running = [ask for ask in app.asks.values() if ask.node]
        _same(app, "allocations", app.allocated, len(running))
        _same(app, "placeholders", app.placeholders_allocated, sum(ask.spec.placeholder for ask in running))
        _same(app, "usage", app.real_used, _total(ask for ask in running if not ask.spec.placeholder))
        _same(app, "claims", app.claims, sum(ask.victims is not None for ask in app.asks.values()))


def _check_links(state: State) -> None:
    asks, nodes = state.asks.values(), state.nodes.values()
    reservations = {(ask, node) for node in nodes for ask in node.holders}
    _same("nodes", "holders", reservations, {(ask, ask.reserved) for ask in asks if ask.reserved})
    swaps = {(ask, node) for node in nodes for ask in node.incoming}
    _same("nodes", "swaps", swaps, {(ask, ask.target) for ask in asks if ask.target})
    victims = {(ask, victim) for ask in asks for victim in (ask.victims or {}).values()}
    _same("claims", "victims", victims, {(ask.claimant, ask) for ask in asks if ask.claimant})
    for node in nodes:
        others = [ask for ask in node.holders if ask.spec.required_node is None]
        if len(others) > 1 or (others and others[0].victims is None and len(node.holders) > 1):
            raise BrokenInvariant(f"{node} is reserved by {node.holders}, which cannot share it")


def _check_waiting(state: State, index: Index) -> None:
    waiting = [ask for ask in state.asks.values() if not ask.node]
    grouped = {(ask, group.key) for group in index.groups.by_id.values() for ask in group.asks}
    _same("groups", "asks", grouped, {(ask, group_key(ask.app, ask.size, ask.spec)) for ask in waiting})
    lines = (line for group in index.groups.by_id.values() for line in group.lines.values())
    lined_up = {(ask, strand) for line in lines for strand in line.strands.values() for ask in strand.asks.values()}
    _same("lines", "asks", lined_up, {(ask, strand) for ask in waiting for strand in ask.strands})
    for app in state.apps.values():
        priorities = Counter(ask.spec.priority for ask in app.asks.values() if not ask.node)
        _same(app, "priorities", app.priorities.counts if app.priorities else {}, dict(priorities))
    if index.changed_nodes or index.order.moved:
        return  # The step stopped early; order and room are brought up to date before the next decision.
    for queue in state.queues.values():
        ranked = [entry[4].queue for entry in sorted(queue.rank.children)]
        _same(queue.path, "order", [entry[4].queue for entry in queue.rank.children], ranked)
        _same(
            queue.path, "waiting children", set(ranked), {child for child in queue.children.values() if child.pending}
        )
    listings = index.nodes.listings()
    _same("nodes", "order", listings, sorted(listings))
    free = {(node.room, node) for node in state.nodes.values() if node.open and not node.holders}
    _same("nodes", "listings", {listing[2:] for listing in listings}, free)
    for node in state.nodes.values():
        held = sum(index.holds.on_node(ask, node) for ask in node.holders if ask.victims is not None)
        taken = node.used + node.occupied.packed + held + index.moving_in(node)
        _same(node, "room", node.room, node.capacity.packed - taken)


def _check_caps(state: State, index: Index) -> None:
    under: dict[Cap, list[Ask]] = {queue.cap: [] for queue in state.queues.values() if queue.cap}
    for ask in state.asks.values():
        for cap in ask.app.caps:
            under.setdefault(cap, []).append(ask)
    for cap, asks in under.items():
        name, claims = f"{cap.code} on {cap.queue.path}", [ask for ask in asks if ask.victims is not None]
        _same(name, "claims", cap.claimed, _total(claims))
        if cap.code == "QUEUE_MAX":
            beneath = [[v for v in (c.victims or {}).values() if cap.queue in v.app.queue.lineage] for c in claims]
            held = sum(state.lanes.positive(c.size.packed - _total(v)) for c, v in zip(claims, beneath, strict=True))
            bound = cap.queue.max.packed
        else:
            subject = "user" if cap.code == "USER_LIMIT" else "group"
            (limit,) = (own for queue, own in asks[0].app.limits() if queue is cap.queue and own.subject == subject)
            held, bound = _total(claims), state.lanes.size(limit.max_resources).packed
        _same(name, "room", cap.room, bound - held - _total(ask for ask in asks if ask.node))
    for queue in state.queues.values():
        if queue.promise:
            claims = [ask for ask in index.holds.claims if queue in ask.app.queue.lineage]
            _same(queue.path, "claims on its guarantee", queue.promise.claimed, _total(claims))
    for count in index.counts.all():
        apps = [app for app in state.apps.values() if count in app.counts]
        if count.key[2] is None:
            counted = sum(
                a.state == "RUNNING" or bool(a.claims or (a.allocated and a.state != "COMPLETING")) for a in apps
            )
        else:
            counted = sum(app.started or bool(app.claims) for app in apps)
        _same(count.key[0].path, "applications", count.value, counted)
