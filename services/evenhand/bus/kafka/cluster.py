"""Connections to the brokers: finding who serves a topic, retrying under a deadline, and explaining failures."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from functools import cache
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from evenhand.bus.errors import BusError, Denied, MissingTopic, Unavailable, Unreachable
from evenhand.bus.settings import KafkaSettings

RETRY_SECONDS = 0.1
READ_COMMITTED = 1
EARLIEST, LATEST = -2, -1
_SPREAD_SECONDS = 0.5  # A new topic reaches the brokers one by one.
_REFUSED_LOGIN = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)
_PASSING = (  # Beside those that aiokafka calls retriable.
    OSError,
    errors.BrokerNotAvailableError,
    errors.ReplicaNotAvailableError,
    errors.StaleLeaderEpochCodeError,  # Its name for NETWORK_EXCEPTION.
    errors.ConcurrentTransactions,
    errors.InvalidProducerEpoch,
    errors.ProducerFenced,
    errors.UnknownError,  # Every code that is newer than it knows.
)
_T = TypeVar("_T")
Address = tuple[str, int]


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    protocols = ("SASL_PLAINTEXT", "SASL_SSL") if settings.sasl_user else ("PLAINTEXT", "SSL")
    return {
        "client_id": "evenhand",
        "security_protocol": protocols[settings.uses_tls],
        "ssl_context": _tls_context(settings) if settings.uses_tls else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_user,
        "sasl_plain_password": settings.sasl_password,
    }


@cache
def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise BusError(f"Cannot load tls_ca {settings.tls_ca}: {error.strerror}.") from None
    try:
        if settings.tls_cert:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.tls_cert, settings.tls_key, settings.tls_key_password or "")
    except OSError as error:
        raise BusError(f"Cannot load tls_cert {settings.tls_cert} with its key: {error.strerror}.") from None
    return context


def explain(error: BaseException, settings: KafkaSettings, action: str) -> BusError:
    """`action` completes "cannot ...". aiokafka wraps some errors, so the innermost one speaks."""
    while isinstance(error, errors.KafkaError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, BusError):
        return error
    if isinstance(error, _REFUSED_LOGIN):
        return Denied(f"{settings} refused the {settings.sasl_mechanism} login of user {settings.sasl_user!r}.")
    if isinstance(error, _DENIALS):
        return Denied(f"{settings} does not allow this user to {action}. `evenhand topics plan` lists the ACLs.")
    if isinstance(error, ssl.SSLCertVerificationError):
        return Denied(f"The certificate of {settings} is not trusted: {error.verify_message}. See tls_ca.")
    if isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason) and "CERTIFICATE" in error.reason:
        return Denied(f"{settings} wants a client certificate that it trusts. See tls_cert.")
    if isinstance(error, TimeoutError):
        return Unavailable(f"Cannot {action}: {settings} did not answer in time.")
    if isinstance(error, ConnectionRefusedError):
        return Unavailable(f"Cannot {action}: {settings} refused the connection.")
    if isinstance(error, ConnectionError | EOFError | errors.KafkaConnectionError):
        return Unavailable(f"Cannot {action}: {settings} closed the connection. It is down, or TLS or SASL differ.")
    passing = isinstance(error, _PASSING) or getattr(error, "retriable", False)
    return (Unavailable if passing else BusError)(f"Cannot {action} on {settings}: {str(error).rstrip('.')}.")


def check(code: int, detail: str | None = None) -> None:
    if code:
        raise errors.for_code(code)(*([detail] if detail else []))


class Cluster:
    """One connection per broker. A broker answers a connection's requests in order, so what waits needs its own."""

    def __init__(self, settings: KafkaSettings, wait_seconds: float = 0) -> None:
        """`wait_seconds` is the longest that a request asks a broker to hold back its answer."""
        self.settings = settings
        self._options = client_options(settings)
        self._wait_seconds = wait_seconds
        self._seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(settings.servers)]
        self._brokers: dict[int, Address] = {}
        self._leaders: dict[str, Address] = {}
        self._connections: dict[Address, Any] = {}
        self._connecting: defaultdict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed_at: dict[Address, float] = {}

    def separate(self, wait_seconds: float) -> "Cluster":
        """Has its own connections, and knows the same brokers, so that any of the first addresses may be lost."""
        other = Cluster(self.settings, wait_seconds)
        other._brokers = self._brokers
        return other

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def retry(self, action: str, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Tries until the deadline, unless no broker has ever answered: then the address is probably wrong."""
        clock = asyncio.get_running_loop().time
        started, failure = clock(), explain(TimeoutError(), self.settings, action)
        try:
            async with asyncio.timeout(self.settings.timeout + self._wait_seconds):
                while True:
                    try:
                        return await attempt()
                    except (OSError, errors.KafkaError, BusError) as error:
                        failure = explain(error, self.settings, action)
                    self._leaders.clear()
                    if isinstance(failure, Unavailable) and not self._brokers:
                        raise Unreachable(str(failure))
                    spreading = isinstance(failure, MissingTopic) and clock() < started + _SPREAD_SECONDS
                    if not (spreading or isinstance(failure, Unavailable)):
                        raise failure
                    await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError:
            raise failure from None

    async def send(self, address: Address, request: Any) -> Any:
        try:
            return await (await self._connection(address)).send(request)
        except (OSError, errors.KafkaError):
            self._failed_at[address] = asyncio.get_running_loop().time()
            if connection := self._connections.pop(address, None):
                connection.close()
            raise

    async def send_any(self, request: Any) -> Any:
        """The first addresses stay in the running, for a cluster that comes back elsewhere."""
        known = dict.fromkeys([*self._connections, *self._brokers.values(), *self._seeds])
        *others, last = sorted(known, key=lambda address: self._failed_at.get(address, 0))
        for address in others:
            try:
                return await self.send(address, request)
            except (OSError, errors.KafkaConnectionError):
                continue
        return await self.send(last, request)

    async def describe(self, names: Collection[str]) -> dict[str, list[Any]]:
        """The partitions of each topic that exists."""
        response = await self.send_any(MetadataRequest(list(names), allow_auto_topic_creation=False))
        self._brokers.clear()
        self._brokers.update((node, (host, port)) for node, host, port, _ in response.brokers)
        found = {}
        for code, name, _, partitions in response.topics:
            if code == errors.TopicAuthorizationFailedError.errno:
                raise explain(errors.TopicAuthorizationFailedError(), self.settings, f"use topic {name}")
            if code != errors.UnknownTopicOrPartitionError.errno:
                check(code)
                found[name] = partitions
        return found

    @property
    def broker_count(self) -> int:
        return len(self._brokers)

    async def leader(self, name: str) -> Address:
        if name not in self._leaders:
            if not (partitions := (await self.describe([name])).get(name)):
                raise missing(name, self.settings)
            node = next(leader for _, index, leader, *_ in partitions if index == 0)
            if node not in self._brokers:
                raise errors.LeaderNotAvailableError(name)
            self._leaders[name] = self._brokers[node]
        return self._leaders[name]

    async def offsets(self, names: Collection[str], which: int) -> dict[str, int]:
        async def ask(address: Address, led: list[str]) -> Any:
            return await self.send(address, OffsetRequest(-1, READ_COMMITTED, [(name, [(0, which)]) for name in led]))

        async def attempt() -> dict[str, int]:
            by_leader = defaultdict(list)
            for name in names:
                by_leader[await self.leader(name)].append(name)
            found = {}
            for response in await asyncio.gather(*(ask(*item) for item in by_leader.items())):
                for name, [(_, code, _, offset)] in response.topics:
                    check(code, name)
                    found[name] = offset
            return found

        return await self.retry(f"find the offsets of {', '.join(names)}", attempt)

    async def _connection(self, address: Address) -> Any:
        async with self._connecting[address]:
            if address in self._connections and not self._connections[address].connected():
                self._connections.pop(address).close()
            if address not in self._connections:
                # Half of the deadline, so that a silent broker leaves time to try another.
                patience = self.settings.timeout / 2
                async with asyncio.timeout(patience):
                    self._connections[address] = await create_conn(
                        *address, request_timeout_ms=1000 * (patience + self._wait_seconds), **self._options
                    )
            return self._connections[address]


def missing(name: str, settings: KafkaSettings) -> MissingTopic:
    return MissingTopic(f"{settings} has no topic {name}. A scheduler creates it, or see `evenhand topics plan`.")
