"""`evenhand waits`: how long asks waited."""

from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli.auditing import App, Queue, Session, Since, Tag, Until, User, audit_command, seconds
from evenhand.cli.reporting import Month, Zone, titles, window

if TYPE_CHECKING:
    from evenhand.audit.answers import WaitRow


def register(app: typer.Typer) -> None:
    app.command()(audit_command(waits, limit=1000))


def waits(
    session: Session,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="WHAT",
            help="queue, size, size:TYPE, user, app, tag:NAME, day, week or month. Repeat it to combine them.",
            show_default="queue,size",
        ),
    ] = None,
    queue: Queue = None,
    app: App = None,
    user: User = None,
    tag: Tag = None,
    since: Since = None,
    until: Until = None,
    month: Month = None,
    zone: Zone = None,
) -> None:
    """Show percentiles of the time that jobs waited for their allocations.

    They cover the jobs that started in the window. Those that were withdrawn, or still waited at its end, are counted
    beside them.
    """
    from evenhand.audit.questions import Waits

    groups = ",".join(by or ["queue", "size"])
    period = window(since, until, month, zone, groups)
    question = Waits(by=groups, queue=queue, app=app, user=user, tag=tuple(tag or ()), **period)
    header = (*titles(question), "STARTED", "P50", "P90", "P99", "LONGEST", "WITHDRAWN", "WAITING", "OLDEST")
    session.list(question, header, _cells)


def _cells(row: "WaitRow") -> tuple[object, ...]:
    *ranks, oldest = (
        None if wait is None else seconds(wait) for wait in (row.p50, row.p90, row.p99, row.longest, row.oldest)
    )
    return *row.group.values(), row.started, *ranks, row.withdrawn, row.still_waiting, oldest
