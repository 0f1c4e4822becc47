"""A consumer group that Kafka's tools can describe, whose members give up a shard only when they are ready to.

Its subscriptions and assignments have the layout of any consumer's. What is Evenhand's own travels in their user data.
"""

from collections.abc import Mapping
from functools import partial

import msgspec
from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from evenhand.bus.errors import Unavailable
from evenhand.bus.interface import Group, Progress, Term, split_shard
from evenhand.bus.kafka.cluster import Cluster
from evenhand.bus.kafka.membership import KafkaMembership
from evenhand.bus.kafka.offsets import commit_offsets, fetch_offset
from evenhand.bus.kafka.sharing import Offer, hand_over

_REBALANCING = (errors.RebalanceInProgressError, errors.IllegalGenerationError, errors.UnknownMemberIdError)


class KafkaGroup(KafkaMembership, Group):
    """Members know a shard by its full name, so one group can serve the topics of several partitions."""

    _protocol_type = "consumer"

    def __init__(self, cluster: Cluster, group: str, names: Mapping[str, str]) -> None:
        super().__init__(cluster, names.values(), group)
        self._names = names
        self._offsets = cluster.separate()  # A join waits on the membership's own connection.

    async def lead(self, partition: str) -> Term:
        return await super().lead(self._names[partition])

    async def load(self, shard: str) -> Progress | None:
        attempt = partial(fetch_offset, self._offsets, self._group, self._names[shard])
        return await self._offsets.retry(f"read the offsets of group {self._group}", attempt)

    async def save(self, shard: str, progress: Progress) -> None:
        name = self._names[shard]
        term = self._terms.get(name)

        async def attempt() -> None:
            if term is None or term.lost.is_set():
                return
            try:
                await commit_offsets(self._offsets, self._group, {name: progress}, (self._generation, self._member))
            except _REBALANCING:
                raise Unavailable(f"Group {self._group} is sharing out its work.") from None

        await self._offsets.retry(f"commit the offsets of group {self._group}", attempt)

    async def close(self) -> None:
        await super().close()
        self._offsets.close()

    def _encode_offer(self, offer: Offer) -> bytes:
        topics = sorted({split_shard(name)[0] for name in offer.offered})
        return bytes(ConsumerProtocolMemberMetadata(0, topics, msgspec.json.encode(offer)).encode())

    def _assign(self, offers: Mapping[str, bytes]) -> dict[str, bytes]:
        own = {member: ConsumerProtocolMemberMetadata.decode(data).user_data for member, data in offers.items()}
        shares = hand_over({member: msgspec.json.decode(data, type=Offer) for member, data in own.items()})
        assignments = {}
        for member, (held, wanted) in shares.items():
            topics: dict[str, list[int]] = {}
            for topic, index in map(split_shard, held):
                topics.setdefault(topic, []).append(index)
            assignment = ConsumerProtocolMemberAssignment(0, list(topics.items()), msgspec.json.encode(wanted))
            assignments[member] = assignment.encode()
        return assignments

    def _accept(self, assignment: bytes) -> None:
        decoded = ConsumerProtocolMemberAssignment.decode(assignment)
        self._hold({f"{topic}#{index}" for topic, indices in decoded.assignment for index in indices})
        wanted = msgspec.json.decode(decoded.user_data, type=set[str])
        for name, term in self._terms.items():
            term.wanted = name in wanted
