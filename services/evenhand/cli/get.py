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
)

if TYPE_CHECKING:
    from evenhand.audit.answers import AppRow, AskRow, NodeRow, QueueRow

QUEUE_HEADER: Final = ("QUEUE", "USED", "GUARANTEED", "BORROWED", "MAX", "DEMAND", "APPS", "RUNNING", "WAITING", "NOTE")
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

    header = ("NODE", "STATE", "FULL", "ALLOCATED", "CAPACITY", "ALLOCATIONS", "RESERVED FOR")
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
) -> None:
    """List the asks and allocations, and what each waits for."""
    from evenhand.audit.answers import AskState, Reason
    from evenhand.audit.questions import Asks

    question = Asks(
        at=moment(at), queue=queue, app=app, node=node, user=user, tag=tuple(tag or ()), ended=ended,
        state=choice(state, AskState, "--state"), reason=choice(reason, Reason, "--reason"),
    )  # fmt: skip
    session.list(question, ASK_HEADER, ask_cells)


def queue_lines(row: "QueueRow", name: str) -> Iterator[Cells]:
    notes = [what for what, so in (("dynamic", row.dynamic), ("draining", row.draining)) if so]
    notes += [f"gives up {row.leaving}"] if row.leaving else []
    amounts = (row.used, row.guaranteed, row.borrowed, row.max, row.demand)
    return by_type(name, amounts, (row.applications, row.running, row.waiting, notes))


def ask_cells(row: "AskRow") -> tuple[object, ...]:
    moments = (row.ended_nano, row.requested_nano, row.allocated_nano, row.asked_nano)
    since = clock(next(each for each in moments if each is not None))
    notes = [note for note in (row.reason, row.termination_type, row.placeholder and "placeholder") if note]
    return row.allocation_key, row.application_id, row.queue, row.state, row.resource, row.node_id, since, notes


def _node_cells(row: "NodeRow") -> tuple[object, ...]:
    """A node is as full as its fullest type."""
    shares = ((row.allocated.get(name, 0) + row.occupied.get(name, 0)) / most for name, most in row.capacity.items())
    full = f"{max(shares, default=0):4.0%}"
    return row.node_id, row.state, full, row.allocated, row.capacity, row.allocations, row.reserved_for


def _app_cells(row: "AppRow") -> tuple[object, ...]:
    names = (row.application_id, row.queue, row.user, row.state)
    return *names, row.used, row.demand, row.running, row.waiting, clock(row.submitted_nano)
