"""A scheduler with two teams that preempt each other at once, and ways to put it to work."""

import asyncio
from contextlib import contextmanager

from evenhand.bus import open_bus
from evenhand.client import Client
from evenhand.client.blocking import LoopThread
from evenhand.client.tasks import Crew
from evenhand.model.topics import DECISIONS
from evenhand.scheduler import serve
from tests.support.waiting import TIMEOUT

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 10ms}
        queues:
          - {name: default}
          - {name: impatient, properties: {preemption.grace: 300ms, preemption.overdue: release}}
          - {name: owner, resources: {guaranteed: {vcore: 100, gpu: 100}}}
"""
OWN_QUEUES = QUEUES.replace("{preemption.delay", "{scheduling.rules: evenhand, preemption.delay")


@contextmanager
def scheduler(url, queues=QUEUES):
    """Runs in a thread, so that it serves blocking tests too."""
    thread, crew = LoopThread(), Crew()

    async def run():
        async with open_bus(url) as bus:
            await serve(bus, ["default"], queues)

    async def start():
        serving = crew.start(run())
        async with Client(url, timeout=TIMEOUT) as client:
            await crew.result(crew.start(client.send({"kind": "Heartbeat", "nodeID": "nobody"})))
        return serving

    try:
        serving = thread.run(start())
        yield
        assert not serving.done(), serving.exception()
    finally:
        thread.close(crew.close)


def node(node_id="n1", **capacity):
    return {"kind": "RegisterNode", "nodeID": node_id, "capacity": capacity or {"vcore": 1}}


def claim(key="claim", **resource):
    """The commands by which the owner takes back what others have borrowed."""
    return [
        {"kind": "SubmitApplication", "applicationID": key, "queue": "root.owner", "user": "olga"},
        {"kind": "Ask", "applicationID": key, "allocationKey": key, "resource": resource or {"vcore": 1}},
    ]


async def running(client, key, queue="root.default", **options):
    """An allocation of one core, in an application of the same name."""
    await client.submit(key, queue=queue)
    ask = await client.ask(key, key, {"vcore": 1}, **options)
    await ask.allocated(TIMEOUT)
    return ask


async def decided(client, kind, **fields):
    """Waits for the first such decision, past or future."""
    async with asyncio.timeout(TIMEOUT):
        async for _, message in client.follow(DECISIONS, 0):
            if isinstance(message, kind) and all(getattr(message, name) == fields[name] for name in fields):
                return message
    return None


async def decisions(client):
    """All of them, up to a Reply that is awaited now."""
    await client.send({"kind": "SyncNode", "nodeID": "nobody"})
    return [message async for _, message in client.follow(DECISIONS, 0, until=await client.position(DECISIONS))]


async def expire(url, topic=DECISIONS):
    """Deletes all that the topic holds, as its retention would."""
    async with open_bus(url) as bus:
        log = bus.log("default")
        await log.trim(topic, (await log.ends([topic]))[topic])
