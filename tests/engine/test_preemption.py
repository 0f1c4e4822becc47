"""Rounds, claims, and the finer points of choosing victims."""

import pytest

from evenhand.model.messages import Preemptor, Release
from evenhand.model.quantities import SECOND
from tests.engine.cluster import app, ask, configure, node, on_node, release, remove_app


def owner(gpu, keys=""):
    """`a` has the guarantee; `b` borrows."""
    return f"{{name: a, resources: {{guaranteed: {{gpu: {gpu}}}}}}}, {{name: b, {keys}}}"


def borrowed(cluster, count=4):
    cluster.given(node("n1", count), app("a"), app("b"), *(ask(f"b-{n}") for n in range(1, count + 1)))
    return cluster


def test_request_and_done_both_name_the_preemptor(start):
    cluster = borrowed(start(owner(1, "properties: {preemption.grace: 45s}")))
    cluster.given(ask("a-1"))
    (request,) = cluster.exactly_after(30).of(Release)
    assert (request.preemptor, request.deadline_nano) == (Preemptor("a-1", "a", "root.a"), 75 * SECOND)
    cluster.given(remove_app("a"))
    (done,) = cluster.given(release("b-4")).of(Release)
    assert (done.termination_type, done.preemptor) == ("PREEMPTED_BY_SCHEDULER", request.preemptor)


def test_each_overdue_victim_costs_a_round_and_after_three_the_ask_only_waits(start):
    cluster = borrowed(start(owner(1)), count=5)
    cluster.given(ask("a-1"))
    assert cluster.exactly_after(30).victims == ["b-5"]
    for overdue, victims in (("b-5", ["b-4"]), ("b-4", ["b-3"]), ("b-3", [])):
        heard = cluster.exactly_after(300)
        assert (heard.victims, heard.notices[0]) == (victims, f"Release of {overdue} is overdue")
    assert cluster.wait(10_000).decisions == []
    assert cluster.given(release("b-4")).decisions == ["b-4 DONE PREEMPTED_BY_SCHEDULER", "a-1 on n1"]


def test_overdue_release_frees_the_room_without_a_confirmation(start):
    cluster = borrowed(start(owner(1, "properties: {preemption.overdue: release}")))
    cluster.given(ask("a-1"))
    cluster.wait(30)
    heard = cluster.exactly_after(300)
    assert (heard.decisions, heard.notices) == (["b-4 DONE PREEMPTED_BY_SCHEDULER", "a-1 on n1"], [])
    assert cluster.send(release("b-4", terminationType="PREEMPTED_BY_SCHEDULER")).refusals == ["unknown"]


def test_claim_on_what_is_leaving_anyway_takes_no_victim_and_no_round(start):
    cluster = borrowed(start(owner(1)))
    cluster.given(ask("a-1"), release("b-1", graceful=True))
    assert cluster.wait(30, ask("b-5", priority=9)).victims == []
    assert (cluster.reserved, cluster.follower.state.asks["a-1"].rounds) == ({"a-1": "n1"}, 0)
    assert cluster.given(release("b-1")).decisions[-1] == "a-1 on n1"


def test_request_is_not_taken_back_when_the_preemptor_runs_elsewhere(start):
    cluster = borrowed(start(owner(1)))
    cluster.given(ask("a-1"))
    cluster.wait(30)
    assert cluster.given(node("n2", 1)).decisions == ["a-1 on n2"]
    assert cluster.exactly_after(300).notices == ["Release of b-4 is overdue"]


def test_claim_ends_when_its_node_is_drained(start):
    cluster = borrowed(start(owner(1)))
    cluster.given(ask("a-1"))
    cluster.wait(30)
    cluster.given(on_node("UpdateNode", "n1", schedulable=False))
    assert cluster.reserved == {}
    assert cluster.given(on_node("UpdateNode", "n1", schedulable=True)).victims == []
    assert cluster.reserved == {"a-1": "n1"}


def test_preemptor_that_grows_uses_another_round(start):
    cluster = borrowed(start(owner(2)))
    cluster.given(ask("a-1"))
    cluster.wait(30)
    assert cluster.given(ask("a-1", 2)).victims == ["b-3"]


