"""Applications as they were at a moment, and how they got there."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import AppDetail, AppRow, Page, Step
from evenhand.audit.queries import asks, events, tags
from evenhand.audit.queries.names import not_yet
from evenhand.audit.queries.scope import Condition, Scope, SqlRow
from evenhand.audit.queries.stretches import hold_reason
from evenhand.audit.questions import Apps, DescribeApp
from evenhand.history import rows, tables
from evenhand.present.words import by_whom

_APPS: Final = tables.applications
_STATES: Final = tables.application_states
_ENDS: Final = ("COMPLETED", "FAILED", "REJECTED", "REMOVED")
_TEXTS: Final = {
    "ACCEPTED": "It has asks, and nothing of it runs yet.",
    "RUNNING": "It runs.",
    "COMPLETING": "Its work has ended. It completes unless it asks for more.",
    "COMPLETED": "It completed.",
    "RESUMING": "Its gang timed out. It goes on without placeholders once they have gone.",
    "FAILING": "Its gang timed out. It fails once its placeholders have gone.",
    "FAILED": "It failed, because its gang was not complete in time.",
    "QUEUE_APPLICATIONS": "Its asks are held: {} runs as many applications as it may.",
    "USER_APPLICATIONS": "Its asks are held: its user runs as many applications as the limit on {} allows.",
    "GROUP_APPLICATIONS": "Its asks are held: its group runs as many applications as the limit on {} allows.",
}
_STEPS_SHOWN: Final = 500


def listing(scope: Scope, question: Apps) -> Page[AppRow]:
    where, live = [], not question.ended and question.state not in _ENDS
    if question.queue is not None:
        where.append(tables.in_subtree(_APPS.c.queue, question.queue))
    equal = ((_APPS.c.user_name, question.user), (state(scope), question.state))
    where += [column == value for column, value in equal if value is not None]
    where += tags.on_application(scope, _APPS, question.tag)
    where = scope.first(_APPS.c.application_number, where, live, question.limit + 1)
    found = _rows(scope, _find(scope, where, _APPS.c.application_number, question.limit + 1))
    return scope.page(question, found, lambda index: found[index].number)


def describe(scope: Scope, question: DescribeApp) -> AppDetail:
    named = [scope.begun(_APPS), _APPS.c.application_id == question.app]
    found = _find(scope, named, (_APPS.c.application_number + 0).desc(), 1)
    if not found:
        raise not_yet("application", question.app)
    lives = scope.connection.execute(sa.select(sa.func.count()).where(*named)).scalar_one()
    timeline = [step for _, step in sorted(_timeline(scope, found[0]), key=lambda placed: placed[0])]
    return AppDetail(
        *scope.header,
        application=_rows(scope, found)[0],
        earlier_lives=lives - 1,
        timeline=tuple(timeline[-_STEPS_SHOWN:]),
        reasons=asks.reasons(scope, tables.asks.c.application_id == question.app),
        events=events.latest(scope, app=question.app),
    )


def state(scope: Scope) -> sa.ColumnElement[str]:
    if not scope.past:
        return _APPS.c.state
    own = (scope.begun(_STATES), _STATES.c.application_number == _APPS.c.application_number)
    return sa.select(_STATES.c.state).where(*own).order_by((_STATES.c.ordinal + 0).desc()).limit(1).scalar_subquery()


def _find(scope: Scope, where: list[Condition], order: sa.ColumnElement[Any], limit: int) -> Sequence[SqlRow]:
    query = (
        sa.select(*scope.columns(_APPS), state(scope).label("state_then")).where(*where).order_by(order).limit(limit)
    )
    return scope.connection.execute(query).all()


def _rows(scope: Scope, found: Sequence[SqlRow]) -> list[AppRow]:
    number, theirs = (
        tables.asks.c.application_number,
        tables.asks.c.application_id.in_({a.application_id for a in found}),
    )
    used = asks.totals(scope, number, theirs, asks.allocated(scope))
    demand = asks.totals(scope, number, theirs, ~asks.allocated(scope))
    return [
        AppRow(
            application_id=app.application_id,
            number=app.application_number,
            state=app.state_then,
            queue=app.queue,
            user=app.user_name,
            groups=app.user_groups,
            tags=app.tags,
            used=used[app.application_number].resource(),
            demand=demand[app.application_number].resource(),
            running=used[app.application_number].count,
            waiting=demand[app.application_number].count,
            submitted_nano=app.from_ns,
            ended_nano=scope.known(app.to_ns),
        )
        for app in found
    ]


def _timeline(scope: Scope, app: SqlRow) -> Iterator[tuple[int, Step]]:
    """The steps, each with its ordinal."""
    where = f"It was placed in {app.queue}." if app.queue else f"It asked for the queue {app.requested_queue!r}."
    texts = _TEXTS | {
        "NEW": f"Submitted for {app.user_name}{by_whom(app.actor)}. {where}",
        "REJECTED": f"It was rejected: {app.rejection}",
        "REMOVED": f"It was removed{by_whom(app.end_actor or app.removal_actor)}.",
    }
    number = app.application_number
    for stay in scope.load(rows.ApplicationState, scope.begun(_STATES), _STATES.c.application_number == number):
        yield stay.ordinal, Step(stay.from_ns, scope.known(stay.to_ns), stay.state, texts[stay.state])
    for hold in scope.load(rows.Hold, scope.begun(tables.holds), tables.holds.c.application_number == number):
        reason, queue = hold_reason(hold)
        yield hold.ordinal, Step(hold.from_ns, scope.known(hold.to_ns), reason, texts[reason].format(queue))
    if (asked := scope.known(app.removal_requested_ns)) is not None:
        text = f"Its removal was requested{by_whom(app.removal_actor)}. It stays until its allocations have ended."
        yield app.removal_ordinal, Step(asked, asked, "REMOVAL_REQUESTED", text)
