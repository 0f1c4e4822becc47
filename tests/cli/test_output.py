import csv
import io
import json
import sys
from datetime import UTC, datetime
from itertools import count

import pytest
import typer

from evenhand.cli import output
from evenhand.model.quantities import Resource

HALF_A_CORE = Resource.parse({"vcore": 0.5, "memory": "1Gi"})
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


def test_table_aligns_wide_characters_and_numbers(capsys):
    rows = [("\u96f2\u96f2\u96f2", 12_000, True, HALF_A_CORE), ("a", None, False, {"zone": "west"})]
    output.table(["NAME", "ASKS", "OPEN", "HAS"], rows)
    assert capsys.readouterr().out.splitlines() == [
        "NAME      ASKS  OPEN  HAS",
        "\u96f2\u96f2\u96f2  12,000  yes   1 GiB, 0.5 cores",
        "a            -  no    zone=west",
    ]


def test_users_text_cannot_steer_a_terminal_or_fake_a_row(capsys):
    output.table(["A"], [["[red]x[/]\x1b]0;t\x07\x9b\u202e\ud800\nroot"]])
    assert capsys.readouterr().out == "A\n[red]x[/]\\x1b]0;t\\x07\\x9b\\u202e\\ud800\\nroot\n"


@pytest.mark.parametrize(
    "stream",
    [output.json_lines, lambda rows: output.csv_rows(["n"], rows), lambda rows: output.table(["n"], rows)],
    ids=["json", "csv", "table"],
)
def test_rows_are_printed_before_the_last_is_made(stream, capsys):
    def rows():
        for number in count():
            if number == 5_000:
                sys.stdout.flush()
                assert capsys.readouterr().out.count("\n") >= 5_000
                return
            yield [number]

    stream(rows())


def test_json_has_peoples_units(capsys):
    output.json_lines([{"resource": HALF_A_CORE, "at": NOON}, {"text": "a\nb"}])
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"resource": {"memory": 2**30, "vcore": 0.5}, "at": "2026-01-02T12:00:00Z"},
        {"text": "a\nb"},
    ]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *[(formula, f"'{formula}") for formula in ("=1+1", "+1", "-1", "@SUM(A1)", " =1")],
        ("\t=1", "'\\t=1"),
        ('a,"b"', 'a,"b"'),
        ("a\r=1", "a\\r=1"),
        (-1, "-1"),
        (None, ""),
        (True, "true"),
        (NOON, "2026-01-02T12:00:00+00:00"),
        (HALF_A_CORE, '{"memory":1073741824,"vcore":0.5}'),
    ],
)
def test_csv_cell(value, cell, capsys):
    output.csv_rows(["=a", "b"], [[value, "end"]])
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [["'=a", "b"], [cell, "end"]]


def test_json_and_csv_exclude_each_other():
    assert [output.chosen_format(*flags) for flags in ((0, 0), (1, 0), (0, 1))] == ["table", "json", "csv"]
    with pytest.raises(typer.BadParameter):
        output.chosen_format(True, True)


@pytest.mark.parametrize(("terminal", "printed"), [(False, "a:\t\x1b\r\nb"), (True, "a:      \\x1b\nb\n")])
def test_document_is_exact_unless_on_a_terminal(terminal, printed, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    output.document("a:\t\x1b\r\nb")
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal_and_never_in_the_result(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with output.progress("Sending [/x]", 4) as advance:
        advance(4)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("Sending [/x]" in printed.err and "4/4" in printed.err) is terminal
