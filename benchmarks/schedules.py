"""Scores schedules on logs of multi-node jobs, as ratios to a textbook scheduler's. Lower is better.

FOLDER holds `clusters.csv` (name, nodes, per_node, resource) and for each name a file NAME.csv of jobs (job, submit,
run, requested, nodes, per_node, user, team). Each has a header line. Times are seconds, and `requested` is 0 for no
limit.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.baselines import Job, Trace, easy, guarantees, reclaiming
from benchmarks.lines import Json
from benchmarks.simulating import script
from evenhand.model import facts
from evenhand.model.quantities import SECOND
from evenhand.simulation import Simulation
from evenhand.wire.script import read_lines

TARGETS = {
    "one-queue": {"mean wait": 1.05, "slowdown": 1.0, "longest wait": 1.2},
    "teams": {"mean wait": 1.6, "longest wait": 1.2, "lost": 1.3},
}


def load(folder: Path) -> Iterator[Trace]:
    """A log without teams gets four made-up ones, and no job outruns its limit."""
    for name, nodes, per_node, resource in _rows(folder / "clusters.csv"):
        jobs = [Job(*map(int, row[:6]), *row[6:]) for row in _rows(folder / f"{name}.csv")]
        jobs = [job._replace(team=job.team or f"t{int(job.user or job.job) % 4}") for job in jobs]
        jobs = [job._replace(requested=job.requested and max(job.requested, job.run)) for job in jobs]
        yield Trace(name, int(nodes), int(per_node), resource, jobs)


def _rows(path: Path) -> list[list[str]]:
    return list(csv.reader(path.read_text().splitlines()))[1:]


def commands(trace: Trace, teams: bool) -> Iterator[Json]:
    queues = [
        {"name": team, "resources": {"guaranteed": {trace.resource: amount} if amount else {}}}
        for team, amount in (guarantees(trace) if teams else {"all": 0}).items()
    ]
    root = {"name": "root", "submitacl": "*", "properties": {"scheduling.rules": "evenhand"}, "queues": queues}
    yield {"kind": "Configure", "config": json.dumps({"partitions": [{"queues": [root]}]})}
    for node in range(trace.nodes):
        yield {"kind": "RegisterNode", "nodeID": f"node-{node:04}", "capacity": {trace.resource: trace.per_node}}
    for job in trace.jobs:
        app, queue = {"applicationID": f"job-{job.job}"}, f"root.{job.team if teams else 'all'}"
        yield {"kind": "SubmitApplication", "at": job.submit, **app, "queue": queue, "user": f"u{job.user}"}
        size = {trace.resource: job.per_node}
        members = [{"allocationKey": f"{job.job}-{rank}", "resource": size} for rank in range(job.nodes)]
        terms = {**app, "runFor": job.run, "requeue": 1000, "timeLimit": job.requested or None}
        gang = {"kind": "AskGang", "gangKey": str(job.job), "members": members}
        yield ({"kind": "Ask", **members[0]} if job.nodes == 1 else gang) | terms


def evenhand(trace: Trace, teams: bool) -> tuple[dict[int, float], float]:
    """The last start of each job, and the resource-seconds lost to preemption."""
    simulation = Simulation(read_lines(script(commands(trace, teams), own_rules=False)), confirm_after=0)
    jobs, starts, lost = {job.job: job for job in trace.jobs}, dict[int, float](), 0.0
    for outcome in simulation:
        for fact in outcome.facts:
            if isinstance(fact, facts.Allocated | facts.ReleaseRequested):
                job = jobs[int(fact.allocation_key.partition("-")[0])]
                if isinstance(fact, facts.Allocated):
                    starts[job.job] = outcome.time / SECOND
                elif fact.preemption:
                    lost += (outcome.time / SECOND - starts[job.job]) * job.per_node
    if len(starts) < len(jobs) or simulation.engine.state.asks:
        sys.exit(f"{trace.name}: some jobs never finished, so the waits mean nothing")
    return starts, lost


def measure(trace: Trace, starts: dict[int, float], lost: float) -> dict[str, float]:
    """Hours, but for the bounded slowdown."""
    waits = {job: starts[job.job] - job.submit for job in trace.jobs}
    return {
        "mean wait": fmean(waits.values()) / 3600,
        "slowdown": fmean(max(1, (wait + job.run) / max(job.run, 10)) for job, wait in waits.items()),
        "longest wait": max(waits.values()) / 3600,
        "lost": lost / 3600,
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.schedules", description=__doc__)
    parser.add_argument("test", choices=TARGETS)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    targets, teams = TARGETS[arguments.test], arguments.test == "teams"
    ratios: dict[str, list[float]] = {name: [] for name in targets}
    for trace in load(arguments.folder):
        ours = measure(trace, *evenhand(trace, teams))
        theirs = measure(trace, *(reclaiming(trace) if teams else (easy(trace), 0)))
        print(f"{trace.name}:", ", ".join(f"{name} {ours[name]:.2f} against {theirs[name]:.2f}" for name in targets))
        for name in targets:
            ratios[name].append(max(ours[name], 0.01) / max(theirs[name], 0.01))
    means = {name: geometric_mean(values) for name, values in ratios.items()}
    print(", ".join(f"{name} {mean:.2f} times (at most {targets[name]})" for name, mean in means.items()))
    return any(means[name] > targets[name] for name in targets)


if __name__ == "__main__":
    sys.exit(main())
