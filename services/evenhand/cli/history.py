"""`evenhand history`: a queue over time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli.auditing import Cells, Session, Since, Until, audit_command, by_type, clock, moment

if TYPE_CHECKING:
    from evenhand.audit.answers import Sample


def register(app: typer.Typer) -> None:
    app.command()(audit_command(history, limit=1000))


def history(
    session: Session,
    queue: Annotated[str, typer.Argument(help="A full path, such as root.research.")],
    since: Since = None,
    until: Until = None,
    points: Annotated[
        int | None,
        typer.Option("--points", min=2, max=2000, metavar="N", help="Sample a busy queue at this many even steps."),
    ] = None,
) -> None:
    """Show a queue's usage, demand and settings at each change."""
    from evenhand.audit.questions import QueueHistory

    header = ("TIME", "USED", "DEMAND", "GUARANTEED", "MAX", "RUNNING", "WAITING", "PREEMPTED", "CHANGE")
    question = QueueHistory(queue=queue, since=moment(since), until=moment(until), points=points)
    session.list_lines(question, header, _lines)


def _lines(row: "Sample") -> Iterator[Cells]:
    amounts = (row.used, row.demand, row.guaranteed, row.max)
    return by_type(clock(row.timestamp_nano), amounts, (row.running, row.waiting, row.preempted or None, row.change))
