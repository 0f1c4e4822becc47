"""All that Evenhand's own rules derive from the state in order to decide quickly. None of it is stored.

It hears of each fact here. Cheap totals are updated at once; the rest is noted, and `settle` works through the notes
before the next decision.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final, TypeAlias

from msgspec.structs import replace

from evenhand.engine.index.admission import AppCounts
from evenhand.engine.index.evenhand.accounts import Accounts
from evenhand.engine.index.evenhand.coverage import Coverage
from evenhand.engine.index.evenhand.exposure import Exposure
from evenhand.engine.index.evenhand.guesses import RunTimes
from evenhand.engine.index.evenhand.hosts import Host, Hosts, demand_key, is_leaving
from evenhand.engine.index.evenhand.intake import Intake
from evenhand.engine.index.evenhand.node_order import ByLoad, NodeOrder
from evenhand.engine.index.evenhand.openings import Openings
from evenhand.engine.index.evenhand.pacing import BorderlinePacing, Pacing
from evenhand.engine.index.evenhand.packing import Packing
from evenhand.engine.index.evenhand.plans import Plans
from evenhand.engine.index.evenhand.quotas import Quotas
from evenhand.engine.index.evenhand.reach import Reach
from evenhand.engine.index.evenhand.reasons import Reasons
from evenhand.engine.index.evenhand.running import Running
from evenhand.engine.index.evenhand.waiting import Waiting, kind_of
from evenhand.engine.index.evenhand.witnesses import Witnesses
from evenhand.engine.index.labels import Labels
from evenhand.engine.rules import lifecycle
from evenhand.engine.rules.jobs import whole_job
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.state.tables import Listener
from evenhand.engine.timers import Timers
from evenhand.model import facts
from evenhand.model.commands import AskSpec

_OfAsk: TypeAlias = (
    facts.AskAdded | facts.AskResized | facts.AskUpdated | facts.DependencyMet | facts.Allocated | facts.Reserved
    | facts.Unreserved | facts.ReleaseRequested | facts.ReleaseOverdue | facts.AskEnded
)  # fmt: skip
_OfNode: TypeAlias = facts.NodeChanged | facts.NodeDrained | facts.NodeHealthChanged

_FILED_AT_ONCE: Final = 500
_FILING: Final = 15  # The work of filing one ask.


class Index:
    def __init__(self, state: State, timers: Timers, drop: Callable[[], None]) -> None:
        self.state, self.timers, self._drop = state, timers, drop
        self.hosts = Hosts()
        self.node_order: NodeOrder = (
            Packing(self.hosts, state) if state.settings.packing else ByLoad(self.hosts, state.settings)
        )
        self.quotas = Quotas(state.lanes)
        self.running = Running(state)
        self.run_times = RunTimes(state)
        self.counts = AppCounts(state)
        self.waiting = Waiting(state, timers, self.hosts, self.quotas, self.run_times)
        self.plans = Plans(state, self.hosts, self.waiting)
        self.coverage = Coverage(self.hosts, self.waiting, self.plans)
        self.openings = Openings(self.hosts, self.waiting, self.plans)
        self.intake = Intake(state, self.waiting, self.plans, self.counts)
        self.accounts = Accounts(state)
        self.reasons = Reasons(self.hosts, self.waiting)
        self.reach = Reach(state, self.hosts, self.running, self.waiting)
        self.witnesses = Witnesses(self.hosts, self.waiting, self.plans)
        self.pacing = Pacing(timers, self.waiting)
        self.borderline_pacing = BorderlinePacing(timers, self.waiting)
        self.work = 0  # See `Decider.work`.
        self.starts = 0  # The allocations so far.
        self.claims_short_of_quota: dict[Ask, None] = {}
        self.exposure: Exposure | None = None  # The first search by an optional rule makes it.
        self._labels = Labels(state)
        self._changed_hosts: dict[Host, None] = {}
        self._freed = 0  # The hosts on which work has ended, or will end sooner than was thought.
        self._changed_leaves: dict[Queue, None] = {}
        self._eased_leaves: dict[Queue, None] = {}
        self._redefined = False
        self._unpaired: Ask  # The placeholder of the swap that is ending.
        self.before, self.after = self._listeners()
        self._build()

    def _listeners(self) -> tuple[dict[type, Listener], dict[type, Listener | None]]:
        of_ask = (
            facts.AskResized, facts.AskUpdated, facts.DependencyMet, facts.Reserved, facts.Unreserved,
            facts.ReleaseRequested, facts.ReleaseOverdue,
        )  # fmt: skip
        of_node = (facts.NodeChanged, facts.NodeDrained, facts.NodeHealthChanged)
        unheard = (
            facts.Configured, facts.QuotaTimerSet, facts.QuotaEnforced, facts.AppSubmitted, facts.AppRejected,
            facts.AppCharged, facts.AppHeld, facts.AppClosing, facts.AppRemovalRequested, facts.AppExpired,
            facts.GangTimerSet, facts.AskNoticed, facts.GroupWaits, facts.Answered, facts.GangAdded, facts.GangEnded,
            facts.Planned, facts.PlanEnded, facts.PastUsage, facts.Restored,
        )  # fmt: skip
        only_before: dict[type, Listener] = {
            facts.QueueRemoved: self._before_queue_removed,
            facts.NodeRemoved: self._before_node_removed,
            facts.AppStateChanged: self._before_app_state_changed,
            facts.AppRemoved: self._before_app_removed,
            facts.AskEnded: self._before_ask_ended,
        }
        before: dict[type, Listener] = {
            **only_before,
            **dict.fromkeys(of_ask, self._before_ask_changed),
            **dict.fromkeys(of_node, self._before_node_changed),
            facts.QueueChanged: self._before_queue_changed,
            facts.Allocated: self._before_allocated,
            facts.SwapBegun: self._before_swap_begun,
            facts.SwapEnded: self._before_swap_ended,
        }
        after: dict[type, Listener | None] = {
            **dict.fromkeys([*unheard, *only_before]),
            **dict.fromkeys(of_ask, self._ask_changed),
            **dict.fromkeys(of_node, self._node_changed),
            facts.QueueAdded: self._queue_added,
            facts.QueueChanged: self._queue_changed,
            facts.NodeRegistered: self._node_registered,
            facts.GangCompleted: self._gang_completed,
            facts.AskAdded: self._ask_added,
            facts.Allocated: self._allocated,
            facts.Claimed: lambda fact: self.counts.touch(self.state.asks[fact.allocation_key].app),
            facts.SwapBegun: self._swap_begun,
            facts.SwapEnded: self._swap_ended,
        }
        return before, after

    def _build(self) -> None:
        """Most waiting asks are only noted, so that a long backlog does not hold up the batch."""
        state = self.state
        for node in state.nodes.values():
            self._changed_hosts[self.hosts.add(node)] = None
        self._redefined = True
        for ask in state.asks.values():
            self._enter(ask)
        self.settle(most=0)
        for first, fact in state.plans.items():
            self.intake.file_now(first)
            self.plans.unjournalled[first] = None
            if (job := self.waiting.job_of.get(first)) and job.first is first:
                self.plans.load(job, fact)

    def exposed(self) -> Exposure:
        self.exposure = self.exposure or Exposure(self.state, self.hosts)
        return self.exposure

    def group_id(self, app: App, size: Size, spec: AskSpec) -> int:
        kind = kind_of(app, demand_key(size, spec), spec)
        if spec.task_group:
            kind += app, spec.task_group, spec.placeholder
        return self._labels.label(kind, spec.allocation_key)

    def judge(self, most: int | None) -> Iterator[facts.Fact]:
        if self.counts.unjudged:
            yield from self.counts.judge()
        yield from islice(self.reasons.judge(), most)
        if self.plans.unjournalled:
            yield from self.plans.judge()
        yield from self.accounts.judge()

    # Queues, nodes and applications

    def _queue_added(self, fact: facts.QueueAdded) -> None:
        queue = self.state.queues[fact.path]
        self.plans.queue_added(queue)
        self.accounts.queue_added(queue)
        if queue.guaranteed.types:
            self.reach.guarantee_added(queue)
            self.waiting.guarantee_added()

    def _before_queue_changed(self, fact: facts.QueueChanged) -> None:
        """A submission's tags have changed a dynamic leaf. New amounts in the same types are followed in place."""
        queue, new, lanes = self.state.queues[fact.path], fact.settings, self.state.lanes
        types = [lanes.size(bound).types for bound in (new.max, new.guaranteed)]
        alike = queue.dynamic and replace(queue.settings, max=new.max, guaranteed=new.guaranteed) == new
        if not alike or types != [queue.max.types, queue.guaranteed.types]:
            self._drop()

    def _queue_changed(self, fact: facts.QueueChanged) -> None:
        leaf, waiting = self.state.queues[fact.path], self.waiting
        if quota := self.quotas.rebound(leaf):
            waiting.rebound(quota)
        waiting.order.rebound(leaf)
        waiting.no_victims = waiting.revived = waiting.no_options = waiting.unlucky = 0
        self.running.repriced[leaf] = None
        self._changed_leaves[leaf] = self._eased_leaves[leaf] = None
        self._claims_may_be_ready([ask for ask in self.intake.claim_of if ask.app.queue is leaf])
        self.intake.timers_due.update((app, None) for app in self.intake.waiting_placeholders if app.queue is leaf)
        for plan in self.plans.by_leaf.get(leaf, ()):
            plan.candidates, self.plans.stale[plan] = 0, None

    def _before_queue_removed(self, fact: facts.QueueRemoved) -> None:
        queue = self.state.queues[fact.path]
        self.settle(most=0)
        self.waiting.order.lines.pop(queue, None)
        self._changed_leaves.pop(queue, None)
        self.running.forget_queue(queue)
        self.reach.forget_queue(queue)

    def _node_registered(self, fact: facts.NodeRegistered) -> None:
        self._changed_hosts[self.hosts.add(self.state.nodes[fact.node_id])] = None
        self._redefined = True

    def _before_node_changed(self, fact: _OfNode) -> None:
        if node := self.state.nodes.get(fact.node_id):
            self.hosts.leave(self.hosts.of[node])
            self.witnesses.forget(self.hosts.of[node])

    def _node_changed(self, fact: _OfNode) -> None:
        if node := self.state.nodes.get(fact.node_id):
            host = self.hosts.of[node]
            self.hosts.enter(host)
            self._changed_hosts[host], self._redefined = None, True

    def _before_node_removed(self, fact: facts.NodeRemoved) -> None:
        host = self.hosts.remove(self.state.nodes[fact.node_id])
        self._changed_hosts.pop(host, None)
        self.plans.forget_host(host)
        self.openings.forget(host)
        self.reach.forget(host)
        self.witnesses.forget(host)
        self.node_order.remove(host)
        self.running.forget_host(host)
        self.timers.wake(None, self.touch, host)
        self._freed &= ~host.bit
        self._redefined = True

    def _before_app_state_changed(self, fact: facts.AppStateChanged) -> None:
        if fact.state in lifecycle.ENDED:
            self._before_app_removed(fact)
        else:
            self.counts.touch(self.state.apps[fact.application_id])

    def _before_app_removed(self, fact: facts.AppRemoved | facts.AppStateChanged) -> None:
        app = self.state.apps[fact.application_id]
        self.counts.detach(app)
        self.quotas.forget(app)

    def _gang_completed(self, fact: facts.GangCompleted) -> None:
        self.intake.withdraw_placeholders(self.state.apps[fact.application_id])

    # Asks. Each leaves the index before a fact changes it, and enters it again after.

    def _ask_added(self, fact: facts.AskAdded) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.app.state != "RUNNING":  # A running application is counted already.
            if ask.app.state == "NEW":
                self.counts.attach(ask.app)
            self.counts.touch(ask.app)
        self.node_order.note(ask)
        if fact.placeholder:
            self.intake.placeholders.add(ask)
            self.intake.placeholder_changed(ask)
        self.intake.submit(ask)

    def _before_ask_changed(self, fact: _OfAsk) -> None:
        self._leave(self.state.asks[fact.allocation_key])

    def _ask_changed(self, fact: _OfAsk) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self.intake.placeholders.add(ask)
        self._enter(ask)

    def _before_allocated(self, fact: facts.Allocated) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.task_group is None and not ask.gang and (job := self.waiting.job_of.get(ask)):  # That is most.
            if self.plans.by_ask:
                self.plans.park(job)
            self.waiting.remove(job)
        else:
            self._leave(ask)

    def _allocated(self, fact: facts.Allocated) -> None:
        ask = self.state.asks[fact.allocation_key]
        self.starts += 1
        if ask.spec.placeholder:
            self.intake.placeholders.add(ask)
            self.intake.placeholder_changed(ask)
        self._count(ask, 1)
        if ask.app.state != "RUNNING" or ask.app.allocated == 1:  # Otherwise it is counted already.
            self.counts.touch(ask.app)

    def _before_ask_ended(self, fact: facts.AskEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        self._leave(ask)
        if ask.node and not ask.spec.rank and fact.cause == "RELEASED" and not (ask.ending or fact.exit_code):
            self.run_times.note(ask.app.spec.user, self.state.now - ask.allocated_at)

    def _before_swap_begun(self, fact: facts.SwapBegun) -> None:
        self._leave(self.state.asks[fact.allocation_key])
        self._count(self.state.asks[fact.placeholder_key], -1)

    def _swap_begun(self, fact: facts.SwapBegun) -> None:
        self._count(self.state.asks[fact.placeholder_key], 1)
        self._changed_hosts[self.hosts.of[self.state.nodes[fact.node_id]]] = None

    def _before_swap_ended(self, fact: facts.SwapEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.partner and ask.target:
            self._unpaired = ask.partner
            self._count(ask.partner, -1)
            self.touch(self.hosts.of[ask.target])

    def _swap_ended(self, fact: facts.SwapEnded) -> None:
        self._count(self._unpaired, 1)
        self._enter(self.state.asks[fact.allocation_key])

    def _leave(self, ask: Ask) -> None:
        if ask.spec.placeholder:
            self.intake.placeholders.remove(ask)
            self.intake.placeholder_changed(ask)
        if ask.node:
            self._count(ask, -1)
        else:
            self.intake.withdraw(ask)
            if ask.reserved:
                self._count_claim(ask, self.hosts.of[ask.reserved], -1)
        self.counts.touch(ask.app)

    def _enter(self, ask: Ask) -> None:
        if ask.spec.placeholder:
            self.intake.placeholder_changed(ask)
        if ask.node:
            self._count(ask, 1)
        elif ask.partner is None:
            self.intake.submit(ask)
            if ask.reserved:
                self._count_claim(ask, self.hosts.of[ask.reserved], 1)
        self.counts.touch(ask.app)

    def _count(self, allocation: Ask, sign: int) -> None:
        assert allocation.node is not None
        app, host, ending = allocation.app, self.hosts.of[allocation.node], allocation.ending
        leaf, order, change = app.queue, self.waiting.order, sign * allocation.size.packed
        self.quotas.use(app, change)
        if ending and is_leaving(allocation):
            self.quotas.count(app, leaving=change)
        self._changed_hosts[host] = self._changed_leaves[leaf] = order.moved[leaf] = None
        if leaf.policy.fair:
            order.usage_changed(app)
        if self.accounts.wanted:
            self.accounts.count(app, change)
        if self.exposure:
            self.exposure.count(allocation, sign)
        if sign > 0:
            self.running.add(allocation)
        else:
            self.running.remove(allocation)
            self._freed |= host.bit
            self._eased_leaves[leaf] = None
        if ending and ending.moves_to is not None:
            self._count_move(allocation, ending.moves_to, sign)

    def _count_claim(self, ask: Ask, host: Host, sign: int) -> None:
        self.quotas.count(ask.app, claimed=sign * ask.size.packed)
        self._changed_hosts[host] = None
        if sign < 0:
            self._freed |= host.bit
            self._eased_leaves[ask.app.queue] = None

    def _count_move(self, allocation: Ask, node_id: str, sign: int) -> None:
        """While it leaves, its next attempt's room is held as if by a claim."""
        self.quotas.count(allocation.app, claimed=sign * allocation.size.packed)
        if node := self.state.nodes.get(node_id):
            host = self.hosts.of[node]
            host.arriving.pop(allocation, None)
            if sign > 0:
                host.arriving[allocation] = None
            self.touch(host)

    def touch(self, host: Host) -> None:
        """The host may have more to give, in room or in victims."""
        self._changed_hosts[host] = None
        self._freed |= host.bit

    def touch_at(self, time: int, allocation: Ask) -> None:
        """The allocation can be a victim from then on. An earlier wake-up for its host leads to this call again."""
        for ask in whole_job(allocation):
            if ask.node:
                host = self.hosts.of[ask.node]
                self.timers.wake(min(time, self.timers.wake_time(self.touch, host) or time), self.touch, host)

    # Settling

    def settle(self, most: int = _FILED_AT_ONCE) -> bool:
        """Brings order and room up to date, and wakes whatever the changes may have helped.

        It files about `most` waiting asks, and says whether that was all of them.
        """
        waiting, plans = self.waiting, self.plans
        redefined = self._update_pools() if self._redefined else 0
        if self.counts.unsettled:
            self._settle_counts()
        if self.intake.unfiled or self.intake.touched_groups:
            self.work += _FILING * self.intake.settle(most)
            if not self.intake.unfiled:
                plans.parked.clear()
        if self.quotas.eased:
            self._settle_quotas()
        grown = self._settle_hosts() | redefined if self._changed_hosts else 0
        if self._changed_leaves and (waiting.preempting or waiting.no_victims or waiting.revived):
            self.note_surpluses()
        unbound = self._ease_guarantees() if self._eased_leaves else 0
        if waiting.order.moved or self._redefined or waiting.by_usage:
            self._redefined = False
            waiting.order.settle()
        if plans.by_ask and (waiting.stirred or unbound):
            self.openings.widen(plans.kept, plans.find_challengers() | unbound)
        if plans.opened or grown or unbound:
            grown, plans.opened = grown | plans.opened, 0
            self._note_change(grown)
            self.openings.widen(grown)
            if self.intake.swaps_stuck:
                self.intake.swaps_due.update(self.intake.swaps_stuck)
                self.intake.swaps_stuck.clear()
        return not self.intake.unfiled

    def _note_change(self, hosts: int) -> None:
        waiting = self.waiting
        if waiting.near_miss:
            if waiting.kept_out:
                waiting.kept_out &= waiting.no_victims & ~waiting.catalogue.suited_by(hosts)
            waiting.no_victims &= ~waiting.near_miss | waiting.kept_out
            waiting.near_miss &= waiting.kept_out
        if waiting.no_options:
            self.pacing.note_change()
        if waiting.unlucky:
            self.borderline_pacing.note_change()

    def _update_pools(self) -> int:
        """Returns the hosts that are new or redefined."""
        redefined = self.hosts.update_pools()
        self.waiting.update_pools(redefined)
        self.reach.reprice_all()
        self.intake.timers_due.update(dict.fromkeys(self.intake.waiting_placeholders))
        self.plans.update_pools(redefined)
        return self.hosts.present(redefined)

    def _settle_counts(self) -> None:
        admissions = self.counts.settle()
        for app in admissions.apps:
            for ask in app.asks.values():
                if ask in self.waiting.job_of:
                    self.intake.refile(ask)
        for gate in admissions.gates:
            self.waiting.gate_changed(gate)

    def _settle_quotas(self) -> None:
        for quota in self.quotas.eased:
            self.waiting.ease(quota)
            if quota.told:
                self.reasons.eased[quota] = None
            for plan in self.plans.on_quota.get(quota, ()):
                if plan.lacks_quota:
                    plan.candidates, self.plans.stale[plan] = 0, None
        self.quotas.eased.clear()
        if self.claims_short_of_quota:
            self._claims_may_be_ready(self.claims_short_of_quota)
            self.claims_short_of_quota.clear()

    def _claims_may_be_ready(self, asks: Iterable[Ask]) -> None:
        for ask in asks:
            if claim := self.intake.claim_of.get(ask):
                self.intake.claims_due[claim[0]] = None

    def _settle_hosts(self) -> int:
        """Returns those whose room has grown."""
        plans, waiting, freed, grown = self.plans, self.waiting, self._freed, 0
        for host in self._changed_hosts:
            room = host.room
            self.hosts.settle(host)
            if self.running.on_host:
                self.running.forget_host(host)
            if freed and host.room != room and host.layout.positive(host.room - room):
                grown |= host.bit
            if host in plans.on_host:
                plans.host_changed(host)
            if host.node.holders:
                self._claims_may_be_ready(host.node.holders)
        helpful = freed
        if waiting.no_victims or waiting.revived or waiting.near_miss or waiting.no_options or waiting.unlucky:
            self._note_change(changed := sum([host.bit for host in self._changed_hosts]))
            if self.reach.guaranteed_types.bit_count() > 1:  # A job that is short of more may take from more queues.
                helpful |= changed
        self._changed_hosts.clear()
        self._freed = 0
        if freed and plans.by_ask:
            timed, now = self.running.ends or self.hosts.freeing, self.state.now
            for plan in plans.of(waiting.catalogue.suited_by(freed)):
                if plan.open_ended:
                    continue
                if timed or plan.starts is not None or now >= plan.patient_until or not plan.job.job_class.single:
                    plans.stale[plan] = None
        if helpful and (waiting.no_victims or waiting.revived):
            self.reach.widen(helpful)
        return grown

    def note_surpluses(self) -> None:
        """Only preemption needs these, so they are left for as long as no job may preempt."""
        waiting, running = self.waiting, self.running
        surpluses = running.surpluses
        for leaf in self._changed_leaves:
            running.usage_changed(leaf)
        self._changed_leaves.clear()
        if running.crossed or running.surpluses != surpluses:
            waiting.no_victims &= ~waiting.scant
            waiting.scant = 0
        while running.crossed:
            self.reach.crossed(*running.crossed.popitem())

    def _ease_guarantees(self) -> int:
        """Returns the classes that may have become entitled, and so are bound by fewer plans."""
        waiting, unbound = self.waiting, 0
        for leaf in self._eased_leaves if waiting.unentitled else ():
            if (eased := waiting.ease_guarantees(leaf)) and self.plans.by_ask:
                waiting.undefer(eased)
                unbound |= eased
        self._eased_leaves.clear()
        return unbound
