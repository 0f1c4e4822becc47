"""Recounts everything that the state, the timers and the decider keep up to date. Tests call it after every step."""

from collections import Counter
from collections.abc import Iterable

from evenhand.engine.engine import Engine
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.state.errors import BrokenInvariant, check_same
from evenhand.engine.state.fold import State
from evenhand.engine.state.holdings import Holdings


def check_invariants(engine: Engine) -> None:
    """Raises `BrokenInvariant` at the first difference. The engine must have finished a step."""
    state = engine.state
    _check_totals(state)
    _check_holdings(state)
    _check_links(state)
    _check_jobs(state)
    engine.transitions.timers.check()
    engine.decider.check()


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
        check_same(name, "used", place.used, _total(ask for ask in asks if ask.node))
        check_same(name, "leaving", place.leaving, _total(leaving))
        check_same(name, "overdue", place.overdue, _total(ask for ask in leaving if ask.overdue))
        if isinstance(place, Queue):
            check_same(name, "pending", place.pending, _total(ask for ask in asks if not ask.node))
        else:
            check_same(name, "allocations", set(place.allocations.values()), set(asks))
            on_devices = sum(place.layout.on_devices(ask.size, ask.devices) for ask in asks if ask.devices)
            check_same(name, "what is taken of its devices", place.on_devices, on_devices)
    check_same("root", "capacity", state.capacity, sum(node.capacity.packed for node in state.nodes.values()))
    timed = {queue for queue in state.queues.values() if queue.quota_due is not None}
    check_same("root", "quota timers", set(state.quota_timed), timed)
    check_same("root", "waiting asks", state.waiting_count, sum(not ask.node for ask in state.asks.values()))
    check_same(
        "root", "asks", set(state.asks.values()), {ask for app in state.apps.values() for ask in app.asks.values()}
    )
    for app in state.apps.values():
        running = [ask for ask in app.asks.values() if ask.node]
        check_same(app, "allocations", app.allocated, len(running))
        check_same(app, "placeholders", app.placeholders_allocated, sum(ask.spec.placeholder for ask in running))
        ready = [ask for ask in running if ask.spec.placeholder and not ask.ending]
        check_same(app, "ready placeholders", app.placeholders_ready, _total(ready))
        check_same(app, "usage", app.real_used, _total(ask for ask in running if not ask.spec.placeholder))
        check_same(app, "claims", app.claims, sum(ask.victims is not None for ask in app.asks.values()))


def _check_holdings(state: State) -> None:
    recounted = Holdings()
    for app in state.apps.values():
        holding = recounted.add_app(app.spec.user, app.queue)
        holding.asks += len(app.asks)
        holding.asked += _total(app.asks.values())
    check_same("users", "holdings", state.holdings.by_user, recounted.by_user)
    makers = [user for path, user in state.holdings.queue_makers.items() if path in state.queues]
    check_same("users", "queues made", state.holdings.queues_made, Counter(makers))


def _check_links(state: State) -> None:
    asks, nodes = state.asks.values(), state.nodes.values()
    reservations = {(ask, node) for node in nodes for ask in node.holders}
    check_same("nodes", "holders", reservations, {(ask, ask.reserved) for ask in asks if ask.reserved})
    swaps = {(ask, node) for node in nodes for ask in node.incoming}
    check_same("nodes", "swaps", swaps, {(ask, ask.target) for ask in asks if ask.target})
    victims = {(ask, victim) for ask in asks for victim in (ask.victims or {}).values()}
    check_same("claims", "victims", victims, {(ask.claimant, ask) for ask in asks if ask.claimant})
    for node in () if state.settings.own_rules else nodes:
        others = [ask for ask in node.holders if ask.spec.required_node is None]
        if len(others) > 1 or (others and others[0].victims is None and len(node.holders) > 1):
            raise BrokenInvariant(f"{node} is reserved by {node.holders}, which cannot share it")


def _check_jobs(state: State) -> None:
    asks = state.asks.values()
    dependencies = {(key, ask) for key, waiting in state.dependents.items() for ask in waiting}
    check_same("jobs", "dependencies", dependencies, {(key, ask) for ask in asks for key in ask.waits_for})
    if gone := state.dependents.keys() - state.asks.keys() - state.gangs.keys():
        raise BrokenInvariant(f"jobs wait after {sorted(gone)}, which have ended")
    if wrong := [ask for ask in state.plans if ask.node or ask.reserved or not state.is_live(ask)]:
        raise BrokenInvariant(f"{wrong} have plans, but do not wait")
    gangs = state.gangs.values()
    members = {(gang, ask) for gang in gangs for ask in gang.members.values()}
    check_same("gangs", "members", members, {(ask.gang, ask) for ask in asks if ask.gang})
    check_same("gangs", "keys", state.gang_of, {key: gang for gang in gangs for key in (*gang.members, *gang.finished)})
    for gang in gangs:
        running = [ask for ask in gang.members.values() if ask.node]
        check_same(gang, "running members", gang.running, len(running))
        check_same(gang, "its size", gang.spec.size, len(gang.members) + len(gang.finished))
        if len(running) < len(gang.members) and not all(ask.ending for ask in running):
            raise BrokenInvariant(f"{gang} runs in part")
        if not running and gang.finished:
            raise BrokenInvariant(f"{gang} waits without {sorted(gang.finished)}")
