"""A past moment as the engine saw it, so that the engine's own rules can be asked about it.

It is a real `State`, folded from facts that are made up from history's rows. They have only what the rules read.
Loading costs as much as there is work, so it is done in three depths: one job, all that holds room, and everything.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Final

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.queries import apps, asks, shares
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.engine import State
from evenhand.engine.state.ended import EndedJob
from evenhand.engine.state.entities import Ask
from evenhand.history import rows, tables
from evenhand.history.specs import values_of
from evenhand.model import facts

_ASKS: Final = tables.asks
_APPS: Final = tables.applications
_FIXED: Final = (
    "allocation_id", "allocation_key", "application_id", "task_group", "placeholder", "originator", "gang_key",
    "allow_preempt_self", "allow_preempt_other", "required_node", "node_selector", "job_id", "attempt",
)  # fmt: skip
_CHANGING: Final = ("resource", "priority", "held", "time_limit", "requeue", "group_id")
_OTHERS: Final = (
    "created_ns", "rank", "other_fields", "node_id", "devices", "allocated_ns", "requested_ns", "overdue_ns",
    "termination_type", "request_cause", "deadline_ns", "request_requeue", "moves_to",
)  # fmt: skip
_ENDED_RECALLED: Final = 2_000  # The engine guesses run times from the newest of the jobs that have ended.


class Reenactment:
    """At first it has the queues and the nodes. `queues` must have parents before their children."""

    def __init__(self, scope: Scope, queues: Iterable[rows.Queue], nodes: Iterable[rows.Node]) -> None:
        self._scope = scope
        self.state = state = State()
        state.apply(facts.Configured("", scope.settings, None))
        for queue in queues:
            state.apply(facts.QueueAdded(queue.path, queue.settings, queue.dynamic))
        for node in sorted(nodes, key=lambda node: (node.registered_ns, node.ordinal)):
            self._add_node(node)
        for drain in self._held(rows.Drain):
            state.apply(facts.NodeDrained(drain.node_id, True, drain.evict_ns, "", None))
        for quarantine in self._held(rows.Quarantine):
            state.apply(facts.NodeHealthChanged(quarantine.node_id, quarantined_until=quarantine.until_ns))
        state.now = scope.until

    def add(self, which: Condition) -> list[Ask]:
        """The live asks that meet the condition, oldest first. Their applications and gangs come with them."""
        scope, state = self._scope, self.state
        self._add_applications(sa.select(_ASKS.c.application_number).where(scope.held(_ASKS), which))
        found = list(scope.stream(sa.select(*self._columns).where(scope.held(_ASKS), which)))
        found.sort(key=lambda row: row.allocation_id)
        for row in found:
            if row.allocation_key not in state.asks:
                self._add_ask(row)
        state.now = scope.until
        return [state.asks[row.allocation_key] for row in found]

    @cached_property
    def crowded(self) -> State:
        """The state with all allocations, reservations, claims and swaps."""
        scope, kept = self._scope, tables.reservations
        self.add(
            asks.allocated(scope) | _ASKS.c.allocation_id.in_(sa.select(kept.c.allocation_id).where(scope.held(kept)))
        )
        victims = defaultdict(list)
        for victim in self._held(rows.Preemption):
            victims[victim.preemptor_id].append(victim)
        for reservation in self._held(rows.Reservation):
            self._keep(reservation, victims[reservation.allocation_id])
        self.state.now = scope.until
        return self.state

    @cached_property
    def complete(self) -> State:
        """The state with all that waits too, from which an engine can go on."""
        state, waiting = self.crowded, self.add(~asks.allocated(self._scope))
        by_id = {ask.spec.allocation_id: ask for ask in waiting}
        for row in self._held(rows.Dependency):
            ask = by_id[row.allocation_id]
            state.set_dependencies(ask, (*ask.waits_for, row.after_key))
            ask.spec = replace(ask.spec, waits_for=ask.waits_for)
        for plan in self._held(rows.Plan):
            key = by_id[plan.allocation_id].key
            state.apply(facts.Planned(key, plan.seniority, plan.since_ns, plan.moved_ns, plan.starts_ns, plan.nodes))
        for account in shares.accounts(self._scope):
            state.apply(account)
        for allocation_id, count in self._rounds():
            by_id[allocation_id].rounds = count
        self._recall_finished_members()
        self._recall_run_times()
        for app in state.apps.values():
            if not app.gang_complete and app.placeholders_allocated:
                first = min(ask.allocated_at for ask in app.asks.values() if ask.node and ask.spec.placeholder)
                app.gang_due = max(first + app.spec.placeholder_timeout, state.now)
        numbers = (number for ask in state.asks.values() for number in (ask.spec.allocation_id, ask.group_id))
        state.last_number = max(numbers, default=0)
        return state

    def _held(self, kind: type[rows.Row]) -> list[Any]:
        table = tables.TABLE_OF[kind]
        return self._scope.load(kind, self._scope.held(table), order=[table.c.ordinal + 0])

    @cached_property
    def _columns(self) -> list[sa.Label[Any]]:
        plain = [self._scope.as_then(_ASKS.c[name]).label(name) for name in (*_FIXED, *_OTHERS)]
        return [*plain, *(asks.term(self._scope, name).label(name) for name in _CHANGING)]

    @cached_property
    def _gangs(self) -> dict[str, facts.GangAdded]:
        """A cut may fall within the instant in which a gang ends, so those of that instant are here too."""
        gangs, scope = tables.gangs, self._scope
        live = scope.begun(gangs), gangs.c.to_ns.is_(None) | (gangs.c.to_ns >= scope.until)
        columns = gangs.c["gang_key", "application_id", "job_id", "size", "same_attribute", "one_per_node", "actor"]
        query = sa.select(*columns).where(*live).order_by(gangs.c.ordinal + 0)
        return {row.gang_key: facts.GangAdded(*row) for row in scope.connection.execute(query)}

    def _add_node(self, node: rows.Node) -> None:
        common, hardware = (node.node_id, node.capacity, node.attributes, node.schedulable), (node.devices, node.taints)
        self.state.apply(facts.NodeRegistered(*common, None, None, *hardware))
        if node.occupied or node.lapsed:
            self.state.apply(facts.NodeChanged(*common, node.occupied, node.lapsed, None, *hardware))

    def _add_applications(self, numbers: sa.Select[Any]) -> None:
        scope, state = self._scope, self.state
        names = "application_id application_number from_ns queue user_name placeholder_ask hard placeholder_timeout_ns"
        columns = _APPS.c[(*names.split(), "charged_group", "gang_completed_ns", "removal_requested_ns")]
        query = sa.select(*columns, apps.state(scope).label("state"))
        for row in scope.stream(query.where(scope.own(_APPS), _APPS.c.application_number.in_(numbers))):
            if row.application_id not in state.apps:
                state.now = row.from_ns
                state.apply(_submission(row))
                app = state.apps[row.application_id]
                app.state, app.group, app.started = row.state, row.charged_group, row.state == "RUNNING"
                app.gang_complete = scope.known(row.gang_completed_ns) is not None
                app.removed = scope.known(row.removal_requested_ns) is not None

    def _add_ask(self, row: SqlRow) -> None:
        state, key, known = self.state, row.allocation_key, self._scope.known
        if row.gang_key is not None and row.gang_key not in state.gangs:
            state.apply(self._gangs[row.gang_key])
        state.apply(_arrival(row))
        if known(row.allocated_ns) is not None:
            state.now = row.allocated_ns
            state.apply(facts.Allocated(key, row.node_id, False, row.devices or {}))
        if known(row.requested_ns) is not None:
            why = row.termination_type, row.request_cause, row.deadline_ns, "", None, None, None
            state.apply(facts.ReleaseRequested(key, *why, row.request_requeue, row.moves_to))
        if known(row.overdue_ns) is not None:
            state.apply(facts.ReleaseOverdue(key))

    def _keep(self, kept: rows.Reservation, victims: list[rows.Preemption]) -> None:
        key, self.state.now = kept.allocation_key, kept.from_ns
        if kept.placeholder_key is not None:
            self.state.apply(facts.SwapBegun(key, kept.placeholder_key, kept.node_id))
            return
        self.state.apply(facts.Reserved(key, kept.node_id))
        if kept.kind == "CLAIM":
            this_round = tuple(victim.allocation_key for victim in victims if victim.ordinal > kept.ordinal)
            self.state.apply(facts.Claimed(key, this_round))

    def _rounds(self) -> Iterable[SqlRow]:
        """For each waiting ask that has taken victims, how often it did."""
        scope, victims = self._scope, tables.preemptions
        waiting = sa.select(_ASKS.c.allocation_id).where(scope.held(_ASKS), ~asks.allocated(scope))
        query = sa.select(victims.c.preemptor_id, sa.func.count(victims.c.from_ns.distinct()))
        return scope.stream(
            query.where(scope.begun(victims), victims.c.preemptor_id.in_(waiting)).group_by("preemptor_id")
        )

    def _recall_finished_members(self) -> None:
        """A further attempt of their gang would run them again."""
        state = self.state
        if partial := [gang.spec.job_id for gang in state.gangs.values() if len(gang.members) < gang.spec.size]:
            query = sa.select(*self._columns).where(self._scope.begun(_ASKS), _ASKS.c.job_id.in_(partial))
            for row in self._scope.stream(query.order_by(_ASKS.c.attempt)):
                gang = state.gangs[row.gang_key]
                if row.allocation_key not in gang.members:
                    gang.finished[row.allocation_key], state.gang_of[row.allocation_key] = _arrival(row), gang

    def _recall_run_times(self) -> None:
        scope, end = self._scope, _ASKS.c.to_ns
        newest = scope.load(rows.Ask, scope.own(_ASKS), end <= scope.until, order=[end.desc()], limit=_ENDED_RECALLED)
        for row in sorted(newest, key=lambda row: row.end_ordinal or 0):
            if row.end_cause == "RELEASED" and row.node_id and row.requested_ns is None and not row.exit_code:
                self.state.ended_jobs.pop(row.allocation_key, None)
                self.state.ended_jobs[row.allocation_key] = _success(row)


def _submission(app: SqlRow) -> facts.AppSubmitted:
    return facts.AppSubmitted(
        application_id=app.application_id,
        number=app.application_number,
        queue=app.queue,
        requested_queue=app.queue,
        user=app.user_name,
        groups=(),
        tags={},
        placeholder_ask=app.placeholder_ask,
        hard=app.hard,
        placeholder_timeout=app.placeholder_timeout_ns,
        completing_timeout=0,
        actor=None,
    )


def _arrival(ask: SqlRow) -> facts.AskAdded:
    fields = {name: getattr(ask, name) for name in (*_FIXED, *_CHANGING)}
    others = values_of(ask.other_fields) if ask.other_fields else {}
    return facts.AskAdded(**fields, **others, created=ask.created_ns, rank=ask.rank or 0, actor=None)


def _success(ask: rows.Ask) -> EndedJob:
    return EndedJob(
        key=ask.allocation_key,
        application_id=ask.application_id,
        user=ask.user_name,
        queue=ask.queue,
        job_id=ask.job_id or ask.allocation_id,
        gang_key=ask.gang_key,
        attempt=ask.attempt,
        allocation_id=ask.allocation_id,
        node_id=ask.node_id,
        resource=ask.resource,
        started=ask.allocated_ns,
        time=ask.to_ns or 0,
        termination_type="STOPPED_BY_RM",
        cause="RELEASED",
        exit_code=ask.exit_code,
        message="",
        succeeded=True,
    )
