"""The metrics and the readiness of a scheduler, a projector and a feed."""

from __future__ import annotations

import asyncio
import time
from collections import Counter as Tally
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Final, TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from evenhand.bus import BusError
from evenhand.engine import Outcome
from evenhand.model import facts
from evenhand.model.quantities import SECOND

if TYPE_CHECKING:  # No service loads another.
    from evenhand.feed import Status as FeedStatus
    from evenhand.projector.service import Status as ProjectorStatus
    from evenhand.scheduler.status import Status as SchedulerStatus

S = TypeVar("S")

PROBE_SECONDS: Final = 2.0  # What a probe may wait for the log: a scrape must get an answer in an outage too.
LATENCY_BUCKETS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class SchedulerProbe:
    def __init__(self, statuses: Mapping[str, SchedulerStatus]) -> None:
        self._statuses = statuses
        self._registry = registry = CollectorRegistry()
        counter = partial(Counter, namespace="evenhand", labelnames=["partition"], registry=registry)
        self._asks = counter("asks", "Asks accepted.")
        self._allocations = counter("allocations", "Asks given a node.")
        self._preemptions = counter("preemptions", "Victims of preemption.")
        self._seconds = Histogram(
            "evenhand_batch_seconds",
            "From reading a batch's commands to the end of its commit.",
            ["partition"],
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        for partition, status in statuses.items():
            status.observers.append(partial(self._observe, partition))
            for metric in (self._asks, self._allocations, self._preemptions, self._seconds):
                metric.labels(partition)

    async def troubles(self) -> list[str]:
        return _unready("scheduler", self._statuses)

    async def metrics(self) -> list[Metric]:
        from evenhand.operations.cluster import ClusterMetrics  # It loads the scheduler.

        gauge, counter = (partial(_family, kind, self._statuses) for kind in (GaugeMetricFamily, CounterMetricFamily))
        lag = GaugeMetricFamily(
            "evenhand_scheduler_lag", "Offsets to read: commands if it leads, else the journal.", labels=["partition"]
        )
        cluster = ClusterMetrics()

        async def look(partition: str, status: SchedulerStatus) -> None:
            with suppress(BusError, TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    if status.role == "leading":  # Only one process reports the cluster, so that sums are right.
                        await status.inspect(partial(cluster.add, partition, status.activity, time.time_ns()))
                    lag.add_metric([partition], await status.lag())

        await asyncio.gather(*(look(*item) for item in self._statuses.items()))
        return [
            gauge("scheduler_leading", "1 if this process leads.", lambda status: status.role == "leading"),
            gauge("scheduler_ready", "1 if this process leads or stands by.", lambda status: status.ready),
            counter("scheduler_takeovers", "Times that this process began to lead.", lambda status: status.takeovers),
            counter("commands", "Commands decided and committed.", lambda status: status.commands),
            counter("snapshots", "Snapshots written.", lambda status: status.snapshots),
            lag,
            *self._registry.collect(),
            *cluster.families(),
        ]

    def _observe(self, partition: str, outcome: Outcome, seconds: float) -> None:
        kinds = Tally(map(type, outcome.facts))
        self._seconds.labels(partition).observe(seconds)
        self._asks.labels(partition).inc(kinds[facts.AskAdded])
        self._allocations.labels(partition).inc(kinds[facts.Allocated])
        if kinds[facts.ReleaseRequested]:
            victims = sum(type(fact) is facts.ReleaseRequested and bool(fact.preemption) for fact in outcome.facts)
            self._preemptions.labels(partition).inc(victims)


class ProjectorProbe:
    def __init__(self) -> None:
        self.statuses: dict[str, ProjectorStatus] = {}  # for `projector.serve` to fill

    async def troubles(self) -> list[str]:
        return _unready("projector", self.statuses) if self.statuses else ["The projector is starting."]

    async def metrics(self) -> list[Metric]:
        gauge, counter = (partial(_family, kind, self.statuses) for kind in (GaugeMetricFamily, CounterMetricFamily))
        dated = {partition: status for partition, status in self.statuses.items() if status.as_of_ns}
        return [
            gauge("projector_writing", "1 if this process writes history.", lambda status: status.role == "following"),
            gauge("projector_entry", "The last journal entry in history.", lambda status: status.entry),
            counter("projector_events", "Events written.", lambda status: status.events_written),
            counter("projector_transactions", "SQL transactions committed.", lambda status: status.transactions),
            _family(
                GaugeMetricFamily,
                dated,
                "projector_lag_seconds",
                "How long ago history was last known to be whole.",
                lambda status: max(0, time.time_ns() - status.as_of_ns) / SECOND,
            ),
        ]


class FeedProbe:
    def __init__(self, statuses: Mapping[str, FeedStatus]) -> None:
        self._statuses = statuses

    async def troubles(self) -> list[str]:
        return _unready("feed", self._statuses)

    async def metrics(self) -> list[Metric]:
        gauge, counter = (partial(_family, kind, self._statuses) for kind in (GaugeMetricFamily, CounterMetricFamily))
        dated = {
            name: status for name, status in self._statuses.items() if status.as_of_ns and status.role != "standby"
        }
        return [
            gauge("feed_leading", "1 if this process writes the feed.", lambda status: status.role == "leading"),
            gauge("feed_entry", "The last journal entry in the feed.", lambda status: status.entry),
            counter("feed_records", "Steps published.", lambda status: status.records),
            counter("feed_takeovers", "Times that this process began to write.", lambda status: status.takeovers),
            _family(
                GaugeMetricFamily,
                dated,
                "feed_lag_seconds",
                "How long ago the feed was last known to be whole.",
                lambda status: max(0, time.time_ns() - status.as_of_ns) / SECOND,
            ),
        ]


def _unready(service: str, statuses: Mapping[str, SchedulerStatus | ProjectorStatus | FeedStatus]) -> list[str]:
    return [f"The {service} of {name} is {status.role}." for name, status in statuses.items() if not status.ready]


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    statuses: Mapping[str, S],
    name: str,
    text: str,
    value: Callable[[S], float],
) -> Metric:
    family = kind(f"evenhand_{name}", text, labels=["partition"])
    for partition, status in statuses.items():
        family.add_metric([partition], value(status))
    return family
