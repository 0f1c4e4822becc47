"""A log that is put back from a copy grows anew. Whoever has read the lost entries must notice, and stop."""

import asyncio
import shutil

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from evenhand.audit.replay.rebuild import rebuild
from evenhand.bus import open_bus
from evenhand.cli import main
from evenhand.history import Database
from evenhand.journal import JournalError, Replica, encode_entry, last_entry
from evenhand.model.topics import JOURNAL, NODES, REPLIES
from evenhand.projector import Projector
from evenhand.scheduler import serve
from evenhand.wire import avro
from tests.history import runs
from tests.history.support import contents, execute, publish, running
from tests.history.test_projector import assert_whole, project
from tests.scheduler.world import node
from tests.support.logs import read_values

DIVERGED = "put back from an older copy"


async def register(url, names, database=None):
    """Each in an entry of its own, by a real scheduler."""
    async with open_bus(url) as bus:
        log = bus.log("default")
        await log.prepare()
        async with running(serve(bus, ["default"])), await log.reader(await log.ends([REPLIES])) as replies:
            for name in names:
                await log.append(NODES, [avro.encode(node(name, commandID=name))])
                await read_values(replies, 1)
        if database is not None:
            await project(bus, database, (await last_entry(log)).number)


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("with_digest", [True, False], ids=["today", "as 0.1 left it"])
async def test_history_does_not_join_a_restored_log_and_status_says_so(tmp_path, database, db_url, with_digest, capsys):
    (home := tmp_path / "log").mkdir()
    url = f"sqlite:///{home}/log.db"
    await register(url, ["first"])
    shutil.copytree(home, tmp_path / "copy", ignore=shutil.ignore_patterns("*.bell*", "*.sock"))
    await register(url, ["lost-1", "lost-2"], database)
    shutil.rmtree(home)
    (tmp_path / "copy").rename(home)
    await register(url, ["a", "b", "c", "d"])
    if not with_digest:
        execute(database, "UPDATE positions SET digest = 0")
    before = contents(database)
    async with open_bus(url) as bus:
        with pytest.raises(JournalError, match=r"does not fit this log.*`evenhand rebuild`"):
            await asyncio.wait_for(Projector(bus.log("default"), database, "default").run(), 30)
        assert contents(database) == before
        async with running(serve(bus, ["default"])):
            assert await asyncio.to_thread(main, ["status", "--bus", url, "--db", db_url]) == 1
        assert "does not fit this log" in " ".join(capsys.readouterr().out.split())
        await rebuild(bus.log("default"), database, "default")
    assert [row.node_id for row in contents(database)["nodes"]] == ["first", "a", "b", "c", "d"]


async def fork(bus):
    """Two logs with one ID and one start, whose later entries differ in nothing but a node's name."""
    for partition, names in (("default", ["first", "lost"]), ("copy", ["first", "anew", "more"])):
        commands = [runs.node(name, {"gpu": 1}, at=at) for at, name in enumerate(names)]
        for outcome in runs.run(commands):
            await publish(bus, [outcome], partition)


async def test_an_entry_with_the_same_number_offset_and_time_is_not_taken_for_the_one_that_was_read(bus_url, database):
    async with open_bus(bus_url) as bus:
        await fork(bus)
        await project(bus, database, 2)
        await assert_whole(bus, database)
        with pytest.raises(JournalError, match=f"{DIVERGED}.*`evenhand rebuild`"):
            await asyncio.wait_for(Projector(bus.log("copy"), database, "default").run(), 30)


async def test_a_follower_that_ran_all_through_the_restore_stops_at_the_next_leader(bus, sqlite_url):
    await fork(bus)
    log, copy = bus.log("default"), bus.log("copy")
    async with await Replica.open(log) as standby, await copy.reader({JOURNAL: 1}) as reader:
        await standby.catch_up()
        (anew,) = await reader.read(1, 1)
        with Database(sqlite_url) as file, file.write() as connection:
            swap = "UPDATE runs SET records = ? WHERE topic = ? AND end_offset = 2"
            assert connection.exec_driver_sql(swap, (msgpack.encode([anew.value]), log.name(JOURNAL))).rowcount == 1
        await log.append(JOURNAL, encode_entry(replace(await last_entry(copy), leader="successor")))
        with pytest.raises(JournalError, match=DIVERGED):
            await standby.catch_up()
