"""What it costs to resume asks after a million later decisions, against what sending them did.

A producer makes one call after another, directly on Kafka. The cost is the CPU time of producer and scheduler together.
"""

import asyncio
import time

from benchmarks.live.stand import PATIENCE_SECONDS, Stand, encoded, kafka, open_stand, said
from benchmarks.result import Result
from benchmarks.workers import cpu_seconds
from evenhand.client import Client
from evenhand.model.commands import Ask, RegisterNode, Release, SubmitApplication
from evenhand.model.quantities import Resource
from tests.support.processes import EVENHAND, Process

ROUND = 5_000


async def sweep(stand: Stand, scheduler: Process, asks: int, resume: bool) -> tuple[float, float]:
    """The CPU time and the wall time, until the producer has each Allocation."""
    before, started = await cpu_seconds([scheduler]) + time.process_time(), time.perf_counter()
    async with Client(stand.url, timeout=PATIENCE_SECONDS) as client:
        for number in range(asks):
            ask = await client.ask("sweep", f"k{number}", {"vcore": 1}, resume=resume)
            await ask.allocated(PATIENCE_SECONDS)
    return await cpu_seconds([scheduler]) + time.process_time() - before, time.perf_counter() - started


async def decide_for_others(stand: Stand, decisions: int) -> None:
    """Each ask is adopted, and so gives an Allocation and a Release."""
    size, keys = Resource.parse({"vcore": 1}), [f"o{number}" for number in range(min(ROUND, decisions // 2))]
    once = encoded([*(Ask("other", key, size, node_id="n") for key in keys), *(Release("other", key) for key in keys)])
    async with Client(stand.url, timeout=PATIENCE_SECONDS) as client:
        for _ in range(decisions // (2 * len(keys))):
            await stand.send(once)
            [reply] = await client.send({"kind": "Query", "keys": []})
    assert reply.result and reply.result.sequence >= decisions


async def measure(server: str, asks: int, decisions: int) -> list[tuple[float, float]]:
    async with open_stand(server) as stand:
        scheduler = stand.spawn(*EVENHAND, "scheduler", "--metrics-port", "0")
        await said(scheduler, "leading as")
        node = RegisterNode("n", Resource.parse({"vcore": asks + ROUND}))
        applications = [SubmitApplication(name, "ada", "root.default") for name in ("sweep", "other")]
        await stand.send(encoded([node, *applications]))
        sending = await sweep(stand, scheduler, asks, resume=False)
        await decide_for_others(stand, decisions)
        return [sending, await sweep(stand, scheduler, asks, resume=True)]


def run(quick: bool) -> list[Result]:
    asks, decisions = (10, 1_000) if quick else (2_000, 1_000_000)
    with kafka() as server:
        (sent, sent_wall), (resumed, resumed_wall) = asyncio.run(measure(server, asks, decisions))
    name = f"CPU to resume {asks:,} asks among {decisions:,} decisions"
    detail = f"{resumed:.1f} s against {sent:.1f} s; by the clock {resumed_wall:.0f} s against {sent_wall:.0f} s"
    return [Result(name, resumed / sent, "times sending them", "at most 3", resumed <= 3 * sent, detail)]
