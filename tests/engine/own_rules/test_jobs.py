"""The terms of a single job, and the switch between the two sets of rules."""

import pytest

from evenhand.model.messages import Allocation, Release, Reply
from evenhand.model.quantities import SECOND
from tests.engine.cluster import app, ask, configure, node, on_node, release, remove_app
from tests.engine.own_rules.stories import asks, begin, gang, obey, plans, queue, started, tree, update

DAY = 86_400
PRODUCER = {"user": "ines", "role": "producer"}


def warnings(heard):
    return [warning for reply in heard.of(Reply) for warning in reply.warnings]


@pytest.mark.parametrize("rules", ["evenhand", "yunikorn"])
def test_time_limit_counts_from_the_start_and_is_not_requeued(start, rules):
    cluster = begin(start, nodes=(), scheduling_rules=rules)
    cluster.given(ask("a-1", timeLimit=60, requeue=3))
    assert cluster.wait(40, node("n1")).of(Allocation)[0].ends_by_nano == 100 * SECOND
    assert cluster.exactly_after(60).decisions == ["a-1 REQUESTED TIMEOUT"]
    assert cluster.given(release("a-1")).decisions == ["a-1 DONE TIMEOUT"]


def test_job_without_a_limit_gets_the_default_or_else_the_maximum(start):
    cluster = begin(start, queue("a", timelimit_default="1d12h"), queue("b"), timelimit_max="2w")
    heard = cluster.given(ask("a-1"), ask("b-1"), gang("b-g", 1), ask("a-2", timeLimit=14 * DAY))
    days = {own.allocation_key: own.ends_by_nano / SECOND / DAY for own in heard.of(Allocation)}
    assert days == {"a-1": 1.5, "b-1": 14, "b-g0": 14, "a-2": 14}


def test_limit_above_the_maximum_is_rejected(start):
    cluster = begin(start, timelimit_max="1h")
    heard = cluster.send(
        ask("a-1"), update("a-1", timeLimit=3601), ask("a-2", timeLimit=3601), gang("a-g", 1, timeLimit=3601)
    )
    assert (heard.refusals, started(heard)) == (["limit"] * 3, ["a-1"])


def test_dynamic_queue_inherits_the_new_properties(start):
    rule = "placementrules: [{name: provided, create: true}]"
    teams = queue("teams", fields={"parent": True}, timelimit_default="1w", preemption_withinqueue="lowerpriority")
    cluster = begin(start, teams, partition=rule, priority_max=5)
    heard = cluster.given(app("x", queue="root.teams.x"), ask("x-1", 4))
    assert heard.of(Allocation)[0].ends_by_nano == 7 * DAY * SECOND
    assert cluster.send(ask("x-2", priority=6, sender=PRODUCER), ask("x-3", priority=5)).refusals == ["forbidden"]
    assert cluster.exactly_after(30).victims == ["x-1"]


def test_only_an_operator_lengthens_the_limit_of_a_running_job(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 2, timeLimit=100), gang("a-g", 2, timeLimit=500), ask("a-2", timeLimit=10))
    longer = [update(key, timeLimit=900, sender=PRODUCER) for key in ("a-1", "a-g", "a-2")]
    assert cluster.send(*longer).refusals == ["forbidden"] * 2
    cluster.wait(50, update("a-1", timeLimit=200, sender={"user": "omar", "role": "operator"}))
    assert cluster.exactly_after(150).decisions == ["a-1 REQUESTED TIMEOUT"]


def test_limit_that_is_cut_to_less_than_has_run_ends_the_job_at_once(start):
    cluster = begin(start)
    cluster.given(ask("a-1"))
    assert cluster.wait(50, update("a-1", timeLimit=20, sender=PRODUCER)).decisions == ["a-1 REQUESTED TIMEOUT"]


def test_priority_max_binds_only_a_producer(start):
    cluster = begin(start, priority_max=5)
    high = [update("a-1", priority=6), ask("a-2", priority=6), gang("a-g", 1, priority=6)]
    cluster.given(ask("a-1", priority=5, sender=PRODUCER))
    assert cluster.send(*(command | {"sender": PRODUCER} for command in high)).refusals == ["forbidden"] * 3
    cluster.given(*high)


