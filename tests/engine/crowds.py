"""Random workloads of some hundred asks that contend for guarantees. They use only what the first release had.

They are larger than the worlds of the referees, so that what an index remembers has time to go out of date.
"""

import json
import random

from benchmarks.lines import application, ask, configure

PROPERTIES = {
    "preemption.delay": ["1s", "3s", "8s"],
    "preemption.policy": ["fence", "disabled", "default", "default"],
    "preemption.minruntime": ["2s", "6s"],
    "preemption.grace": ["2s"],
    "preemption.overdue": ["release"],
    "quota.preemption.delay": ["4s"],
    "priority.offset": ["-2", "1", "3"],
    "priority.policy": ["fence"],
    "application.sort.policy": ["fair"],
    "application.sort.priority": ["disabled"],
}
# Each workload draws the chance of each trait from these.
CHANCES = dict.fromkeys(PROPERTIES, (0, 0, 0, 0.15, 0.6)) | {
    "leaf guarantee": (0, 0.5, 1), "parent guarantee": (0.7, 1, 1), "memory guarantee": (0, 0, 0.5),
    "leaf maximum": (0, 0, 0.4, 1), "parent maximum": (0, 0, 0.4, 1), "limit": (0, 0, 0, 0.5), "count": (0, 0, 0, 0.5),
    "gpu": (0, 0, 0, 0.2), "zone": (0, 0, 0.3, 1), "hosts": (0, 0.5, 1), "opt out": (0, 0, 0, 0.3),
    "originator": (0, 0, 0, 0.1), "meek": (0, 0, 0, 0.2), "gang": (0, 0, 0, 0.3), "required": (0, 0, 0, 0.02),
    "adopted": (0, 0, 0, 0.02), "node returns": (0, 0, 0, 0.02), "node changes": (0, 0, 0, 0.03),
    "release": (0, 0, 0, 0.05), "resize": (0, 0, 0, 0.04), "configure": (0, 0, 0, 0.005), "removal": (0, 0, 0, 0.005),
}  # fmt: skip


