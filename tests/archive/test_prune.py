import asyncio
import json
import os
import random
import time
from contextlib import AsyncExitStack
from functools import partial

import pytest
from msgspec.structs import replace

from evenhand.archive import folding
from evenhand.archive import prune as pruning
from evenhand.archive.backup import backup
from evenhand.archive.plan import make_plan
from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.audit.replay.rebuild import rebuild
from evenhand.audit.replay.verify import verify
from evenhand.bus import open_bus
from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.engine.state.snapshot import dump
from evenhand.feed.service import Feed, Settings
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.history.retention import STORIES, SUMMARIES
from evenhand.history.tables import TABLE_OF
from evenhand.journal import JournalError, Pruned, Replica, encode_entry, find_checkpoint, last_entry, take_snapshot
from evenhand.journal.feed import Bookmark
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.quantities import SECOND
from evenhand.model.topics import CHECKPOINTS, DECISIONS, EVENTS, FEED, FEED_POSITION, JOURNAL, NODES, REPLIES, WORKLOAD
from evenhand.present.times import format_time
from evenhand.projector import Projector
from evenhand.scheduler import serve
from evenhand.wire import avro
from evenhand.wire import json as wire_json
from tests.archive.support import Killed, answers, killed_at, plain, prune_before, questions_about
from tests.faults.load import SET_UP, Borrowing, Load
from tests.history import runs
from tests.history.support import contents, execute, publish, running
from tests.history.test_projector import assert_whole, project
from tests.scheduler.world import node, recovered
from tests.support.logs import read_values
from tests.support.waiting import eventually

SEEDS = range(int(os.getenv("EVENHAND_TEST_PRUNES", "1")))
STORIES_MAX = 6 * len(SEEDS)


async def filled(bus, database, outcomes):
    await publish(bus, outcomes)
    await rebuild(bus.log("default"), database, "default")
    return bus.log("default")


def test_prune_has_a_rule_for_every_table():
    assert sorted([*STORIES, *SUMMARIES], key=str) == sorted(TABLE_OF, key=str)


def outline(story):
    """Each attempt of the newest job, without the figures of its waits, which need the work around it."""
    return [outline_of(life) for life in story.lives if life.ask.job_id == story.lives[-1].ask.job_id]


def outline_of(life):
    steps = [(step.since_nano, step.until_nano, step.code, step.waiting or step.text) for step in life.steps]
    steps = [(*step[:3], getattr(step[3], "no_preemption", step[3])) for step in steps if step[2] != "WARNING"]
    return plain([life.ask, steps, life.preempted, life.victims])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make_run", [partial(runs.random_run, count=150), runs.random_jobs], ids=["asks", "jobs"])
async def test_later_times_and_live_work_are_answered_as_before(bus, history, make_run, seed, monkeypatch):
    monkeypatch.setattr(folding, "STEP_WEIGHT", 300)
    outcomes = make_run(seed)
    log, end = await filled(bus, history, outcomes), outcomes[-1].time
    times = sorted(outcome.time for outcome in random.Random(seed).sample(outcomes[20:80], 2))
    with Audit(history.name) as audit:
        expected = []
        for before in times:
            asked = questions_about(audit, before + 1, end)
            live = [ask.allocation_key for ask in audit.rows(q.Asks(at=before))][:STORIES_MAX]
            stories = {key: outline(audit.answer(q.Why(key, at=before, outlook=False))) for key in live}
            events = {key: list(audit.rows(q.Events(key=key, until=before)))[-1:] for key in live}
            exported = list(audit.export(before, end))
            expected.append((before, asked, answers(audit, asked), stories, events, exported))
        for before, asked, answered, stories, events, exported in expected:
            await prune_before(log, history, before)
            assert answers(audit, asked) == answered
            assert {key: outline(audit.answer(q.Why(key, at=before, outlook=False))) for key in stories} == stories
            assert {key: list(audit.rows(q.Events(key=key, until=before)))[-1:] for key in events} == events
            assert list(audit.export(until=end)) == exported
            await assert_whole(bus, history)
        assert any(stories for _, _, _, stories, _, _ in expected)
        assert "was pruned, so the replay begins then" in " ".join(audit.whatif(None).assumptions)


