"""Many faults at random: `python -m tests.faults --count 200 --seed 1`.

The seed chooses the faults and the load, but not the timing of real processes.
"""

import argparse
import asyncio
import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres
from evenhand.model.messages import Allocation, EventRecord, Release, Reply
from tests.faults.rig import QUICK_FAILOVER, under_load
from tests.support.invariants import only

# Restarting brokers takes the longest, so it is drawn the least.
WEIGHTS = {
    ("kafka", "kill_leader"): 22,
    ("kafka", "pause_leader"): 20,
    ("kafka", "kill_projector"): 12,
    ("kafka", "two_projectors"): 9,
    ("kafka", "restart_postgres"): 9,
    ("kafka", "lose_broker"): 5,
    ("kafka", "restart_kafka"): 3,
    ("sqlite", "kill_leader"): 7,
    ("sqlite", "kill_projector"): 3,
    ("sqlite", "two_projectors"): 3,
    ("sqlite", "fill_disk"): 7,
}


async def inflict(faults, seed, directory, bus_url, db_url, **servers):
    async with under_load(directory, bus_url, db_url, seed, **servers) as rig:
        for number, fault in enumerate(faults, 1):
            print(f"{directory.name} {number}/{len(faults)} {fault}", end=" ", flush=True)
            started = time.monotonic()
            await getattr(rig, fault)()
            print(f"{time.monotonic() - started:.1f} s", flush=True)
    preemptions = sum(
        bool(release.preemptor) and release.phase == "REQUESTED" for release in only(Release, rig.messages)
    )
    counts = [f"{len(only(kind, rig.messages)):,} {kind.__name__}" for kind in (Reply, Allocation, EventRecord)]
    print(f"{directory.name}: no violation in {', '.join(counts)} messages and {preemptions:,} preemptions")
    print(", ".join(f"{count} {fault}" for fault, count in Counter(faults).most_common()), flush=True)


def on_sqlite(faults, seed, directory):
    asyncio.run(inflict(faults, seed, directory, f"sqlite:///{directory}/log.db", f"sqlite:///{directory}/history.db"))


def on_kafka(faults, seed, directory):
    with LocalKafka(directory / "brokers", brokers=3) as kafka, LocalPostgres(directory / "postgres") as postgres:
        bus_url = f"{kafka.url}?{QUICK_FAILOVER}"
        asyncio.run(inflict(faults, seed, directory, bus_url, postgres.url, kafka=kafka, postgres=postgres))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="how many faults")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    drawn = random.Random(arguments.seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=arguments.count)
    home = Path(tempfile.mkdtemp(prefix="evenhand-faults-"))
    print(f"Seed {arguments.seed}. If the run fails, its logs and data stay in {home}.", flush=True)
    for log, run in (("sqlite", on_sqlite), ("kafka", on_kafka)):
        (home / log).mkdir()
        run([fault for where, fault in drawn if where == log], arguments.seed, home / log)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
