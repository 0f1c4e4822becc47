"""What stands behind the routes."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Final

from fastapi import Depends, Path, Request
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily

from evenhand.audit import Audit
from evenhand.bus import BusError, open_bus
from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.gateway import bounds
from evenhand.gateway.mirror import Mirror
from evenhand.gateway.tail import Tail
from evenhand.gateway.tokens import Keyring
from evenhand.history import Database
from evenhand.model.errors import Refused
from evenhand.model.topics import DECISIONS, EVENTS, REPLIES
from evenhand.operations.probes import PROBE_SECONDS
from evenhand.operations.status import Leadership, leadership

STREAMED_TOPICS: Final = (DECISIONS, EVENTS, REPLIES)
STARTING: Final = "The gateway is waiting for its database."


class Partition:
    """It has a bus of its own."""

    def __init__(self, name: str, bus_url: str, db_url: str) -> None:
        bus = open_bus(bus_url)
        self.name = name
        self.bus_url = bus_url
        self.log = bus.log(name)
        self.audit = Audit(db_url, name)
        self.connection = Connection(DirectTransport(bus, name), bounds.REPLY_SECONDS_MAX)
        self.tails = {topic: Tail(self.log, topic) for topic in STREAMED_TOPICS}
        self.mirror = Mirror(self.log)

    async def leader(self) -> Leadership:
        return await leadership(self.log)

    async def close(self) -> None:
        await self.connection.transport.close()
        self.audit.close()


class Backend:
    """It is also the gateway's `Probe`."""

    def __init__(self, partitions: Mapping[str, Partition], database: Database, keyring: Keyring) -> None:
        self.partitions = partitions
        self.database = database
        self.keyring = keyring
        self.registry = CollectorRegistry()
        self.requests = bounds.Slots("requests", bounds.REQUESTS_MAX, bounds.REQUESTS_PER_USER_MAX)
        self.streams = bounds.Slots("streams", bounds.STREAMS_MAX, bounds.STREAMS_PER_USER_MAX)
        self.replays = bounds.Slots("replays", bounds.REPLAYS_MAX, 1)
        self.started = False  # Until the tokens have been read, it is not known who may come in.
        self.stopping = asyncio.Event()
        # Idle streams sleep, and must notice that their token has been revoked.
        keyring.on_change += [tail.wake_all for partition in partitions.values() for tail in partition.tails.values()]

    def partition(self, name: str | None = None) -> Partition:
        """By default the first."""
        if found := self.partitions.get(next(iter(self.partitions)) if name is None else name):
            return found
        raise Refused(f"this gateway serves no partition {name!r}, only {', '.join(self.partitions)}", "unknown")

    async def troubles(self) -> list[str]:
        """Once started, the database is left out: commands and streams do without it, and must still be sent here."""
        if not self.started:
            return [STARTING]

        async def trouble(partition: Partition) -> str | None:
            try:
                await asyncio.wait_for(partition.log.ends([REPLIES]), PROBE_SECONDS)
            except (BusError, TimeoutError):
                return f"The gateway cannot read the log of {partition.name}."
            return None

        return list(filter(None, await asyncio.gather(*map(trouble, self.partitions.values()))))

    async def metrics(self) -> list[Metric]:
        return [
            *self.registry.collect(),
            GaugeMetricFamily("evenhand_gateway_requests", "Requests being answered.", self.requests.total),
            GaugeMetricFamily("evenhand_gateway_streams", "Open streams.", self.streams.total),
            GaugeMetricFamily("evenhand_gateway_database_up", "1 if the tokens can be read.", self.keyring.reachable),
        ]


def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


_Name = Annotated[str, Path(openapi_examples={"default": {"value": "default"}})]


async def _partition_in_path(request: Request, partition: _Name) -> Partition:
    return backend_of(request).partition(partition)


InPath = Annotated[Partition, Depends(_partition_in_path)]
