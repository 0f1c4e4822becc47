import csv
import io
import json

import pytest

from evenhand import projector, scheduler
from evenhand.audit.replay.whatif import Figures, export, whatif
from evenhand.cli import main
from evenhand.config import load
from evenhand.config.switching import with_rules
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation
from evenhand.model.quantities import SECOND
from evenhand.model.topics import topic_of
from evenhand.simulation import simulate
from evenhand.wire import avro
from evenhand.wire.script import read_lines
from tests.history import runs
from tests.history.runs import app, ask, node, release
from tests.history.support import contents, fill, running
from tests.support.waiting import eventually

SPEECH, VISION = "root.labs.speech", "root.labs.vision"


def starts(outcomes):
    """Where and when each life began to run. A replay adds a number to a name that was used before."""
    found = (message for outcome in outcomes for message in outcome.messages if type(message) is Allocation)
    return sorted((one.timestamp_nano, one.allocation_key.partition("#")[0], one.node_id) for one in found)


def replay(database, **window):
    return list(simulate(read_lines(io.BytesIO(b"".join(export(database, "default", **window))))))


def by_queue(comparison):
    return {row.queue: row for row in comparison.queues}


def peaceful(seed):
    """A random run without what a replay cannot know: preemptions, and when a lease was renewed."""
    commands = [command for command in runs.random_commands(seed) if not {"requiredNode", "lease"} & command.keys()]
    config = json.loads(commands[0]["config"])
    config["partitions"][0]["preemption"] = {"enabled": False}
    return json.dumps(config), [command for command in commands if command["kind"] != "Configure"]


@pytest.mark.parametrize("seed", range(6))
def test_the_unchanged_configuration_reproduces_a_run_without_preemptions(memory, seed):
    config, commands = peaceful(seed)
    outcomes = runs.run(commands, config)
    fill(memory, outcomes)
    assert starts(replay(memory)) == starts(outcomes)
    rows = whatif(memory, "default", config).queues
    assert [row.replayed for row in rows] == [row.recorded for row in rows]
    assert rows[0].recorded.mean_wait > 0


async def test_it_reproduces_a_live_run(bus, history):
    log = bus.log("default")
    await log.prepare()

    async def send(*commands):
        for line in runs.script(commands):
            await log.append(topic_of(line.command), [avro.encode(line.command)])

    def asks():
        return contents(history)["asks"]

    async with (
        running(scheduler.serve(bus, ["default"], runs.labs())),
        running(projector.serve(bus, history.name, ["default"])),
    ):
        await send(node("n1", {"gpu": 3}), node("n2", {"gpu": 3}), app("talk", SPEECH), app("see", VISION))
        await send(*(ask(owner, f"{owner}{n}", {"gpu": 1 + n % 3}) for owner in ("talk", "see") for n in range(5)))
        ended = set()
        while len(ended) < 10:
            row, *_ = await eventually(lambda: [a for a in asks() if a.node_id and a.allocation_key not in ended])
            await send(release(row.application_id, row.allocation_key))
            ended.add(row.allocation_key)
        await eventually(lambda: all(row.to_ns for row in asks()))
    comparison = whatif(history, "default", runs.labs())
    assert [row.replayed for row in comparison.queues] == [row.recorded for row in comparison.queues]
    assert comparison.queues[0].recorded.longest_wait > 0
    recorded = [(row.allocated_ns - comparison.since_nano, row.allocation_key, row.node_id) for row in asks()]
    assert starts(replay(history)) == sorted(recorded)


def test_a_maximum_trades_a_preemption_for_a_wait(database):
    fill(database, runs.run(runs.STORY))
    comparison = whatif(database, "default", runs.labs(speech_max=3), until=3600 * SECOND)
    rows = by_queue(comparison)
    assert list(rows) == ["root", "root.labs", SPEECH, VISION]
    used, lost = {"gpu": round((3 * 3600 + 131) / 4 / 3600, 4)}, {"gpu": round(130 / 3600, 6)}
    assert rows[SPEECH].recorded == Figures(4, 4, 0, 0, 0, 1, used, lost)
    assert rows[SPEECH].replayed == Figures(4, 4, 0, 900, 3600, 0, {"gpu": 0.75})
    assert (rows[VISION].recorded.mean_wait, rows[VISION].replayed.mean_wait) == (31, 0)
    assert any("1 of the asks were preempted, so their full run time is unknown" in a for a in comparison.assumptions)


