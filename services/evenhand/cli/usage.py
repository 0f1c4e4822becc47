"""`evenhand usage`: who used how much, for chargeback."""

from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli.auditing import App, Queue, Session, Since, Until, User, audit_command, clock, moment, seconds

if TYPE_CHECKING:
    from evenhand.audit.answers import Shortfall, UsageRow


def register(app: typer.Typer) -> None:
    app.command()(audit_command(usage, limit=1000))


def usage(
    session: Session,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="WHAT",
            help="queue, user, app, tag:NAME or node:ATTRIBUTE. Repeat it, or use commas, to combine them.",
            show_default="queue",
        ),
    ] = None,
    below_guarantee: Annotated[
        bool,
        typer.Option("--below-guarantee", help="List instead when a queue had demand yet stayed below its guarantee."),
    ] = False,
    queue: Queue = None,
    app: App = None,
    user: User = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Sum up resource-hours: within guarantee, borrowed, held by placeholders, and lost to preemption.

    The first three add up to the total. What was lost is a part of it.
    """
    from evenhand.audit.queries.usage import dimensions
    from evenhand.audit.questions import Shortfalls, Usage

    if below_guarantee:
        if by or app or user:
            raise typer.BadParameter("--below-guarantee cannot be combined with --by, --app or --user")
        header = ("QUEUE", "FROM", "FOR", "GUARANTEED", "LEAST USED", "MOST DEMAND")
        session.list(Shortfalls(queue=queue, since=moment(since), until=moment(until)), header, _shortfall)
        return
    groups = ",".join(by or ["queue"])
    question = Usage(by=groups, queue=queue, app=app, user=user, since=moment(since), until=moment(until))
    titles = [name if ":" in name else name.upper() for name in dimensions(groups)]
    session.list(question, (*titles, "UNIT", "TOTAL", "WITHIN GUARANTEE", "BORROWED", "PLACEHOLDER", "LOST"), _hours)


def _hours(row: "UsageRow") -> tuple[object, ...]:
    from evenhand.present.amounts import hour_unit

    unit, size = hour_unit(row.resource)
    parts = (row.hours, row.within_guarantee, row.borrowed, row.placeholder, row.lost)
    return *row.group.values(), unit, *(part / size for part in parts)


def _shortfall(row: "Shortfall") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_shown

    amounts = (spoken_shown(row.resource, amount) for amount in (row.guaranteed, row.least_used, row.most_demand))
    return row.queue, clock(row.since_nano), seconds(row.duration), *amounts
