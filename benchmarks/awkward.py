"""Ordinary workloads that each have one trait which is hard on an index. At scale 10 each has about 10,000 asks."""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.lines import Json, application, ask, configure, nodes, queue

USUAL_SIZE = {"vcore": 2, "memory": "4Gi"}


def _short(rng: random.Random) -> float:
    return rng.randint(5000, 25_000) / 1000


def odd_size(rng: random.Random) -> Json:
    return {"vcore": f"{rng.randint(500, 4000)}m", "memory": f"{rng.randint(1000, 12_000)}Mi"}


def _backlog(scale: float, fields: Callable[[random.Random], Json], per_app: int = 50, **leaf: Any) -> Iterator[Json]:
    rng = random.Random(3)
    yield configure(*(queue(f"team{t}") | leaf for t in range(4)))
    for node in nodes(int(25 * scale), vcore=16, memory="64Gi"):
        yield node | {"attributes": {"host": node["nodeID"]}}
    for i in range(int(1000 * scale)):
        app = f"app-{i // per_app}"
        if i % per_app == 0:
            yield application(app, f"root.team{i // per_app % 4}")
        yield ask(app, f"ask-{i}", USUAL_SIZE, runFor=_short(rng)) | fields(rng)


def plain(scale: float) -> Iterator[Json]:
    """1,000 equal asks drain through 25 full nodes. The others are measured against this."""
    return _backlog(scale, lambda rng: {})


def sizes(scale: float) -> Iterator[Json]:
    """No two asks have the same size."""
    return _backlog(scale, lambda rng: {"resource": odd_size(rng)})


def priorities(scale: float) -> Iterator[Json]:
    """Four large applications, in which each ask has a priority of its own."""
    return _backlog(scale, lambda rng: {"priority": rng.randrange(10**6)}, int(250 * scale))


def fair(scale: float) -> Iterator[Json]:
    """Fair leaves, with eight large applications of odd sizes."""
    properties = {"application.sort.policy": "fair"}
    return _backlog(scale, lambda rng: {"resource": odd_size(rng)}, int(125 * scale), properties=properties)


def selectors(scale: float) -> Iterator[Json]:
    """Each ask names the three hosts that hold its data."""

    def hosts(rng: random.Random) -> Json:
        return {"nodeSelector": {"host": [f"node-{rng.randrange(int(25 * scale)):06}" for _ in range(3)]}}

    return _backlog(scale, hosts)


def users(scale: float) -> Iterator[Json]:
    """250 users, each with a queue and a maximum of their own."""
    rng = random.Random(4)
    yield configure(*(queue(f"user{u}", max={"vcore": 4}) for u in range(int(250 * scale))))
    yield from nodes(int(25 * scale), vcore=16, memory="64Gi")
    for u in range(int(250 * scale)):
        yield application(f"app-{u}", f"root.user{u}")
        yield from (ask(f"app-{u}", f"ask-{u}-{i}", {"vcore": 2}, runFor=_short(rng)) for i in range(4))


