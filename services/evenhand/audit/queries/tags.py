"""Filters by tag. An ask has its own tags, and those of its application that it does not set itself."""

from collections.abc import Callable, Iterable

import sqlalchemy as sa

from evenhand.audit.queries.scope import Condition, Scope
from evenhand.history import tables
from evenhand.model.errors import Refused
from evenhand.present.times import MOMENT_MAX

Value = sa.ColumnElement[str]


def value_of_ask(scope: Scope, asks: sa.FromClause, name: str) -> Value:
    """`asks` is that table, or a view of it."""
    apps = tables.applications.alias()
    its = scope.own(apps), apps.c.application_number == asks.c.application_number
    inherited = sa.select(_value(scope, apps, name)).where(*its).correlate_except(apps).scalar_subquery()
    return sa.func.coalesce(_value(scope, asks, name), inherited)


def on_ask(scope: Scope, asks: sa.FromClause, filters: Iterable[str]) -> list[Condition]:
    return _conditions(filters, lambda name: value_of_ask(scope, asks, name))


def on_application(scope: Scope, apps: sa.FromClause, filters: Iterable[str]) -> list[Condition]:
    return _conditions(filters, lambda name: _value(scope, apps, name))


def on_ask_with_id(scope: Scope, allocation_id: sa.ColumnElement[int], filters: Iterable[str]) -> Condition:
    asks = tables.asks.alias()
    its = scope.own(asks), asks.c.allocation_id == allocation_id, scope.discloses(asks.c.queue)
    return sa.exists().where(*its, *on_ask(scope, asks, filters)).correlate_except(asks)


def on_event(scope: Scope, filters: Iterable[str]) -> Condition:
    """An event that concerns no ask goes by its application, in the life that it had then."""
    event, apps = tables.event_rows.c, tables.applications.alias()
    then = event.time_ns.between(apps.c.from_ns, sa.func.coalesce(apps.c.to_ns, MOMENT_MAX))
    its = scope.own(apps), apps.c.application_id == event.application_id, then, scope.discloses(apps.c.queue)
    application = sa.exists().where(*its, *on_application(scope, apps, filters)).correlate_except(apps)
    return on_ask_with_id(scope, event.allocation_id, filters) | (event.allocation_id.is_(None) & application)


def parsed(text: str) -> tuple[str, str | None]:
    """A filter's name and value, which is None for any."""
    name, equals, value = text.partition("=")
    if not name.strip():
        raise Refused(f"the tag {text[:80]!r} has no name; write NAME=VALUE, or NAME for any value")
    return name, value if equals else None


def _conditions(filters: Iterable[str], value_of: Callable[[str], Value]) -> list[Condition]:
    wanted = map(parsed, filters)
    return [value_of(name).is_not(None) if value is None else value_of(name) == value for name, value in wanted]


def _value(scope: Scope, table: sa.FromClause, name: str) -> Value:
    if scope.connection.dialect.name == "postgresql":
        return sa.func.jsonb_extract_path_text(table.c.tags, sa.literal(name, sa.Text), type_=sa.Text)
    pairs = sa.func.json_each(table.c.tags).table_valued("key", "value")  # A JSON path cannot spell every name.
    value = sa.select(sa.type_coerce(pairs.c.value, sa.Text)).where(pairs.c.key == name)
    return value.correlate_except(pairs).scalar_subquery()