def test_claim_shields_its_node_so_a_second_preemptor_comes_after_the_first(start):
    cluster = borrowed(start(owner(2)))
    cluster.given(ask("a-1"), ask("a-2"))
    assert cluster.wait(30).victims == ["b-4"]
    assert cluster.given(release("b-4")).decisions[1:] == ["a-1 on n1", "b-3 REQUESTED PREEMPTED_BY_SCHEDULER"]


def test_claim_holds_freed_quota_against_an_ask_that_could_run_elsewhere(start):
    cluster = start(f"{{name: p, resources: {{max: {{gpu: 2}}}}, queues: [{owner(2)}]}}")
    apps = [app(name, queue=f"root.p.{name}") for name in "ab"]
    cluster.given(node("n1"), node("n2"), *apps, ask("b-1"), ask("b-2"))
    cluster.given(ask("a-1", 2), ask("b-3"))
    assert sorted(cluster.wait(30).victims) == ["b-1", "b-2"]
    assert cluster.given(release("b-1")).decisions == ["b-1 DONE PREEMPTED_BY_SCHEDULER"]
    assert cluster.given(release("b-2")).decisions[1:] == ["a-1 on n1"]


def test_small_victim_is_spared_once_a_large_one_is_taken(start):
    cluster = start(owner(3))
    cluster.given(node("n1"), app("a"), app("b"), ask("b-large", 3), ask("b-small"))
    cluster.given(ask("a-1", 3))
    assert cluster.wait(30).victims == ["b-large"]


@pytest.mark.parametrize(
    ("on_n1", "victims"),
    [
        ([ask("b-1", 2)], ["b-1"]),
        ([ask("b-1"), ask("b-2")], ["b-3"]),
        ([ask("b-1", 2, originator=True)], ["b-3"]),
    ],
    ids=["smaller node ID", "fewest victims", "no originator"],
)
def test_choice_of_node(start, on_n1, victims):
    cluster = start(owner(2))
    cluster.given(node("n1", 2), node("n2", 2), app("a"), app("b"))
    cluster.given(*(command | {"nodeID": "n1"} for command in on_n1), ask("b-3", 2))
    cluster.given(ask("a-1", 2))
    assert cluster.wait(30).victims == victims


def test_queue_under_in_memory_can_lose_work_to_an_ask_that_is_short_of_gpus_only(start):
    cluster = start(owner(2, "resources: {guaranteed: {gpu: 2, memory: 100}}"))
    borrowers = [ask(f"b-{n}", resource={"gpu": 1, "memory": 1}) for n in range(4)]
    cluster.given(node("n1", capacity={"gpu": 4, "memory": 100}), app("a"), app("b"), *borrowers)
    cluster.given(ask("a-1", resource={"gpu": 1, "memory": 10}))
    assert cluster.wait(30).victims == ["b-3"]


def test_ancestry_goes_by_whole_names(start):
    fenced = "{name: a, properties: {preemption.policy: fence}, queues: [{name: x, resources: {guaranteed: {gpu: 1}}}]}"
    cluster = start(f"{fenced}, {{name: ab}}")
    cluster.given(node("n1", 1), app("a", queue="root.a.x"), app("b", queue="root.ab"), ask("b-1"))
    cluster.given(ask("a-1"))
    assert cluster.wait(100).victims == []


def test_creation_time_counts_as_age_for_order_and_delay(start):
    cluster = borrowed(start(owner(1)))
    cluster.wait(1000, ask("a-1"), ask("a-2", tags={"creationTime": "980"}))
    (request,) = cluster.exactly_after(10).of(Release)
    assert request.preemptor.allocation_key == "a-2"


@pytest.mark.parametrize("text", ["soon", "1.5", "", "\u00b2", "9" * 12, "9" * 5000], ids=lambda text: ascii(text[:12]))
def test_unreadable_creation_time_is_ignored(start, text):
    cluster = borrowed(start(owner(1)))
    cluster.wait(1000, ask("a-1", tags={"creationTime": text}))
    assert cluster.exactly_after(30).victims == ["b-4"]


def test_older_creation_time_moves_the_application_back_for_good(start):
    cluster = start()
    cluster.wait(100, app("a"), app("a2"), ask("a-1"), ask("a2-1"), ask("a2-old", tags={"creationTime": "50"}))
    assert cluster.given(release("a2-old"), node("n1", 1)).decisions[-1] == "a2-1 on n1"


