"""Node leases. A new leader restarts them, so these stories change leader only where they say so."""

import pytest

from evenhand.model.quantities import SECOND
from tests.engine.cluster import Cluster, app, ask, node, on_node, queues_file


@pytest.fixture
def cluster():
    cluster = Cluster(queues_file())
    cluster.given(node("n1", lease=10), app("a"), ask("a-1"))
    return cluster


def switches(heard):
    return [event.message for event in heard.records("NODE_SCHEDULABLE")]


def test_silent_node_lapses_after_one_lease_and_goes_after_two(cluster):
    assert switches(cluster.exactly_after(10)) == ["schedulable: false"]
    assert cluster.given(ask("a-2"), ask("a-3", requiredNode="n1")).decisions == []
    heard = cluster.exactly_after(10)
    assert heard.decisions == ["a-1 DONE NODE_REMOVED"]
    assert heard.events("DECOMISSION") == ["NODE/REMOVE/NODE_DECOMISSION n1"]
    assert cluster.send(on_node("Heartbeat", "n1")).refusals == ["unknown"]


@pytest.mark.parametrize("kind", ["Heartbeat", "UpdateNode"])
def test_renewal_at_the_last_instant_is_in_time(cluster, kind):
    assert cluster.wait(10, on_node(kind, "n1")) == []
    assert switches(cluster.exactly_after(10)) == ["schedulable: false"]
    assert switches(cluster.wait(10, on_node(kind, "n1"))) == ["schedulable: true"]
    assert cluster.running == {"a-1": "n1"}


def test_sync_renews_nothing(cluster):
    cluster.wait(6, on_node("SyncNode", "n1"))
    assert switches(cluster.exactly_after(4)) == ["schedulable: false"]


def test_renewal_leaves_a_drained_node_drained(cluster):
    cluster.given(on_node("UpdateNode", "n1", schedulable=False), ask("a-2"))
    assert cluster.wait(15, on_node("Heartbeat", "n1")) == []
    assert cluster.given(ask("a-3", requiredNode="n1")).decisions == ["a-3 on n1"]


def test_heartbeat_is_not_journalled_and_needs_no_lease(cluster):
    cluster.given(node("n2"))
    before = cluster.follower.fact_count
    assert cluster.wait(1, on_node("Heartbeat", "n1"), on_node("Heartbeat", "n2")) == []
    assert cluster.follower.fact_count == before
    assert cluster.wait(1000).events("n2") == []


def test_lapse_ends_a_reservation(cluster):
    cluster.given(node("n2", 1), ask("a-2", 4))
    cluster.wait(2)
    assert cluster.reserved == {"a-2": "n1"}
    cluster.wait(8)
    assert cluster.reserved == {}


def test_time_without_a_leader_does_not_count(cluster):
    cluster.now = 1000 * SECOND
    cluster.restart()
    assert cluster.step() == []
    assert switches(cluster.exactly_after(10)) == ["schedulable: false"]


def test_lapsed_node_stays_lapsed_under_a_new_leader_and_gets_time_to_renew(cluster):
    cluster.wait(19)
    cluster.restart()
    assert cluster.given(ask("a-2")).decisions == []
    assert cluster.wait(9, on_node("Heartbeat", "n1")).decisions == ["a-2 on n1"]


def test_backlog_of_commands_expires_no_lease(cluster):
    cluster.now = 100 * SECOND
    assert cluster.step(caught_up=5 * SECOND) == []
    assert cluster.send(on_node("Heartbeat", "n1")) == []


def test_node_registered_anew_has_no_timer_from_its_earlier_life(cluster):
    cluster.wait(5, on_node("RemoveNode", "n1"), node("n1"))
    assert cluster.wait(1000).events("NODE/") == []


def test_heartbeat_of_a_node_that_was_lapsed_at_a_takeover_is_good_for_one_lease(cluster):
    cluster.wait(11)
    cluster.restart()
    assert switches(cluster.given(on_node("Heartbeat", "n1"))) == ["schedulable: true"]
    assert switches(cluster.exactly_after(10)) == ["schedulable: false"]
