"""Turns facts and events into rows. It does no I/O.

All that it needs of the past is the rows that are still open, so it starts from the tables and not from the engine's
state: a restart costs as much as there is live work, and needs no snapshot.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Protocol

from evenhand.history import rows
from evenhand.history.book import AnyRow, Book
from evenhand.history.jobs import Jobs
from evenhand.history.maintenance import Maintenance
from evenhand.history.specs import columns_of
from evenhand.history.subjects import Lives, Subjects
from evenhand.history.totals import Totals
from evenhand.model import facts
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import EventRecord
from evenhand.model.quantities import NOTHING


class OpenRows(Protocol):
    def __call__(self, kind: type[AnyRow], /) -> Iterable[AnyRow]: ...


class Projection:
    def __init__(self, position: rows.Position, open_rows: OpenRows) -> None:
        self.book = book = Book(position)
        # The queue and user of ended applications, by number. The caller adds older ones before they expire.
        self.ended: dict[int, tuple[str | None, str]] = {}
        self._configuration = next(iter(open_rows(rows.Configuration)), None)
        self._queues = {row.path: row for row in open_rows(rows.Queue)}
        self._nodes = {row.node_id: row for row in open_rows(rows.Node)}
        self._applications = Lives({row.application_id: row for row in open_rows(rows.Application)})
        self._states = {row.application_id: row for row in open_rows(rows.ApplicationState)}
        self._holds = {row.application_id: row for row in open_rows(rows.Hold)}
        self._asks = Lives({row.allocation_key: row for row in open_rows(rows.Ask)})
        self._sizes = {row.allocation_id: row for row in open_rows(rows.AskSize)}
        self._reservations = {(row.allocation_key, row.kind == "SWAP"): row for row in open_rows(rows.Reservation)}
        self._group_waits = {row.group_id: row for row in open_rows(rows.GroupWait)}
        self._group_sizes = Counter(ask.group_id for ask in self._asks.live.values() if ask.allocated_ns is None)
        self._preemptions = {row.allocation_id: row for row in open_rows(rows.Preemption)}
        self._totals = Totals(book, open_rows(rows.QueueUsage), next(iter(open_rows(rows.Capacity)), None))
        self._accounts = {(row.path, row.user_name): row for row in open_rows(rows.PastUsage)}
        self._jobs = Jobs(book, self._asks.live, open_rows(rows.Gang), open_rows(rows.Dependency), open_rows(rows.Plan))
        self._maintenance = Maintenance(book, open_rows(rows.Drain), open_rows(rows.Quarantine))
        self._subjects = Subjects(position.partition, self._asks, self._applications)

    def enter(self, time: int, batch_facts: Sequence[facts.Fact], events: Iterable[EventRecord]) -> None:
        """One batch. Raises `LookupError` if it does not follow from the open rows."""
        self.book.now = time
        for fact in batch_facts:
            HANDLERS.get(type(fact), _refuse)(self, fact)
        self._totals.settle(self._queues)
        self.book.added[rows.Event].extend(self._subjects.rows_of(events))

    # Configuration and queues

    def _configure(self, fact: facts.Configured) -> None:
        self.book.close(self._configuration)
        row = rows.Configuration(*self.book.span(), fact.text, fact.settings, fact.actor, fact.message)
        self._configuration = self.book.add(row)

    def _set_queue(self, fact: facts.QueueAdded | facts.QueueChanged) -> None:
        path, settings = fact.path, fact.settings
        self.book.close(self._queues.get(path))
        self._queues[path] = self.book.add(
            rows.Queue(
                *self.book.span(),
                path=path,
                parent=path.rpartition(".")[0] or None,
                leaf=settings.leaf,
                dynamic=fact.dynamic,
                left_out=isinstance(fact, facts.QueueChanged) and fact.left_out,
                guaranteed=settings.guaranteed,
                maximum=settings.max,
                settings=settings,
            )
        )
        self._totals.count_applications(path, 0)

    def _remove_queue(self, fact: facts.QueueRemoved) -> None:
        self.book.close(self._queues.pop(fact.path))
        self._totals.count_applications(fact.path, 0)

    def _set_account(self, fact: facts.PastUsage) -> None:
        self.book.close(self._accounts.pop((fact.path, fact.user), None))
        if fact.half_life:
            row = rows.PastUsage(
                *self.book.span(), fact.path, fact.user, fact.average, fact.share, fact.time, fact.half_life
            )
            self._accounts[fact.path, fact.user] = self.book.add(row)

    # Nodes

    def _register_node(self, fact: facts.NodeRegistered) -> None:
        state = (fact.capacity, NOTHING, fact.attributes, fact.schedulable, False)
        values = (*self.book.span(), fact.node_id, self.book.now, *state, fact.lease, fact.actor)
        self._open_node(rows.Node(*values, devices=fact.devices, taints=fact.taints))

    def _change_node(self, fact: facts.NodeChanged) -> None:
        old = self._nodes[fact.node_id]
        state = (fact.capacity, fact.occupied, fact.attributes, fact.schedulable, fact.lapsed)
        before = (old.capacity, old.occupied, old.attributes, old.schedulable, old.lapsed, old.devices, old.taints)
        if (*state, fact.devices, fact.taints) != before:
            self._close_node(fact.node_id)
            values = (*self.book.span(), fact.node_id, old.registered_ns, *state, old.lease_ns, fact.actor)
            self._open_node(rows.Node(*values, devices=fact.devices, taints=fact.taints))

    def _remove_node(self, fact: facts.NodeRemoved) -> None:
        node = self._close_node(fact.node_id)
        node.end_ordinal, node.end_message, node.end_actor = self.book.next_ordinal(), fact.message, fact.actor
        node.end_cause = "LEASE_EXPIRED" if fact.lease_expired else "NODE_REMOVED"

    def _open_node(self, node: rows.Node) -> None:
        self._nodes[node.node_id] = self.book.add(node)
        self._totals.count_node(node, 1)

    def _close_node(self, node_id: str) -> rows.Node:
        node = self._nodes.pop(node_id)
        self._totals.count_node(node, -1)
        self.book.close(node)
        return node

    # Applications

    def _submit(self, fact: facts.AppSubmitted) -> None:
        application = self._applications.live[fact.application_id] = self._begin_application(fact, fact.queue)
        application.placeholder_ask, application.hard = fact.placeholder_ask, fact.hard
        application.placeholder_timeout_ns = fact.placeholder_timeout
        application.completing_timeout_ns = fact.completing_timeout
        self._enter_state(application, "NEW")
        self._totals.count_applications(fact.queue, 1)

    def _reject(self, fact: facts.AppRejected) -> None:
        application = self._begin_application(fact, None)
        application.rejection = fact.reason
        self._end_application(application, "REJECTED")

    def _begin_application(self, fact: facts.AppSubmitted | facts.AppRejected, queue: str | None) -> rows.Application:
        application = rows.Application(
            self.book.partition,
            fact.number,
            *self.book.span()[1:],
            application_id=fact.application_id,
            queue=queue,
            requested_queue=fact.requested_queue,
            user_name=fact.user,
            user_groups=fact.groups,
            tags=fact.tags,
            actor=fact.actor,
            state="NEW",
            placeholder_ask=NOTHING,
        )
        self._applications.begin(fact.application_id, application)
        return self.book.add(application)

    def _change_state(self, fact: facts.AppStateChanged) -> None:
        if fact.state in ("COMPLETED", "FAILED"):
            self._end_application(self._applications.end(fact.application_id), fact.state)
        else:
            self._enter_state(self._application_to_change(fact.application_id), fact.state)

    def _remove_application(self, fact: facts.AppRemoved) -> None:
        application = self._applications.end(fact.application_id)
        application.end_actor = fact.actor
        self._end_application(application, "REMOVED")

    def _enter_state(self, application: rows.Application, state: str) -> None:
        name, application.state = application.application_id, state
        self.book.close(self._states.get(name))
        row = rows.ApplicationState(*self.book.span(), application.application_number, name, state)
        self._states[name] = self.book.add(row)

    def _end_application(self, application: rows.Application, state: str) -> None:
        self._enter_state(application, state)
        self.book.close(self._states.pop(application.application_id))
        self.book.close(self._holds.pop(application.application_id, None))
        self.book.close(application)
        application.end_ordinal = self.book.ordinal
        self.ended[application.application_number] = application.queue, application.user_name
        if application.queue is not None:
            self._totals.count_applications(application.queue, -1)

    def _hold(self, fact: facts.AppHeld) -> None:
        name, by = fact.application_id, (fact.by_queue, fact.by_user_limit, fact.by_group_limit)
        self.book.close(self._holds.pop(name, None))
        if any(by):
            number = self._applications.live[name].application_number
            self._holds[name] = self.book.add(rows.Hold(*self.book.span(), number, name, *by))

    def _charge(self, fact: facts.AppCharged) -> None:
        self._application_to_change(fact.application_id).charged_group = fact.group

    def _complete_gang(self, fact: facts.GangCompleted) -> None:
        self._application_to_change(fact.application_id).gang_completed_ns = self.book.now

    def _request_removal(self, fact: facts.AppRemovalRequested) -> None:
        application = self._application_to_change(fact.application_id)
        application.removal_requested_ns, application.removal_actor = self.book.now, fact.actor
        application.removal_ordinal = self.book.next_ordinal()

    def _expire(self, fact: facts.AppExpired) -> None:
        self._subjects.expired.append(self.ended[fact.number])

    def _application_to_change(self, application_id: str) -> rows.Application:
        application = self._applications.live[application_id]
        self.book.touch(application)
        return application

    # Asks

    def _add_ask(self, fact: facts.AskAdded) -> None:
        book, application = self.book, self._applications.live[fact.application_id]
        ask = rows.Ask(
            partition=book.partition,
            allocation_id=fact.allocation_id,
            ordinal=book.next_ordinal(),
            from_ns=book.now,
            to_ns=None,
            application_number=application.application_number,
            queue=application.queue or "",
            user_name=application.user_name,
            group_id=fact.group_id,
            created_ns=fact.created,
            actor=fact.actor,
            job_id=fact.job_id,
            attempt=fact.attempt,
            **columns_of(fact),
        )
        if fact.gang_key is not None:
            ask.job_id, ask.gang_key, ask.rank = fact.job_id or fact.allocation_id, fact.gang_key, fact.rank
        if fact.waits_for:
            self._jobs.wait_for(ask, fact.waits_for)
        self._asks.begin(ask.allocation_key, book.add(ask))
        self._asks.live[ask.allocation_key] = ask
        self._group_sizes[ask.group_id] += 1
        self._totals.count_ask(ask, 1)

    def _change_ask(self, fact: facts.AskResized | facts.AskUpdated) -> None:
        book, ask = self.book, self._uncounted(fact.allocation_key)
        if ask.resized:
            book.close(self._sizes[ask.allocation_id])
        else:
            span = (book.partition, ask.ordinal, ask.from_ns, book.now)
            book.add(_version_of(ask, span, ask.actor))
        if ask.allocated_ns is None:
            self._group_sizes[fact.group_id] += 1
            self._leave_group(ask)
            ask.group_id = fact.group_id
        if isinstance(fact, facts.AskResized):
            ask.resource = fact.resource
        else:
            ask.priority, ask.held, ask.time_limit, ask.requeue = (
                fact.priority,
                fact.held,
                fact.time_limit,
                fact.requeue,
            )
        ask.resized = True
        self._sizes[ask.allocation_id] = book.add(_version_of(ask, book.span(), fact.actor))
        self._totals.count_ask(ask, 1)

    def _allocate(self, fact: facts.Allocated) -> None:
        ask = self._uncounted(fact.allocation_key)
        self._leave_group(ask)
        ask.allocated_ns, ask.allocated_ordinal = self.book.now, self.book.next_ordinal()
        ask.node_id, ask.adopted, ask.devices = fact.node_id, fact.adopted, fact.devices or None
        self._jobs.end_plan(fact)
        self._subjects.allocated.add(ask.allocation_id)
        self._totals.count_ask(ask, 1)

    def _request_release(self, fact: facts.ReleaseRequested) -> None:
        ask = self._uncounted(fact.allocation_key)
        ask.requested_ns, ask.request_ordinal, ask.deadline_ns = self.book.now, self.book.next_ordinal(), fact.deadline
        ask.termination_type, ask.request_cause = fact.termination_type, fact.cause
        ask.request_message, ask.request_actor = fact.message, fact.actor
        ask.request_requeue, ask.moves_to = fact.requeue, fact.moves_to
        self._totals.count_ask(ask, 1)
        if fact.preemption is not None:
            self._preempt(ask, fact.preemption, fact.deadline)

    def _preempt(self, ask: rows.Ask, why: facts.Preemption, deadline: int) -> None:
        by = None if why.preemptor_key is None else self._asks.live[why.preemptor_key]
        preemptor: tuple[int | None, str | None, str | None, str | None] = (None, None, None, None)
        if by is not None:
            preemptor = (by.allocation_id, by.allocation_key, by.application_id, by.user_name)
        claimant, victim = why.claimant, why.victim
        values = (
            *self.book.span(),
            *(why.rule, deadline, ask.allocation_id, ask.allocation_key, ask.application_id, ask.queue, ask.user_name),
            *(ask.node_id, ask.resource, ask.allocated_ns),
            *preemptor,
            *(claimant.queue, claimant.used, claimant.leaving, claimant.guaranteed, claimant.max),
            *(victim.queue, victim.used, victim.leaving, victim.guaranteed, victim.max),
        )
        self._preemptions[ask.allocation_id] = self.book.add(rows.Preemption(*values))

    def _fall_overdue(self, fact: facts.ReleaseOverdue) -> None:
        ask = self._asks.live[fact.allocation_key]
        ask.overdue_ns = self.book.now
        self.book.touch(ask)

    def _end_ask(self, fact: facts.AskEnded) -> None:
        ask = self._asks.end(fact.allocation_key)
        self._totals.count_ask(ask, -1)
        if ask.allocated_ns is None:
            self._leave_group(ask)
        self._jobs.end_ask(ask)
        ask.end_ordinal, ask.termination_type = self.book.next_ordinal(), fact.termination_type
        ask.end_cause, ask.end_message, ask.end_actor = fact.cause, fact.message, fact.actor
        ask.exit_code, ask.requeued = fact.exit_code, fact.requeued
        self.book.close(ask)
        self.book.close(self._sizes.pop(ask.allocation_id, None))
        self.book.close(self._preemptions.pop(ask.allocation_id, None))

    def _uncounted(self, key: str) -> rows.Ask:
        """The ask, taken out of its queue's totals so that it can be changed."""
        ask = self._asks.live[key]
        self._totals.count_ask(ask, -1)
        self.book.touch(ask)
        return ask

    # Waiting

    def _set_reason(self, fact: facts.GroupWaits) -> None:
        old, reason = self._group_waits.get(fact.group_id), (fact.code, fact.subject, fact.no_preemption)
        if old is None or reason != (old.code, old.subject, old.no_preemption):  # A new leader repeats every reason.
            self.book.close(old)
            self._group_waits[fact.group_id] = self.book.add(rows.GroupWait(*self.book.span(), fact.group_id, *reason))

    def _leave_group(self, ask: rows.Ask) -> None:
        self._group_sizes[ask.group_id] -= 1
        if not self._group_sizes[ask.group_id]:
            self._group_sizes.pop(ask.group_id)
            self.book.close(self._group_waits.pop(ask.group_id, None))

    def _reserve(self, fact: facts.Reserved) -> None:
        self._keep_node(fact.allocation_key, fact.node_id, "RESERVATION")
        self._jobs.end_plan(fact)

    def _claim(self, fact: facts.Claimed) -> None:
        reservation = self._reservations[fact.allocation_key, False]
        self.book.close(reservation)
        self._keep_node(fact.allocation_key, reservation.node_id, "CLAIM")

    def _begin_swap(self, fact: facts.SwapBegun) -> None:
        swap = self._keep_node(fact.allocation_key, fact.node_id, "SWAP")
        swap.placeholder_key = fact.placeholder_key
        swap.placeholder_id = self._asks.live[fact.placeholder_key].allocation_id

    def _keep_node(self, key: str, node_id: str, kind: str) -> rows.Reservation:
        row = rows.Reservation(*self.book.span(), self._asks.live[key].allocation_id, key, node_id, kind)
        self._reservations[key, kind == "SWAP"] = row
        return self.book.add(row)

    def _free_node(self, fact: facts.Unreserved | facts.SwapEnded) -> None:
        self.book.close(self._reservations.pop((fact.allocation_key, isinstance(fact, facts.SwapEnded)), None))

    def _pass_over(self, fact: facts.Fact) -> None:
        """Timers and remembered Replies are the engine's own business, and notices are kept as events."""


