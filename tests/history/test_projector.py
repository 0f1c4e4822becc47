import asyncio
import logging

import pytest

from evenhand.audit.replay.rebuild import rebuild
from evenhand.audit.replay.verify import verify
from evenhand.bus import open_bus
from evenhand.cli import main
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.journal import JournalError
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import EVENTS, JOURNAL
from evenhand.projector import Projector, serve
from evenhand.wire import avro
from tests.history import runs
from tests.history.support import contents, events_of, execute, position_of, publish, running
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def outcomes():
    return runs.random_run(0, count=120)


async def reaches(database, entry, partition="default"):
    await eventually(lambda: position_of(database, partition).entry == entry)


async def project(bus, database, entry):
    async with running(Projector(bus.log("default"), database, "default").run()):
        await reaches(database, entry)


async def assert_whole(bus, database, partition="default"):
    verdict = await verify(bus.log(partition), database, partition)
    assert (verdict.difference, verdict.entries_behind) == (None, 0)


async def test_the_database_holds_exactly_the_events_of_the_log_across_restarts(bus_url, database, outcomes):
    async with open_bus(bus_url) as bus:
        for part in (outcomes[:30], outcomes[30:]):
            await project(bus, database, await publish(bus, part))
        await assert_whole(bus, database)
    stored = [(row.sequence, row.time_ns, row.object_id, row.resource) for row in contents(database)["events"]]
    assert stored == [(e.sequence, e.timestamp_nano, e.object_id, e.resource) for o in outcomes for e in events_of(o)]


async def test_two_projectors_do_no_harm_and_either_can_carry_on(bus, database, outcomes):
    await bus.log("default").prepare()
    rivals = [Projector(bus.log("default"), database, "default") for _ in range(2)]
    tasks = [asyncio.create_task(rival.run()) for rival in rivals]
    await eventually(lambda: all(rival.status.ready for rival in rivals))
    await reaches(database, await publish(bus, outcomes[:30]))
    await eventually(lambda: any(rival.status.role == "standby" for rival in rivals))
    winner = tasks.pop(1 if rivals[0].status.role == "standby" else 0)
    winner.cancel()
    await reaches(database, await publish(bus, outcomes[30:]))
    tasks[0].cancel()
    for result in await asyncio.gather(winner, *tasks, return_exceptions=True):
        assert isinstance(result, asyncio.CancelledError)
    await assert_whole(bus, database)


async def test_one_service_keeps_several_partitions_and_waits_for_their_topics(bus, history, outcomes):
    statuses = {}
    async with running(serve(bus, history.name, ["one", "two"], statuses)):
        await eventually(lambda: statuses and "create the topics" in statuses["two"].waiting_for)
        await reaches(history, await publish(bus, outcomes, "one"), "one")
        await reaches(history, await publish(bus, outcomes[:9], "two"), "two")
        await eventually(lambda: statuses["two"].ready and statuses["two"].entry == 9)
    await assert_whole(bus, history, "one")
    await assert_whole(bus, history, "two")


async def test_an_idle_projector_says_that_history_is_current(bus, history, outcomes):
    await publish(bus, outcomes[:3])
    async with running(Projector(bus.log("default"), history, "default").run()):
        (first,) = await eventually(lambda: execute(history, "SELECT caught_up_ns FROM watermarks"))
        assert position_of(history).entry == 3
        await eventually(lambda: execute(history, "SELECT caught_up_ns FROM watermarks")[0] > first)


async def test_it_waits_out_a_database_that_refuses_connections(bus, postgres_url, postgres_server, outcomes, caplog):
    migrate(postgres_url)
    name = postgres_url.rpartition("/")[2]
    with Database(postgres_url) as database, Database(postgres_server) as server:
        projector = Projector(bus.log("default"), database, "default")
        first = await publish(bus, outcomes[:30])
        async with running(projector.run()):
            await reaches(database, first)
            execute(server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            execute(server, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
            last = await publish(bus, outcomes[30:])
            await eventually(lambda: projector.status.role == "waiting")
            execute(server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            await eventually(lambda: projector.status.entry == last and projector.status.ready)
        await assert_whole(bus, database)
    assert any(r.levelno == logging.WARNING and "waiting for the database" in r.message for r in caplog.records)


async def test_a_running_projector_forgets_bad_rows_after_a_rebuild(bus, sqlite_url, history, outcomes):
    await project(bus, history, await publish(bus, outcomes[:30]))
    assert execute(history, "UPDATE asks SET user_name = 'mallory' WHERE to_ns IS NULL")
    projector = Projector(bus.log("default"), history, "default")
    async with running(projector.run()):
        await eventually(lambda: projector.status.ready)
        await asyncio.to_thread(main, ["rebuild", "--bus", sqlite_url, "--db", history.name])
        await reaches(history, await publish(bus, outcomes[30:]))
    await assert_whole(bus, history)


@pytest.mark.parametrize(
    ("log_id", "entries", "cause"), [("other", 40, "another log"), ("simulated", 5, "truncated or replaced")]
)
async def test_a_history_of_another_log_stops_it_until_a_rebuild(bus, history, outcomes, log_id, entries, cause):
    await project(bus, history, await publish(bus, outcomes[:20]))
    await publish(bus, outcomes[:entries], "new", log_id)
    before = contents(history)
    with pytest.raises(JournalError, match=f"does not fit this log.*{cause}.*`evenhand rebuild`"):
        await Projector(bus.log("new"), history, "default").run()
    assert contents(history) == before
    assert (await rebuild(bus.log("new"), history, "default")).entry == entries


@pytest.mark.parametrize(("topic", "cause"), [(JOURNAL, "journal is not whole"), (EVENTS, "needs every event")])
async def test_a_topic_that_lost_its_start_stops_it(bus, history, outcomes, topic, cause):
    await publish(bus, outcomes[:20])
    await bus.log("default").trim(topic, 3)
    with pytest.raises(JournalError, match=cause):
        await Projector(bus.log("default"), history, "default").run()
    assert position_of(history).entry == 0


@pytest.mark.parametrize("repeated", [False, True])
async def test_a_strangers_record_among_the_events_stops_it(bus, history, outcomes, repeated):
    await publish(bus, outcomes[:1])
    await bus.log("default").append(EVENTS, [avro.encode(events_of(outcomes[0])[0]) if repeated else b"junk"])
    await publish(bus, outcomes[1:20])
    with pytest.raises(JournalError, match=f"holds {'EventRecord 1' if repeated else 'something unreadable'}"):
        await Projector(bus.log("default"), history, "default").run()


async def test_it_will_not_start_without_the_tables(bus, tmp_path):
    with pytest.raises(EvenhandError, match="`evenhand migrate`"):
        await serve(bus, f"sqlite:///{tmp_path}/none.db", ["default"])


async def test_the_command_stops_cleanly_on_sigterm(bus, sqlite_url, history, outcomes, spawn):
    process = spawn("projector", "--bus", sqlite_url, "--db", history.name)
    await reaches(history, await publish(bus, outcomes))
    assert process.stop() == 0
    assert "projecting after entry" in process.output
    assert "Traceback" not in process.output
