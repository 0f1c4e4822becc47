"""`evenhand node`: adds, drains and removes nodes by hand."""

from typing import Annotated

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, AmountsArgument, Target, TimeoutOption, amounts, pairs
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import RegisterNode, RemoveNode, UpdateNode

NodeArgument = Annotated[str, typer.Argument(metavar="NODE", help="The node's ID.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Add, drain, resume or remove a node.", no_args_is_help=True)
    for command in (add, drain, resume, remove):
        group.command()(command)
    app.add_typer(group, name="node")


def add(
    node: NodeArgument,
    capacity: AmountsArgument,
    attribute: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="What asks can select it by. May be repeated.")
    ] = None,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Register a node. It has no lease, so it stays until it is removed."""
    attributes = dict(pairs(attribute, "model=A100"))
    Target(bus, url, token, partition, timeout).require(
        RegisterNode, node_id=node, capacity=amounts(capacity), attributes=attributes
    )
    output.line(f"Node {node} is added.")


def drain(
    node: NodeArgument,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Place nothing new on a node. What runs there goes on."""
    Target(bus, url, token, partition, timeout).require(UpdateNode, node_id=node, schedulable=False)
    output.line(f"Node {node} takes no new work.")


def resume(
    node: NodeArgument,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Let a drained node take work again."""
    Target(bus, url, token, partition, timeout).require(UpdateNode, node_id=node, schedulable=True)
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
