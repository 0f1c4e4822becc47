"""Random configurations and commands, crowded enough that queues compete."""

import json

from hypothesis import strategies as st

from tests.engine.cluster import app, ask, member, node, on_node, placeholder, release

PAUSES = st.sampled_from([10, 0, 1, 2, 5, 30, 60, 4000])
TYPES = ("gpu", "vcore")
PROPERTIES = {
    "application.sort.policy": ["fair"],
    "application.sort.priority": ["disabled"],
    "priority.policy": ["fence"],
    "priority.offset": ["-1", "1"],
    "preemption.policy": ["fence", "disabled"],
    "preemption.minruntime": ["7s"],
    "preemption.grace": ["4s"],
    "preemption.overdue": ["release"],
}


def _stored(amounts):
    values = {name: {"value": amount * (1000 if name == "vcore" else 1)} for name, amount in amounts.items()}
    return json.dumps({"resources": values})


class World:
    """The shape of the tree and the names stay; all else is drawn anew each time it is asked for."""

    def __init__(self, rng, terms=False):
        """With `terms`, jobs and nodes also use what version 2 adds, and submissions set quotas by tags."""
        self.rng, self._terms = rng, terms
        self.shape = {name: self._shape(depth=1) for name in "abc"[: rng.randint(2, 3)]}
        self.leaves = [*self._paths("root", self.shape), "root.dynamic"]
        self.apps = [f"app{number}" for number in range(len(self.leaves) + 2)]
        self.nodes = [f"n{number}" for number in range(rng.randint(1, 4))]
        self._leases = self._chance(0.15)
        self._keys = 0
        self._earlier_keys = []

    def _chance(self, probability):
        return self.rng.random() < probability

    def _some(self, probability, **fields):
        return {name: value for name, value in fields.items() if self._chance(probability)}

    def _shape(self, depth):
        return {name: self._shape(depth + 1) for name in "xy"} if self._chance(0.5 / depth**2) else {}

    def _paths(self, path, shape):
        return [leaf for name, below in shape.items() for leaf in self._paths(f"{path}.{name}", below)] or [path]

    def _amounts(self, least, most):
        names = self.rng.choice([TYPES, TYPES, TYPES[:1], TYPES[1:]])
        return {name: self.rng.randint(least, most) for name in names}

    def config_text(self):
        root = {
            "name": "root",
            "submitacl": "*",
            "properties": {"preemption.delay": self.rng.choice(["1s", "5s"]), "quota.preemption.delay": "3s"},
            "childtemplate": {"resources": {"guaranteed": self._amounts(0, 3)}},
            "queues": [self._queue(name, shape)[0] for name, shape in self.shape.items() if self._chance(0.95)],
        }
        partition = {
            "placementrules": [{"name": "provided", "create": True}],
            "preemption": {"quotapreemptionenabled": self._chance(0.7)},
            "nodesortpolicy": {"type": self.rng.choice(["fair", "binpacking"]), "resourceweights": self._amounts(0, 2)},
            "queues": [root],
        }
        if self._chance(0.3):
            counts = self._some(0.4, maxapplications=self.rng.randint(1, 2))
            subjects = self.rng.choice([{"users": ["ines"]}, {"users": ["*"]}, {"groups": ["optics", "*"]}])
            partition["limits"] = [{**subjects, "maxresources": self._amounts(2, 8), **counts}]
        return json.dumps({"partitions": [partition]})

    def _queue(self, name, shape):
        """A valid queue, with the least that an ancestor's guarantee and maximum must allow for it."""
        below = [self._queue(child, child_shape) for child, child_shape in shape.items()]
        promised = {kind: sum(least[kind] for _, least, _ in below) for kind in TYPES}
        extra = self._amounts(0, 1 if below else 4) if self._chance(0.7) else {}
        guaranteed = {kind: promised[kind] + amount for kind, amount in extra.items()}
        promised |= guaranteed
        highest = {kind: max([promised[kind], *(most[kind] for _, _, most in below)]) for kind in TYPES}
        extra = self._amounts(1, 3) if self._chance(0.35) else {}
        most = {kind: highest[kind] + amount for kind, amount in extra.items()}
        queue = {
            "name": name,
            "queues": [child for child, _, _ in below],
            "resources": {"guaranteed": guaranteed, "max": most},
            "properties": {key: self.rng.choice(values) for key, values in PROPERTIES.items() if self._chance(0.1)},
            **self._some(0 if below else 0.15, maxapplications=1),
        }
        return queue, promised, highest | most

    def size(self):
        return self._amounts(1, self.rng.choice([1, 2, 3]))

    def registration(self, node_id):
        capacity = {kind: self.rng.randint(3, 6) for kind in TYPES}
        lease = self._some(0.5 * self._leases, lease=20)
        extras = self._some(0.2, taints=["spot"]) if self._terms else {}
        if self._terms and self._chance(0.5):
            capacity["gpu"], extras["devices"] = 6, {"gpu": self.rng.choice([2, 3])}
        return node(node_id, capacity=capacity, attributes={"zone": self.rng.choice("ew")}, **lease, **extras)

    def node_change(self):
        attributes = {"zone": self.rng.choice("ew")}
        values = {"capacity": self._amounts(2, 8), "occupied": self._amounts(0, 2), "attributes": attributes}
        return self._some(0.3, schedulable=self._chance(0.6), **values)

    def submission(self, app_id, queue=None, **fields):
        user, groups = self.rng.choice([("ines", ["optics"]), ("omar", ["optics"]), ("yuki", [])])
        if self._terms:
            bounds = {
                "namespace.resourceguaranteed": self._amounts(1, 3),
                "namespace.resourcequota": self._amounts(3, 6),
            }
            fields["tags"] = {tag: _stored(amounts) for tag, amounts in self._some(0.6, **bounds).items()}
            queue = queue or self.rng.choice(["root.dynamic", None, None])
        return app(app_id, queue=queue or self.rng.choice(self.leaves), user=user, groups=groups, **fields)

    def population(self):
        queues = [*self.leaves, None, None]
        return [*map(self.registration, self.nodes), *map(self.submission, self.apps, queues)]

    def key(self, app_id):
        self._keys += 1
        self._earlier_keys.append(f"{app_id}-{self._keys}")
        return self._earlier_keys[-1]

    def _options(self):
        return {
            **self._some(0.15, priority=self.rng.choice([-1, 1]), allowPreemptSelf=False, originator=True),
            **self._some(0.1, nodeSelector={"zone": [self.rng.choice("ew")]}),
            **self._some(0.1, requiredNode=self.rng.choice(self.nodes), allowPreemptOther=False),
            **(self._some(0.3, tolerations=["spot"], timeLimit=self.rng.choice([8, 90])) if self._terms else {}),
            **(self._some(0.15, held=True, requeue=1, after=self._earlier_keys[-1:]) if self._terms else {}),
        }

    def update(self, key):
        terms = self._some(0.4, priority=self.rng.randint(-1, 2), timeLimit=self.rng.choice([8, 90]))
        return release(key) | {"kind": "UpdateAsk", "held": self._chance(0.3), **terms}

    def drain(self, node_id):
        fields = {"drained": False} if self._chance(0.4) else self._some(0.7, evictAfter=self.rng.choice([20, 200]))
        return on_node("DrainNode", node_id, **fields)

    def asks(self, app_id, count):
        """Mostly equal ones, as the engine groups those."""
        usual = {"resource": self.size(), **self._some(0.3, **self._options())}
        odd = [{"resource": self.size(), **self._options()} if self._chance(0.4) else usual for _ in range(count)]
        return [ask(self.key(app_id), **fields) for fields in odd]

    def gang(self, count, hard):
        app_id, size = f"gang{self._keys}", self.size()
        self.apps.append(app_id)
        whole = self._some(0.7, placeholderAsk={kind: count * amount for kind, amount in size.items()})
        return [
            self.submission(app_id, gangStyle="Hard" if hard else "Soft", placeholderTimeout=40, **whole),
            *(placeholder(self.key(app_id), resource=size) for _ in range(count)),
            *(
                member(self.key(app_id), resource=self.size() if self._chance(0.2) else size, **self._options())
                for _ in range(count)
            ),
        ]
