"""Metrics, health, logs and `evenhand status`, on the services as separate processes."""

import json
import re
import socket

import httpx
from prometheus_client.parser import text_string_to_metric_families

from evenhand.cli import main
from evenhand.client import BlockingClient
from evenhand.history.migrate import migrate
from evenhand.operations import status
from tests.gateway.support import QUEUES, app, ask, node
from tests.support.waiting import TIMEOUT, wait_for


def url_of(process):
    return wait_for(lambda: re.search(r"Serving .*?(http://[\d.:]+)", process.output))[1]


def samples(url):
    """By name and the values of the labels other than the partition."""
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=TIMEOUT).text)
    return {
        (sample.name, *(value for name, value in sample.labels.items() if name != "partition")): sample.value
        for family in families
        for sample in family.samples
    }


def readiness(url):
    return httpx.get(f"{url}/readyz", timeout=TIMEOUT).status_code


def test_separate_services_on_kafka_and_postgresql(spawn, kafka_url, postgres_url, tmp_path, capsys, monkeypatch):
    def examined():
        code = main(["status", "--json", "--bus", kafka_url, "--db", db_url])
        return code, json.loads(capsys.readouterr().out)

    db_url = f"{postgres_url}?schema=chosen"
    migrate(db_url)
    (tmp_path / "queues.yaml").write_text(QUEUES + "            properties: {preemption.dealy: 1s}\n")
    env = {"EVENHAND_BUS": kafka_url, "EVENHAND_DB": db_url, "EVENHAND_LOG_FORMAT": "json"}
    env |= {"EVENHAND_PORT": "0", "EVENHAND_METRICS_PORT": "0", "EVENHAND_QUEUES": str(tmp_path / "queues.yaml")}
    processes = [spawn("gateway", env=env), spawn("projector", env=env)]
    gateway, projector = map(url_of, processes)
    for url in (gateway, projector):  # There are no topics yet.
        assert (httpx.get(f"{url}/healthz", timeout=TIMEOUT).status_code, readiness(url)) == (200, 503)

    processes.append(spawn("scheduler", env=env))
    scheduler = url_of(processes[-1])
    wait_for(lambda: [readiness(url) for url in (gateway, projector, scheduler)] == [200] * 3)
    with BlockingClient(url=gateway, timeout=TIMEOUT) as client:
        client.send(node("n", gpu=4), app("b"), ask("b", "borrowed", {"gpu": 4}))
        client.send(app("a", "root.a"), ask("a", "owned", {"gpu": 3}))
    wait_for(lambda: samples(scheduler)["evenhand_preemptions_total",] == 1)
    wanted = {
        ("evenhand_scheduler_leading",): 1,
        ("evenhand_scheduler_lag",): 0,
        ("evenhand_commands_total",): 5,
        ("evenhand_asks_total",): 2,
        ("evenhand_allocations_total",): 1,
        ("evenhand_waiting_asks",): 1,
        ("evenhand_queue_used", "root.b", "gpu"): 4,
        ("evenhand_queue_demand", "root.a", "gpu"): 3,
        ("evenhand_queue_max", "root.a", "vcore"): 8,
    }
    found = samples(scheduler)
    assert {name: found.get(name) for name in wanted} == wanted and found["evenhand_batch_seconds_count",] > 2
    wait_for(lambda: samples(projector)["evenhand_projector_events_total",] > 10)
    assert samples(projector)["evenhand_projector_lag_seconds",] < TIMEOUT
    assert samples(gateway)["evenhand_http_requests_total", "send_commands", "200"] == 3

    monkeypatch.setattr(status, "ANSWER_SECONDS", TIMEOUT)
    code, shown = examined()
    assert code == 0 and f":{processes[-1].pid}/" in shown["leadership"]["leader"]
    assert any("preemption.dealy" in warning for warning in shown["warnings"])
    assert [process.stop() for process in processes] == [0] * 3
    monkeypatch.setattr(status, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(status, "_LAG_SECONDS_MAX", 0.1)
    code, shown = examined()
    assert code == 1 and [problem.split()[0] for problem in shown["problems"]] == ["History", "No"]

    lines = [json.loads(line) for process in processes for line in process.output.splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert any(line.get("partition") == "default" and "leading" in line["message"] for line in lines)


def test_status_names_all_that_is_missing(stack, capsys):
    assert main(["status", "--bus", stack.bus_url, "--db", stack.db_url]) == 1
    printed = capsys.readouterr().out
    assert printed.count("Problem") == 2 and "evenhand migrate" in printed


def test_a_gateway_that_cannot_start_says_why(stack, tmp_path, capsys):
    def complaint(*more):
        assert main(["gateway", "--bus", stack.bus_url, "--db", stack.db_url, "--port", "0", *map(str, more)]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    assert "evenhand migrate" in complaint()
    migrate(stack.db_url)
    assert "TLS certificate" in complaint("--tls-cert", tmp_path / "missing.pem")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in complaint("--port", taken.getsockname()[1])
