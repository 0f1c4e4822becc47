"""`run`, `logs`, `update` and `node drain`, with real workers and history."""

import re
from pathlib import Path

import pytest

from evenhand.cli import main
from evenhand.testing.background import embedded_in_background
from tests.client.cluster import OWN_QUEUES
from tests.support.processes import EVENHAND
from tests.support.waiting import TIMEOUT, wait_for
from tests.worker.site import open_site


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two nodes of one core each."""
    with embedded_in_background(tmp_path_factory.mktemp("stack"), OWN_QUEUES) as stack, open_site() as site:
        for name in ("n1", "n2"):
            site.worker(stack.bus_url, name, cores=1)
        yield stack, site


@pytest.fixture
def site(cluster):
    return cluster[1]


@pytest.fixture
def evenhand(cluster, capfd, monkeypatch):
    stack, site = cluster
    monkeypatch.setenv("EVENHAND_BUS", stack.bus_url)
    monkeypatch.setenv("EVENHAND_DB", stack.db_url)
    monkeypatch.setenv("EVENHAND_TIMEOUT", str(TIMEOUT))
    monkeypatch.chdir(site.home)

    def run(line, *command, status=0):
        result = main([*line.split(), *(["--", *map(str, command)] if command else [])])
        printed = capfd.readouterr()
        assert result == status, printed.err
        return printed

    return run


def test_run_follows_the_output_and_exits_with_the_jobs_status(evenhand, site, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    script = 'echo "$PASSED $GIVEN" "$@"; pwd; echo oops >&2; exit 3'
    line = "run --wait --key status --env PASSED --env GIVEN=a=b vcore=1"
    printed = evenhand(line, "sh", "-c", script, "-", "it's", "--wait", "$HOME", status=3)
    assert printed.out == f"on a=b it's --wait $HOME\n{site.home}\noops\n"
    assert "status exited with 3" in printed.err
    assert evenhand("logs status").out == printed.out
    [log] = site.logs.glob("status.*.log")
    assert str(log) in evenhand("why status").out
    assert str(log) in evenhand("describe ask status").out

    assert evenhand("run --wait --key status vcore=1", "echo", "again").out == "again\n"
    assert evenhand("logs status").out == "again\n"
    assert evenhand("logs status --all").out == f"{printed.out}again\n"
    log.unlink()
    assert f"the log is {log} on n" in evenhand("logs status --all", status=1).err


def test_a_job_is_ended_at_its_time_limit(evenhand):
    assert "TIMEOUT" in evenhand("run --wait --time-limit 0.3s vcore=1", "sleep", 60, status=124).err


def test_run_says_why_a_job_waits_and_hold_and_after_set_the_order(evenhand, cluster):
    stack, site = cluster
    assert evenhand("run --key first --hold vcore=1", "sh", "-c", "echo result > first.txt").out == "first\n"
    command = [*EVENHAND, "run", "--wait", "--after", "first", "vcore=1", "--", "cat", "first.txt"]
    second = site.spawn(stack.bus_url, "run", command)
    wait_for(lambda: re.search("It waits.*first", second.output))
    assert "has not run" in evenhand("logs first", status=1).err
    evenhand("update first --release --priority 5")
    assert second.wait(TIMEOUT) == 0
    assert "result\n" in second.output


def test_a_gang_fails_with_the_status_of_its_first_failure(evenhand):
    script = 'if [ $RANK = 1 ]; then printf "no newline"; exit 5; fi; exec sleep 60'
    printed = evenhand("run --wait --key pair --nodes 2 vcore=1", "sh", "-c", script, status=5)
    assert printed.out == evenhand("logs pair").out == "pair-1: no newline\n"


def test_a_gang_is_preempted_and_evicted_and_finishes_from_its_checkpoint(evenhand, cluster):
    stack, site = cluster

    def under_way(attempt):
        wait_for(lambda: f"attempt {attempt} is under way" in site.output("train-0"))

    job = site.script(Path(__file__).with_name("meeting_job.py"), site.home)
    evenhand("run --key train --nodes 2 --requeue 2 vcore=1", *job)  # From here on, no producer is alive.
    under_way(1)
    assert evenhand("run --wait --queue root.owner vcore=1", "echo", "urgent").out == "urgent\n"
    under_way(2)
    site.worker(stack.bus_url, "n3", cores=1)
    assert "n1 is empty" in evenhand("node drain n1 --evict --reason fan --wait").out
    under_way(3)
    (site.home / "finish").touch()

    output = evenhand("logs train --all --follow").out
    resumed, saved = ([int(step) for step in re.findall(rf"{word} (\d+)", output)] for word in ("resumes at", "saved"))
    assert resumed == [0, *saved[:2]]
    assert 0 < saved[0] < saved[1] < saved[2]
    last = re.findall(r"train-(\d): rank \1 of 2 ends on (n\d)", evenhand("logs train").out)
    assert sorted(node for _, node in last) == ["n2", "n3"]
    evenhand("run --wait --after train vcore=1", "true")  # So the gang has succeeded.
    evenhand("node drain n3")
    evenhand("node resume n1")


def test_a_drain_outlasts_the_node_and_lets_in_only_what_ends_in_time(evenhand):
    def waits(flags):
        return "still waits" in evenhand(f"ask maintenance tape=1 {flags} --wait-timeout 0.2s", status=1).err

    evenhand("node add robot tape=4 --device tape --taint fragile")
    assert waits("")
    evenhand("node drain robot")
    evenhand("node remove robot")
    assert "--absent" in evenhand("node drain robot --wait", status=1).err
    assert "robot is empty" in evenhand("node drain robot --absent --wait").out
    evenhand("node add robot tape=4 --device tape --taint fragile")
    assert waits("--tolerate fragile --time-limit 3h")
    assert "takes only work that ends by" in evenhand("node drain robot --at 2h").out
    assert waits("--tolerate fragile")
    assert '"devices":{"tape":[0]}' in evenhand("ask short tape=1 --tolerate fragile --time-limit 1h --wait --json").out
    evenhand("node resume robot")
    assert evenhand("ask long tape=1 --tolerate fragile --wait").out == "robot\n"
    evenhand("node remove robot")


@pytest.mark.parametrize(
    ("line", "command", "status", "cause"),
    [
        ("run vcore=1 echo hello", [], 2, "then `--` and the command"),
        ("run", ["true"], 2, "give amounts"),
        ("run --env 1A=b vcore=1", ["true"], 2, "not the name of a variable"),
        ("run --env NOT_SET_HERE vcore=1", ["true"], 2, "is not set here"),
        ("run --time-limit 2:30 vcore=1", ["true"], 2, "could be hours or minutes"),
        ("run --key orphan --after nothing vcore=1", ["true"], 1, "nothing"),
        ("run --queue root.nowhere vcore=1", ["true"], 0, "goes to root.default, not 'root.nowhere'"),
        ("update nothing --hold", [], 1, "no live or recently ended job"),
        ("update job", [], 2, "give --priority"),
        ("update job --hold --release", [], 2, "choose one"),
        ("logs nothing", [], 1, "nothing"),
        ("node drain n1 --at 2001-01-01", [], 2, "has passed"),
        ("node add n9 vcore=1 --device gpu", [], 2, "an amount of 'gpu'"),
        ("worker vcore=1", [], 2, "name the node first"),
    ],
)
def test_mistakes_are_named(evenhand, line, command, status, cause):
    assert cause in evenhand(line, *command, status=status).err
