"""`evenhand simulate` as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
START = [
    {"kind": "RegisterNode", "nodeID": "n1", "capacity": {"vcore": 1}},
    {"kind": "SubmitApplication", "applicationID": "a", "user": "ines"},
]


def ask(key, **fields):
    return {"kind": "Ask", "applicationID": "a", "allocationKey": key, "resource": {"vcore": 1}, **fields}


def simulate(lines, *flags, python=()):
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    command = [sys.executable, *python, "-m", "evenhand", "simulate", "-", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def decisions(lines, *flags):
    messages = map(json.loads, simulate([*START, *lines], "--json", *flags).stdout.splitlines())
    return [
        (message["timestampNano"] / 1e9, message["allocationKey"], message.get("phase", "ALLOCATED"))
        for message in messages
        if message["kind"] in ("Allocation", "Release")
    ]


def test_owner_releases_after_the_run_time_until_the_end():
    lines = [ask("k1", runFor=1.5), ask("k2", runFor=10)]
    expected = [(0, "k1", "ALLOCATED"), (1.5, "k1", "DONE"), (1.5, "k2", "ALLOCATED"), (11.5, "k2", "DONE")]
    assert decisions(lines) == expected
    assert decisions(lines, "--until", "1.5") == decisions(lines, "--until", "00:00:02") == expected[:3]


@pytest.mark.parametrize(
    ("flags", "done"), [((), [6]), (("--confirm-after", "250ms"), [5.25]), (("--confirm-after", "never"), [])]
)
def test_owner_confirms_when_told_to(flags, done):
    graceful = {"kind": "Release", "applicationID": "a", "allocationKey": "k", "graceful": True, "at": 5}
    assert [time for time, _, phase in decisions([ask("k"), graceful], *flags) if phase == "DONE"] == done


def test_run_time_of_an_earlier_ask_does_not_end_a_later_one_with_its_key():
    cancel = {"kind": "Release", "applicationID": "a", "allocationKey": "k", "at": 1}
    assert decisions([ask("k", runFor=5), cancel, ask("k")])[-1] == (1, "k", "ALLOCATED")


def test_bad_line_is_a_reply_and_the_run_goes_on():
    run = simulate([*START, ask("k1", prority=1), ask("k2")])
    assert run.returncode == 0
    assert "line 3" in run.stdout and "prority" in run.stdout and "allocated  k2" in run.stdout
    assert run.stderr.startswith("warning: rejected at 0s: line 3: Ask has no field 'prority'")


def test_a_slip_is_named_once_though_its_commands_get_no_reply():
    run = simulate([*START, ask("k1", resource={"cpu": 1}), ask("k2", resource={"cpu": 1})])
    assert run.stderr == "warning: no node has the resource type 'cpu'; did you mean 'vcore'?\n"


def test_unreadable_lines_are_named_on_standard_error_up_to_a_bound():
    run = simulate([START] * 12, "--json")  # Each line is a JSON array.
    warnings = run.stderr.splitlines()
    assert run.returncode == 0 and len(warnings) == 11
    assert "line 1: a command is one JSON object" in warnings[0] and "12 commands were rejected" in warnings[-1]


@pytest.mark.parametrize("flags", [("--until", "soon"), ("--confirm-after", "-1"), ("--queues", "missing.yaml")])
def test_mistake_is_one_line(flags):
    run = simulate(START, *flags)
    assert run.returncode != 0
    assert len(run.stderr.splitlines()) == 1 and flags[1] in run.stderr


def test_it_imports_no_kafka_sql_or_web_library():
    imported = {
        line.split("|")[-1].strip() for line in simulate(START, python=("-X", "importtime")).stderr.splitlines()
    }
    assert "evenhand.engine" in imported
    assert not imported & {"aiokafka", "fastavro", "sqlalchemy", "psycopg", "sqlite3", "fastapi", "httpx", "uvicorn"}


def test_example_shows_a_preemption():
    command = [
        sys.executable,
        "-m",
        "evenhand",
        "simulate",
        EXAMPLES / "borrow.jsonl",
        "--queues",
        EXAMPLES / "queues.yaml",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "PREEMPTED_BY_SCHEDULER for trainer" in printed and "rejected" not in printed
