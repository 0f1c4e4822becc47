"""A batch is bounded by counted work, and ordinary workloads take little of it."""

import io
from collections import Counter

import pytest

from benchmarks import awkward
from benchmarks.mixtures import mixture
from evenhand.engine.decide.yunikorn.attempt import PreemptionAttempt
from evenhand.engine.index.yunikorn.parking import Candidate
from evenhand.model.commands import Delivery
from evenhand.model.messages import Allocation, Reply
from evenhand.model.quantities import SECOND
from evenhand.simulation import Simulation
from evenhand.wire import json, script
from tests.engine.cluster import Cluster, Heard, app, ask, configure, node, on_node, queues_file, release

RULES = {"YuniKorn's": "", "Evenhand's": "properties: {scheduling.rules: evenhand}"}
WORK_MAX = 1000


def in_small_batches(cluster, *commands):
    batches = [cluster.send(*commands, work_max=WORK_MAX)]
    while cluster.engine.next_due() == cluster.now:
        batches.append(cluster.step(work_max=WORK_MAX))
    return batches


@pytest.mark.parametrize("root", RULES.values(), ids=RULES)
def test_decisions_and_timers_go_on_in_later_batches_with_the_same_result(root):
    whole, cut = Cluster(queues_file(root=root)), Cluster(queues_file(root=root))
    commands = [node("n1", 60), app("a"), *(ask(f"a-{n}", timeLimit=10) for n in range(70))]
    for seconds, arrivals in ((0, commands), (10, [])):
        whole.now = cut.now = seconds * SECOND
        batches = in_small_batches(cut, *arrivals)
        assert len(batches) >= 3 and max(len(batch.decisions) for batch in batches) <= 20
        assert [message for batch in batches for message in batch] == whole.send(*arrivals)


def test_notices_go_on_in_later_batches():
    cluster = Cluster(queues_file())
    batches = in_small_batches(cluster, app("a"), *(ask(f"a-{n}", nodeSelector={"zone": ["x"]}) for n in range(70)))
    assert max(len(batch.notices) for batch in batches) <= 20
    assert len({notice for batch in batches for notice in batch.notices}) == 70


def test_commands_are_answered_while_a_backlog_is_indexed_for_a_new_configuration():
    cluster = Cluster(queues_file())
    cluster.given(node("n1", 1), app("a"), *(ask(f"a-{n}") for n in range(600)))
    assert cluster.engine.decider.index.waiting.waiters
    first = cluster.engine.step(0, _deliveries(configure("{name: a}, {name: c}"), release("a-0")), work_max=WORK_MAX)
    assert first.unfinished and len(cluster.engine.decider.index.waiting.waiters) < 300
    second = cluster.engine.step(0, _deliveries(on_node("Heartbeat", "n1", commandID="beat")), work_max=WORK_MAX)
    assert second.unfinished and [type(message) for message in second.messages] == [Reply]
    assert Heard(cluster.engine.step(0, []).messages).decisions == ["a-1 on n1"]


def test_the_first_search_for_victims_goes_through_a_large_cluster_in_several_batches():
    guarantees = ", ".join(f"{{name: {name}, resources: {{guaranteed: {{gpu: 600}}}}}}" for name in "ab")
    cluster = Cluster(queues_file(guarantees))
    cluster.given(app("a"), app("b"), *(each for n in range(1200) for each in (node(f"n{n}", 1), ask(f"a-{n}"))))
    cluster.given(ask("b-0"))
    cluster.now = 30 * SECOND
    victims = [batch.victims for batch in in_small_batches(cluster)]
    assert victims[:3] == [[], [], ["a-0"]]


def _deliveries(*commands):
    return [Delivery(json.parse_command(command)) for command in commands]


@pytest.mark.parametrize("workload", awkward.AWKWARD, ids=lambda workload: workload.__name__)
def test_awkward_workload_takes_a_few_steps_for_each_ask(workload):
    """A step, such as a try that fails, counts 10 or more. Waking a backlog in vain would count thousands."""
    simulation, work, started = Simulation(script.read_lines(io.BytesIO(json.encode_lines(workload(1))))), {}, 0
    for outcome in simulation:
        work[simulation.engine.decider] = simulation.engine.decider.work
        started += sum(type(message) is Allocation for message in outcome.messages)
    assert started >= 1000 and sum(work.values()) / started < 400


def _steps_for_each_ask(monkeypatch, lines):
    """The tries that fail, and the nodes that are examined for victims."""
    steps = Counter()

    def counted(method):
        return lambda *arguments: steps.update([method.__name__]) or method(*arguments)

    monkeypatch.setattr(Candidate, "park", counted(Candidate.park))
    monkeypatch.setattr(PreemptionAttempt, "examine", counted(PreemptionAttempt.examine))
    simulation = Simulation(script.read_lines(io.BytesIO(json.encode_lines(lines))))
    started = sum(type(message) is Allocation for outcome in simulation for message in outcome.messages)
    return steps["park"] / started, steps["examine"] / started


@pytest.mark.parametrize(
    ("seed", "scale", "tries", "nodes"),
    [(29, 3, 6, 0.2), (49, 1, 2, 0.6), (87, 2, 3, 0.1)],
    ids=["a maximum and a zone by turns", "guarantees of parents", "victims of a higher priority"],
)
def test_mixture_is_not_tried_in_vain(monkeypatch, seed, scale, tries, nodes):
    failed, examined = _steps_for_each_ask(monkeypatch, mixture(seed, scale))
    assert 0 < failed < tries and 0 < examined < nodes