def reclaim(scale: float) -> Iterator[Json]:
    """Ten of 20 guaranteed queues fill 250 GPU nodes; then the other ten come back in one instant."""
    rng, count, half = random.Random(5), int(250 * scale), max(int(10 * scale), 1)
    yield configure(*(queue(f"team{t}", guaranteed={"gpu": count * 4 // half}) for t in range(2 * half)))
    yield from nodes(count, vcore=64, memory="512Gi", gpu=8)
    yield from (application(f"app-{t}", f"root.team{t}", completingTimeout=10**6) for t in range(2 * half))
    for i in range(4 * count):
        owner, gpus = i >= 3 * count, rng.choice([1, 1, 1, 2, 2, 4, 8])
        size = {"gpu": gpus, "vcore": gpus * rng.choice([4, 6, 8]), "memory": f"{gpus * rng.choice([16, 32, 64])}Gi"}
        app = f"app-{rng.randrange(half) + owner * half}"
        yield ask(app, f"ask-{i}", size, runFor=rng.randint(600, 3600), at=10 * owner)


def services(scale: float) -> Iterator[Json]:
    """Long-lived services of many sizes arrive one by one, in two queues that hover about their guarantees."""
    rng, count = random.Random(6), int(30 * scale)
    cores = [8, 12, 16, 48, 64, 96]
    shapes = [{"vcore": rng.choice(cores), "memory": f"{rng.randint(40, 700)}Gi"} for _ in range(120)]
    yield configure(queue("web", guaranteed={"vcore": count * 144}), queue("model", guaranteed={"vcore": count * 48}))
    yield from nodes(count, vcore=192, memory="1536Gi")
    for i in range(int(1000 * scale)):
        yield application(f"app-{i}", "root.web" if rng.random() < 0.7 else "root.model", at=round(i * 600 / scale, 3))
        yield ask(f"app-{i}", f"ask-{i}", rng.choice(shapes), runFor=round(rng.expovariate(1 / 75_000)) + 1)


def quotas(scale: float) -> Iterator[Json]:
    """While a dynamic queue has a backlog, 40 submissions at one instant each change its quota by a tag."""
    rng, count = random.Random(7), int(25 * scale)

    def tags(cores: int) -> Json:
        return {"namespace.resourcequota": json.dumps({"resources": {"vcore": {"value": cores * 1000}}})}

    yield configure(queue("spare"), placementrules=[{"name": "provided", "create": True}])
    yield from nodes(count, vcore=16, memory="64Gi")
    yield application("app", "root.team", tags=tags(8 * count))
    yield from (ask("app", f"ask-{i}", USUAL_SIZE, runFor=_short(rng)) for i in range(int(1000 * scale)))
    for i in range(40):
        yield application(f"late-{i}", "root.team", tags=tags(8 * count + 2 * i + 2), at=3)
        yield ask(f"late-{i}", f"late-{i}", USUAL_SIZE, runFor=5)


def task_groups(scale: float) -> Iterator[Json]:
    """One application has 100 task groups, each with five placeholders and the five asks that replace them."""
    count = int(100 * scale)
    yield configure(queue("team"))
    yield from nodes(count, vcore=16, memory="64Gi")
    yield application("app", "root.team", placeholderAsk={"vcore": 10 * count})
    for kind, fields in (("place", {"placeholder": True}), ("real", {"runFor": 10})):
        for i in range(5 * count):
            yield ask("app", f"{kind}-{i}", USUAL_SIZE, taskGroup=f"group-{i // 5}", **fields)


def reconfigured(scale: float) -> Iterator[Json]:
    """The backlog of `plain`, with two changes of configuration while most of it waits."""
    yield from plain(scale)
    for at in (3, 6):
        yield configure(*(queue(f"team{t}") for t in range(4)), queue(f"new{at}")) | {"at": at}


def gangs(scale: float) -> Iterator[Json]:
    """250 gangs with time limits, of 1 to 32 whole nodes, wait for 500 nodes. It needs Evenhand's rules."""
    rng, count = random.Random(8), int(500 * scale)
    yield configure(*(queue(f"team{t}", guaranteed={"gpu": count // 2}) for t in range(10)))
    yield from nodes(count, vcore=64, memory="512Gi", gpu=8)
    yield from (application(f"app-{t}", f"root.team{t}", completingTimeout=10**6) for t in range(10))
    for i in range(count // 2):
        size, seconds = {"vcore": 48, "memory": "384Gi", "gpu": 8}, rng.randint(600, 7200)
        width = min(rng.choice([1, 2, 4, 4, 8, 16, 32]), count)
        members = [{"allocationKey": f"gang-{i}-{rank}", "resource": size} for rank in range(width)]
        job = {"kind": "AskGang", "applicationID": f"app-{i % 10}", "gangKey": f"gang-{i}", "members": members}
        yield job | {"runFor": seconds, "timeLimit": seconds * rng.choice([2, 3, 5])}


AWKWARD = (sizes, priorities, fair, selectors, users, reclaim, services, quotas, task_groups, reconfigured)
