"""The flags that `ask` and `run` share, and the command that they make."""

from collections.abc import Mapping
from typing import Annotated, Final

import typer

from evenhand.cli.connecting import amounts, pairs
from evenhand.cli.durations import duration_option
from evenhand.model import limits
from evenhand.model.commands import Ask, AskGang
from evenhand.model.workers import member_key

_WHERE: Final = "Where"
_WHEN: Final = "When"

Nodes = Annotated[
    int,
    typer.Option(
        metavar="N",
        min=1,
        max=limits.GANG_MEMBERS_MAX,
        help="A gang: these amounts on each of N nodes, all at once.",
        rich_help_panel=_WHERE,
    ),
]
Same = Annotated[
    str | None,
    typer.Option(metavar="ATTRIBUTE", help="The gang's nodes agree in this, such as a rack.", rich_help_panel=_WHERE),
]
Select = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="Only nodes with this attribute. Repeat a name to accept several values.",
        rich_help_panel=_WHERE,
    ),
]
Tolerate = Annotated[
    list[str] | None, typer.Option(metavar="TAINT", help="Also nodes with this taint.", rich_help_panel=_WHERE)
]
Priority = Annotated[int, typer.Option(metavar="N", help="Higher goes first.", rich_help_panel=_WHEN)]
TimeLimit = Annotated[
    float | None, duration_option(help="It is asked to end after running so long, such as `2h`.", rich_help_panel=_WHEN)
]
Requeue = Annotated[
    int,
    typer.Option(
        metavar="N", min=0, help="It waits again, up to N times, if it loses its place.", rich_help_panel=_WHEN
    ),
]
After = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY", help="Only once this job has succeeded. May be repeated.", rich_help_panel=_WHEN),
]
Hold = Annotated[bool, typer.Option("--hold", help="Not before `evenhand update --release`.", rich_help_panel=_WHEN)]
Tag = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Passed on to the worker. May be repeated.")]


def job_command(
    application_id: str,
    key: str,
    resource: list[str],
    *,
    nodes: int,
    same: str | None,
    select: list[str] | None,
    tags: Mapping[str, str],
    **terms: object,
) -> Ask | AskGang:
    """A job of one node is a plain Ask, which any partition takes."""
    from evenhand.client.connection import command_of

    selector: dict[str, list[str]] = {}
    for name, value in pairs(select, "model=A100"):
        selector.setdefault(name, []).append(value)
    terms |= {"application_id": application_id, "node_selector": selector, "tags": tags}
    size = amounts(resource)
    if nodes == 1:
        return command_of(Ask, allocation_key=key, resource=size, **terms)
    members = [{"allocationKey": member_key(key, rank), "resource": size} for rank in range(nodes)]
    return command_of(AskGang, gang_key=key, members=members, one_per_node=True, same_attribute=same, **terms)
