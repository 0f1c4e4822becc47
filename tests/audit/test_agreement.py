"""Two questions about the same thing give the same answer."""

from collections import Counter
from itertools import pairwise

import pytest

from evenhand.audit import questions as q
from evenhand.model import facts
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from tests.audit.scripts import app, ask, busy_cluster, configure, node, queue, release, takeover


def live_before_each_preemption(outcomes):
    """By the victim's allocationID: the state of each live ask, worked out from the journal alone."""
    live, numbers, found = {}, {}, {}
    for fact in (fact for outcome in outcomes for fact in outcome.facts):
        if isinstance(fact, facts.AskAdded):
            live[fact.allocation_key], numbers[fact.allocation_key] = "WAITING", fact.allocation_id
        elif isinstance(fact, facts.Allocated):
            live[fact.allocation_key] = "RUNNING"
        elif isinstance(fact, facts.ReleaseRequested):
            if fact.preemption:
                found[numbers[fact.allocation_key]] = dict(live)
            live[fact.allocation_key] = "RELEASING"
        elif isinstance(fact, facts.AskEnded):
            del live[fact.allocation_key]
    return found


def under_own_rules(command):
    """About a third of the asks become gangs of two that are requeued."""
    if command["kind"] == "Configure":
        command["config"]["queues"][0]["properties"]["scheduling.rules"] = "evenhand"
    plain = command.keys() == {"kind", "applicationID", "allocationKey", "resource", "runFor", "at"}
    if plain and command["runFor"] % 3 == 0:
        key, size = command.pop("allocationKey"), command.pop("resource")
        members = [{"allocationKey": f"{key}/{rank}", "resource": size} for rank in range(2)]
        command |= {"kind": "AskGang", "gangKey": key, "members": members, "requeue": 2}
    return command


