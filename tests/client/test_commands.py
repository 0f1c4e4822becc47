"""`send`, `play`, `tail`, `node`, `ask` and `cancel`."""

import getpass
import json

import pytest

from evenhand.cli import main
from evenhand.local.process import free_ports
from tests.client.cluster import claim, node, scheduler
from tests.support.waiting import TIMEOUT, wait_for

SUBMIT = {"kind": "SubmitApplication", "applicationID": "app", "user": "u"}


def ask(key, **more):
    return {"kind": "Ask", "applicationID": "app", "allocationKey": key, "resource": {"vcore": 1}, **more}


@pytest.fixture
def run(capfd, monkeypatch):
    monkeypatch.setenv("EVENHAND_TIMEOUT", str(TIMEOUT))

    def run(url, *arguments, status=0):
        result = main([*map(str, arguments), "--bus", url])
        printed = capfd.readouterr()
        assert result == status, printed.err
        return [json.loads(line) for line in printed.out.splitlines()] if "--json" in arguments else printed

    return run


@pytest.fixture
def script(tmp_path):
    def write(*lines):
        file = tmp_path / "commands.jsonl"
        file.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
        return file

    return write


def held(run, url):
    return run(url, "tail", "decisions", "--from-start", "--no-follow", "--json")


def test_send_answers_every_line_in_order(url, run, script):
    file = script(SUBMIT | {"commandID": "mine"}, "{not json", node(), ask("a", nodeID="n1", at=3600), SUBMIT)
    replies = run(url, "send", file, "--json", status=1)
    assert [reply["accepted"] for reply in replies] == [True, False, True, True, False]
    assert replies[0]["commandID"] == "mine"
    assert replies[1]["reason"].startswith("line 2: ")
    assert [(message["kind"], message["nodeID"]) for message in held(run, url)] == [("Allocation", "n1")]


def test_send_and_tail_print_for_people_and_keep_names_harmless(quick_url, run, script):
    printed = run(quick_url, "send", script(node("n\x1b[2J"), SUBMIT, ask("a"), *claim()))
    assert printed.out.splitlines()[1].split() == ["1", "RegisterNode", r"n\x1b[2J", "accepted", "-"]
    wait_for(lambda: len(held(run, quick_url)) == 2)
    run(quick_url, "send", script({"kind": "SyncNode", "nodeID": "n\x1b[2J"}, SUBMIT), status=1)
    text = "".join(
        run(quick_url, "tail", topic, "--from-start", "--no-follow").out for topic in ("decisions", "events", "replies")
    )
    assert "\x1b" not in text
    for part in (r"a of app in root.default on n\x1b[2J: 1 core", "for claim in root.owner, within 300 s", "runs a"):
        assert part in text
    assert "APP/REMOVE/ALLOC_PREEMPT" in text
    assert "rejected" in text


def test_a_long_file_is_sent_whole(quick_url, run, script):
    replies = run(quick_url, "send", script(SUBMIT, *(ask(f"k{number}") for number in range(12_000))), "--json")
    assert len({reply["allocationID"] for reply in replies[1:]}) == 12_000


def test_play_keeps_time_and_acts_as_the_owner(url, run, script):
    owner, owners_ask = claim()
    lines = [node(), SUBMIT, ask("long", runFor=3600), owner | {"at": 0.3}, owners_ask | {"runFor": 0.2}]
    lines += [ask("next", runFor=0), ask("never", resource={"gpu": 1})]
    assert run(url, "play", script(*lines), "--json") == [{"sent": 7, "rejected": 0, "allocated": 3, "preempted": 1}]
    messages = held(run, url)
    assert [(message["allocationKey"], message.get("phase")) for message in messages] == [
        ("long", None), ("long", "REQUESTED"), ("long", "DONE"), ("claim", None), ("claim", "DONE"),
        ("next", None), ("next", "DONE"),
    ]  # fmt: skip
    times = [message["timestampNano"] / 1e9 for message in messages]
    assert times[1] - times[0] >= 0.3
    assert times[4] - times[3] >= 0.2


def test_play_ends_although_asks_are_rejected_or_withdrawn(quick_url, run, script):
    withdrawal = {"kind": "Release", "applicationID": "app", "allocationKey": "b"}
    printed = run(quick_url, "play", script(ask("a", runFor=1), SUBMIT, ask("b", runFor=1), withdrawal), status=1)
    assert "line 1: Ask a was rejected" in printed.err


