"""Bad input through the real scheduler, which has little memory to spare."""

import json
import resource
from pathlib import Path

from evenhand.bus import open_bus
from evenhand.journal import Replica
from evenhand.model import limits
from evenhand.model.commands import Ask, Configure, Heartbeat, RegisterNode, SubmitApplication
from evenhand.model.quantities import Resource
from evenhand.model.topics import CONFIG, DECISIONS, EVENTS, NODES, REPLIES, WORKLOAD
from evenhand.wire import avro
from tests.support.streams import published, stored
from tests.support.waiting import eventually
from tests.wire.bad_input import MALFORMED, Bad, ask

SPARE_BYTES = 400 * 2**20
CPU_SECONDS = 60  # Enough for a slow machine, but not for work that explodes.


def configure(text):
    return avro.encode(Configure(text, command_id="bad"))


def queues(children):
    return json.dumps({"partitions": [{"name": "default", "queues": [{"name": "root", "queues": children}]}]})


def nested(depth):
    return [{"name": "q", "queues": nested(depth - 1)}] if depth else []


def alias_bomb():
    levels = (f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 30))
    return "\n".join(["l0: &l0 [x]", *levels, "partitions: *l29"])


def register(**capacity):
    return avro.encode(RegisterNode("other", Resource.of(capacity), command_id="bad"))


CASES = {
    WORKLOAD: [
        *MALFORMED.values(),
        Bad(configure(queues([])), "wrong_topic", "commands.config"),
        Bad(ask(applicationID="absent"), "unknown", "absent"),
        Bad(ask(tags={f"t{n}": "x" * limits.TEXT_LENGTH_MAX for n in range(5)}), "limit", "tags"),
    ],
    NODES: [
        Bad(ask(), "wrong_topic", "commands.workload"),
        Bad(register(vcore=limits.AMOUNT_MAX), "limit", "64 bits"),
        Bad(register(**{f"r{n}": 1 for n in range(limits.RESOURCE_TYPES_MAX)}), "limit", "resource types"),
    ],
    CONFIG: [
        Bad(avro.encode(Heartbeat("node", command_id="bad")), "wrong_topic", "commands.nodes"),
        Bad(configure(alias_bomb()), "limit", "alias"),
        Bad(configure("[\n" * 300_000 + "]" * 300_000), "limit", "nested more than"),
        Bad(configure("partitions: \0"), "invalid", "character"),
        Bad(configure(queues(nested(limits.QUEUE_DEPTH_MAX))), "limit", "deep"),
        Bad(configure(queues([{"name": f"{n:x}"} for n in range(limits.QUEUES_MAX)])), "limit", "queues"),
    ],
}


def cap(process):
    """The data segment, since threads reserve far more address space than they use."""
    status = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    most = int(status["VmData"].split()[0]) * 1024 + SPARE_BYTES
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


async def live_state(log):
    async with await Replica.open(log) as replica:
        await replica.catch_up()
        state = replica.state
        return state.config_text, [list(things) for things in (state.queues, state.nodes, state.apps, state.asks)]


async def test_bad_input_is_answered_changes_nothing_and_holds_nothing_up(bus_url, spawn):
    async with open_bus(bus_url) as bus:
        log = bus.log("default")
        await log.prepare()
        scheduler = spawn("scheduler", "--bus", bus_url)
        answered = []

        async def answers(topic, values):
            async def arrived():
                assert scheduler.poll() is None
                return len(await stored(log, REPLIES)) >= len(answered) + len(values)

            await log.append(topic, values)
            await eventually(arrived)
            answered.extend(new := (await published(log, REPLIES))[len(answered) :])
            return new

        one_core = Resource.of({"vcore": 1000})
        await answers(NODES, [avro.encode(RegisterNode("node", one_core, command_id="node"))])
        await answers(WORKLOAD, [avro.encode(SubmitApplication("app", "ann", "root.default", command_id="app"))])
        before = await live_state(log), await published(log, DECISIONS, EVENTS)
        cap(scheduler)

        for place, (topic, cases) in enumerate(CASES.items()):
            ids = [f"{place}{number:02}" for number in range(len(cases))]  # As long as "bad", for Avro's sake.
            values = [bad.data.replace(b"bad", own.encode(), 1) for bad, own in zip(cases, ids, strict=True)]
            replies = await answers(topic, values)
            records = (await stored(log, topic))[-len(cases) :]
            for bad, own, reply, record in zip(cases, ids, replies, records, strict=True):
                assert bad.cause in reply.reason
                assert (reply.accepted, reply.code, reply.command_id) == (False, bad.code, bad.command_id and own)
                assert (reply.topic, reply.offset) == (topic, record.offset)
        assert (await live_state(log), await published(log, DECISIONS, EVENTS)) == before

        await answers(WORKLOAD, [avro.encode(Ask("app", "good", one_core, command_id="good"))])
        (allocation,) = await eventually(lambda: published(log, DECISIONS))
        assert (allocation.allocation_key, allocation.node_id) == ("good", "node")
