"""What stops a scheduler, with the cause and the way on."""

import asyncio

import msgspec
import pytest

from evenhand.bus import BusError
from evenhand.journal import FORMAT, JournalError, encode_entry, take_snapshot
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import DECISIONS, JOURNAL, WORKLOAD
from tests.scheduler.virtual import virtually
from tests.scheduler.world import app, ask, node, read_entries


async def run_and_stop(world):
    first = world.start()
    await world.settle(node(), app(), ask("x"), ask("y"))
    await take_snapshot(world.log)
    await first.stop()
    return world.topics[JOURNAL]


async def assert_stops(world, error, cause):
    decisions = world.topics[DECISIONS].next
    with pytest.raises(error, match=cause):
        await asyncio.wait_for(world.start().task, 10)
    world.processes.clear()
    assert world.topics[DECISIONS].next == decisions


@virtually
async def test_a_deleted_journal(world):
    (await run_and_stop(world)).keep(0, 0)
    await assert_stops(world, JournalError, "deleted or truncated: it accounts for 0 messages.*Restore")


@virtually
async def test_a_journal_that_lost_its_end(world):
    journal = await run_and_stop(world)
    journal.keep(0, journal.records[-1].offset)
    await assert_stops(world, JournalError, "deleted or truncated.*Restore")


@virtually
async def test_a_journal_that_lost_its_start_and_the_way_on(world):
    journal = await run_and_stop(world)
    journal.keep(3, journal.end)
    await assert_stops(world, JournalError, "before offset 3 are gone.*--allow-trimmed-journal")
    world.start(allow_trimmed_journal=True)
    await world.settle(ask("z"))
    assert world.allocated() == ["x", "y", "z"]


@virtually
async def test_a_journal_with_a_gap(world):
    await run_and_stop(world)
    last = (await read_entries(world.log))[-1]
    await world.log.append(JOURNAL, encode_entry(msgspec.structs.replace(last, number=last.number + 2, facts=[])))
    await assert_stops(world, JournalError, f"gap.*where entry {last.number + 1} part 0 belongs")


@virtually
async def test_a_standby_stops_at_an_entry_of_a_newer_version(world):
    leader = world.start()
    await world.settle(node())
    standby = world.start()
    await asyncio.sleep(1)
    last = (await read_entries(world.log))[-1]
    await world.log.append(JOURNAL, encode_entry(msgspec.structs.replace(last, number=last.number + 1), FORMAT + 1))
    with pytest.raises(JournalError, match="written by a newer version"):
        await standby.task
    assert leader.leads


@virtually
async def test_commands_that_expired_unread_and_the_way_on(world):
    await run_and_stop(world)
    world.send(ask("expired"), ask("z"))
    workload = world.topics[WORKLOAD]
    workload.keep(workload.end - 1, workload.end)
    await assert_stops(world, BusError, "lost before they were read.*expired.*--skip-lost-commands")
    skipping = world.start(skip_lost_commands=True)
    await world.settle()
    await skipping.stop()
    world.start()
    await world.settle(ask("later"))
    assert world.allocated() == ["x", "y", "z", "later"]


@virtually
async def test_a_command_topic_that_is_replaced_under_the_leader(world):
    leader = world.start()
    await world.settle(node(), app(), ask("x"))
    world.topics[WORKLOAD].keep(0, 0)
    world.send(ask("y"))
    with pytest.raises(BusError, match=r"truncated or replaced.*--skip-lost-commands"):
        await leader.task


@virtually
async def test_commands_that_expired_after_they_were_read_are_no_loss(world):
    await run_and_stop(world)
    workload = world.topics[WORKLOAD]
    workload.keep(workload.end, workload.end)
    world.start()
    await world.settle(ask("z"))
    assert world.allocated() == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"write_version": FORMAT + 1}, "This release writes versions 1 to"), ({"partitions": ["gpu"]}, "gpu")],
)
@virtually
async def test_settings_that_cannot_work_are_refused_at_once(world, settings, cause):
    with pytest.raises(EvenhandError, match=cause):
        world.start(**settings)
