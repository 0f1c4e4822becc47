"""What each role may do. A command without a sender is trusted."""

import pytest

from evenhand.model.messages import Allocation
from tests.engine.cluster import Cluster, app, ask, configure, node, on_node, queues_file, release, remove_app

SENDERS = {
    "reader": {"user": "ines", "role": "reader"},
    "ines": {"user": "ines", "role": "producer", "groups": ["optics"]},
    "omar": {"user": "omar", "role": "producer"},
    "n1": {"user": "n1", "role": "node"},
    "n2": {"user": "n2", "role": "node"},
    "operator": {"user": "root", "role": "operator"},
}
QUOTA = '{"resources": {"gpu": {"value": 9}}}'

# Each command, and who may send it besides an operator.
COMMANDS = {
    "configure": (configure("{name: a}"), ""),
    "register": (node("n2"), "n2"),
    **{kind: (on_node(kind, "n1"), "n1") for kind in ("UpdateNode", "Heartbeat", "SyncNode", "RemoveNode")},
    "submit": (app("a2", groups=["optics"]), "ines"),
    "remove": (remove_app("a"), "ines"),
    "ask": (ask("a-3", priority=5), "ines"),
    "release": (release("a-1"), "ines"),
    "release on its node": (release("a-1", nodeID="n1"), "ines n1"),
    "withdraw": (release("a-2"), "ines"),
    "repeat a running ask": (ask("a-1", 2), "ines"),
    "shrink while running": (ask("a-1", 1), ""),
    "shrink while waiting": (ask("a-2", 8), "ines"),
    "grow while waiting": (ask("a-2", 10), "ines"),
    "grow while running": (ask("a-1", 3), ""),
    "add a type while running": (ask("a-1", resource={"gpu": 1, "vcore": 1}), ""),
    "adopt": (ask("a-3", nodeID="n1"), ""),
    "adopt a waiting ask": (ask("a-2", 9, nodeID="n1"), ""),
    "require a node": (ask("a-3", requiredNode="n1"), ""),
    "claim to be older": (ask("a-3", tags={"creationTime": "1"}), ""),
    **{
        tag: (app("a2", groups=["optics"], tags={tag: value}), "")
        for tag, value in {
            "application.create.force": "true",
            "Application.Create.FORCE": "true",
            "namespace.resourcequota": QUOTA,
            "NAMESPACE.resourceguaranteed": QUOTA,
            "namespace.resourcemaxapps": "9",
        }.items()
    },
}


def cluster_with_work(config_text=None):
    """Ines has a-1 running on n1, and a-2 waiting."""
    cluster = Cluster(config_text or queues_file())
    cluster.wait(1000, node("n1"), app("a"), ask("a-1", 2), ask("a-2", 9))
    return cluster


@pytest.mark.parametrize(("command", "allowed"), COMMANDS.values(), ids=COMMANDS)
def test_who_may_send(command, allowed):
    for name, sender in SENDERS.items():
        heard = cluster_with_work().send(command | {"sender": sender})
        if name in (*allowed.split(), "operator"):
            assert heard.refusals == [], name
        else:
            assert (heard.refusals, len(heard)) == (["forbidden"], 1), name


def test_node_cannot_end_work_on_another_by_naming_itself():
    cluster = cluster_with_work()
    cluster.given(node("n2"))
    assert len(cluster.send(release("a-1", nodeID="n2", sender=SENDERS["n2"])).refusals) == 1
    assert cluster.running == {"a-1": "n1"}


def test_producer_cannot_take_over_a_key_through_its_own_application():
    cluster = cluster_with_work()
    omar = {"sender": SENDERS["omar"], "applicationID": "b"}
    cluster.given(app("b", user="omar") | omar)
    assert len(cluster.send(ask("a-1") | omar, release("a-1") | omar).refusals) == 2


def test_producer_has_only_the_groups_of_its_token():
    cluster = Cluster("partitions: [{queues: [{name: a, submitacl: ' optics'}]}]")
    assert len(cluster.send(app("a", user="omar", groups=["optics"], sender=SENDERS["omar"])).refusals) == 1
    heard = cluster.given(node("n1"), app("a", sender=SENDERS["ines"]), ask("a-1"))
    assert heard.of(Allocation)[0].user == "ines"


def test_producer_cannot_escape_its_groups_limit_by_leaving_the_group_out():
    cluster = Cluster(queues_file(root="limits: [{groups: [optics], maxresources: {gpu: 1}}]"))
    sender = {"user": "ines", "role": "producer", "groups": ["optics", "staff"]}
    heard = cluster.send(node("n1"), app("a", groups=["staff"], sender=sender), ask("a-1", 2, sender=sender))
    assert heard.decisions == []


@pytest.mark.parametrize("resource", [{"gpu": 2**63 - 100}, {f"type-{number}": 1 for number in range(200)}])
def test_one_command_with_a_token_cannot_use_up_the_partitions_sums_or_types(resource):
    cluster = cluster_with_work()
    heard = cluster.send(
        ask("a-greedy") | {"resource": resource, "sender": SENDERS["ines"]},
        node("n2") | {"capacity": resource, "sender": SENDERS["n2"]},
        on_node("UpdateNode", "n1") | {"occupied": resource, "sender": SENDERS["n1"]},
    )
    assert heard.refusals == ["limit"] * 3
    assert cluster.send(ask("a-greedy") | {"resource": resource, "sender": SENDERS["operator"]}).refusals == []
