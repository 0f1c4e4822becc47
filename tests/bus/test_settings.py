import json
from pathlib import Path

import pytest

from evenhand.bus import BusError, open_bus
from evenhand.bus.settings import parse_url
from evenhand.cli import main

ROOT = Path(__file__).parents[2]


def test_names_follow_the_topic_pattern_unless_set():
    settings = parse_url("kafka://a:1,[::1]:2?topic_pattern=ml-{topic}-{partition}")
    assert settings.servers == ("a:1", "[::1]:2")
    assert settings.topic_name("gpu", "events") == "ml-events-gpu"
    assert (settings.group, settings.writer_id("gpu")) == ("ml-schedulers-all", "ml-scheduler-gpu")

    settings = parse_url("kafka://a:1?group_id=g&transactional_id=t-{partition}")
    assert (settings.group, settings.writer_id("gpu")) == ("g", "t-gpu")


def test_the_url_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("EVENHAND_BUS_TIMEOUT", "3")
    monkeypatch.setenv("EVENHAND_BUS_REPLICAS", "2")
    settings = parse_url("kafka://a:1?replicas=5")
    assert (settings.timeout, settings.replicas) == (3, 5)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://me:s3cret@a:1", "must be kafka://"),
        ("sqlite:///", "must be kafka://"),
        ("kafka://me:s3cret@a:1", "EVENHAND_BUS_SASL_PASSWORD"),
        ("kafka://a", "a port for each host"),
        ("kafka://a:99999", "a port for each host"),
        ("kafka://a:1?sasl_pasword=s3cret", "unknown field `sasl_pasword`"),
        ("kafka://a:1?sasl_user=me&sasl_password=half&s3cret", "percent-encode"),
        ("kafka://a:1?sasl_password=s3cret", "go together"),
        ("kafka://a:1?timeout=0", "`timeout`"),
        ("kafka://a:1?sasl_mechanism=GSSAPI", "`sasl_mechanism`"),
        ("kafka://a:1?topic_pattern=x.{topic}", "needs both"),
        ("kafka://a:1?topic_pattern={partition}/{topic}", "`topic_pattern`"),
        ("kafka://a:1?transactional_id=one", "needs {partition}"),
        ("kafka://a:1?tls_ca=/no/such.pem", "Cannot load tls_ca /no/such.pem: No such file"),
        ("kafka://a:1?tls_cert=/no/such.pem&tls_key_password=s3cret", "Cannot load tls_cert"),
    ],
)
def test_a_bad_url_names_the_cause_and_no_secret(url, cause):
    with pytest.raises(BusError) as error:
        open_bus(url)
    assert cause in str(error.value) and "s3cret" not in str(error.value)


def test_a_bus_prints_without_its_password():
    url = "kafka://a:1?sasl_user=me&sasl_password=s3cret"
    assert str(open_bus(url)) == repr(parse_url(url)) == "Kafka at a:1"


def test_the_plan_follows_the_settings(capsys):
    bus = "kafka://a:1?topic_pattern=ml.{partition}.{topic}&replicas=1"
    assert main(["topics", "plan", "--bus", bus, "--partition", "a,b", "--role", "producer", "--json"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    topics = {row["name"]: row for row in rows if row["kind"] == "Topic"}
    assert len(topics) == 22
    assert topics["ml.b.journal"]["settings"].items() >= {"retention.ms": "-1", "min.insync.replicas": "1"}.items()
    subjects = {row["name"]: row["schema"] for row in rows if row["kind"] == "Subject"}
    assert {"ml.a.feed-value", "ml.b.commands.workload-evenhand.commands.Ask"} < subjects.keys()
    assert topics["ml.a.feed"]["partitions"] == 6 and all((ROOT / file).exists() for file in subjects.values())
    written = [row["name"] for row in rows if row.get("operation") == "Write"]
    assert written == ["ml.a.commands.workload", "ml.b.commands.workload"]


def test_the_plan_is_a_table_by_default(capsys):
    assert main(["topics", "plan"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["scheduler", "Write", "transactional-id", "evenhand.default.scheduler"] in rows
    assert main(["topics", "plan", "--role", "king"]) == 2
