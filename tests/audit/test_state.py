"""`get` and `describe`."""

import random
from collections import Counter

import pytest

from evenhand.audit import questions as q
from evenhand.engine import State
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND, Resource
from tests.audit.scripts import app, ask, configure, node, queue, release, remove_app, remove_node, takeover, update


def total(asks):
    return Resource.of(sum((Counter(ask.size.resource.stored) for ask in asks), Counter()))


def split(asks):
    """Used and demand, then the counts of running and waiting asks."""
    running, waiting = [ask for ask in asks if ask.node], [ask for ask in asks if not ask.node]
    return total(running), total(waiting), len(running), len(waiting)


def in_engine(state):
    queues = {}
    for path, each in state.queues.items():
        apps = [app for part in each.subtree() for app in part.apps.values()]
        asks = [ask for app in apps for ask in app.asks.values()]
        maximum = each.settings.max if each.parent else state.lanes.resource(state.capacity)
        placeholders = total(ask for ask in asks if ask.node and ask.spec.placeholder)
        queues[path] = (*split(asks), len(apps), placeholders, each.settings.guaranteed, maximum, each.draining)
    nodes = {}
    for name, each in state.nodes.items():
        amounts = (each.capacity.resource, each.occupied.resource, total(each.allocations.values()))
        nodes[name] = (*amounts, each.attributes, each.open, {holder.key for holder in each.holders})
    apps = {
        name: (each.spec.number, each.state, each.queue.path, *split(each.asks.values()))
        for name, each in state.apps.items()
    }
    asks = {}
    for key, each in state.asks.items():
        phase = "RELEASING" if each.ending else "RUNNING" if each.node else "WAITING"
        asks[key] = (each.spec.allocation_id, each.app.id, each.size.resource, each.node and each.node.id, phase)
    return queues, nodes, apps, asks


def in_history(run, at):
    def used(row):
        return row.used, row.demand, row.running, row.waiting

    def filled(row):
        return row.capacity, row.occupied, row.allocated, row.attributes

    return (
        {
            row.queue: (*used(row), row.applications, row.placeholder, row.guaranteed, row.max, row.draining)
            for row in run.rows(q.Queues(at=at))
        },
        {row.node_id: (*filled(row), row.state == "READY", set(row.reserved_for)) for row in run.rows(q.Nodes(at=at))},
        {row.application_id: (row.number, row.state, row.queue, *used(row)) for row in run.rows(q.Apps(at=at))},
        {
            row.allocation_key: (row.allocation_id, row.application_id, row.resource, row.node_id, row.state)
            for row in run.rows(q.Asks(at=at))
        },
    )


def test_get_at_equals_the_engines_state_at_100_random_moments(busy):
    rng, state, coming = random.Random(1), State(), list(busy.outcomes)
    # Mistakes hide at the very instant of a batch, and just before it.
    moments = [rng.choice(coming[5:]).time - rng.choice([0, 0, 1, SECOND // 7]) for _ in range(99)]
    for moment in [*sorted(moments), 300 * SECOND]:
        while coming and coming[0].time <= moment:
            outcome = coming.pop(0)
            state.fold(outcome.time, outcome.facts, outcome.sequences)
        assert in_history(busy, moment) == in_engine(state), moment
    assert {bool(each.node) for each in state.asks.values()} == {True, False}


@pytest.mark.parametrize("kind", [q.Queues, q.Nodes, q.Apps, q.Asks, q.Configurations])
def test_pages_join_up_to_the_whole_listing(busy, kind):
    pages = [busy.answer(kind(at=210 * SECOND, limit=1))]
    while pages[-1].next:
        pages.append(busy.answer(kind(limit=1, cursor=pages[-1].next)))
    assert len(pages) > 1
    assert [row for page in pages for row in page.rows] == busy.rows(kind(at=210 * SECOND))


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"queue": "Root.Org"}, lambda row: row.queue.startswith("root.org.")),
        ({"user": "bob", "state": "RUNNING"}, lambda row: (row.user, row.state) == ("bob", "RUNNING")),
        ({"node": "n1"}, lambda row: row.node_id == "n1"),
        ({"state": "ENDED"}, lambda row: row.ended_nano is not None),
        ({"reason": "NO_ROOM"}, lambda row: row.reason == "NO_ROOM"),
    ],
)
def test_asks_are_filtered(busy, filters, wanted):
    everything = busy.rows(q.Asks(at=250 * SECOND, ended=True))
    found = busy.rows(q.Asks(at=250 * SECOND, ended=True, **filters))
    assert found == [row for row in everything if wanted(row)]
    assert 0 < len(found) < len(everything)


