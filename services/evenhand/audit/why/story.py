"""`why`: the story of each life of a key."""

from functools import partial
from typing import Final

import sqlalchemy as sa

from evenhand.audit.answers import AskRow, Life, Plan, Story
from evenhand.audit.queries import asks, gangs, preemptions
from evenhand.audit.queries.names import not_yet
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.stretches import Wait
from evenhand.audit.questions import Why
from evenhand.audit.why import endings, steps
from evenhand.audit.why.outlook import Prospects
from evenhand.history import rows, tables
from evenhand.model.workers import log_path

_ASKS: Final = tables.asks


def tell(scope: Scope, question: Why) -> Story:
    """An attempt of a gang is found by the member that began it."""
    ids = sa.select(_ASKS.c.allocation_id).where(scope.begun(_ASKS)).correlate(None)
    attempts = ids.with_only_columns(sa.func.min(_ASKS.c.allocation_id + 0)).group_by(_ASKS.c.job_id, _ASKS.c.attempt)
    each = ids.where(_ASKS.c.allocation_key == question.key).union_all(
        attempts.where(gangs.is_member(scope, question.key))
    )
    named = scope.own(_ASKS), _ASKS.c.allocation_id.in_(each)
    found = scope.load(rows.Ask, *named, order=[(_ASKS.c.allocation_id + 0).desc()], limit=question.limit)
    if not found:
        return _of_application(scope, question)
    count = scope.connection.execute(sa.select(sa.func.count()).where(*named)).scalar_one()
    told = _lives(scope, question, found)
    return Story(*scope.header, question.key, told, count - len(found), of_gang=told[-1].ask.members is not None)


def _of_application(scope: Scope, question: Why) -> Story:
    apps = tables.applications
    latest = sa.select(sa.func.max(apps.c.application_number + 0)).where(scope.begun(apps))
    number = scope.connection.scalar(latest.where(apps.c.application_id == question.key))
    if number is None:
        raise not_yet("ask", question.key)
    own = (_ASKS.c.application_id == question.key) & (_ASKS.c.application_number == number)
    its = scope.begun(_ASKS), own, asks.stands_for_job(scope)
    urgency = sa.case({"WAITING": 0, "ENDED": 2}, value=asks.state(scope), else_=1)
    found = scope.load(rows.Ask, *its, order=[urgency, (_ASKS.c.allocation_id + 0).desc()], limit=question.limit)
    count = scope.connection.execute(sa.select(sa.func.count()).where(*its)).scalar_one()
    told = _lives(scope, question, found, whole=True)
    return Story(*scope.header, question.key, told, count - len(found), of_application=True)


def _lives(scope: Scope, question: Why, found: list[rows.Ask], whole: bool = False) -> tuple[Life, ...]:
    """A member stands for its whole gang, unless it was asked about by its own key."""
    waiting = [ask for ask in found if scope.known(ask.allocated_ns) is None and scope.known(ask.to_ns) is None]
    prospects = None
    if waiting and question.outlook and scope.cut is None:  # No engine goes on from the middle of a decision.
        prospects = Prospects(scope, waiting[0].queue, [ask.allocation_key for ask in waiting])
    return tuple(
        _life(
            scope,
            ask,
            whole or ask.allocation_key != question.key,
            question.limit,
            prospects if ask in waiting else None,
        )
        for ask in sorted(found, key=lambda ask: ask.allocation_id)
    )


def _life(scope: Scope, ask: rows.Ask, whole: bool, limit: int, prospects: Prospects | None) -> Life:
    key, whole, job = ask.allocation_key, whole and ask.gang_key is not None, _gang_of(scope, ask)
    if whole:
        ask = next(member for member in job if member.attempt == ask.attempt)
    wait, table = Wait(scope, ask, job), tables.preemptions
    row, members = _rows(scope, ask, whole)
    ids = [member.allocation_id for member in wait.members]
    as_victim = preemptions.find(scope, table.c.allocation_id.in_(ids if whole else [ask.allocation_id]))
    preempted = {victim.allocation_id: victim for victim in as_victim.values()}
    stretches = wait.stretches()
    shown = stretches[-limit:]
    since = shown[0].since if len(shown) < len(stretches) else ask.from_ns
    log = _log(scope, min(wait.members, key=lambda member: member.rank or 0) if whole else ask)
    # Sorting keeps this order within an instant.
    told = [
        steps.arrival(wait, row),
        *steps.changes(wait),
        *steps.warnings(wait),
        *steps.reservations(wait, since),
        *steps.waiting(wait, shown, partial(prospects.settings_to_preempt, key) if prospects else tuple),
        *steps.plans(wait, since),
        *steps.running(wait, row, log),
        *(endings.gang_steps(scope, wait.members, preempted) if whole else ()),
        *(() if whole else endings.steps(scope, ask, preempted.get(ask.allocation_id))),
    ]
    plan = None
    if own := holding(wait.plans, scope.until):
        plan = Plan(ask.gang_key or ask.allocation_key, ask.queue, own.since_ns, own.starts_ns, own.nodes)
    return Life(
        ask=row,
        steps=tuple(sorted(told, key=lambda step: step.since_nano)),
        stretches_omitted=len(stretches) - len(shown),
        preempted=next(iter(preempted.values()), None),
        victims=tuple(preemptions.find(scope, table.c.preemptor_id.in_(ids)).values()),
        log=log,
        members=members,
        plan=plan,
        outlook=prospects.outlook(key, plan) if prospects else None,
    )


def _gang_of(scope: Scope, ask: rows.Ask) -> list[rows.Ask]:
    """The members in its attempt and in the one before."""
    if ask.gang_key is None:
        return []
    its = _ASKS.c.job_id == ask.job_id, _ASKS.c.attempt.between(ask.attempt - 1, ask.attempt)
    return scope.load(rows.Ask, scope.begun(_ASKS), *its, order=[_ASKS.c.allocation_id + 0])


def _rows(scope: Scope, ask: rows.Ask, whole: bool) -> tuple[AskRow, tuple[AskRow, ...]]:
    """The life's own row, and those of its members."""
    if not whole:
        return asks.find(scope, scope.own(_ASKS), _ASKS.c.allocation_id == ask.allocation_id)[0], ()
    its = _ASKS.c.job_id == ask.job_id, _ASKS.c.attempt.between(ask.attempt - 1, ask.attempt)
    lives = asks.find(scope, scope.begun(_ASKS), *its)
    members = sorted((row for row in lives if row.attempt == ask.attempt), key=lambda row: row.rank or 0)
    return gangs.as_one(max(members, key=lambda row: (row.state != "ENDED", row.allocation_id)), lives), tuple(members)


def _log(scope: Scope, ask: rows.Ask) -> str | None:
    """Where its node kept logs when it last ran the ask. A worker may restart with another directory."""
    if ask.node_id is None or ask.placeholder or scope.known(ask.allocated_ns) is None:
        return None
    nodes, ended = tables.nodes, scope.known(ask.to_ns)
    its = (scope.begun(nodes), nodes.c.node_id == ask.node_id, nodes.c.from_ns <= (ended or scope.until))
    newest = scope.load(rows.Node, *its, order=[nodes.c.from_ns.desc(), nodes.c.ordinal.desc()], limit=1)
    return log_path(newest[0].attributes, ask.allocation_key, ask.allocation_id) if newest else None
