import csv
import io
import json
import re

import pytest

from evenhand.model.messages import EventRecord
from evenhand.wire.json import decode_message
from tests.audit.scripts import app, ask, node, release, takeover
from tests.history.support import fill
from tests.support.waiting import wait_for

LISTINGS = [
    "get queues", "get nodes", "get apps --all", "get asks --all", "events", "preemptions", "preemptions --by queue",
    "history root", "usage --by user --by tag:cost,node:zone", "usage --below-guarantee",
]  # fmt: skip


@pytest.fixture(autouse=True)
def _two_hours_east(zone):
    zone("EET-2")


def cells(printed):
    return [re.split(r"(?<=\S) {2,}", line) for line in printed.out.splitlines()[1:]]


@pytest.mark.parametrize("command", LISTINGS)
def test_every_listing_has_a_table_json_csv_and_a_limit(busy, cli, command):
    words = command.split()
    everything = cli(busy, *words, "--json", "--limit", "0").out.splitlines()
    first = cli(busy, *words, "--json", "--limit", "2")
    rest = cli(busy, *words, "--json", "--limit", "0", f"--cursor={first.err.split()[-1]}")
    assert (first.out.splitlines(), rest.out.splitlines()) == (everything[:2], everything[2:])
    assert len(list(csv.DictReader(io.StringIO(cli(busy, *words, "--csv", "-n", "0").out)))) == len(everything)
    table = cli(busy, *words, "-n", "0").out.splitlines()[2:]  # Further lines of a row begin with an empty cell.
    assert sum(bool(line[:8].strip()) for line in table) == len(everything)


def test_events_as_json_are_the_published_records(busy, cli):
    printed = cli(busy, "events", "--json", "--limit", "0").out.splitlines()
    assert [decode_message(line) for line in printed] == busy.messages(EventRecord)


def test_times_are_local_and_the_output_names_its_zone_and_window(history, cli):
    printed = cli(history.play(takeover()), "preemptions", "--since", "1970-01-01 02:00:30")
    assert printed.out.startswith("From 1970-01-01 02:00:30.000 EET to 1970-01-01 02:01:40.000 EET. History lags")
    assert cells(printed)[1] == [
        "1970-01-01 02:00:40.000", "new", "root.b", "2 cores", "40s", "CONFIRMED", "GUARANTEE", "k", "root.a", "yes",
        "-",
    ]  # fmt: skip


def test_csv_flattens_records_and_writes_times_with_their_zone(history, cli):
    (row,) = csv.DictReader(io.StringIO(cli(history.play(takeover()), "preemptions", "--csv").out))
    assert (row["timestamp"], row["preemptor.allocationKey"]) == ("1970-01-01T02:00:40+02:00", "k")
    assert json.loads(row["victim.used"]) == {"vcore": 4}


def test_usage_has_a_column_for_each_group_and_never_rounds_a_use_to_nothing(history, cli):
    run = history.play([node("n", 4, attributes={"model": "A100"}), app("a"), ask("a", "k", 1)], until=9)
    header, row = csv.reader(io.StringIO(cli(run, "usage", "--by", "app,node:model,tag:none", "--csv").out))
    assert header[:5] == ["app", "node:model", "tag:none", "resource", "hours"]
    assert row[:5] == ["a", "A100", "", "vcore", "0.0025"]
    assert cells(cli(run, "usage", "--by", "app"))[1][:3] == ["a", "core-hours", "<0.01"]


def test_whatif_says_how_far_history_lags(history, cli):
    assert "History lags the log by at most" in cli(history.play(takeover()), "whatif").err


def test_queues_are_a_tree_with_a_line_for_each_type(history, cli):
    run = history.play([*takeover(), node("n2", {"gpu": 1})])
    assert cli(run, "get", "queues", "--at", "1970-01-01T00:00:40Z").out.splitlines()[1:] == [
        "QUEUE  USED     GUARANTEED  BORROWED  MAX      DEMAND   FAIR SHARE  APPS  RUNNING  WAITING  NOTE",
        "root   -        -           -         1 gpu    -        -              2        2        1  gives up 2 cores",
        "       4 cores  -           3 cores   4 cores  2 cores  4 cores",
        "  a    -        2 cores     -         -        2 cores  2 cores        1        0        1  -",
        "  b    4 cores  1 core      3 cores   -        -        2 cores        1        2        0  gives up 2 cores",
    ]


