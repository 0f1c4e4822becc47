import asyncio
import json

import pytest

from evenhand.audit import Audit
from evenhand.audit.replay.rebuild import rebuild
from evenhand.audit.replay.verify import verify
from evenhand.cli import main
from evenhand.journal import JournalError
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import EVENTS
from tests.history import runs
from tests.history.support import contents, execute, fill, publish

COPY_OF_EVENT = """INSERT INTO event_rows (partition, sequence, time_ns, type, object_id, reference_id, change_type,
    change_detail, message, paired) VALUES ('default', {}, 0, 'APP', 'x', '', 'ADD', 'APP_NEW', '', false)"""
TAMPERINGS = {
    "UPDATE event_rows SET message = 'x' WHERE sequence >= 3": (
        'events: the row with sequence 3 has message "x", but the log gives ""'
    ),
    "DELETE FROM event_rows WHERE sequence = 3": "events: the row with sequence 3 is missing",
    COPY_OF_EVENT.format(0): "events: the row with sequence 0 is not in the log",
    COPY_OF_EVENT.format(9999): "events: the row with sequence 9999 is not in the log",
    "DELETE FROM preemptions": "is missing",
    """UPDATE asks SET resource = '{"gpu": 2}'""": 'has resource {"gpu":2}, but the log gives {"gpu":1}',
    "UPDATE queues SET settings = '[1]'": "has settings [1], but",
    "UPDATE nodes SET lapsed = true": "has lapsed true, but the log gives false",
    "UPDATE positions SET entry = entry + 1": "but the journal holds up to",
    "UPDATE positions SET entry = entry - 1": "positions: the row with partition default has journal_offset",
    "UPDATE positions SET log_id = 'other'": "of log other, but",
    "DELETE FROM positions": "configurations: the row with ordinal 1 is not in the log",
    "UPDATE event_rows SET paired = false": "is missing",
}


@pytest.fixture
async def log(bus):
    await publish(bus, runs.run(runs.STORY))
    return bus.log("default")


async def test_verify_names_the_first_difference_and_rebuild_mends_it(log, database):
    for sql, difference in TAMPERINGS.items():
        await rebuild(log, database, "default")
        assert (await verify(log, database, "default")).difference is None
        assert execute(database, sql)
        assert difference in (await verify(log, database, "default")).difference


async def test_a_history_that_lags_is_compared_as_far_as_it_goes(bus, memory):
    story = runs.run(runs.STORY)
    await publish(bus, story[:2])
    with pytest.raises(EvenhandError, match="no history to verify"):
        await verify(bus.log("default"), memory, "default")
    await rebuild(bus.log("default"), memory, "default")
    await publish(bus, story[2:])
    verdict = await verify(bus.log("default"), memory, "default")
    assert (verdict.difference, verdict.entries, verdict.entries_behind) == (None, 2, len(story) - 2)


async def test_the_rows_of_jobs_are_rebuilt_and_verified_like_the_rest(bus, database):
    await publish(bus, runs.random_jobs(1))
    await rebuild(bus.log("default"), database, "default")
    assert (await verify(bus.log("default"), database, "default")).difference is None
    assert execute(database, "UPDATE past_usage SET average = average + 1e-9")
    assert "past_usage: " in (await verify(bus.log("default"), database, "default")).difference


async def test_a_rebuild_that_fails_leaves_the_old_rows(log, database):
    await rebuild(log, database, "default")
    before = contents(database)
    await log.trim(EVENTS, 3)
    with pytest.raises(JournalError):
        await rebuild(log, database, "default")
    assert contents(database) == before


async def test_readers_see_the_old_rows_until_a_rebuild_is_done(log, database):
    await rebuild(log, database, "default")
    execute(database, "DELETE FROM preemptions")
    before, seen = contents(database), []
    await rebuild(log, database, "default", advance=lambda _: seen.append(contents(database)))
    assert seen == [before]
    assert len(contents(database)["preemptions"]) == 1


async def test_an_empty_log_wipes_nothing(bus, memory):
    fill(memory, runs.run(runs.STORY))
    await bus.log("default").prepare()
    with pytest.raises(EvenhandError, match="is empty"):
        await rebuild(bus.log("default"), memory, "default")
    assert contents(memory)["preemptions"]


async def test_rebuild_leaves_tokens_and_other_partitions_alone(log, memory):
    fill(memory, runs.run(runs.STORY), "other")
    before = contents(memory, "other")
    columns = "digest, name, user_name, user_groups, role, created_ns"
    execute(memory, f"INSERT INTO tokens ({columns}) VALUES ('d', 'ci', 'ann', '[]', 'reader', 1)")
    await rebuild(log, memory, "default")
    assert contents(memory, "other") == before
    assert execute(memory, "SELECT name FROM tokens") == [("ci",)]


async def test_the_commands_tell_by_their_exit_status(log, sqlite_url, history, capsys):
    async def evenhand(*arguments):
        status = await asyncio.to_thread(main, [*arguments, "--bus", sqlite_url, "--db", history.name])
        return status, capsys.readouterr().out

    assert (await evenhand("rebuild"))[0] == 0
    status, said = await evenhand("verify")
    assert (status, said.partition(":")[0]) == (0, "History matches the log")
    execute(history, "UPDATE preemptions SET preemptor_key = 'innocent'")
    status, said = await evenhand("verify", "--json")
    assert status == 1
    assert 'has preemptor_key "innocent", but the log gives "v1"' in json.loads(said)["difference"]


async def test_python_can_rebuild_verify_replay_and_export(log, sqlite_url, history):
    with Audit(history.name) as audit:
        await asyncio.to_thread(audit.rebuild, sqlite_url)
        assert (await asyncio.to_thread(audit.verify, sqlite_url)).difference is None
        root = audit.whatif(runs.labs(speech_max=3)).queues[0]
        assert (root.recorded.preempted, root.replayed.preempted) == (1, 0)
        assert json.loads(next(audit.export(configurations=False)))["nodeID"] == "n1"
