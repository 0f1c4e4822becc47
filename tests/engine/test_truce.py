"""A truce only saves work. Each story ends one, and a new leader that knows of none must decide the same."""

import random
from itertools import pairwise

import pytest

from evenhand.engine.decide.yunikorn.preemption import Preemption
from tests.engine.cluster import RivalledCluster, app, ask, node, on_node, queues_file, release
from tests.support.seeds import seeds

STALE = 3600


def leaves(a="", b="", gpus=(8, 8)):
    return ", ".join(
        f"{{name: {name}, resources: {{guaranteed: {{gpu: {gpu}}}}}, properties: {{{more}}}}}"
        for name, gpu, more in zip("ab", gpus, (a, b), strict=True)
    )


@pytest.fixture(autouse=True)
def eager_looks(monkeypatch):
    monkeypatch.setattr(Preemption, "_put_off_next_look", lambda *_: None)


def in_truce(cluster):
    """A look for one follows any change to a node."""
    cluster.given(node("spare"), on_node("RemoveNode", "spare"))
    return cluster.engine.decider.index.truce.holds


def crowded(queues=None, **waiter):
    """`b-big` has reserved the one node that has room. `a-2` would fit there, and has waited for long."""
    cluster = RivalledCluster(queues_file(queues or leaves()))
    cluster.given(node("n1", capacity={"gpu": 4, "memory": 4}), node("n2", 2), app("a"), app("b"))
    cluster.given(ask("b-1", 3, nodeID="n1"), ask("a-1", 1, nodeID="n2"), ask("a-0", 1, nodeID="n2"))
    cluster.given(node("n3", 3, attributes={"closed": "yes"}, taints=["closed"]), ask("b-big", 4))
    cluster.wait(5, ask("a-2", **{"resource": {"gpu": 1, "memory": 1}} | waiter))
    assert not cluster.wait(60).decisions
    assert cluster.reserved == {"b-big": "n1"}
    return cluster


def test_it_lasts_while_work_comes_and_goes_within_the_guarantees():
    cluster = crowded()
    assert in_truce(cluster)
    assert cluster.given(release("a-1"), ask("a-3")).decisions[1:] == ["a-3 on n2"]
    assert not cluster.wait(2 * STALE, ask("b-2")).decisions
    assert cluster.given(release("b-1")).decisions[1:] == ["b-big on n1"]
    assert in_truce(cluster)


ENDINGS = {
    "a holder is no longer entitled": [ask("b-2", 3, tolerations=["closed"])],
    "work grows": [on_node("UpdateNode", "n1", capacity={"gpu": 6, "memory": 4}), ask("b-1", 5)],
    "a guarantee shrinks": [{"kind": "Configure", "config": queues_file(leaves(gpus=(8, 5)))}],
}


@pytest.mark.parametrize("commands", ENDINGS.values(), ids=ENDINGS)
def test_a_shield_that_falls_ends_it(commands):
    cluster = crowded()
    assert in_truce(cluster)
    assert "a-2 on n1" in cluster.given(*commands).decisions


@pytest.mark.parametrize(
    ("queues", "waiter"),
    [
        (leaves(), {"priority": 1}),
        (leaves(a="priority.offset: '1'"), {}),
    ],
    ids=["priority", "offset"],
)
def test_there_is_none_while_a_stale_reservation_could_be_outranked(queues, waiter):
    cluster = crowded(queues, **waiter)
    assert not in_truce(cluster)
    assert "a-2 on n1" in cluster.wait(STALE).decisions


def test_a_new_ask_with_a_higher_priority_ends_it():
    cluster = crowded()
    cluster.wait(STALE)
    assert in_truce(cluster)
    cluster.given(ask("a-3", priority=1))
    assert cluster.wait(60).decisions[0] == "a-3 on n1"


def test_a_required_node_ends_it():
    cluster = crowded()
    assert in_truce(cluster)
    assert cluster.given(ask("b-2", 2, requiredNode="n2")).victims == ["a-0", "a-1"]


@pytest.mark.parametrize("resized", [False, True], ids=["new", "resized"])
def test_work_that_no_guarantee_covers_ends_it(resized):
    cluster = RivalledCluster(queues_file(leaves()))
    cluster.given(node("n1", capacity={"gpu": 4, "memory": 4}), app("a"), app("b"), ask("a-1", 3), ask("b-1"))
    cluster.wait(60, ask("a-2", 4))
    cluster.wait(60)
    assert in_truce(cluster)
    cluster.given(release("a-2"), ask("b-1" if resized else "b-2", resource={"memory": 4}))
    assert not cluster.engine.decider.index.truce.holds


def test_leaving_work_ends_it():
    cluster = RivalledCluster(queues_file(leaves()))
    cluster.given(node("n1"), app("a"), ask("a-1", 4, timeLimit=100), ask("a-2", 2))
    cluster.wait(60)
    assert in_truce(cluster)
    cluster.wait(60)
    assert cluster.follower.state.asks["a-2"].victims == {}


def test_an_overfull_node_ends_it():
    cluster = RivalledCluster(queues_file(leaves()))
    cluster.given(node("n1"), app("a"), ask("a-1", 4), ask("a-2", 2))
    cluster.wait(60)
    assert in_truce(cluster)
    heard = cluster.given(on_node("UpdateNode", "n1", capacity={"gpu": 1}), node("n2", 2))
    assert heard.decisions == ["a-2 on n2"]  # Only a claim can pass a cluster that is full as a whole.


def _some_command(rng, cluster, key):
    live, name = list(cluster.follower.state.asks), f"n{rng.randrange(4)}"
    size = {"gpu": rng.randint(1, 3), "memory": rng.randint(1, 6)}
    if rng.random() < 0.9:
        return release(rng.choice(live)) if len(live) > rng.randint(4, 14) else ask(key, resource=size)
    odd = [{"priority": 1}, {"requiredNode": name}, {"nodeID": name}, {"timeLimit": 50}, {"resource": {"memory": 3}}]
    return rng.choice(
        [
            *(ask(key, **{"resource": size} | fields) for fields in odd),
            ask(rng.choice(live or [key]), resource=size),
            on_node("UpdateNode", name, capacity={"gpu": 8, "memory": rng.randint(2, 8)}),
            on_node("DrainNode", name, drained=rng.random() < 0.3, evictAfter=20),
        ]
    )


@pytest.mark.parametrize("seed", seeds(2), ids="seed={}".format)
def test_random_stories_in_which_truces_come_and_go(seed):
    rng, truces = random.Random(seed), []
    most = rng.choice(["", ", max: {memory: 20}"])
    queues = f"{{name: p, resources: {{guaranteed: {{gpu: 32}}{most}}}, queues: [{leaves(gpus=(16, 16))}]}}"
    cluster = RivalledCluster(queues_file(queues))
    cluster.given(*(node(f"n{n}", capacity={"gpu": 8, "memory": 6}) for n in range(4)))
    cluster.given(*(app(name, queue=f"root.p.{name}", completingTimeout=10**7) for name in "ab"))
    for number in range(200):
        cluster.wait(rng.choice([1, 20, 40, 900]))
        cluster.send(_some_command(rng, cluster, f"{rng.choice('ab')}-{number}"))
        truces.append(cluster.engine.decider.index.truce.holds)
    assert (True, False) in pairwise(truces)
