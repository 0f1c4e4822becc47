"""Runs for the tests of history: a short story, and random ones in which everything happens."""

import io
import json
import random

from evenhand.simulation import simulate
from evenhand.wire.script import read_lines


def queue(name, *children, **settings):
    return {"name": name, "queues": list(children), **settings}


def queues_yaml(*queues, **partition):
    root = queue("root", *queues, submitacl="*")
    return json.dumps({"partitions": [{"name": "default", "queues": [root], **partition}]})


def node(name, capacity, **fields):
    return {"kind": "RegisterNode", "nodeID": name, "capacity": capacity, **fields}


def app(name, path, user="ann", **fields):
    return {"kind": "SubmitApplication", "applicationID": name, "queue": path, "user": user, **fields}


def ask(application, key, resource, **fields):
    return {"kind": "Ask", "applicationID": application, "allocationKey": key, "resource": resource, **fields}


def release(application, key, **fields):
    return {"kind": "Release", "applicationID": application, "allocationKey": key, **fields}


def script(commands):
    return read_lines(io.BytesIO("\n".join(map(json.dumps, commands)).encode()))


def run(commands, config_text=None, **options):
    return list(simulate(script(commands), config_text, **options))


def labs(speech_max=None):
    speech = {"max": {"gpu": speech_max}} if speech_max else {"guaranteed": {"gpu": 2}}
    return queues_yaml(
        queue("labs", queue("speech", resources=speech), queue("vision", resources={"guaranteed": {"gpu": 2}}))
    )


# Speech borrows all four GPUs. Vision asks at 100 s, preempts `s4` at 130 s, and gets its room at 131 s.
STORY = [
    {"kind": "Configure", "config": labs(), "actor": "olga"},
    node("n1", {"gpu": 4}, attributes={"model": "a100"}),
    app("talk", "root.labs.speech", "sam", tags={"centre": "audio"}),
    *(ask("talk", f"s{number}", {"gpu": 1}, runFor=3600) for number in range(1, 5)),
    app("see", "root.labs.vision", "vera", at=100),
    ask("see", "v1", {"gpu": 1}, runFor=1800),
]


def _random_config(rng):
    def sizes(*choices):
        return {"vcore": rng.choice(choices)}

    quick = {"preemption.delay": "2s", "preemption.grace": "3s", "quota.preemption.delay": "2s"}
    limits = [
        {"users": ["ann"], "maxresources": sizes(4, 6), "maxapplications": 2},
        {"groups": ["staff"], "maxresources": sizes(6, 8)},
    ]
    queues = [
        queue(
            "org",
            queue("a", resources={"guaranteed": sizes(4, 6)}, limits=limits),
            queue("b", resources={"guaranteed": sizes(2, 4), "max": sizes(4, 16)}, maxapplications=2),
            properties=quick,
        ),
        queue("org-x", resources={"max": sizes(6, 16)}, properties=quick | {"preemption.overdue": "release"}),
        queue("made", parent=True),
        *[queue("spare")] * rng.randrange(2),
    ]
    rules = [{"name": "provided", "create": True}]
    return queues_yaml(*queues, placementrules=rules, preemption={"quotapreemptionenabled": True})


def random_commands(seed, count=300):
    """Names come from small pools, so they are used again, often within one batch. Many commands are rejected."""
    rng = random.Random(seed)
    paths = ["root.org.a", "root.org.a", "root.org.b", "root.org-x", "root.made.up", "root.spare", "root.org"]

    def name(prefix, pool):
        return f"{prefix}{rng.randrange(pool)}"

    def size():
        return {"vcore": rng.choice([1, 1, 2, 3])} | rng.choice([{}, {"memory": "1Gi"}])

    def some_ask(**fields):
        owner = name("app", 8)
        return ask(owner, name(f"{owner}-" if rng.random() < 0.9 else "shared", 5), size(), **fields)

    def gang():
        owner, style = name("gang", 3), rng.choice(["Soft", "Hard"])
        total = {"vcore": rng.choice([4, 4, 6])}
        yield app(owner, "root.org-x", placeholderAsk=total, placeholderTimeout=8, completingTimeout=2, gangStyle=style)
        for member in range(2):
            yield ask(owner, f"{owner}-p{member}", {"vcore": 2}, placeholder=True, taskGroup="g")
        yield ask(owner, f"{owner}-r", {"vcore": rng.choice([1, 3])}, taskGroup="g", runFor=rng.choice([1, 5]))

    def again():
        first = some_ask(runFor=9)
        return [release(first["applicationID"], first["allocationKey"]), first]

    def submission():
        user = rng.choice(["ann", "bob"])
        return app(name("app", 8), rng.choice(paths), user, groups=["staff"], completingTimeout=rng.choice([3, 30]))

    def removal():
        return {"kind": "RemoveApplication", "applicationID": name("app", 8), "graceful": rng.random() < 0.5}

    def some_node(**fields):
        return node(name("n", 4), {"vcore": 4, "memory": "8Gi"}, attributes={"zone": name("z", 2)}, **fields)

    def update():
        change = rng.choice([{"occupied": {"vcore": 1}}, {"schedulable": rng.random() < 0.7}, {"capacity": size()}])
        return {"kind": "UpdateNode", "nodeID": name("n", 4), **change}

    moves = {
        lambda: [some_ask(runFor=rng.randint(2, 40), priority=rng.randrange(2))]: 40,
        lambda: [some_ask(nodeID=name("n", 4), runFor=10)]: 6,
        lambda: [some_ask(requiredNode=name("n", 4), runFor=5)]: 2,
        lambda: [some_ask(nodeSelector={"zone": [name("z", 3)]}, runFor=5)]: 3,
        again: 6,
        gang: 4,
        lambda: [submission()]: 16,
        lambda: [removal(), submission()]: 3,
        lambda: [some_node()]: 8,
        lambda: [some_node(lease=10)]: 1,
        lambda: [update()]: 2,
        lambda: [{"kind": "RemoveNode", "nodeID": name("n", 4)}]: 1,
        lambda: [{"kind": "Configure", "config": _random_config(rng)}]: 2,
    }
    commands, at = [{"kind": "Configure", "config": _random_config(rng)}], 0
    for move in rng.choices(list(moves), list(moves.values()), k=count):
        at += rng.choice([0, 0, 0.25, 1.5])
        commands += [command | {"at": at, "actor": "tester"} for command in move()]
    return commands


def random_run(seed, count=300):
    """Owners confirm slowly in every other run, so that releases fall overdue."""
    return run(random_commands(seed, count), confirm_after=(1 + seed % 2 * 4) * 10**9)
