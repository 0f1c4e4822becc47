"""Devices, taints, drains and quarantine under Evenhand's own rules."""

import pytest

from evenhand.model.messages import Allocation, Release
from tests.engine.cluster import Cluster, ask, node, on_node, queues_file, release
from tests.engine.own_rules.stories import asks, begin, gang, obey, queue, started

QUARANTINE = {"node_quarantine": "10m"}


def quarantined(cluster):
    return sorted(cluster.follower.state.maintenance.quarantined)


def fail(cluster, node_id, *codes, after=1):
    for code in codes:
        cluster.given(ask("a-1", nodeID=node_id))
        cluster.wait(after, release("a-1", exitCode=code))


def test_ask_takes_part_of_one_device_or_whole_ones(start):
    cluster = begin(start, nodes=())
    heard = cluster.given(node("n1", 4000, devices={"gpu": 4}), ask("a-1", 1500), gang("a-g", 2000, 600, 600))
    taken = [own.devices["gpu"] for own in heard.of(Allocation)]
    assert (list(map(len, taken)), sorted(sum(taken, ()))) == ([2, 1, 1], [0, 1, 2, 3])


def test_gang_must_tolerate_every_taint_and_preempts_only_where_it_does(start):
    cluster = begin(start, queue("a", guaranteed=8), queue("b"), nodes=())
    cluster.given(node("n1", taints=["x", "y"]), ask("b-1", 4, tolerations=["x", "y", "z"]))
    cluster.given(gang("a-g", 2, 2, tolerations=["x"]))
    assert cluster.wait(100, gang("a-h", 2, 2, tolerations=["y", "x"])).victims == []
    assert started(obey(cluster, 30)) == ["a-h0", "a-h1"]


def test_plain_drain_stops_nothing_and_only_an_operator_orders_it(start):
    cluster = begin(start)
    cluster.given(ask("a-1"))
    assert cluster.send(on_node("DrainNode", "n1", sender={"user": "n1", "role": "node"})).refusals == ["forbidden"]
    cluster.given(on_node("DrainNode", "n1"), on_node("UpdateNode", "n1", schedulable=True), ask("a-2"))
    assert (cluster.wait(5000).decisions, list(cluster.running)) == ([], ["a-1"])
    assert started(cluster.given(on_node("DrainNode", "n1", drained=False))) == ["a-2"]


def test_node_that_is_to_be_emptied_takes_only_jobs_that_end_in_time(start):
    cluster = begin(start, nodes=(8,))
    cluster.given(on_node("DrainNode", "n1", evictAfter=100))
    heard = cluster.wait(
        10, ask("a-1"), ask("a-2", timeLimit=91), ask("a-3", timeLimit=90), gang("a-g", 1, 1, timeLimit=50)
    )
    assert started(heard) == ["a-3", "a-g0", "a-g1"]
    heard = obey(cluster, 200)
    assert (heard.victims, started(heard)) == ([], [])


def test_short_job_waits_for_room_on_a_node_that_is_to_be_emptied(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 4))
    cluster.given(on_node("DrainNode", "n1", evictAfter=100), ask("a-2", 4, timeLimit=50), ask("a-3", 4, timeLimit=50))
    assert started(cluster.wait(20, release("a-1"))) == ["a-2"]
    assert started(obey(cluster, 200)) == []


def test_eviction_takes_a_gang_whole_with_no_preemptor_and_requeues_it(start):
    cluster = begin(start, nodes=(4, 4), preemption_policy="disabled", preemption_minruntime="1h")
    cluster.given(gang("a-g", 4, 4, requeue=1, allowPreemptSelf=False))
    cluster.given(on_node("DrainNode", "n1", evictAfter=100, reason="new fans"), node("n3"))
    heard = cluster.exactly_after(100)
    assert heard.victims == ["a-g0", "a-g1"]
    assert all(own.preemptor is None and own.requeued and "new fans" in own.message for own in heard.of(Release))
    obey(cluster, 1)
    assert sorted(cluster.running.values()) == ["n2", "n3"]


def test_drain_that_is_called_off_evicts_nothing(start):
    cluster = begin(start)
    cluster.given(ask("a-1"))
    cluster.given(on_node("DrainNode", "n1", evictAfter=100))
    cluster.wait(50, on_node("DrainNode", "n1", drained=False))
    assert cluster.wait(100).decisions == []


