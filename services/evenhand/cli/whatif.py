"""`evenhand whatif` and `evenhand export`: the recorded demand, run again."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from evenhand.bus.discovery import Gateway, find_way
from evenhand.cli import options, output
from evenhand.cli.auditing import Limit, Since, Until, connect, coverage_of, moment, seconds

if TYPE_CHECKING:
    from evenhand.audit.answers import Comparison, Figures


def register(app: typer.Typer) -> None:
    app.command()(whatif)
    app.command()(export)


def whatif(
    queues: Annotated[
        Path | None,
        typer.Option(metavar="YAML", help="The queues.yaml to try. Without it, the recorded configurations are used."),
    ] = None,
    rules: Annotated[
        Literal["evenhand", "yunikorn"] | None,
        typer.Option(case_sensitive=False, help="Try this set of rules, whatever `scheduling.rules` says."),
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 0,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
    db: options.DbWay = None,
    url: options.UrlWay = None,
    token: options.TokenWay = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
) -> None:
    """Replay the recorded demand under another configuration, or the other set of rules.

    Asks arrive when they did and run for as long as they did. For each queue it compares waits, preemptions, work
    lost and utilisation with what happened, and it says what it had to assume. Nothing is sent to the cluster.
    """
    from evenhand import config
    from evenhand.audit.replay.whatif import whatif as compare
    from evenhand.history import open_database

    chosen = output.chosen_format(as_json, as_csv)
    text = config.load_file(queues).text if queues else None
    way = find_way("DB", db, url, token)
    if isinstance(way, Gateway):
        with connect(db, url, token, partition) as auditor:
            comparison = auditor.whatif(text, moment(since), moment(until), rules=rules)
    else:
        with open_database(way) as database, output.progress("Replaying batches") as advance:
            comparison = compare(database, partition, text, moment(since), moment(until), advance, rules)
    _show(comparison, chosen, limit)


def export(
    since: Since = None,
    until: Until = None,
    configurations: Annotated[
        bool, typer.Option(help="Include the recorded configurations. Leave them out for `simulate --queues`.")
    ] = True,
    db: options.DbWay = None,
    url: options.UrlWay = None,
    token: options.TokenWay = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
) -> None:
    """Write the recorded demand as a command file for `simulate`.

    It is what `whatif` replays: nodes, applications, and asks with their run times, on a clock that starts at 0.
    """
    from evenhand.audit.questions import Lag

    with connect(db, url, token, partition) as auditor:
        output.note(f"History lags the log by at most {seconds(auditor.answer(Lag()).lag)}.")
        sys.stdout.buffer.writelines(auditor.export(moment(since), moment(until), configurations))


def _show(comparison: "Comparison", chosen: output.Format, limit: int) -> None:
    from evenhand.audit.answers import Figures

    queues = comparison.queues[: limit or None]
    output.note(coverage_of(comparison, windowed=True))
    if chosen == "json":
        output.json_lines(queues)
    else:
        sides = [(row.queue, run, getattr(row, run)) for row in queues for run in ("recorded", "replayed")]
        if chosen == "csv":
            header = ["queue", "run", *Figures.__struct_encode_fields__]
            output.csv_rows(header, ((queue, run, *msgspec.structs.astuple(own)) for queue, run, own in sides))
        else:
            header = ["QUEUE", "RUN", "ASKS", "STARTED", "WAITING", "MEAN WAIT", "LONGEST", "PREEMPTED", "UTILISATION"]
            header += ["WORK LOST", "TIMED OUT"]
            output.table(header, ((queue, run, *_cells(own)) for queue, run, own in sides))
    for assumption in comparison.assumptions:
        output.note(f"note: {assumption}")


def _cells(figures: "Figures") -> tuple[object, ...]:
    from evenhand.present.amounts import spoken_hours

    lost = [spoken_hours(name, hours) for name, hours in figures.hours_lost.items()]
    waits = seconds(figures.mean_wait), seconds(figures.longest_wait)
    shares = ", ".join(f"{name} {share:.1%}" for name, share in figures.utilisation.items())
    return (
        figures.asks,
        figures.started,
        figures.still_waiting,
        *waits,
        figures.preempted,
        shares,
        lost,
        figures.timed_out,
    )
