"""Replies, repeated commands, releases and their guards, and SyncNode."""

import pytest

from evenhand.engine.state import snapshot
from evenhand.model import limits, topics
from evenhand.model.commands import Delivery, Unreadable
from evenhand.model.messages import Allocation, NodeState, Release, Reply
from evenhand.model.quantities import SECOND
from evenhand.wire.json import parse_command
from tests.engine.cluster import app, ask, configure, node, on_node, release, remove_app


@pytest.fixture
def cluster(start):
    """a-1 runs on n1, and a-2 waits."""
    cluster = start()
    cluster.given(node("n1"), node("n2", 1), app("a"), app("b"), ask("a-1", 4), ask("a-2", 4))
    return cluster


def answers(heard):
    return [(reply.command_id, reply.accepted, reply.code, reply.reason) for reply in heard.of(Reply)]


def contents(cluster):
    dumped = snapshot.dump(cluster.engine.state)
    return dumped.config_text, dumped.queues, dumped.nodes, dumped.apps, dumped.asks


REFUSED = {
    "node in use": node("n1"),
    "lease of zero": node("n3", lease=0),
    "capacity past 64 bits in all": node("n3", limits.AMOUNT_MAX),
    **{f"{kind} of no node": on_node(kind, "n3") for kind in ("UpdateNode", "Heartbeat", "RemoveNode")},
    "no application": ask("c-1"),
    "no application to remove": remove_app("c"),
    "nothing asked for": ask("a-3", 0),
    "resized to nothing": ask("a-1", 0),
    "waiting past 64 bits in all": ask("a-3", limits.AMOUNT_MAX),
    "placeholder without a group": ask("a-3", placeholder=True),
    "adopted on no node": ask("a-3", nodeID="n3"),
    "key of another application": ask("a-1", applicationID="b"),
    "tags too long": ask("a-3", tags={str(number): "x" * limits.TEXT_LENGTH_MAX for number in range(5)}),
    "no key": release("a-3"),
    "release by another application": release("a-1", applicationID="b"),
    "release on another node": release("a-1", nodeID="n2"),
    "release of a waiting ask by a node": release("a-2", nodeID="n1"),
    "release of another life": release("a-1", allocationID=10**6),
    **{
        f"{how} without a request": release("a-1", terminationType=how)
        for how in ("TIMEOUT", "PREEMPTED_BY_SCHEDULER", "PLACEHOLDER_REPLACED", "NODE_REMOVED")
    },
    "invalid file": configure("{name: a.b}"),
    "file for another partition": configure(partition="name: west"),
}


@pytest.mark.parametrize("command", REFUSED.values(), ids=REFUSED)
def test_refused_command_gets_a_reply_and_changes_nothing(cluster, command):
    before = contents(cluster)
    (reply,) = cluster.send(command)
    assert (reply.command_id, reply.accepted) == (None, False)
    assert reply.reason and reply.code
    assert contents(cluster) == before


def test_accepted_command_is_answered_only_if_it_has_an_id(cluster):
    assert answers(cluster.send(node("n3", 1), node("n4", 1, commandID="c1"))) == [("c1", True, "", "")]


def test_unreadable_and_misdirected_commands_are_answered_with_their_place_and_the_next_is_served(cluster):
    heard = cluster.step(
        [
            Delivery(Unreadable("not JSON"), topics.WORKLOAD, 7),
            Delivery(parse_command(node("n3")), topics.WORKLOAD, 8),
            Delivery(parse_command(configure()), topics.NODES, 3),
            Delivery(parse_command(release("a-1")), topics.NODES, 4),
            Delivery(parse_command(release("a-1", nodeID="n1")), topics.NODES, 5),
        ]
    )
    assert [(reply.code, reply.offset) for reply in heard.of(Reply)] == [
        ("unreadable", 7),
        *[("wrong_topic", offset) for offset in (8, 3, 4)],
    ]
    assert heard.decisions == ["a-1 DONE STOPPED_BY_RM", "a-2 on n1"]


