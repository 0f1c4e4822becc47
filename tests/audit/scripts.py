"""Command files for the audit's tests, as lists of JSON objects."""

import io
import json
import random

from evenhand.wire.script import read_lines

OWN = {"scheduling.rules": "evenhand"}


def queue(name, *children, guaranteed=None, max=None, **settings):
    """Amounts are cores, unless they are given by type."""
    bounds = {"guaranteed": guaranteed, "max": max}
    resources = {bound: amounts(most) for bound, most in bounds.items() if most is not None}
    return {"name": name, "queues": children, **({"resources": resources} if resources else {}), **settings}


def amounts(given):
    return given if isinstance(given, dict) else {"vcore": given}


def configure(*queues, at=None, actor=None, properties=None, **settings):
    """`History.play` names the partition."""
    root = queue("root", *queues, submitacl="*", properties=dict(properties or {}))
    return _command("Configure", config={"queues": [root], **settings}, at=at, actor=actor)


def node(name, capacity, **more):
    return _command("RegisterNode", nodeID=name, capacity=amounts(capacity), **more)


def update(name, **more):
    return _command("UpdateNode", nodeID=name, **more)


def app(name, path="default", user="alice", **more):
    return _command("SubmitApplication", applicationID=name, queue=f"root.{path}", user=user, **more)


def ask(application, key, size, **more):
    return _command("Ask", applicationID=application, allocationKey=key, resource=amounts(size), **more)


def gang(application, key, *sizes, **more):
    members = [{"allocationKey": f"{key}-{rank}", "resource": amounts(size)} for rank, size in enumerate(sizes)]
    return _command("AskGang", applicationID=application, gangKey=key, members=members, **more)


def change(application, key, **more):
    return _command("UpdateAsk", applicationID=application, allocationKey=key, **more)


def drain(name, **more):
    return _command("DrainNode", nodeID=name, **more)


def release(application, key, **more):
    return _command("Release", applicationID=application, allocationKey=key, **more)


def remove_app(name, **more):
    return _command("RemoveApplication", applicationID=name, **more)


def remove_node(name, **more):
    return _command("RemoveNode", nodeID=name, **more)


def _command(kind, **fields):
    return {"kind": kind, **{name: value for name, value in fields.items() if value is not None}}


def lines(commands, partition):
    def named(command):
        if command["kind"] != "Configure":
            return command
        return command | {"config": json.dumps({"partitions": [{"name": partition, **command["config"]}]})}

    return read_lines(io.BytesIO("\n".join(json.dumps(named(command)) for command in commands).encode()))


def takeover(*, victim=None, owner=None, asking=None, **settings):
    """`borrower` fills the node n1, and at 10 s `owner` wants half of it. Each argument changes one part."""
    queues = (queue("a", **{"guaranteed": 2} | (owner or {})), queue("b", **{"guaranteed": 1} | (victim or {})))
    return [
        configure(*queues, **settings),
        node("n1", 4),
        app("borrower", "b", "bob"),
        ask("borrower", "old", 2),
        ask("borrower", "new", 2),
        app("owner", "a", at=10),
        ask("owner", "k", 2, **asking or {}),
    ]


def busy_cluster(seed, applications=80):
    """A crowded cluster with preemptions, gangs, limits, resizes, reused names, lost nodes and changes of settings."""
    rng = random.Random(seed)

    def configuration(at):
        limits = [{"users": ["*"], "maxresources": {"vcore": rng.choice([12, 20])}, "maxapplications": 3}]
        teams = queue("ml", guaranteed=rng.choice([6, 10])), queue("etl", guaranteed=4, max=16, limits=limits)
        return configure(
            queue("org", *teams, queue("misc"), guaranteed=18, max=rng.choice([28, 36])),
            queue("organ", guaranteed={"vcore": 8, "gpu": 2}, maxapplications=4),
            queue("spot", parent=True),
            properties={"preemption.delay": rng.choice(["3s", "8s"])},
            placementrules=[{"name": "provided", "create": True}],
            at=at,
        )

    def machine(number, at):
        capacity = {"vcore": 8, "memory": "32Gi", "gpu": number % 2 * 2}
        return node(f"n{number}", capacity, attributes={"zone": "ab"[number % 2]}, at=at)

    def application(at):
        name, path = f"app{rng.randrange(applications)}", rng.choice(_LEAVES)
        tags = rng.choice([{}, {"cost": "red"}, {"cost": "blue"}])
        yield app(name, path, rng.choice(["alice", "bob", "carol"]), tags=tags, completingTimeout=5, at=at)
        if rng.random() < 0.15:
            yield ask(name, f"{name}-place", 2, placeholder=True, taskGroup="g", at=at)
            yield ask(name, f"{name}-real", 1.5, taskGroup="g", runFor=20, at=at + 6)
        for number in range(rng.randint(1, 5)):
            size = {"vcore": rng.choice([0.5, 1, 2, 4]), "memory": "4Gi", "gpu": int(rng.random() < 0.15)}
            extra = rng.choice([{}] * 5 + [{"nodeSelector": {"zone": ["a"]}}, {"requiredNode": "n1"}, {"priority": 1}])
            key = f"{name}-{number}"
            yield ask(name, key, size, runFor=rng.randint(10, 90), at=at, **extra)
            later = at + rng.randint(1, 30)
            yield from rng.choice([[]] * 6 + [[ask(name, key, 3, at=later)], [release(name, key, at=later)]])
        if rng.random() < 0.1:
            yield remove_app(name, graceful=rng.random() < 0.5, at=at + 25)

    commands = [configuration(0), *(machine(number, 0) for number in range(6))]
    for _ in range(applications):
        commands += application(rng.randrange(1, 3000) / 10)
    commands += [configuration(90), configuration(200), remove_node("n2", at=120), machine(2, 150)]
    commands += [update("n3", schedulable=False, at=60), update("n3", schedulable=True, at=100)]
    commands += [update("n4", attributes={"zone": "c"}, occupied={"vcore": 1}, at=140)]
    return sorted(commands, key=lambda command: command["at"])


_LEAVES = ["org.ml", "org.etl", "org.misc", "organ", "spot.x", "spot.y"]
