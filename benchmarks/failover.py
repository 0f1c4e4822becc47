"""From a signal to the leader until the standby's first decision can be read, on Kafka with the default session."""

import asyncio
import signal
import statistics
import time
from itertools import count

from benchmarks.live.stand import PATIENCE_SECONDS, Stand, encoded, kafka, open_stand, said
from benchmarks.result import Result
from evenhand.bus import KafkaSettings
from evenhand.journal import JournalReader
from evenhand.model.commands import Ask, RegisterNode, SubmitApplication
from evenhand.model.facts import Allocated
from evenhand.model.quantities import Resource

SESSION_SECONDS = KafkaSettings(servers=()).session_timeout
SECONDS_MAX = {signal.SIGKILL: SESSION_SECONDS + 2, signal.SIGTERM: 1.2}


async def keep_asking(stand: Stand) -> None:
    await stand.send(encoded([RegisterNode("node", Resource.parse({"vcore": 10**6})), SubmitApplication("app", "ada")]))
    for number in count():
        await stand.send(encoded([Ask("app", f"ask-{number}", Resource.parse({"vcore": 1}))]))
        await asyncio.sleep(0.02)


async def decision_by(pid: int, journal: JournalReader) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            for entry, _ in await journal.read(1):
                if f":{pid}/" in entry.leader and any(isinstance(fact, Allocated) for fact in entry.facts):
                    return


async def measure(server: str, how: signal.Signals, rounds: int) -> list[float]:
    times = []
    async with open_stand(server) as stand, await JournalReader.open(stand.log) as journal:
        leader, asking = stand.scheduler(), asyncio.create_task(keep_asking(stand))
        await decision_by(leader.pid, journal)
        for _ in range(rounds):
            await said(standby := stand.scheduler(), "standing by")
            await asyncio.sleep(2)  # Nothing shows when it has joined the group.
            started = time.perf_counter()
            leader.send_signal(how)
            await decision_by(standby.pid, journal)
            times.append(time.perf_counter() - started)
            leader = standby
        asking.cancel()
    return times


def run(quick: bool) -> list[Result]:
    results = []
    with kafka() as server:
        for how, most in SECONDS_MAX.items():
            times = asyncio.run(measure(server, how, 1 if quick else 5))
            detail = f"the slowest of {len(times)} at 50 asks a second; median {statistics.median(times):.2f} s"
            results.append(
                Result(f"failover after {how.name}", max(times), "s", f"at most {most:g}", max(times) <= most, detail)
            )
    return results
