"""Random trees, nodes and jobs that use all of Evenhand's own rules."""

import json

from tests.engine import worlds
from tests.engine.cluster import ask

OPTIONS = {
    "preemption.withinqueue": "lowerpriority",
    "preemption.fairshare": "true",
    "preemption.relocate": "true",
    "fairshare.halflife": "5m",
}


def gang(key, sizes, **fields):
    """Its members are named like `a-g.0`. A size is a number of GPUs, or a resource."""
    resources = [own if isinstance(own, dict) else {"gpu": own} for own in sizes]
    members = [{"allocationKey": f"{key}.{rank}", "resource": own} for rank, own in enumerate(resources)]
    return {"kind": "AskGang", "applicationID": key.partition("-")[0], "gangKey": key, "members": members, **fields}


class World(worlds.World):
    """With `plain`, nothing but guarantees, maxima and the options stands between a job and a node."""

    def __init__(self, rng, plain=False):
        super().__init__(rng)
        self._plain = plain
        self._leases &= not plain
        self.keys = []

    def config_text(self):
        config = json.loads(super().config_text())
        partition = config["partitions"][0]
        properties = partition["queues"][0]["properties"]
        properties |= {"scheduling.rules": "evenhand", **self._some(0.35, **OPTIONS)}
        if not self._plain:
            properties |= self._some(0.2, **{"timelimit.default": "45s", "node.quarantine": "20s"})
        if self._chance(0.6):
            del partition["nodesortpolicy"]
        return json.dumps(config)

    def registration(self, node_id):
        registration = super().registration(node_id)
        if self._chance(0.3):
            count = self.rng.randint(2, 3)
            registration["capacity"]["gpu"], registration["devices"] = count * self.rng.randint(1, 2), {"gpu": count}
        return registration | self._some(0.1, taints=["spot"])

    def terms(self):
        terms = {
            **self._some(0.5, timeLimit=self.rng.choice([5, 20, 50, 300])),
            **self._some(0.6, requeue=self.rng.choice([1, 2, 100])),
            **self._some(0.3, tolerations=["spot"], priority=self.rng.randint(-1, 2)),
        }
        if not self._plain:
            terms |= self._some(0.05, held=True) | self._some(0.1 * bool(self.keys), after=self.keys[-2:-1])
        return terms

    def job(self, app_id, **fields):
        key, usual = self.key(app_id), self.size()
        self.keys.append(key)
        if self._chance(0.7):
            options = self._some(0.1, nodeSelector={"zone": [self.rng.choice("ew")]}, allowPreemptSelf=False)
            return ask(key, resource=usual, **options) | self.terms() | fields
        sizes = [self.size() if self._chance(0.15) else usual for _ in range(self.rng.randint(2, 3))]
        return gang(key, sizes, **self._some(0.2, sameAttribute="zone", onePerNode=True)) | self.terms() | fields

    def asks(self, app_id, count):
        if self._chance(0.3):
            return super().asks(app_id, count)
        return [self.job(app_id) for _ in range(count)]
