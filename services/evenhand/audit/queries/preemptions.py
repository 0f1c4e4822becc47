"""Who was preempted, for whom, and what came of it."""

from collections import Counter, defaultdict
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import Outcome, Page, PreemptionRow, Taking
from evenhand.audit.queries import tags
from evenhand.audit.queries.amounts import hours
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.audit.questions import Preemptions, Takings
from evenhand.history import tables
from evenhand.model.facts import Standing
from evenhand.model.messages import Preemptor
from evenhand.model.quantities import SECOND, shown_amount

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

    def of_ask(allocation_id: sa.Column[int], name: str) -> sa.Label[Any]:
        query = sa.select(scope.as_then(tables.asks.c[name])).where(scope.own(tables.asks))
        return query.where(tables.asks.c.allocation_id == allocation_id).scalar_subquery().label(f"ask_{name}")

    victim, preemptor = _TABLE.c.allocation_id, _TABLE.c.preemptor_id
    query = sa.select(*scope.columns(_TABLE), of_ask(victim, "end_cause"), of_ask(victim, "overdue_ns"))
    query = query.add_columns(of_ask(preemptor, "allocated_ns")).where(scope.begun(_TABLE), *where)
    query = query.order_by(_TABLE.c.ordinal.desc() if newest_first else _TABLE.c.ordinal).limit(limit or None)
    return {row.ordinal: _row(scope, row) for row in scope.connection.execute(query)}


def takings(scope: Scope, question: Takings) -> Page[Taking]:
    names = ("rule", "claimant_queue", "queue", "resource", "allocated_ns", "from_ns")
    query = sa.select(*(_TABLE.c[name] for name in names)).where(scope.begun(_TABLE), *_filters(scope, question))
    pairs: dict[tuple[str | None, str], _Taken] = defaultdict(_Taken)
    for row in scope.stream(query):
        taken, lost = pairs[None if row.rule == "QUOTA" else row.claimant_queue, row.queue], _run_time(row)
        taken.victims += 1
        taken.run_time += lost
        for name, amount in row.resource.items_stored:
            taken.amounts[name] += amount
            taken.work[name] += amount * lost
    found = [taken.row(*pair) for pair, taken in pairs.items()]
    return scope.page_of_all(
        question, sorted(found, key=lambda row: (-row.victims, row.by_queue or "", row.from_queue))
    )


class _Taken:
    def __init__(self) -> None:
        self.victims = self.run_time = 0
        self.amounts: Counter[str] = Counter()
        self.work: Counter[str] = Counter()

    def row(self, by_queue: str | None, from_queue: str) -> Taking:
        amounts = {name: shown_amount(name, amount) for name, amount in sorted(self.amounts.items())}
        lost = {name: hours(name, work) for name, work in sorted(self.work.items())}
        return Taking(
            by_queue=by_queue,
            from_queue=from_queue,
            victims=self.victims,
            resource=amounts,
            run_time_lost=self.run_time / SECOND,
            hours_lost=lost,
        )


def _filters(scope: Scope, question: Preemptions | Takings) -> list[Condition]:
    columns, asks = _TABLE.c, tables.asks
    where = [] if scope.since is None else [columns.from_ns >= scope.since]
    for name, column in ((question.key, asks.c.allocation_key), (question.app, asks.c.application_id)):
        if name is not None:
            named = sa.select(asks.c.allocation_id).where(scope.own(asks), column == name)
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


def _row(scope: Scope, row: SqlRow) -> PreemptionRow:
    ended, preemptor_allocated = scope.known(row.to_ns), scope.known(row.ask_allocated_ns)
    outcome: Outcome = "PENDING" if scope.known(row.ask_overdue_ns) is None else "OVERDUE"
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
        outcome=outcome if ended is None else _OUTCOMES.get(row.ask_end_cause, "GONE"),
        run_time_lost=_run_time(row) / SECOND,
        preemptor_ran=None if preemptor is None else preemptor_allocated is not None,
        preemptor_allocated_nano=preemptor_allocated,
        preemptor_user=row.preemptor_user_name,
    )


def _standing(row: SqlRow, side: str) -> Standing:
    return Standing(*(getattr(row, f"{side}_{part}") for part in ("queue", "used", "leaving", "guaranteed", "maximum")))
