"""Kafka and PostgreSQL through testcontainers, for a machine with a Docker engine."""

from contextlib import contextmanager

from testcontainers.community.postgres import PostgresContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from evenhand.local.jars import KAFKA_VERSION
from evenhand.local.kafka import SMALL_AND_QUICK
from evenhand.local.process import HOST, free_ports

KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"  # The library's own KafkaContainer only starts Confluent's images.


@contextmanager
def kafka():
    (port,) = free_ports(1)  # A broker must know the port that clients will use before it starts.
    properties = {
        "node.id": "1",
        "process.roles": "broker,controller",
        "controller.quorum.voters": "1@localhost:9093",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INSIDE",
        "listeners": "HOST://:9092,INSIDE://localhost:9094,CONTROLLER://localhost:9093",
        "advertised.listeners": f"HOST://{HOST}:{port},INSIDE://localhost:9094",
        "listener.security.protocol.map": "HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        **SMALL_AND_QUICK,
    }
    container = DockerContainer(KAFKA_IMAGE)
    container.ports["9092"] = HOST, port  # `with_bind_ports` would publish it on every address.
    container.with_envs(**{f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in properties.items()})
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"kafka://{HOST}:{port}"


@contextmanager
def postgres():
    with PostgresContainer("postgres:17", driver="psycopg") as container:
        yield container.get_connection_url()
