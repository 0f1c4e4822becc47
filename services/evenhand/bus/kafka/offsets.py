"""A group's offsets, as Kafka's tools show them."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from evenhand.bus.errors import BusError, Unavailable
from evenhand.bus.interface import Progress, split_shard
from evenhand.bus.kafka.cluster import GROUP, Cluster, by_topic
from evenhand.bus.kafka.failures import check
from evenhand.bus.parts import Part, cancel

_logger = logging.getLogger("evenhand.bus")

_PACE_SECONDS = 1.0
_DENIED_SECONDS = 60.0  # The ACL may be granted later.
_REPEAT_SECONDS = 600.0  # The offsets of a group without members expire unless they are committed again.
_LAST_SECONDS = 0.5
_NO_MEMBER = (-1, "")


async def commit_offsets(
    cluster: Cluster, group: str, offsets: Mapping[str, Progress], member: tuple[int, str] = _NO_MEMBER
) -> None:
    """`member` is a generation and a member's id."""
    request = OffsetCommitRequest(group, *member, -1, by_topic(offsets))
    response = await cluster.send_coordinator(GROUP, group, request)
    for name, (code,) in cluster.answers(response.topics, offsets).items():
        check(code, name)


async def fetch_offset(cluster: Cluster, group: str, name: str) -> Progress | None:
    topic, index = split_shard(name)
    response = await cluster.send_coordinator(GROUP, group, OffsetFetchRequest(group, [(topic, [index])]))
    check(response.error_code)
    offset, note, code = cluster.answers(response.topics, [name])[name]
    check(code, name)
    return None if offset < 0 else Progress(offset, note or "")


class Reporter(Part):
    """Commits the newest offsets that it is told, in the background. Nothing reads them back, so none is fatal."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster.separate()
        self._group = group
        self._offsets: dict[str, Progress] = {}
        self._unsent = asyncio.Event()
        self._reported_at = 0.0
        self._warned = False
        self._task = asyncio.create_task(self._keep_committing())

    def report(self, offsets: Mapping[str, int]) -> None:
        noted = {name: Progress(offset) for name, offset in offsets.items()}
        if noted != self._offsets or time.monotonic() > self._reported_at + _REPEAT_SECONDS:
            self._offsets, self._reported_at = noted, time.monotonic()
            self._unsent.set()

    async def close(self) -> None:
        await cancel(self._task)
        if self._unsent.is_set() and not self.closed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._commit(), _LAST_SECONDS)
        self.closed = True
        self._cluster.close()

    async def _keep_committing(self) -> None:
        while True:
            await self._unsent.wait()
            await asyncio.sleep(await self._commit())

    async def _commit(self) -> float:
        """Returns how long to rest."""
        offsets = self._offsets
        try:
            attempt = partial(commit_offsets, self._cluster, self._group, offsets)
            await self._cluster.retry(f"commit the offsets of group {self._group}", attempt)
        except Unavailable:
            return _PACE_SECONDS
        except BusError as error:
            if not self._warned:
                _logger.warning("Kafka's tools will not show this service's lag. %s", error)
            self._warned = True
            return _DENIED_SECONDS
        if self._offsets is offsets:
            self._unsent.clear()
        return _PACE_SECONDS