def test_a_window_begins_with_the_work_that_was_live(database):
    outcomes = runs.run(runs.STORY)
    fill(database, outcomes)
    assert starts(replay(database, since=50 * SECOND)) == [
        *((0, f"s{number}", "n1") for number in range(1, 5)),
        (81 * SECOND, "v1", "n1"),
    ]
    comparison = whatif(database, "default", None, since=50 * SECOND)
    assert comparison.since_nano == 50 * SECOND
    assert [row.replayed for row in comparison.queues] == [row.recorded for row in comparison.queues]


def test_a_key_that_was_used_again_may_overlap_its_earlier_life(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH), ask("a", "blocker", {"gpu": 1}, runFor=50)]
    commands += [ask("a", "k", {"gpu": 1}, runFor=5), ask("a", "k", {"gpu": 1}, runFor=5, at=10)]
    fill(memory, runs.run(commands, runs.labs()))
    replayed = by_queue(whatif(memory, "default", runs.labs(speech_max=1)))[SPEECH].replayed
    assert (replayed.started, replayed.longest_wait) == (3, 50)


def test_an_application_whose_work_starts_sooner_still_gets_its_later_asks(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH), *(ask("a", key, {"gpu": 1}, runFor=100) for key in "xy")]
    fill(memory, runs.run([*commands, ask("a", "late", {"gpu": 1}, runFor=1, at=190)], runs.labs(speech_max=1)))
    assert by_queue(whatif(memory, "default", runs.labs()))[SPEECH].replayed.started == 3


def test_a_resize_does_not_revive_an_ask_that_ended_sooner(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH), ask("a", "first", {"gpu": 1}, runFor=100)]
    commands += [ask("a", "k", {"gpu": 1}, runFor=20), ask("a", "k", {"gpu": 2}, at=110)]
    fill(memory, runs.run(commands, runs.labs(speech_max=1)))
    assert by_queue(whatif(memory, "default", runs.labs()))[SPEECH].replayed.asks == 2


def test_each_placeholder_is_confirmed_as_fast_as_it_was(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH, placeholderAsk={"gpu": 2})]
    commands += [ask("a", f"p{number}", {"gpu": 1}, placeholder=True, taskGroup="g") for number in range(2)]
    commands += [ask("a", f"r{number}", {"gpu": 1}, taskGroup="g", runFor=60, at=1) for number in range(2)]
    commands += [release("a", "p0", at=3), release("a", "p1", at=11)]
    fill(memory, runs.run(commands, runs.labs(), confirm_after=None))
    row = by_queue(whatif(memory, "default", runs.labs()))[SPEECH]
    assert row.replayed == row.recorded
    assert row.replayed.mean_wait == (2 + 10) / 4


def test_a_withdrawn_ask_ends_when_it_did(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH), ask("a", "big", {"gpu": 4}), release("a", "big", at=10)]
    fill(memory, runs.run(commands, runs.labs(speech_max=1)))
    row = by_queue(whatif(memory, "default", runs.labs(), until=40 * SECOND))[SPEECH]
    assert (row.recorded.utilisation, row.replayed.utilisation) == ({}, {"gpu": 0.25})


def test_applications_that_the_new_configuration_rejects_are_counted(memory):
    fill(memory, runs.run(runs.STORY))
    comparison = whatif(memory, "default", runs.queues_yaml(runs.queue("labs", runs.queue("vision"))))
    assert by_queue(comparison)[SPEECH].replayed == Figures()
    assert "rejected 1 of the applications" in comparison.assumptions[-1]


def jobs_without_failures(seed, rules):
    """A replay has no exit codes, and so no member that ends before the rest."""
    return [command for command in runs.random_job_commands(seed, rules) if command["kind"] != "Release"]


