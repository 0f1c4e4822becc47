"""`evenhand preemptions`: who lost work, to whom, and why."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from msgspec.structs import asdict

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
    clock,
    moment,
    seconds,
)

if TYPE_CHECKING:
    from evenhand.audit.answers import PreemptionRow, Taking


def register(app: typer.Typer) -> None:
    app.command()(audit_command(preemptions, limit=1000))


def preemptions(
    session: Session,
    by: Annotated[Literal["queue"] | None, typer.Option("--by", help="Sum up which queue took from which.")] = None,
    app: App = None,
    key: Key = None,
    queue: Queue = None,
    node: Node = None,
    user: User = None,
    tag: Tag = None,
    since: Since = None,
    until: Until = None,
    newest_first: NewestFirst = False,
) -> None:
    """List each victim of a preemption, with its preemptor and what came of it.

    A name matches the victim or its preemptor. `--json` and `--csv` add the deadline, and both queues' usage and
    guarantee at the time; `evenhand why VICTIM` tells them too.
    """
    from evenhand.audit.questions import Preemptions, Takings

    sums = Takings(
        app=app,
        key=key,
        queue=queue,
        node=node,
        user=user,
        tag=tuple(tag or ()),
        since=moment(since),
        until=moment(until),
    )
    if by:
        session.list(sums, ("TAKEN BY", "FROM", "VICTIMS", "RESOURCE", "RUN TIME LOST", "WORK LOST"), _taking)
        return
    header = ("TIME", "VICTIM", "QUEUE", "RESOURCE", "LOST", "OUTCOME", "RULE", "PREEMPTOR", "FOR QUEUE", "RAN")
    session.list(Preemptions(**asdict(sums), newest_first=newest_first), header, _victim)


def _victim(row: "PreemptionRow") -> tuple[object, ...]:
    victim = (clock(row.timestamp_nano), row.allocation_key, row.queue, row.resource, seconds(row.run_time_lost))
    preemptor = row.preemptor and row.preemptor.allocation_key
    return *victim, row.outcome, row.rule, preemptor, row.claimant.queue, row.preemptor_ran


def _taking(row: "Taking") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_hours, spoken_shown

    amounts = [spoken_shown(name, amount) for name, amount in row.resource.items()]
    work = [spoken_hours(name, hours) for name, hours in row.hours_lost.items()]
    return row.by_queue or "(quota)", row.from_queue, row.victims, amounts, seconds(row.run_time_lost), work
