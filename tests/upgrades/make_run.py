"""Makes a stored run: `python -m tests.upgrades.make_run tests/upgrades/runs/VERSION`.

The real services play a story with every kind of fact on the embedded log. It is also restored from a backup,
pruned and backed up again, so that the run holds those formats too. A released run is never made again.
"""

import asyncio
import json
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from evenhand import projector
from evenhand.bus import open_bus
from evenhand.engine.state.snapshot import dump
from evenhand.history.migrate import migrate
from evenhand.journal import last_entry, take_snapshot
from evenhand.model.quantities import SECOND, Resource
from evenhand.model.topics import topic_of
from evenhand.scheduler import Scheduler, Settings
from evenhand.wire import avro
from tests.scheduler.world import app, ask, command, node, recovered, release
from tests.support.processes import evenhand
from tests.support.releases import COMMITS
from tests.support.waiting import eventually

SNAPSHOT = "snapshot"


def configure(capped_cores, *more, **properties):
    queues = [{"name": name, "resources": {"guaranteed": {"vcore": 4}}} for name in "ab"]
    queues += [{"name": name} for name in ("gang", "batch", *more)]
    queues.append({"name": "train", "resources": {"guaranteed": {"gpu": 4}}})
    queues.append({"name": "capped", "maxapplications": 1, "resources": {"max": {"vcore": capped_cores}}})
    root = {
        "name": "root",
        "submitacl": "*",
        "properties": {"preemption.delay": "10s", "preemption.grace": "60s", "quota.preemption.delay": "10s"}
        | properties,
        "limits": [{"groups": ["staff"], "maxresources": {"vcore": 1000}}],
        "queues": queues,
    }
    partition = {"name": "default", "preemption": {"quotapreemptionenabled": True}, "queues": [root]}
    return command("Configure", config=json.dumps({"partitions": [partition]}), actor="ada")


def placeholder(key, gang):
    return ask(key, gang, taskGroup="workers", placeholder=True)


def gpu_node(name, **fields):
    return command("RegisterNode", nodeID=name, capacity={"gpu": 4}, devices={"gpu": 4}, **fields)


def job(key, owner, gpus, **terms):
    return command("Ask", applicationID=owner, allocationKey=key, resource={"gpu": gpus}, **terms)


def gang(key, gpus, **terms):
    members = [{"allocationKey": f"{key}-{rank}", "resource": {"gpu": gpus}} for rank in range(2)]
    return command("AskGang", applicationID="batch", gangKey=key, members=members, **terms)


OWN_RULES = {"scheduling.rules": "evenhand", "fairshare.halflife": "7d", "node.quarantine": "1d", "timelimit.max": "1w"}

# A number is so many seconds that pass.
JOBS = [
    configure(2, **OWN_RULES),
    *(
        gpu_node(f"gpu-{number}", attributes={"rack": "r1", "evenhand.address": f"gpu-{number}.lan"})
        for number in (1, 2)
    ),
    *(app(name, completingTimeout=86_400, tags={"centre": name}) for name in ("batch", "train")),
    *(gang("pair", 1, sameAttribute="rack"), release("pair", "batch", exitCode=0)),
    gang("wide", 4, onePerNode=True, requeue=2, timeLimit=3600, after=["pair"], tags={"job": "wide"}),
    *(job("first", "train", 4), job("second", "train", 4, after=["first"], timeLimit=30), 11),
    *(release(f"wide-{rank}", "batch", terminationType="PREEMPTED_BY_SCHEDULER") for rank in range(2)),
    *(3, command("UpdateAsk", applicationID="batch", allocationKey="wide", held=True)),
    *(release("first", "train", exitCode=0), 31, release("second", "train", terminationType="TIMEOUT")),
    command("UpdateAsk", applicationID="batch", allocationKey="wide", held=False, priority=1),
    gpu_node("gpu-3", taints=["spot"]),
    *(
        step
        for key in ("bad-1", "bad-2", "bad-3")
        for step in (job(key, "batch", 1, tolerations=["spot"]), release(key, "batch", exitCode=1))
    ),
    *(release("wide-1", "batch", exitCode=0), gang("next", 4, timeLimit=600), 3),
    *(job("held", "batch", 1, held=True), job("last", "batch", 1, after=["next"])),
    command("DrainNode", nodeID="gpu-4", reason="not yet delivered"),
]
STORY = [
    configure(4, "old"),
    *(node("small", attributes={"pool": "shared"}), app("a", groups=["staff"]), app("b"), app("lost", "nowhere")),
    *(ask(key, vcore=4, nodeSelector={"pool": ["shared"]}) for key in "xy"),
    *(ask("owner", "b", 4, commandID="owner", tags={"job": "naïve"}), 11, 61),
    release("y", terminationType="PREEMPTED_BY_SCHEDULER"),
    *(node("big", vcore=64), command("UpdateNode", nodeID="big", occupied={"vcore": 0.5})),
    *(node("spare"), command("RemoveNode", nodeID="spare", message="retired")),
    *(app("c1", "capped"), ask("c-1", "c1", 2), ask("c-2", "c1", 2), ask("c-3", "c1", 2), ask("c-3", "c1", 3)),
    *(app("c2", "capped"), ask("c-4", "c2"), configure(2), 11),
    *(app("g1", "gang", placeholderAsk={"vcore": 2}), placeholder("p-1", "g1"), placeholder("p-2", "g1")),
    *(ask("real-1", "g1", taskGroup="workers"), release("p-1", "g1"), release("real-1", "g1", exitCode=0), 31),
    *(release("p-2", "g1"), command("RemoveApplication", applicationID="c2"), 3 * 86_400),
    *JOBS,
    *(
        app("g2", "gang", placeholderAsk={"vcore": 1}),
        placeholder("p-3", "g2"),
        ask("real-2", "g2", taskGroup="workers"),
    ),
    ask("again", "b", 4, requiredNode="small"),
    SNAPSHOT,
    *(
        app("leaving", "gang"),
        ask("z", "leaving"),
        command("RemoveApplication", applicationID="leaving", graceful=True),
    ),
    *(ask("refused", "nobody", commandID="refused"), ask("too-big", vcore=500)),
    *(command("DrainNode", nodeID=f"gpu-{number}", evictAfter=1, reason="firmware") for number in (1, 2)),
    2,
]


