"""Real schedulers on the log in memory, and what a test needs to drive and to read them."""

import asyncio
import json
import random
from contextlib import suppress

from evenhand.journal import JournalReader, Replica
from evenhand.model import topics
from evenhand.model.quantities import SECOND
from evenhand.scheduler import Scheduler, Settings
from evenhand.wire import avro
from evenhand.wire.json import parse_command
from tests.scheduler.memory_bus import Broker, MemoryBus
from tests.scheduler.virtual import until

EPOCH = 1_800_000_000 * SECOND

QUEUES = json.dumps(
    {
        "partitions": [
            {
                "name": "default",
                "queues": [
                    {
                        "name": "root",
                        "submitacl": "*",
                        "properties": {"preemption.delay": "1s"},
                        "queues": [{"name": name, "resources": {"guaranteed": {"vcore": 4}}} for name in "ab"],
                    }
                ],
            }
        ]
    }
)


def command(kind, **fields):
    return parse_command({"kind": kind, **fields})


def node(name="n", vcore=8, **fields):
    return command("RegisterNode", nodeID=name, capacity={"vcore": vcore}, **fields)


def app(name="a", queue=None, **fields):
    return command("SubmitApplication", applicationID=name, queue=f"root.{queue or name}", user="ada", **fields)


def ask(key, app="a", vcore=1, **fields):
    return command("Ask", applicationID=app, allocationKey=key, resource={"vcore": vcore}, **fields)


def release(key, app="a", **fields):
    return command("Release", applicationID=app, allocationKey=key, **fields)


def of_kind(records, kind):
    return [record for record in records if type(record).__name__ == kind]


async def read_entries(log):
    end = (await log.ends([topics.JOURNAL]))[topics.JOURNAL]
    async with await JournalReader.open(log) as reader:
        return [entry async for some in reader.read_until(end) for entry, _ in some]


async def recovered(log):
    async with await Replica.open(log) as replica:
        await replica.catch_up()
    return replica


class Process:
    """One scheduler, with its own connection and its own wall clock."""

    def __init__(self, broker, partitions, settings):
        self.bus = MemoryBus(broker)
        self.skew = 0.0
        loop = asyncio.get_running_loop()
        defaults = {"config_text": QUEUES, "wall_clock": lambda: EPOCH + int((loop.time() + self.skew) * SECOND)}
        self.scheduler = Scheduler(self.bus, partitions, Settings(**defaults | settings))
        self.status = self.scheduler.statuses[partitions[0]]
        self.task = asyncio.create_task(self.scheduler.run())

    @property
    def leads(self):
        if self.task.done() and not self.task.cancelled():
            self.task.result()
        return self.status.role == "leading" and not self.bus.dead

    def kill(self):
        self.bus.kill()
        self.task.cancel()

    async def stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task


class World:
    def __init__(self, seed=0, fencing=True):
        self.rng = random.Random(seed)
        self.broker = Broker(self.rng, fencing)
        self.topics = self.broker.topics["default"]
        self.log = MemoryBus(self.broker).log("default")
        self.processes = []
        self._decoded = {topic: {} for topic in (topics.DECISIONS, topics.EVENTS, topics.REPLIES)}

    def start(self, partitions=("default",), **settings):
        self.processes.append(Process(self.broker, partitions, settings))
        return self.processes[-1]

    async def leader(self):
        return await until(lambda: next((process for process in self.processes if process.leads), None))

    def send(self, *commands):
        for one in commands:
            self.broker.append("default", topics.topic_of(one), [avro.encode(one)])

    async def settle(self, *commands, seconds=0.5):
        """Sends each command once the one before has been read, since they may be on different topics."""
        for one in commands:
            self.send(one)
            leader = await self.leader()
            while await leader.status.lag():
                leader = await self.leader()
        await asyncio.sleep(seconds)

    def published(self, name, kind=None):
        topic, decoded = self.topics[name], self._decoded[name]
        messages = []
        for stored in topic.between(topic.start, topic.end):
            if stored.value not in decoded:
                decoded[stored.value] = avro.decode_message(stored.value, stored.headers)
            messages.append(decoded[stored.value])
        return of_kind(messages, kind) if kind else messages

    def allocated(self):
        return [allocation.allocation_key for allocation in self.published(topics.DECISIONS, "Allocation")]

    def lapses(self):
        """When a lease lapsed, for a node that no command made unschedulable."""
        events = self.published(topics.EVENTS)
        return [event.timestamp_nano for event in events if event.event_change_detail == "NODE_SCHEDULABLE"]

    async def facts(self, kind):
        return of_kind([fact for entry in await read_entries(self.log) for fact in entry.facts], kind)