def test_an_answer_about_the_past_knows_nothing_of_what_came_later(history):
    run = history.play(takeover())
    waiting = run.rows(q.Asks(at=20 * SECOND, app="owner"))[0]
    victim = run.rows(q.Asks(at=20 * SECOND, app="borrower"))[1]
    assert (waiting.state, waiting.node_id, waiting.allocated_nano) == ("WAITING", None, None)
    assert (victim.state, victim.requested_nano, victim.termination_type) == ("RUNNING", None, None)
    assert run.rows(q.Asks(at=20 * SECOND, node="n1", app="owner")) == []


def test_a_queue_shows_what_it_borrows_and_gives_up(history):
    detail = history.play(takeover()).answer(q.DescribeQueue("root", at=40 * SECOND))
    a, b = detail.children
    assert (b.used, b.borrowed, b.leaving, a.demand) == ({"vcore": 4}, {"vcore": 3}, {"vcore": 2}, {"vcore": 2})
    assert [(each.reason, each.asks) for each in detail.reasons] == [("VICTIMS_LEAVING", 1)]
    assert detail.events[-1].timestamp_nano == 40 * SECOND


def test_a_node_shows_its_allocations_and_its_claim(history):
    detail = history.play(takeover()).answer(q.DescribeNode("n1", at=40 * SECOND))
    assert [(row.allocation_key, row.state) for row in detail.allocations] == [("old", "RUNNING"), ("new", "RELEASING")]
    assert [(each.allocation_key, each.claim) for each in detail.reservations] == [("k", True)]


def test_a_node_is_described_in_each_of_its_states(history):
    run = history.play([node("n0", 1), node("n", 1, lease=10, at=1), update("n", schedulable=False, at=2)])
    states = [run.answer(q.DescribeNode("n", at=second * SECOND)).node.state for second in (1, 2, 12, 22)]
    assert states == ["READY", "UNSCHEDULABLE", "LAPSED", "REMOVED"]
    with pytest.raises(Refused, match="no node 'n' yet"):
        run.answer(q.DescribeNode("n", at=0))


def test_nodes_are_found_by_a_part_of_their_id_and_by_state(history):
    run = history.play([node("gpu_1", 1), node("gpu-2", 1, schedulable=False), node("GPU_3", 1, lease=60)])
    asked = [{"name": "gpu"}, {"name": "u_"}, {"state": "READY"}, {"state": "UNSCHEDULABLE"}, {"state": "LAPSED"}]
    found = [[row.node_id for row in run.rows(q.Nodes(**filters))] for filters in asked]
    assert found == [["gpu-2", "gpu_1"], ["gpu_1"], ["gpu_1"], ["gpu-2"], ["GPU_3"]]


def test_an_applications_timeline_has_its_states_and_holds(history):
    run = history.play(
        [
            configure(queue("a", maxapplications=1)),
            node("n1", 4),
            app("x", "missing"),
            app("first", "a"),
            ask("first", "f", 1),
            app("x", "a", at=1),
            ask("x", "k", 1),
            release("first", "f", at=5),
            remove_app("x", graceful=True, actor="carol", at=9),
        ]
    )
    detail = run.answer(q.DescribeApp("x"))
    assert [(step.code, step.since_nano // SECOND) for step in detail.timeline] == [
        ("NEW", 1), ("ACCEPTED", 1), ("QUEUE_APPLICATIONS", 1), ("RUNNING", 5),
        ("REMOVAL_REQUESTED", 9), ("REMOVED", 10),
    ]  # fmt: skip
    assert (detail.earlier_lives, detail.timeline[-1].text) == (1, "It was removed by carol.")
    rejected = run.answer(q.DescribeApp("x", at=0))
    assert (rejected.application.state, rejected.timeline[-1].text[:16]) == ("REJECTED", "It was rejected:")
    assert [row.application_id for row in run.rows(q.Apps(state="REJECTED"))] == ["x"]


def test_the_overview_sums_up_the_cluster(history):
    more = [node("n2", 0.5, schedulable=False), ask("owner", "huge", 64), remove_node("n2", at=60)]
    summary = history.play(takeover() + more).answer(q.Overview(at=50 * SECOND))
    assert (summary.cluster.used, summary.cluster.max) == ({"vcore": 4}, {"vcore": 4.5})
    assert (summary.nodes, summary.nodes_unavailable) == (2, 1)
    assert [(each.reason, each.asks) for each in summary.reasons] == [("NO_SUITABLE_NODE", 1)]
    assert [row.allocation_key for row in summary.preemptions] == ["new"]


def test_the_configuration_in_force_comes_first(history):
    run = history.play([configure(queue("early")), configure(queue("late"), actor="carol", at=5)])
    assert "early" in run.rows(q.Configurations(at=4 * SECOND))[0].text
    newest = run.rows(q.Configurations())[0]
    assert (newest.actor, newest.timestamp_nano, "late" in newest.text) == ("carol", 5 * SECOND, True)
