"""A real Prometheus scrapes `evenhand dev`, and answers each query of the dashboard."""

import json
import math
import re
import signal
from pathlib import Path

import httpx
import pytest
import yaml

from evenhand.local.process import HOST, Server, free_ports, require
from tests.gateway.support import API, app, ask, empty_dev, make_token, node
from tests.support.waiting import TIMEOUT, wait_for

ROOT = Path(__file__).parents[2]
RULES = ROOT / "monitoring" / "alerts.yaml"
DASHBOARD = json.loads((ROOT / "monitoring" / "dashboard.json").read_text())
VARIABLES = {"$partition": "default", "$resource": "gpu", "$queue": ".+", "$__rate_interval": "5m"}
QUEUES = """
partitions:
  - queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 200ms, preemption.grace: 1ms}
        queues: [{name: a, resources: {guaranteed: {gpu: 4}}}, {name: b}, {name: idle}]
"""


class Prometheus(httpx.Client):
    def data(self, route, **parameters):
        answer = self.get(f"/api/v1/{route}", params=parameters).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.data("query", query=query)["result"]]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """By then root.b has lost `lost`, has yet to give up `late` for `second`, and root.idle has never had work."""
    home, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    with empty_dev(home, QUEUES) as dev, Prometheus(base_url=f"http://{HOST}:{port}", timeout=TIMEOUT) as client:
        dev.tokens |= {role: make_token(dev.db, role, role) for role in ("reader", "operator")}
        job = {"job_name": "evenhand", "authorization": {"credentials": dev.tokens["reader"]}}
        job["static_configs"] = [{"targets": [dev.url.removeprefix("http://")]}]
        often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings = {"global": often, "rule_files": [str(RULES)], "scrape_configs": [job]}
        (home / "prometheus.yaml").write_text(yaml.safe_dump(settings))
        command = [require("prometheus", "Prometheus (`scripts/setup --test` does)")]
        command += [f"--config.file={home}/prometheus.yaml", f"--storage.tsdb.path={home}/tsdb"]
        server = Server("Prometheus", [*command, f"--web.listen-address={HOST}:{port}"], home / "prometheus.log")
        try:
            server.wait_until(lambda: server.has_logged("ready to receive web requests"))
            dev.given(node("n1", gpu=4), app("b"), ask("b", "late", {"gpu": 2}), ask("b", "lost", {"gpu": 2}))
            wait_for(lambda: client.values("evenhand_running_allocations") == [2])
            dev.given(app("a", "root.a"), ask("a", "first", {"gpu": 2}))
            wait_for(lambda: dev.get(f"{API}/preemptions")["rows"])
            dev.given({"kind": "Release", "applicationID": "b", "allocationKey": "lost"})
            dev.given(ask("a", "second", {"gpu": 2}))
            settled = "sum(evenhand_queue_preemptions_total) + sum(evenhand_queue_overdue_releases)"
            wait_for(lambda: client.values(settled) == [3] and len(dev.get(f"{API}/preemptions")["rows"]) == 2)
            client.dev = dev
            yield client
        finally:
            server.stop(signal.SIGKILL)


def filled_in(query):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)


def test_the_metrics_agree_with_history_and_an_idle_queue_has_zeros(prometheus):
    def by_queue(name):
        return [prometheus.values(f'evenhand_queue_{name}{{queue="root.{leaf}"}}') for leaf in ("a", "b", "idle")]

    counts = {
        "used": [2, 2, 0], "demand": [2, 0, 0], "waiting_asks": [1, 0, 0], "overdue_releases": [0, 1, 0],
        "preemptions_total": [0, 2, 0], "wait_seconds_count": [1, 2, 0],
    }  # fmt: skip
    assert {name: [value for (value,) in by_queue(name)] for name in counts} == counts
    [taking] = prometheus.dev.get(f"{API}/takings")["rows"]
    assert by_queue("work_lost_seconds_total") == [[0], [pytest.approx(taking["hoursLost"]["gpu"] * 3600)], [0]]
    [waits] = prometheus.dev.get(f"{API}/waits", queue="root.a")["rows"]
    assert by_queue("wait_seconds_sum")[::2] == [[pytest.approx(waits["longest"])], [0]]
    (oldest,), *others = by_queue("oldest_wait_seconds")
    assert 0.2 <= oldest < 2 * TIMEOUT and others == [[0], [0]]


def test_each_query_of_the_dashboard_has_an_answer(prometheus):
    queries = [filled_in(target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    assert len(queries) > 25
    wait_for(lambda: prometheus.values("rate(evenhand_http_requests_total[5m])"))  # A rate needs two scrapes.
    assert [query for query in queries if not any(map(math.isfinite, prometheus.values(query)))] == []
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled_in(variable["query"])).groups()
        offered[variable["name"]] = sorted({own[label] for own in prometheus.data("series", **{"match[]": series})})
    assert offered == {
        "partition": ["default"],
        "resource": ["gpu"],
        "queue": ["root", "root.a", "root.b", "root.idle"],
    }


def test_the_alerts_use_real_metrics_and_notice_this_cluster(prometheus):
    assert set(re.findall(r"evenhand_\w+", RULES.read_text())) <= set(prometheus.data("label/__name__/values"))
    wanted = {"EvenhandNoStandby", "EvenhandOverdueReleases", "EvenhandGuaranteeUnmet"}
    wait_for(lambda: {alert["labels"]["alertname"] for alert in prometheus.data("alerts")["alerts"]} == wanted)


def test_the_docs_name_every_metric_and_alert(prometheus):
    page = (ROOT / "docs" / "monitoring.md").read_text()
    names = [name.removeprefix("evenhand_") for name in prometheus.data("label/__name__/values") if "evenhand_" in name]
    names = {re.sub("_(bucket|count|sum)$", "", name) for name in names if not name.endswith("_created")}
    assert [name for name in [*names, *re.findall("alert: (.*)", RULES.read_text())] if f"`{name}`" not in page] == []