def test_repeat_gets_the_first_reply_again_and_does_not_revive_finished_work(cluster):
    command = ask("b-1", commandID="c1")
    first = cluster.given(command)
    cluster.given(release("b-1"))
    (again,) = cluster.send(command)
    assert answers(first) == [(again.command_id, again.accepted, again.code, again.reason)]
    assert again.allocation_id == first.of(Allocation)[0].allocation_id


def test_repeat_of_a_rejection_is_rejected_though_it_would_now_succeed(cluster):
    command = ask("c-1", commandID="c1")
    first = answers(cluster.send(command))
    cluster.given(app("c", queue="root.a"))
    heard = cluster.send(command)
    assert (answers(heard), len(heard)) == (first, 1)


def test_repeat_within_a_batch_and_in_another_spelling_is_a_repeat(cluster):
    tags = {"x": "1", "y": "2"}
    first = app("b2", commandID="c1", tags=tags, placeholderAsk={"vcore": 1, "gpu": 1})
    respelt = {"tags": dict(reversed(tags.items())), "placeholderAsk": {"gpu": "1", "vcore": "1000m"}, "groups": []}
    heard = cluster.send(first, first | respelt)
    assert (answers(heard), len(heard.events("APP_NEW"))) == ([("c1", True, "", "")] * 2, 1)


def test_same_id_on_another_command_is_rejected_and_the_first_is_still_remembered(cluster):
    heard = cluster.send(node("n3", 1, commandID="c1"), node("n4", 1, commandID="c1"), node("n3", 1, commandID="c1"))
    assert [reply.code for reply in heard.of(Reply)] == ["", "conflict", ""]
    assert heard.events("NODE/ADD") == ["NODE/ADD/DETAILS_NONE n3"]


def test_only_the_newest_ids_are_remembered_and_heartbeats_take_no_place(cluster, monkeypatch):
    monkeypatch.setattr(limits, "COMMAND_IDS_REMEMBERED", 2)
    beats = [on_node("Heartbeat", "n1", commandID=f"beat{number}") for number in range(3)]
    oldest, older = node("n3", 1, commandID="c3"), node("n4", 1, commandID="c4")
    cluster.given(oldest, older, *beats, oldest)
    cluster.given(node("n5", 1, commandID="c5"), older)
    assert cluster.send(oldest).refusals == ["conflict"]


def test_allocation_carries_the_ask_and_its_id_is_never_reused(cluster):
    (first,) = cluster.given(ask("b-1", taskGroup="g", tags={"Cost": "7"})).of(Allocation)
    assert (first.user, first.queue, first.task_group, first.tags) == ("ines", "root.b", "g", {"Cost": "7"})
    (second,) = cluster.given(release("b-1", allocationID=first.allocation_id), ask("b-1")).of(Allocation)
    assert second.allocation_id != first.allocation_id
    assert len(cluster.send(release("b-1", allocationID=first.allocation_id)).refusals) == 1
    assert "b-1" in cluster.running


def test_done_carries_what_the_command_said(cluster):
    waiting, running = cluster.given(release("a-2"), release("a-1", message="out of memory", exitCode=137)).of(Release)
    assert (waiting.node_id, waiting.exit_code) == (None, None)
    assert (running.node_id, running.message, running.exit_code) == ("n1", "out of memory", 137)
    assert (running.phase, running.deadline_nano, running.preemptor) == ("DONE", None, None)


def test_graceful_release_is_requested_once_and_keeps_its_room_until_confirmed(cluster):
    (request,) = cluster.wait(7, release("a-1", graceful=True, message="enough")).of(Release)
    assert (request.phase, request.message, request.deadline_nano) == ("REQUESTED", "enough", 307 * SECOND)
    assert cluster.given(release("a-1", graceful=True)) == []
    assert cluster.send(ask("a-1", 1)).refusals == ["conflict"]
    assert cluster.given(release("a-1", terminationType="TIMEOUT")).decisions == ["a-1 DONE STOPPED_BY_RM", "a-2 on n1"]


def test_graceful_release_of_a_waiting_ask_withdraws_it(cluster):
    assert cluster.given(release("a-2", graceful=True)).decisions == ["a-2 DONE STOPPED_BY_RM"]


