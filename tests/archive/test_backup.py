import asyncio
import random
import shutil
import time

import fastavro
import pytest

from evenhand.archive import backup as backing_up
from evenhand.archive import restore as restoring
from evenhand.archive.backup import backup
from evenhand.archive.files import MANIFEST, Folder
from evenhand.archive.restore import open_backup, restore
from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.audit.replay.rebuild import rebuild
from evenhand.bus import open_bus
from evenhand.client import Gap
from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.gateway import tokens
from evenhand.history import Database
from evenhand.history.tables import TABLE_OF, metadata
from evenhand.journal import JournalError, last_entry
from evenhand.local.kafka import LocalKafka
from evenhand.model import commands
from evenhand.model.commands import Sender
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import NodeState
from evenhand.model.quantities import SECOND, Resource
from evenhand.model.topics import DECISIONS, EVENTS, WORKLOAD
from evenhand.projector import Projector
from evenhand.scheduler import serve
from evenhand.wire import avro
from tests.archive.support import Killed, answers, killed_at, prune_before, questions_about
from tests.archive.test_prune import filled
from tests.faults.load import SET_UP, Borrowing, Load
from tests.history import runs
from tests.history.support import contents, position_of, publish, running
from tests.history.test_projector import assert_whole
from tests.scheduler.world import read_entries
from tests.support.processes import evenhand
from tests.support.waiting import eventually


@pytest.fixture
async def saved(bus, history, tmp_path):
    """A backup that was taken twice, while work ran."""
    outcomes = runs.run(runs.STORY)
    tokens.create(history, "ci", Sender("ann", "reader"))
    for part in (outcomes[:2], outcomes[2:4]):
        await backup(await filled(bus, history, part), history, "default", tmp_path / "saved")
    return tmp_path / "saved"


def target(home):
    return "--bus", f"sqlite:///{home}/log.db", "--db", f"sqlite:///{home}/history.db"


def test_a_backup_covers_every_table():
    """By the log or by itself. The other two tell of the processes that use one database, and begin anew."""
    assert set(metadata.tables) - {table.name for table in TABLE_OF.values()} == {"tokens", "watermarks", "backups"}


@pytest.fixture
def another_cluster(tmp_path):
    with LocalKafka(tmp_path / "broker") as kafka:
        yield kafka.url
        kafka.kill()


async def test_a_backup_taken_under_load_on_kafka_gives_the_same_answers_anywhere(
    kafka_url, another_cluster, postgres_url, tmp_path, cli
):
    source = ("--bus", kafka_url, "--db", postgres_url)
    await cli("migrate", "--db", postgres_url)
    with Database(postgres_url) as database:
        secret = tokens.create(database, "ci", Sender("ann", "producer", ("staff",)), scope="root.owner")
        async with open_bus(kafka_url) as bus:
            log = bus.log("default")
            await log.prepare()
            load = Load(log, Borrowing(random.Random(1)), random.Random(1))
            async with running(serve(bus, ["default"])), running(Projector(log, database, "default").run()):
                await Connection(DirectTransport(bus, "default"), 60).require(*SET_UP)
                async with running(load.run()):
                    for _ in range(2):
                        heard = len(load.heard)
                        await eventually(lambda heard=heard: len(load.heard) > heard + 60)
                        await cli("backup", tmp_path / "saved", *source)
                    _, manifest = open_backup(tmp_path / "saved", "default")
                    await eventually(lambda: position_of(database).entry > manifest.end.entry)
        stored_tokens = tokens.listing(database)
    assert len(manifest.entries) == 2
    with Audit(postgres_url) as audit:
        since, until = audit.answer(q.Lag()).first_nano, manifest.end.time_ns
        asked = questions_about(audit, since, until)
        asked += [q.Overview(at=until), q.Names(text="o", at=until), q.DescribeApp("owner", at=until)]
        asked += [q.DescribeQueue("root.owner", at=until), q.DescribeNode("node-1", at=until)]
        asked += [q.Asks(at=until, ended=True), q.Apps(at=until, ended=True)]
        expected = answers(audit, asked)
    assert not [answer for answer in expected.values() if isinstance(answer, str)]
    (usage,) = (repr(question) for question in asked if type(question) is q.Usage)
    for place in (("--bus", another_cluster, "--db", f"{postgres_url}?schema=new"), target(tmp_path)):
        await cli("restore", tmp_path / "saved", *place)
        assert "History matches the log" in await cli("verify", *place)
        with Audit(place[3]) as audit, Database(place[3]) as restored:
            found = answers(audit, asked)
            for row, original in zip(found[usage], expected[usage], strict=True):
                # Hours also count as lost if they are preempted after the window, and only the original went on.
                assert row["lost"].expected <= original["lost"].expected + 1e-9
                row["lost"] = original["lost"].expected
            assert found == expected
            assert tokens.listing(restored) == stored_tokens
            (keyring := tokens.Keyring(restored, required=True)).load()
            assert keyring.known(secret)


