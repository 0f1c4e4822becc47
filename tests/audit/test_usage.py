"""`usage`, the periods below guarantee, and a queue's `history`."""

from collections import Counter

import pytest

from evenhand.audit import questions as q
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, EventRecord, Release
from evenhand.model.quantities import SECOND
from tests.audit.scripts import app, ask, configure, node, queue, release, takeover, update

HOUR = 3600


def summed_from_messages(run, since, until, field):
    """Resource-hours, from nothing but what consumers see. Only an event tells of a resize."""
    hours, live, clock = Counter(), {}, since
    for message in [*(message for outcome in run.outcomes for message in outcome.messages), None]:
        moment = until if message is None else min(max(message.timestamp_nano, since), until)
        for owner, resource in live.values() if moment > clock else ():
            for name, amount in resource.items():
                hours[owner, name] += amount * (moment - clock) / (HOUR * SECOND)
        clock = moment
        match message:
            case Allocation():
                live[message.allocation_key] = getattr(message, field), message.resource
            case Release(phase="DONE"):
                live.pop(message.allocation_key, None)
            case EventRecord(event_change_type="SET", event_change_detail="APP_ALLOC"):
                live[message.reference_id] = live[message.reference_id][0], message.resource
    return dict(hours)


def split(run, **filters):
    """Core-hours by group: within guarantee, borrowed and placeholder."""
    found = run.rows(q.Usage(**filters))
    parts = {tuple(row.group.values()): (row.within_guarantee, row.borrowed, row.placeholder) for row in found}
    return {group: tuple(round(part, 9) for part in three) for group, three in parts.items()}


@pytest.mark.parametrize(("by", "field"), [("queue", "queue"), ("user", "user"), ("app", "application_id")])
@pytest.mark.parametrize(("since", "until"), [(0, 300), (77.77, 211.3)])
def test_usage_equals_a_sum_made_from_the_decisions(busy, by, field, since, until):
    since, until = round(since * SECOND), round(until * SECOND)
    found = busy.rows(q.Usage(by=by, since=since, until=until))
    expected = summed_from_messages(busy, since, until, field)
    assert {(row.group[by], row.resource): row.hours for row in found} == pytest.approx(expected)
    for row in found:
        assert row.within_guarantee + row.borrowed + row.placeholder == pytest.approx(row.hours)


def test_a_filter_changes_no_figure_of_the_rows_that_it_keeps(busy):
    everything = busy.rows(q.Usage(by="queue,user"))
    kept = [row for row in everything if row.group["user"] == "bob" and row.group["queue"].startswith("root.org.")]
    assert busy.rows(q.Usage(by="queue,user", queue="root.org", user="bob")) == kept != []


def test_those_who_share_a_guarantee_borrow_in_proportion(history):
    script = [
        configure(queue("a", guaranteed=2)),
        node("n1", 8),
        app("x", "a"),
        app("y", "a", "bob"),
        ask("x", "x1", 1),
    ]
    run = history.play([*script, ask("y", "y1", 3, at=HOUR)], until=2 * HOUR)
    assert split(run, by="user") == {("alice",): (1.5, 0.5, 0), ("bob",): (1.5, 1.5, 0)}


def test_a_leaf_without_a_guarantee_draws_on_what_its_parent_has_left(history):
    script = [configure(queue("org", queue("a", guaranteed=4), queue("b"), guaranteed=10), queue("c")), node("n1", 32)]
    for name, path, cores in (("x", "org.a", 5), ("y", "org.b", 10), ("z", "c", 2)):
        script += [app(name, path), ask(name, name, cores)]
    assert split(history.play(script, until=HOUR), by="app") == {
        ("x",): (4, 1, 0),
        ("y",): (6, 4, 0),
        ("z",): (0, 2, 0),
    }


