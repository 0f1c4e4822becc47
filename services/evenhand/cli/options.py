"""The flags that say where Evenhand is. Without them, a command uses the local `evenhand dev`."""

import os
from typing import Annotated, Any, Literal

import typer

from evenhand.bus.discovery import find_dev
from evenhand.model.errors import EvenhandError

_PANEL = "Connection"
_OPERATIONS = "Operations"
DEFAULT_PARTITION = "default"
DEFAULT_PORT = 9080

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


# For commands that can also go through a gateway. `find_way` reads the variables, since a flag outranks them all.


def _way(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=_PANEL)


BusWay = Annotated[str | None, _way("--bus", "URL", "The log, directly. By default EVENHAND_BUS, or the local `dev`.")]
DbWay = Annotated[str | None, _way("--db", "URL", "History, directly. By default EVENHAND_DB, or the local `dev`.")]
UrlWay = Annotated[str | None, _way("--url", "URL", "A gateway to go through instead. Also EVENHAND_URL.")]
TokenWay = Annotated[str | None, _way("--token", "TOKEN", "The gateway's token. EVENHAND_TOKEN keeps it out of `ps`.")]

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
RegistryOption = Annotated[
    str | None,
    typer.Option(
        "--registry",
        envvar="EVENHAND_REGISTRY",
        metavar="URL",
        help="A schema registry with Confluent's API. The variable keeps a password in its URL out of `ps`.",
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


def port_option(flag: str, variable: str, default: int | None, **settings: Any) -> Any:
    """Kubernetes sets `NAME_PORT=tcp://…` for each Service, so one named `evenhand` would set ours. That is ignored."""

    def parse(value: str | int) -> int | None:
        text = str(value).strip()
        if value == os.getenv(variable) and text.startswith(("tcp://", "udp://", "sctp://")):
            return default
        if not (text.isdecimal() and len(text) < 10 and int(text) <= 65535):
            raise typer.BadParameter(f"{text[:80]!r} is not a number from 0 to 65535")
        return int(text)

    return typer.Option(flag, envvar=variable, parser=parse, metavar="PORT", **settings)


PortOption = Annotated[
    int, port_option("--port", "EVENHAND_PORT", DEFAULT_PORT, help="The gateway's port; 0 picks a free one.")
]
MetricsPortOption = Annotated[
    int | None,
    port_option(
        "--metrics-port",
        "EVENHAND_METRICS_PORT",
        None,
        help="Serve /metrics, /healthz and /readyz on this port; 0 picks a free one.",
        rich_help_panel=_OPERATIONS,
    ),
]
MetricsHostOption = Annotated[
    str,
    typer.Option(
        "--metrics-host", envvar="EVENHAND_METRICS_HOST", help="The address for those.", rich_help_panel=_OPERATIONS
    ),
]
LogFormatOption = Annotated[
    Literal["text", "json"],
    typer.Option(
        "--log-format", envvar="EVENHAND_LOG_FORMAT", help="Of the lines on stderr.", rich_help_panel=_OPERATIONS
    ),
]
LogLevelOption = Annotated[
    Literal["debug", "info", "warning", "error"],
    typer.Option("--log-level", envvar="EVENHAND_LOG_LEVEL", help="The least to log.", rich_help_panel=_OPERATIONS),
]


def require_both(bus: str | None, db: str | None, reason: str) -> None:
    """The local `dev` would supply the other, and one cluster's log would be taken with another's history."""
    dev = find_dev()
    if bool(bus) != bool(db) and (bus or db) not in (dev.get("EVENHAND_BUS"), dev.get("EVENHAND_DB")):
        raise EvenhandError(f"{reason}, so give both --bus and --db, or both of their variables.")


def bus_url(given: str | None) -> str:
    return given or _from_dev("--bus", "EVENHAND_BUS")


def db_url(given: str | None) -> str:
    return given or _from_dev("--db", "EVENHAND_DB")


def partitions(given: list[str] | None) -> list[str]:
    names = [name for part in given or [DEFAULT_PARTITION] for name in part.split(",")]
    return list(dict.fromkeys(names))


def _from_dev(flag: str, variable: str) -> str:
    dev, url = find_dev(), os.getenv("EVENHAND_URL")
    if url and url != dev.get("EVENHAND_URL"):  # The user means that cluster, and not the local one.
        raise EvenhandError(f"This command cannot go through the gateway of EVENHAND_URL. Give {flag} or {variable}.")
    if found := dev.get(variable):
        return found
    raise EvenhandError(f"No local `evenhand dev` was found. Start one, or give {flag} or {variable}.")