def test_why_tells_the_story(history, cli):
    assert cli(history.play(takeover()), "why", "k").out.splitlines()[2:] == [
        "k runs",
        "  1970-01-01 02:00:10.000  ASKED",
        "      The application owner asked for 2 cores in root.a, as the user alice.",
        "  1970-01-01 02:00:10.000  NO_ROOM for 30s",
        "      No node has room for 2 cores. Of 1 node: 1 short of vcore. "
        "The room is held by borrower (4 cores in root.b).",
        "      It may not preempt for another 30s: preemption.delay is 30s in root.a.",
        "  1970-01-01 02:00:40.000  VICTIMS_LEAVING for 1s",
        "      It has claimed n1, and waits for 1 victim to stop: new (root.b).",
        "  1970-01-01 02:00:41.000  RUNNING for 59s so far",
        "      It was allocated on n1 after waiting 31s.",
    ]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["queue", "root.b"], r"Guaranteed: +1 core"),
        (["node", "n1"], r"Allocated: +4 cores in 2 allocations"),
        (["app", "owner"], r"02:00:41.000  RUNNING for 59s so far"),
        (["ask", "new"], r"new has ended: PREEMPTED"),
    ],
)
def test_describe_shows_one_thing_for_people_or_as_json(history, cli, words, line):
    run = history.play(takeover())
    assert re.search(line, cli(run, "describe", *words).out)
    assert json.loads(cli(run, "describe", *words, "--json").out)["untilNano"] == 100 * 10**9


def test_users_text_stays_text_in_a_terminal_and_a_spreadsheet(history, cli):
    name = "=1+1 [red]\x1b[2J\n{0}"
    script = [
        node(name, 4, attributes={name: name}),
        app(name, tags={"t": name}),
        ask(name, name, 4),
        ask(name, "k", 1),
    ]
    run = history.play([*script, release(name, name, message=name, actor=name, at=5)])
    listings = [["get", "nodes"], ["get", "apps"], ["get", "asks", "-a"], ["events"], ["usage", "--by", "app,tag:t"]]
    details = [["why", name], ["why", "k"], *(["describe", kind, name] for kind in ("node", "app", "ask"))]
    for words in listings + details:
        printed = cli(run, *words).out
        assert r"=1+1 [red]\x1b[2J\n{0}" in printed
        assert "\x1b" not in printed
    for words in listings:
        values = [value for row in csv.reader(io.StringIO(cli(run, *words, "--csv").out)) for value in row]
        assert any("=1+1" in value for value in values)
        assert not any(value.startswith("=") for value in values)
    assert json.loads(cli(run, "get", "nodes", "--json").out)["nodeID"] == name


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("events --app app", 1, "did you mean"),
        ("events --since soon", 1, "is not a time"),
        ("events --detail preempt", 2, "ALLOC_PREEMPT"),
        ("events --json --csv", 2, "choose one"),
        ("events --follow --until now", 2, "cannot be combined"),
        ("get asks --state asleep", 2, "WAITING"),
        ("usage --by team", 1, "cannot be grouped by 'team'"),
        ("usage --below-guarantee --user bob", 2, "cannot be combined"),
    ],
)
def test_a_mistake_is_one_line_and_no_result(busy, cli, command, status, text):
    printed = cli(busy, *command.split(), status=status)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert text in printed.err


def test_follow_prints_the_latest_and_then_each_new_event(history, spawn):
    run = history.play(takeover(), recorded=2)
    process = spawn("events", "--follow", "--detail", "app_alloc", "--limit", "1", "--json", *run.flags)
    wait_for(lambda: '"new"' in process.output)
    fill(history.database, run.outcomes[2:], run.partition)
    wait_for(lambda: '"k"' in process.output)
    assert [json.loads(line)["referenceID"] for line in process.output.splitlines()] == ["new", "k"]
