"""Words for stories under Evenhand's own rules. Amounts are GPUs, and `preemption_delay` is `preemption.delay`."""

import json

from evenhand.model.quantities import SECOND, nanos
from tests.engine.cluster import Heard, app, ask, node, release


def _amounts(amounts):
    return amounts if isinstance(amounts, dict) else {"gpu": amounts}


def queue(name, *children, guaranteed=None, most=None, fields=(), **properties):
    bounds = {"guaranteed": guaranteed, "max": most}
    return {
        "name": name,
        "resources": {key: _amounts(amounts) for key, amounts in bounds.items() if amounts is not None},
        "properties": {key.replace("_", "."): str(value) for key, value in properties.items()},
        "queues": list(children),
        **dict(fields),
    }


def _leaves(queues, parent="root"):
    for own in queues:
        path = f"{parent}.{own['name']}"
        yield from _leaves(own["queues"], path) if own["queues"] or own.get("parent") else [(own["name"], path)]


def tree(*queues, partition="", **properties):
    """The arguments of `queues_file` and `configure`. The properties are root's."""
    root = queue("root", **{"scheduling_rules": "evenhand"} | properties)
    listed = ", ".join(map(json.dumps, queues or (queue("a"), queue("b"))))
    return listed, partition, f"properties: {json.dumps(root['properties'])}"


def begin(start, *queues, nodes=(4,), **keys):
    """A cluster with the nodes n1, n2 and so on, and in each leaf an application of the leaf's name."""
    cluster = start(*tree(*queues, **keys))
    cluster.given(
        *(node(f"n{number}", capacity=_amounts(amounts)) for number, amounts in enumerate(nodes, 1)),
        *(app(name, queue=path, completingTimeout=10**7) for name, path in _leaves(queues or (queue("a"), queue("b")))),
    )
    return cluster


def asks(prefix, count, gpu=1, **fields):
    """Such as `b-1` and `b-2` for the prefix `b-`."""
    return [ask(f"{prefix}{number}", gpu, **fields) for number in range(1, count + 1)]


def gang(key, *sizes, **fields):
    """The members of `a-g` are `a-g0`, `a-g1` and so on."""
    members = [{"allocationKey": f"{key}{rank}", "resource": _amounts(size)} for rank, size in enumerate(sizes)]
    return {"kind": "AskGang", "applicationID": key.partition("-")[0], "gangKey": key, "members": members, **fields}


def update(key, **terms):
    return release(key) | {"kind": "UpdateAsk", **terms}


def started(heard):
    return sorted(decision.split()[0] for decision in heard.decisions if " on " in decision)


def plans(cluster):
    """For each job with a plan, when it is to start, in seconds, and the nodes."""
    found = cluster.follower.state.plans.items()
    return {job.key: (plan.starts and plan.starts / SECOND, *plan.nodes) for job, plan in found}


def obey(cluster, seconds):
    """Lets time pass, with an owner who confirms each release at once."""
    heard, end = Heard(), cluster.now + nanos(seconds)
    while True:
        if leaving := [key for key, live in cluster.follower.state.asks.items() if live.ending]:
            owners = cluster.follower.state.asks
            heard += cluster.given(*(release(key, applicationID=owners[key].app.id) for key in leaving))
        elif (due := cluster.engine.next_due()) is not None and due <= end:
            assert due > cluster.now, "the engine would spin"
            cluster.now = due
            heard += cluster.step()
        else:
            cluster.now = end
            return heard
