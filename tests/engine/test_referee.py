"""The referee objects to wrong decisions, so its silence in the other tests means something."""

import pytest

from evenhand.model import facts
from evenhand.model.quantities import SECOND
from tests.engine.cluster import Cluster, app, ask, node, queues_file


def referee_of(queues, *commands):
    cluster = Cluster(queues_file(queues))
    cluster.given(node("n1"), app("a"), app("b"))
    for command in commands:
        cluster.given(command)
    return cluster.follower.referee


@pytest.mark.parametrize(
    ("keys", "waiting", "objection"),
    [
        ("", ask("a-1", 3), "overfills"),
        ("", ask("a-1", nodeSelector={"zone": ["west"]}), "does not suit"),
        ("resources: {max: {gpu: 2}}", ask("a-1"), "passes a maximum"),
        ("limits: [{users: ['*'], maxresources: {gpu: 2}}]", ask("a-1"), "passes a limit"),
    ],
)
def test_wrong_allocation(keys, waiting, objection):
    referee = referee_of(f"{{name: a, {keys}}}, {{name: b}}", ask("a-0", 2), waiting)
    with pytest.raises(AssertionError, match=objection):
        referee.watch([facts.Allocated("a-1", "n1", adopted=False)])


@pytest.mark.parametrize(
    ("own", "other", "victims", "objection"),
    [
        ("", "", (), "cannot run"),
        ("", "", ("b-1", "b-2"), "needlessly"),
        ("", "resources: {guaranteed: {gpu: 3}}", ("b-1",), "law 2"),
        ("", "", ("a-0",), "law 3"),
        ("resources: {guaranteed: {gpu: 1}}", "", ("b-1",), "law 4"),
        ("", "properties: {priority.offset: 1}", ("b-1",), "law 6"),
        ("resources: {guaranteed: {gpu: 4}}, properties: {preemption.policy: fence}", "", ("b-1",), "law 7"),
    ],
)
def test_unlawful_preemption(own, other, victims, objection):
    queues = f"{{name: a, {own or 'resources: {guaranteed: {gpu: 4}}'}}}, {{name: b, {other}}}"
    referee = referee_of(queues, ask("a-0"), ask("b-1", 2), ask("b-2"), ask("a-1"))
    referee.state.now = 60 * SECOND
    with pytest.raises(AssertionError, match=objection):
        referee.watch([facts.Reserved("a-1", "n1"), facts.Claimed("a-1", victims)])


def test_missed_wake_up():
    referee = referee_of("{name: a}, {name: b}", ask("b-1", 4), ask("a-1"))
    referee.watch([facts.AskEnded("b-1", "STOPPED_BY_RM", "RELEASED", "", None, None)])
    with pytest.raises(AssertionError, match="waits, though it fits"):
        referee.check_at_rest()
