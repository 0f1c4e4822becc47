"""Workloads, as the lines of a command file. The same arguments give the same lines.

python -m benchmarks.workloads NAME [SCALE] [--own-rules] > NAME.jsonl
"""

import argparse
import json
import random
from collections.abc import Iterator

from benchmarks.awkward import AWKWARD, gangs, plain
from benchmarks.lines import Json, application, ask, configure, nodes, queue, under_own_rules


def flat(scale: float) -> Iterator[Json]:
    """The shape of YuniKorn's own benchmark: 10,000 equal asks from two applications onto 5,000 nodes."""
    yield configure(*(queue(name, guaranteed={"vcore": 10_000}) for name in "ab"))
    yield from nodes(int(5000 * scale), vcore=3, memory="3Gi")
    for name in "ab":
        yield application(name, f"root.{name}")
        yield from (ask(name, f"{name}-{i}", {"vcore": 1, "memory": "1Gi"}) for i in range(int(5000 * scale)))


def tenants(scale: float) -> Iterator[Json]:
    """20,000 asks of 24 sizes from 2,000 applications in 200 leaf queues, onto 2,000 nodes."""
    rng = random.Random(1)

    def teams() -> Iterator[Json]:
        return (queue(f"team{t}", guaranteed={"vcore": int(rng.choice([200, 400, 800]) * scale)}) for t in range(10))

    yield configure(*(queue(f"org{o}", *teams(), max={"vcore": int(12_000 * scale)}) for o in range(20)))
    yield from nodes(int(2000 * scale), vcore=64, memory="512Gi")
    for a in range(int(2000 * scale)):
        yield application(f"app-{a}", f"root.org{rng.randrange(20)}.team{rng.randrange(10)}")
        cores = rng.choice([1, 2, 3, 4, 6, 8])
        size = {"vcore": cores, "memory": f"{cores * rng.choice([1, 2, 4, 8])}Gi"}
        yield from (ask(f"app-{a}", f"app-{a}-{i}", size, priority=a % 3) for i in range(10))


def churn(scale: float) -> Iterator[Json]:
    """A backlog of 20,000 asks that run 5 to 25 s each drains through 250 full nodes."""
    rng = random.Random(2)
    yield configure(*(queue(f"team{t}") for t in range(20)))
    yield from nodes(int(250 * scale), vcore=16, memory="64Gi")
    for a in range(int(400 * scale)):
        yield application(f"app-{a}", f"root.team{a % 20}")
        size = {"vcore": rng.choice([1, 2, 4]), "memory": rng.choice(["2Gi", "4Gi", "8Gi"])}
        yield from (ask(f"app-{a}", f"app-{a}-{i}", size, runFor=rng.randint(5, 25)) for i in range(50))


def storm(scale: float) -> Iterator[Json]:
    """4,000 allocations fill 500 nodes; then a queue under its guarantee takes back 400 of them."""
    count = int(500 * scale)
    yield configure(queue("borrower", guaranteed={"vcore": count * 8}), queue("owner", guaranteed={"vcore": count * 8}))
    yield from nodes(count, vcore=32, memory="128Gi")
    for name, at, apps in (("borrower", 0, int(200 * scale)), ("owner", 10, int(20 * scale))):
        for a in range(apps):
            yield application(f"{name}-{a}", f"root.{name}", at=at)
            yield from (ask(f"{name}-{a}", f"{name}-{a}-{i}", {"vcore": 4, "memory": "16Gi"}) for i in range(20))


def mixed(scale: float) -> Iterator[Json]:
    """8,000 GPU tasks of hundreds of shapes arrive one by one from 12 teams, in bursts that overload 200 nodes."""
    rng = random.Random(3)
    count, models = int(200 * scale), ["a10", "t4", "v100", "a100"]
    teams = (queue(f"team{t}", guaranteed={"gpu-milli": count * 300}) for t in range(4))
    yield configure(*(queue(f"org{o}", *team) for o, team in enumerate([list(teams)] * 3)), node_policy="binpacking")
    for i in range(count):
        gpus = (2, 4, 8)[i % 3]
        capacity = {"vcore": 16 * gpus, "memory": f"{96 * gpus}Gi", "gpu-milli": gpus * 1000}
        attributes = {"model": models[i % 4]}
        yield {"kind": "RegisterNode", "nodeID": f"node-{i:06}", "capacity": capacity, "attributes": attributes}
    at = 0.0
    for a in range(int(1600 * scale)):
        busy = int(at // 900)  # Now one team, now another, sends a third of the work.
        team = busy % 12 if rng.random() < 0.33 else rng.randrange(12)
        yield application(f"app-{a}", f"root.org{team // 4}.team{team % 4}", at=round(at, 3))
        gpu = rng.choice([250, 500, 1000, 1000, 1000, 2000, 4000])
        size = {"vcore": rng.choice([2, 4, 6, 8, 12]), "memory": f"{rng.choice([8, 16, 30, 48])}Gi", "gpu-milli": gpu}
        selector = {"model": sorted(rng.sample(models, 2))} if rng.random() < 0.3 else {}
        for i in range(5):
            at += rng.expovariate(1.3 * scale)
            seconds = round(min(rng.lognormvariate(6, 1), 7200), 3)
            yield ask(f"app-{a}", f"app-{a}-{i}", size, runFor=seconds, nodeSelector=selector, at=round(at, 3))


def hasten(command: Json, speed: float) -> Json:
    """Divide a command's times, and the 30 s preemption delay, so that a live run is short."""
    if command["kind"] == "Configure":
        config = json.loads(command["config"])
        config["partitions"][0]["queues"][0]["properties"] = {"preemption.delay": f"{max(1, round(30_000 / speed))}ms"}
        return {**command, "config": json.dumps(config)}
    return {field: value / speed if field in ("at", "runFor") else value for field, value in command.items()}


WORKLOADS = {workload.__name__: workload for workload in (flat, tenants, churn, storm, mixed, plain, *AWKWARD, gangs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description="Write a command file.")
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("scale", nargs="?", type=float, default=1)
    parser.add_argument("--own-rules", action="store_true", help="set `scheduling.rules: evenhand`")
    arguments = parser.parse_args()
    for line in WORKLOADS[arguments.name](arguments.scale):
        print(json.dumps(under_own_rules(line) if arguments.own_rules else line))