class Crowd:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.chances = {trait: rng.choice(chances) for trait, chances in CHANCES.items()}
        self.parents, self.leaves = rng.choice([2, 3, 4]), rng.choice([1, 2, 5, 9])
        self.sizes, self.priorities = rng.choice(["equal", "few", "odd"]), rng.choice([1, 1, 4, 50])
        self.nodes = [self._node(n) for n in range(rng.choice([6, 12, 24]))]

    def __iter__(self):
        rng, count = self.rng, self.rng.choice([15, 30]) * len(self.nodes)
        per_app, seconds, by_turns = rng.choice([1, 8, 40]), rng.choice([8, 20, 60]), rng.random() < 0.5
        pause, keys = rng.choice([0, 1 / 9, 1 / 14]) * seconds / len(self.nodes), []
        yield self._configuration()
        yield from self.nodes
        for i in range(count):
            app, at = f"a{i // per_app}", round(i * pause, 3)
            if not i % per_app:
                parent = self.parents * i // count if by_turns else rng.randrange(self.parents)
                path = f"root.p{parent}.q{rng.randrange(self.leaves)}"
                yield application(app, path, user=f"u{i % 3}", completingTimeout=1000, placeholderTimeout=20, at=at)
                member = {"resource": self._size(), "taskGroup": "g"} if self._has("gang") else {}
                for n in range(min(per_app, 3)) if member else ():
                    yield ask(app, f"p{i}-{n}", {}, placeholder=True) | member
            run_for = round(seconds * rng.uniform(0.3, 1.7), rng.choice([0, 3]))
            yield ask(app, f"k{i}", self._size(), at=at, runFor=run_for, **self._terms()) | member
            keys.append({"applicationID": app, "allocationKey": f"k{i}"})
            yield from self._incidents(rng.choice(keys), rng.choice(self.nodes))

    def _has(self, trait):
        return self.rng.random() < self.chances[trait]

    def _node(self, n):
        capacity = {"vcore": 16, "memory": "64Gi"} | ({"gpu": 4} if n % 2 else {})
        attributes = {"host": f"n{n}", "zone": f"z{n % 3}"}
        return {"kind": "RegisterNode", "nodeID": f"n{n}", "capacity": capacity, "attributes": attributes}

    def _configuration(self):
        cores = 16 * len(self.nodes) // self.parents
        parents = [
            self._queue(f"p{p}", "parent", cores) | {"queues": [self._leaf(q, cores) for q in range(self.leaves)]}
            for p in range(self.parents)
        ]
        policy = self.rng.choice(["fair", "binpacking"])
        line = configure(*parents, node_policy=policy, preemption={"quotapreemptionenabled": True})
        config = json.loads(line["config"])
        config["partitions"][0]["queues"][0]["properties"] = {"preemption.delay": "2s"}
        return line | {"config": json.dumps(config)}

    def _leaf(self, number, of_parent):
        cores = of_parent // self.leaves
        leaf = self._queue(f"q{number}", "leaf", cores)
        if self._has("limit"):
            leaf["limits"] = [{"users": ["*"], "maxresources": {"vcore": str(cores)}}]
        return leaf | ({"maxapplications": self.rng.choice([1, 2, 4])} if self._has("count") else {})

    def _queue(self, name, level, cores):
        resources = {"max": {"vcore": str(cores * 3 // 2)}} if self._has(f"{level} maximum") else {}
        if self._has(f"{level} guarantee"):
            memory = {"memory": f"{4 * cores}Gi"} if self._has("memory guarantee") else {}
            resources["guaranteed"] = {"vcore": str(cores)} | memory
        properties = {key: self.rng.choice(values) for key, values in PROPERTIES.items() if self._has(key)}
        return {"name": name, "resources": resources, "properties": properties}

    def _size(self):
        rng = self.rng
        return {
            "equal": {"vcore": 2, "memory": "4Gi"},
            "few": {"vcore": rng.choice([1, 2, 4]), "memory": rng.choice(["2Gi", "4Gi", "16Gi"])},
            "odd": {"vcore": f"{rng.randrange(500, 6000)}m", "memory": f"{rng.randrange(1000, 16000)}Mi"},
        }[self.sizes] | ({"gpu": rng.choice([1, 2])} if self._has("gpu") else {})

    def _terms(self):
        names = [node["nodeID"] for node in self.rng.choices(self.nodes, k=3)]
        places = {
            "required": {"requiredNode": names[0]},
            "adopted": {"nodeID": names[0]},
            "hosts": {"nodeSelector": {"host": names}},
            "zone": {"nodeSelector": {"zone": [f"z{self.rng.randrange(3)}"]}},
        }
        return next((terms for trait, terms in places.items() if self._has(trait)), {}) | {
            "priority": self.rng.randrange(self.priorities),
            "allowPreemptSelf": not self._has("opt out"),
            "allowPreemptOther": not self._has("meek"),
            "originator": self._has("originator"),
        }

    def _incidents(self, key, node):
        rng = self.rng
        if self._has("node returns"):
            yield {"kind": "RemoveNode", "nodeID": node["nodeID"]}
            yield node
        if self._has("node changes"):
            changes = [{"schedulable": rng.random() < 0.7}, {"occupied": {"vcore": rng.choice([0, 4])}}]
            yield {"kind": "UpdateNode", "nodeID": node["nodeID"]} | rng.choice(changes)
        if self._has("release"):
            yield {"kind": "Release", "graceful": rng.random() < 0.5} | key
        if self._has("resize"):
            yield {"kind": "Ask", "resource": self._size()} | key
        if self._has("configure"):
            yield self._configuration()
        if self._has("removal"):
            yield {"kind": "RemoveApplication", "applicationID": key["applicationID"], "graceful": rng.random() < 0.5}
