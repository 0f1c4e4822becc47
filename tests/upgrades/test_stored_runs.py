"""Every release stores a run under `runs/`, which every later one must open and fold to the same state."""

import asyncio
import json
import shutil
from pathlib import Path
from typing import get_args

import pytest

from evenhand.audit.replay.verify import verify
from evenhand.bus import open_bus
from evenhand.cli import main
from evenhand.engine.state.snapshot import dump
from evenhand.history import open_database
from evenhand.history.migrate import migrate
from evenhand.journal import find_checkpoint, last_entry
from evenhand.local.stack import embedded
from evenhand.model.facts import Fact, Restored
from evenhand.model.topics import DECISIONS, REPLIES, SNAPSHOTS, WORKLOAD
from evenhand.model.versions import NEWEST
from evenhand.scheduler import serve
from evenhand.wire import avro
from tests.scheduler.test_service import leading
from tests.scheduler.world import read_entries, recovered, release
from tests.support.logs import read_values
from tests.support.streams import published, stored
from tests.upgrades.make_run import described

RUNS = sorted(Path(__file__).with_name("runs").iterdir(), key=lambda run: [int(part) for part in run.name.split(".")])
only_the_newest = pytest.mark.parametrize("run", RUNS[-1:], ids=["newest"], indirect=True)


@pytest.fixture(params=RUNS, ids=lambda run: run.name)
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


@pytest.fixture
async def bus(run):
    async with open_bus(f"sqlite:///{run}/log.db") as opened:
        yield opened


def as_known_to(stored, now):
    """A later version may add fields to its records."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return {name: as_known_to(stored[name], item) for name, item in now.items() if name in stored}
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return list(map(as_known_to, stored, now))
    return now


async def test_it_folds_to_the_same_state_with_and_without_its_snapshot(run, bus):
    log, then = bus.log("default"), json.loads((run / "state.json").read_text())
    for _ in range(2):
        state = (await recovered(log)).state
        assert as_known_to(then, described(dump(state))) == then
        await log.trim(SNAPSHOTS, (await log.ends([SNAPSHOTS]))[SNAPSHOTS])


async def test_its_history_migrates_and_matches_its_log(run, bus):
    migrate(url := f"sqlite:///{run}/history.db")
    with open_database(url) as database:
        verdict = await verify(bus.log("default"), database, "default")
    assert (verdict.difference, verdict.entries_behind) == (None, 0)


async def test_a_scheduler_goes_on_from_it(bus):
    log = bus.log("default")
    last = (await read_entries(log))[-1]
    await log.append(WORKLOAD, [avro.encode(release("p-3", "g2"))])
    async with await log.reader(await log.ends([DECISIONS])) as reader, asyncio.TaskGroup() as group:
        scheduler = group.create_task(serve(bus, ["default"]))
        done, swapped = map(avro.decode_message, await read_values(reader, 2))
        scheduler.cancel()
    assert (done.sequence, done.termination_type) == (last.sequences.decisions + 1, "PLACEHOLDER_REPLACED")
    assert swapped.allocation_key == "real-2"


@only_the_newest
async def test_the_newest_has_every_kind_of_fact_and_a_snapshot_that_opens(bus):
    log = bus.log("default")
    kinds = {type(fact) for entry in await read_entries(log) for fact in entry.facts}
    assert set(get_args(Fact)) - kinds == {Restored}, "that one is in its backup"
    assert (await recovered(log)).snapshot_offset is not None


@pytest.mark.parametrize("run", RUNS[1:], ids=lambda run: run.name, indirect=True)
async def test_its_pruned_backup_restores_to_the_same_work(run, tmp_path):
    urls = ["--bus", bus_url := f"sqlite:///{tmp_path}/log.db", "--db", f"sqlite:///{tmp_path}/history.db"]
    assert await asyncio.to_thread(main, ["restore", str(run / "backup"), *urls]) == 0
    assert await asyncio.to_thread(main, ["verify", *urls]) == 0
    async with open_bus(bus_url) as bus:
        assert await find_checkpoint(bus.log("default"))
        state = described(dump((await recovered(bus.log("default"))).state))
    then = json.loads((run / "state.json").read_text())
    for part in ("queues", "nodes", "apps", "asks", "gangs", "drains"):
        assert as_known_to(then[part], state[part]) == then[part]


async def test_dev_raises_the_write_version_and_a_command_of_before_is_still_a_repeat(run, bus):
    log = bus.log("default")
    sent = [record.value for record in await stored(log, WORKLOAD)]
    answers = {reply.command_id: reply for reply in await published(log, REPLIES)}
    async with embedded(run), await log.reader(await log.ends([REPLIES])) as reader:
        await log.append(WORKLOAD, sent)
        again = list(map(avro.decode_message, await read_values(reader, len(sent))))
    assert [(one.code, one.reason, one.allocation_id) for one in again] == [
        (first.code, first.reason, first.allocation_id) for first in (answers[one.command_id] for one in again)
    ]
    assert (await last_entry(log)).version == NEWEST


@pytest.mark.parametrize("run", RUNS[:1], ids=["oldest"], indirect=True)
async def test_status_says_how_to_raise_an_old_write_version(run, bus, capsys):
    migrate(db := f"sqlite:///{run}/history.db")
    async with leading(bus):
        await asyncio.to_thread(main, ["status", "--bus", f"sqlite:///{run}/log.db", "--db", db, "--json"])
    status = json.loads(capsys.readouterr().out)
    assert status["leadership"]["writeVersion"] == 1
    assert any(f"--write-version {NEWEST}" in warning for warning in status["warnings"])