def test_ask_for_a_live_key_warns_of_each_field_that_it_ignores(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 8, timeLimit=5))
    assert warnings(cluster.given(ask("a-1", 8, timeLimit=5, commandID="same"))) == []
    heard = cluster.given(ask("a-1", 2, priority=3, timeLimit=9, requeue=1, held=True, commandID="other"))
    named = [name for name in ("priority", "timeLimit", "requeue", "held") if any(name in w for w in warnings(heard))]
    assert (len(named), len(warnings(heard)), heard.of(Allocation)[0].ends_by_nano) == (4, 4, 5 * SECOND)


@pytest.mark.parametrize("rules", ["evenhand", "yunikorn"])
def test_job_that_loses_its_node_is_requeued_only_so_often(start, rules):
    cluster = begin(start, nodes=(1, 1, 1), scheduling_rules=rules)
    heard = cluster.given(ask("a-1", requeue=1, timeLimit=60, tags={"run": "7"}))
    for _ in range(2):
        heard += cluster.wait(10, on_node("RemoveNode", cluster.running["a-1"]))
    first, second = heard.of(Allocation)
    assert (first.attempt, second.attempt, second.ends_by_nano) == (1, 2, 70 * SECOND)
    assert first.allocation_id != second.allocation_id
    assert [(own.allocation_id, own.phase, own.requeued, own.user, own.tags) for own in heard.of(Release)] == [
        (first.allocation_id, "DONE", True, "ines", {"run": "7"}),
        (second.allocation_id, "DONE", False, "ines", {"run": "7"}),
    ]


def test_requeued_job_keeps_its_age(start):
    cluster = begin(start, nodes=(1,))
    cluster.given(ask("a-1", requeue=1))
    cluster.wait(5, ask("a-2"))
    cluster.wait(50, on_node("RemoveNode", "n1"))
    assert started(cluster.wait(5, node("n2", 1))) == ["a-1"]


def test_job_that_fails_or_is_cancelled_is_not_requeued(start):
    cluster = begin(start)
    cluster.given(*asks("a-", 2, requeue=3), ask("b-1", requeue=3))
    heard = cluster.given(release("a-1", exitCode=1), release("a-2", graceful=True), remove_app("b", graceful=True))
    heard += obey(cluster, 10)
    assert (cluster.running, {own.requeued for own in heard.of(Release)}) == ({}, {False})


def test_late_confirmation_does_not_end_the_next_attempt(start):
    cluster = begin(start, nodes=(1, 1))
    (first,) = cluster.given(ask("a-1", requeue=1)).of(Allocation)
    cluster.given(on_node("RemoveNode", first.node_id))
    assert cluster.send(release("a-1", allocationID=first.allocation_id)).refusals == ["conflict"]


def test_held_job_gets_no_plan_and_gives_up_the_one_that_it_has(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 2), ask("a-2", 4), ask("a-3", 4, held=True))
    assert started(cluster.wait(10, ask("a-4", 2))) == []
    assert (started(cluster.given(update("a-2", held=True))), plans(cluster)) == (["a-4"], {})


def test_job_whose_hold_ends_goes_before_a_younger_one_with_a_plan(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 4), ask("a-2", 4, held=True))
    cluster.wait(1, ask("a-3", 4))
    cluster.wait(10, update("a-2", held=False))
    assert started(cluster.wait(10, release("a-1"))) == ["a-2"]


@pytest.mark.parametrize(
    "ending",
    [
        [release("a-1", exitCode=3)],
        [release("a-1", graceful=True), release("a-1", exitCode=0)],
        [on_node("RemoveNode", "n1")],
        [remove_app("a")],
    ],
    ids=["failure", "cancelled", "node", "application"],
)
def test_job_ends_with_the_one_that_it_is_after_and_names_it(start, ending):
    cluster = begin(start)
    cluster.given(ask("a-1"), ask("b-1", after=["a-1"]), gang("b-g", 1, after=["b-1"], held=True))
    messages = {own.allocation_key: own.message for own in cluster.given(*ending).of(Release)}
    assert "a-1" in messages["b-1"] and "b-1" in messages["b-g0"] and not cluster.follower.state.asks


