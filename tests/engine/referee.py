"""Judges the engine's decisions from the rules alone.

It reads only what facts say outright (who asked for what, where it runs, each queue's settings) and adds everything up
afresh each time. No cached total and no index of the engine is trusted.
"""

from collections import Counter

from evenhand.engine.state.entities import Node
from evenhand.model import facts
from evenhand.model.quantities import SECOND


def size(ask):
    return ask.size.resource.stored


def total(asks):
    amounts = Counter()
    for ask in asks:
        amounts.update(size(ask))
    return amounts


def is_in(ask, place):
    """On a node (a waiting ask: on the one it has reserved), or beneath a queue."""
    return (ask.node or ask.reserved) is place if isinstance(place, Node) else place in ask.app.queue.lineage


def side(ask, other):
    return [queue for queue in ask.app.queue.lineage if not is_in(other, queue)]


def rank(ask, other):
    value = ask.spec.priority
    for queue in side(ask, other):
        value = queue.policy.priority_offset + (0 if queue.policy.priority_fence else value)
    return value


def on_devices(node, ask):
    """For each type with devices: what the ask needs, the size of a device, and what is left on each."""
    for name, count in node.devices.items():
        unit = node.capacity.resource.stored.get(name, 0) // count
        left = [unit] * count
        for other in node.allocations.values():
            for index in (indices := (other.devices or {}).get(name, ())):
                if index < count:
                    left[index] -= min(size(other)[name] // len(indices), unit)
        if unit and name in size(ask):
            yield size(ask)[name], unit, left


def fits_devices(node, ask):
    needs = on_devices(node, ask)
    return all(max(left) >= amount or left.count(unit) * unit >= amount for amount, unit, left in needs)


def suits(node, ask):
    required, capacity = ask.spec.required_node, node.capacity.resource.stored
    return (
        not (node.lapsed or node.drained or node.quarantined)
        and set(node.taints) <= set(ask.spec.tolerations)
        and all(amount <= unit or not amount % unit for amount, unit, _ in on_devices(node, ask))
        and (node.id == required if required else node.schedulable)
        and all(node.attributes.get(name) in values for name, values in ask.spec.node_selector.items())
        and all(amount <= capacity.get(name, 0) for name, amount in size(ask).items())
    )


class Referee:
    """`seen` counts the kinds of decision that it has judged."""

    def __init__(self, state):
        self.state = state
        self.seen = Counter()

    def watch(self, batch):
        """Applies each fact, after judging it on the state that it was decided on."""
        swaps, claims = {}, set()
        for fact in batch:
            ask = self.state.asks.get(getattr(fact, "allocation_key", None))
            match fact:
                case facts.SwapEnded() if ask.partner:
                    swaps[ask] = ask.partner
                case facts.Unreserved() if ask.victims is not None:
                    claims.add(ask)
                case facts.Allocated(adopted=False) if ask in swaps and swaps[ask].key not in self.state.asks:
                    self.seen["swap"] += 1
                    assert suits(self.state.nodes[fact.node_id], ask)
                case facts.Allocated(adopted=False):
                    self._check_allocation(ask, self.state.nodes[fact.node_id], had_claim=ask in claims)
                case facts.Reserved():
                    self.seen["reservation"] += 1
                    assert suits(self.state.nodes[fact.node_id], ask)
                case facts.SwapBegun():
                    assert ask.app.gang_complete or not ask.app.spec.placeholder_ask
                    assert not Counter(size(ask)) - Counter(size(self.state.asks[fact.placeholder_key]))
                case facts.Claimed():
                    self._check_claim(ask, [self.state.asks[key] for key in fact.victims])
                case facts.ReleaseRequested():
                    assert ask.node and not ask.ending, f"{ask} is asked to end twice"
                    if fact.preemption:
                        self.seen[fact.preemption.rule] += 1
                        assert not ask.spec.required_node or fact.preemption.rule == "DRAIN"
            self.state.apply(fact)

    def check_at_rest(self):
        self._check_totals()
        for ask in self._waiting():
            if self._eligible(ask) and self._within_headroom(ask, ask.victims is not None):
                self._check_cannot_be_served(ask)
            assert not ask.reserved or suits(ask.reserved, ask), f"{ask} keeps a node that does not suit it"

    # Room

    def _waiting(self):
        return [ask for ask in self.state.asks.values() if not ask.node]

    def _running(self, place):
        return [ask for ask in self.state.asks.values() if ask.node and is_in(ask, place)]

    def _leaving(self):
        return {ask for ask in self.state.asks.values() if ask.ending and not ask.partner}

    def _claims(self, but):
        return [ask for ask in self._waiting() if ask.victims is not None and ask is not but]

    def _fits(self, ask, place, gone=frozenset()):
        """On a node, or under one queue's maximum, beside all that is kept there for others."""
        used = total(other for other in self._running(place) if other not in gone)
        is_node = isinstance(place, Node)
        for claim in self._claims(but=ask) if is_node or place.parent else ():
            if is_in(claim, place):
                there = (self._leaving() - gone) & set(claim.victims.values())
                used += Counter(size(claim)) - total(victim for victim in there if is_in(victim, place))
        if is_node:
            used += total(real for real in self._waiting() if real.target is place and real.partner.node is not place)
            used.update(place.occupied.resource.stored)
            most = dict.fromkeys(size(ask), 0) | place.capacity.resource.stored
        elif place.parent:
            most = place.settings.max.stored
        else:
            most = sum((Counter(node.capacity.resource.stored) for node in self.state.nodes.values()), Counter())
        return all(used[name] + amount <= most[name] for name, amount in size(ask).items() if name in most)

    def _within_headroom(self, ask, has_claim):
        queues = ask.app.queue.lineage
        return all(self._fits(ask, queue) for queue in (queues[:-1] if has_claim or ask.spec.required_node else queues))

    # Eligibility

    def _limits(self, app):
        """Each limit on the application, with all the applications that share it."""
        for queue in app.queue.lineage:
            own = {(limit.subject, limit.name): limit for limit in queue.settings.limits}
            beneath = [other for other in self.state.apps.values() if queue in other.queue.lineage]
            if limit := own.get(("user", app.spec.user), own.get(("user", "*"))):
                yield limit, [other for other in beneath if other.spec.user == app.spec.user]
            if limit := own.get(("group", app.group)):
                yield limit, [other for other in beneath if other.group == app.group]

    def _within_limits(self, ask):
        for limit, apps in self._limits(ask.app):
            asks = (other for app in apps for other in app.asks.values())
            used = total(other for other in asks if other is ask or other.node or other.victims is not None)
            if any(used[name] > most for name, most in limit.max_resources.stored.items() if name in size(ask)):
                return False
        return True

    def _held_by_a_count(self, app):
        def claims(other):
            return any(ask.victims is not None for ask in other.asks.values())

        def counted(other):
            holds = other.state != "COMPLETING" and any(ask.node for ask in other.asks.values())
            return other.state == "RUNNING" or holds or claims(other)

        if app.state != "ACCEPTED" or counted(app):
            return False
        for queue in app.queue.lineage:
            beneath = (other for other in self.state.apps.values() if queue in other.queue.lineage)
            if 0 < queue.settings.max_applications <= sum(map(counted, beneath)):
                return True
        return any(
            0 < limit.max_applications <= sum(other.started or claims(other) for other in apps if other is not app)
            for limit, apps in self._limits(app)
        )

    def _kept_for_a_placeholder(self, ask):
        groups = {other.spec.task_group for other in ask.app.asks.values() if other.spec.placeholder}
        return not ask.spec.placeholder and ask.spec.task_group in groups

    def _eligible(self, ask):
        if ask.spec.held or ask.waits_for or self._kept_for_a_placeholder(ask):
            return False
        return not self._held_by_a_count(ask.app) and self._within_limits(ask)

    def _in_time(self, ask, node):
        return node.closes_at is None or (ask.limit and self.state.now + ask.limit <= node.closes_at)

    # Decisions

    def _check_allocation(self, ask, node, had_claim):
        self.seen["allocation"] += 1
        assert suits(node, ask), f"{node} does not suit {ask}"
        assert self._fits(ask, node) and fits_devices(node, ask), f"{ask} overfills {node}"
        assert self._in_time(ask, node), f"{ask} would be evicted from {node}"
        assert not (ask.spec.held or ask.waits_for), f"{ask} was to be passed over"
        assert self._within_headroom(ask, had_claim), f"{ask} passes a maximum"
        assert self._within_limits(ask), f"{ask} passes a limit"
        assert not self._kept_for_a_placeholder(ask), f"{ask} starts without its placeholder"
        assert had_claim or not self._held_by_a_count(ask.app), f"{ask} passes a count of applications"

    def _check_claim(self, ask, victims):
        places = (ask.reserved, *ask.app.queue.lineage[:-1])
        punctual = {other for other in self._leaving() if not other.overdue}

        def runs_without(gone):
            return all(self._fits(ask, place, punctual | gone) for place in places)

        assert ask.rounds < 3
        assert runs_without(set(victims)), f"{ask} cannot run even without {victims}"
        for victim in victims:
            assert victim.app is not ask.app, "law 3"
            assert ask.reserved.devices or not runs_without(set(victims) - {victim}), f"{victim} is taken needlessly"
            assert ask.spec.required_node is None or victim.spec.priority <= ask.spec.priority
        if ask.spec.required_node is None:
            self._check_right_to_preempt(ask, victims)
            for victim in victims:
                self._check_victim(ask, victim, victims)

    def _staying(self, queue, gone=()):
        return total(set(self._running(queue)) - self._leaving() - set(gone))

    def _check_right_to_preempt(self, ask, victims):
        leaf = ask.app.queue
        assert self.state.settings.preemption and ask.spec.allow_preempt_other
        assert self.state.now >= ask.spec.created + leaf.policy.delay
        promising = {name: [queue for queue in leaf.lineage if name in queue.settings.guaranteed] for name in size(ask)}
        assert any(promising.values()), "law 4: nothing that it uses is guaranteed"
        for name, queues in promising.items():
            for queue in [leaf] if leaf in queues else queues:
                coming = total(claim for claim in [ask, *self._claims(but=ask)] if is_in(claim, queue))
                assert (self._staying(queue, victims) + coming)[name] <= queue.settings.guaranteed.stored[name], "law 4"

    def _check_victim(self, ask, victim, victims):
        policy = victim.app.queue.policy
        assert victim.app.queue is not ask.app.queue
        assert policy.preemption != "disabled" and self.state.now >= victim.allocated_at + policy.min_runtime
        assert rank(victim, ask) <= rank(ask, victim), "law 6"
        assert all(queue.policy.preemption != "fence" for queue in side(ask, victim)), "law 7"
        for queue in side(victim, ask):
            promised = {name: least for name, least in queue.settings.guaranteed.stored.items() if name in size(victim)}
            before, after = self._staying(queue), self._staying(queue, victims)
            assert all(after[name] >= least or before[name] < least for name, least in promised.items()), "law 2"
            assert not promised or any(before[name] > promised[name] for name in size(ask) if name in promised), "law 5"

    # At rest

    def _check_totals(self):
        def cached(packed):
            return self.state.lanes.resource(packed).positive().stored

        for place in (*self.state.nodes.values(), *self.state.queues.values()):
            assert cached(place.used) == total(self._running(place))
            assert cached(place.leaving) == total(self._leaving().intersection(self._running(place)))
        for queue in self.state.queues.values():
            assert cached(queue.pending) == total(ask for ask in self._waiting() if is_in(ask, queue))

    def _check_cannot_be_served(self, ask):
        reserved = {other.reserved for other in self._waiting()}
        for node in self.state.nodes.values():
            if suits(node, ask) and (node not in reserved or node is ask.reserved or ask.spec.required_node):
                fits = self._fits(ask, node) and fits_devices(node, ask) and not (node.devices and node.incoming)
                assert not (fits and self._in_time(ask, node)), f"{ask} waits, though it fits {node}"
                may_reserve = ask.spec.required_node or self.state.now >= ask.spec.created + 2 * SECOND
                assert ask.reserved or node.closes_at or not may_reserve, f"{ask} has not reserved {node}"