@pytest.mark.parametrize(("seed", "rules"), [(0, "evenhand"), (1, "evenhand"), (2, "evenhand"), (3, "yunikorn")])
def test_an_export_asks_for_each_job_once_and_as_it_was_asked_for(memory, seed, rules):
    commands = jobs_without_failures(seed, rules)
    outcomes = runs.run(commands, until=500 * SECOND)
    fill(memory, outcomes)
    lines = [json.loads(line) for line in export(memory, "default")]

    def jobs(some):
        asked = (line for line in some if line["kind"] == "Ask" or (line["kind"] == "AskGang" and rules == "evenhand"))
        return {line.get("gangKey") or line["allocationKey"]: line for line in asked}

    sent, exported = jobs(commands), jobs(lines)
    assert len(exported) == sum(line["kind"] in ("Ask", "AskGang") for line in lines) > 30
    for key, line in exported.items():
        given = {name: value for name, value in sent[key].items() if value and name not in ("actor", "runFor")}
        assert given.items() <= line.items()
    assert {"UpdateAsk", "DrainNode"} <= {line["kind"] for line in lines}
    assert any(row.attempt > 1 for row in contents(memory)["asks"])


def test_a_replay_reproduces_gangs_requeues_updates_and_drains(memory):
    members = [{"allocationKey": f"w{rank}", "resource": {"gpu": 2}, "tags": {"own": str(rank)}} for rank in range(2)]
    gang = {"kind": "AskGang", "applicationID": "a", "gangKey": "g", "members": members, "tags": {"all": "x"}}
    commands = [
        node(f"n{number}", {"gpu": 2}, devices={"gpu": 2}, taints=["spot"] * (number == 3)) for number in range(4)
    ]
    commands += [app("a", "root.default"), gang | {"requeue": 1, "runFor": 50, "onePerNode": True}]
    commands += [ask("a", "next", {"gpu": 1}, after=["g"], runFor=5), ask("a", "bad", {"gpu": 1}, tolerations=["spot"])]
    commands += [ask("a", "never", {"gpu": 1}, after=["bad"]), ask("a", "held", {"gpu": 2}, held=True, timeLimit=9)]
    commands += [
        release("a", "bad", exitCode=1, at=3),
        {"kind": "DrainNode", "nodeID": "n0", "evictAfter": 10, "at": 5},
    ]
    commands += [{"kind": "UpdateAsk", "applicationID": "a", "allocationKey": "held", "held": False, "at": 20}]
    commands += [{"kind": "DrainNode", "nodeID": "n0", "drained": False, "at": 30}, gang | {"runFor": 5, "at": 80}]
    outcomes = runs.run(commands)
    fill(memory, outcomes)
    assert starts(replay(memory)) == starts(outcomes)
    assert members == next(json.loads(line) for line in export(memory, "default") if b"AskGang" in line)["members"]
    for since in (None, 10 * SECOND, 25 * SECOND):
        root = whatif(memory, "default", None, since).queues[0]
        assert (root.replayed.asks, root.replayed.started) == (root.recorded.asks, root.recorded.started)
    root = whatif(memory, "default", None).queues[0]
    assert root.replayed == root.recorded
    assert (root.recorded.asks, root.recorded.preempted, root.recorded.hours_lost) == (
        6,
        2,
        {"gpu": round(60 / 3600, 6)},
    )
    with pytest.raises(Refused, match="has 2 gangs, and AskGang needs"):
        whatif(memory, "default", None, rules="yunikorn")


