"""monitoring/alerts.yaml under promtool: each alert fires in its trouble, and none on a healthy cluster."""

import re
import subprocess
from pathlib import Path

import yaml

from evenhand.local.process import require

RULES = Path(__file__).parents[2] / "monitoring" / "alerts.yaml"
MINUTES = 70
LEADER, STANDBY = ('partition="p", instance="a"', 'partition="p", instance="b"')
QUEUE, GPUS = f'{LEADER}, queue="root.q"', f'{LEADER}, queue="root.q", resource="gpu"'
# In promtool's notation `0+5` grows by 5 a minute. A standby that lags and a queue that borrows are healthy.
HEALTHY = {
    f"scheduler_leading{{{LEADER}}}": "1",
    f"scheduler_leading{{{STANDBY}}}": "0",
    f"scheduler_ready{{{LEADER}}}": "1",
    f"scheduler_ready{{{STANDBY}}}": "1",
    f"scheduler_takeovers_total{{{LEADER}}}": "1",
    f"scheduler_lag{{{LEADER}}}": "20",
    f"scheduler_lag{{{STANDBY}}}": "50000",
    f"projector_writing{{{LEADER}}}": "1",
    f"projector_lag_seconds{{{LEADER}}}": "1",
    f"feed_lag_seconds{{{LEADER}}}": "1",
    'gateway_database_up{instance="a"}': "1",
    'http_requests_total{instance="a", status="200"}': "0+100",
    'http_requests_total{instance="a", status="503"}': "0+1",
    f"nodes{{{LEADER}}}": "100",
    f"lapsed_nodes{{{LEADER}}}": "5",
    f"quarantined_nodes{{{LEADER}}}": "0",
    f"queue_overdue_releases{{{QUEUE}}}": "0",
    f"queue_oldest_wait_seconds{{{QUEUE}}}": "3600",
    f"queue_used{{{GPUS}}}": "8",
    f"queue_demand{{{GPUS}}}": "4",
    f"queue_guaranteed{{{GPUS}}}": "4",
}
GONE = "gone"  # after five minutes
# The series that begin so get other values, and then exactly these alerts fire.
TROUBLES = [
    ({}, []),
    ({"scheduler_": GONE}, ["NotScraped", "NoLeader"]),
    ({"scheduler_leading": "0"}, ["NoLeader"]),
    ({f"scheduler_ready{{{STANDBY}": GONE}, ["NoStandby"]),
    ({"scheduler_takeovers": "0+1"}, ["LeaderFlapping"]),
    ({"scheduler_lag": "50000"}, ["CommandsBacklog"]),
    ({"projector_lag": "0+60"}, ["HistoryBehind"]),
    ({"projector_": GONE}, ["HistoryBehind"]),
    ({"feed_": GONE}, []),
    ({"feed_lag": "0+60"}, ["FeedBehind"]),
    ({"gateway_database_up": "0"}, ["GatewayWithoutDatabase"]),
    ({"http_requests": "0+100"}, ["GatewayErrors"]),
    ({"queue_overdue": "1"}, ["OverdueReleases"]),
    ({"quarantined": "5"}, ["NodesUnwell"]),
    ({"queue_used": "0"}, ["GuaranteeUnmet"]),
    ({"queue_used": "0", "queue_demand": "0"}, []),
    ({"queue_oldest": "90000"}, ["LongWait"]),
]


def promtool(*arguments):
    program = require("promtool", "Prometheus (`scripts/setup --test` does)")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def case(changes, firing):
    def values(name, healthy):
        written = next((value for start, value in changes.items() if name.startswith(start)), healthy)
        steps, count = (healthy, 5) if written == GONE else (written, MINUTES)
        return f"{steps if '+' in steps else steps + '+0'}x{count}"

    alerts = [{"labels": f'{{alertname="Evenhand{name}"}}', "value": 1} for name in firing]
    query = 'group by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": f"evenhand_{name}", "values": values(name, own)} for name, own in HEALTHY.items()],
        "promql_expr_test": [{"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": alerts}],
    }


def test_each_alert_fires_in_its_trouble_and_no_other(tmp_path):
    names = set(re.findall("alert: Evenhand(.*)", RULES.read_text()))
    assert names == {name for _, firing in TROUBLES for name in firing}
    assert f"{len(names)} rules found" in promtool("check", "rules", RULES)
    tests = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [case(*each) for each in TROUBLES]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "tests.yaml")
