"""The lines of a command file, for workloads to be made of."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def configure(*queues: Json, node_policy: str = "fair", **settings: Any) -> Json:
    root = {"name": "root", "submitacl": "*", "queues": queues}
    partition = {"name": "default", "nodesortpolicy": {"type": node_policy}, "queues": [root], **settings}
    return {"kind": "Configure", "config": json.dumps({"partitions": [partition]})}


def queue(name: str, *children: Json, **resources: Json) -> Json:
    limits = {bound: {resource: str(amount) for resource, amount in most.items()} for bound, most in resources.items()}
    return {"name": name, "resources": limits, "queues": children}


def nodes(count: int, **capacity: Any) -> Iterator[Json]:
    return ({"kind": "RegisterNode", "nodeID": f"node-{i:06}", "capacity": capacity} for i in range(count))


def application(name: str, path: str, **extra: Any) -> Json:
    return {"kind": "SubmitApplication", "applicationID": name, "queue": path, "user": path.rpartition(".")[2], **extra}


def ask(app: str, key: str, resource: Json, **extra: Any) -> Json:
    return {"kind": "Ask", "applicationID": app, "allocationKey": key, "resource": resource, **extra}


def under_own_rules(line: Json) -> Json:
    """Sets `scheduling.rules: evenhand` in a Configure, and leaves any other line as it is."""
    if line["kind"] != "Configure":
        return line
    config = json.loads(line["config"])
    config["partitions"][0]["queues"][0].setdefault("properties", {})["scheduling.rules"] = "evenhand"
    return line | {"config": json.dumps(config)}