def test_the_other_rules_are_tried_on_the_recorded_configuration(history, capsys):
    commands = [node("n", {"gpu": 4}), app("talk", SPEECH), ask("talk", "old", {"gpu": 2}, runFor=900, priority=1)]
    commands += [ask("talk", "new", {"gpu": 2}, runFor=900, priority=1, at=60), app("see", VISION)]
    fill(history, runs.run([*commands, ask("see", "owner", {"gpu": 2}, runFor=10, at=61)], runs.labs()))
    assert main(["whatif", "--rules", "Evenhand", "--json", "--db", history.name]) == 0
    rows = {row["queue"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert [rows[VISION][side]["longestWait"] for side in ("recorded", "replayed")] == [839, 31]
    assert [rows[SPEECH][side]["hoursLost"] for side in ("recorded", "replayed")] == [{}, {"gpu": round(62 / 3600, 6)}]


def test_a_gang_that_timed_out_under_yunikorns_rules_runs_under_evenhands(memory):
    commands = [node("n", {"gpu": 4}), app("a", SPEECH), ask("a", "old", {"gpu": 2}, runFor=100)]
    commands += [app("g", SPEECH, placeholderAsk={"gpu": 4}, gangStyle="Hard", placeholderTimeout=20, at=1)]
    commands += [ask("g", f"p{number}", {"gpu": 2}, placeholder=True, taskGroup="w") for number in range(2)]
    commands += [ask("g", f"r{number}", {"gpu": 2}, taskGroup="w", runFor=60) for number in range(2)]
    commands += [app("later", SPEECH, at=300), ask("later", "k", {"gpu": 4}, runFor=10)]
    fill(memory, runs.run(commands, runs.labs()))
    root = whatif(memory, "default", None, rules="evenhand").queues[0]
    assert [(side.timed_out, side.started) for side in (root.recorded, root.replayed)] == [(2, 3), (0, 6)]
    guesses = {line.get("runFor") for line in map(json.loads, export(memory, "default")) if line.get("taskGroup")}
    assert guesses == {None, (100 + 10) / 2}


@pytest.mark.parametrize(
    "queues",
    [
        "[{name: 010, properties: &p {preemption.delay: 5s}}, {name: no, parent: yes, properties: *p}]",
        "[{name: root, submitacl: ' staff', properties: &p {a: '1'}, queues: [{name: x, properties: *p}]}]",
        "[{<<: {name: root}, properties: , queues: [{name: x, maxapplications: 2, resources: {max: {vcore: 1.50}}}]}]",
    ],
)
def test_switching_the_rules_changes_nothing_else(queues):
    text = f"partitions: [{{queues: {queues}}}]"
    (before,), (after,) = load(text).partitions, load(with_rules(text, "evenhand")).partitions
    assert after.settings.own_rules and not before.settings.own_rules
    roots = before.queues.pop("root"), after.queues.pop("root")
    assert after.queues == before.queues and roots[0].submit_acl == roots[1].submit_acl
    assert roots[1].properties.written == roots[0].properties.written | {"scheduling.rules": "evenhand"}


def test_a_window_after_the_end_of_history_is_refused(memory):
    fill(memory, runs.run(runs.STORY))
    with pytest.raises(Refused, match="nothing in that window"):
        whatif(memory, "default", None, since="2h ago")


def test_the_commands_print_a_table_json_csv_and_a_command_file(history, tmp_path, capsys):
    fill(history, runs.run(runs.STORY))
    (tmp_path / "new.yaml").write_text(runs.labs(speech_max=3))

    def evenhand(*arguments):
        assert main([*map(str, arguments), "--db", history.name]) == 0
        return capsys.readouterr()

    trial = ("whatif", "--queues", tmp_path / "new.yaml")
    table = evenhand(*trial)
    assert table.out.splitlines()[-2].split()[:8] == [VISION, "recorded", "1", "1", "0", "31s", "31s", "0"]
    assert table.err.startswith("From 19")
    assert "run time is unknown" in table.err
    root = json.loads(evenhand(*trial, "--json", "--limit", 1).out)
    assert (root["queue"], root["recorded"]["preempted"], root["replayed"]["preempted"]) == ("root", 1, 0)
    last = list(csv.DictReader(io.StringIO(evenhand(*trial, "--csv").out)))[-1]
    assert (last["queue"], last["run"], last["meanWait"]) == (VISION, "replayed", "0.0")
    lines = [json.loads(line) for line in evenhand("export", "--no-configurations").out.splitlines()]
    assert lines[0]["kind"] == "RegisterNode"
    assert lines[-1] == ask("see", "v1", {"gpu": 1}, at=100, runFor=1800)