@pytest.mark.parametrize("adapted", [dict, under_own_rules], ids=["yunikorn", "evenhand"])
def test_every_preemption_of_a_busy_run_agrees_with_its_moment_before(history, adapted):
    # Commands come in bursts, as they do under load, so that much else happens in the batch of a preemption.
    bursts = [command | {"at": command["at"] // 8 * 4} for command in busy_cluster(seed=2, applications=60)]
    busy = history.play(list(map(adapted, bursts)), until=150, confirm_after=4)
    victims, expected = busy.rows(q.Preemptions()), live_before_each_preemption(busy.outcomes)
    differ_from_the_batch_before = 0
    for place, row in enumerate(victims):
        before = f"before:{row.allocation_id}"
        queues = {each.queue: each for each in busy.rows(q.Queues(at=before))}
        victim, claimant = queues[row.victim.queue], queues[row.claimant.queue]
        assert (victim.used, victim.preempting) == (row.victim.used, row.victim.leaving)
        assert (victim.guaranteed, claimant.guaranteed) == (row.victim.guaranteed, row.claimant.guaranteed)
        assert claimant.used == row.claimant.used

        asks = {each.allocation_key: each for each in busy.rows(q.Asks(at=before))}
        assert {key: each.state for key, each in asks.items()} == expected[row.allocation_id]
        running = asks[row.allocation_key]
        assert (running.state, running.node_id, running.resource) == ("RUNNING", row.node_id, row.resource)
        assert row.run_time_lost == (row.timestamp_nano - running.allocated_nano) / SECOND
        assert asks[row.preemptor.allocation_key].state == "WAITING"
        assert running in busy.answer(q.DescribeNode(row.node_id, before)).allocations
        assert [each.allocation_id for each in busy.rows(q.Preemptions(until=before))] == [
            each.allocation_id for each in victims[:place]
        ]
        assert len(busy.rows(q.Events(until=before, detail="ALLOC_PREEMPT"))) == place
        earlier = busy.rows(q.Queues(at=row.timestamp_nano - 1, queue=row.victim.queue))[0]
        differ_from_the_batch_before += (earlier.used, earlier.preempting) != (victim.used, victim.preempting)
    assert len(victims) > 20 and differ_from_the_batch_before > 10


@pytest.fixture
def at_once(history):
    """At 40 s, in one batch: a node, an application and `new` come, `new` starts, and `k` preempts it."""
    script = [
        configure(queue("a", guaranteed=2), queue("b", guaranteed=1)),
        node("n0", 1),
        app("owner", "a"),
        ask("owner", "k", 2),
        node("n1", 2, at=40),
        app("borrower", "b", "bob"),
        ask("borrower", "old", 1, nodeID="n0"),
        ask("borrower", "new", 2, nodeID="n1"),
    ]
    run = history.play(script, confirm_after=7)
    (row,) = run.rows(q.Preemptions())
    return run, row, f"before:{row.allocation_id}"


def test_a_victim_that_started_in_the_same_instant_runs_just_before_and_loses_no_work(at_once):
    run, row, before = at_once
    assert (row.allocation_key, row.run_time_lost, row.preemptor_user) == ("new", 0, "alice")
    assert not any(each.lost for each in run.rows(q.Usage()))
    assert "had run for 0s, and took 7s to stop" in run.answer(q.Why("new")).lives[0].steps[-1].text

    summary = run.answer(q.Overview(before))
    root = summary.cluster
    assert (root.used, root.max, root.leaving, root.applications) == ({"vcore": 3}, {"vcore": 3}, {}, 2)
    assert (summary.until_nano, summary.nodes, summary.preemptions) == (40 * SECOND, 2, ())
    assert [each.reason for each in summary.reasons] != ["VICTIMS_LEAVING"]
    assert run.answer(q.DescribeApp("borrower", before)).application.running == 2
    last = run.rows(q.QueueHistory(queue="root", until=before))[-1]
    assert (last.used, last.max, last.preempted) == (root.used, root.max, 0)


def test_later_pages_stay_just_before_the_preemption(at_once):
    run, _, before = at_once
    first = run.answer(q.Asks(at=before, limit=2))
    assert [row.state for row in run.rows(q.Asks(cursor=first.next))] == ["RUNNING"]


def test_the_command_line_offers_the_moment_before(at_once, cli):
    run, _, before = at_once
    assert f"--at {before}" in cli(run, "why", "new").out
    assert "new runs" in cli(run, "why", "new", "--at", before).out
    with pytest.raises(Refused, match="no preemption of the allocationID 999"):
        run.answer(q.Queues(at="before:999"))


def test_the_work_lost_is_the_same_in_preemptions_and_usage(history):
    run = history.play(takeover(), confirm_after=9)
    (taking,) = run.rows(q.Takings())
    assert taking.hours_lost == pytest.approx({"vcore": 2 * 40 / 3600})
    assert sum(row.lost for row in run.rows(q.Usage())) == pytest.approx(taking.hours_lost["vcore"])


def test_what_a_queue_borrows_is_what_usage_charges_as_borrowed(busy):
    moments = sorted({outcome.time for outcome in busy.outcomes})
    seen = Counter()
    for since, until in list(pairwise(moments))[::25]:
        charged = Counter()
        for row in busy.rows(q.Usage(since=since, until=until)):
            charged[row.group["queue"], row.resource] = row.borrowed * 3600 * SECOND / (until - since)
        for row in busy.rows(q.Queues(at=since)):
            for name in row.used:
                beneath = sum(
                    amount
                    for (leaf, kind), amount in charged.items()
                    if kind == name and f"{leaf}.".startswith(f"{row.queue}.")
                )
                one_stored_unit = 0.001 if name == "vcore" else 1
                assert row.borrowed.get(name, 0) == pytest.approx(beneath, abs=one_stored_unit, rel=1e-6)
            seen[row.queue] += "vcore" in row.borrowed
    assert seen["root.spot.x"] and seen["root.org.misc"] and seen["root.org.ml"]


def test_leaving_has_graceful_cancellations_and_preempting_has_not(history):
    run = history.play([*takeover(), release("borrower", "old", graceful=True, at=41)], confirm_after=9)
    for row in run.rows(q.Queues(at=42 * SECOND))[::2]:
        assert (row.leaving, row.preempting) == ({"vcore": 4}, {"vcore": 2})
