"""The scheduler as a process on Kafka, against YuniKorn in memory and against a bare relay.

Throughput is from the first command sent to the last Allocation decoded, with the commands encoded beforehand.
Latency is from the moment an ask is due to be sent until its Allocation is decoded.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

from benchmarks.lines import Json
from benchmarks.live.stand import Encoded, Stand, encoded, kafka, open_stand, receive, said, wait_for_messages
from benchmarks.result import Result
from benchmarks.workloads import flat
from benchmarks.yardstick import FLAT_ALLOCATIONS, yunikorn_rate
from evenhand.model.messages import Allocation
from evenhand.model.topics import DECISIONS, REPLIES, WORKLOAD
from evenhand.wire import avro
from evenhand.wire.json import parse_command

ASKS_A_SECOND = 500
WARM_UP_SECONDS = 1


def confirmed(lines: list[Json], command_id: str = "") -> Encoded:
    """The last line gets a Reply, which shows that all of them have been applied."""
    return encoded(map(parse_command, [*lines[:-1], lines[-1] | {"commandID": command_id or lines[-1]["kind"]}]))


async def send_confirmed(stand: Stand, commands: Encoded) -> None:
    async with await stand.follow(REPLIES) as replies:
        await stand.send(commands)
        await wait_for_messages(replies, 1)


async def throughput(stand: Stand, scale: float) -> float:
    first, *rest = flat(scale)
    configuration, commands, count = (
        confirmed([first]),
        encoded(map(parse_command, rest)),
        int(FLAT_ALLOCATIONS * scale),
    )
    async with await stand.follow(DECISIONS) as decisions:
        started = time.perf_counter()
        await send_confirmed(stand, configuration)
        await asyncio.gather(stand.send(commands), wait_for_messages(decisions, count))
        return count / (time.perf_counter() - started)


async def latency(stand: Stand, seconds: float) -> float:
    """The 99th percentile, in milliseconds."""
    lines = list(flat((WARM_UP_SECONDS + seconds) * ASKS_A_SECOND / FLAT_ALLOCATIONS))
    for kind in ("Configure", "RegisterNode", "SubmitApplication"):
        await send_confirmed(stand, confirmed([line for line in lines if line["kind"] == kind]))
    asks = {line["allocationKey"]: avro.encode(parse_command(line)) for line in lines if line["kind"] == "Ask"}
    started, waits = time.perf_counter(), []
    due = {key: started + number / ASKS_A_SECOND for number, key in enumerate(asks)}

    async def keep_asking() -> None:
        for key, value in asks.items():
            await asyncio.sleep(due[key] - time.perf_counter())
            group.create_task(stand.log.append(WORKLOAD, [value]))

    async with await stand.follow(DECISIONS) as decisions, asyncio.TaskGroup() as group:
        group.create_task(keep_asking())
        async for messages in receive(decisions, len(asks)):
            now = time.perf_counter()
            waits += [now - due[message.allocation_key] for message in messages if isinstance(message, Allocation)]
    return 1000 * statistics.quantiles(waits[WARM_UP_SECONDS * ASKS_A_SECOND :], n=100)[-1]


def compare(server: str, measure: Callable[[Stand], Awaitable[float]], rounds: int) -> tuple[float, float]:
    """The medians of the scheduler and of the relay, which take turns."""

    async def once(relay: bool) -> float:
        async with open_stand(server) as stand:
            process = stand.spawn(sys.executable, "-m", "benchmarks.live.relay") if relay else stand.scheduler()
            await said(process, "leading as")
            return await measure(stand)

    ours, relays = zip(*[(asyncio.run(once(False)), asyncio.run(once(True))) for _ in range(rounds)], strict=True)
    return statistics.median(ours), statistics.median(relays)


def run(quick: bool) -> list[Result]:
    scale, seconds, rounds = (0.5, 2, 1) if quick else (5, 30, 3)
    with kafka() as server:
        rate, relay_rate = compare(server, lambda stand: throughput(stand, scale), rounds)
        yunikorn = yunikorn_rate()
        wait, relay_wait = compare(server, lambda stand: latency(stand, seconds), rounds)
    rates = f"{rate:,.0f} allocations a second on flat at scale {scale}"
    waits = f"{wait:.1f} ms at {ASKS_A_SECOND} asks a second; the relay {relay_wait:.1f} ms"
    gain, share, delay = rate / yunikorn, 100 * rate / relay_rate, wait / relay_wait
    return [
        Result("end to end", gain, "times YuniKorn", "at least 1.5", gain >= 1.5, f"{rates}; YuniKorn {yunikorn:,.0f}"),
        Result("end to end", share, "% of a bare relay", "at least 25", share >= 25, f"the relay {relay_rate:,.0f}"),
        Result("ask to Allocation, 99th percentile", delay, "times the relay's", "at most 2", delay <= 2, waits),
    ]
