"""What the commands that talk to the scheduler share."""

import getpass
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Final, TypeVar

import typer

from evenhand.cli import output
from evenhand.cli.durations import duration_option

if TYPE_CHECKING:
    from evenhand.client.connection import Connection
    from evenhand.model.commands import Command

T = TypeVar("T")

DEFAULT_TIMEOUT: Final = 10.0
TimeoutOption = Annotated[
    float,
    duration_option(
        "--timeout",
        envvar="EVENHAND_TIMEOUT",
        least=0.001,
        help="How long to wait for a scheduler to answer.",
        rich_help_panel="Connection",
    ),
]
AmountsArgument = Annotated[
    list[str], typer.Argument(metavar="TYPE=AMOUNT", help="Such as `vcore=2 memory=4Gi gpu=1`.")
]


@dataclass(frozen=True)
class Target:
    """The connection flags of one command line."""

    bus: str | None
    url: str | None
    token: str | None
    partition: str
    timeout: float

    def run(self, work: Callable[["Connection"], Awaitable[T]], *, by_hand: bool = False) -> T:
        """Commands that are made `by_hand` carry the user's login name as their `actor`."""
        import asyncio

        from evenhand.client.connecting import open_transport
        from evenhand.client.connection import Connection

        async def connected() -> T:
            transport = open_transport(self.bus, self.partition, self.url, self.token)
            try:
                actor = getpass.getuser() if by_hand else None
                return await work(Connection(transport, self.timeout, actor, fail_fast=True, warn=output.warning))
            finally:
                await transport.close()

        return asyncio.run(connected())

    def require(self, kind: "type[Command]", **fields: object) -> None:
        """Sends one command made by hand, and raises if it is rejected."""
        from evenhand.client.connection import command_of

        command = command_of(kind, **fields)
        self.run(lambda connection: connection.require(command), by_hand=True)


def amounts(words: list[str]) -> dict[str, str]:
    given = pairs(words, "vcore=2 memory=4Gi")
    if len(dict(given)) < len(given):
        raise typer.BadParameter("a resource type is named twice")
    return dict(given)


def pairs(words: list[str] | None, example: str) -> list[tuple[str, str]]:
    """Splits arguments of the form NAME=VALUE."""
    for word in words or ():
        if "=" not in word[1:]:
            raise typer.BadParameter(f"write NAME=VALUE, such as {example}, not {word!r}")
    return [(name, value) for name, _, value in (word.partition("=") for word in words or ())]
