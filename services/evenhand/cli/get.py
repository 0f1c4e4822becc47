"""`evenhand get`: queues, nodes, applications and asks, now or at any past moment."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Final

import typer

from evenhand.cli.auditing import (
    App,
    At,
    Cells,
    Node,
    Queue,
    Session,
    Tag,
    User,
    audit_command,
    by_type,
    choice,
    clock,
    moment,
    seconds,
)
from evenhand.present.words import some

if TYPE_CHECKING:
    from evenhand.audit.answers import AppRow, AskRow, NodeRow, QueueRow

QUEUE_HEADER: Final = (
    "QUEUE",
    "USED",
    "GUARANTEED",
    "BORROWED",
    "MAX",
    "DEMAND",
    "FAIR SHARE",
    "APPS",
    "RUNNING",
    "WAITING",
    "NOTE",
)
ASK_HEADER: Final = ("KEY", "APPLICATION", "QUEUE", "STATE", "RESOURCE", "NODE", "SINCE", "NOTE")

_Ended = Annotated[bool, typer.Option("--all", "-a", help="Also those that had ended.")]
_State = Annotated[
    str | None, typer.Option("--state", metavar="STATE", help="Only those with this in the STATE column.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="List queues, nodes, applications or asks, now or at a past moment.", no_args_is_help=True)
    for command in (queues, nodes, apps, asks):
        group.command()(audit_command(command, limit=1000))
    app.add_typer(group, name="get")


def queues(session: Session, at: At = None, queue: Queue = None) -> None:
    """Show the queue tree, with usage against guarantee and maximum."""
    from evenhand.audit.questions import Queues

    top = None if queue and not session.cursor else 0  # A short name does not show how deep its queue is.

    def lines(row: "QueueRow") -> Iterator[Cells]:
        nonlocal top
        top = row.queue.count(".") if top is None else top
        depth = row.queue.count(".") - top
        return queue_lines(row, "  " * depth + row.queue.rpartition(".")[2] if depth else row.queue)

    session.list_lines(Queues(at=moment(at), queue=queue), QUEUE_HEADER, lines)


def nodes(
    session: Session,
    at: At = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="TEXT", help="Only those whose ID contains this.")
    ] = None,
    state: _State = None,
) -> None:
    """List the nodes, and how full each is."""
    from evenhand.audit.answers import LiveNodeStatus
    from evenhand.audit.questions import Nodes

    header = ("NODE", "STATE", "FULL", "ALLOCATED", "CAPACITY", "ALLOCATIONS", "RESERVED FOR", "NOTE")
    session.list(Nodes(at=moment(at), name=name, state=choice(state, LiveNodeStatus, "--state")), header, _node_cells)


def apps(
    session: Session,
    at: At = None,
    queue: Queue = None,
    user: User = None,
    tag: Tag = None,
    state: _State = None,
    ended: _Ended = False,
) -> None:
    """List the applications."""
    from evenhand.audit.answers import AppStatus
    from evenhand.audit.questions import Apps

    question = Apps(
        at=moment(at),
        queue=queue,
        user=user,
        state=choice(state, AppStatus, "--state"),
        ended=ended,
        tag=tuple(tag or ()),
    )
    header = ("APPLICATION", "QUEUE", "USER", "STATE", "USED", "DEMAND", "RUNNING", "WAITING", "SUBMITTED")
    session.list(question, header, _app_cells)


def asks(
    session: Session,
    at: At = None,
    queue: Queue = None,
    app: App = None,
    node: Node = None,
    user: User = None,
    tag: Tag = None,
    state: _State = None,
    reason: Annotated[
        str | None, typer.Option("--reason", metavar="CODE", help="Only those that wait for this, such as NO_ROOM.")
    ] = None,
    ended: _Ended = False,
    gang: Annotated[str | None, typer.Option("--gang", metavar="KEY", help="Only the members of this gang.")] = None,
    jobs: Annotated[
        bool | None,
        typer.Option(
            "--jobs/--members",
            help="A row for each job, with a gang as one, or for each member and attempt. A table shows jobs, unless "
            "it is of a node or a gang. JSON and CSV show members.",
        ),
    ] = None,
) -> None:
    """List the jobs that wait or run, and what each waits for."""
    from evenhand.audit.answers import AskState, Reason
    from evenhand.audit.questions import Asks

    if jobs is None:
        jobs = session.format == "table" and node is None and gang is None
    question = Asks(
        at=moment(at), queue=queue, app=app, node=node, user=user, tag=tuple(tag or ()), ended=ended,
        state=choice(state, AskState, "--state"), reason=choice(reason, Reason, "--reason"), jobs=jobs, gang=gang,
    )  # fmt: skip
    session.list(question, ASK_HEADER, ask_cells)


def queue_lines(row: "QueueRow", name: str) -> Iterator[Cells]:
    notes = [what for what, so in (("dynamic", row.dynamic), ("draining", row.draining)) if so]
    notes += [f"gives up {row.leaving}"] if row.leaving else []
    notes += [] if row.past_usage is None else [f"past usage {row.past_usage:.1%}"]
    amounts = (row.used, row.guaranteed, row.borrowed, row.max, row.demand, row.fair_share)
    return by_type(name, amounts, (row.applications, row.running, row.waiting, notes))


def ask_cells(row: "AskRow") -> tuple[object, ...]:
    moments = (row.ended_nano, row.requested_nano, row.allocated_nano, row.asked_nano)
    since = clock(next(each for each in moments if each is not None))
    notes = [
        row.reason,
        row.termination_type,
        row.placeholder and "placeholder",
        row.gang_key and (f"gang of {row.members:,}" if row.members else f"rank {row.rank} of {row.gang_key}"),
        row.attempt > 1 and f"attempt {row.attempt}",
        row.requeued and "requeued",
        row.time_limit and f"limit {seconds(row.time_limit)}",
        *device_notes(row),
    ]
    where = some(list(dict.fromkeys(row.node_ids))) if row.node_ids else row.node_id
    return (
        row.allocation_key,
        row.application_id,
        row.queue,
        row.state,
        row.resource,
        where,
        since,
        [*filter(None, notes)],
    )


def device_notes(row: "AskRow") -> list[str]:
    return [f"{name} {' '.join(f'#{index}' for index in indices)}" for name, indices in row.devices.items()]


def drain_note(row: "NodeRow") -> str | None:
    if row.drain is None:
        return None
    text = "drained" if row.drain.evict_nano is None else f"evicts at {clock(row.drain.evict_nano)}"
    return f"{text} ({row.drain.reason})" if row.drain.reason else text


def _node_cells(row: "NodeRow") -> tuple[object, ...]:
    """A node is as full as its fullest type."""
    shares = ((row.allocated.get(name, 0) + row.occupied.get(name, 0)) / most for name, most in row.capacity.items())
    full = f"{max(shares, default=0):4.0%}"
    notes = [drain_note(row), row.quarantine and f"in quarantine until {clock(row.quarantine.until_nano)}"]
    notes += [*(f"taint {name}" for name in row.taints), *(f"{n:,} {name} devices" for name, n in row.devices.items())]
    return (
        row.node_id,
        row.state,
        full,
        row.allocated,
        row.capacity,
        row.allocations,
        row.reserved_for,
        [*filter(None, notes)],
    )


def _app_cells(row: "AppRow") -> tuple[object, ...]:
    names = (row.application_id, row.queue, row.user, row.state)
    return *names, row.used, row.demand, row.running, row.waiting, clock(row.submitted_nano)
