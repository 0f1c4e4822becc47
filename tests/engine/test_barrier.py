"""No age counts beyond the time up to which all commands have been read, so a new leader acts on none too soon."""

import pytest

from evenhand.model.quantities import SECOND
from tests.engine.cluster import Cluster, app, ask, node, queues_file, release
from tests.engine.follower import Follower

OWNER = "{name: a, resources: {guaranteed: {gpu: 4}}, properties: {preemption.delay: 10s}}"
AGES = {
    "preemption.delay": (f"{OWNER}, {{name: b}}", 0, "ALLOC_PREEMPT"),
    "preemption.minruntime": (f"{OWNER}, {{name: b, properties: {{preemption.minruntime: 60s}}}}", 20, "ALLOC_PREEMPT"),
    "the age to reserve": ("{name: a}, {name: b}", 0, "NODE_RESERVATION"),
}


@pytest.mark.parametrize("withdrawn", [True, False])
@pytest.mark.parametrize(("queues", "waited", "event"), AGES.values(), ids=AGES)
def test_new_leader_reads_its_commands_before_an_age_counts(queues, waited, event, withdrawn, monkeypatch):
    cluster = Cluster(queues_file(queues))
    cluster.given(node("n1", 4), node("n2", 4), app("a"), app("b"), ask("b-1", 3), ask("b-2", 3))
    cluster.given(ask("a-1", 2))
    cluster.wait(waited)
    cluster.restart()
    cluster.now = 100 * SECOND
    monkeypatch.setattr(cluster, "follower", _WithoutRest(cluster.follower))
    assert cluster.step(caught_up=0) == []
    assert cluster.engine.next_due() <= cluster.now
    heard = cluster.send(*[release("a-1")] * withdrawn, caught_up=cluster.now)
    assert bool(heard.events(event)) != withdrawn


class _WithoutRest:
    """The referee would object that an ask of age has done nothing."""

    def __init__(self, follower: Follower):
        self.state, self._follower = follower.state, follower

    def follow(self, engine, outcome):
        self._follower.follow(engine, outcome._replace(unfinished=True))
