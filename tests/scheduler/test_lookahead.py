"""A long configuration is parsed beside the batches."""

import asyncio
import json

import pytest

from evenhand.config import loading
from evenhand.model.topics import CONFIG, REPLIES
from evenhand.scheduler import lookahead
from tests.scheduler.virtual import until, virtually
from tests.scheduler.world import QUEUES, app, ask, command, node, recovered

PARSING_SECONDS = 5


def configure(name, queues=2_000, last=None):
    config = json.loads(QUEUES)
    children = config["partitions"][0]["queues"][0]["queues"]
    children += [{"name": f"{name}-{number}"} for number in range(queues)] + [last or {"name": name}]
    return command("Configure", config=json.dumps(config), commandID=name)


@pytest.fixture
def parsed(monkeypatch):
    """The lengths of the long texts that were parsed."""
    lengths, load = [], loading.load

    def counting(text):
        if len(text) > 10_000:
            lengths.append(len(text))
        return load(text)

    monkeypatch.setattr(loading, "load", counting)
    return lengths


def parse_slowly():
    loop = asyncio.get_running_loop()
    run = loop.run_in_executor

    async def later(*call):
        await asyncio.sleep(PARSING_SECONDS)
        return await run(*call)

    loop.run_in_executor = lambda *call: loop.create_task(later(*call)) if lookahead._prepare in call else run(*call)


def replies(world):
    return [(reply.command_id, reply.code) for reply in world.published(REPLIES)]


@virtually
async def test_the_other_topics_are_served_meanwhile_and_no_lease_lapses(world, parsed):
    parse_slowly()
    leader = world.start()
    await world.settle(node(lease=2), app(), seconds=0)
    world.send(configure("long"), ask("meanwhile"))
    for _ in range(PARSING_SECONDS - 1):
        world.send(command("Heartbeat", nodeID="n"))
        await asyncio.sleep(1)
    assert (world.allocated(), replies(world)) == (["meanwhile"], [])
    world.send(command("Heartbeat", nodeID="n"))
    assert await until(lambda: replies(world)) == [("long", "")]
    assert not world.lapses()
    assert len(parsed) == 1
    assert leader.status.commands == 4 + PARSING_SECONDS


@virtually
async def test_configurations_keep_their_order_and_each_is_parsed_once(world, parsed):
    parse_slowly()
    world.start()
    await world.settle()
    bad = configure("bad", last={"name": "no good"})
    world.send(configure("first", 1), configure("second"), bad, configure("fourth"), configure("last", 1))
    await until(lambda: len(replies(world)) == 5)
    assert replies(world) == [("first", ""), ("second", ""), ("bad", "invalid"), ("fourth", ""), ("last", "")]
    assert "'no good' is not a valid queue name" in world.published(REPLIES)[2].reason
    assert len(parsed) == 3
    assert (await recovered(world.log)).state.config_text == configure("last", 1).config


@virtually
async def test_a_successor_applies_what_was_being_parsed(world):
    parse_slowly()
    first = world.start()
    await world.settle(node())
    world.send(configure("long"), app(commandID="meanwhile"))
    await until(lambda: replies(world))
    assert (await recovered(world.log)).offsets[CONFIG] == 0
    first.kill()
    world.start()
    await until(lambda: len(replies(world)) == 2)
    assert replies(world) == [("meanwhile", ""), ("long", "")]


@virtually
async def test_a_defect_in_parsing_rejects_only_that_command(world, monkeypatch, caplog):
    world.start()
    await world.settle(node())
    monkeypatch.setattr(loading, "load", lambda text: 1 / 0)
    await world.settle(configure("long"), app(commandID="after"))
    assert replies(world) == [("long", "internal"), ("after", "")]
    assert "ZeroDivisionError" in caplog.text
