"""The metrics of a partition's nodes and queues. An idle queue has 0, since a missing series breaks sums and alerts."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import Final

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from evenhand.engine import State
from evenhand.engine.state.entities import Queue
from evenhand.model.quantities import SECOND
from evenhand.scheduler.activity import WAIT_BUCKETS, Activity, QueueActivity

_QUEUES_SHOWN_MAX: Final = 2_000  # Each is several time series, and users can make dynamic queues.
_IDLE_TYPES_MAX: Final = 16  # So many of the cluster's resource types get a 0 in every queue.
_AMOUNTS: Final = {"used": "Allocated in", "demand": "Waited for in", "guaranteed": "Guaranteed to", "max": "Limit of"}
_COUNTS: Final = (
    "nodes", "lapsed_nodes", "drained_nodes", "quarantined_nodes", "applications", "waiting_asks",
    "running_allocations",
)  # fmt: skip
_BOUNDS: Final = (*map(floatToGoString, WAIT_BUCKETS), "+Inf")


class ClusterMetrics:
    """Of the states that it is shown."""

    def __init__(self) -> None:
        leaf, typed = ["partition", "queue"], ["partition", "queue", "resource"]
        self._counts = [
            GaugeMetricFamily(f"evenhand_{name}", f"The {name.replace('_', ' ')} now.", labels=["partition"])
            for name in _COUNTS
        ]
        self._amounts = [
            GaugeMetricFamily(f"evenhand_queue_{name}", f"{text} a queue. vcore is in cores.", labels=typed)
            for name, text in _AMOUNTS.items()
        ]
        self._waiting = GaugeMetricFamily("evenhand_queue_waiting_asks", "Asks that wait in a leaf.", labels=leaf)
        self._oldest = GaugeMetricFamily(
            "evenhand_queue_oldest_wait_seconds", "The age of a leaf's oldest ask that could start.", labels=leaf
        )
        self._overdue = GaugeMetricFamily(
            "evenhand_queue_overdue_releases", "Allocations of a leaf that are past their deadline.", labels=leaf
        )
        self._waits = HistogramMetricFamily("evenhand_queue_wait_seconds", "A job's wait to start.", labels=leaf)
        self._preemptions = CounterMetricFamily("evenhand_queue_preemptions", "Victims in a leaf.", labels=leaf)
        self._lost = CounterMetricFamily(
            "evenhand_queue_work_lost_seconds", "What a leaf's victims held, times the seconds they ran.", labels=typed
        )

    def families(self) -> list[Metric]:
        gauges = (*self._counts, *self._amounts, self._waiting, self._oldest, self._overdue)
        return [*gauges, self._waits, self._preemptions, self._lost]

    def add(self, partition: str, activity: Activity, now: int, state: State) -> None:
        nodes, unpack = state.nodes.values(), state.lanes.resource
        unwell = (sum(getattr(node, name) for node in nodes) for name in ("lapsed", "drained", "quarantined"))
        counts = len(nodes), *unwell, len(state.apps), state.waiting_count, len(state.asks) - state.waiting_count
        for family, count in zip(self._counts, counts, strict=True):
            family.add_metric([partition], count)
        capacity = unpack(state.capacity)
        common = sorted(capacity, key=lambda name: name not in ("vcore", "memory", "gpu"))[:_IDLE_TYPES_MAX]
        overdue = Counter(ask.app.queue for node in nodes for ask in node.allocations.values() if ask.overdue)
        for queue in sorted(state.queues.values(), key=lambda q: (q.dynamic, len(q.lineage)))[:_QUEUES_SHOWN_MAX]:
            labels, settings = [partition, queue.path], queue.settings
            idle = dict.fromkeys((*common, *settings.guaranteed, *settings.max), 0.0)
            used, demand = ({**idle, **unpack(packed)} for packed in (queue.used, queue.pending))
            amounts = used, demand, settings.guaranteed, settings.max if queue.parent else capacity
            for family, by_type in zip(self._amounts, amounts, strict=True):
                _add_by_type(family, labels, by_type)
            if settings.leaf or queue.apps:
                self._overdue.add_metric(labels, overdue[queue])
                self._add_waiting(labels, queue, now)
                self._add_activity(labels, activity.queues.get(queue.path) or QueueActivity(), idle)

    def _add_waiting(self, labels: list[str], leaf: Queue, now: int) -> None:
        """An application's asks are in the order of arrival, so the search ends at the first that waits."""
        count, oldest = 0, now
        for app in leaf.apps.values():
            if waiting := len(app.asks) - app.allocated:
                ages = (ask.spec.created for ask in app.asks.values() if not (ask.node or ask.passed_over))
                count, oldest = count + waiting, min(oldest, next(ages, now))
        self._waiting.add_metric(labels, count)
        self._oldest.add_metric(labels, (now - oldest) / SECOND)

    def _add_activity(self, labels: list[str], own: QueueActivity, idle: Mapping[str, float]) -> None:
        self._waits.add_metric(labels, list(zip(_BOUNDS, accumulate(own.waits), strict=True)), own.waited_seconds)
        self._preemptions.add_metric(labels, own.preemptions)
        _add_by_type(self._lost, labels, {**idle, **own.lost})


def _add_by_type(
    family: GaugeMetricFamily | CounterMetricFamily, labels: list[str], amounts: Mapping[str, float]
) -> None:
    for name, amount in amounts.items():
        family.add_metric([*labels, name], amount)
