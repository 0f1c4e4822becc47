"""Runs the scenarios in outcomes/, whose README has the format."""

import json
from fnmatch import filter as matching
from pathlib import Path

import pytest

from evenhand.model import facts
from evenhand.model.messages import Reply
from tests.engine.own_rules.runs import Run

CASES = sorted((Path(__file__).parent / "outcomes").glob("*/*.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_outcome(path):
    case = json.loads(path.read_text())
    run, expect = Run(json.dumps(case["config"]), case["commands"], case["until"], case["confirmAfter"]), case["expect"]
    keys = list(dict.fromkeys(fact.allocation_key for _, fact in run.of(facts.AskAdded)))

    def named(pattern):
        assert matching(keys, pattern), f"no key matches {pattern}"
        return matching(keys, pattern)

    def times(kind, key):
        return [time for time, fact in run.of(kind) if fact.allocation_key == key]

    assert set(expect) <= {"starts", "restarts", "ends", "nodes", "victims", "running", "rejected"}
    refused = sorted(str(own.command_id) for own in run.messages if type(own) is Reply and not own.accepted)
    assert expect.get("rejected") == "any" or refused == sorted(expect.get("rejected", []))
    for name, kind, nth in (
        ("starts", facts.Allocated, 0),
        ("restarts", facts.Allocated, 1),
        ("ends", facts.AskEnded, 0),
    ):
        for pattern, window in expect.get(name, {}).items():
            for key in named(pattern):
                found = times(kind, key)[nth : nth + 1]
                assert (found and window[0] <= found[0] <= window[1]) if window else not found, f"{key} {name} {found}"
    first_nodes = {fact.allocation_key: fact.node_id for _, fact in reversed(run.of(facts.Allocated))}
    for pattern, allowed in expect.get("nodes", {}).items():
        assert {first_nodes.get(key) for key in named(pattern)} <= set(allowed)
    victims, wanted = [fact.allocation_key for _, fact in run.preemptions], expect.get("victims", {})
    assert {pattern: len(matching(victims, pattern)) for pattern in wanted} == wanted
    assert len(victims) == sum(wanted.values())
    for time, pattern, count in expect.get("running", []):
        begun = sum(start <= time for key in named(pattern) for start in run.starts[key])
        assert begun - sum(end <= time for key in named(pattern) for end in times(facts.AskEnded, key)) == count