def test_a_guarantee_counts_only_while_it_is_configured(history):
    script = [configure(queue("a", guaranteed=4)), node("n1", 8), app("x", "a"), ask("x", "k", 4)]
    script += [configure(queue("a", guaranteed=1), at=HOUR), configure(queue("a"), at=2 * HOUR)]
    run = history.play(script, until=3 * HOUR)
    assert split(run) == {("root.a",): (5, 7, 0)}
    assert split(run, since=HOUR * SECOND * 3 // 2) == {("root.a",): (0.5, 5.5, 0)}


def test_placeholders_are_counted_apart(history):
    script = [node("n1", 8), app("x", placeholderTimeout=2 * HOUR), ask("x", "p", 2, placeholder=True, taskGroup="g")]
    run = history.play([*script, ask("x", "k", 1, taskGroup="g", at=HOUR)], until=2 * HOUR, confirm_after=0)
    assert split(run) == {("root.default",): (0, 1, 2)}


def test_what_a_victim_had_used_is_lost(history):
    found = history.play(takeover()).rows(q.Usage())
    assert {row.group["queue"]: row.lost for row in found} == pytest.approx({"root.a": 0, "root.b": 2 * 40 / HOUR})


def test_cost_centre_by_node_attribute_follows_relabelling_and_prefers_the_asks_tag(history):
    script = [node("n1", 8, attributes={"model": "A"}), app("x", tags={"cost": "red"}), app("y")]
    script += [ask("x", "k1", 1), ask("x", "k2", 2, tags={"cost": "blue"}), ask("y", "k3", 4)]
    script += [release("y", "k3", at=HOUR), update("n1", attributes={"model": "B"})]
    found = history.play(script, until=3 * HOUR).rows(q.Usage(by="tag:cost, node:model"))
    assert [(row.group["tag:cost"], row.group["node:model"], row.hours) for row in found] == [
        ("blue", "A", 2), ("blue", "B", 4), ("red", "A", 1), ("red", "B", 2), (None, "A", 4),
    ]  # fmt: skip


@pytest.mark.parametrize("by", ["", "team", "tag:", "queue,node", "user:x"])
def test_an_unknown_grouping_is_refused(busy, by):
    with pytest.raises(Refused, match="cannot be grouped by"):
        busy.answer(q.Usage(by=by))


def test_a_shortfall_lasts_while_there_is_demand_below_the_guarantee(history):
    run = history.play([*takeover(), ask("owner", "second", 1, at=20)])
    (period,) = run.rows(q.Shortfalls())
    assert (period.queue, period.since_nano, period.duration) == ("root.a", 10 * SECOND, 31)
    assert (period.resource, period.guaranteed, period.least_used, period.most_demand) == ("vcore", 2, 0, 3)
    assert [each.duration for each in run.rows(q.Shortfalls(since=15 * SECOND, until=18 * SECOND))] == [3]
    assert run.rows(q.Shortfalls(queue="root.b")) == []


def test_history_shows_each_change_of_usage_and_settings(history):
    changed = configure(queue("a", guaranteed=2), queue("b", guaranteed=1, max=3), actor="carol", at=50)
    samples = history.play([*takeover(), changed]).rows(q.QueueHistory(queue="root.b"))
    assert [(each.timestamp_nano // SECOND, each.used, each.preempted, each.change) for each in samples] == [
        (0, {"vcore": 4}, 0, "created"),
        (40, {"vcore": 4}, 1, None),
        (41, {"vcore": 2}, 0, None),
        (50, {"vcore": 2}, 0, "max: none -> 3 cores (configured by carol)"),
    ]


@pytest.mark.parametrize("path", ["root", "root.org.ml"])
@pytest.mark.parametrize("points", [None, 12])
def test_history_agrees_with_get_and_counts_each_victim_once(busy, path, points):
    question = q.QueueHistory(queue=path, since=30 * SECOND, points=points, limit=7)
    first = busy.answer(question)
    samples = [*first.rows, *busy.rows(q.QueueHistory(queue=path, points=points, cursor=first.next))]
    assert samples == busy.rows(question)
    assert len(samples) > 15 if points is None else 12 <= len(samples) <= 14
    for sample in samples[:: len(samples) // 10]:
        row = busy.rows(q.Queues(at=sample.timestamp_nano, queue=path))[0]
        assert (sample.used, sample.demand, sample.guaranteed, sample.max) == (
            row.used,
            row.demand,
            row.guaranteed,
            row.max,
        )
    victims = [row for row in busy.rows(q.Preemptions(since=30 * SECOND)) if row.queue.startswith(path)]
    assert sum(sample.preempted for sample in samples) == len(victims)
