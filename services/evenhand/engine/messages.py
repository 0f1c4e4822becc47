"""Makes the messages that facts become: Allocations, Releases and EventRecords. Replies are numbered here too."""

from collections import Counter
from typing import Final

from msgspec.structs import replace

from evenhand.engine.rules import jobs
from evenhand.engine.state.ended import EndedJob
from evenhand.engine.state.entities import NOTICE_BITS, App, Ask, Node
from evenhand.engine.state.fold import Sequences, State, first_place
from evenhand.engine.state.tables import Listener, complete
from evenhand.model import facts, limits
from evenhand.model.commands import Delivery, TerminationType
from evenhand.model.messages import (
    Allocation,
    ChangeDetail,
    ChangeType,
    EventRecord,
    EventType,
    GangPlace,
    LiveAllocation,
    Message,
    NodeState,
    Phase,
    Preemptor,
    QueryResult,
    Release,
    Reply,
)
from evenhand.model.quantities import NOTHING, Resource
from evenhand.model.settings import QueueSettings
from evenhand.present.times import format_time

_NODE_STATE_BYTES: Final = limits.RECORD_BYTES_MAX - 20_000  # The rest is for the names around the allocations.
_ALLOCATION_ENDS: Final[dict[TerminationType, ChangeDetail]] = {
    "STOPPED_BY_RM": "ALLOC_CANCEL",
    "TIMEOUT": "ALLOC_TIMEOUT",
    "PREEMPTED_BY_SCHEDULER": "ALLOC_PREEMPT",
    "PLACEHOLDER_REPLACED": "ALLOC_REPLACED",
    "NODE_REMOVED": "ALLOC_NODEREMOVED",
}
_ASK_ENDS: Final[dict[facts.Cause, ChangeDetail]] = {
    "RELEASED": "APP_REQUEST",
    "APPLICATION_REMOVED": "REQUEST_CANCEL",
    "GANG_TIMEOUT": "REQUEST_TIMEOUT",
    "GANG_FAILED": "REQUEST_CANCEL",
    "DEPENDENCY_FAILED": "REQUEST_CANCEL",
}
_STATES: Final[dict[facts.AppState, ChangeDetail]] = {
    "ACCEPTED": "APP_ACCEPTED",
    "RUNNING": "APP_RUNNING",
    "COMPLETING": "APP_COMPLETING",
    "COMPLETED": "APP_COMPLETED",
    "RESUMING": "APP_RESUMING",
    "FAILING": "APP_FAILING",
    "FAILED": "APP_FAILED",
}
_NOTICES: Final = {
    "OVER_LIMIT": "Request '{key}' exceeds the available user quota",
    "OVER_MAXIMUM": "Application {app} does not fit into {queue} queue",
    "NO_VICTIM": "Unschedulable request '{key}' with required node '{node}', no preemption victim found",
    "NO_MATCH": "Unschedulable request '{key}': no node matches its selector",
}


