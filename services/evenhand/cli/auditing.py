"""What the audit commands share: their flags, the connection, and how an answer is printed."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from difflib import get_close_matches
from functools import wraps
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

import typer
from msgspec.structs import replace

from evenhand.bus.discovery import Gateway, find_dev, find_way
from evenhand.cli import output
from evenhand.cli.options import DEFAULT_PARTITION, DbWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.errors import EvenhandError
from evenhand.model.quantities import Resource, spoken_amount
from evenhand.present.periods import notes_on_end
from evenhand.present.times import as_datetime, parse_time, spoken_duration, victim_in

if TYPE_CHECKING:
    from evenhand.audit import Audit, Auditor, RemoteAudit
    from evenhand.audit.answers import Answer, Comparison, Page
    from evenhand.audit.questions import Listing, Question

Cells = Sequence[object]
Row = TypeVar("Row")
Answered = TypeVar("Answered", bound="Answer")

_TIMES = "`2026-03-01 14:30` (local time unless it names a zone), `14:30`, `yesterday` or `2h ago`."
At = Annotated[
    str | None,
    typer.Option(
        "--at",
        metavar="TIME",
        help=f"As it was then: {_TIMES} `before:ID` is just before that allocation was preempted.",
    ),
]
Since = Annotated[str | None, typer.Option("--since", metavar="TIME", help=f"From then on: {_TIMES}")]


def _noted(until: str | None) -> str | None:
    for note in notes_on_end(until):
        output.note(f"note: {note}")
    return until


Until = Annotated[
    str | None, typer.Option("--until", metavar="TIME", callback=_noted, help="Up to then. A date means its start.")
]
App = Annotated[str | None, typer.Option("--app", metavar="ID", help="Only of this application.")]
Key = Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only of this allocation key.")]
Queue = Annotated[str | None, typer.Option("--queue", metavar="PATH", help="Only in this queue or beneath it.")]
Node = Annotated[str | None, typer.Option("--node", metavar="ID", help="Only on this node.")]
User = Annotated[str | None, typer.Option("--user", metavar="NAME", help="Only of this user.")]
Tag = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME[=VALUE]", help="Only with this tag. Repeat it to require several."),
]
NewestFirst = Annotated[bool, typer.Option("--newest-first", "-r", help="Begin with the newest.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=0, metavar="N", help="At most this many rows; 0 for all.")]
Cursor = Annotated[str | None, typer.Option("--cursor", metavar="CURSOR", help="Go on where a listing stopped.")]

_CONNECTION = {
    "db": (DbWay, None),
    "url": (UrlWay, None),
    "token": (TokenWay, None),
    "partition": (PartitionOption, DEFAULT_PARTITION),
}


def connect(db: str | None, url: str | None, token: str | None, partition: str) -> Audit | RemoteAudit:
    """It takes the flags of `_CONNECTION`."""
    from evenhand import audit

    way = find_way("DB", db, url, token)
    if isinstance(way, Gateway):
        return audit.RemoteAudit(way.url, partition, token=way.token)
    return audit.Audit(way, partition)


def history_of(way: str | Gateway, db: str | None, partition: str) -> Auditor:
    """The history that goes with a way to the log."""
    if isinstance(way, Gateway):
        return connect(None, way.url, way.token, partition)
    dev = find_dev()  # Its history is that of its own log only.
    if db := db or os.getenv("EVENHAND_DB") or (dev.get("EVENHAND_DB") if way == dev.get("EVENHAND_BUS") else None):
        return connect(db, None, None, partition)
    raise EvenhandError("Give --db or EVENHAND_DB as well.")


@dataclass(frozen=True)
class Session:
    """One audit command's connection and output flags."""

    auditor: Auditor
    as_json: bool
    as_csv: bool = False
    limit: int = 0
    cursor: str | None = None

    @property
    def format(self) -> output.Format:
        return output.chosen_format(self.as_json, self.as_csv)

    def show(self, question: Question[Answered], draw: Callable[[Answered], None]) -> None:
        answer = self.auditor.answer(question)
        if self.as_json:
            output.json_lines([answer])
        else:
            output.line(coverage_of(answer, windowed=False), color="bright_black")
            draw(answer)

    def list(self, listing: Listing[Row], header: Sequence[str], cells: Callable[[Row], Cells]) -> None:
        """Streams the rows. `header` and `cells` make the table for people; JSON and CSV have every field."""
        self.list_lines(listing, header, lambda row: [cells(row)])

    def list_lines(self, listing: Listing[Row], header: Sequence[str], lines: Callable[[Row], Iterable[Cells]]) -> None:
        """Like `list`, where a row takes several lines of the table."""
        pages = self.auditor.pages(replace(listing, cursor=self.cursor), self.limit)
        first = last = next(pages)

        def rows() -> Iterator[Row]:
            nonlocal last
            for last in chain([first], pages):
                yield from last.rows

        coverage = coverage_of(first, windowed=hasattr(listing, "since"))
        if self.format != "table":
            self.export(listing, rows())
            output.note(coverage)
        else:
            output.line(coverage, color="bright_black")
            if first.rows:
                output.table(header, chain.from_iterable(map(lines, rows())))
            else:
                output.line("Nothing matches.")
        for note in first.notes:
            output.note(note)
        if last.next:
            output.note(f"There are more. Add --limit 0 for all, or go on with --cursor {last.next}")

    def export(self, listing: Listing[Any], rows: Iterable[Any]) -> None:
        from evenhand.audit import questions
        from evenhand.audit.queries import grouping
        from evenhand.present import flat

        if self.as_json:
            output.json_lines(rows)
        else:
            page: type[Page[Any]] = questions.answer_type(type(listing))
            groups = grouping.dimensions(listing) if isinstance(listing, questions.Usage | questions.Waits) else ()
            output.csv_rows(flat.columns(get_args(page)[0], groups), (flat.cells(row, None) for row in rows))


