import pytest

from evenhand.audit.answers import QueueRow
from evenhand.gateway.console.gauges import Gauge, of_queue
from evenhand.model.quantities import NOTHING, Resource


def gpus(count):
    return NOTHING if count is None else Resource.of({"gpu": count})


def queue(used, leaving=None, borrowed=None, guaranteed=None, max=None):
    amounts = map(gpus, (used, None, leaving, None, borrowed, guaranteed, max))
    return QueueRow("root.a", True, False, False, *amounts, applications=1, running=1, waiting=0)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            queue(8, leaving=2, borrowed=4, guaranteed=4, max=10),
            Gauge([("used", 0, 40), ("borrowed", 40, 20), ("leaving", 60, 20)], 40, 100),
        ),
        (queue(5, leaving=2, borrowed=1, guaranteed=4, max=10), Gauge([("used", 0, 30), ("leaving", 30, 20)], 40, 100)),
        (queue(2, guaranteed=4), Gauge([("used", 0, 25)], 50)),
        (queue(10, guaranteed=80), Gauge([("used", 0, 10)], 80)),
        (queue(10), Gauge([("used", 0, 10)])),
        (queue(8, max=2), Gauge([("used", 0, 100)], None, 25)),
        (queue(0, max=0), Gauge([], None, 0)),
    ],
)
def test_a_queues_bar_in_a_cluster_of_100(row, expected):
    assert of_queue(row, "gpu", gpus(100)) == expected
