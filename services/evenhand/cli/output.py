"""Printing: tables for people, JSON Lines and CSV for programs, progress on standard error.

Results go to standard output and all else to standard error. Users' text stays text everywhere.
"""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Final, Literal, TypeAlias

import msgspec
import typer

from evenhand.model.quantities import Resource
from evenhand.present.text import csv_cell
from evenhand.present.text import harmless as harmless

Format: TypeAlias = Literal["table", "json", "csv"]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

_ROWS_MEASURED: Final = 1_000  # Later rows of a table stream, in the widths that these needed.
_JSON: Final = msgspec.json.Encoder(enc_hook=Resource.json, decimal_format="number")


def chosen_format(as_json: bool, as_csv: bool = False) -> Format:
    if as_json and as_csv:
        raise typer.BadParameter("choose one of --json and --csv")
    return "json" if as_json else "csv" if as_csv else "table"


def line(text: str = "", *, color: str | None = None, bold: bool = False) -> None:
    """One line of the result, flushed. Styles apply only on a terminal."""
    typer.secho(harmless(text), fg=color, bold=bold or None)


def document(text: str) -> None:
    """A file's text: exactly as it is, unless it goes to a terminal."""
    if sys.stdout.isatty():
        text = "".join(f"{harmless(part.expandtabs())}\n" for part in text.splitlines())
    sys.stdout.write(text)


def note(text: str) -> None:
    """A remark that is no part of the result."""
    typer.echo(harmless(text), err=True)


def warning(text: str) -> None:
    note(f"warning: {text}")


def error(text: str) -> None:
    note(f"error: {' '.join(part.strip() for part in text.splitlines())}")


def json_lines(rows: Iterable[object], *, flush: bool = False) -> None:
    """Streams whatever msgspec encodes, and resources. `flush` shows each row at once, for a live stream."""
    sys.stdout.flush()
    stream = sys.stdout.buffer
    for row in rows:
        stream.write(_JSON.encode(row) + b"\n")
        if flush:
            stream.flush()


def csv_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Streams CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([csv_cell(value) for value in row] for row in chain([header], rows))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. No cell is cut or wrapped, so names can be copied and searched for."""
    from rich.cells import cell_len

    rows = iter(rows)
    first = list(islice(rows, _ROWS_MEASURED))
    titles = [harmless(title) for title in header]
    cells = [[_table_cell(value) for value in row] for row in first]
    widths = [max(map(cell_len, column)) for column in zip(titles, *cells, strict=True)]
    numeric = [any(type(row[place]) in (int, float) for row in first) for place in range(len(header))]

    def aligned(row: Iterable[str]) -> str:
        padded = []
        for cell, width, right in zip(row, widths, numeric, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if right else cell + gap)
        return "  ".join(padded).rstrip()

    line(aligned(titles), bold=True)
    sys.stdout.writelines(aligned(row) + "\n" for row in chain(cells, (map(_table_cell, row) for row in rows)))
    sys.stdout.flush()


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`. Shows a bar on standard error while the block runs, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(harmless(description), total=total)
        yield lambda count: bar.advance(task, count)


def _table_cell(value: object) -> str:
    match value:
        case None | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"
        case datetime():
            return value.isoformat(" ", "seconds")
        case Resource():
            return harmless(str(value)) if value else "-"
        case Mapping():
            return harmless(", ".join(f"{key}={item}" for key, item in value.items())) or "-"
        case list() | tuple():
            return ", ".join(map(_table_cell, value)) or "-"
    return harmless(str(value))
