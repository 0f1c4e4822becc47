"""Workloads that mix the awkward traits at random, and the worst of them against `plain`.

python -m benchmarks.mixtures SEED [SCALE] > mixture.jsonl
"""

import json
import random
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.awkward import USUAL_SIZE, odd_size, plain
from benchmarks.lines import Json, application, ask, configure, nodes, queue
from benchmarks.result import Result
from benchmarks.simulating import cpu_seconds

# The first value of each is that of `plain`.
TRAITS: dict[str, list[Any]] = {
    "sizes": ["equal", "few", "distinct"],
    "priorities": ["equal", "by application", "by ask"],
    "selectors": ["none", "zone", "hosts"],
    "asks to an application": [50, 1, 1000],
    "leaves": [4, 40, 400],
    "application order": ["fifo", "fair"],
    "node order": ["fair", "binpacking"],
    "guarantees": ["none", "leaves", "parents"],
    "ceilings": ["none", "leaves", "parents", "users", "applications"],
    "arrival": ["at once", "steady", "by turns"],
    "seconds to run": [15, 15_000],
    "nodes": [25, 150],
    "nodes come and go": [False, True],
}


def traits_of(seed: int) -> dict[str, Any]:
    rng = random.Random(seed)
    return {name: rng.choice(values) for name, values in TRAITS.items()}


def _configuration(traits: dict[str, Any], cores: int) -> Json:
    """Four parents share the leaves."""
    count, ceilings = traits["leaves"], traits["ceilings"]
    leaf: Json = {"properties": {"application.sort.policy": traits["application order"]}}
    leaf_bounds, parent_bounds = {}, {}
    if traits["guarantees"] != "none":
        parent_bounds["guaranteed"] = {"vcore": f"{cores * 250}m"}
    if traits["guarantees"] == "leaves":
        leaf_bounds["guaranteed"] = {"vcore": f"{cores * 1000 // count}m"}
    if ceilings == "leaves":
        leaf_bounds["max"] = {"vcore": max(cores * 3 // (2 * count), 4)}
    elif ceilings == "parents":
        parent_bounds["max"] = {"vcore": cores * 3 // 10}
    elif ceilings == "users":
        leaf["limits"] = [{"users": ["*"], "maxresources": {"vcore": str(max(cores // (2 * count), 4))}}]
    elif ceilings == "applications":
        leaf["maxapplications"] = max(cores // (10 * count), 1)
    leaves = [queue(f"team{t}", **leaf_bounds) | leaf for t in range(count // 4)]
    return configure(*(queue(f"org{o}", *leaves, **parent_bounds) for o in range(4)), node_policy=traits["node order"])


def _machines(count: int) -> list[Json]:
    found = enumerate(nodes(count, vcore=16, memory="64Gi"))
    return [node | {"attributes": {"host": node["nodeID"], "zone": f"z{i % 4}"}} for i, node in found]


def _fields(rng: random.Random, traits: dict[str, Any], app: int, machines: list[Json]) -> Json:
    few = {"vcore": rng.choice([1, 2, 4]), "memory": rng.choice(["2Gi", "4Gi", "8Gi"])}
    hosts = [rng.choice(machines)["nodeID"] for _ in range(3)]
    return {
        "resource": {"equal": USUAL_SIZE, "few": few, "distinct": odd_size(rng)}[traits["sizes"]],
        "priority": {"equal": 0, "by application": app % 5, "by ask": rng.randrange(10**6)}[traits["priorities"]],
        "nodeSelector": {"none": {}, "zone": {"zone": [f"z{app % 4}"]}, "hosts": {"host": hosts}}[traits["selectors"]],
        "runFor": round(traits["seconds to run"] * rng.uniform(1 / 3, 5 / 3), 3),
    }


def mixture(seed: int, scale: float) -> Iterator[Json]:
    """1,000 asks. Those that arrive over time come a fifth faster than the nodes can run them."""
    rng, traits, count = random.Random(seed), traits_of(seed), int(1000 * scale)
    machines = _machines(max(int(traits["nodes"] * scale), 4))
    yield _configuration(traits, 16 * len(machines))
    yield from machines
    pause = 0 if traits["arrival"] == "at once" else traits["seconds to run"] / (1.2 * 8 * len(machines))
    for i in range(count):
        app, is_later = divmod(i, traits["asks to an application"])
        if not is_later:
            org = 4 * i // count if traits["arrival"] == "by turns" else rng.randrange(4)
            path = f"root.org{org}.team{rng.randrange(traits['leaves'] // 4)}"
            yield application(f"app-{app}", path, user=f"u{app % 7}", completingTimeout=10**6, at=round(i * pause, 3))
        yield ask(f"app-{app}", f"ask-{i}", {}, at=round(i * pause, 3)) | _fields(rng, traits, app, machines)
        if traits["nodes come and go"] and i % 50 == 49:
            machine = rng.choice(machines)
            yield {"kind": "RemoveNode", "nodeID": machine["nodeID"]}
            yield machine


def run(quick: bool, own_rules: bool) -> list[Result]:
    scale, seeds = (0.5, 4) if quick else (10, 40)
    usual = statistics.median(cpu_seconds(plain(scale), own_rules) for _ in range(3))
    ratios = sorted((cpu_seconds(mixture(seed, scale), own_rules) / usual, seed) for seed in range(seeds))
    results = [Result(f"the median of {seeds} mixtures", ratios[seeds // 2][0], "times plain", "", True)]
    for ratio, seed in ratios[:-4:-1]:
        odd = ", ".join(f"{name}: {value}" for name, value in traits_of(seed).items() if value != TRAITS[name][0])
        results.append(Result(f"mixture {seed}", ratio, "times plain", "", True, odd))
    return results


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not sys.argv[1].isdecimal():
        sys.exit("usage: python -m benchmarks.mixtures SEED [SCALE]")
    for line in mixture(int(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 1):
        print(json.dumps(line))
