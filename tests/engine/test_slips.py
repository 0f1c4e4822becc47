"""What is valid but probably not meant gets a warning in its Reply, and a late ask hears where its application went."""

import pytest

from evenhand.model.messages import Reply
from tests.engine.cluster import Cluster, app, ask, configure, node, on_node, queues_file, release, remove_app

MACHINE = {"vcore": 8, "gpu": 4, "memory": "64Gi"}


@pytest.fixture(params=[False, True], ids=["one leader", "restarting"])
def cluster(request):
    cluster = Cluster(queues_file(root="properties: {scheduling.rules: evenhand}"), restarting=request.param)
    cluster.given(node("n1", capacity=MACHINE), app("a"))
    return cluster


def reply_to(cluster, command):
    (reply,) = cluster.send(command | {"commandID": f"c{cluster.now}-{cluster.engine.state.sequences}"}).of(Reply)
    return reply


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (ask("a-1", resource={"nvidia.com/gpu": 1}), "did you mean 'gpu'?"),
        (ask("a-1", resource={"gpu": 1, "memory": 8}), "did you mean 8Gi?"),
        (node("n2", capacity={"memory": 64}), "did you mean 64Gi?"),
        (on_node("UpdateNode", "n1", capacity={"memory": 64}), "did you mean 64Gi?"),
        (configure("{name: a, resources: {max: {GPU: 1}}}"), "in the max of root.a, no node has the resource type"),
        (configure(partition="nodesortpolicy: {type: binpacking}"), "binpacking ignores gpu"),
        ({"kind": "Configure", "config": "partitions: [{queues: [{name: a}]}]"}, "nobody may submit"),
    ],
)
def test_a_slip_is_accepted_with_a_warning(cluster, command, warning):
    reply = reply_to(cluster, command)
    assert reply.accepted and len(reply.warnings) == 1 and warning in reply.warnings[0]


def test_an_ask_that_is_merely_large_gets_none(cluster):
    assert reply_to(cluster, ask("a-1", resource={"gpu": 99, "memory": "1Ti"})).warnings == ()


def test_an_application_that_completed_from_idleness_is_said_to_have(cluster):
    cluster.given(ask("a-1"))
    cluster.given(release("a-1"))
    cluster.wait(150)
    reply = reply_to(cluster, ask("a-2"))
    assert reply.code == "unknown" and "completed 2m ago, as it had been idle for its completingTimeout" in reply.reason

    cluster.given(app("a"), remove_app("a"))
    assert reply_to(cluster, ask("a-2")).reason == "there is no application 'a'"


def test_that_is_forgotten_with_the_application(cluster):
    cluster.given(ask("a-1"))
    cluster.given(release("a-1"))
    cluster.wait(4 * 86_400)
    assert reply_to(cluster, ask("a-2")).reason == "there is no application 'a'"
