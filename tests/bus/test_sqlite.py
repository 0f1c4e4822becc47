"""What only a file can do to a log."""

import asyncio
import sqlite3
import sys
from contextlib import closing

import pytest

from evenhand.bus import BusError, CommitFailed, Unavailable, open_bus
from evenhand.bus.sqlite import log as sqlite_log
from evenhand.model.topics import EVENTS, JOURNAL, WORKLOAD
from tests.support.logs import read_values, stored_values
from tests.support.processes import Process
from tests.support.waiting import TIMEOUT, eventually

APPENDER = """
import asyncio, sys
from evenhand.bus import open_bus

async def main(url, name):
    async with open_bus(url) as bus:
        log = bus.log("default")
        await log.prepare()
        for number in range(50):
            await log.append("commands.workload", [f"{name} {number}".encode()])

asyncio.run(main(*sys.argv[1:]))
"""
LEADER = """
import asyncio, sys
from evenhand.bus import open_bus

async def main(url):
    bus = open_bus(url)
    await (await bus.log("default").reader({"journal": 0})).read(0)
    member = await bus.join(["default"])
    await member.lead("default")
    print("leading", flush=True)
    await asyncio.Future()

asyncio.run(main(sys.argv[1]))
"""


@pytest.fixture
def bus_url(sqlite_url):
    return sqlite_url


def execute(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute(statement)


async def test_processes_create_and_append_at_once(bus, bus_url, tmp_path):
    writers = [Process([sys.executable, "-c", APPENDER, bus_url, name], tmp_path / name) for name in "abc"]
    assert [(writer.wait(TIMEOUT), writer.output) for writer in writers] == [(0, "")] * 3
    stored = [value.decode().split() for value in await stored_values(bus.log("default"), WORKLOAD)]
    for name in "abc":
        assert [int(number) for writer, number in stored if writer == name] == list(range(50))


async def test_a_reader_is_woken_without_polling(log, bus_url, monkeypatch):
    monkeypatch.setattr(sqlite_log, "_LOOK_SECONDS", 10 * TIMEOUT)
    reader = await log.reader({WORKLOAD: 0})
    reading = asyncio.create_task(reader.read(10 * TIMEOUT))
    await asyncio.wait([reading], timeout=0.05)
    async with open_bus(bus_url) as other:
        await other.log("default").append(WORKLOAD, [b"ask"])
    assert len(await asyncio.wait_for(reading, TIMEOUT)) == 1


async def test_a_killed_leader_leaves_neither_its_lock_nor_its_pipe(bus, log, bus_url, tmp_path):
    leader = Process([sys.executable, "-c", LEADER, bus_url], tmp_path / "leader")
    try:
        await eventually(lambda: "leading" in leader.output)
        standby = asyncio.create_task((await bus.join(["default"])).lead("default"))
        await asyncio.wait([standby], timeout=0.3)
        assert not standby.done() and list(tmp_path.glob("log.db.d/*.pipe"))
    finally:
        leader.kill()
    leader.wait()
    await asyncio.wait_for(standby, TIMEOUT)
    await log.append(WORKLOAD, [b"ask"])
    assert not list(tmp_path.glob("log.db.d/*.pipe"))


async def test_a_full_disk_fails_writes_whole_and_loses_nothing(bus, log):
    async def limit(pages):
        await bus.write(lambda store: store._connect().execute(f"PRAGMA max_page_count = {pages}").fetchall())

    writer = await log.writer()
    await writer.commit({EVENTS: [b"before"]})
    await limit(1)
    with pytest.raises(CommitFailed, match="disk is full"):
        await writer.commit({EVENTS: [b"orphan"], JOURNAL: [bytes(100_000)]})
    with pytest.raises(Unavailable, match="disk is full"):
        await log.append(WORKLOAD, [bytes(100_000)])

    await limit(10_000)
    await (await log.writer()).commit({EVENTS: [b"after"]})
    assert await stored_values(log, EVENTS) == [b"before", b"after"]
    assert await log.append(WORKLOAD, [b"ask"]) == 1


async def test_a_deleted_file_stops_its_writer(log, tmp_path):
    writer = await log.writer()
    (tmp_path / "log.db").unlink()
    with pytest.raises(BusError, match="deleted or replaced"):
        await writer.commit({JOURNAL: [b"entry"]})


async def test_missing_rows_are_not_skipped(log, tmp_path):
    for value in (b"a", b"b", b"c"):
        await log.append(WORKLOAD, [value])
    execute(tmp_path / "log.db", "DELETE FROM runs WHERE end_offset = 2")
    reader = await log.reader({WORKLOAD: 0})
    assert await read_values(reader, 1) == [b"a"]
    with pytest.raises(BusError, match="lacks the record at offset 1"):
        await reader.read(0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("some notes\n" * 50), "file is not a database"),
        (lambda path: path.mkdir(), "unable to open"),
        (lambda path: execute(path, "CREATE TABLE events (x)"), "is not an Evenhand log"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "newer Evenhand"),
    ],
)
async def test_another_kind_of_file_is_refused(bus, tmp_path, make, cause):
    make(tmp_path / "log.db")
    with pytest.raises(BusError, match=cause):
        await bus.log("default").prepare()