class MessageBuilder:
    """It sees each fact just before that is applied, and so can tell what changes."""

    def __init__(self, state: State, partition: str) -> None:
        self.messages: list[Message] = []
        self._state = state
        self._partition = partition
        self._described = state.now, Counter[str]()
        self._decisions, self._events, self._replies = state.sequences
        self.by_fact = complete("messages", self._table())

    def _table(self) -> dict[type, Listener | None]:
        """A fact with None has no message."""
        return {
            facts.Configured: None,
            facts.Restored: self.restored,
            facts.QueueAdded: self._queue_added,
            facts.QueueChanged: self._queue_changed,
            facts.QueueRemoved: self._queue_removed,
            facts.QuotaTimerSet: None,
            facts.QuotaEnforced: self._quota_enforced,
            facts.NodeRegistered: self._node_registered,
            facts.NodeChanged: self._node_changed,
            facts.NodeRemoved: self._node_removed,
            facts.AppSubmitted: self._app_submitted,
            facts.AppRejected: self._app_rejected,
            facts.AppCharged: self._app_charged,
            facts.AppStateChanged: self._app_state_changed,
            facts.AppHeld: self._app_held,
            facts.AppClosing: None,
            facts.AppRemovalRequested: None,
            facts.AppRemoved: self._app_removed,
            facts.AppExpired: self._app_expired,
            facts.GangTimerSet: None,
            facts.GangCompleted: None,
            facts.AskAdded: self._ask_added,
            facts.AskResized: self._ask_resized,
            facts.Allocated: self._allocated,
            facts.Reserved: self._reserved,
            facts.Unreserved: self._unreserved,
            facts.Claimed: None,
            facts.SwapBegun: None,
            facts.SwapEnded: None,
            facts.ReleaseRequested: self._release_requested,
            facts.ReleaseOverdue: self._release_overdue,
            facts.AskEnded: self._ask_ended,
            facts.AskNoticed: self._ask_noticed,
            facts.GroupWaits: None,
            facts.Answered: None,
            facts.NodeDrained: self._node_drained,
            facts.NodeHealthChanged: self._node_health_changed,
            facts.GangAdded: None,
            facts.GangEnded: None,
            facts.AskUpdated: self._ask_updated,
            facts.DependencyMet: None,
            facts.Planned: None,
            facts.PlanEnded: None,
            facts.PastUsage: None,
        }

    def sequences(self) -> Sequences:
        return tuple.__new__(Sequences, (self._decisions, self._events, self._replies))  # This spares a call in Python.

    def reply(
        self,
        command_id: str | None,
        code: str,
        reason: str,
        allocation_id: int | None,
        to: Delivery,
        warnings: tuple[str, ...] = (),
        result: QueryResult | None = None,
    ) -> None:
        self._replies += 1
        topic, offset = (to.topic, to.offset) if code else (None, None)
        self.messages.append(
            Reply(self._partition, self._replies, self._state.now, command_id, not code, reason, code, allocation_id,
                  topic, offset, warnings, result)
        )  # fmt: skip

    def restored(self, fact: facts.Restored) -> None:
        text = f"Restored from a backup that ends at {format_time(fact.backup_time)}"
        self._event("QUEUE", "SET", "DETAILS_NONE", "root", message=text)
        for node_id in self._state.nodes:
            self.node_state(node_id, None)

    def described(self) -> Counter[str]:
        """By node, the bytes of the NodeStates of this instant, which is this batch."""
        if self._described[0] != self._state.now:
            self._described = self._state.now, Counter()
        return self._described[1]

    def node_state(self, node_id: str, command_id: str | None) -> None:
        node = self._state.nodes.get(node_id)
        parts: list[list[LiveAllocation]] = [[]]
        length, described = 0, self.described()
        for ask in sorted(node.allocations.values(), key=lambda ask: ask.spec.allocation_id) if node else ():
            live = _live(ask, node_id)
            bytes_at_most = 4 * len(repr(live))
            length += bytes_at_most
            described[node_id] += bytes_at_most
            if length > _NODE_STATE_BYTES and parts[-1]:
                parts.append([])
                length = bytes_at_most
            parts[-1].append(live)
        for part in parts:
            self._decisions += 1
            self.messages.append(
                NodeState(self._partition, self._decisions, self._state.now, node_id, node is not None, tuple(part),
                          part is not parts[-1], command_id)
            )  # fmt: skip

    def allocation_again(self, ask: Ask) -> Allocation | None:
        """The Allocation of a live ask, for a Query."""
        if ask.node is None:
            return None
        return _live(ask, ask.node.id).as_allocation(self._partition, ask.allocation_sequence, ask.allocated_at)

    def request_again(self, ask: Ask) -> Release | None:
        """Its unconfirmed request. The state keeps only the deadline, so the time is worked out from that."""
        if ask.node is None or (ending := ask.ending) is None:
            return None
        live, time = _live(ask, ask.node.id), min(ending.deadline - ask.app.queue.policy.grace, self._state.now)
        waits_again = jobs.waits_again(ask, ending.cause)
        return Release(self._partition, ask.request_sequence, time, live.application_id, ask.key, live.allocation_id,
                       live.queue, live.node_id, live.resource, ending.termination_type, "REQUESTED", ending.message,
                       None, ending.deadline, live.preemptor, live.user, live.tags, waits_again, live.attempt,
                       live.job_id)  # fmt: skip

    def end_again(self, ask: EndedJob) -> tuple[Allocation | None, Release]:
        """What is remembered of the Allocation and the `DONE` of an ask that has ended."""
        names = ask.application_id, ask.key, ask.allocation_id
        job_id = None if ask.job_id == ask.allocation_id else ask.job_id
        allocation = None
        if ask.node_id is not None and ask.started is not None:
            allocation = Allocation(self._partition, 0, ask.started, *names, ask.user, ask.queue, ask.node_id,
                                    ask.resource, False, None, {}, ask.attempt, job_id=job_id)  # fmt: skip
        return allocation, Release(self._partition, 0, ask.time, *names, ask.queue, ask.node_id, ask.resource,
                                   ask.termination_type, "DONE", ask.message, ask.exit_code, None, None, ask.user,
                                   attempt=ask.attempt, job_id=job_id)  # fmt: skip

    def _event(
        self,
        kind: EventType,
        change: ChangeType,
        detail: ChangeDetail,
        subject: str,
        reference: str = "",
        resource: Resource = NOTHING,
        message: str = "",
    ) -> None:
        self._events = sequence = self._events + 1
        self.messages.append(
            EventRecord(
                self._partition, sequence, self._state.now, kind, subject, reference, change, detail, message, resource
            )
        )

    def _tell(self, ask: Ask, message: str, resource: Resource | None = None) -> None:
        self._event("REQUEST", "NONE", "DETAILS_NONE", ask.key, ask.app.id, resource or ask.size.resource, message)

    # Queues

    def _queue_added(self, fact: facts.QueueAdded) -> None:
        self._event("QUEUE", "ADD", "QUEUE_DYNAMIC" if fact.dynamic else "DETAILS_NONE", fact.path)
        self._limits_changed(fact.path, QueueSettings(), fact.settings)

    def _queue_changed(self, fact: facts.QueueChanged) -> None:
        old, new = self._state.queues[fact.path].settings, fact.settings
        if old.max != new.max:
            self._event("QUEUE", "SET", "QUEUE_MAX", fact.path, "", new.max)
        if old.guaranteed != new.guaranteed:
            self._event("QUEUE", "SET", "QUEUE_GUARANTEED", fact.path, "", new.guaranteed)
        if old.leaf != new.leaf:
            self._event("QUEUE", "SET", "QUEUE_TYPE", fact.path)
        self._limits_changed(fact.path, old, new)

    def _limits_changed(self, path: str, old: QueueSettings, new: QueueSettings) -> None:
        before, after = ({(limit.subject, limit.name): limit for limit in own.limits} for own in (old, new))
        for subject, name in before | after:
            limit = after.get((subject, name))
            if limit != before.get((subject, name)):
                detail: ChangeDetail = "UG_USER_LIMIT" if subject == "user" else "UG_GROUP_LIMIT"
                resource = limit.max_resources if limit else NOTHING
                self._event("USERGROUP", "SET" if limit else "REMOVE", detail, name, path, resource)

    def _queue_removed(self, fact: facts.QueueRemoved) -> None:
        dynamic = self._state.queues[fact.path].dynamic
        self._event("QUEUE", "REMOVE", "QUEUE_DYNAMIC" if dynamic else "DETAILS_NONE", fact.path)

    def _quota_enforced(self, fact: facts.QuotaEnforced) -> None:
        self._event("QUEUE", "SET", "QUEUE_PREEMPTION", fact.path)

    # Nodes

    def _root_max_changed(self, change: int) -> None:
        self._event("QUEUE", "SET", "QUEUE_MAX", "root", "", self._state.lanes.resource(self._state.capacity + change))

    def _node_registered(self, fact: facts.NodeRegistered) -> None:
        self._event("NODE", "ADD", "DETAILS_NONE", fact.node_id, "", fact.capacity)
        self._root_max_changed(self._state.lanes.size(fact.capacity).packed)

    def _node_changed(self, fact: facts.NodeChanged) -> None:
        node = self._state.nodes[fact.node_id]
        self._openness_changed(node, fact.schedulable and not (fact.lapsed or node.drained or node.quarantined))
        if fact.occupied != node.occupied.resource:
            self._event("NODE", "SET", "NODE_OCCUPIED", node.id, "", fact.occupied)
        if fact.capacity != node.capacity.resource:
            self._event("NODE", "SET", "NODE_CAPACITY", node.id, "", fact.capacity)
            self._root_max_changed(self._state.lanes.size(fact.capacity).packed - node.capacity.packed)

    def _node_drained(self, fact: facts.NodeDrained) -> None:
        if (node := self._state.nodes.get(fact.node_id)) and node.schedulable and not (node.lapsed or node.quarantined):
            self._openness_changed(node, not fact.drained or fact.evict_at is not None)

    def _node_health_changed(self, fact: facts.NodeHealthChanged) -> None:
        if (node := self._state.nodes.get(fact.node_id)) and node.schedulable and not (node.lapsed or node.drained):
            self._openness_changed(node, fact.quarantined_until is None)

    def _openness_changed(self, node: Node, is_open: bool) -> None:
        if is_open != node.open:
            self._event("NODE", "SET", "NODE_SCHEDULABLE", node.id, message=f"schedulable: {str(is_open).lower()}")

    def _node_removed(self, fact: facts.NodeRemoved) -> None:
        capacity = self._state.nodes[fact.node_id].capacity
        self._event("NODE", "REMOVE", "NODE_DECOMISSION", fact.node_id, "", capacity.resource, fact.message)
        self._root_max_changed(-capacity.packed)

    # Applications

    def _app_submitted(self, fact: facts.AppSubmitted) -> None:
        self._event("APP", "ADD", "APP_NEW", fact.application_id)
        self._event("QUEUE", "ADD", "QUEUE_APP", fact.queue, fact.application_id)

    def _app_rejected(self, fact: facts.AppRejected) -> None:
        self._event("APP", "ADD", "APP_NEW", fact.application_id)
        self._event("APP", "SET", "APP_REJECT", fact.application_id, message=fact.reason)

    def _app_charged(self, fact: facts.AppCharged) -> None:
        self._event("USERGROUP", "SET", "UG_APP_LINK", fact.group, fact.application_id)

    def _app_state_changed(self, fact: facts.AppStateChanged) -> None:
        self._event("APP", "SET", _STATES[fact.state], fact.application_id)
        if fact.state in ("COMPLETED", "FAILED"):
            self._app_removed(fact)

    def _app_removed(self, fact: facts.AppRemoved | facts.AppStateChanged) -> None:
        app = self._state.apps[fact.application_id]
        if app.group is not None:
            self._event("USERGROUP", "REMOVE", "UG_APP_LINK", app.group, app.id)
        self._event("QUEUE", "REMOVE", "QUEUE_APP", app.queue.path, app.id)
        self._event("APP", "REMOVE", "DETAILS_NONE", app.id)

    def _app_held(self, fact: facts.AppHeld) -> None:
        by_queue, by_user, by_group = self._state.apps[fact.application_id].held
        if bool(fact.by_queue) != bool(by_queue):
            self._event("APP", "NONE", "APP_RUNNABLE_QUEUE" if by_queue else "APP_CANNOTRUN_QUEUE", fact.application_id)
        by_limit = by_user or by_group
        if bool(fact.by_user_limit or fact.by_group_limit) != bool(by_limit):
            self._event("APP", "NONE", "APP_RUNNABLE_QUOTA" if by_limit else "APP_CANNOTRUN_QUOTA", fact.application_id)

    def _app_expired(self, fact: facts.AppExpired) -> None:
        self._event("APP", "SET", "APP_EXPIRED", fact.application_id)

    def _usage_changed(self, app: App, change: ChangeType, resource: Resource) -> None:
        subjects = {limit.subject for _, limit in app.limits()} if resource else ()
        if "group" in subjects and app.group is not None:
            self._event("USERGROUP", change, "UG_GROUP_RESOURCE", app.group, app.queue.path, resource)
        if "user" in subjects:
            self._event("USERGROUP", change, "UG_USER_RESOURCE", app.spec.user, app.queue.path, resource)

    # Asks

    def _ask_added(self, fact: facts.AskAdded) -> None:
        self._events = sequence = self._events + 1
        self.messages.append(
            EventRecord(self._partition, sequence, self._state.now, "APP", fact.application_id, fact.allocation_key,
                        "ADD", "APP_REQUEST", "", fact.resource)
        )  # fmt: skip

    def _ask_updated(self, fact: facts.AskUpdated) -> None:
        ask = self._state.asks[fact.allocation_key]
        terms = {
            "priority": (ask.spec.priority, fact.priority),
            "held": (ask.spec.held, fact.held),
            "timeLimit": (ask.spec.time_limit, fact.time_limit),
            "requeue": (ask.spec.requeue, fact.requeue),
        }
        changes = ", ".join(f"{name} {str(new).lower()}" for name, (old, new) in terms.items() if new != old)
        self._tell(ask, f"Request '{ask.key}' was updated: {changes}")

    def _ask_resized(self, fact: facts.AskResized) -> None:
        ask, lanes = self._state.asks[fact.allocation_key], self._state.lanes
        if ask.node:
            self._event("APP", "SET", "APP_ALLOC", ask.app.id, ask.key, fact.resource)
            growth = lanes.size(fact.resource).packed - ask.size.packed
            self._usage_changed(ask.app, "ADD", lanes.resource(lanes.positive(growth)))
            self._usage_changed(ask.app, "REMOVE", lanes.resource(lanes.positive(-growth)))

    def _allocated(self, fact: facts.Allocated) -> None:
        key = fact.allocation_key
        ask = self._state.asks[key]
        app, spec, resource = ask.app, ask.spec, ask.size.resource
        if ask.told and ask.told & NOTICE_BITS["OVER_LIMIT"]:
            self._tell(ask, f"Request '{key}' fits in the available user quota")
        partition, now, events, node_id = self._partition, self._state.now, self._events, fact.node_id
        self._decisions = ask.allocation_sequence = self._decisions + 1
        self._events = events + 2
        self.messages += (
            Allocation(partition, self._decisions, now, app.id, key, spec.allocation_id, app.spec.user, app.queue.path,
                       node_id, resource, spec.placeholder, spec.task_group, spec.tags, spec.attempt,
                       now + ask.limit if ask.limit else None, fact.devices,
                       _gang_place(ask, self._state.nodes[node_id]) if ask.gang else None, spec.job_id),
            EventRecord(partition, events + 1, now, "APP", app.id, key, "ADD", "APP_ALLOC", "", resource),
            EventRecord(partition, events + 2, now, "NODE", node_id, key, "ADD", "NODE_ALLOC", "", resource),
        )  # fmt: skip
        if app.queue.limited:
            self._usage_changed(app, "ADD", resource)

    def _reserved(self, fact: facts.Reserved) -> None:
        ask = self._state.asks[fact.allocation_key]
        self._event("NODE", "ADD", "NODE_RESERVATION", fact.node_id, ask.key, ask.size.resource)

    def _unreserved(self, fact: facts.Unreserved) -> None:
        ask = self._state.asks[fact.allocation_key]
        if ask.reserved:
            self._event("NODE", "REMOVE", "NODE_RESERVATION", ask.reserved.id, ask.key, ask.size.resource)

    def _release(
        self,
        ask: Ask,
        fact: facts.ReleaseRequested | facts.AskEnded,
        phase: Phase,
        exit_code: int | None,
        deadline: int | None,
        preemptor: Preemptor | None,
        requeued: bool,
    ) -> None:
        self._decisions = sequence = self._decisions + 1
        self.messages.append(
            Release(self._partition, sequence, self._state.now, ask.app.id, ask.key, ask.spec.allocation_id,
                    ask.app.queue.path, ask.node.id if ask.node else None, ask.size.resource, fact.termination_type,
                    phase, fact.message, exit_code, deadline, preemptor, ask.app.spec.user, ask.spec.tags, requeued,
                    ask.spec.attempt, ask.spec.job_id)
        )  # fmt: skip

    def _release_requested(self, fact: facts.ReleaseRequested) -> None:
        ask = self._state.asks[fact.allocation_key]
        by = ask.claimant
        preemptor = Preemptor(by.key, by.app.id, by.app.queue.path) if by else None
        self._release(ask, fact, "REQUESTED", None, fact.deadline, preemptor, fact.requeue)
        ask.request_sequence = self._decisions
        self._event("APP", "REMOVE", _ALLOCATION_ENDS[fact.termination_type], ask.app.id, ask.key, ask.size.resource)
        if fact.preemption or fact.too_small_for:
            self._tell(ask, fact.message, fact.too_small_for)

    def _release_overdue(self, fact: facts.ReleaseOverdue) -> None:
        self._tell(self._state.asks[fact.allocation_key], f"Release of {fact.allocation_key} is overdue")

    def _ask_ended(self, fact: facts.AskEnded) -> None:
        ask = self._state.asks[fact.allocation_key]
        app, resource = ask.app, ask.size.resource
        preemptor = Preemptor(*ask.preemptor) if ask.preemptor else None
        self._release(ask, fact, "DONE", fact.exit_code, None, preemptor, fact.requeued)
        if not ask.ending:
            detail = _ALLOCATION_ENDS[fact.termination_type] if ask.node else _ASK_ENDS[fact.cause]
            self._event("APP", "REMOVE", detail, app.id, ask.key, resource)
        if ask.node:
            self._event("NODE", "REMOVE", "NODE_ALLOC", ask.node.id, ask.key, resource)
            if app.queue.limited:
                self._usage_changed(app, "REMOVE", resource)

    def _ask_noticed(self, fact: facts.AskNoticed) -> None:
        ask = self._state.asks[fact.allocation_key]
        text = _NOTICES[fact.notice]
        self._tell(ask, text.format(key=ask.key, app=ask.app.id, queue=ask.app.queue.path, node=ask.spec.required_node))


def _gang_place(ask: Ask, node: Node) -> GangPlace | None:
    """The member of rank 0 is allocated first."""
    if ask.gang is None:
        return None
    first = ask.gang.first_place if ask.spec.rank else first_place(ask.gang, ask, node)
    return first and replace(first, rank=ask.spec.rank)


def _live(ask: Ask, node_id: str) -> LiveAllocation:
    app, spec, ending, first = ask.app, ask.spec, ask.ending, ask.gang.first_place if ask.gang else None
    return LiveAllocation(
        app.id, ask.key, spec.allocation_id, app.spec.user, app.queue.path, node_id, ask.size.resource,
        spec.placeholder, spec.task_group, spec.tags, ending.termination_type if ending else None,
        ending.deadline if ending else None, Preemptor(*ask.preemptor) if ask.preemptor else None, spec.attempt,
        ask.ends_by, ask.devices or {}, first and replace(first, rank=spec.rank), spec.job_id,
    )  # fmt: skip
