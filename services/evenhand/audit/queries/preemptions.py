"""Who was preempted, for whom, and what came of it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import Outcome, Page, PreemptionRow, Rule, Taking
from evenhand.audit.queries import gangs, tags
from evenhand.audit.queries.amounts import hours
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.audit.questions import Preemptions, Takings
from evenhand.history import tables
from evenhand.model.facts import Standing
from evenhand.model.messages import Preemptor
from evenhand.model.quantities import SECOND, Resource, shown_amount

_TABLE: Final = tables.preemptions
_OUTCOMES: Final[dict[str, Outcome]] = {"RELEASED": "CONFIRMED", "DEADLINE": "FORCED"}


def search(scope: Scope, question: Preemptions) -> Page[PreemptionRow]:
    where = _filters(scope, question)
    if question.victim is not None:
        where.append(_TABLE.c.allocation_id == question.victim)
    if (after := scope.after(int)) is not None:
        where.append(_TABLE.c.ordinal < after if question.newest_first else _TABLE.c.ordinal > after)
    found = find(scope, *where, newest_first=question.newest_first, limit=question.limit + 1)
    return scope.page(question, list(found.values()), lambda index: list(found)[index])


def find(scope: Scope, *where: Condition, newest_first: bool = False, limit: int = 0) -> dict[int, PreemptionRow]:
    """The rows by their ordinal."""
    own = _of_ask(scope, "victim", "end_cause", "overdue_ns", "gang_key", "job_id", "attempt", "request_requeue")
    query = sa.select(*scope.columns(_TABLE), *own, *_of_ask(scope, "preemptor", "allocated_ns", "gang_key"))
    query = query.where(scope.begun(_TABLE), *where)
    query = query.order_by(_TABLE.c.ordinal.desc() if newest_first else _TABLE.c.ordinal).limit(limit or None)
    found = scope.connection.execute(query).all()
    work = _work_of_gangs(scope, found)
    return {row.ordinal: _row(scope, row, work.get((row.victim_job_id, row.victim_attempt))) for row in found}


def _of_ask(scope: Scope, side: str, *names: str) -> list[sa.Label[Any]]:
    ask = tables.asks
    its = scope.own(ask), ask.c.allocation_id == (_TABLE.c.allocation_id if side == "victim" else _TABLE.c.preemptor_id)
    return [
        sa.select(scope.as_then(ask.c[name])).where(*its).scalar_subquery().label(f"{side}_{name}") for name in names
    ]


def _work_of_gangs(scope: Scope, victims: Sequence[SqlRow]) -> dict[tuple[int, int], "_Work"]:
    """By job and attempt, what all of its members had done when they ended or were asked to."""
    ask, work = tables.asks.c, defaultdict[tuple[int, int], _Work](_Work)
    if jobs := {victim.victim_job_id for victim in victims if victim.victim_gang_key is not None}:
        ran = sa.func.coalesce(ask.requested_ns, ask.to_ns) - ask.allocated_ns
        query = sa.select(ask.job_id, ask.attempt, ask.resource, ran).where(scope.own(tables.asks), ran.is_not(None))
        for job_id, attempt, resource, time in scope.stream(query.where(ask.job_id.in_(jobs))):
            work[job_id, attempt].add(resource, time)
    return work


def takings(scope: Scope, question: Takings) -> Page[Taking]:
    found = sums(scope, *_filters(scope, question))
    return scope.page_of_all(
        question, sorted(found, key=lambda row: (-row.victims, row.by_queue or "", row.from_queue))
    )


def sums(scope: Scope, *where: Condition, work_since: int = 0) -> list[Taking]:
    """Work that was done before `work_since` is left out of the hours lost."""
    where = (scope.begun(_TABLE), *where)
    pairs: dict[tuple[str | None, str], _Taken] = defaultdict(_Taken)
    taker = sa.case((_TABLE.c.preemptor_id.is_not(None), _TABLE.c.claimant_queue)).label("taker")
    own = _TABLE.c["queue", "rule", "allocation_id", "resource", "allocated_ns", "from_ns"]
    for row in scope.stream(sa.select(taker, *own, *_of_ask(scope, "victim", "job_id", "attempt")).where(*where)):
        pairs[row.taker, row.queue].add(row)
        pairs[row.taker, row.queue].work.add(row.resource, row.from_ns - max(row.allocated_ns, work_since))
    others = gangs.lost_with_victims(scope, *where)
    query = sa.select(taker, _TABLE.c.queue, *others.c["resource", "allocated_ns", "stopped_ns"]).where(
        scope.own(_TABLE)
    )
    for row in scope.stream(query.where(_TABLE.c.ordinal == others.c.ordinal)):
        pairs[row.taker, row.queue].work.add(row.resource, max(row.stopped_ns - max(row.allocated_ns, work_since), 0))
    return [taken.row(*pair) for pair, taken in pairs.items()]


class _Work(Counter[str]):
    """Stored units times nanoseconds."""

    def add(self, resource: Resource, time: int) -> None:
        for name, amount in resource.items_stored:
            self[name] += amount * time

    def in_hours(self) -> dict[str, float]:
        return {name: hours(name, work) for name, work in sorted(self.items())}


class _Taken:
    def __init__(self) -> None:
        self.run_time = 0
        self.amounts: Counter[str] = Counter()
        self.rules: Counter[Rule] = Counter()
        self.jobs: set[tuple[int, int]] = set()
        self.work = _Work()

    def add(self, victim: SqlRow) -> None:
        self.rules[victim.rule] += 1
        self.jobs.add((victim.victim_job_id or victim.allocation_id, victim.victim_attempt))
        self.run_time += _run_time(victim)
        self.amounts.update(victim.resource.stored)

    def row(self, by_queue: str | None, from_queue: str) -> Taking:
        amounts = {name: shown_amount(name, amount) for name, amount in sorted(self.amounts.items())}
        return Taking(
            by_queue=by_queue,
            from_queue=from_queue,
            victims=self.rules.total(),
            resource=amounts,
            run_time_lost=self.run_time / SECOND,
            hours_lost=self.work.in_hours(),
            jobs=len(self.jobs),
            rules=dict(self.rules.most_common()),
        )


def _filters(scope: Scope, question: Preemptions | Takings) -> list[Condition]:
    columns, asks = _TABLE.c, tables.asks
    where = [] if scope.since is None else [columns.from_ns >= scope.since]
    names = [] if question.app is None else [asks.c.application_id == question.app]
    for name in names if question.key is None else [*names, gangs.has_key(scope, question.key)]:
        named = sa.select(asks.c.allocation_id).where(scope.own(asks), name)
        where.append(columns.allocation_id.in_(named) | columns.preemptor_id.in_(named))
    if question.user is not None:
        sides = ((columns.user_name, columns.queue), (columns.preemptor_user_name, columns.claimant_queue))
        where.append(sa.or_(*((user == question.user) & scope.discloses(queue) for user, queue in sides)))
    if question.tag:
        either = (columns.allocation_id, columns.preemptor_id)
        where.append(sa.or_(*(tags.on_ask_with_id(scope, column, question.tag) for column in either)))
    if (queue := question.queue) is not None:
        where.append(tables.in_subtree(columns.queue, queue) | tables.in_subtree(columns.claimant_queue, queue))
    if question.from_queue is not None:
        where.append(tables.in_subtree(columns.queue, question.from_queue))
    if question.node is not None:
        where.append(columns.node_id == question.node)
    return where


def _run_time(row: SqlRow) -> int:
    """The work lost is what was done until the request. The time that a victim then takes to stop is not work."""
    return int(row.from_ns - row.allocated_ns)


def _row(scope: Scope, row: SqlRow, work: _Work | None) -> PreemptionRow:
    """`work` is that of its gang, if it has one."""
    if work is None:
        (work := _Work()).add(row.resource, _run_time(row))
    ended, preemptor_allocated = scope.known(row.to_ns), scope.known(row.preemptor_allocated_ns)
    outcome: Outcome = "PENDING" if scope.known(row.victim_overdue_ns) is None else "OVERDUE"
    preemptor = None
    if row.preemptor_key is not None:
        preemptor = Preemptor(row.preemptor_key, row.preemptor_application_id, row.claimant_queue)
    return PreemptionRow(
        timestamp_nano=row.from_ns,
        allocation_key=row.allocation_key,
        allocation_id=row.allocation_id,
        application_id=row.application_id,
        queue=row.queue,
        user=row.user_name,
        node_id=row.node_id,
        resource=row.resource,
        rule=row.rule,
        preemptor=preemptor,
        preemptor_allocation_id=row.preemptor_id,
        victim=_standing(row, "victim"),
        claimant=_standing(row, "claimant"),
        deadline_nano=row.deadline_ns,
        ended_nano=ended,
        outcome=outcome if ended is None else _OUTCOMES.get(row.victim_end_cause, "GONE"),
        run_time_lost=_run_time(row) / SECOND,
        preemptor_ran=None if preemptor is None else preemptor_allocated is not None,
        preemptor_allocated_nano=preemptor_allocated,
        preemptor_user=row.preemptor_user_name,
        gang_key=row.victim_gang_key,
        attempt=row.victim_attempt,
        requeued=row.victim_request_requeue,
        preemptor_gang_key=row.preemptor_gang_key,
        hours_lost=work.in_hours(),
    )


def _standing(row: SqlRow, side: str) -> Standing:
    return Standing(*(getattr(row, f"{side}_{part}") for part in ("queue", "used", "leaving", "guaranteed", "maximum")))
