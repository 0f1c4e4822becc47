"""`evenhand whatif` and `evenhand export`: the recorded demand, run again."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import msgspec
import typer

from evenhand.cli import options, output

if TYPE_CHECKING:
    from evenhand.audit.whatif import Comparison, Figures

_TIME_HELP: Final = "ISO 8601, a date, or such as '2h ago'. By default, the {} of history."
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"The window's start: {_TIME_HELP.format('start')}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"The window's end: {_TIME_HELP.format('end')}")]


def register(app: typer.Typer) -> None:
    app.command()(whatif)
    app.command()(export)


def whatif(
    queues: Annotated[
        Path | None,
        typer.Option(metavar="YAML", help="The queues.yaml to try. Without it, the recorded configurations are used."),
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=0, help="The most queues to show; 0 shows all.")] = 0,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
) -> None:
    """Replay the recorded demand under another configuration.

    Asks arrive when they did and run for as long as they did. For each queue it compares waits, preemptions and
    utilisation with what happened, and it says what it had to assume. Nothing is sent to the cluster.
    """
    from evenhand import config
    from evenhand.audit.whatif import whatif as compare
    from evenhand.history import open_database

    chosen = output.chosen_format(as_json, as_csv)
    text = config.load_file(queues).text if queues else None
    with open_database(options.db_url(db)) as database, output.progress("Replaying batches") as advance:
        comparison = compare(database, partition, text, _moment(since), _moment(until), advance)
    _show(comparison, chosen, limit)


def export(
    since: Since = None,
    until: Until = None,
    configurations: Annotated[
        bool, typer.Option(help="Include the recorded configurations. Leave them out for `simulate --queues`.")
    ] = True,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
) -> None:
    """Write the recorded demand as a command file for `simulate`.

    It is what `whatif` replays: nodes, applications, and asks with their run times, on a clock that starts at 0.
    """
    from evenhand.audit.whatif import export as lines
    from evenhand.history import open_database

    with open_database(options.db_url(db)) as database:
        sys.stdout.buffer.writelines(lines(database, partition, _moment(since), _moment(until), configurations))


def _moment(text: str | None) -> int | None:
    from evenhand.audit.times import parse_time

    return None if text is None else parse_time(text, time.time_ns())


def _show(comparison: "Comparison", chosen: output.Format, limit: int) -> None:
    from evenhand.audit.times import format_time
    from evenhand.audit.whatif import Figures

    queues = comparison.queues[: limit or None]
    output.note(f"From {format_time(comparison.since_nano)} to {format_time(comparison.until_nano)}.")
    if chosen == "json":
        output.json_lines(queues)
    else:
        sides = [(row.queue, run, getattr(row, run)) for row in queues for run in ("recorded", "replayed")]
        if chosen == "csv":
            header = ["queue", "run", *Figures.__struct_encode_fields__]
            output.csv_rows(header, ((queue, run, *msgspec.structs.astuple(own)) for queue, run, own in sides))
        else:
            header = ["QUEUE", "RUN", "ASKS", "STARTED", "WAITING", "MEAN WAIT", "LONGEST", "PREEMPTED", "UTILISATION"]
            output.table(header, ((queue, run, *_cells(own)) for queue, run, own in sides))
    for assumption in comparison.assumptions:
        output.note(f"note: {assumption}")


def _cells(figures: "Figures") -> tuple[object, ...]:
    from evenhand.audit.times import spoken_duration
    from evenhand.model.quantities import nanos

    waits = (spoken_duration(nanos(wait)) for wait in (figures.mean_wait, figures.longest_wait))
    shares = ", ".join(f"{name} {share:.1%}" for name, share in figures.utilisation.items())
    return figures.asks, figures.started, figures.still_waiting, *waits, figures.preempted, shares
