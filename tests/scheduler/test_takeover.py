"""What survives a change of leader, on the log in memory."""

import asyncio

import pytest

from evenhand.journal import last_entry, take_snapshot
from evenhand.model.quantities import SECOND
from evenhand.model.topics import COMMAND_TOPICS, DECISIONS, JOURNAL, REPLIES, SNAPSHOTS
from tests.scheduler.virtual import until, virtually
from tests.scheduler.world import app, ask, command, node, of_kind, read_entries, release


@pytest.fixture(params=["standby", "journal", "snapshot"])
def take_over(request, world):
    """Kills the leader. Its successor has followed it, or starts from the journal, or from a snapshot."""

    async def kill_and_replace(outage=0.0):
        leader = await world.leader()
        if request.param == "standby" and not outage:
            successor = world.start()
            await until(lambda: successor.status.ready)
        if request.param == "snapshot":
            await take_snapshot(world.log)
        leader.kill()
        await asyncio.sleep(outage)
        if request.param != "standby" or outage:
            successor = world.start()
        assert await world.leader() is successor
        assert (successor.status.replica.snapshot_offset is not None) == (request.param == "snapshot")

    return kill_and_replace


@virtually
async def test_waiting_asks_keep_their_order(world, take_over):
    world.start()
    await world.settle(node(vcore=1), app(), ask("runs"), ask("z"), ask("m"), ask("urgent", priority=1), ask("b"))
    await take_over()
    for _ in range(4):
        await world.settle(release(world.allocated()[-1]))
    assert world.allocated() == ["runs", "urgent", "z", "m", "b"]


@virtually
async def test_a_reservation_still_holds_its_node(world, take_over):
    world.start()
    await world.settle(
        node("n", vcore=2), node("m", vcore=2), app(), ask("x"), ask("y"), ask("big", vcore=2), seconds=5
    )
    (reserved,) = await world.facts("Reserved")
    await take_over()
    await world.settle(ask("small-1"), ask("small-2"))
    on_reserved = [a.allocation_key for a in world.published(DECISIONS) if a.node_id == reserved.node_id]
    assert len(on_reserved) == 1
    await world.settle(release(on_reserved[0]))
    assert world.allocated()[2:] == ["small-1", "big"]


@virtually
async def test_a_requested_release_is_not_requested_again_and_can_be_confirmed(world, take_over):
    world.start()
    await world.settle(
        node(), app("a"), app("b"), ask("x", vcore=4), ask("y", vcore=4), ask("owner", "b", 4), seconds=3
    )
    (requested,) = world.published(DECISIONS, "Release")
    await take_over()
    await world.settle(release(requested.allocation_key, terminationType="PREEMPTED_BY_SCHEDULER"))
    releases = world.published(DECISIONS, "Release")
    assert [(one.phase, one.preemptor.allocation_key) for one in releases] == [
        ("REQUESTED", "owner"),
        ("DONE", "owner"),
    ]
    assert world.allocated()[-1] == "owner"


@virtually
async def test_a_timer_keeps_its_due_time(world, take_over):
    world.start()
    await world.settle(node(), app(completingTimeout=20), ask("x"), release("x"))
    await take_over()
    await asyncio.sleep(30)
    times = {
        fact.state: entry.time
        for entry in await read_entries(world.log)
        for fact in of_kind(entry.facts, "AppStateChanged")
    }
    assert (times["COMPLETED"] - times["COMPLETING"]) / SECOND == pytest.approx(20, abs=0.1)


@virtually
async def test_a_repeated_command_gets_its_first_reply(world, take_over):
    world.start()
    await world.settle(node(), app(), ask("x", commandID="once"), release("x"))
    await take_over()
    await world.settle(ask("x", commandID="once"), ask("other", commandID="once"))
    first, again, other = world.published(REPLIES)
    assert (again.accepted, again.allocation_id, other.accepted) == (True, first.allocation_id, False)
    assert world.allocated() == ["x"]


