"""Runs the scenarios in cases/, whose README has the format."""

import io
import json
from collections import Counter
from pathlib import Path

import pytest

from evenhand.model.quantities import nanos
from evenhand.simulation import Simulation
from evenhand.wire import json as wire_json
from evenhand.wire.script import read_lines
from tests.engine.follower import Follower

CASES = sorted((Path(__file__).parent / "cases").glob("*/*.json"))


def messages_of(case):
    commands = [{"at": step["at"], **command} for step in case["steps"] for command in step.get("commands", [])]
    confirm_after = None if case["confirmAfter"] is None else nanos(case["confirmAfter"])
    lines = read_lines(io.BytesIO(wire_json.encode_lines(commands)))
    simulation, follower = Simulation(lines, case["queues"], nanos(case["until"]), confirm_after), Follower()
    for outcome in simulation:
        follower.follow(simulation.engine, outcome)
        yield from (json.loads(wire_json.encode(message)) for message in outcome.messages)


def matches(pattern, event):
    return all(
        event["message"].startswith(value) if field == "messageStarts" else event[field] == value
        for field, value in pattern.items()
    )


def check_events(window, wanted, unwanted):
    events = [message for message in window if message["kind"] == "EventRecord"]
    assert [event for event in events if any(matches(pattern, event) for pattern in unwanted)] == []
    for pattern in sorted(wanted, key=len, reverse=True):  # Each takes an event of its own, the strictest first.
        found = [event for event in events if matches(pattern, event)]
        assert found, f"no event like {pattern}"
        events.remove(found[0])


def observe(window, running, expect):
    """The window in the form of `expect`."""

    def by_key(messages, field, only=None):
        return {m["allocationKey"]: m[field] for m in messages if only is None or m["allocationKey"] in only}

    allocations = [message for message in window if message["kind"] == "Allocation"]
    requested, done = ([m for m in window if m.get("phase") == phase] for phase in ("REQUESTED", "DONE"))
    anywhere = {key for key, node in expect.get("running", {}).items() if node == "*"}
    return {
        "running": {key: "*" if key in anywhere else message["nodeID"] for key, message in running.items()},
        "runningPerApp": Counter(message["applicationID"] for message in running.values()),
        "requested": by_key(requested, "terminationType"),
        "requestedPerApp": Counter(message["applicationID"] for message in requested),
        "done": by_key(done, "terminationType", expect.get("done", ())),
        "queues": by_key(allocations, "queue", expect.get("queues", ())),
        "order": [m["allocationKey"] for m in allocations if m["allocationKey"] in expect.get("order", ())],
        "rejected": sorted(str(message["commandID"]) for message in window if message.get("accepted") is False),
    }


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_case(path):
    case = json.loads(path.read_text())
    messages, running = list(messages_of(case)), {}
    starts = [nanos(step["at"]) for step in case["steps"]]
    for step, start, end in zip(case["steps"], starts, [*starts[1:], float("inf")], strict=True):
        window = [message for message in messages if start <= message["timestampNano"] < end]
        for message in window:
            if message["kind"] == "Allocation":
                running[message["allocationKey"]] = message
            elif message.get("phase") == "DONE":
                running.pop(message["allocationKey"], None)
        expect = dict(step.get("expect", {}))
        expect["rejected"] = sorted(expect.get("rejected", []))
        check_events(window, expect.pop("events", []), expect.pop("noEvents", []))
        observed = observe(window, running, expect)
        assert {name: observed[name] for name in expect} == expect, f"at {step['at']}: {case['about']}"
