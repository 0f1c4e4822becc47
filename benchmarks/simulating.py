"""Times `evenhand simulate` as a user runs it: reading the commands and printing every message count; start-up not."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.workloads import WORKLOADS, Json


def _seconds(lines: list[Json]) -> float:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "commands.jsonl"), Path(folder, "messages.jsonl")
        source.write_text("".join(json.dumps(line) + "\n" for line in lines))
        for _ in range(3):
            with output.open("wb") as file:
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", "evenhand", "simulate", source, "--json"], stdout=file, check=True
                )
                times.append(time.perf_counter() - start)
        allocated, asked = output.read_bytes().count(b'"Allocation"'), sum(line["kind"] == "Ask" for line in lines)
    if allocated != asked:
        raise RuntimeError(f"{allocated} allocations for {asked} asks")
    return statistics.median(times)


@cache
def _start_up() -> float:
    return _seconds([{"kind": "RegisterNode", "nodeID": "n", "capacity": {"vcore": 1}}])


def seconds(workload: str, scale: float) -> float:
    """The median of three runs."""
    return max(_seconds(list(WORKLOADS[workload](scale))) - _start_up(), 0.01)
