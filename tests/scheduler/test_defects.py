"""The last defence. Each test plants a defect in the engine or a codec, and sends a command that meets it."""

import asyncio
from contextlib import suppress

import pytest
from msgspec.structs import replace

from evenhand.bus import open_bus
from evenhand.engine import Engine
from evenhand.engine.state.snapshot import dump
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Allocation
from evenhand.model.topics import DECISIONS, EVENTS, REPLIES, WORKLOAD
from evenhand.scheduler import Scheduler, Settings
from evenhand.scheduler.culprits import Stuck
from evenhand.wire import avro, json
from tests.scheduler.test_service import leading, published, send
from tests.scheduler.virtual import virtually
from tests.scheduler.world import app, ask, node, recovered, release
from tests.support.processes import evenhand
from tests.support.waiting import eventually


@pytest.fixture
def after_step(monkeypatch):
    """Plants a function of the deliveries and the outcome, which runs once the engine's state has changed."""

    def plant(defect):
        taken = []

        def take(engine, now, deliveries):
            taken[:] = deliveries
            sound_take(engine, now, taken)

        def step(*arguments):
            outcome = sound_step(*arguments)
            return defect(taken, outcome) or outcome

        monkeypatch.setattr(Engine, "take", take)
        monkeypatch.setattr(Engine, "step", step)

    sound_take, sound_step = Engine.take, Engine.step
    return plant


def is_bad(message):
    return isinstance(message, Allocation) and message.allocation_key.startswith("bad")


def raises(_, outcome):
    if any(map(is_bad, outcome.messages)):
        raise KeyError("planted")


def spoils(**fields):
    def defect(_, outcome):
        return outcome._replace(messages=[replace(one, **fields) if is_bad(one) else one for one in outcome.messages])

    return defect


DEFECTS = {"decided": raises, "encoded": spoils(allocation_id=2**70), "too large": spoils(queue="q" * 1_000_000)}


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("commands_max", [2, 100])
@virtually
async def test_the_culprits_of_a_batch_are_rejected_and_the_rest_is_served(world, after_step, defect, commands_max):
    after_step(DEFECTS[defect])
    leader = world.start(commands_max=commands_max, overlap_from=1)
    await world.settle(node(), app())
    keys = ["bad-first", "a", "b", "bad", "bad-again", "c", "d", "bad-last"]
    world.send(*(ask(key, commandID=key) for key in keys))
    await world.settle(ask("later"))
    replies = [(reply.command_id, reply.code, reply.offset) for reply in world.published(REPLIES)]
    assert replies == [(key, "internal", at) if "bad" in key else (key, "", None) for at, key in enumerate(keys, 1)]
    assert world.allocated() == ["a", "b", "c", "d", "later"]
    events = world.published(EVENTS)
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert not any("bad" in event.reference_id for event in events)
    assert leader.status.takeovers == 1
    assert await leader.status.inspect(lambda state: dump(state).asks) == dump((await recovered(world.log)).state).asks


@virtually
async def test_a_failure_that_does_not_come_again_rejects_nothing(world, after_step):
    world.start()
    await world.settle(node(), app())
    failures = [MemoryError()]

    def fails_once(*_):
        if failures:
            raise failures.pop()

    after_step(fails_once)
    await world.settle(ask("x", commandID="x"))
    assert (failures, world.allocated(), world.published(REPLIES)[0].accepted) == ([], ["x"], True)


@virtually
async def test_a_command_on_which_the_decoder_fails_is_rejected_under_its_id(world, monkeypatch):
    sound = avro.read_command
    monkeypatch.setattr(avro, "read_command", lambda data: 1 / 0 if b"bad" in data else sound(data))
    world.start()
    await world.settle(node(), app())
    await world.log.append(
        WORKLOAD, [json.encode(ask("bad", commandID="one")), avro.encode(ask("bad", commandID="two"))]
    )
    await world.settle(ask("x"))
    assert [(one.command_id, one.code) for one in world.published(REPLIES)] == [
        ("one", "internal"),
        ("two", "internal"),
    ]
    assert world.allocated() == ["x"]


@virtually
async def test_a_failure_without_any_command_says_so(world, after_step):
    leader = world.start()
    await world.settle(node(), app(completingTimeout=5), ask("x"), release("x"))
    after_step(lambda _, outcome: outcome.facts and 1 / 0)
    with pytest.raises(Stuck, match=r"even without a new command.*ZeroDivisionError"):
        await asyncio.wait_for(leader.task, 60)
    assert (await world.facts("AppStateChanged"))[-1].state == "COMPLETING"


async def test_a_culprit_is_rejected_on_a_real_log(bus_url, after_step):
    after_step(raises)
    async with open_bus(bus_url) as bus, leading(bus) as status:
        log = bus.log("default")
        await send(log, node(), app())
        await eventually(lambda: status.commands == 2)
        await log.append(WORKLOAD, [avro.encode(ask(key, commandID=key)) for key in ("x", "bad", "y")])
        assert [reply.code for reply in await published(log, REPLIES, 3)] == ["", "internal", ""]
        assert [one.allocation_key for one in await published(log, DECISIONS, 2)] == ["x", "y"]
        assert status.takeovers == 1


async def test_only_the_stuck_partition_stops_and_a_standby_told_to_skip_takes_it(bus_url, after_step):
    after_step(lambda deliveries, _: any(one.command.command_id == "fatal" for one in deliveries) and 1 / 0)
    async with open_bus(bus_url) as bus, open_bus(bus_url) as other_bus, asyncio.TaskGroup() as group:
        first = Scheduler(bus, ["cpu", "gpu"], Settings())
        tasks = [group.create_task(first.run())]
        cpu, gpu = first.statuses.values()
        await eventually(lambda: cpu.batches and gpu.batches)
        await send(gpu.log, node(), app("a", "default"), ask("fatal", commandID="fatal"), ask("x"))
        await eventually(lambda: gpu.role == "stopped")
        assert f"--skip-command {gpu.log.name(WORKLOAD)}:1 " in gpu.waiting_for
        assert not gpu.ready

        skipping = Scheduler(other_bus, ["gpu"], Settings(skip_commands=[(gpu.log.name(WORKLOAD), 1)]))
        tasks.append(group.create_task(skipping.run()))
        await send(cpu.log, node(), app("a", "default"), ask("y"))
        assert [(await published(status.log, DECISIONS, 1))[0].allocation_key for status in (cpu, gpu)] == ["y", "x"]
        assert (cpu.takeovers, gpu.role) == (1, "stopped")
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


@virtually
async def test_a_command_to_skip_must_be_on_a_command_topic(world):
    with pytest.raises(EvenhandError, match=r"Cannot skip a command on workload\. .*commands\.workload"):
        world.start(skip_commands=[("workload", 1)])


def test_the_flag_to_skip_wants_a_topic_and_an_offset(sqlite_url):
    result = evenhand("scheduler", "--bus", sqlite_url, "--skip-command", "17")
    assert result.returncode == 2
    assert "a topic and an offset" in result.stderr
