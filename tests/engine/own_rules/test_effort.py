"""Batches are bounded under Evenhand's rules too, and a backlog is not tried again and again."""

import json
import random
from collections import Counter
from functools import reduce
from itertools import islice
from operator import or_
from types import SimpleNamespace

import pytest

from benchmarks import awkward
from benchmarks.mixtures import mixture
from benchmarks.simulating import script
from evenhand.engine.decide.evenhand.decider import EvenhandDecider
from evenhand.engine.decide.evenhand.offers import Appraiser
from evenhand.engine.decide.evenhand.planning import Planner
from evenhand.engine.decide.evenhand.preemption import Preemption
from evenhand.engine.index.evenhand.bitsets import Multiset, NumberIndex
from evenhand.engine.index.evenhand.openings import Openings
from evenhand.engine.index.evenhand.plans import Plans
from evenhand.engine.index.evenhand.ranking import Ranking
from evenhand.engine.rules.guarantees import entitled
from evenhand.model.messages import Allocation
from evenhand.simulation import Simulation
from evenhand.wire.script import read_lines
from tests.engine.cluster import Cluster, app, ask, configure, node, on_node, queues_file, release
from tests.engine.options import with_option
from tests.engine.own_rules.stories import queue, tree
from tests.engine.test_batches import RULES, in_small_batches

ROOT = RULES["Evenhand's"]


def test_notices_go_on_in_later_batches():
    cluster = Cluster(queues_file(root=ROOT))
    asks = [ask(f"a-{n}", nodeSelector={"zone": [f"z{n % 2}"]}) for n in range(70)]
    batches = in_small_batches(cluster, app("a"), *asks)
    assert max(len(batch.notices) for batch in batches) <= 20
    assert list(Counter(notice for batch in batches for notice in batch.notices).values()) == [1] * 70


def test_a_backlog_is_indexed_piece_by_piece_before_anything_starts():
    cluster = Cluster(queues_file(root=ROOT))
    cluster.given(node("n1", 1), app("a"), *(ask(f"a-{n}", priority=int(n in (0, 1199))) for n in range(1200)))
    reconfigure = configure() | {"config": queues_file("{name: a}, {name: c}", root=ROOT)}
    batches = in_small_batches(cluster, reconfigure, release("a-0"))
    started = [[line for line in batch.decisions if " on " in line] for batch in batches]
    assert not started[0] and [line for lines in started for line in lines] == ["a-1199 on n1"]


def test_each_node_of_a_large_cluster_can_go_and_come_back():
    cluster, names = Cluster(queues_file(root=ROOT)), [f"n{n:03}" for n in range(200)]
    cluster.given(*(node(name, 1) for name in names), app("a"), ask("a-0"), release("a-0"), ask("a-1"))
    cluster.given(release("a-1"), *({"kind": "RemoveNode", "nodeID": name} for name in names[1::2] + names[64:65]))
    cluster.given(*(node(name, 1) for name in names[1::2] + names[64:65]))
    assert cluster.send(*(ask(f"a-{n}") for n in range(200))).decisions == [f"a-{n} on n{n:03}" for n in range(200)]


def quota(name, gpus):
    return app(
        name, queue="root.team", tags={"namespace.resourcequota": json.dumps({"resources": {"gpu": {"value": gpus}}})}
    )


def test_a_quota_tag_changes_the_maximum_without_a_new_index():
    root = {"name": "root", "submitacl": "*", "properties": {"scheduling.rules": "evenhand"}, "queues": [{"name": "z"}]}
    partition = {"placementrules": [{"name": "provided", "create": True}], "queues": [root]}
    cluster = Cluster(json.dumps({"partitions": [partition]}))
    cluster.given(node("n1", 8), quota("a", 4), ask("a-1", 4), ask("a-2", 3))
    decider = cluster.engine.decider
    assert cluster.send(quota("b", 2), release("a-1")) and not cluster.running
    assert cluster.send(quota("c", 3)).decisions == ["a-2 on n1"]
    assert cluster.engine.decider is decider


def test_jobs_with_hosts_of_their_own_share_one_plan_for_the_quota_that_they_lack():
    cluster = Cluster(queues_file("{name: a, resources: {max: {gpu: 1}}}", root=ROOT))
    cluster.given(*(node(f"n{n}", 1, attributes={"host": f"n{n}"}) for n in range(9)), app("a"))
    cluster.given(ask("a-0", timeLimit=1000, nodeSelector={"host": ["n0"]}))
    for n, priority in enumerate((3, 1, 4, 2, 7, 5, 8, 6), 1):
        cluster.given(ask(f"a-{n}", priority=priority, nodeSelector={"host": [f"n{n}"]}))
        cluster.wait(3)
    assert len(cluster.engine.state.plans) == 1
    assert cluster.send(release("a-0")).decisions[-1] == "a-7 on n7"