def test_requested_release_keeps_its_type_when_the_node_goes_first(cluster):
    cluster.given(release("a-1", graceful=True))
    heard = cluster.given(on_node("RemoveNode", "n1"))
    assert (heard.decisions, heard.events("APP/REMOVE")) == (["a-1 DONE STOPPED_BY_RM"], [])


def test_gracefully_removed_application_keeps_its_id_until_its_last_allocation_is_gone(cluster):
    assert sorted(cluster.given(remove_app("a", graceful=True)).decisions) == [
        "a-1 REQUESTED STOPPED_BY_RM",
        "a-2 DONE STOPPED_BY_RM",
    ]
    assert cluster.given(remove_app("a", graceful=True)) == []
    assert cluster.send(app("a"), ask("a-3")).refusals == ["conflict", "conflict"]
    heard = cluster.given(release("a-1"), app("a"))
    assert heard.events("APP/") == ["APP/REMOVE/DETAILS_NONE a", "APP/ADD/APP_NEW a"]


def test_plain_removal_ends_a_graceful_one(cluster):
    cluster.given(remove_app("a", graceful=True))
    heard = cluster.given(remove_app("a"))
    assert (heard.decisions, heard.events("APP/")) == (["a-1 DONE STOPPED_BY_RM"], ["APP/REMOVE/DETAILS_NONE a"])
    assert cluster.wait(1000) == []


def test_deadline_stays_when_the_grace_changes_but_what_happens_then_is_decided_then(cluster):
    cluster.given(release("a-1", graceful=True))
    cluster.given(configure(root="properties: {preemption.grace: 1s, preemption.overdue: release}"))
    assert cluster.exactly_after(300).decisions == ["a-1 DONE STOPPED_BY_RM", "a-2 on n1"]


def test_confirmation_at_the_deadline_is_in_time(cluster):
    cluster.given(release("a-1", graceful=True))
    assert cluster.wait(300, release("a-1")).notices == []


def test_running_allocation_never_moves_and_is_resized_without_any_check(cluster):
    heard = cluster.given(ask("a-1", 9, nodeID="n2"))
    assert (heard.decisions, heard.events(), cluster.running) == ([], ["APP/SET/APP_ALLOC a a-1"], {"a-1": "n1"})


def test_shrinking_makes_room_and_a_waiting_ask_is_judged_by_its_new_size(cluster):
    assert cluster.given(ask("a-1", 2)).decisions == []
    assert cluster.given(ask("a-2", 2)).decisions == ["a-2 on n1"]


def test_sync_gives_what_is_live_at_that_point_of_the_topic(cluster):
    (adopted,) = cluster.given(ask("b-1", nodeID="n1", tags={"k": "v"}), release("a-1", graceful=True)).of(Allocation)
    heard = cluster.given(on_node("SyncNode", "n1"), release("a-1"), on_node("SyncNode", "n1"))
    before, after = heard.of(NodeState)
    assert before.registered and before.sequence < heard.of(Release)[0].sequence < after.sequence
    assert [(live.allocation_key, live.termination_type, live.deadline_nano) for live in before.allocations] == [
        ("a-1", "STOPPED_BY_RM", 300 * SECOND),
        ("b-1", None, None),
    ]
    (live,) = after.allocations
    shared = ("application_id", "allocation_id", "user", "queue", "node_id", "resource", "placeholder", "tags")
    assert [getattr(live, field) for field in shared] == [getattr(adopted, field) for field in shared]


def test_sync_of_an_unknown_node_is_answered(cluster):
    (state,) = cluster.given(on_node("SyncNode", "n3"))
    assert (state.node_id, state.registered, state.allocations) == ("n3", False, ())


def test_bounded_steps_decide_what_one_step_would(start):
    commands = [node("n1"), node("n2"), app("a"), app("b"), *(ask(f"{name}-{n}") for name in "ab" for n in range(5))]
    cluster = start()
    decisions = cluster.send(*commands, decisions_max=3).decisions
    assert len(decisions) == 3
    while cluster.engine.next_due() == cluster.now:
        decisions += cluster.step(decisions_max=3).decisions
    assert decisions == start().send(*commands).decisions
