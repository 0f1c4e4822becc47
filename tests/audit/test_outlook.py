"""The place in line, the expected start, and the rules that would let a job preempt."""

import copy
import random

import pytest

from evenhand.audit import questions as q
from evenhand.audit.why import forecast, outlook
from evenhand.engine import Engine
from evenhand.model.messages import Allocation
from evenhand.model.quantities import SECOND
from evenhand.simulation import Simulation
from tests.audit.scripts import OWN, app, ask, configure, drain, gang, lines, node, queue
from tests.support.seeds import seeds

FULL = [node("n1", 4), app("x"), ask("x", "old", 4, timeLimit=600)]
ASKED_AT = 40
SEEDS = seeds(6)
# What the rebuilt state leads to does not depend on the database, and each answer costs a simulation.
on_sqlite = pytest.mark.parametrize("shared_database", ["sqlite"], indirect=True)


def outlook_of(run, key="k", **more):
    return run.answer(q.Why(key, **more)).lives[-1].outlook


def test_a_job_is_told_its_place_and_its_start(history):
    script = [
        *FULL,
        ask("x", "first", 4, timeLimit=300),
        ask("x", "k", 4),
        ask("x", "urgent", 4, timeLimit=60, priority=1, at=1),
    ]
    told = outlook_of(run := history.play(script))
    assert (told.place, told.in_line, told.ahead) == (3, 3, ("urgent", "first"))
    assert (told.start_nano, told.node_ids, told.unknown) == (960 * SECOND, ("n1",), None)
    assert told.text == (
        "It is number 3 of 3 in the line of root.default, behind urgent and first. "
        "If all work runs to its time limit and no more arrives, it starts in 14m 20s, on n1."
    )
    assert outlook_of(run, outlook=False) is outlook_of(run, "old") is None


@pytest.mark.parametrize(
    ("script", "code", "text"),
    [
        ([*FULL, ask("x", "k", 1, held=True)], "HELD", "it is held"),
        (
            [*FULL, ask("x", "a", 1, held=True), ask("x", "b", 1, after=["a"]), ask("x", "k", 1, after=["b"])],
            "HELD",
            "it runs after a, which is held",
        ),
        ([*FULL, ask("x", "first", 4), ask("x", "k", 4)], "NO_TIME_LIMIT", "work that has no time limit (first)"),
        ([*FULL, ask("x", "a", 1), ask("x", "k", 1, after=["a"])], "NO_TIME_LIMIT", "no time limit (a)"),
        ([*FULL, gang("x", "k", 4, 4)], "NEEDS_CHANGE", "even if all other work ended"),
        ([*FULL, drain("n1"), ask("x", "k", 1)], "NEEDS_CHANGE", "even if all other work ended"),
    ],
)
@on_sqlite
def test_a_start_that_cannot_be_known_says_why(history, script, code, text):
    told = outlook_of(history.play(script))
    assert (told.start_nano, told.unknown) == (None, code)
    assert text in told.text


@pytest.mark.parametrize(("module", "bound"), [(outlook, "ASKS_MAX"), (forecast, "WORK_MAX")])
@on_sqlite
def test_beyond_its_bound_only_a_plan_gives_a_start(history, monkeypatch, module, bound):
    run = history.play([*FULL, ask("x", "first", 4, timeLimit=300), ask("x", "k", 4)])
    monkeypatch.setattr(module, bound, 1)
    assert (outlook_of(run, "first").start_nano, outlook_of(run).unknown) == (600 * SECOND, "TOO_FAR")


def crowd(seed):
    """All of it has arrived by `ASKED_AT`, and each job runs for its whole limit."""
    rng = random.Random(seed)
    own, keys = seed % 3 > 0, []
    options = [{}, {"fairshare.halflife": "2m"}, {"preemption.withinqueue": "lowerpriority"}]
    options += [{"preemption.fairshare": "true"}, {"application.sort.policy": "fair"}, {"preemption.relocate": "true"}]
    properties = (OWN if own else {}) | rng.choice(options) | {"preemption.delay": "20s"}
    limits = [{"users": ["*"], "maxresources": {"gpu": 8}}]
    leaves = queue("a", guaranteed={"gpu": 6}, limits=limits), queue("b", guaranteed={"gpu": 4}, maxapplications=1)
    script = [configure(*leaves, queue("c", max={"gpu": 8}), properties=properties)]
    script += [node(f"n{n}", {"gpu": 4}, devices={"gpu": 4}, taints=["spot"] * (n == 3)) for n in range(4)]
    script += [app(f"{leaf}{n}", leaf, f"user{n}", completingTimeout=900) for leaf in "abc" for n in range(2)]
    for number in range(24):
        owner, key, limit = rng.choice("abc") + rng.choice("01"), f"job{number}", rng.randint(5, 120)
        terms = {"timeLimit": limit, "runFor": limit, "priority": rng.randrange(2), "requeue": 9, "at": number * 1.5}
        earlier = [other for its, other in keys if its == owner][-1:]
        terms |= rng.choice([{}, {}, {"after": earlier}, {"tolerations": ["spot"]}])
        if own and rng.random() < 0.3:
            script.append(gang(owner, key, *[{"gpu": 2}] * rng.choice([2, 3]), onePerNode=rng.random() < 0.5, **terms))
        else:
            script.append(ask(owner, key, {"gpu": rng.choice([1, 2, 4])}, **terms))
        keys.append((owner, key))
    return [*script, drain("n0", evictAfter=60, at=ASKED_AT) if seed % 4 == 0 else app("idle", "a", at=ASKED_AT)]


