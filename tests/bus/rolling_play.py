"""Plays a command file through a rolling restart: `python -m tests.bus.rolling_play FILE DIRECTORY`.

There are three brokers, a fetch quota, two schedulers, a feed, and a projector behind PgBouncer. It fails unless no
service exits, the messages break no invariant, the feed has each step once, and `verify` passes. The logs, the
decisions and the events stay in DIRECTORY.
"""

import asyncio
import json
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from evenhand.bus import open_bus
from evenhand.history.migrate import migrate
from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres
from evenhand.model.messages import Allocation, Decision, EventRecord, Release
from evenhand.model.topics import ALL_TOPICS, COMMAND_TOPICS, DECISIONS, EVENTS, REPLIES
from evenhand.wire import json as wire_json
from evenhand.wire import read_command
from tests.feed.support import steps
from tests.support.invariants import only, violations
from tests.support.kafka_admin import Admin
from tests.support.pgbouncer import pgbouncer
from tests.support.processes import EVENHAND, Process, evenhand
from tests.support.streams import published, stored
from tests.support.waiting import eventually

FETCH_BYTES_PER_SECOND = 200_000
PATIENCE = 600


async def restart_each(kafka, admin, log, play):
    names = [log.name(topic) for topic in ALL_TOPICS]

    async def in_step():
        topics = await admin.retry("describe the topics", lambda: admin.describe(names))
        return all(len(partition[4]) == 3 for partitions in topics.values() for partition in partitions)

    async def goes_on():
        before = await log.ends([DECISIONS])

        async def decided():
            assert play.poll() is None, f"The file ended before the restarts did. {play.output}"
            return await log.ends([DECISIONS]) != before

        await eventually(decided, PATIENCE)

    for broker in range(3):
        await goes_on()
        await asyncio.to_thread(kafka.stop, broker)
        await asyncio.to_thread(kafka.start, broker)
        await eventually(in_step, PATIENCE)
        print(f"Restarted broker {broker}.", flush=True)
    await admin.elect_preferred_leaders()
    await goes_on()


async def judge(url, log, env, home):
    async def quiet():
        return evenhand("status", env=env).returncode == 0

    await eventually(quiet, PATIENCE)
    sent = [read_command(record.value) for record in await stored(log, *COMMAND_TOPICS)]
    messages, fed = await published(log, DECISIONS, EVENTS, REPLIES), await steps(url)
    (home / "messages.jsonl").write_bytes(wire_json.encode_lines(only(Decision | EventRecord, messages)))
    assert not (faults := list(violations(sent, messages))), faults[:20]
    decided = Counter(("STARTED", one.allocation_id) for one in only(Allocation, messages))
    decided.update(
        ("ENDED" if one.phase == "DONE" else "STOP_REQUESTED", one.allocation_id) for one in only(Release, messages)
    )
    assert (
        Counter((one["step"], one["allocationID"]) for one in fed if one["step"] not in ("ASKED", "REQUEUED"))
        == decided
    )
    verified = evenhand("verify", env=env, timeout=PATIENCE)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    print(json.dumps(Counter(type(message).__name__ for message in messages)), verified.stdout)


async def main(file, home):
    with ExitStack() as stack:
        kafka = stack.enter_context(LocalKafka(home / "kafka", brokers=3, heap="384m"))
        postgres = stack.enter_context(LocalPostgres(home / "postgres"))
        env = {"EVENHAND_BUS": kafka.url, "EVENHAND_DB": stack.enter_context(pgbouncer(postgres.url))}
        own_url = f"{kafka.url}?client_id=judge&timeout=60"  # The quota is on the services' client id.
        admin = stack.enter_context(Admin(own_url))

        def start(name, *arguments):
            process = Process([*EVENHAND, *arguments], home / f"{name}.log", env)
            stack.callback(process.kill)
            return process

        migrate(env["EVENHAND_DB"])
        async with open_bus(own_url) as bus:
            log = bus.log("default")
            await log.prepare()
            await admin.limit("evenhand", consumer_byte_rate=FETCH_BYTES_PER_SECOND)
            services = [start(name, name.rstrip("12")) for name in ("scheduler1", "scheduler2", "projector", "feed")]
            began, play = time.monotonic(), start("play", "play", file)
            await restart_each(kafka, admin, log, play)
            assert await asyncio.to_thread(play.wait) == 0, play.output
            print(f"Played in {time.monotonic() - began:.0f} s.", flush=True)
            await judge(own_url, log, env | {"EVENHAND_BUS": own_url}, home)
        assert all(service.poll() is None and "Traceback" not in service.output for service in services)


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
