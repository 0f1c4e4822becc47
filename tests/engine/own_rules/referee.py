"""Judges decisions under Evenhand's own rules. Like the other referee, it adds everything up afresh each time."""

from collections import Counter, defaultdict
from itertools import combinations

from evenhand.model import facts
from evenhand.model.quantities import SECOND
from tests.engine.referee import Referee, is_in, side, size, suits, total


def job_of(ask):
    """The asks that start together, or that are lost together."""
    if ask.gang:
        return list(ask.gang.members.values())
    if ask.spec.placeholder and not ask.node:
        return [other for other in ask.app.asks.values() if other.spec.placeholder and not other.node]
    return [ask]


def units(node):
    return {name: node.capacity.resource.stored[name] // count for name, count in node.devices.items()}


def takes_work(node, ask):
    divides = all(size(ask).get(name, 0) <= unit or not size(ask)[name] % unit for name, unit in units(node).items())
    open_to_it = set(node.taints) <= set(ask.spec.tolerations) and not (node.drained or node.quarantined)
    return suits(node, ask) and divides and open_to_it


def taking(node, ask, devices):
    """By type, and by type and index for devices."""
    amounts = Counter(size(ask))
    for name, indices in (devices or {}).items():
        for index in indices if name in node.devices else ():
            amounts[name, index] = min(size(ask)[name] // len(indices), units(node)[name])
    return amounts


def room(node, gone=()):
    left = Counter(node.capacity.resource.stored)
    left.update({(name, index): unit for name, unit in units(node).items() for index in range(node.devices[name])})
    left.subtract(node.occupied.resource.stored)
    for ask in node.allocations.values():
        if ask not in gone:
            left.subtract(taking(node, ask, ask.devices))
    return left


def ways(node, ask, left):
    """What the ask would take of the room, for each choice of devices."""
    choices = [{}]
    for name, unit in units(node).items():
        if count := -(-size(ask).get(name, 0) // unit):
            each = list(combinations(range(node.devices[name]), count))
            choices = [choice | {name: indices} for choice in choices for indices in each]
    takings = (taking(node, ask, choice) for choice in choices)
    return [taken for taken in takings if all(amount <= left[part] for part, amount in taken.items())]


def can_place(asks, rooms, used=()):
    """Tries every way."""
    if not asks:
        return True
    ask, terms = asks[0], asks[0].gang.spec if asks[0].gang else None
    for node, left in rooms.items():
        if terms and terms.one_per_node and node in used:
            continue
        values = {other.attributes.get(terms.same_attribute) for other in (node, *used)} if terms else ()
        if terms and terms.same_attribute and (len(values) > 1 or None in values):
            continue
        for taken in ways(node, ask, left) if takes_work(node, ask) else ():
            after = left.copy()
            after.subtract(taken)
            if can_place(asks[1:], rooms | {node: after}, (*used, node)):
                return True
    return False


class OwnReferee(Referee):
    def watch(self, batch):
        state, batch = self.state, list(batch)
        swaps, claimed, started, judged = {}, set(), defaultdict(set), set()
        for at, fact in enumerate(batch):
            ask = state.asks.get(getattr(fact, "allocation_key", None))
            match fact:
                case facts.SwapEnded() if ask.partner:
                    swaps[ask] = ask.partner
                case facts.Unreserved():
                    claimed.add(ask)
                case facts.Allocated(adopted=False) if ask in swaps and swaps[ask].key not in state.asks:
                    self.seen["swap"] += 1
                case facts.Allocated(adopted=False):
                    self._check_start(ask, state.nodes[fact.node_id], fact.devices, ask in claimed)
                    started[ask.gang].add(ask)
                case facts.Reserved() if ask not in judged:
                    judged.update(job_of(ask))
                    self._check_preemption(ask, batch[at:])
                case facts.ReleaseRequested():
                    assert ask.node and not ask.ending, f"{ask} is asked to end twice"
                    self.seen[fact.preemption.rule if fact.preemption else fact.cause] += 1
                case facts.Planned():
                    self.seen["plan"] += 1
            state.apply(fact)
        for gang, members in started.items():
            assert gang is None or len(members) == gang.spec.size, f"{gang} starts in part"
            self.seen["gang"] += gang is not None

    def _check_start(self, ask, node, devices, had_claim):
        self.seen["allocation"] += 1
        assert takes_work(node, ask), f"{node} does not suit {ask}"
        assert not ask.spec.held and not ask.waits_for
        assert node.closes_at is None or (ask.limit and self.state.now + ask.limit <= node.closes_at)
        assert taking(node, ask, devices) in ways(node, ask, room(node)), f"{ask} overfills {node}"
        assert self.within_maxima([ask]), f"{ask} passes a maximum"
        assert had_claim or self._within_limits(ask), f"{ask} passes a limit"
        assert not self._kept_for_a_placeholder(ask), f"{ask} starts without its placeholder"
        assert had_claim or not self._held_by_a_count(ask.app), f"{ask} passes a count of applications"

    def within_maxima(self, job, gone=(), coming=()):
        for queue in job[0].app.queue.lineage:
            used = total([*job, *(ask for ask in {*self._running(queue), *coming} - set(gone) if is_in(ask, queue))])
            if any(used[name] > most for name, most in queue.settings.max.stored.items() if name in total(job)):
                return False
        return True

    def _job_within_limits(self, job):
        for limit, apps in self._limits(job[0].app):
            asks = (ask for app in apps for ask in app.asks.values())
            used = total(ask for ask in asks if ask in job or ask.node or ask.reserved)
            if any(used[name] > most for name, most in limit.max_resources.stored.items() if name in total(job)):
                return False
        return True

    # Preemption

    def _is_calm(self):
        """Nothing holds room that it does not use yet, so room is simple to count."""
        asks = self.state.asks.values()
        return not any(ask.reserved or ask.partner or (ask.ending and ask.ending.moves_to) for ask in asks)

    def _runs_without(self, job, victims, avoiding=()):
        gone = {ask for ask in self._leaving() if not ask.overdue} | set(victims)
        nodes = [node for node in self.state.nodes.values() if node.closes_at is None and node.id not in avoiding]
        rooms = {node: room(node, gone) for node in nodes}
        return self.within_maxima(job, gone) and can_place(job, rooms)

    def _is_kept_from(self, job):
        """Its room is there, but only on nodes that standing plans of its own leaf keep, for no lower priority."""
        priority = max(ask.spec.priority for ask in job)
        kept = {
            name
            for holder, plan in self.state.plans.items()
            if holder not in job and holder.app.queue is job[0].app.queue
            if plan.since < self.state.now and holder.spec.priority >= priority
            for name in plan.nodes
        }
        return self._runs_without(job, ()) and not self._runs_without(job, (), avoiding=kept)

    def _check_preemption(self, first, rest):
        claim = next(fact for fact in rest if type(fact) is facts.Claimed)
        job, victims = job_of(first), [self.state.asks[key] for key in claim.victims]
        if not victims:
            return
        requests = (
            fact for fact in rest if type(fact) is facts.ReleaseRequested and fact.allocation_key in claim.victims
        )
        rules = {fact.allocation_key: fact.preemption.rule for fact in reversed(list(requests))}
        leaf = first.app.queue
        # A plan is journalled at the end of the batch in which it is made.
        other_plans = self.state.plans.keys() - set(job) or any(type(fact) is facts.Planned for fact in rest)
        assert first.rounds < 3 and self._job_within_limits(job)
        if first.spec.required_node is None:
            assert self.state.settings.preemption and first.spec.allow_preempt_other
            assert self.state.now >= min(ask.spec.created for ask in job) + leaf.policy.delay
        assert self._runs_without(job, victims), f"{job} cannot run even without {victims}"
        kept = self._is_kept_from(job)
        for victim in victims:
            whole = [ask for ask in job_of(victim) if ask.node and not ask.ending]
            assert set(whole) <= set(victims), f"{victim.gang} is preempted in part"
            assert self.state.now > victim.allocated_at and not victim.spec.required_node
            self._check_rule(job, victim, rules[victim.key], victims)
            # Under an optional rule a job may not use the room that a plan keeps, so that needs more victims.
            if self._is_calm() and not kept and (set(rules.values()) == {"GUARANTEE"} or not other_plans):
                self.seen["needed"] += 1
                moved = [other for other in victims if rules[other.key] == "RELOCATION"]
                rest_of_them = set(victims) - set(whole)
                needless = self._runs_without(job, rest_of_them) and self.within_maxima(job, rest_of_them - set(moved))
                assert not needless or len({id(size(ask)) for ask in job}) > 1, f"{victim} could have been spared"

    def _check_rule(self, job, victim, rule, victims):
        ask, own, theirs = job[0], job[0].app.queue, victim.app.queue
        priority = max(member.spec.priority for member in job)  # Placeholders may differ in it.
        if rule == "REQUIRED_NODE":
            assert victim.app is not ask.app and victim.spec.priority <= priority
            return
        assert self._is_exposed(ask, victim)
        if rule == "GUARANTEE":
            assert theirs is not own and self._is_entitled(job, victims)
            for_each_type = ([q for q in side(victim, ask) if name in q.settings.guaranteed] for name in size(victim))
            assert (
                any(
                    all(self._staying(queue)[name] > queue.settings.guaranteed.stored[name] for queue in queues)
                    for name, queues in zip(size(victim), for_each_type, strict=True)
                )
                or len(job_of(victim)) > 1
            ), f"{victim} has borrowed nothing"
        elif rule == "WITHIN_QUEUE":
            assert own.policy.within_queue and theirs is own and victim.spec.priority < priority
        elif rule == "FAIR_SHARE":
            assert own.policy.fair_share and theirs is not own
        else:
            assert rule == "RELOCATION" and own.policy.relocate and victim.spec.attempt <= victim.spec.requeue

    def _is_exposed(self, ask, victim):
        policy = victim.app.queue.policy
        of_age = self.state.now >= victim.allocated_at + max(policy.min_runtime, SECOND // 100)
        fenced = any(queue.policy.preemption == "fence" for queue in side(ask, victim))
        return of_age and not fenced and policy.preemption != "disabled" and not victim.spec.required_node

    def _is_entitled(self, job, victims=()):
        leaf, wanted = job[0].app.queue, total(job)
        promising = {name: [queue for queue in leaf.lineage if name in queue.settings.guaranteed] for name in wanted}
        for name, queues in promising.items():
            for queue in [leaf] if leaf in queues else queues:
                coming = total(ask for ask in {*job, *self._claims(but=None)} if is_in(ask, queue))
                if (self._staying(queue, victims) + coming)[name] > queue.settings.guaranteed.stored[name]:
                    return False
        return any(promising.values())

    # At rest

    def check_at_rest(self):
        self._check_totals()
        if not self._is_calm():
            return
        rooms = {node: room(node) for node in self.state.nodes.values() if node.closes_at is None}
        for job in {tuple(job_of(ask)) for ask in self._waiting() if not ask.spec.placeholder}:
            first = job[0]
            if any(ask.node for ask in job) or first.passed_over or not self._eligible(first):
                continue
            if not self._job_within_limits(job):
                continue
            if not self.state.plans and self.within_maxima(job):
                assert not can_place(job, rooms), f"{job} waits, though it fits and no plan is in its way"
            if len(job) == 1:
                self._check_gets_its_guarantee(first)

    def _check_gets_its_guarantee(self, ask):
        """Looks for the plainest lawful victims: on one node, from queues that would keep their guarantees."""
        state, leaf = self.state, ask.app.queue
        may_preempt = state.settings.preemption and ask.spec.allow_preempt_other and ask.rounds < 3
        if not may_preempt or state.now < ask.spec.created + leaf.policy.delay or ask.spec.required_node:
            return
        if not (set(size(ask)) <= set(leaf.settings.guaranteed) and self._is_entitled([ask])):
            return
        self.seen["entitled"] += 1
        # The plan of an ask with a required node yields to a guarantee as little as one of the ask's own leaf does.
        own_plans = [
            other for other in state.plans.keys() - {ask} if other.app.queue is leaf or other.spec.required_node
        ]
        waits_for_own_plan = own_plans and self._runs_without([ask], [])
        planned = [job_of(other) for other in own_plans if waits_for_own_plan]
        if not all(self.within_maxima([ask], coming=job) and self._job_within_limits([ask, *job]) for job in planned):
            return  # The plan keeps its leaf's quota, which no victim elsewhere would free.
        counted = any(queue.settings.max_applications for queue in leaf.lineage) or any(
            limit.max_applications for limit, _ in self._limits(ask.app)
        )
        if counted and ask.app.state == "ACCEPTED" and any(job[0].app is not ask.app for job in planned):
            return  # It may keep the last place among the applications, too.
        for node in state.nodes.values():
            victims = []
            for victim in node.allocations.values():
                if victim.ending or victim.app.queue is leaf or victim in victims or not self._is_exposed(ask, victim):
                    continue
                whole = [other for other in job_of(victim) if other.node and not other.ending]
                left = [(queue, self._staying(queue, victims + whole)) for queue in side(victim, ask)]
                if all(used[name] >= least for q, used in left for name, least in q.settings.guaranteed.stored.items()):
                    victims += whole
            enough_alone = not Counter(size(ask)) - total(victim for victim in victims if victim.node is node)
            if waits_for_own_plan and not (enough_alone and takes_work(node, ask) and not node.devices):
                continue
            assert not self._runs_without([ask], victims), f"{ask} is entitled, and could take {victims}"
