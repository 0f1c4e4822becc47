"""Apache Kafka on loopback, in KRaft mode, from its own jars."""

import base64
import json
import secrets
import signal
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self

from evenhand.local.jars import kafka_jars
from evenhand.local.process import HOST, Server, free_ports, require, run

# One machine needs neither fifty partitions for each internal topic nor the patience of a wide network.
SMALL_AND_QUICK = {
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "log.cleaner.dedupe.buffer.size": "8388608",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}


class LocalKafka:
    """Keeps its data in `directory`, across restarts. A `broker` is an index from 0; without one, all are meant.

    `listeners` adds listeners by name and protocol, `properties` overrides the brokers' settings, and
    `format_arguments` go to Kafka's storage tool. `classes` is a directory of plug-ins.
    """

    def __init__(
        self,
        directory: Path,
        brokers: int = 1,
        *,
        heap: str = "512m",
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        classes: Path | None = None,
    ) -> None:
        self._directory = directory.absolute()
        self._brokers = range(brokers)
        self._heap = heap
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._overrides = properties or {}
        self._format_arguments = format_arguments
        self._classes = classes
        ports = iter(free_ports(brokers * len(self._protocols)))
        self._addresses = {name: [f"{HOST}:{next(ports)}" for _ in self._brokers] for name in self._protocols}
        self._servers: dict[int, Server] = {}

    @property
    def url(self) -> str:
        return f"kafka://{self.address()}"

    @property
    def running(self) -> bool:
        return all(server.running for server in self._servers.values())

    def address(self, listener: str = "PLAINTEXT") -> str:
        return ",".join(self._addresses[listener])

    def pid(self, broker: int = 0) -> int:
        return self._servers[broker].pid

    def start(self, broker: int | None = None) -> None:
        stopped = [index for index in self._chosen(broker) if index not in self._servers]
        java = [require("java", "Java 17 or later (Debian: default-jre-headless)")]
        java += ["-cp", f"{kafka_jars()}/*" + (f":{self._classes}" if self._classes else "")]
        java += [f"-Xmx{self._heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS"]
        with ThreadPoolExecutor() as pool:
            files = list(pool.map(partial(self._prepare, java, self._cluster_id()), stopped))
        for index, file in zip(stopped, files, strict=True):
            self._servers[index] = Server("Kafka", [*java, "kafka.Kafka", file], file.with_name("kafka.log"))
        for server in self._servers.values():
            server.wait_until(partial(server.has_logged, "Kafka Server started"))

    def stop(self, broker: int | None = None) -> None:
        # The last of several brokers would wait for minutes for a quorum that has gone.
        self._end(broker, signal.SIGKILL if broker is None and len(self._brokers) > 1 else signal.SIGTERM)

    def kill(self, broker: int | None = None) -> None:
        self._end(broker, signal.SIGKILL)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _chosen(self, broker: int | None) -> Sequence[int]:
        return self._brokers if broker is None else [self._brokers[broker]]

    def _end(self, broker: int | None, how: signal.Signals) -> None:
        for index in self._chosen(broker):
            if server := self._servers.pop(index, None):
                server.stop(how)

    def _cluster_id(self) -> str:
        file = self._directory / "cluster-id"
        if not file.exists():
            self._directory.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.urlsafe_b64encode(secrets.token_bytes(16)).rstrip(b"="))
        return file.read_text()

    def _prepare(self, java: list[str], cluster_id: str, index: int) -> Path:
        home = self._directory / f"broker-{index}"
        home.mkdir(exist_ok=True)
        file = home / "server.properties"
        file.write_text("".join(f"{key}={_escape(value)}\n" for key, value in self._properties(index, home).items()))
        if not (home / "data" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", f"--config={file}"]
            run("Formatting Kafka's storage", [*java, *tool, *self._format_arguments], home / "format.log")
        return file

    def _properties(self, index: int, home: Path) -> dict[str, str]:
        listeners = ",".join(f"{name}://{addresses[index]}" for name, addresses in self._addresses.items())
        replicas = min(3, len(self._brokers))
        return {
            "process.roles": "broker,controller",
            "node.id": str(index),
            "controller.quorum.voters": ",".join(f"{i}@{at}" for i, at in enumerate(self._addresses["CONTROLLER"])),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self._protocols.items()),
            "log.dirs": str(home / "data"),
            "offsets.topic.replication.factor": str(replicas),
            "transaction.state.log.replication.factor": str(replicas),
            "transaction.state.log.min.isr": str(min(2, replicas)),
            **SMALL_AND_QUICK,
            **self._overrides,
        }


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1 with backslash escapes, and a path may hold any character."""
    return json.dumps(value)[1:-1]
