"""How long a node waits for its Replies while a long configuration is applied, by a scheduler process on Kafka."""

import asyncio
import time

from benchmarks.end_to_end import confirmed, send_confirmed
from benchmarks.lines import Json, configure, nodes, queue
from benchmarks.live.stand import Stand, kafka, open_stand, receive, said
from benchmarks.result import Result
from benchmarks.stalls import SECONDS_MAX
from evenhand.model.messages import Reply
from evenhand.model.topics import REPLIES


def _configuration(count: int) -> Json:
    return configure(*(queue(f"user{u}", max={"vcore": 4}) for u in range(count)))


async def longest_wait(stand: Stand, configuration: Json, node_id: str) -> float:
    """The node sends a Heartbeat whenever its last is answered, until the configuration is."""
    commands = confirmed([configuration], f"change-{len(configuration['config'])}")
    heartbeat = confirmed([{"kind": "Heartbeat", "nodeID": node_id}])
    longest, configured = 0.0, False
    async with await stand.follow(REPLIES) as replies:
        await stand.send(commands)
        while not configured:
            sent, answered = time.perf_counter(), False
            await stand.send(heartbeat)
            while not answered:
                async for (reply,) in receive(replies, 1):
                    assert isinstance(reply, Reply)
                    if not reply.accepted:
                        raise RuntimeError(reply.reason)
                    answered = reply.command_id == "Heartbeat"
                    configured = configured or not answered
            longest = max(longest, time.perf_counter() - sent)
    return longest


async def measure(server: str, count: int) -> tuple[float, float]:
    """While all the queues are added, and then while one more is."""
    (node,) = nodes(1, vcore=16)
    async with open_stand(server) as stand:
        await said(stand.scheduler(), "leading as")
        await send_confirmed(stand, confirmed([node | {"lease": 600}]))
        adding = await longest_wait(stand, _configuration(count), node["nodeID"])
        return adding, await longest_wait(stand, _configuration(count + 1), node["nodeID"])


def run(quick: bool) -> list[Result]:
    results = []
    with kafka() as server:
        for count, judged in [(1_000, False)] if quick else [(2_500, True), (10_000, False)]:
            waits = asyncio.run(measure(server, count))
            for change, wait in zip((f"{count:,} new queues", f"a queue added to {count:,}"), waits, strict=True):
                target, holds = (f"about {SECONDS_MAX}", wait <= 2 * SECONDS_MAX) if judged else ("", True)
                results.append(Result(f"{change}, a Heartbeat's longest wait", wait, "s", target, holds))
    return results
