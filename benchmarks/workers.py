"""What an ask costs a gateway and its workers together, with few workers and with many.

The same asks arrive at the same pace, and go round the nodes. Each worker has a client and connections of its own. The
CPU time includes all that idle workers cause: their heartbeats, and their streams' signs of life.
"""

import asyncio
import re
import sys
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.live.stand import PATIENCE_SECONDS, Stand, encoded, kafka, open_stand, said, wait_for_messages
from benchmarks.result import Result
from evenhand.history.migrate import migrate
from evenhand.model.commands import Ask, SubmitApplication
from evenhand.model.quantities import Resource
from evenhand.model.topics import DECISIONS
from tests.support.processes import EVENHAND, Process
from tests.support.waiting import eventually

ASKS_A_SECOND = 50


async def cpu_seconds(processes: list[Process]) -> float:
    """Of processes that serve metrics."""
    total = 0.0
    async with httpx.AsyncClient(timeout=PATIENCE_SECONDS) as http:
        for process in processes:
            families = text_string_to_metric_families((await http.get(f"{await url_of(process)}/metrics")).text)
            total += next(family for family in families if family.name == "process_cpu_seconds").samples[0].value
    return total


async def url_of(process: Process) -> str:
    found = await eventually(lambda: re.search(r"Serving (?:.* )?on (http://\S+)", process.output), PATIENCE_SECONDS)
    return str(found[1])


async def cost(stand: Stand, workers: int, seconds: int) -> float:
    """In milliseconds for each ask."""
    db_url = f"sqlite:///{stand.home}/history.db"
    migrate(db_url)
    await said(stand.scheduler(), "leading as")
    gateway = stand.spawn(*EVENHAND, "gateway", "--db", db_url, "--port", "0")
    fleet = stand.spawn(sys.executable, "-m", "benchmarks.live.fleet", await url_of(gateway), str(workers))
    await url_of(fleet)
    await stand.send(encoded([SubmitApplication("a", "ada", "root.default")]))
    count, size = seconds * ASKS_A_SECOND, Resource.parse({"vcore": 1})
    async with await stand.follow(DECISIONS) as decisions:
        before, started = await cpu_seconds([gateway, fleet]), time.perf_counter()
        for number in range(count):
            await asyncio.sleep(started + number / ASKS_A_SECOND - time.perf_counter())
            await stand.send(encoded([Ask("a", f"k{number}", size, required_node=f"n{number % workers}")]))
        await wait_for_messages(decisions, 2 * count)  # Each Allocation, and the Release that its worker caused.
        return 1000 * (await cpu_seconds([gateway, fleet]) - before) / count


def run(quick: bool) -> list[Result]:
    few, many, seconds = (5, 20, 2) if quick else (50, 1_000, 30)

    async def once(server: str, workers: int) -> float:
        async with open_stand(server) as stand:
            return await cost(stand, workers, seconds)

    with kafka() as server:
        small, large = (asyncio.run(once(server, workers)) for workers in (few, many))
    name, detail = f"CPU for an ask with {many:,} workers", f"{large:.1f} ms against {small:.1f} ms"
    return [Result(name, large / small, f"times that with {few}", "at most 3", large <= 3 * small, detail)]