async def allocation_id_of_a_new_ask(url):
    async with open_bus(url) as bus, running(serve(bus, ["default"])):
        new = commands.SubmitApplication("new", "ann", "root.labs.speech")
        asking = commands.Ask("new", "k", Resource.of({"gpu": 1}))
        return (await Connection(DirectTransport(bus, "default"), 60).require(new, asking))[-1].allocation_id


async def test_no_allocation_id_is_used_again_however_often_one_backup_is_restored(saved, sqlite_url, tmp_path, cli):
    given = [await allocation_id_of_a_new_ask(sqlite_url)]
    for name in ("first", "second"):
        await cli("restore", saved, *target(tmp_path / name))
        given.append(await allocation_id_of_a_new_ask(target(tmp_path / name)[1]))
    assert given[0] < given[1] < given[2] < 2**53


async def test_readers_of_the_lost_log_learn_that_they_must_catch_up(saved, bus, tmp_path, cli):
    await cli("restore", saved, *target(tmp_path / "new"))
    lost = (await last_entry(bus.log("default"))).sequences.decisions
    async with open_bus(target(tmp_path / "new")[1]) as restored:
        connection = Connection(DirectTransport(restored, "default"), 60)
        for position in (0, lost):  # One that the new topic has, and one that it lacks.
            with pytest.raises(Gap):
                await anext(connection.read(DECISIONS, position, sequence=lost))
        ((_, state),) = await anext(connection.read(DECISIONS, 0))
        assert type(state) is NodeState
        assert [live.allocation_key for live in state.allocations] == ["s1", "s2", "s3", "s4"]
        events = [
            event async for batch in connection.read(EVENTS, 0, await connection.end(EVENTS)) for _, event in batch
        ]
        assert events[-1].message == "Restored from a backup that ends at 1970-01-01T00:01:42Z"


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "a flipped bit": lambda path: flip(path, path.stat().st_size // 2),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
async def test_damage_to_any_file_is_refused_before_anything_is_written(saved, tmp_path, cli, damage):
    names = [path.name for path in (saved / "default").glob("[!.]*")]
    assert len(names) == 4
    for name in names:
        copy = shutil.copytree(saved, tmp_path / f"copy-{name}")
        DAMAGES[damage](copy / "default" / name)
        assert f"damaged or incomplete: {copy}/default/{name}" in await cli(
            "restore", copy, *target(tmp_path / "new"), status=1
        )
        assert not (tmp_path / "new").exists()


async def test_a_backup_is_plain_avro_and_is_found_as_people_name_and_copy_it(saved, tmp_path, cli):
    for path in saved.glob("*/*.avro"):
        with path.open("rb") as file:
            assert list(fastavro.reader(file))
    manifest = saved / "default" / MANIFEST
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    for name in (saved, f"{saved}/default/"):
        assert "The backup is whole: 3 files" in await cli("restore", name, "--check")
    assert "It has default: give one as" in await cli("restore", saved, "--check", "--partition", "gpu", status=1)
    assert "has no backup" in await cli("restore", tmp_path / "nowhere", "--check", status=1)
    assert "give both" in await cli("restore", saved, status=1)
    assert saved.joinpath("default").stat().st_mode & 0o077 == 0


async def test_a_log_in_use_is_left_alone(saved, bus, sqlite_url, history, cli, tmp_path):
    before = await read_entries(bus.log("default"))
    assert "needs an empty log" in await cli("restore", saved, "--bus", sqlite_url, "--db", history.name, status=1)
    assert await read_entries(bus.log("default")) == before
    await cli("restore", saved, *target(tmp_path / "new"))
    assert "needs an empty log" in await cli("restore", saved, *target(tmp_path / "new"), status=1)


async def test_a_database_that_outlived_its_log_keeps_its_history_and_its_revocations(
    saved, bus, history, tmp_path, cli
):
    await filled(bus, history, runs.run(runs.STORY)[4:])
    tokens.revoke(history, "ci")
    before, place = contents(history), ("--bus", target(tmp_path / "new")[1], "--db", history.name)
    assert "`evenhand rebuild`" in await cli("restore", saved, *place)
    assert contents(history) == before
    assert tokens.listing(history)[0].revoked_nano
    assert "does not fit this log" in evenhand("projector", *place).stderr
    await cli("rebuild", *place)
    await cli("verify", *place)


async def test_commands_that_outlived_the_journal_are_not_applied_again(saved, tmp_path, cli):
    place = target(tmp_path / "new")
    async with open_bus(place[1]) as bus:
        log = bus.log("default")
        await log.prepare()
        await log.append(WORKLOAD, [avro.encode(commands.Release("talk", "s1"))])
        assert "commands.workload held are passed over" in await cli("restore", saved, *place)
        assert (await last_entry(log)).offsets[WORKLOAD] == 1


@pytest.mark.parametrize("pruned", [False, True])
async def test_no_scheduler_starts_on_half_a_restore_and_another_run_finishes_it(
    bus, history, memory, tmp_path, monkeypatch, pruned
):
    monkeypatch.setattr(restoring, "COMMIT_BYTES", 1500)
    monkeypatch.setattr(backing_up, "FILE_BYTES", 1000)
    outcomes = runs.run(runs.STORY)
    source = await filled(bus, history, outcomes)
    if pruned:
        await prune_before(source, history, 110 * SECOND)
    await backup(source, None, "default", tmp_path / "saved")
    folder, manifest = open_backup(tmp_path / "saved", "default")
    assert (len(manifest.entries) > 1, manifest.checkpoint is not None) == (True, pruned)
    for moment in range(1, 100, 2):
        async with open_bus(f"sqlite:///{tmp_path}/{moment}.db") as new:
            log = new.log("default")
            with pytest.raises(Killed), killed_at(moment, log):
                await restore(log, folder, manifest)
            if finished := (await log.ends([DECISIONS]))[DECISIONS]:
                assert moment > 5
            else:
                with pytest.raises(JournalError):
                    await asyncio.wait_for(serve(new, ["default"]), 30)
                await restore(log, folder, manifest)
            await rebuild(log, memory, "default")
            await assert_whole(new, memory)
            restored, original = contents(memory), contents(history)
            assert restored["events"][:-1] == original["events"]
            assert all(
                restored[name] == original[name] for name in original.keys() - {"positions", "events", "event_rows"}
            )
            if finished:
                return
    pytest.fail("the restore never ended")


async def test_a_pruned_log_goes_from_sqlite_to_kafka_and_is_served_and_pruned_there(
    bus, history, memory, kafka_url, tmp_path
):
    source = await filled(bus, history, runs.run(runs.STORY)[:4])
    await prune_before(source, history, 110 * SECOND)
    await backup(source, None, "default", tmp_path / "saved")
    async with open_bus(kafka_url) as kafka:
        log = kafka.log("default")
        await restore(log, *open_backup(tmp_path / "saved", "default"))
        await rebuild(log, memory, "default")
        assert contents(memory)["asks"] == contents(history)["asks"]
        await prune_before(log, memory, time.time_ns())
        await assert_whole(kafka, memory)
    assert await allocation_id_of_a_new_ask(kafka_url)


async def test_a_backup_goes_on_across_a_prune_that_it_covers_and_keeps_what_was_pruned(
    saved, bus, history, tmp_path, cli
):
    log = await filled(bus, history, runs.run(runs.STORY)[4:])
    whole = contents(history)["asks"]
    await prune_before(log, history, 102 * SECOND)
    assert (await backup(log, history, "default", saved)).entries_added
    assert not (await backup(log, history, "default", saved)).entries_added
    await cli("restore", saved, *target(tmp_path / "new"))
    with Database(target(tmp_path / "new")[3]) as restored:
        assert contents(restored)["asks"] == whole


async def test_a_backup_is_never_continued_with_a_gap_or_from_another_log(saved, bus, history, tmp_path):
    before = (saved / "default" / MANIFEST).read_bytes()
    log = await filled(bus, history, runs.run(runs.STORY)[4:])
    await prune_before(log, history, 3000 * SECOND)
    with pytest.raises(EvenhandError, match=r"pruned past the backup's end.*new directory"):
        await backup(log, history, "default", saved)
    async with open_bus(f"sqlite:///{tmp_path}/other.db") as other:
        await publish(other, runs.run(runs.STORY), log_id="other")
        with pytest.raises(EvenhandError, match="it is another"):
            await backup(other.log("default"), history, "default", saved)
    with Folder(saved / "default").locked(), pytest.raises(EvenhandError, match="Another backup"):
        await backup(log, history, "default", saved)
    assert (saved / "default" / MANIFEST).read_bytes() == before


async def test_an_interrupted_backup_leaves_the_one_before(saved, bus, history, monkeypatch):
    log = await filled(bus, history, runs.run(runs.STORY)[4:])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(Folder, "write_manifest", lambda *_: (_ for _ in ()).throw(OSError("The disk is full")))
        await backup(log, history, "default", saved)
    assert open_backup(saved, "default")[1].end.entry == 4
    await backup(log, history, "default", saved)
    assert open_backup(saved, "default")[1].end.entry == position_of(history).entry


async def test_the_log_is_saved_though_the_database_is_down_and_other_partitions_are_named(
    bus, sqlite_url, history, tmp_path, cli
):
    await filled(bus, history, runs.run(runs.STORY))
    command = ("backup", tmp_path / "saved", "--bus", sqlite_url)
    assert "log is backed up, but the tokens are not" in await cli(*command, "--db", f"{history.name}.lost", status=1)
    assert "Entries added: 0" in await cli(*command, "--no-tokens")
    await publish(bus, runs.run(runs.STORY), "gpu")
    await rebuild(bus.log("gpu"), history, "gpu")
    assert "Partition gpu has no backup here" in await cli(*command, "--db", history.name)
    assert "warning" not in await cli(*command, "--db", history.name, "--partition", "default,gpu")
