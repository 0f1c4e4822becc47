"""`evenhand describe`: all about one queue, node, application or ask."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import events, get, output, why
from evenhand.cli.auditing import At, Session, audit_command, clock, moment, seconds

if TYPE_CHECKING:
    from evenhand.audit.answers import AppDetail, NodeDetail, QueueDetail, ReasonCount, Story
    from evenhand.model.settings import Acl


def register(top: typer.Typer) -> None:
    group = typer.Typer(help="Show all about one queue, node, application or ask.", no_args_is_help=True)
    for command in (queue, node, app, ask):
        group.command()(audit_command(command))
    top.add_typer(group, name="describe")


def queue(session: Session, path: Annotated[str, typer.Argument(help="Such as root.research.")], at: At = None) -> None:
    """Show a queue's usage, settings, children and latest events."""
    from evenhand.audit.questions import DescribeQueue

    session.show(DescribeQueue(path, moment(at)), _draw_queue)


def node(session: Session, name: Annotated[str, typer.Argument(help="A node ID.")], at: At = None) -> None:
    """Show a node's room, allocations, reservations and latest events."""
    from evenhand.audit.questions import DescribeNode

    session.show(DescribeNode(name, moment(at)), _draw_node)


def app(session: Session, name: Annotated[str, typer.Argument(help="An application ID.")], at: At = None) -> None:
    """Show an application's timeline and latest events."""
    from evenhand.audit.questions import DescribeApp

    session.show(DescribeApp(name, moment(at)), _draw_app)


def ask(session: Session, key: why.KeyArgument, at: At = None) -> None:
    """Show what an ask or a gang asked for, and its story."""
    from evenhand.audit.questions import Why

    session.show(Why(key, moment(at)), _draw_ask)


def _draw_queue(detail: "QueueDetail") -> None:
    row = detail.queue
    kind = ["leaf" if row.leaf else "parent", "dynamic" if row.dynamic else "", "draining" if row.draining else ""]
    most = f" (at most {detail.max_applications:,} may run)" if detail.max_applications else ""
    _fields(
        {
            "Queue": f"{row.queue} ({', '.join(filter(None, kind))})",
            "Used": _sum(row.used, row.running, "allocation"),
            "  borrowed": row.borrowed,
            "  placeholders": row.placeholder,
            "  asked to end": row.leaving,
            "Demand": _sum(row.demand, row.waiting, "ask"),
            "Waiting for": _reasons(detail.reasons),
            "Guaranteed": row.guaranteed,
            "Maximum": row.max,
            "Fair share": row.fair_share,
            "Past usage": None if row.past_usage is None else f"{row.past_usage:.1%} of the cluster",
            "Default time limit": detail.default_time_limit and seconds(detail.default_time_limit),
            "Longest time limit": detail.max_time_limit and seconds(detail.max_time_limit),
            "Applications": f"{row.applications:,}{most}",
            "Properties": detail.properties,
            "Submit ACL": _acl(detail.submit_acl),
            "Admin ACL": _acl(detail.admin_acl),
        }
    )
    limits = [
        (f"{each.subject} {each.name}", each.max_resources, each.max_applications or None) for each in detail.limits
    ]
    _section("Limits", ("FOR", "RESOURCES", "APPLICATIONS"), limits)
    users = [(each.user, each.queue, f"{each.past_usage:.1%}", f"{each.present_usage:.1%}") for each in detail.users]
    _section("Users, in shares of the cluster", ("USER", "QUEUE", "PAST USAGE", "NOW"), users)
    children = [line for child in detail.children for line in get.queue_lines(child, child.queue)]
    _section("Children", get.QUEUE_HEADER, children)
    _section("Latest events", events.HEADER, [events.cells(event) for event in detail.events])