def _version_of(ask: rows.Ask, span: tuple[str, int, int, int | None], actor: str | None) -> rows.AskSize:
    terms = ask.priority, ask.held, ask.time_limit, ask.requeue
    return rows.AskSize(*span, ask.allocation_id, ask.resource, ask.group_id, actor, *terms)


def _refuse(_: Projection, fact: facts.Fact) -> None:
    raise EvenhandError(f"history has no rule for the fact {type(fact).__name__}, and must not leave it out")


HANDLERS: Final[dict[type, Callable[[Projection, Any], None]]] = {
    facts.Configured: Projection._configure,
    facts.QueueAdded: Projection._set_queue,
    facts.QueueChanged: Projection._set_queue,
    facts.QueueRemoved: Projection._remove_queue,
    facts.NodeRegistered: Projection._register_node,
    facts.NodeChanged: Projection._change_node,
    facts.NodeRemoved: Projection._remove_node,
    facts.AppSubmitted: Projection._submit,
    facts.AppRejected: Projection._reject,
    facts.AppCharged: Projection._charge,
    facts.AppStateChanged: Projection._change_state,
    facts.AppHeld: Projection._hold,
    facts.AppRemovalRequested: Projection._request_removal,
    facts.AppRemoved: Projection._remove_application,
    facts.AppExpired: Projection._expire,
    facts.GangCompleted: Projection._complete_gang,
    facts.AskAdded: Projection._add_ask,
    facts.AskResized: Projection._change_ask,
    facts.AskUpdated: Projection._change_ask,
    facts.Allocated: Projection._allocate,
    facts.Reserved: Projection._reserve,
    facts.Unreserved: Projection._free_node,
    facts.Claimed: Projection._claim,
    facts.SwapBegun: Projection._begin_swap,
    facts.SwapEnded: Projection._free_node,
    facts.ReleaseRequested: Projection._request_release,
    facts.ReleaseOverdue: Projection._fall_overdue,
    facts.AskEnded: Projection._end_ask,
    facts.GroupWaits: Projection._set_reason,
    facts.Restored: Projection._pass_over,
    facts.QuotaTimerSet: Projection._pass_over,
    facts.QuotaEnforced: Projection._pass_over,
    facts.GangTimerSet: Projection._pass_over,
    facts.AppClosing: Projection._pass_over,
    facts.AskNoticed: Projection._pass_over,
    facts.Answered: Projection._pass_over,
    facts.PastUsage: Projection._set_account,
    facts.NodeDrained: lambda self, fact: self._maintenance.set_drain(fact),
    facts.NodeHealthChanged: lambda self, fact: self._maintenance.set_quarantine(fact),
    facts.GangAdded: lambda self, fact: self._jobs.add_gang(fact),
    facts.GangEnded: lambda self, fact: self._jobs.end_gang(fact),
    facts.DependencyMet: lambda self, fact: self._jobs.meet_dependency(fact),
    facts.Planned: lambda self, fact: self._jobs.set_plan(fact),
    facts.PlanEnded: lambda self, fact: self._jobs.end_plan(fact),
}
