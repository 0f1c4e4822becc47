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
        session.list(
            sums, ("TAKEN BY", "FROM", "VICTIMS", "RESOURCE", "RUN TIME LOST", "WORK LOST", "JOBS", "RULES"), _taking
        )
        return
    header = ("TIME", "VICTIM", "QUEUE", "RESOURCE", "LOST", "OUTCOME", "RULE", "PREEMPTOR", "FOR QUEUE", "RAN", "NOTE")
    session.list(Preemptions(**asdict(sums), newest_first=newest_first), header, _victim)


def _victim(row: "PreemptionRow") -> tuple[object, ...]:
    victim = (clock(row.timestamp_nano), row.allocation_key, row.queue, row.resource, seconds(row.run_time_lost))
    preemptor = row.preemptor_gang_key or (row.preemptor and row.preemptor.allocation_key)
    notes = [f"its gang {row.gang_key} lost {' and '.join(_work(row.hours_lost))}"] if row.gang_key else []
    notes += ["requeued"] * row.requeued
    return *victim, row.outcome, row.rule, preemptor, row.claimant.queue, row.preemptor_ran, notes


def _work(hours_lost: dict[str, float]) -> list[str]:
    from evenhand.present.amounts import spoken_hours

    return [spoken_hours(name, hours) for name, hours in hours_lost.items()]


def _taking(row: "Taking") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_shown

    amounts = [spoken_shown(name, amount) for name, amount in row.resource.items()]
    taker = row.by_queue or f"({' and '.join(sorted(row.rules)).lower()})"
    lost, rules = (
        (seconds(row.run_time_lost), _work(row.hours_lost)),
        [f"{n:,} {rule}" for rule, n in row.rules.items()],
    )
    return taker, row.from_queue, row.victims, amounts, *lost, row.jobs, rules
