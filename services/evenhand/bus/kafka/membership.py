"""Leadership by Kafka's group protocol. Leaders go on deciding through a rebalance that leaves them their partition."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiokafka import errors
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from evenhand.bus.errors import BusError, Unavailable
from evenhand.bus.interface import Membership, Term
from evenhand.bus.kafka.cluster import GROUP, RETRY_SECONDS, Cluster
from evenhand.bus.kafka.failures import Incomplete, check, explain
from evenhand.bus.kafka.sharing import Offer, share
from evenhand.bus.parts import Outage, Part, cancel, wait

_HEARTBEAT_SECONDS = 0.3  # A standby learns from its heartbeat that the leader has gone.
_LEAVE_SECONDS = 2
_PROTOCOL = "evenhand"


class _Term(Term):
    def __init__(self, on_resign: Callable[[], None]) -> None:
        super().__init__()
        self._on_resign = on_resign

    def resign(self) -> None:
        if not self.lost.is_set():
            self._on_resign()


class KafkaMembership(Membership, Part):
    _protocol_type = _PROTOCOL

    def __init__(self, cluster: Cluster, partitions: Collection[str], group: str) -> None:
        self._group = group
        self._settings = cluster.settings
        self._offered = sorted(partitions)
        self._cluster = cluster.separate(cluster.settings.session_timeout)
        self._member = ""
        self._generation = -1
        self._confirmed_at = time.monotonic()
        self._terms: dict[str, Term] = {}
        self._resigned: set[str] = set()
        self._rejoin = asyncio.Event()
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._task = asyncio.create_task(self._stay())

    async def lead(self, partition: str) -> Term:
        while partition not in self._terms:
            if self._failure:
                raise self._failure
            self._changed.clear()
            await self._changed.wait()
        return self._terms[partition]

    def withdraw(self, partition: str) -> None:
        self._offered = [name for name in self._offered if name != partition]
        self._resign(partition)

    async def close(self) -> None:
        await cancel(self._task)
        self.closed = True
        self._end(BusError("The membership was closed."))
        self._cluster.close()  # A join may still be waiting on that connection.
        member, self._member = self._member, ""
        if member:
            with suppress(OSError, errors.KafkaError, BusError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._send(LeaveGroupRequest(self._group, member))
        self._cluster.close()

    async def _stay(self) -> None:
        action = f"join group {self._group}"
        outage = Outage(action)
        self._rejoin.set()
        while True:
            try:
                await (self._join() if self._rejoin.is_set() else self._heartbeat())
                outage.end()
                await wait(self._rejoin, _HEARTBEAT_SECONDS)
            except errors.RebalanceInProgressError:
                self._rejoin.set()
            except (errors.UnknownMemberIdError, errors.IllegalGenerationError) as error:
                if isinstance(error, errors.UnknownMemberIdError):
                    self._member = ""
                self._lose_all()
            except Exception as error:
                failure = explain(error, self._settings, action)
                if not isinstance(failure, Unavailable):
                    self._end(failure)
                    return
                self._cluster.forget_routes()
                if time.monotonic() > self._confirmed_at + self._settings.session_timeout:
                    outage.report(failure)
                    self._lose_all()
                await asyncio.sleep(RETRY_SECONDS)

    async def _send(self, request: Any) -> Any:
        return await self._cluster.send_coordinator(GROUP, self._group, request)

    async def _heartbeat(self) -> None:
        check((await self._send(HeartbeatRequest(self._group, self._generation, self._member))).error_code)
        self._confirmed_at = time.monotonic()

    async def _join(self) -> None:
        group, session_ms = self._group, int(1000 * self._settings.session_timeout)
        offer = Offer(self._offered, list(self._terms), sorted(self._resigned), self._generation)
        protocols = [(_PROTOCOL, self._encode_offer(offer))]
        joined = await self._send(
            JoinGroupRequest(group, session_ms, session_ms, self._member, None, self._protocol_type, protocols)
        )
        if joined.error_code == errors.MemberIdRequired.errno:
            self._member = joined.member_id
            return
        check(joined.error_code)
        self._member = joined.member_id
        # Only the member that the broker picks is sent the offers.
        shares = list(self._assign({member: data for member, *_, data in joined.members}).items())
        synced = await self._send(SyncGroupRequest(group, joined.generation_id, self._member, None, shares))
        check(synced.error_code)
        if not synced.member_assignment:
            raise Incomplete(self._settings, "an assignment")
        self._generation, self._confirmed_at = joined.generation_id, time.monotonic()
        self._resigned.difference_update(offer.resigned)  # What was resigned meanwhile needs another round.
        self._accept(synced.member_assignment)
        if not self._resigned:
            self._rejoin.clear()

    def _encode_offer(self, offer: Offer) -> bytes:
        return msgspec.json.encode(offer)

    def _assign(self, offers: Mapping[str, bytes]) -> dict[str, bytes]:
        shares = share({member: msgspec.json.decode(data, type=Offer) for member, data in offers.items()})
        return {member: msgspec.json.encode(led) for member, led in shares.items()}

    def _accept(self, assignment: bytes) -> None:
        self._hold(msgspec.json.decode(assignment, type=set[str]))

    def _hold(self, partitions: set[str]) -> None:
        partitions -= self._resigned
        for partition in self._terms.keys() - partitions:
            self._terms.pop(partition).lost.set()
        for partition in partitions - self._terms.keys():
            self._terms[partition] = _Term(partial(self._resign, partition))
        self._changed.set()

    def _resign(self, partition: str) -> None:
        self._resigned.add(partition)
        self._hold(set(self._terms))
        self._rejoin.set()

    def _lose_all(self) -> None:
        self._hold(set())
        self._rejoin.set()

    def _end(self, failure: Exception) -> None:
        self._failure = failure
        self._lose_all()