@pytest.mark.parametrize(
    "before",
    [
        configure(owner(1), "preemption: {enabled: false}"),
        configure(),
        configure(owner(1, "properties: {preemption.policy: disabled}")),
        configure(owner(1, "properties: {priority.offset: 1}")),
        configure(owner(1), root="properties: {preemption.delay: 1h}"),
        configure(owner(1), root="properties: {preemption.minruntime: 1h}"),
    ],
    ids=["switch", "guarantee", "policy", "offset", "delay", "minruntime"],
)
def test_ask_preempts_at_the_instant_a_change_allows_it(start, before):
    cluster = borrowed(start())
    assert cluster.given(before, ask("a-1")).victims + cluster.wait(100).victims == []
    assert cluster.given(configure(owner(1))).victims == ["b-4"]


def test_required_node_takes_lower_priority_before_newer_and_ignores_every_protection(start):
    protected = (
        "resources: {guaranteed: {gpu: 4}}, properties: {preemption.policy: disabled, preemption.minruntime: 1h}"
    )
    cluster = start(f"{{name: a}}, {{name: b, {protected}}}", "preemption: {enabled: false}")
    borrowers = [ask(f"b-{n}", priority=priority) for n, priority in enumerate((-1, 0, 0, 1))]
    cluster.given(node("n1"), app("a"), app("b"), *borrowers)
    cluster.given(on_node("UpdateNode", "n1", schedulable=False))
    assert cluster.given(ask("a-1", 2, requiredNode="n1", allowPreemptOther=False)).victims == ["b-0", "b-2"]


def test_required_node_takes_nothing_unless_that_is_enough_and_tries_again_when_it_is(start):
    cluster = start()
    cluster.given(node("n1", 2), app("a"), app("b"), ask("b-low"), ask("b-high", priority=1))
    assert cluster.given(ask("a-1", 2, requiredNode="n1")).victims == []
    assert cluster.given(release("b-high")).victims == ["b-low"]


def quota(gpu, delay):
    keys = f"resources: {{max: {{gpu: {gpu}}}}}, properties: {{quota.preemption.delay: {delay}}}"
    return configure(f"{{name: a}}, {{name: b, {keys}}}", "preemption: {quotapreemptionenabled: true}")


@pytest.mark.parametrize("growth", [ask("b-4", 2), ask("b-5", nodeID="n1")], ids=["resize", "adoption"])
def test_growth_past_the_maximum_starts_the_quota_timer(start, growth):
    cluster = borrowed(start())
    cluster.given(quota(4, "20s"))
    cluster.wait(100, growth)
    assert len(cluster.exactly_after(20).victims) == 1


def test_changed_delay_shifts_the_quota_timer(start):
    cluster = borrowed(start())
    cluster.given(quota(3, "20s"))
    cluster.wait(15, quota(3, "50s"))
    assert cluster.exactly_after(35).victims == ["b-4"]


def test_quota_timer_fires_once_though_the_queue_stays_over(start):
    cluster = start()
    cluster.given(node("n1"), app("b"), ask("b-1", 4))
    cluster.given(quota(3, "20s"))
    assert cluster.wait(10_000) == []
    assert cluster.engine.next_due() is None


def test_quota_timer_is_cancelled_when_the_excess_leaves_and_starts_afresh(start):
    cluster = borrowed(start())
    cluster.given(quota(3, "20s"))
    cluster.wait(5, release("b-1", graceful=True))
    cluster.wait(5, ask("b-5", nodeID="n1"))
    assert cluster.exactly_after(20).victims == ["b-5"]


def test_node_that_is_registered_anew_is_another_node_to_a_waiting_preemptor(start):
    cluster = start("{name: p, resources: {guaranteed: {vcore: 5}, max: {gpu: 1}}, queues: [{name: a}]}")
    cluster.given(app("a", queue="root.p.a"), ask("a-1", resource={"gpu": 2, "vcore": 2}))
    registration = node("n1", capacity={"gpu": 4, "vcore": 4})
    cluster.wait(60, registration)
    assert cluster.given(on_node("RemoveNode", "n1"), registration).decisions == []
