"""Timers, clocks and idleness, on the log in memory."""

import asyncio
import json

import pytest

from evenhand.model.quantities import SECOND
from evenhand.model.topics import DECISIONS, JOURNAL, NODES
from tests.scheduler.virtual import until, virtually
from tests.scheduler.world import QUEUES, app, ask, command, node, of_kind, read_entries

HEARTBEAT = command("Heartbeat", nodeID="n")


async def keep_alive(world, seconds):
    for _ in range(seconds):
        world.send(HEARTBEAT)
        await asyncio.sleep(1)


@pytest.mark.parametrize("bound", [{"commands_max": 5}, {"work_max": 5}], ids=str)
@virtually
async def test_a_heartbeat_behind_a_backlog_expires_no_lease(world, bound):
    leader = world.start(**bound)
    await world.settle(node(lease=2), node("other"), seconds=0)
    world.send(*[command("SyncNode", nodeID="other")] * 2_000, HEARTBEAT)
    await asyncio.sleep(2.5)
    assert await leader.status.lag() > 0
    await until(lambda: leader.status.offsets[NODES] == world.topics[NODES].end)
    assert not world.lapses()
    await until(world.lapses, 3)


@virtually
async def test_a_timer_fires_although_commands_never_stop(world):
    world.start(commands_max=2)
    await world.settle(node(lease=1), node("other"), seconds=0)
    for _ in range(1_000):
        world.send(command("Heartbeat", nodeID="other"))
        await asyncio.sleep(0.002)
    assert world.lapses()


@virtually
async def test_time_goes_on_by_the_monotonic_clock_while_the_wall_clock_is_behind(world):
    leader = world.start()
    await world.settle(node(lease=10), app(), ask("x"))
    leader.skew = -3_600
    await asyncio.sleep(11)
    (allocation,), (lapse,) = world.published(DECISIONS), world.lapses()
    assert (lapse - allocation.timestamp_nano) / SECOND == pytest.approx(10, abs=0.2)


@virtually
async def test_a_successor_whose_clock_is_behind_does_not_turn_time_back(world):
    first = world.start()
    first.skew = 3_600
    await world.settle(node(), app(), ask("x"))
    await first.stop()
    world.start()
    await world.settle(ask("y"))
    x, y = world.published(DECISIONS)
    assert 0 < y.timestamp_nano - x.timestamp_nano < 5 * SECOND


@virtually
async def test_a_wall_clock_that_leaps_ahead_expires_no_lease(world):
    leader = world.start()
    await world.settle(node(lease=5), app(), ask("x"))
    leader.skew = 3_600
    await world.settle(ask("y"))
    await keep_alive(world, 10)
    x, y = world.published(DECISIONS)
    assert not world.lapses()
    assert y.timestamp_nano - x.timestamp_nano > 3_600 * SECOND


@virtually
async def test_a_log_that_stalls_expires_no_lease(world):
    leader = world.start()
    await world.settle(node(lease=3))
    leader.bus.stall(5.5)
    await asyncio.sleep(6)
    await keep_alive(world, 5)
    assert not world.lapses()


@virtually
async def test_an_idle_day_costs_an_entry_a_quarter_of_an_hour(world):
    world.start()
    world.start()
    await world.settle(node(), app(), ask("x"), ask("never-fits", vcore=100), seconds=600)
    entries, calls = len(await read_entries(world.log)), world.broker.calls
    await asyncio.sleep(86_400)
    assert world.broker.calls - calls < 2_500  # The standby's read ends once a minute.
    assert len(await read_entries(world.log)) - entries == pytest.approx(96, abs=1)


@virtually
async def test_heartbeats_are_not_journalled_but_how_far_they_were_read_is(world):
    world.start()
    await world.settle(node(lease=5))
    before = len(world.topics[JOURNAL].records)
    await keep_alive(world, 310)
    assert len(world.topics[JOURNAL].records) - before == 5
    assert (await read_entries(world.log))[-1].offsets[NODES] > 290


@virtually
async def test_a_backlog_is_decided_in_bounded_batches(world):
    leader = world.start(commands_max=50, decisions_max=10)
    await world.settle(app())
    world.send(*(ask(f"k{number}") for number in range(300)))
    await world.settle(node(vcore=300), seconds=5)
    entries = await read_entries(world.log)
    for kind, most in (("AskAdded", 50), ("Allocated", 10)):
        assert max(len(of_kind(entry.facts, kind)) for entry in entries) == most
    assert len(world.allocated()) == 300
    assert any(entry.unfinished for entry in entries) and not entries[-1].unfinished
    assert (leader.status.commands, leader.status.batches) == (302, len(entries))
    assert await leader.status.inspect(lambda state: len(state.asks)) == 300


@virtually
async def test_a_flood_of_large_gangs_is_taken_a_few_at_a_time_and_other_topics_go_first(world):
    own = json.loads(QUEUES)
    own["partitions"][0]["queues"][0]["properties"]["scheduling.rules"] = "evenhand"
    leader = world.start(config_text=json.dumps(own), work_max=10_000)
    await world.settle(app())
    for gang in range(50):
        members = [{"allocationKey": f"g{gang}-{rank}", "resource": {"vcore": 1}} for rank in range(100)]
        world.send(command("AskGang", applicationID="a", gangKey=f"g{gang}", members=members))
    await world.settle(node(), seconds=5)
    entries = await read_entries(world.log)
    assert max(len(of_kind(entry.facts, "GangAdded")) for entry in entries) == 2
    kinds = [type(fact).__name__ for entry in entries for fact in entry.facts]
    assert kinds[: kinds.index("NodeRegistered")].count("GangAdded") < 10
    assert [fact.gang_key for fact in await world.facts("GangAdded")] == [f"g{gang}" for gang in range(50)]
    assert leader.status.commands == 52


@virtually
async def test_warnings_about_a_configuration_are_logged(world, caplog):
    world.start()
    odd = json.loads(QUEUES)
    odd["partitions"][0]["queues"][0]["properties"] = {"preemption.delay": "soon"}
    await world.settle(command("Configure", config=json.dumps(odd)))
    assert "preemption.delay" in caplog.text
    await world.processes[0].stop()
    world.start()
    await world.settle()
    assert "keeps the configuration in its journal" in caplog.text
