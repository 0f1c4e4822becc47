"""Warnings about what is valid, but probably not what was meant."""

import pytest

from evenhand.config import advice, load
from evenhand.model.quantities import NOTHING, Resource
from tests.config.builders import partition_with
from tests.engine.cluster import Cluster, app, ask, node, queues_file

CLUSTER = Resource.parse({"vcore": 64, "gpu": 8, "memory": "512Gi"})
OWNER = "{name: a, resources: {guaranteed: {gpu: 4}}}"


def warnings_of(queues, partition="", capacity=NOTHING):
    return advice.about_partition(load(queues_file(queues, partition)).partitions[0], capacity)


@pytest.mark.parametrize(
    ("size", "warning"),
    [
        ({"cpu": 2}, "no node has the resource type 'cpu'; did you mean 'vcore'?"),
        ({"nvidia.com/gpu": 1}, "no node has the resource type 'nvidia.com/gpu'; did you mean 'gpu'?"),
        ({"GPU": 1}, "no node has the resource type 'GPU'; did you mean 'gpu'?"),
        ({"memroy": "1Gi"}, "no node has the resource type 'memroy'; did you mean 'memory'?"),
        ({"licence": 1}, "no node has the resource type 'licence'; the nodes have gpu, memory and vcore"),
        ({"memory": 8}, "the memory is only 8 bytes; did you mean 8Gi?"),
        ({"memory": 16000}, "the memory is only 16,000 bytes; did you mean 16000Mi?"),
    ],
)
def test_a_slip_in_a_size_comes_with_the_nearest_right_thing(size, warning):
    assert advice.about_size(Resource.parse(size), CLUSTER) == [warning]


@pytest.mark.parametrize(
    ("size", "capacity"),
    [({"gpu": 99, "memory": "1Mi", "cpu": 0}, CLUSTER), ({"cpu": 1}, {}), ({"memory": 8}, {"memory": 512})],
)
def test_a_size_that_may_be_meant_gets_no_warning(size, capacity):
    assert advice.about_size(Resource.parse(size), Resource.parse(capacity)) == []


def test_a_file_without_an_acl_admits_nobody():
    assert "nobody may submit" in advice.about_partition(partition_with("{name: a}"))[0]
    assert advice.about_partition(partition_with("{name: a, adminacl: ' ops'}")) == []


def test_bounds_are_held_against_the_nodes_where_those_are_known():
    queues = "{name: a, resources: {max: {GPU: 4, memory: 8}}}"
    assert warnings_of(queues) == ["in the max of root.a, the memory is only 8 bytes; did you mean 8Gi?"]
    assert warnings_of(queues, capacity=CLUSTER)[0].startswith("in the max of root.a, no node has the resource type")


def test_binpacking_needs_a_weight_for_the_gpus_of_the_file_or_of_the_nodes():
    packing = "nodesortpolicy: {type: binpacking}"
    assert warnings_of(OWNER, packing) == warnings_of("{name: a}", packing, CLUSTER) != []
    assert "binpacking ignores gpu" in warnings_of(OWNER, packing)[0]
    assert warnings_of(OWNER, "nodesortpolicy: {type: binpacking, resourceweights: {gpu: 1}}") == []
    assert warnings_of("{name: a}", packing) == []


def test_a_guarantee_counts_once_however_deep_it_is():
    def tree(gpus):
        parent = f"{{name: p, resources: {{guaranteed: {{gpu: 4}}}}, queues: [{OWNER}]}}"
        return f"{parent}, {{name: q, queues: [{{name: b, resources: {{guaranteed: {{gpu: {gpus}}}}}}}]}}"

    assert warnings_of(tree(4), capacity=CLUSTER) == []
    assert "add up to 9 gpu, but the cluster has 8 gpu" in warnings_of(tree(5), capacity=CLUSTER)[0]


@pytest.mark.parametrize(
    ("queues", "borrower", "defeated"),
    [
        (f"{OWNER}, {{name: b}}", "root.b", True),
        (f"{{name: b}}, {OWNER}", "root.b", True),
        (f"{OWNER}, {{name: p, queues: [{{name: b}}]}}", "root.p.b", True),
        (f"{OWNER}, {{name: b, properties: {{priority.policy: fence}}}}", "root.b", False),
        (f"{OWNER}, {{name: p, properties: {{priority.policy: fence}}, queues: [{{name: b}}]}}", "root.p.b", False),
    ],
)
def test_the_warning_about_priorities_comes_exactly_where_one_defeats_a_guarantee(queues, borrower, defeated):
    cluster = Cluster(queues_file(queues))
    cluster.given(node("n1"), app("b", queue=borrower), ask("b-1", 4, priority=1))
    cluster.given(app("a"), ask("a-1", 4))
    warnings = advice.about_priorities(partition_with(queues))
    assert (not cluster.wait(60).victims) == bool(warnings) == defeated
    for part in (f"an ask in {borrower} ", "of root.a", "scheduling.rules: evenhand", "priority.policy: fence"):
        assert all(part in warning for warning in warnings)


@pytest.mark.parametrize(
    "queues",
    [OWNER, "{name: a}, {name: b}", f"{OWNER}, {{name: b, resources: {{guaranteed: {{gpu: 1}}, max: {{gpu: 1}}}}}}"],
)
def test_priorities_are_harmless_where_nobody_borrows_from_a_guarantee(queues):
    assert not any("an ask in root.b" in warning for warning in advice.about_priorities(partition_with(queues)))
