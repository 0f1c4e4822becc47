"""The flags that say where Evenhand is. Without them, a command uses the local `evenhand dev`."""

from typing import Annotated

import typer

from evenhand.bus.discovery import find_dev
from evenhand.model.errors import EvenhandError

_PANEL = "Connection"
DEFAULT_PARTITION = "default"

BusOption = Annotated[
    str | None,
    typer.Option(
        "--bus",
        envvar="EVENHAND_BUS",
        metavar="URL",
        help="The log: kafka://host:port or sqlite:///file. By default that of the local `evenhand dev`.",
        rich_help_panel=_PANEL,
    ),
]
DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="EVENHAND_DB",
        metavar="URL",
        help="The history, as an SQLAlchemy URL. By default that of the local `evenhand dev`.",
        rich_help_panel=_PANEL,
    ),
]
PartitionOption = Annotated[
    str,
    typer.Option(
        "--partition", envvar="EVENHAND_PARTITION", metavar="NAME", help="The partition.", rich_help_panel=_PANEL
    ),
]
PartitionsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--partition",
        envvar="EVENHAND_PARTITION",
        metavar="NAME",
        help="A partition. Repeat it, or use commas, for several.",
        show_default=DEFAULT_PARTITION,
        rich_help_panel=_PANEL,
    ),
]
CreateTopicsOption = Annotated[
    bool,
    typer.Option(
        "--create-topics/--no-create-topics",
        envvar="EVENHAND_CREATE_TOPICS",
        help="Create missing topics, or use only those that exist (see `evenhand topics plan`).",
        rich_help_panel=_PANEL,
    ),
]


def bus_url(given: str | None) -> str:
    return given or _from_dev("--bus", "EVENHAND_BUS")


def db_url(given: str | None) -> str:
    return given or _from_dev("--db", "EVENHAND_DB")


def partitions(given: list[str] | None) -> list[str]:
    names = [name for part in given or [DEFAULT_PARTITION] for name in part.split(",")]
    return list(dict.fromkeys(names))


def _from_dev(flag: str, variable: str) -> str:
    if found := find_dev().get(variable):
        return found
    raise EvenhandError(f"No local `evenhand dev` was found. Start one, or give {flag} or {variable}.")