def described(value):
    """A state's records as JSON values, with each field under its name."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict | Resource):
        return {name: described(item) for name, item in value.items()}
    return [described(item) for item in value] if isinstance(value, list | tuple) else value


async def play(home):
    skipped = -4 * 86_400  # So that the story ends in the past.
    db_url, projected = f"sqlite:///{home}/history.db", {}
    migrate(db_url)
    async with open_bus(f"sqlite:///{home}/log.db") as bus, asyncio.TaskGroup() as group:
        settings = Settings(name="stored", wall_clock=lambda: time.time_ns() + skipped * SECOND)
        scheduler, log = Scheduler(bus, ["default"], settings), bus.log("default")
        status = scheduler.statuses["default"]
        services = [group.create_task(scheduler.run())]
        await eventually(lambda: status.batches)

        async def send(one):
            """With an ID every command makes an entry."""
            one = msgspec.structs.replace(one, command_id=one.command_id or f"command-{status.commands}")
            before = status.commands
            await log.append(topic_of(one), [avro.encode(one)])
            await eventually(lambda: status.commands > before)

        for step in STORY:
            if step is SNAPSHOT:
                await take_snapshot(log)
            elif isinstance(step, int):
                skipped += step
                for _ in range(2):  # The first wakes the scheduler, and by the second the timers have fired.
                    await send(command("SyncNode", nodeID="small"))
            else:
                await send(step)
        services[0].cancel()
        await asyncio.wait(services)
        last = await last_entry(log)
        services.append(group.create_task(projector.serve(bus, db_url, ["default"], projected)))
        await eventually(lambda: projected and projected["default"].entry == last.number)
        services[1].cancel()
        return (await recovered(log)).state


def archive(home, target):
    """The backup has a checkpoint, and a journal that was restored."""
    played, restored = (
        ["--bus", f"sqlite:///{home}/{prefix}log.db", "--db", f"sqlite:///{home}/{prefix}history.db"]
        for prefix in ("", "restored-")
    )
    for arguments in (
        ["backup", f"{home}/backup", *played],
        ["restore", f"{home}/backup", *restored],
        ["prune", "--before", "2d ago", "--keep", "tag:job", "--yes", *restored],
        ["backup", target, *restored],
    ):
        result = evenhand(*arguments)
        assert result.returncode == 0, result.stderr


def main(target):
    if target.name in COMMITS:
        sys.exit(f"{target.name} has been released, so its run stays as it is.")
    if (target / "state.json").exists():
        shutil.rmtree(target)
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as home:
        state = asyncio.run(play(home))
        for name in ("log.db", "history.db"):
            with closing(sqlite3.connect(Path(home, name))) as connection:
                connection.execute("VACUUM INTO ?", [str(target / name)])
        archive(home, target / "backup")  # Last, since a backup notes its host and path in the history.
    (target / "state.json").write_text(json.dumps(described(dump(state))) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