def audit_command(command: Callable[..., None], limit: int | None = None) -> Callable[..., None]:
    """Replaces the command's first parameter, a `Session`, with the flags that make one. A listing has a `limit`."""
    shown: dict[str, tuple[Any, object]] = {"as_json": (output.Json, False)}
    if limit is not None:
        shown |= {"as_csv": (output.Csv, False), "limit": (Limit, limit), "cursor": (Cursor, None)}

    @wraps(command)
    def run(**given: Any) -> None:
        flags = {name: given.pop(name) for name in shown}
        output.chosen_format(flags["as_json"], flags.get("as_csv", False))
        with connect(**{name: given.pop(name) for name in _CONNECTION}) as auditor:
            command(Session(auditor, **flags), **given)

    parameters = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
    for name, (kind, default) in (shown | _CONNECTION).items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def moment(text: str | None, zone: tzinfo | None = None) -> int | str | None:
    """Read here, so that a time without a zone is in the user's, wherever the question is answered.

    Only history knows when `before:17` was, so that stays as it is.
    """
    if text is None or victim_in(text) is not None:
        return text
    return parse_time(text, time.time_ns(), zone)


def choice(text: str | None, choices: Any, flag: str) -> Any:
    """The one of a `Literal`'s values that was typed, in any case."""
    names = get_args(choices)
    if text is None or text.upper() in names:
        return text and text.upper()
    near = get_close_matches(text.upper(), names, 4, 0.5) or names
    raise typer.BadParameter(f"{text!r} is not known; did you mean one of {', '.join(near)}?", param_hint=flag)


def by_type(lead: object, amounts: Sequence[Resource], rest: Cells) -> Iterator[Cells]:
    """A line for each resource type, so that amounts stand side by side. Only the first has `lead` and `rest`."""
    for name in sorted({name for resource in amounts for name in resource}) or [""]:
        yield lead, *(spoken_amount(name, each.stored[name]) if name in each else None for each in amounts), *rest
        lead, rest = " ", [" "] * len(rest)


def clock(moment: int | None, zoned: bool = False) -> str | None:
    """Local time. A table leaves the zone to its first line."""
    if moment is None:
        return None
    local = as_datetime(moment, None)
    return local.isoformat(" ", "milliseconds")[:23] + (f" {local.tzname()}" if zoned else "")


def lasted(since: int | None, until: int) -> str | None:
    return None if since is None else spoken_duration(until - since)


def seconds(duration: float) -> str | None:
    return lasted(0, round(duration * 10**9))


def coverage_of(answer: Answer | Comparison, windowed: bool) -> str:
    freshness = answer.freshness
    since = freshness.first_nano if answer.since_nano is None else answer.since_nano
    until = clock(answer.until_nano, zoned=True)
    window = f"From {clock(since, zoned=True)} to {until}" if windowed else f"At {until}"
    return f"{window}. History lags the log by at most {seconds(freshness.lag)}."
