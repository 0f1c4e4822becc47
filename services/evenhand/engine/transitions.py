"""The elementary changes of state, such as "allocate this ask on that node". Each records the facts that it takes.

Whoever calls one has decided already: nothing here refuses or chooses.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from evenhand.config.loading import Parser
from evenhand.engine.index.labels import Labels
from evenhand.engine.index.protocol import Index
from evenhand.engine.messages import MessageBuilder
from evenhand.engine.rules import jobs, lifecycle, quota
from evenhand.engine.rules.fit import suits
from evenhand.engine.state.entities import NOT_HELD, App, Ask, Gang, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.layout import NO_DEVICES, Devices
from evenhand.engine.state.packing import Size
from evenhand.engine.state.tables import Listener, complete
from evenhand.engine.timers import Timer, Timers
from evenhand.model import facts, limits
from evenhand.model.commands import AskSpec, TerminationType


class Transitions:
    """The one way in which a deciding engine changes its state. It collects the facts and messages of a batch."""

    def __init__(
        self,
        state: State,
        partition: str,
        write_version: int,
        timers: Sequence[Timer[Any]],
        build_index: Callable[[], Index],
    ) -> None:
        self.state = state
        self.partition = partition
        self.write_version = write_version
        self.facts: list[facts.Fact] = []
        self.warnings: list[str] = []  # For the scheduler's log.
        self.reply_warnings: list[str] = []
        self._logged: set[str] = set()
        self.builder = MessageBuilder(state, partition)
        self.timers = Timers(state, timers)
        self.gang_labels = Labels(state)
        self.parser = Parser()
        self._build_index = build_index
        self.present_index: Index | None = None
        self._steps = self._steps_with(None)

    def record(self, fact: facts.Fact) -> None:
        """Makes the fact's messages and applies it. The index hears of it just before and just after."""
        self.facts.append(fact)
        for step in self._steps[type(fact)]:
            step(fact)

    def _steps_with(self, index: Index | None) -> dict[type, tuple[Listener, ...]]:
        before, after = (index.before, complete("the index", index.after)) if index else ({}, {})
        return {
            kind: tuple(filter(None, (self.builder.by_fact[kind], before.get(kind), apply, after.get(kind))))
            for kind, apply in self.state.appliers.items()
        }

    def warn(self, text: str) -> None:
        """Adds a warning to the Reply of the command that is being handled.

        A command without a `commandID` gets no Reply, so the first warning of each wording also goes to the log.
        """
        self.reply_warnings.append(text)
        if text not in self._logged and len(self._logged) < limits.WARNINGS_LOGGED_MAX:
            self._logged.add(text)
            self.warnings.append(text)

    # The index

    def index(self) -> Index:
        """It is built when it is next needed, so several changes of configuration in a row cost one building."""
        if self.present_index is None:
            self.present_index = self._build_index()
            self._steps = self._steps_with(self.present_index)
        return self.present_index

    def drop_index(self) -> None:
        """Comes before a change that an index does not follow fact by fact."""
        if self.present_index is not None:
            self.present_index, self._steps = None, self._steps_with(None)
            self.timers.cancel_wake_ups()

    def group_id(self, app: App, size: Size, spec: AskSpec) -> int:
        """The label for a waiting ask. It may build the index, so it must not be called in the midst of a change."""
        return (self.present_index or self.index()).group_id(app, size, spec)

    # Queues

    def remove_queue(self, queue: Queue) -> None:
        for child in list(queue.children.values()):
            self.remove_queue(child)
        self.record(facts.QueueRemoved(queue.path))
        if queue.parent:
            self.timers.review(queue.parent)

    def set_quota_timer(self, queue: Queue, due: int | None) -> None:
        if due != queue.quota_due:
            self.record(facts.QuotaTimerSet(queue.path, due))
            self.timers.review(queue)

    def start_quota_timers(self, queues: Iterable[Queue]) -> None:
        for queue in queues:
            if queue.quota_due is None and quota.excess(self.state, queue):
                self.set_quota_timer(queue, self.state.now + queue.policy.quota_delay)

    # Nodes

    def change_node(self, node: Node, fact: facts.NodeChanged | facts.NodeDrained | facts.NodeHealthChanged) -> None:
        self.record(fact)
        for ask in node.incoming:
            if not suits(node, ask):
                self.unpair(ask)

    def renew_lease(self, node: Node) -> None:
        """A renewal is not journalled: only a lapse is."""
        node.heard = self.state.now
        if node.lease:
            self.timers.review(node)

    # Applications

    def advance(self, app: App, event: lifecycle.AppEvent) -> None:
        """Takes the application to the state that the life cycle names for the event, if it names one."""
        state = lifecycle.NEXT_STATE[app.state].get(event)
        if state is None:
            return
        self.record(facts.AppStateChanged(app.id, state))
        if state == "COMPLETING":
            self.timers.review(app)
        elif state in lifecycle.ENDED:
            if app.queue.idle_since is not None:
                self.timers.review(app.queue)
            if len(self.state.ended) == 1:  # Otherwise the timer runs already, for an older one.
                self.timers.review(self.state)

    def reject_app(self, fact: facts.AppRejected) -> None:
        self.record(fact)
        self.timers.review(self.state)

    def remove_app(self, app: App, actor: str | None) -> None:
        self.record(facts.AppRemoved(app.id, actor))
        self.timers.review(app.queue)

    def set_gang_timer(self, app: App, due: int | None) -> None:
        if due != app.gang_due:
            self.record(facts.GangTimerSet(app.id, due))
            self.timers.review(app)

    # Asks

    def add_ask(self, fact: facts.AskAdded) -> Ask:
        self.record(fact)
        ask = self.state.asks[fact.allocation_key]
        if "ASKED" in lifecycle.NEXT_STATE[ask.app.state]:
            self.advance(ask.app, "ASKED")
        return ask

    def resize(self, ask: Ask, size: Size, actor: str | None) -> None:
        if ask.partner:
            self.unpair(ask)
        self.record(facts.AskResized(ask.key, size.resource, self._new_label(ask, size, ask.spec), actor))
        if ask.node:
            self.start_quota_timers(ask.app.queue.lineage)

    def update(self, ask: Ask, terms: facts.AskAdded, actor: str | None) -> None:
        """Gives the ask the priority, hold, time limit and requeues of `terms`."""
        if terms.held:
            self.unreserve(ask)
            self.unpair(ask)
        label = self._new_label(ask, ask.size, terms)
        self.record(
            facts.AskUpdated(ask.key, terms.priority, terms.held, terms.time_limit, terms.requeue, label, actor)
        )
        self.timers.review(ask)

    def _new_label(self, ask: Ask, size: Size, spec: AskSpec) -> int:
        if ask.node or (ask.gang and size is ask.size):
            return ask.group_id
        return self.state.last_number + 1 if ask.gang else self.group_id(ask.app, size, spec)

    def allocate(self, ask: Ask, node: Node, adopted: bool = False, devices: Devices | None = None) -> None:
        """Without `devices`, it takes the usual ones of those that are free."""
        app = ask.app
        if devices is None:
            devices = node.layout.choose(ask.size, node.free) if node.devices else NO_DEVICES
        if ask.reserved:
            self.unreserve(ask)
        if ask.partner:
            self.unpair(ask)
        if app.held != NOT_HELD:
            self.record(facts.AppHeld(app.id, *NOT_HELD))
        self.record(facts.Allocated(ask.key, node.id, adopted, devices))
        if ask.limit:
            self.timers.review(ask)
        if ask.spec.placeholder:
            self._placeholder_allocated(app)
        if app.state != "RUNNING" and lifecycle.starts_application(ask):
            self.advance(app, "STARTED")

    def _placeholder_allocated(self, app: App) -> None:
        # Under Evenhand's rules the timeout may have run while the gang waited. Its swaps get the whole time again.
        if app.gang_due is None or (app.placeholders_allocated == 1 and self.state.settings.own_rules):
            self.set_gang_timer(app, self.state.now + app.spec.placeholder_timeout)
        if not app.gang_complete:
            placed = self.state.lanes.resource(app.placeholders_ready).stored
            if all(placed.get(name, 0) >= amount for name, amount in app.spec.placeholder_ask.items_stored):
                self.record(facts.GangCompleted(app.id))

    def reserve(self, ask: Ask, node: Node) -> None:
        """The ask gives up any other node that it had reserved."""
        if ask.reserved is not node:
            self.unreserve(ask)
            self.record(facts.Reserved(ask.key, node.id))

    def claim(self, ask: Ask, node: Node, victims: Sequence[Ask]) -> None:
        """Reserves the node and keeps what the victims free. There may be none. `preempt` must follow for each."""
        self.reserve(ask, node)
        self.record(facts.Claimed(ask.key, tuple([victim.key for victim in victims])))

    def unreserve(self, ask: Ask) -> None:
        """Ends the ask's reservation or claim, if it has one."""
        if ask.reserved:
            self.record(facts.Unreserved(ask.key))

    def pair(self, ask: Ask, placeholder: Ask, node: Node) -> None:
        """Begins a swap: the ask is allocated on the node the moment that the placeholder has ended."""
        self.unreserve(ask)
        self.record(facts.SwapBegun(ask.key, placeholder.key, node.id))
        self.request_end(placeholder, "PLACEHOLDER_REPLACED", "REPLACED", f"Replaced by {ask.key}")

    def unpair(self, ask: Ask) -> None:
        """Ends the swap of a real ask, if it is in one. Its placeholder still ends."""
        if ask.target:
            self.record(facts.SwapEnded(ask.key))

    def standing(self, queue: Queue) -> facts.Standing:
        """What history keeps of a queue at the moment of a preemption."""
        lanes, settings = self.state.lanes, queue.settings
        used, leaving = lanes.resource(queue.used), lanes.resource(queue.leaving)
        return facts.Standing(queue.path, used, leaving, settings.guaranteed, settings.max)

    def preempt(
        self,
        victim: Ask,
        rule: facts.PreemptionRule,
        by: Ask | None,
        claimant: facts.Standing,
        moves_to: Node | None = None,
    ) -> None:
        """`claimant` is the queue that gains, as it stood before the first victim. A quota's victim has no `by`."""
        leaf = victim.app.queue
        if by is None:
            message = f"Preempted by Quota change enforcement process in {leaf.path}"
        else:
            message = f"Preempted by {by.key} from application {by.app.id} in {by.app.queue.path}"
        preemption = facts.Preemption(rule, by.key if by else None, claimant, self.standing(leaf))
        self.request_end(
            victim, "PREEMPTED_BY_SCHEDULER", "PREEMPTED", message, preemption=preemption, moves_to=moves_to
        )

    def request_end(
        self,
        ask: Ask,
        how: TerminationType,
        cause: facts.Cause,
        message: str,
        actor: str | None = None,
        preemption: facts.Preemption | None = None,
        too_small_for: Size | None = None,
        moves_to: Node | None = None,
    ) -> None:
        """Asks an allocation's owner to end it. It keeps its resources until `end`."""
        request = facts.ReleaseRequested(
            allocation_key=ask.key,
            termination_type=how,
            cause=cause,
            deadline=self.state.now + ask.app.queue.policy.grace,
            message=message,
            preemption=preemption,
            too_small_for=too_small_for.resource if too_small_for else None,
            actor=actor,
            requeue=cause in ("PREEMPTED", "EVICTED", "GANG_LOST") and jobs.has_requeue_left(ask),
            moves_to=moves_to.id if moves_to else None,
        )
        self.record(request)
        self.timers.review(ask)

    def finish(
        self, ask: Ask, how: TerminationType, cause: facts.Cause, message: str, code: int | None, actor: str | None
    ) -> None:
        """Records the `DONE` of an ask or allocation, and requeues it if it has a right to that.

        It leaves out what follows for its application, and for other jobs (see `handlers/endings.py`).
        """
        if ask.reserved:
            self.unreserve(ask)
        if ask.partner:
            self.unpair(ask.partner if ask.node else ask)
        if ask.ending:
            how, message = ask.ending.termination_type, message or ask.ending.message
        requeued = ask.spec.requeue > 0 and jobs.waits_again(ask, cause)
        self.record(facts.AskEnded(ask.key, how, cause, message, code, actor, requeued))
        if requeued:
            self._requeue(ask)
        if ask.gang and not ask.gang.running:
            self._end_attempt(ask.gang, ran=ask.node is not None)

    def _requeue(self, ask: Ask) -> None:
        again = self._add_attempt(replace(ask.spec, resource=ask.size.resource))
        destination = self.state.nodes.get(ask.ending.moves_to or "") if ask.ending else None
        if destination and self.state.settings.own_rules and not again.passed_over:
            self.claim(again, destination, ())

    def _end_attempt(self, gang: Gang, ran: bool) -> None:
        """A gang that is requeued runs all of its members again, also those that had finished."""
        if not gang.members:
            self.record(facts.GangEnded(gang.key))
        elif ran:
            terms = next(iter(gang.members.values())).spec
            for spec in list(gang.finished.values()):
                self._add_attempt(replace(spec, priority=terms.priority, held=terms.held, time_limit=terms.time_limit))

    def _add_attempt(self, last: facts.AskAdded) -> Ask:
        state, job_id = self.state, last.job_id or last.allocation_id
        spec = replace(last, allocation_id=state.last_number + 1, job_id=job_id, attempt=last.attempt + 1, waits_for=())
        if spec.gang_key is None:
            label = self.group_id(state.apps[spec.application_id], state.lanes.size(spec.resource), spec)
        else:
            label = self.gang_labels.label(job_id, spec.allocation_key)
        return self.add_ask(replace(spec, group_id=label))

    def end(
        self, ask: Ask, how: TerminationType, cause: facts.Cause, message: str, code: int | None, actor: str | None
    ) -> None:
        """Ends an ask or allocation. The real ask that waited for a placeholder takes its place at once."""
        successor = ask.partner if ask.node else None
        target = successor.target if successor else None
        self.finish(ask, how, cause, message, code, actor)
        if successor and target:
            self.allocate(successor, target)
        self._follow_end(ask)

    def _follow_end(self, ask: Ask) -> None:
        """Makes the changes to an application that follow from the end of one of its asks."""
        app = ask.app
        if app.removed:
            if not app.asks:
                self.remove_app(app, None)
            return
        if app.gang_due is not None and not app.placeholders_allocated and (ask.node or not app.asks):
            self.set_gang_timer(app, None)
        if event := lifecycle.event_after_end(ask):
            self.advance(app, event)