def _draw_node(detail: "NodeDetail") -> None:
    from evenhand.present.words import by_whom

    row, drain, quarantine = detail.node, detail.node.drain, detail.node.quarantine
    _fields(
        {
            "Node": f"{row.node_id} ({row.state})",
            "Capacity": row.capacity,
            "Allocated": _sum(row.allocated, row.allocations, "allocation"),
            "Occupied": row.occupied,
            "Attributes": row.attributes,
            "Lease": row.lease and seconds(row.lease),
            "Taints": row.taints,
            "Drain": drain and f"{get.drain_note(row)}, since {clock(drain.since_nano)}{by_whom(drain.actor)}",
            "Quarantine": quarantine and f"until {clock(quarantine.until_nano)}: {quarantine.reason}",
            **{
                f"Devices of {name}": [f"#{index} {part:.0%}" for index, part in enumerate(parts)]
                for name, parts in detail.device_use.items()
            },
        }
    )
    planned = [(each.allocation_key, each.queue, clock(each.starts_nano) or "unknown") for each in detail.plans]
    _section("Planned for", ("KEY", "QUEUE", "STARTS"), planned)
    reserved = [
        (each.allocation_key, each.application_id, each.resource, clock(each.since_nano), each.claim)
        for each in detail.reservations
    ]
    _section("Reserved for", ("KEY", "APPLICATION", "RESOURCE", "SINCE", "CLAIM"), reserved)
    _section("Allocations", get.ASK_HEADER, [get.ask_cells(each) for each in detail.allocations])
    _section("Latest events", events.HEADER, [events.cells(event) for event in detail.events])


def _draw_app(detail: "AppDetail") -> None:
    row = detail.application
    _fields(
        {
            "Application": f"{row.application_id} ({row.state})",
            "Earlier lives": detail.earlier_lives,
            "Queue": row.queue,
            "User": row.user,
            "Groups": row.groups,
            "Tags": row.tags,
            "Used": _sum(row.used, row.running, "allocation"),
            "Demand": _sum(row.demand, row.waiting, "ask"),
            "Waiting for": _reasons(detail.reasons),
        }
    )
    output.line()
    output.line("Timeline", bold=True)
    why.draw_steps(detail.timeline, detail.until_nano)
    _section("Latest events", events.HEADER, [events.cells(event) for event in detail.events])


def _draw_ask(story: "Story") -> None:
    if story.of_application:
        why.draw(story)
        return
    row = story.lives[-1].ask
    _fields(
        {
            "Gang"
            if row.members
            else "Ask": f"{row.allocation_key} ({row.state}{', placeholder' if row.placeholder else ''})",
            "Allocation ID": row.allocation_id,
            "Application": row.application_id,
            "Queue": row.queue,
            "User": row.user,
            "Resource": row.resource,
            "Priority": row.priority,
            "Members": row.members,
            "Member of": row.rank is not None and f"{row.gang_key}, as rank {row.rank}",
            "Attempt": (row.requeue or row.attempt > 1)
            and f"{row.attempt} of at most {max(row.requeue + 1, row.attempt)}",
            "Time limit": row.time_limit and seconds(row.time_limit),
            "Ends by": row.state != "ENDED" and clock(row.ends_by_nano),
            "Held": row.held,
            "After": row.after,
            "Tolerations": row.tolerations,
            "Task group": row.task_group,
            "Required node": row.required_node,
            "Node selector": {name: "|".join(values) for name, values in row.node_selector.items()},
            "Tags": row.tags,
            "Node": None if row.members else row.node_id,
            "Devices": get.device_notes(row),
            "Log": story.lives[-1].log,
        }
    )
    _section("Members", get.ASK_HEADER, [get.ask_cells(member) for member in story.lives[-1].members])
    why.draw(story)


def _fields(fields: dict[str, object]) -> None:
    """The first is the title. Those that are empty are left out."""
    title, *rest = (
        (f"{name}:", str(value) if type(value) is int else value) for name, value in fields.items() if value
    )
    output.line()
    output.table([str(part) for part in title], rest)


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        output.line()
        output.line(title, bold=True)
        output.table(header, rows)


def _sum(resource: object, count: int, noun: str) -> str:
    from evenhand.present.words import counted

    return f"{resource} in {counted(count, noun)}" if count else "nothing"


def _reasons(reasons: Iterable["ReasonCount"]) -> list[str]:
    return [f"{each.reason} ({each.asks:,})" for each in reasons]


def _acl(acl: "Acl") -> list[str]:
    return ["everyone"] if acl.everyone else [*acl.users, *(f"group {name}" for name in acl.groups)]
