"""From starting a scheduler to its first decision, with 100,000 live allocations: after a million finished asks, and
after none. Every command has a `commandID`, so that the bounded memories fill.
"""

import asyncio
import statistics
import time
from collections.abc import Iterator

from benchmarks.live.stand import Stand, encoded, kafka, open_stand, said, wait_for_messages
from benchmarks.result import Result
from evenhand.bus import Reader
from evenhand.journal import Replica
from evenhand.model.commands import Ask, Command, RegisterNode, Release, SubmitApplication, SyncNode
from evenhand.model.quantities import Resource
from evenhand.model.topics import DECISIONS
from evenhand.scheduler import Settings
from evenhand.scheduler.snapshotter import is_due

RATIO_MAX = 1.5
WAVE = 5_000
ASKS_PER_APPLICATION = 100
CORE = Resource.parse({"vcore": 1, "memory": "1Gi"})


def asks(first: int) -> Iterator[Command]:
    for number in range(first, first + WAVE):
        app = f"app-{number // ASKS_PER_APPLICATION}"
        if number % ASKS_PER_APPLICATION == 0:
            yield SubmitApplication(app, "ada", completing_timeout=1, command_id=app)
        yield Ask(app, f"ask-{number}", CORE, command_id=f"ask-{number}")


def releases(first: int) -> Iterator[Command]:
    for number in range(first, first + WAVE):
        yield Release(f"app-{number // ASKS_PER_APPLICATION}", f"ask-{number}", command_id=f"end-{number}")


async def play(stand: Stand, decisions: Reader, numbers: range, finish: bool) -> None:
    for first in numbers[::WAVE]:
        for commands in (asks, releases) if finish else (asks,):
            await stand.send(encoded(commands(first)))
            await wait_for_messages(decisions, WAVE)


async def await_snapshot(stand: Stand) -> int:
    """Until the leader has no snapshot left to take. Returns the facts that a restart must still fold."""
    while True:
        async with await Replica.open(stand.log) as replica:
            await replica.catch_up()
        if not is_due(replica.folded, replica.state, Settings().snapshot_facts_min):
            return replica.folded
        await asyncio.sleep(5)


async def restart(stand: Stand, decisions: Reader) -> float:
    stand.processes[-1].stop()
    await stand.send(encoded([SyncNode("none")]))
    started = time.perf_counter()
    stand.scheduler()
    await wait_for_messages(decisions, 1)
    return time.perf_counter() - started


async def measure(server: str, live: int, finished: int) -> Result:
    async with open_stand(server) as stand, await stand.follow(DECISIONS) as decisions:
        await said(stand.scheduler(), "leading as")
        machine = Resource.parse({"vcore": 64, "memory": "64Gi"})
        await stand.send(encoded(RegisterNode(f"node-{number}", machine) for number in range((live + WAVE) // 50)))
        await play(stand, decisions, range(live), finish=False)
        await await_snapshot(stand)
        before = statistics.median([await restart(stand, decisions) for _ in range(3)])
        await play(stand, decisions, range(live, live + finished), finish=True)
        at_once = await restart(stand, decisions)
        tail = await await_snapshot(stand)
        after = statistics.median([await restart(stand, decisions) for _ in range(3)])
    detail = (
        f"{live:,} live: {before:.2f} s after none, {after:.2f} s after {finished:,} finished asks ({tail:,} facts "
        f"past the snapshot); {at_once:.2f} s straight after sending them flat out, with the snapshots behind"
    )
    return Result(
        "restart after finished asks",
        after / before,
        "times",
        f"at most {RATIO_MAX}",
        after <= RATIO_MAX * before,
        detail,
    )


def run(quick: bool) -> list[Result]:
    with kafka() as server:
        return [asyncio.run(measure(server, *((20_000, 50_000) if quick else (100_000, 1_000_000))))]