def test_time_of_eviction_outlasts_a_reboot(start):
    cluster = begin(start)
    cluster.given(on_node("DrainNode", "n1", evictAfter=100), on_node("RemoveNode", "n1"))
    assert started(cluster.wait(50, node("n1"), ask("a-1", timeLimit=60), ask("a-2", timeLimit=40))) == ["a-2"]
    assert started(cluster.wait(100, on_node("RemoveNode", "n1"), node("n1"))) == []


def test_quarantine_outlasts_a_reboot_and_ends_on_time(start):
    cluster = begin(start, nodes=(4, 1), **QUARANTINE)
    fail(cluster, "n1", 1, 2, 1)
    assert cluster.given(on_node("RemoveNode", "n1"), node("n1"), ask("a-2", 4)).decisions == []
    assert started(cluster.wait(599)) == []
    assert started(cluster.wait(1)) == ["a-2"]


@pytest.mark.parametrize(
    ("keys", "codes", "after"),
    [({}, (1, 1, 1), 1), (QUARANTINE, (1, 1, 0, 1), 1), (QUARANTINE, (1, 1, 1), 61)],
    ids=["off", "not in a row", "not at once"],
)
def test_failures_that_do_not_count(start, keys, codes, after):
    cluster = begin(start, nodes=(4, 4), **keys)
    fail(cluster, "n1", *codes, after=after)
    assert quarantined(cluster) == []


def test_one_failed_gang_is_one_job(start):
    cluster = begin(start, nodes=(4, 0), **QUARANTINE)
    cluster.given(gang("a-g", 1, 1, 1))
    cluster.wait(1, *(release(f"a-g{rank}", exitCode=1) for rank in range(3)))
    assert quarantined(cluster) == []


@pytest.mark.parametrize(("count", "most"), [(1, 0), (19, 1), (20, 2)])
def test_at_most_a_tenth_of_the_nodes_and_never_the_last(start, count, most):
    cluster = begin(start, nodes=(4,) * count, **QUARANTINE)
    for number in range(1, min(count, 3) + 1):
        cluster.given(*asks("a-", 3, nodeID=f"n{number}"), *(release(f"a-{n}", exitCode=1) for n in (1, 2, 3)))
    assert len(quarantined(cluster)) == most


def test_quarantine_ends_when_the_other_nodes_have_gone(start):
    cluster = begin(start, nodes=(4, 4), **QUARANTINE)
    fail(cluster, "n1", 1, 1, 1)
    assert cluster.given(on_node("RemoveNode", "n2"), ask("a-2")).decisions == ["a-2 on n1"]


@pytest.mark.parametrize(("pause", "work", "kept_out"), [(0, True, True), (3600, True, False), (0, False, False)])
def test_node_that_loses_work_to_its_lease_twice_in_an_hour(pause, work, kept_out):
    """It has one leader, since each new one starts the leases afresh."""
    cluster = begin(lambda *arguments: Cluster(queues_file(*arguments)), nodes=(1,), **QUARANTINE)
    for seconds in (20 + pause, 20):
        cluster.given(node("flaky", lease=10), *([ask("a-1", 4)] if work else []))
        cluster.wait(seconds)
    assert started(cluster.given(node("flaky"), ask("a-2", 4))) == ([] if kept_out else ["a-2"])


def test_entitled_job_takes_no_victims_on_a_node_that_is_drained(start):
    cluster = begin(start, queue("a", guaranteed=4), queue("b"), nodes=(4, 4))
    cluster.given(ask("b-1", 4, nodeID="n1"), ask("b-2", 4, nodeID="n2", allowPreemptSelf=False))
    cluster.given(on_node("DrainNode", "n1", evictAfter=1000), ask("a-1", 4))
    assert cluster.exactly_after(30).victims == ["b-2"]


def test_gang_takes_back_whole_devices(start):
    cluster = begin(start, queue("a", guaranteed=2000), queue("b"), nodes=())
    cluster.given(node("n1", 4000, devices={"gpu": 4}), *asks("b-", 4, 600))
    cluster.given(gang("a-g", 1000, 1000))
    heard = obey(cluster, 30)
    assert (len(heard.victims), started(heard)) == (2, ["a-g0", "a-g1"])
