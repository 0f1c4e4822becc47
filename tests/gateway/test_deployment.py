"""What a gateway meets among orchestrators and load balancers."""

import re

import httpx
import pytest
import sqlalchemy as sa
import typer

from evenhand.cli import main
from evenhand.cli.app import build
from evenhand.history.migrate import migrate
from evenhand.model.limits import RECORD_BYTES_MAX
from evenhand.wire import avro, json
from tests.gateway.support import API, ask, bearer, make_token
from tests.support.waiting import TIMEOUT, wait_for


def service_links(name):
    """What Kubernetes puts in every container's environment for one Service."""
    address, port = "127.0.0.1", f"{name}_PORT_9080_TCP"
    return {
        f"{name}_SERVICE_HOST": address, f"{name}_SERVICE_PORT": "9080", f"{name}_SERVICE_PORT_HTTP": "9080",
        f"{name}_PORT": f"tcp://{address}:9080", port: f"tcp://{address}:9080", f"{port}_PROTO": "tcp",
        f"{port}_PORT": "9080", f"{port}_ADDR": address,
    }  # fmt: skip


def commands_under(command):
    return [command, *(inner for child in getattr(command, "commands", {}).values() for inner in commands_under(child))]


def test_no_variable_that_kubernetes_sets_for_a_service_changes_an_option(monkeypatch):
    tried = set()
    for command in commands_under(typer.main.get_command(build())):
        for option in command.params:
            if service := re.fullmatch(r"(\w+?)_(PORT|SERVICE_HOST|SERVICE_PORT)\w*", option.envvar or ""):
                for name, value in service_links(service[1]).items():
                    monkeypatch.setenv(name, value)
                with command.make_context(command.name, []) as context:
                    assert context.params[option.name] == option.default, (command.name, option.envvar)
                tried.add(option.envvar)
    assert tried >= {"EVENHAND_PORT", "EVENHAND_METRICS_PORT"}


@pytest.mark.parametrize("port", ["tcp://127.0.0.1:9080", "65536", "-1", "http"])
def test_any_other_bad_port_is_refused(port, capsys):
    assert main(["gateway", "--port", port]) == 2
    assert "is not a number from 0 to 65535" in capsys.readouterr().err


def test_a_gateway_waits_for_postgresql_and_lets_nobody_in_meanwhile(spawn, sqlite_url, postgres_server, postgres_url):
    def allow_connections(allowed):
        server = sa.create_engine(postgres_server, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with server.connect() as connection:
            name = sa.make_url(postgres_url).database
            connection.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {allowed}")

    def status(path, secret=None):
        return httpx.get(url + path, headers=bearer(secret), timeout=TIMEOUT).status_code

    migrate(postgres_url)
    token = make_token(postgres_url, "rita", "reader")
    allow_connections(False)
    gateway = spawn("gateway", "--bus", sqlite_url, "--db", postgres_url, "--port", "0")
    wait_for(lambda: "not currently accepting connections" in gateway.output)
    url = re.search(r"Listening on (\S+), and waiting for the database", gateway.output)[1]
    assert [status(path) for path in ("/healthz", "/readyz", "/api/v1/whoami", "/")] == [200, 503, 503, 503]
    allow_connections(True)
    wait_for(lambda: status("/api/v1/whoami", token) == 200)
    assert status("/api/v1/whoami") == 401 and gateway.output.count("waiting for the database") == 1


@pytest.mark.parametrize("path", ["/healthz", "/readyz", f"{API}/queues", f"{API}/streams/events", "/", "/nowhere"])
def test_head_answers_as_get_does(dev, path):
    for headers in ({}, bearer(dev.tokens["reader"])):
        head = dev.http.head(path, headers=headers)
        with dev.http.stream("GET", path, headers=headers) as get:  # It waits on that connection if HEAD has not ended.
            assert (head.status_code, head.headers["content-type"]) == (get.status_code, get.headers["content-type"])


def test_around_the_size_limit_a_command_is_answered_or_too_large(dev):
    """The gateway adds a sender and a commandID, which must count."""

    def padded(length):
        selector = {"a": ["x" * 16_000] * 62, "b": ["x" * length]}
        return ask("missing", "k", {"x": 1}, nodeSelector=selector)

    room = RECORD_BYTES_MAX - len(avro.encode(json.parse_command(padded(0))))
    headers = bearer(dev.tokens["operator"])
    statuses = [
        dev.http.post(f"{API}/commands", json=padded(room - short), headers=headers).status_code
        for short in range(0, 130, 10)
    ]
    assert statuses == sorted(statuses, reverse=True) and set(statuses) == {200, 413}