def test_jobs_that_only_their_victims_could_make_entitled_take_turns_and_are_not_forgotten(monkeypatch):
    """`p` has its guarantee. The young work of `b` is cheapest, and taking it would not bring `p` within that."""
    parent = queue("p", queue("a"), queue("c", guaranteed=1), guaranteed=400)
    cluster = Cluster(queues_file(*tree(parent, queue("b"))))
    cluster.given(node("n1", 400), app("a", queue="root.p.a"), app("c", queue="root.p.c"), app("b"))
    cluster.given(ask("c-1", 200), ask("c-2", 200))
    cluster.wait(100, node("n2", 200), ask("b-1", 200))
    cluster.given(node("n3", 1), *(ask(f"a-{n}", 2 + n) for n in range(150)))
    assert not cluster.wait(31).victims
    calls, search = [], Preemption.for_guarantee
    monkeypatch.setattr(Preemption, "for_guarantee", lambda *given: calls.append(1) or search(*given))
    for n in range(10):
        cluster.given(ask(f"b-small-{n}"))
        cluster.given(release(f"b-small-{n}"))
    assert len(calls) <= 150
    cluster.given(on_node("UpdateNode", "n2", schedulable=False))
    assert cluster.wait(10).victims


def test_a_search_for_victims_prices_few_of_the_nodes(monkeypatch):
    """Each job has a size of its own, so no search can use the prices of another."""
    cluster = Cluster(queues_file("{name: a, resources: {guaranteed: {gpu: 5000}}}, {name: b}", root=ROOT))
    cluster.given(*(node(f"n{n}", 100 + n) for n in range(60)), app("a"), app("b"))
    for n in reversed(range(60)):
        cluster.given(ask(f"b-{n}", 100 + n))
    priced, offer = [], Appraiser.offer
    monkeypatch.setattr(Appraiser, "offer", lambda self, *rest: priced.append(self) or offer(self, *rest))
    cluster.given(*(ask(f"a-{n}", 80 + n) for n in range(10)))
    assert len(cluster.wait(31).victims) == 10 and len(priced) <= 40


def test_a_leaf_that_goes_over_its_guarantee_wakes_nobody_until_its_parent_does(monkeypatch):
    parent = queue("p", queue("b", guaranteed=1), guaranteed=2)
    cluster = Cluster(queues_file(*tree(queue("a", guaranteed=4), parent)))
    cluster.given(node("n1", 4), app("a"), app("b", queue="root.p.b"), ask("b-1"))
    assert not cluster.send(ask("a-1", 4)).decisions and not cluster.wait(40).victims
    calls, preempt = [], EvenhandDecider._preempt
    monkeypatch.setattr(
        EvenhandDecider, "_preempt", lambda *given, **named: calls.append(1) or preempt(*given, **named)
    )
    cluster.wait(1, ask("b-2", nodeID="n1"))
    assert not calls
    cluster.wait(1, ask("b-3", nodeID="n1"))
    assert calls


@pytest.mark.parametrize(
    ("lines", "option", "value"),
    [
        (lambda: awkward.sizes(0.4), "preemption.fairshare", "true"),
        (lambda: awkward.reclaim(0.2), "preemption.fairshare", "true"),
        (lambda: awkward.services(0.3), "preemption.relocate", "true"),
        (lambda: mixture(3, 0.3), "preemption.withinqueue", "lowerpriority"),
    ],
)
def test_an_optional_rule_passes_over_only_nodes_that_have_no_offer(monkeypatch, lines, option, value):
    simulation = Simulation(read_lines(script(with_option(lines(), option, value, requeue=2), own_rules=True)))
    hosts_for, offers = Appraiser.hosts_for, Counter()

    def checked(appraiser, demand):
        among = hosts_for(appraiser, demand)
        for host in simulation.engine.decider.index.hosts.slots.of(demand.pool) if appraiser.asking.optional else ():
            offer = appraiser.offer(demand, host, appraiser.room_of(host), ())
            offers["looked at" if host.bit & among else "passed over", bool(offer and offer.victims)] += 1
        return among

    monkeypatch.setattr(Appraiser, "hosts_for", checked)
    for _ in simulation:
        pass
    assert offers["looked at", True] and offers["passed over", False] and not offers["passed over", True]