def test_play_and_tail_ride_out_a_change_of_leader(bus_url, run, script, spawn):
    with scheduler(bus_url):
        tail = spawn("tail", "decisions", "--from-start", "--json", "--bus", bus_url)
        play = spawn("play", script(node(), SUBMIT, ask("a", runFor=0.5), ask("b", runFor=0.5)), "--bus", bus_url)
        wait_for(lambda: "Allocation" in tail.output)
    with scheduler(bus_url):
        assert play.wait(TIMEOUT) == 0
        wait_for(lambda: tail.output.count('"DONE"') == 2)


def test_without_a_scheduler_there_is_one_clear_line(sqlite_url, run, script):
    with scheduler(sqlite_url):
        pass
    for command in ("send", "play"):
        printed = run(sqlite_url, command, script(SUBMIT), "--timeout", 0.3, status=1)
        assert printed.err.startswith("error: No scheduler answered within 0.3 s")
        assert printed.err.count("\n") == 1


@pytest.mark.parametrize(
    ("flag", "scheme", "start"),
    [("--bus", "kafka", "error: Cannot find the offsets"), ("--url", "http", "error: Cannot reach the gateway")],
)
def test_a_wrong_address_is_not_waited_for(capfd, script, flag, scheme, start):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    for command in (["send", str(script(SUBMIT))], ["tail", "events"]):
        assert main([*command, flag, f"{scheme}://{address}"]) == 1
        [line] = capfd.readouterr().err.splitlines()
        assert line.startswith(start)
        assert address in line


def test_ask_says_when_it_cannot_heed_the_flags_for_a_new_application(quick_url, run):
    assert run(quick_url, "ask", "app", "vcore=1", "--queue", "root.owner").err == ""
    assert run(quick_url, "ask", "app", "vcore=1").err == ""
    assert run(quick_url, "ask", "app", "vcore=1", "--queue", "root.other").err == (
        "warning: The application app exists already, and keeps its queue, user and groups.\n"
    )


def test_nodes_and_asks_by_hand(quick_url, run):
    url = quick_url
    run(url, "node", "add", "n1", "vcore=2", "memory=4Gi", "--attribute", "model=A100")
    assert run(url, "ask", "app", "vcore=500m", "--key", "a", "--select", "model=A100", "--wait").out == "n1\n"
    [again] = run(url, "ask", "app", "vcore=500m", "--key", "a", "--wait", "--json")
    assert (again["nodeID"], again["user"]) == ("n1", getpass.getuser())
    run(url, "node", "drain", "n1")
    assert "still waits" in run(url, "ask", "app", "vcore=1", "--key", "b", "--wait-timeout", 0.1, status=1).err
    run(url, "node", "resume", "n1")
    key = run(url, "ask", "other", "vcore=0.5", "--queue", "root.owner").out.strip()
    run(url, "cancel", "app", "a", "--message", "wrong data")
    run(url, "cancel", "other", "--force")
    run(url, "cancel", "app")
    run(url, "node", "remove", "n1")
    assert [(message["allocationKey"], message.get("phase")) for message in held(run, url)] == [
        ("a", None), ("b", None), (key, None),
        ("a", "REQUESTED"), (key, "DONE"), ("b", "REQUESTED"), ("a", "DONE"), ("b", "DONE"),
    ]  # fmt: skip
    assert "n1" in run(url, "node", "drain", "n1", status=1).err


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["node", "add", "n1", "vcore"], 2, "NAME=VALUE"),
        (["node", "add", "n1", "gpu=1", "gpu=2"], 2, "named twice"),
        (["ask", "app", "memory=4GB"], 1, "unknown suffix"),
        (["ask", "", "vcore=1"], 1, "applicationID is empty"),
        (["cancel", "app", ""], 1, "allocationKey is empty"),
        (["send", "missing.jsonl"], 1, "cannot read missing.jsonl"),
        (["tail", "journal"], 2, "decisions"),
    ],
)
def test_mistakes_are_named(sqlite_url, run, arguments, status, cause):
    assert cause in run(sqlite_url, *arguments, status=status).err