@pytest.mark.parametrize(("bus_url", "db_url"), [("sqlite", "sqlite"), ("kafka", "postgres")], indirect=True)
async def test_it_removes_what_it_said_and_everything_starts_from_the_checkpoint(bus_url, database, tmp_path):
    outcomes = runs.random_run(0, count=150)
    before = outcomes[60].time
    async with open_bus(bus_url) as bus:
        log = await filled(bus, database, outcomes)
        whole, state = contents(database), dump((await recovered(log)).state)
        plan = await make_plan(log, database, "default", before, [])
        assert await pruning.prune(log, database, "default", plan) == before
        left = contents(database)
        gone = [len(whole[name]) - len(left[name]) for name in ("asks", "applications", "preemptions", "events")]
        assert gone == [plan.asks, plan.applications, plan.preemptions, plan.events]
        assert plan.asks * plan.applications * plan.events > 0
        assert all(span.start > 0 for span in (await log.spans([JOURNAL, EVENTS])).values())
        await assert_whole(bus, database)
        assert dump((await recovered(log)).state) == state
        with Database(f"sqlite:///{tmp_path}/empty.db") as empty:
            migrate(empty)
            await project(bus, empty, len(outcomes))
            assert contents(empty) == left | {"positions": [replace(left["positions"][0], rebuilds=0)]}
        await rebuild(log, database, "default")
        assert contents(database) | {"positions": left["positions"]} == left
        async with running(serve(bus, ["default"])), await log.reader(await log.ends([REPLIES])) as replies:
            await log.append(NODES, [avro.encode(node("new", commandID="new"))])
            assert avro.decode_message(*await read_values(replies, 1)).accepted


async def test_a_live_job_keeps_every_row_of_its_earlier_attempts_and_finished_members(bus, history):
    log = await filled(bus, history, runs.random_jobs(0))
    whole = contents(history)
    again = [ask for ask in whole["asks"] if ask.attempt > 1 and ask.gang_key and ask.to_ns != ask.from_ns]
    before, job = again[0].from_ns, again[0].job_id
    await prune_before(log, history, before)
    left, ids = contents(history), {ask.allocation_id for ask in whole["asks"] if ask.job_id == job}
    assert len(left["asks"]) < len(whole["asks"])
    for name, found in whole.items():
        its = [
            row for row in found if getattr(row, "allocation_id", None) in ids or getattr(row, "job_id", None) == job
        ]
        assert [row for row in its if row not in left[name]] == [], name


async def test_it_runs_beside_busy_services_again_and_again(sqlite_url, history, cli):
    async with open_bus(sqlite_url) as bus, AsyncExitStack() as stack:
        log = bus.log("default")
        await log.prepare()
        load, projector, feed = (
            Load(log, Borrowing(random.Random(1)), random.Random(1)),
            Projector(log, history, "default"),
            Feed(bus, ["default"], Settings()),
        )
        for service in (serve(bus, ["default"]), serve(bus, ["default"]), projector.run(), feed.run()):
            await stack.enter_async_context(running(service))
        await Connection(DirectTransport(bus, "default"), 60).require(*SET_UP)
        async with running(load.run()):
            for _ in range(2):
                heard = len(load.heard)
                await eventually(lambda heard=heard: len(load.heard) > heard + 40)
                before = format_time(load.heard[heard + 20].timestamp_nano)
                await cli("prune", "--before", before, "--yes", "--bus", sqlite_url, "--db", history.name)
                await cli("verify", "--bus", sqlite_url, "--db", history.name)
        spans = await log.spans([JOURNAL, WORKLOAD, REPLIES, *await log.shards(FEED)])
    assert all(span.start for topic, span in spans.items() if "#" not in topic)
    assert any(span.start for topic, span in spans.items() if "#" in topic)


