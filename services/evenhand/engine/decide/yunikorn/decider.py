"""What each stage tries for the first ask of a turn. A try decides something, or names the obstacle that it met."""

from collections.abc import Iterator
from functools import partial

from evenhand.engine.decide.decision import Decision, Placement, Victim, commit
from evenhand.engine.decide.swaps import try_swap
from evenhand.engine.decide.yunikorn import laws
from evenhand.engine.decide.yunikorn.search import Searches
from evenhand.engine.decide.yunikorn.trial import Plan, Trial
from evenhand.engine.index.yunikorn.checks import check_index
from evenhand.engine.index.yunikorn.groups import Group
from evenhand.engine.index.yunikorn.index import Index
from evenhand.engine.index.yunikorn.order import Attempt
from evenhand.engine.index.yunikorn.turns import ASLEEP, Line, Obstacle, Solo
from evenhand.engine.rules import claims
from evenhand.engine.rules.ages import ROUNDS, stale_at
from evenhand.engine.rules.fit import suits
from evenhand.engine.rules.victims import order_for_required, protection_from_required, take_victims
from evenhand.engine.state.entities import Ask, Node, Queue
from evenhand.engine.transitions import Transitions
from evenhand.model import facts


class YuniKornDecider:
    """Decides by YuniKorn's rules: one ask on one node at a time, in service order."""

    def __init__(self, transitions: Transitions) -> None:
        self.index = Index(transitions.state, transitions.timers, transitions.drop_index)
        self._transitions, self._state, self._searches = transitions, transitions.state, Searches(self.index)
        self._attempts: tuple[Attempt, ...] = (
            self._place, self._reserve, self._preempt_reserved, self._preempt, self._swap, self._place_reserved,
        )  # fmt: skip

    def decide(self) -> bool:
        """Makes the next decision, and says whether there was one."""
        index = self.index
        self.settle()
        if index.holds.suspects and self._drop_reservations():
            return True
        return index.order.serve(index.root.rank, self._attempts)

    def judge(self) -> Iterator[facts.Fact]:
        return self.index.judge()

    def check(self) -> None:
        self.settle()
        check_index(self.index)

    def settle(self) -> None:
        index = self.index
        index.settle()
        if self._searches.in_use:
            self._searches.settle()
        index.changed_nodes.clear()
        index.changed_leaves.clear()

    def _drop_reservations(self) -> bool:
        """Ends those that are of no more use, the last in service order first, while no others come into question."""
        suspects = self.index.holds.suspects
        useless = sorted([ask for ask in suspects if self._useless(ask)], key=self.index.order.position)
        suspects.clear()
        dropped = bool(useless)
        while useless and not suspects:
            if self._useless(ask := useless.pop()):
                self._transitions.unreserve(ask)
                self.settle()
        suspects.update(dict.fromkeys(useless))
        return dropped

    def _useless(self, ask: Ask) -> bool:
        node, group, size = ask.reserved, ask.group, ask.size
        if node is None or group is None:
            return False
        if not suits(node, ask):
            return True
        if ask.victims is not None:
            room = claims.unclaimed_room(node) + node.leaving
            room -= sum([other.size.packed for other in node.holders if other.victims is not None and other is not ask])
            caps = (size.short_in(cap.room_after_claims() + size.packed) & cap.types for cap in group.caps)
            return group.kept or bool(size.short_in(room)) or any(caps)
        if self.index.timers.settled < stale_at(ask):
            return False
        gate = self.index.counts.gates.get(ask.app)
        if group.kept or (gate and not gate.is_open()) or any(cap.lacks(size) for cap in group.caps):
            return True
        return group.required is None and self.index.cluster.lacks(size)

    def _over_quota(self, ask: Ask, group: Group, maxima: bool = True) -> Obstacle | None:
        """What keeps the ask from being eligible or, with `maxima`, from being within its configured maxima."""
        if (gate := self.index.counts.gates.get(ask.app)) and not gate.is_open():
            return self.index.unadmitted(gate)
        test, types = group.size.test, group.size.types
        for cap in group.caps:
            binds = ~(cap.room + test) & types & cap.types and (maxima or cap.code != "QUEUE_MAX")
            if binds and (shortage := cap.shortage(group.size, 0 if ask.victims is None else cap.claims[ask][0])):
                return shortage
        return None

    def _place(self, ask: Ask, line: Line) -> Obstacle | None:
        group = line.group
        if (group.caps or line.entrance) and (obstacle := self._over_quota(ask, group)):
            return obstacle
        if group.required is not None:
            return self._place_required(ask, group.required)
        node = self.index.nodes.first_fit(group.shape)
        if node is None:
            return group.shape
        if shortage := self.index.cluster.shortage(group.size):
            return shortage
        self._transitions.allocate(ask, node)
        return None

    def _place_required(self, ask: Ask, node_id: str) -> Obstacle | None:
        node = self._state.nodes.get(node_id)
        if node is None or not suits(node, ask):
            return ASLEEP
        for holder in _ordinary_holders(node, ask):
            self._transitions.unreserve(holder)
        if ask.size.short_in(node.room):
            self._transitions.reserve(ask, node)
        else:
            self._transitions.allocate(ask, node)
        return None

    def _reserve(self, ask: Ask, line: Line) -> Obstacle | None:
        """No node has room: the same ask's `_place` came first."""
        group, nodes = line.group, self.index.nodes
        if not nodes.count:
            return nodes
        if obstacle := self._over_quota(ask, group) or self.index.cluster.shortage(group.size):
            return obstacle
        node = nodes.best_to_reserve(group.shape)
        if node is None:
            return group.shape.unreservable
        self._transitions.reserve(ask, node)
        return None

    def _place_reserved(self, ask: Ask, solo: Solo) -> Obstacle | None:
        group, node, claim = solo.group, ask.reserved, ask.victims is not None
        if obstacle := self._over_quota(ask, group):
            return obstacle
        if node is None or ask.size.short_in(claims.room(self._state.lanes, node, ask)):
            if group.required is not None:
                return ASLEEP
            if (node := self.index.nodes.first_fit(group.shape)) is None:
                return group.shape
        if not claim and group.required is None and (shortage := self.index.cluster.shortage(group.size)):
            return shortage
        self._transitions.allocate(ask, node)
        return None

    # Gangs

    def _swap(self, ask: Ask, line: Line) -> Obstacle | None:
        group = line.group
        code = try_swap(self._transitions, self.index.placeholders, ask, partial(self._node_for_swap, ask, group))
        if code is None:
            return None
        group.no_swap = code
        self.index.reasons.groups[group] = None
        return group.shape if code == "NO_NODE_FOR_SWAP" and group.required is None else ASLEEP

    def _node_for_swap(self, ask: Ask, group: Group) -> Node | None:
        if group.required is None:
            return self.index.nodes.first_fit(group.shape)
        node = self._state.nodes.get(group.required)
        return node if node and not node.holders and suits(node, ask) and not ask.size.short_in(node.room) else None

    # Preemption

    def _preempt(self, ask: Ask, line: Line) -> Obstacle | None:
        group = line.group
        if obstacle := self._barred(ask, group):
            return obstacle
        trial = Trial(self._searches.stock, ask, group)
        if trial.maxima_are_hopeless():
            conditions = trial.trace
            self._no_preemption(group, "OWN_MAXIMUM" if trial.scope is group.leaf else "NO_VICTIMS")
        elif plan := self._searches.best(trial):
            self._claim(ask, plan, "GUARANTEE")
            return None
        else:
            conditions = laws.Trace()
            self._no_preemption(group, "NO_VICTIMS" if trial.entitled() else "OVER_GUARANTEE")
        self._searches.sleep(line, conditions)
        return ASLEEP

    def _barred(self, ask: Ask, group: Group) -> Obstacle | None:
        """What rules out preemption whoever the victims might be."""
        self._searches.in_use = True
        if obstacle := self._over_quota(ask, group, maxima=False):
            return obstacle
        for queue, types in group.promises:
            if queue.promise and (queue is group.leaf or self._sealed(queue)):
                queue.promise.room = laws.promised_room(queue)
                if shortage := queue.promise.shortage(group.size, ask.size.packed * (ask.victims is not None), types):
                    self._no_preemption(group, "OVER_GUARANTEE")
                    return shortage
        return None

    def _sealed(self, queue: Queue) -> bool:
        """With no guarantee beneath it, its leaves never take from each other, so no victim can open its gate."""
        sealed = self.index.sealed
        if queue not in sealed:
            sealed[queue] = not any(below.guaranteed.types for below in queue.subtree()[1:])
        return sealed[queue]

    def _no_preemption(self, group: Group, code: facts.NoPreemptionCode) -> None:
        if code != group.no_preemption:
            group.no_preemption = code
            self.index.reasons.groups[group] = None

    def _preempt_reserved(self, ask: Ask, solo: Solo) -> Obstacle | None:
        group, node = solo.group, ask.reserved
        if node is None:
            return ASLEEP
        if group.required is not None:
            return self._over_quota(ask, group) or self._preempt_required(ask, node)
        if ask.victims is not None:
            return self._preempt_again(ask, solo, node)
        self._searches.in_use = True
        if ask.size.short_in(self._searches.stock.offer(node, ask).reach):
            return ASLEEP
        if obstacle := self._barred(ask, group):
            return obstacle
        trial = Trial(self._searches.stock, ask, group)
        if plan := trial.examine(node):
            self._claim(ask, self._searches.best(trial, plan) or plan, "GUARANTEE")
            return None
        self._searches.sleep(solo, trial.trace)
        return ASLEEP

    def _preempt_again(self, ask: Ask, solo: Solo, node: Node) -> Obstacle | None:
        """A claim gets a further round if it waits for an overdue release. That is rare, so nothing is remembered."""
        if not node.overdue and not any(cap.queue.overdue for cap in solo.group.caps):
            return ASLEEP
        self._searches.in_use = True
        trial = Trial(self._searches.stock, ask, solo.group)
        if trial.maxima or ask.size.short_in(claims.room(self._state.lanes, node, ask, soon=True)):
            if obstacle := self._barred(ask, solo.group):
                return obstacle
            if plans := [plan for other in self._state.nodes.values() if (plan := trial.examine(other))]:
                self._claim(ask, min(plans), "GUARANTEE")
                return None
        self._searches.sleep(solo, [laws.unchanged(self.index.root)])
        return ASLEEP

    def _preempt_required(self, ask: Ask, node: Node) -> Obstacle | None:
        room = claims.room(self._state.lanes, node, ask, soon=True)
        if ask.rounds >= ROUNDS or (ask.victims is not None and not ask.size.short_in(room)):
            return ASLEEP
        pool = [victim for victim in node.allocations.values() if not protection_from_required(ask, victim)]
        victims = take_victims(ask.size, node, room, sorted(pool, key=order_for_required))
        if victims is None:
            return ASLEEP
        self._claim(ask, Plan(0, node.id, node, victims), "REQUIRED_NODE")
        return None

    def _claim(self, ask: Ask, plan: Plan, rule: facts.PreemptionRule) -> None:
        victims = [Victim(victim, rule, ask) for victim in plan.victims]
        displaced = _ordinary_holders(plan.node, ask)
        commit(self._transitions, Decision(claims=[Placement(ask, plan.node)], victims=victims, displaced=displaced))


def _ordinary_holders(node: Node, ask: Ask) -> list[Ask]:
    """The other asks whose reservation of the node is neither a claim nor for a required node."""
    return [holder for holder in node.holders if holder is not ask and claims.is_ordinary(holder)]
