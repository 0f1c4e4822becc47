"""`evenhand usage`: who used how much, for chargeback."""

from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli.auditing import App, Queue, Session, Since, Tag, Until, User, audit_command, clock, seconds
from evenhand.cli.reporting import Month, Zone, titles, window

if TYPE_CHECKING:
    from evenhand.audit.answers import Excess, Shortfall, UsageRow


def register(app: typer.Typer) -> None:
    app.command()(audit_command(usage, limit=1000))


def usage(
    session: Session,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="WHAT",
            help="queue, user, app, day, week, month, tag:NAME or node:ATTRIBUTE. Repeat it to combine them.",
            show_default="queue",
        ),
    ] = None,
    below_guarantee: Annotated[
        bool,
        typer.Option("--below-guarantee", help="List instead when a queue had demand yet stayed below its guarantee."),
    ] = False,
    above_guarantee: Annotated[
        bool, typer.Option("--above-guarantee", help="List instead when a queue held more than its guarantee.")
    ] = False,
    queue: Queue = None,
    app: App = None,
    user: User = None,
    tag: Tag = None,
    since: Since = None,
    until: Until = None,
    month: Month = None,
    zone: Zone = None,
) -> None:
    """Sum up resource-hours: within guarantee, borrowed, held by placeholders, and lost to preemption.

    The first three add up to the total. What was lost is a part of it.
    """
    from evenhand.audit.questions import Excesses, Shortfalls, Usage

    if below_guarantee and above_guarantee:
        raise typer.BadParameter("give either --below-guarantee or --above-guarantee")
    if (below_guarantee or above_guarantee) and (by or app or user or tag):
        flag = "--below-guarantee" if below_guarantee else "--above-guarantee"
        raise typer.BadParameter(f"{flag} cannot be combined with --by, --app, --user or --tag")
    groups = ",".join(by or ["queue"])
    period = window(since, until, month, zone, groups)
    if below_guarantee:
        header = ("QUEUE", "FROM", "FOR", "GUARANTEED", "LEAST USED", "MOST DEMAND")
        session.list(Shortfalls(queue=queue, **period), header, _shortfall)
    elif above_guarantee:
        header = ("QUEUE", "FROM", "FOR", "GUARANTEED", "MOST USED", "ABOVE")
        session.list(Excesses(queue=queue, **period), header, _excess)
    else:
        question = Usage(by=groups, queue=queue, app=app, user=user, tag=tuple(tag or ()), **period)
        parts = ("UNIT", "TOTAL", "WITHIN GUARANTEE", "BORROWED", "PLACEHOLDER", "LOST")
        session.list(question, (*titles(question), *parts), _hours)


def _hours(row: "UsageRow") -> tuple[object, ...]:
    from evenhand.present.amounts import hour_unit

    unit, size = hour_unit(row.resource)
    parts = (row.hours, row.within_guarantee, row.borrowed, row.placeholder, row.lost)
    return *row.group.values(), unit, *(part / size for part in parts)


def _shortfall(row: "Shortfall") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_shown

    amounts = (spoken_shown(row.resource, amount) for amount in (row.guaranteed, row.least_used, row.most_demand))
    return row.queue, clock(row.since_nano), seconds(row.duration), *amounts


def _excess(row: "Excess") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_hours, spoken_shown

    amounts = (spoken_shown(row.resource, amount) for amount in (row.guaranteed, row.most_used))
    return (
        row.queue,
        clock(row.since_nano),
        seconds(row.duration),
        *amounts,
        spoken_hours(row.resource, row.hours_above),
    )