def test_job_that_never_ran_or_timed_out_has_not_succeeded(start):
    cluster = begin(start)
    cluster.given(ask("a-1", 8), ask("a-2", timeLimit=5), ask("b-1", after=["a-1"]), ask("b-2", after=["a-2"]))
    heard = cluster.given(release("a-1"))
    heard += obey(cluster, 10)
    assert (started(heard), list(cluster.follower.state.asks)) == ([], [])


def test_job_waits_through_the_attempts_of_the_one_that_it_is_after(start):
    cluster = begin(start, nodes=(4, 4))
    cluster.given(ask("a-1", requeue=1), ask("a-2", after=["a-1"]))
    assert started(cluster.given(on_node("RemoveNode", cluster.running["a-1"]))) == ["a-1"]
    assert started(cluster.given(release("a-1"))) == ["a-2"]


def test_after_takes_remembered_keys_of_the_same_user_only(start):
    cluster = begin(start)
    cluster.given(app("b2", user="omar"), *asks("a-", 3))
    cluster.given(release("a-1"), release("a-2", exitCode=1))
    heard = cluster.wait(600, ask("b-1", after=["a-1"]), ask("b-2", after=["a-2"]))
    assert sorted(heard.decisions) == ["b-1 on n1", "b-2 DONE STOPPED_BY_RM"]
    heard = cluster.send(ask("b-3", after=["b-3"]), ask("b2-1", after=["a-1"]), ask("b2-2", after=["a-3"]))
    assert heard.refusals == ["unknown", "forbidden", "forbidden"]


def test_gangs_and_options_need_the_property(start):
    cluster = begin(start, scheduling_rules="yunikorn")
    assert "scheduling.rules" in cluster.send(gang("a-g", 1)).of(Reply)[0].reason
    options = {"preemption_withinqueue": "lowerpriority", "preemption_fairshare": "true", "preemption_relocate": "true"}
    idle = tree(queue("a", **options), queue("b"), fairshare_halflife="7d", scheduling_rules="yunikorn")
    heard = cluster.given(configure(*idle) | {"commandID": "idle"}, ask("a-1", 4))
    assert sum("scheduling.rules" in warning for warning in warnings(heard)) == 4
    cluster.given(ask("a-2", 4, priority=9))
    assert cluster.wait(100).victims == []


def test_rules_are_not_changed_back_while_a_gang_is_alive(start):
    cluster, back = begin(start), configure(*tree(scheduling_rules="yunikorn"))
    cluster.given(gang("a-g", 8))
    assert cluster.send(back).refusals == ["conflict"]
    cluster.given(release("a-g"), back)


def test_plans_come_and_go_with_the_rules(start):
    cluster = begin(start, scheduling_rules="yunikorn")
    cluster.given(ask("a-1", 2, timeLimit=500), ask("a-2", 4))
    assert started(cluster.wait(10, configure(*tree()), ask("a-3"))) == []
    assert plans(cluster) == {"a-2": (500, "n1")}
    assert (started(cluster.given(configure(*tree(scheduling_rules="yunikorn")))), plans(cluster)) == (["a-3"], {})


@pytest.mark.parametrize(("before", "after"), [("yunikorn", "evenhand"), ("evenhand", "yunikorn")])
def test_preemption_under_way_outlasts_a_change_of_rules(start, before, after):
    queues = queue("a", guaranteed=2), queue("b")
    cluster = begin(start, *queues, scheduling_rules=before)
    cluster.given(*asks("b-", 6))
    cluster.given(ask("a-1", 2))
    assert len(cluster.wait(35).victims) == 2
    heard = cluster.given(configure(*tree(*queues, scheduling_rules=after)))
    heard += obey(cluster, 100)
    assert (heard.victims, started(heard)) == ([], ["a-1"])
