"""Writes the reference of the command line from the commands' own help, to the file that is named."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from pathlib import Path
from typing import Any, NamedTuple

import typer

from evenhand.cli.app import PANELS, build

_COMMON_COMMANDS_LEAST = 6  # A flag that so many commands have is explained only once.
_LEAD = """\
# Command line

`scripts/reference` makes this page from the code, and `evenhand COMMAND --help` says the same. A `TIME` is
[any of these](audit.md#times-pages-and-formats). A `DURATION` is seconds, or `90s`, `5m`, `1h30m`, `2d` or `01:30:00`.
"""


class Row(NamedTuple):
    label: str
    text: str


class Command(NamedTuple):
    name: str
    panel: str
    usage: str
    help: str
    rows: list[Row]


def commands(group: Any, name: str = "", panel: str = "") -> Iterator[Command]:
    for word, command in group.commands.items():
        path, heading = f"{name} {word}".strip(), panel or command.rich_help_panel
        if hasattr(command, "commands"):
            yield from commands(command, path, heading)
        elif not command.hidden:
            context = typer.Context(command)
            usage = re.sub("[{}]", "", " ".join(command.collect_usage_pieces(context)))
            rows = [_row(*record) for each in command.params if (record := each.get_help_record(context))]
            yield Command(path, heading, usage, cleandoc(command.help or ""), rows)


def _row(label: str, text: str) -> Row:
    label = re.sub(r" <(str|path|int|list\[\w+\])>$", lambda found: " N" if found[1] == "int" else "", label)
    # `typing` takes two Literals for the same whatever their order, so theirs depends on what was imported first.
    label = re.sub(r"<(\w+(?:\|\w+)+)>", lambda found: "|".join(sorted(found[1].split("|"))), label)
    text = re.sub(r"env var: (\w+)", r"variable: `\1`", " ".join(text.split()))
    text = re.sub(r"default: \(([^()]*)\)", r"default: \1", text)
    return Row(label, re.sub(r"\[([^][]*)\]$", r"(\1)", text.replace("[required]", "")).strip())


def _table(title: str, rows: Iterable[Row]) -> str:
    cells = [[title, "Meaning"], ["---", "---"], *([f"`{row.label}`", row.text] for row in rows)]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in cells)


def _section(command: Command, common: list[Row]) -> Iterator[str]:
    yield f"### {command.name}\n"
    yield f"```\nevenhand {command.name} {command.usage}\n```\n"
    yield f"{command.help}\n"
    if own := [row for row in command.rows if row not in common]:
        yield _table("Argument or flag", own)
    if shared := [f"`{row.label.split()[0].rstrip(',')}`" for row in command.rows if row in common]:
        yield f"[Common flags](#common-flags): {', '.join(shared)}.\n"


def reference() -> str:
    found = list(commands(typer.main.get_command(build())))
    common: dict[str, Row] = {}
    for row, count in Counter(row for command in found for row in command.rows).most_common():
        if count >= _COMMON_COMMANDS_LEAST and row.label.startswith("-"):
            common.setdefault(row.label, row)
    shared = sorted(common.values())
    panels = {panel: [command for command in found if command.panel == panel] for panel in PANELS}
    index = [
        f"- **{panel}:** " + ", ".join(f"[{each.name}](#{each.name.replace(' ', '-')})" for each in members) + "\n"
        for panel, members in panels.items()
    ]
    parts = [_LEAD, "".join(index), "## Common flags\n", _table("Flag", shared)]
    for panel, members in panels.items():
        parts += [f"## {panel}\n", *(part for command in members for part in _section(command, shared))]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), encoding="utf-8")
