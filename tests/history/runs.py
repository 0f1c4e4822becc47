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


def random_job_commands(seed, rules="evenhand", count=120):
    """Gangs, terms, updates and maintenance. Under YuniKorn's rules the gangs are rejected."""
    rng = random.Random(seed)
    options = {"fairshare.halflife": "1m", "preemption.withinqueue": "lowerpriority", "scheduling.rules": "evenhand"}
    properties = {"preemption.delay": "3s", "node.quarantine": "20s"} | (options if rules == "evenhand" else {})
    teams = [queue(name, resources={"guaranteed": {"gpu": 6}}) for name in "ab"]
    root = queue("root", *teams, queue("c", resources={"max": {"gpu": 6}}), submitacl="*", properties=properties)
    jobs = []

    def machine(number):
        more = {"taints": ["spot"] * (number == 3), "attributes": {"rack": f"r{number % 2}"}}
        return node(f"n{number}", {"gpu": 4, "vcore": 8}, devices={"gpu": 4}, **more)

    def job():
        owner, key = rng.choice("abc"), f"job{len(jobs)}"
        earlier = [other for its, other in jobs[-8:] if its == owner]
        jobs.append((owner, key))
        terms = {"runFor": rng.randint(3, 40), "priority": rng.randrange(2), "requeue": rng.randrange(3)}
        terms |= rng.choice([{}, {"timeLimit": 20}, {"timeLimit": 45}, {"timeLimit": 45}])
        terms |= rng.choice(
            [{}] * 4 + [{"after": earlier[-1:]}, {"after": earlier[-2:]}, {"held": True}, {"tolerations": ["spot"]}]
        )
        return owner, key, terms

    def single():
        owner, key, terms = job()
        return [ask(owner, key, {"gpu": rng.choice([1, 1, 2, 4]), "vcore": 1}, **terms)]

    def gang():
        owner, key, terms = job()
        members = [{"allocationKey": f"{key}-{rank}", "resource": {"gpu": 2}} for rank in range(rng.choice([2, 3]))]
        shape = rng.choice([{}, {"onePerNode": True}, {"sameAttribute": "rack"}])
        return [{"kind": "AskGang", "applicationID": owner, "gangKey": key, "members": members, **shape, **terms}]

    def update():
        owner, key = rng.choice(jobs[-12:])
        change = rng.choice([{"priority": 2}, {"held": False}, {"held": False}, {"held": True}, {"timeLimit": 30}])
        return [{"kind": "UpdateAsk", "applicationID": owner, "allocationKey": key, **change}]

    def member_ends():
        owner, key = rng.choice(jobs[-12:])
        return [release(owner, f"{key}-1", exitCode=rng.choice([0, 0, 1]))]

    def failures():
        adopted = [ask("a", f"bad{len(jobs)}-{number}", {"vcore": 1}, nodeID="n0") for number in range(3)]
        return [*adopted, *(release("a", each["allocationKey"], exitCode=1) for each in adopted)]

    def drain():
        how = rng.choice([{"drained": False}, {"drained": False}, {"evictAfter": 5, "reason": "firmware"}])
        return [{"kind": "DrainNode", "nodeID": f"n{rng.randrange(1, 3)}", **how}]

    def reboot():
        number = rng.randrange(4)
        return [{"kind": "RemoveNode", "nodeID": f"n{number}"}, machine(number)]

    moves = {single: 40, gang: 20, update: 14, member_ends: 8, failures: 2, drain: 8, reboot: 3}
    commands = [{"kind": "Configure", "config": json.dumps({"partitions": [{"name": "default", "queues": [root]}]})}]
    commands += [
        *map(machine, range(4)),
        *(app(name, f"root.{name}", f"user-{name}", completingTimeout=900) for name in "abc"),
    ]
    at = 0
    for move in [single, *rng.choices(list(moves), list(moves.values()), k=count)]:
        at += rng.choice([0, 1, 2, 4])
        commands += [command | {"at": at, "actor": "tester"} for command in move()]
    return commands


def random_jobs(seed, rules="evenhand"):
    return run(random_job_commands(seed, rules), until=500 * 10**9)
