"""Bus URLs. Each Kafka setting is a parameter of the URL, or else the variable `EVENHAND_BUS_<NAME>`.

A URL may hold a password, so no message here quotes one.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta

from evenhand.bus.errors import BusError

FEED_SHARDS = 6  # Even shares for groups of two and of three.

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_PARTITION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_Pattern = Annotated[str, Meta(pattern=r"^([A-Za-z0-9_.-]|\{partition\}|\{topic\})+\Z", max_length=130)]
_Seconds = Annotated[float, Meta(gt=0, le=3600)]


class SqliteSettings(msgspec.Struct, frozen=True):
    path: Path


class KafkaSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    servers: tuple[str, ...]
    topic_pattern: _Pattern = "evenhand.{partition}.{topic}"
    group_id: str | None = None
    transactional_id: str | None = None
    replicas: Annotated[int, Meta(ge=1, le=100)] | None = None  # By default three, or as many as there are brokers.
    timeout: _Seconds = 10.0
    session_timeout: _Seconds = 6.0  # The least that a broker accepts by default.
    tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_key_password: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "SCRAM-SHA-512"
    sasl_user: str | None = None
    sasl_password: str | None = None
    client_id: Annotated[str, Meta(min_length=1, max_length=255)] = "evenhand"
    transaction_timeout: _Seconds = 300.0  # Room for a huge step. A successor does not wait for it.
    feed_partitions: Annotated[int, Meta(ge=1, le=10_000)] = FEED_SHARDS
    oauth_token_url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*\Z")] | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = None
    oauth_scope: str | None = None
    oauth_token_hook: str | None = None
    oauth_extensions: str = ""

    def __post_init__(self) -> None:
        if "{partition}" not in self.topic_pattern or "{topic}" not in self.topic_pattern:
            raise ValueError("topic_pattern needs both {partition} and {topic}")
        if self.transactional_id is not None and "{partition}" not in self.transactional_id:
            raise ValueError("transactional_id needs {partition}, or the partitions' writers would fence each other")
        if (self.sasl_user is None) != (self.sasl_password is None):
            raise ValueError("sasl_user and sasl_password go together")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        self._check_oauth()

    def _check_oauth(self) -> None:
        credentials = self.oauth_token_url, self.oauth_client_id, self.oauth_client_secret
        if any(credentials) and not all(credentials):
            raise ValueError("oauth_token_url, oauth_client_id and oauth_client_secret go together")
        if sum(map(bool, (self.sasl_user, self.oauth_token_url, self.oauth_token_hook))) > 1:
            raise ValueError("give only one of sasl_user, oauth_token_url and oauth_token_hook")
        if self.sasl_mechanism == "OAUTHBEARER" and not self.uses_oauth:
            raise ValueError("OAUTHBEARER needs oauth_token_url or oauth_token_hook")
        if not all(name.isalpha() and value and value.isprintable() for name, value in self.extensions.items()):
            raise ValueError("oauth_extensions is name=value[,name=value...], with names of letters")

    def __repr__(self) -> str:
        return f"Kafka at {','.join(self.servers)}"

    @property
    def uses_tls(self) -> bool:
        return self.tls or bool(self.tls_ca or self.tls_cert)

    @property
    def uses_oauth(self) -> bool:
        return bool(self.oauth_token_url or self.oauth_token_hook)

    @property
    def mechanism(self) -> str:
        return "OAUTHBEARER" if self.uses_oauth else self.sasl_mechanism

    @property
    def extensions(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self.oauth_extensions.split(",") if pair.strip())
        return {name.strip(): value.strip() for name, _, value in pairs}

    @property
    def group(self) -> str:
        """By default it follows the topic pattern, so that two installations on one cluster never meet."""
        return self.group_id or self.topic_name("all", "schedulers")

    def topic_name(self, partition: str, topic: str) -> str:
        whole, mark, shard = topic.partition("#")
        return self.topic_pattern.format(partition=partition, topic=whole) + mark + shard

    def lag_group(self, partition: str, service: str) -> str:
        """Kafka's tools describe only groups of ordinary consumers, so this is not the one that chooses leaders."""
        return f"{self.group_id}.{partition}.{service}" if self.group_id else self.topic_name(partition, service)

    def leader_group(self, service: str) -> str:
        if service == "scheduler":
            return self.group
        return f"{self.group_id}.{service}s" if self.group_id else self.topic_name("all", f"{service}s")

    def writer_id(self, partition: str, service: str = "scheduler") -> str:
        if self.transactional_id is None:
            return self.topic_name(partition, service)
        own = self.transactional_id.replace("{partition}", partition)
        return own if service == "scheduler" else f"{own}.{service}"


def parse_url(url: str) -> KafkaSettings | SqliteSettings:
    if (path := url.removeprefix("sqlite:///")) != url and path:
        return SqliteSettings(Path(path).absolute())
    if not url.startswith("kafka://"):
        raise BusError("The bus must be kafka://host:port[,host:port...] or sqlite:///file.")
    address, _, query = url.removeprefix("kafka://").partition("?")
    given = {
        name: value for name in KafkaSettings.__struct_fields__ if (value := os.getenv(f"EVENHAND_BUS_{name.upper()}"))
    }
    given.update(_parameters(query))
    try:
        return msgspec.convert({**given, "servers": _servers(address)}, KafkaSettings, strict=False)
    except msgspec.ValidationError as error:
        raise BusError(f"Bad bus setting: {str(error).replace('`$.', '`')}.") from None


def check_partition(partition: str) -> str:
    """The name becomes part of topic and file names."""
    if not _PARTITION.fullmatch(partition):
        raise BusError(f"A partition's name has up to 100 letters, digits, '.', '_' and '-', unlike {partition!r}.")
    return partition


def _servers(address: str) -> list[str]:
    if "@" in address:
        raise BusError("Give Kafka credentials as EVENHAND_BUS_SASL_USER and EVENHAND_BUS_SASL_PASSWORD.")
    servers = address.removesuffix("/").split(",")
    if not all((match := _SERVER.fullmatch(server)) and 0 < int(match[2]) < 65536 for server in servers):
        raise BusError("A Kafka bus is kafka://host:port[,host:port...], with a port for each host.")
    return servers


def _parameters(query: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query, keep_blank_values=True, strict_parsing=True)
    except ValueError:  # Its text would quote the rest of a password with an "&" in it.
        raise BusError("Each bus setting is name=value; percent-encode any '&' in a value.") from None
