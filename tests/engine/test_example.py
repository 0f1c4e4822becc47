"""examples/queues.yaml does what its comments say, and the file in the docs loads."""

import re
from pathlib import Path

import pytest

from evenhand.config import load, load_file
from evenhand.model.messages import Allocation, Release
from evenhand.model.quantities import SECOND
from tests.engine.cluster import Cluster, app, ask, node, release

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cluster():
    config = load_file(ROOT / "examples" / "queues.yaml")
    assert config.warnings == ()
    cluster = Cluster(config.text)
    teams = [app(team, queue=f"root.research.{team}", groups=[team]) for team in ("vision", "speech")]
    cluster.given(*(node(f"n{number}", 8) for number in range(8)), *teams)
    return cluster


def test_small_tasks_are_packed_on_one_node(cluster):
    cluster.given(*(ask(f"vision-{number}") for number in range(8)))
    assert set(cluster.running.values()) == {"n0"}


def test_team_borrows_everything_and_gives_back_after_the_minimum_run_time(cluster):
    assert len(cluster.given(*(ask(f"vision-{number}", 8) for number in range(8))).decisions) == 8
    cluster.given(ask("speech-1", 8))
    (request,) = cluster.exactly_after(300).of(Release)
    assert request.deadline_nano == (300 + 120) * SECOND
    assert cluster.given(release(request.allocation_key)).decisions[-1] == f"speech-1 on {request.node_id}"


def test_outsider_lands_in_a_small_sandbox_of_their_own(cluster):
    heard = cluster.given(app("x", queue="root.research.vision", user="yuki"), ask("x-1", 4), ask("x-2"))
    assert [allocation.queue for allocation in heard.of(Allocation)] == ["root.sandbox.yuki"]


def test_file_in_the_docs_loads():
    (text,) = re.findall(r"```yaml\n(partitions:.*?)```", (ROOT / "docs" / "configuration.md").read_text(), re.DOTALL)
    (partition,) = load(text).partitions
    assert list(partition.queues) == ["root", "root.vision", "root.speech"] and partition.settings.own_rules
