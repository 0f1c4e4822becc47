"""`evenhand events`: searches the audit trail."""

import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Final

import typer
from msgspec.structs import replace

from evenhand.cli import output
from evenhand.cli.auditing import (
    App,
    Key,
    NewestFirst,
    Node,
    Queue,
    Session,
    Since,
    Tag,
    Until,
    User,
    audit_command,
    choice,
    clock,
    moment,
)
from evenhand.model.messages import ChangeDetail, EventRecord

HEADER: Final = ("TIME", "EVENT", "OBJECT", "REFERENCE", "RESOURCE", "MESSAGE")


def register(app: typer.Typer) -> None:
    app.command()(audit_command(events, limit=100))


def events(
    session: Session,
    app: App = None,
    key: Key = None,
    queue: Queue = None,
    node: Node = None,
    user: User = None,
    tag: Tag = None,
    detail: Annotated[
        str | None, typer.Option("--detail", metavar="NAME", help="Only this eventChangeDetail, such as ALLOC_PREEMPT.")
    ] = None,
    since: Since = None,
    until: Until = None,
    newest_first: NewestFirst = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print the latest, or all from --since, and then each new one.")
    ] = False,
) -> None:
    """Search the EventRecords in history, oldest first.

    A queue, node, application or user also finds the events of the asks concerned.
    """
    from evenhand.audit.questions import Events

    question = Events(
        app=app, key=key, queue=queue, node=node, user=user, detail=choice(detail, ChangeDetail, "--detail"),
        tag=tuple(tag or ()), since=moment(since), until=moment(until), newest_first=newest_first,
    )  # fmt: skip
    if not follow:
        session.list(question, HEADER, cells)
        return
    if until or newest_first or session.cursor:
        raise typer.BadParameter("--follow cannot be combined with --until, --newest-first or --cursor")
    if since is None and session.limit:
        for oldest in session.auditor.rows(replace(question, newest_first=True), session.limit):
            question = replace(question, after=oldest.sequence - 1)
    coming = _flushed(session.auditor.follow(question))
    if session.format != "table":
        session.export(question, coming)
        return
    for event in coming:
        stamp, kind, *rest = cells(event, zoned=True)
        output.line(f"{stamp}  {kind:<30}  {'  '.join(str(part) for part in rest if part)}")


def cells(event: EventRecord, zoned: bool = False) -> tuple[object, ...]:
    kind = f"{event.type} {event.event_change_type} {event.event_change_detail}"
    kind = kind.replace(" DETAILS_NONE", "").replace(" NONE", "")
    return clock(event.timestamp_nano, zoned), kind, event.object_id, event.reference_id, event.resource, event.message


def _flushed(coming: Iterable[EventRecord]) -> Iterator[EventRecord]:
    for event in coming:
        yield event
        sys.stdout.flush()
