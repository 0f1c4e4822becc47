"""`evenhand node`: adds, drains and removes nodes by hand."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, AmountsArgument, Target, TimeoutOption, amounts, pairs
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import DrainNode, RegisterNode, RemoveNode
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND, Resource

if TYPE_CHECKING:
    from evenhand.client.connection import Connection

NodeArgument = Annotated[str, typer.Argument(metavar="NODE", help="The node's ID.")]
AttributeOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="What asks can select it by. May be repeated.")
]
TaintOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="It takes only jobs that tolerate this. May be repeated.")
]
DeviceOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE[=COUNT]", help="Split this type among so many devices, by default one for each unit."),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Add, drain, resume or remove a node.", no_args_is_help=True)
    for command in (add, drain, resume, remove):
        group.command()(command)
    app.add_typer(group, name="node")


def add(
    node: NodeArgument,
    capacity: AmountsArgument,
    attribute: AttributeOption = None,
    taint: TaintOption = None,
    device: DeviceOption = None,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Register a node. It has no lease, so it stays until it is removed."""
    attributes = dict(pairs(attribute, "model=A100"))
    given, devices = capacity_and_devices(capacity, device)
    Target(bus, url, token, partition, timeout).require(
        RegisterNode, node_id=node, capacity=given, attributes=attributes, devices=devices, taints=taint
    )
    output.line(f"Node {node} is added.")


def capacity_and_devices(capacity: list[str], devices: list[str] | None) -> tuple[dict[str, str], dict[str, int]]:
    given, counts = amounts(capacity), {}
    for name, equals, count in (word.partition("=") for word in devices or ()):
        if name not in given:
            raise typer.BadParameter(f"give the node an amount of {name!r}, to split", param_hint="--device")
        if equals and not count.strip().isdecimal():
            raise typer.BadParameter(f"write a whole number, such as {name}=8, not {count!r}", param_hint="--device")
        counts[name] = int(count if equals else Resource.parse(given)[name])
    return given, counts


def drain(
    node: NodeArgument,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Evict what is left then, such as `18:00` or `in 2h`. Until then it takes jobs that will end in time.",
        ),
    ] = None,
    evict: Annotated[bool, typer.Option("--evict", help="Evict what runs there: now, unless `--at` is given.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For owners and for audit.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when the node is empty and stays so.")] = False,
    absent: Annotated[
        bool, typer.Option("--absent", help="Even if it is not registered now, as during a reboot.")
    ] = False,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Place nothing new on a node, even after it reboots, until `node resume`. What runs goes on, unless evicted."""
    from evenhand.client import nodes
    from evenhand.client.connection import command_of
    from evenhand.present.times import format_time, parse_time

    now = time.time_ns()
    then = now if at is None else parse_time(at, now, None, ahead=True)
    if then < now:
        raise typer.BadParameter(f"{format_time(then, None)} has passed; --evict alone means now", param_hint="--at")
    seconds = (then - now) / SECOND if evict or at is not None else None
    command = command_of(DrainNode, node_id=node, evict_after=seconds, reason=reason)

    async def run(connection: "Connection") -> None:
        if not absent and await nodes.is_absent(connection, node):
            raise Refused(f"There is no node {node!r}. To drain one that is away now, add --absent.", "unknown")
        if cause := await nodes.drain(connection, command):
            output.warning(f"This drain keeps no reason, and ends if the node is removed and comes back: {cause}")
        if seconds:
            when = format_time(then - then % SECOND, None)
            output.line(f"Node {node} takes only work that ends by {when}. What is left then is evicted.")
        else:
            output.line(f"Node {node} takes no new work.{'' if seconds is None else ' What runs there is evicted.'}")
        if wait:
            await nodes.until_empty(connection, node, seconds or 0, _tell_left)
            output.line(f"Node {node} is empty.")

    Target(bus, url, token, partition, timeout).run(run, by_hand=True)


def _tell_left(keys: list[str]) -> None:
    output.note(f"Waiting for {', '.join(keys[:5])}{f' and {len(keys) - 5:,} more' if len(keys) > 5 else ''}...")


def resume(
    node: NodeArgument,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Let a drained node take work again."""
    from evenhand.client import nodes

    target = Target(bus, url, token, partition, timeout)
    if cause := target.run(lambda connection: nodes.resume(connection, node), by_hand=True):
        output.warning(f"If an operator has drained it, that still holds: {cause}")
    output.line(f"Node {node} takes work again.")


def remove(
    node: NodeArgument,
    message: Annotated[str | None, typer.Option(metavar="TEXT", help="The reason, for owners and for audit.")] = None,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Remove a node, which ends its allocations at once. Stop its worker first, or that registers it again."""
    Target(bus, url, token, partition, timeout).require(RemoveNode, node_id=node, message=message)
    output.line(f"Node {node} is removed.")
