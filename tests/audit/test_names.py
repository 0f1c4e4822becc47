"""Names as people type them."""

import pytest

from evenhand.audit import questions as q
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from tests.audit.scripts import app, ask, configure, node, queue, release


@pytest.fixture
def run(history):
    teams = queue("lab", queue("vision"), queue("dev")), queue("ops", queue("dev"))
    return history.play(
        [
            configure(*teams, queue("old", queue("vision"))),
            node("gpu-1", 2),
            app("train", "lab.vision"),
            app("idle", "ops.dev"),
            ask("train", "train-big", 9),
            ask("train", "train-1", 1),
            ask("train", " padded ", 1),
            configure(*teams, at=10),
            release("train", " padded ", at=20),
        ]
    )


def test_a_queue_may_be_named_by_the_end_of_its_path_if_that_is_unique(run, cli):
    assert [run.answer(q.DescribeQueue(name)).queue.queue for name in (" Vision", "ops.dev")] == [
        "root.lab.vision",
        "root.ops.dev",
    ]
    with pytest.raises(Refused, match=r"several queues are called 'dev': 'root.lab.dev' and 'root.ops.dev'"):
        run.answer(q.Asks(queue="dev"))
    with pytest.raises(Refused, match="several queues"):
        run.answer(q.Asks(queue="vision", at=5 * SECOND))
    assert "\nroot.lab " in cli(run, "get", "queues", "--queue", "lab").out
    assert (
        len(list(run.audit.rows(q.Asks(queue="VISION", cursor=run.answer(q.Asks(queue="VISION", limit=1)).next)))) == 1
    )


def test_spaces_around_a_name_count_only_if_history_has_them(run):
    assert [run.answer(q.Why(key)).allocation_key for key in (" train-1\t", " padded ")] == ["train-1", " padded "]
    assert len(run.rows(q.Asks(app="train ", node=" gpu-1", user=" alice "))) == 1
    assert len(run.rows(q.Nodes(name=" gpu "))) == 1


def test_a_part_of_a_name_finds_each_kind(run):
    def found(text):
        return [(row.kind, row.name) for row in run.rows(q.Names(text=text))]

    assert found(" RAIN") == [("key", "train-1"), ("key", "train-big"), ("app", "train")]
    assert found("lic") + found("pu-") + found("ps.d") == [
        ("user", "alice"),
        ("node", "gpu-1"),
        ("queue", "root.ops.dev"),
    ]
    assert found("padd") == [("key", " padded ")]
    assert found("%") == found("_") == []


def test_why_answers_for_the_asks_of_an_application_the_waiting_ones_first(run, cli):
    story = run.answer(q.Why("train", limit=2))
    assert [life.ask.allocation_key for life in story.lives] == ["train-big", "train-1"]
    assert (story.of_application, story.lives_omitted) == (True, 1)
    printed = cli(run, "why", "train").out
    assert "an application with 3 jobs" in printed and "train-big waits: NO_SUITABLE_NODE" in printed
    assert "with 0 jobs" in cli(run, "describe", "ask", "idle").out
