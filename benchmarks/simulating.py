"""Times `evenhand simulate` as a user runs it: reading the commands and printing every message count; start-up not."""

import gc
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from benchmarks.lines import Json, under_own_rules
from benchmarks.workloads import WORKLOADS
from evenhand.simulation import Simulation
from evenhand.wire import json as wire_json
from evenhand.wire.script import read_lines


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


def seconds(workload: str, scale: float, own_rules: bool) -> float:
    """The median of three runs."""
    lines = [under_own_rules(line) if own_rules else line for line in WORKLOADS[workload](scale)]
    return max(_seconds(lines) - _start_up(), 0.01)


def script(lines: Iterable[Json], own_rules: bool) -> io.BytesIO:
    return io.BytesIO(wire_json.encode_lines([under_own_rules(line) if own_rules else line for line in lines]))


def cpu_seconds(lines: Iterable[Json], own_rules: bool) -> float:
    """The same work in this process, once, and by the CPU's clock."""
    source = script(lines, own_rules)
    gc.collect()
    gc.disable()
    try:
        start = time.process_time()
        for outcome in Simulation(read_lines(source)):
            wire_json.encode_lines(outcome.messages)
        return time.process_time() - start
    finally:
        gc.enable()