async def test_with_nothing_live_no_table_keeps_an_ended_row(bus, history):
    """This covers a new table by itself."""
    outcomes = runs.run([*runs.STORY, {"kind": "RemoveNode", "nodeID": "n1", "at": 9000}])
    await prune_before(await filled(bus, history, outcomes), history, time.time_ns())
    left = contents(history)
    assert not left["events"]
    assert {row.to_ns for kind in STORIES for row in left[TABLE_OF[kind].name]} == {None}
    spans = await bus.log("default").spans([EVENTS, DECISIONS])
    assert [span.end - span.start for span in spans.values()] == [0, 0]


async def test_an_application_that_was_pruned_still_expires(bus, history):
    outcomes = runs.run(runs.STORY)
    log = await filled(bus, history, outcomes[:-2])
    await prune_before(log, history, time.time_ns())
    assert not contents(history)["applications"]
    await project(bus, history, await publish(bus, outcomes[-2:]))
    expiries = [row.user_name for row in contents(history)["events"] if row.change_detail == "APP_EXPIRED"]
    assert sorted(expiries) == ["sam", "vera"]
    await assert_whole(bus, history)


async def test_wherever_it_is_interrupted_history_verifies_and_the_next_run_finishes(tmp_path, memory, monkeypatch):
    monkeypatch.setattr(pruning, "ROWS_PER_DELETE", 40)
    outcomes, results = runs.random_run(0, count=40), []
    before = outcomes[len(outcomes) // 2].time
    for moment in range(0, 1000, int(os.getenv("EVENHAND_TEST_STRIDE", "7"))):
        async with open_bus(f"sqlite:///{tmp_path}/{moment}.db") as bus:
            log = await filled(bus, memory, outcomes)
            state = dump((await recovered(log)).state)
            try:
                with killed_at(moment, log, memory):
                    await prune_before(log, memory, before)
                break
            except Killed:
                pass
            await assert_whole(bus, memory)
            assert dump((await recovered(log)).state) == state
            await prune_before(log, memory, before)
            left = contents(memory)
            assert left.pop("prunings")[0].finished
            assert (await find_checkpoint(log)).before == before
            results.append(left | {"positions": None})
    assert len(results) > 3
    assert all(result == results[0] for result in results)


async def test_a_time_that_was_typed_wrongly_is_not_pruned_if_history_never_named_it(bus, history):
    outcomes = runs.run(runs.STORY)
    log = await filled(bus, history, outcomes)
    with pytest.raises(Killed), killed_at(1, log, history):
        await prune_before(log, history, 4000 * SECOND)
    assert (await log.ends([CHECKPOINTS]))[CHECKPOINTS]
    assert await prune_before(log, history, 110 * SECOND) == 110 * SECOND
    await rebuild(log, history, "default")
    assert len(contents(history)["asks"]) == 5


async def test_verify_still_notices_what_was_changed(bus, history):
    log = await filled(bus, history, runs.run(runs.STORY))
    await prune_before(log, history, 2000 * SECOND)
    for sql in (
        "UPDATE daily_usage SET hours = 0",
        "DELETE FROM event_rows WHERE time_ns = 0",
        "UPDATE prunings SET before_ns = 5",
        "INSERT INTO capacities VALUES ('default', 0, 0, 0, '{}', 0)",
    ):
        assert execute(history, sql)
        assert (await verify(log, history, "default")).difference
        await rebuild(log, history, "default")


async def test_a_second_database_is_told_and_can_follow(bus, history, memory):
    log = await filled(bus, history, runs.run(runs.STORY))
    await rebuild(log, memory, "default")
    await prune_before(log, history, 2000 * SECOND)
    with pytest.raises(EvenhandError, match="and this history is not"):
        await verify(log, memory, "default")
    await prune_before(log, memory, 2000 * SECOND)
    assert contents(memory) == contents(history)


async def test_a_history_that_the_log_has_left_behind_stops_its_projector(bus, history, memory):
    outcomes = runs.run(runs.STORY)
    log = await filled(bus, memory, outcomes[:1])
    await filled(bus, history, outcomes[1:])
    await prune_before(log, history, 2000 * SECOND)
    with pytest.raises(JournalError, match=r"was pruned up to.*`evenhand rebuild`"):
        await asyncio.wait_for(Projector(log, memory, "default").run(), 30)


async def test_a_follower_that_is_overtaken_starts_again_from_the_checkpoint(bus, history, caplog):
    outcomes = runs.run(runs.STORY)
    log = await filled(bus, history, outcomes[:1])
    await take_snapshot(log)
    async with await Replica.open(log) as slow:
        await filled(bus, history, outcomes[1:])
        await prune_before(log, history, 2000 * SECOND)
        with pytest.raises(Pruned):
            await slow.catch_up()
    assert (await recovered(log)).position.number == len(outcomes)
    assert not caplog.records


async def test_it_goes_no_further_than_the_projector_and_the_feed_have_read(bus, history):
    outcomes = runs.run(runs.STORY)
    log = await filled(bus, history, outcomes[:2])
    fed = (await recovered(log)).position
    await filled(bus, history, outcomes[2:4])
    await publish(bus, outcomes[4:])
    plan = await make_plan(log, history, "default", time.time_ns(), [])
    assert (plan.held_back_by, plan.before_nano) == ("the projector", outcomes[3].time - 1)
    await log.create([FEED_POSITION])
    await log.append(FEED_POSITION, [wire_json.encode(Bookmark("feed", fed))])
    assert await prune_before(log, history, time.time_ns()) == outcomes[1].time - 1
    async with await Replica.open(log, not_after=fed.number) as feed:
        assert feed.position.number <= fed.number
    await pruning.forget_feed(log)
    assert await prune_before(log, history, time.time_ns()) == outcomes[3].time - 1


async def test_a_log_that_release_0_1_may_still_open_is_not_pruned(bus, history):
    log = await filled(bus, history, runs.run(runs.STORY))
    newest = await last_entry(log)
    await log.append(JOURNAL, encode_entry(replace(newest, number=newest.number + 1, version=1)))
    with pytest.raises(EvenhandError, match="--write-version 2"):
        await prune_before(log, history, SECOND)


async def test_a_question_about_pruned_time_says_so(bus, history, cli):
    await prune_before(await filled(bus, history, runs.run(runs.STORY)), history, 3000 * SECOND)
    with Audit(history.name) as audit:
        for question in (q.Asks(at=100 * SECOND), q.Events(until=100 * SECOND), q.Why("v1")):
            with pytest.raises(Refused, match=r"1970-01-01T00:50:00\S* was pruned"):
                audit.answer(question)
        assert audit.answer(q.Lag()).pruned
    assert "was pruned" in await cli("events", "--db", history.name)


async def test_the_command_says_what_goes_and_whether_a_backup_covers_it(bus, sqlite_url, history, cli, tmp_path):
    log = await filled(bus, history, runs.run(runs.STORY))
    command = ("prune", "--bus", sqlite_url, "--db", history.name, "--before", "1970-01-01T02:00Z")
    whole = contents(history)
    said = await cli(*command, "--dry-run")
    assert "5 asks, 2 applications, 1 preemption and" in said
    assert "NO BACKUP" in said
    assert "Add --yes" in await cli(*command, status=1)
    assert "still to come" in await cli(*command[:-1], "2200-01-01", "--yes", status=2)
    assert "tag:NAME or node:ATTRIBUTE" in await cli(*command, "--keep", "app", "--yes", status=1)
    assert "give both" in await cli("prune", "--db", history.name, "--before", "1h ago", "--yes", status=1)
    assert contents(history) == whole
    await backup(log, history, "default", tmp_path / "saved")
    assert json.JSONDecoder().raw_decode(await cli(*command, "--json", "--dry-run"))[0]["backup"].endswith("/saved")
    said = await cli(*command, "--yes", "--keep", "tag:centre")
    assert "saved covers it" in said
    assert "History now begins at 1970-01-01" in said
    assert "by queue, user and tag:centre" in await cli(*command, "--yes")
