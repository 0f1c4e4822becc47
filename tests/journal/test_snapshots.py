import asyncio

import msgspec
import pytest

from evenhand.bus import Denied
from evenhand.engine import Sequences
from evenhand.engine.state.snapshot import dump
from evenhand.journal import Entry, encode_entry, take_snapshot
from evenhand.journal.chunks import Chunk
from evenhand.model import facts
from evenhand.model.quantities import Resource
from evenhand.model.topics import JOURNAL, SNAPSHOTS, WORKLOAD
from tests.scheduler.virtual import virtually
from tests.scheduler.world import World, recovered


async def grow(world, number, log_id="log"):
    """Each entry adds more than one chunk's worth of state."""
    node = facts.NodeRegistered(f"n{number}", Resource.of({"vcore": 1}), {"bulk": "x" * 1_200_000}, True, None, None)
    entry = Entry(log_id, number, "leader", number, {WORKLOAD: number}, Sequences(number), False, [node])
    await world.log.append(JOURNAL, encode_entry(entry))


async def two_snapshots_then_an_entry():
    world = World()
    for number in (1, 2):
        await grow(world, number)
        await take_snapshot(world.log)
    await grow(world, 3)
    return world


async def assert_recovers(world, entries_folded):
    replica = await recovered(world.log)
    assert replica.folded == 3 * entries_folded
    world.topics[SNAPSHOTS].keep(0, 0)
    whole = await recovered(world.log)
    assert (dump(replica.state), replica.position, replica.offsets) == (
        dump(whole.state),
        whole.position,
        whole.offsets,
    )


def changed(**fields):
    return lambda value: msgspec.msgpack.encode(
        msgspec.structs.replace(msgspec.msgpack.decode(value, type=Chunk), **fields)
    )


@virtually
async def test_recovery_folds_only_what_follows_the_newest_snapshot():
    await assert_recovers(await two_snapshots_then_an_entry(), entries_folded=1)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda value: value[:-1] + bytes([value[-1] ^ 1]), "checksum is wrong"),
        (lambda value: value[:100], "2 of its 3 chunks"),
        (lambda value: None, "2 of its 3 chunks"),
        (changed(format=0), "in format 0"),
    ],
)
@virtually
async def test_a_bad_snapshot_means_a_longer_fold(damage, cause, caplog):
    world = await two_snapshots_then_an_entry()
    records = world.topics[SNAPSHOTS].records
    records[-3] = msgspec.structs.replace(records[-3], value=damage(records[-3].value))
    await assert_recovers(world, entries_folded=2)
    assert cause in caplog.text


@virtually
async def test_snapshots_of_another_log_are_passed_over(caplog):
    world = await two_snapshots_then_an_entry()
    world.topics[JOURNAL].keep(0, 0)
    for number in (1, 2, 3):
        await grow(world, number, "other")
    await assert_recovers(world, entries_folded=3)
    assert "another log" in caplog.text


@virtually
async def test_writers_at_the_same_time_spoil_nothing():
    world = await two_snapshots_then_an_entry()
    await asyncio.gather(*(take_snapshot(world.log) for _ in range(3)))
    await assert_recovers(world, entries_folded=0)


@virtually
async def test_a_snapshot_stands_although_old_ones_may_not_be_removed(caplog):
    async def deny(topic, before):
        raise Denied("No ACL allows that.")

    world = await two_snapshots_then_an_entry()
    world.log.trim = deny
    await take_snapshot(world.log)
    await assert_recovers(world, entries_folded=0)
    assert "Old snapshots are not removed" in caplog.text