def before_and_after_a_takeover(script, partition):
    """Which job gets an extra plan against starvation depends on when the leader began."""
    simulation, before = Simulation(lines(script, partition), None, 3000 * SECOND, 0, partition), []
    outcomes = iter(simulation)
    while not before or before[-1].time < ASKED_AT * SECOND:
        before.append(next(outcomes))
    simulation.engine = Engine(simulation.engine.state, partition)
    return before, list(outcomes)


def test_the_expected_start_is_what_then_happens(history):
    checked = 0
    for seed in SEEDS[:1] if history.database.postgresql else SEEDS:
        before, after = before_and_after_a_takeover(crowd(seed), partition := f"outlook{seed}")
        run = history.record(partition, before)
        allocations = [each for outcome in after for each in outcome.messages if type(each) is Allocation]
        starts = {each.job_id or each.allocation_id: each.timestamp_nano for each in reversed(allocations)}
        for application in {row.application_id for row in run.rows(q.Asks(at=ASKED_AT * SECOND, state="WAITING"))}:
            for life in run.answer(q.Why(application, ASKED_AT * SECOND)).lives:
                if life.outlook:
                    assert life.outlook.start_nano == starts.get(life.ask.job_id), (seed, life.ask.allocation_key)
                    checked += life.ask.job_id in starts
    assert checked >= (10 if history.database.postgresql else 60)


@pytest.mark.parametrize("rules", [{}, OWN], ids=["yunikorn", "evenhand"])
@pytest.mark.parametrize(
    "order",
    [{}, {"application.sort.priority": "disabled"}, {"application.sort.policy": "fair"}, {"fairshare.halflife": "1h"}],
    ids=["fifo", "by age", "fair", "past usage"],
)
@on_sqlite
def test_the_first_in_line_is_the_next_to_start(history, rules, order):
    rng = random.Random(1)
    script = [configure(queue("default"), properties=rules | order), node("one", {"gpu": 1}), node("cores", 9)]
    for number in range(3):
        script += [app(f"app{number}", user=f"user{number}"), ask(f"app{number}", f"held{number}", 3 - number)]
    for number in range(7):
        terms = {"priority": rng.randrange(2), "runFor": 10, "at": number / 10}
        script.append(ask(f"app{rng.randrange(3)}", f"k{number}", {"gpu": 1}, **terms))
    run = history.play(script)
    for before in (each for each in run.messages(Allocation) if each.timestamp_nano >= 10 * SECOND):
        assert outlook_of(run, before.allocation_key, at=before.timestamp_nano - 1).place == 1


def borrowed(*leaves, rules=OWN, **terms):
    script = [configure(*leaves, properties=rules), node("n1", 4), node("n2", 4), app("other", leaves[-1]["name"])]
    return [*script, *(ask("other", f"v{n}", 2, nodeID=f"n{n % 2 + 1}", **terms) for n in range(4)), app("x", "a")]


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ([*borrowed(queue("a"), queue("b")), ask("x", "k", 2)], ["preemption.fairshare: true"]),
        ([*borrowed(queue("a")), ask("x", "k", 2, priority=1)], ["preemption.withinqueue: lowerpriority"]),
        ([*borrowed(queue("a")), ask("x", "k", 2)], []),
        (
            [*borrowed(queue("a"), requeue=1)[:-3], app("x", "a"), ask("x", "k", 4)],
            ["preemption.relocate: true"],
        ),
        (
            [*borrowed(queue("a", guaranteed=4), queue("b"), rules={}, priority=1), ask("x", "k", 2)],
            ["scheduling.rules: evenhand"],
        ),
    ],
)
@on_sqlite
def test_a_rule_that_is_off_is_named_if_it_would_let_the_job_preempt(history, script, settings):
    waiting = [step.waiting for step in history.play(script).answer(q.Why("k")).lives[0].steps if step.waiting][-1]
    assert list(waiting.could_preempt_with) == settings
    assert all(f"It would preempt with {setting}." in waiting.no_preemption_text for setting in settings)
    for setting in settings:
        changed = copy.deepcopy(script)
        changed[0]["config"]["queues"][0]["properties"] |= dict([setting.split(": ")])
        assert history.play(changed).answer(q.Why("k")).lives[0].victims


def test_a_rule_is_named_also_if_a_job_ahead_would_use_it_first(history):
    script = [*borrowed(queue("a")), *(ask("x", key, 4, priority=1) for key in ("first", "second", "k"))]
    waiting = [step.waiting for step in history.play(script).answer(q.Why("k")).lives[0].steps if step.waiting][-1]
    assert waiting.could_preempt_with == ("preemption.withinqueue: lowerpriority",)


def test_why_prints_the_expected_start(history, cli, zone):
    zone("UTC")
    assert (
        "Its expected start is 1970-01-01 00:10:00.000" in cli(history.play([*FULL, ask("x", "k", 1)]), "why", "k").out
    )