WORKLOADS = {
    "services": lambda: awkward.services(1),
    "gangs": lambda: awkward.gangs(1),
    "plans on quotas": lambda: mixture(13, 0.5),
    "quota kept from entitled jobs": lambda: mixture(38, 1),
    "room kept from entitled jobs": lambda: mixture(29, 1.5),
    "a quota for each of many users": lambda: mixture(30, 4),
    "a limit kept from entitled jobs of many leaves": lambda: mixture(88, 2),
    "a maximum, and hosts of their own": lambda: mixture(93, 2),
    "within a queue": lambda: with_option(awkward.sizes(1), "preemption.withinqueue", "lowerpriority"),
    "nothing to relocate": lambda: with_option(awkward.services(1), "preemption.relocate", "true"),
    "fair share": lambda: with_option(awkward.sizes(1), "preemption.fairshare", "true"),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_awkward_workload_takes_little_work_for_each_allocation(name):
    """A step counts 40 or more. Waking a backlog in vain would count thousands."""
    simulation = Simulation(read_lines(script(WORKLOADS[name](), own_rules=True)))
    started = sum(type(message) is Allocation for outcome in simulation for message in outcome.messages)
    assert started >= 500 and simulation.engine.decider.work / started < (2000 if name == "fair share" else 1000)


def hasty(seed, scale):
    """A small mixture is over before the usual delay."""
    return Simulation(read_lines(script(with_option(mixture(seed, scale), "preemption.delay", "1s"), own_rules=True)))


@pytest.mark.parametrize(
    ("seed", "scale", "kind", "step", "most"),
    [
        pytest.param(101, 2, EvenhandDecider, "_preempt", 3, id="a change in another pool"),
        pytest.param(11, 3, Planner, "work_out", 1, id="an end elsewhere, for a plan that lacks quota"),
        pytest.param(72, 2, EvenhandDecider, "_try", 3, id="a guarantee that leaves share"),
        pytest.param(72, 2, Openings, "_spared", 5, id="kept hosts that are full"),
        pytest.param(40, 2, Plans, "gives_way", 8, id="plans on other hosts, under one maximum"),
        pytest.param(68, 2, EvenhandDecider, "_preempt", 0.5, id="a limit that a plan keeps again"),
    ],
)
def test_a_change_that_cannot_help_repeats_no_step(monkeypatch, seed, scale, kind, step, most):
    calls, method = [], getattr(kind, step)
    monkeypatch.setattr(kind, step, lambda *given, **named: calls.append(step) or method(*given, **named))
    for _ in hasty(seed, scale):
        pass
    assert 0 < len(calls) < most * 1000 * scale


@pytest.mark.parametrize(("seed", "scale"), [(190, 0.6), (105, 1), (68, 0.4)])
def test_no_entitled_job_that_is_set_aside_has_victims(seed, scale):
    simulation, searches = hasty(seed, scale), 0
    for _ in islice(simulation, 0, None, 5):
        if simulation.engine.next_due() != simulation.engine.state.now:
            index = simulation.engine.decider.index
            index.note_surpluses()
            for own in index.waiting.slots.of(index.waiting.preempting & ~index.waiting.gated):
                if entitled(own.leaf, own.total, index.quotas.claimed):
                    decision, searches = Preemption(index).for_guarantee(own.preemptors.first()), searches + 1
                    assert not (decision and decision.victims)
    assert searches > 100


def test_a_multiset_agrees_with_the_union_of_its_sets():
    rng, multiset, sets = random.Random(1), Multiset(), []
    for _ in range(2000):
        if sets and rng.random() < 0.5:
            multiset.remove(sets.pop(rng.randrange(len(sets))))
        else:
            sets.append(rng.getrandbits(40) & rng.getrandbits(40) & rng.getrandbits(40))
            multiset.add(sets[-1])
        assert multiset.union() == reduce(or_, sets, 0)


def test_an_index_of_numbers_finds_the_least_of_any_members():
    rng, index = random.Random(1), NumberIndex()
    numbers = [rng.randrange(50) << 20 for _ in range(100)]
    for slot, number in enumerate(numbers):
        index.flip(1 << slot, number)
    for _ in range(200):
        slots = rng.sample(range(100), rng.choice([1, 3, 30]))
        assert index.least(sum(1 << slot for slot in slots)) == min(numbers[slot] for slot in slots)


def test_a_ranking_agrees_with_a_look_at_each_class():
    rng, ranking, entries = random.Random(1), Ranking(), {}
    for _ in range(3000):
        slot = rng.randrange(400)
        old, new = entries.pop(slot, None), ((rng.randrange(50),), slot, SimpleNamespace(bit=1 << slot))
        if old and rng.random() < 0.3:
            ranking.remove(old)
        else:
            ranking.replace(old, new) if old else ranking.add(new)
            entries[slot] = new
        if some := rng.sample(list(entries.values()), min(len(entries), rng.choice([1, 3, 50]))):
            assert ranking.first(sum(entry[-1].bit for entry in some)) is min(some)[-1]
        assert ranking.before(new[:1]) == sum(entry[-1].bit for entry in entries.values() if entry[0] < new[0])
