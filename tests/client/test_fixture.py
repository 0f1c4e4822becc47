import pytest

from evenhand.client import Client, Refused
from evenhand.testing.background import embedded_in_background
from tests.client.cluster import QUEUES, running


@pytest.fixture
def evenhand_queues():
    return QUEUES


async def test_an_async_test_finds_the_cluster_with_its_own_queues(evenhand_cluster):
    evenhand_cluster.add_node("n1", {"vcore": 1}, {"zone": "a"})
    with pytest.raises(Refused, match="n1"):
        evenhand_cluster.add_node("n1", {"vcore": 1})
    async with Client() as client:
        ask = await running(client, "job", "root.owner", node_selector={"zone": ["a"]})
        assert (await ask.allocated()).queue == "root.owner"


def test_bad_queues_fail_the_set_up_with_their_cause(tmp_path):
    with pytest.raises(Refused, match="partitons"), embedded_in_background(tmp_path, "partitons: []"):
        pass