@virtually
async def test_an_outage_expires_no_lease_but_silence_after_it_does(world, take_over):
    world.start()
    await world.settle(node(lease=10), app(), ask("x"))
    await take_over(outage=600)
    await asyncio.sleep(9)
    assert not world.lapses()
    await asyncio.sleep(2)
    assert world.lapses()


@pytest.mark.parametrize("fault", ["lost", "applied", "late"])
@virtually
async def test_a_commit_of_unknown_outcome_takes_effect_once(world, fault):
    leader = world.start()
    await world.settle(node())
    world.broker.commit_faults.append(fault)
    await world.settle(command("SyncNode", nodeID="n"), seconds=3)
    assert len(world.published(DECISIONS, "NodeState")) == 1
    assert leader.status.takeovers == 2


@virtually
async def test_a_paused_leader_that_wakes_publishes_nothing(world):
    old = world.start(name="old")
    await world.settle(node(), app())
    new = world.start(name="new")
    old.bus.stall(20)
    world.send(ask("x"))
    await asyncio.sleep(30)
    writers = [entry.leader.partition("/")[0] for entry in await read_entries(world.log)]
    assert writers == sorted(writers, reverse=True)
    assert (world.allocated(), old.status.role, new.status.takeovers) == (["x"], "standby", 1)


@virtually
async def test_the_log_names_the_leader_and_its_progress(world):
    assert await last_entry(world.log) is None
    first = world.start(name="first")
    await world.settle(node(), app(), ask("x"))
    await first.stop()
    world.start(name="second")
    await world.settle(seconds=2)
    entry = await last_entry(world.log)
    assert entry.leader.startswith("second/")
    assert entry.offsets == await world.log.ends(COMMAND_TOPICS)


@virtually
async def test_a_leader_that_was_cut_off_says_what_it_waits_for_and_comes_back(world, caplog):
    leader = world.start()
    await world.settle(node(), app())
    leader.bus.stall(40, cut_off=True)
    world.send(ask("x"))
    await asyncio.sleep(41)
    leader.bus.stall(40, cut_off=True)
    await until(lambda: leader.status.role == "waiting")
    assert not leader.status.ready
    assert leader.status.waiting_for == "The broker did not answer."
    assert "waiting for the log" in caplog.text
    assert await until(world.allocated, 120) == ["x"]


@virtually
async def test_snapshots_are_taken_and_only_two_are_kept(world):
    leader = world.start(snapshot_facts_min=10)
    await world.settle(node(vcore=40), app(), *(ask(f"k{number}") for number in range(40)), seconds=5)
    assert leader.status.snapshots > 2
    assert len(world.topics[SNAPSHOTS].records) == 2
    assert world.topics[JOURNAL].start == 0


@pytest.mark.parametrize("calls", range(0, 32, 2))
@virtually
async def test_a_pause_in_the_middle_of_a_takeover_is_not_taken_for_a_loss(world, calls):
    first = world.start()
    await world.settle(node(), app(), ask("x"))
    paused = world.start()
    await asyncio.sleep(1)
    paused.bus.fault = (calls, lambda: paused.bus.stall(20))
    await first.stop()
    await asyncio.sleep(0.1)
    world.start()
    world.send(ask("y"))
    await asyncio.sleep(30)
    world.send(ask("z"))
    await asyncio.sleep(30)
    assert paused.status.ready and not paused.task.done()
    assert world.allocated() == ["x", "y", "z"]


@virtually
async def test_a_node_that_was_lapsed_at_the_takeover_has_one_lease_from_its_next_heartbeat(world, take_over):
    world.start()
    await world.settle(node(lease=60), node("due-in-between", lease=115), seconds=61)
    await take_over()
    await asyncio.sleep(11)
    await world.settle(command("Heartbeat", nodeID="n"), seconds=100)
    _, heard, lapsed = world.lapses()
    assert (lapsed - heard) / SECOND == pytest.approx(60, abs=0.1)
