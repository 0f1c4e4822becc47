"""Judges a simulated run that has drained, by what consumers, producers and auditors can see."""

from collections import Counter, defaultdict

import sqlalchemy as sa

from evenhand.audit.replay.verify import verify
from evenhand.engine import State
from evenhand.engine.state.snapshot import dump
from evenhand.history.tables import events
from evenhand.model.topics import DECISIONS, EVENTS, REPLIES
from tests.scheduler.world import of_kind, read_entries, recovered


async def judge(run):
    entries = await read_entries(run.log)
    _each_topic_is_gapless_and_journalled(run, entries[-1])
    _each_command_took_effect_once(run)
    await _every_way_to_the_state_agrees(run, entries)
    await _history_holds_the_log(run)


def _each_topic_is_gapless_and_journalled(run, last_entry):
    for topic, last in zip((DECISIONS, EVENTS, REPLIES), last_entry.sequences, strict=True):
        messages = run.published(topic)
        assert [message.sequence for message in messages] == list(range(1, last + 1)), f"sequences of {topic}"
        times = [message.timestamp_nano for message in messages]
        assert times == sorted(times), f"time ran backwards on {topic}"


def _each_command_took_effect_once(run):
    replies = defaultdict(list)
    for reply in run.published(REPLIES):
        replies[reply.command_id].append(reply)
    assert [reply.offset for reply in replies.pop(None, [])] == run.garbage_offsets, "replies to unreadable records"
    sent = Counter(one.command_id for one in run.sent if one.command_id)
    assert {command_id: len(some) for command_id, some in replies.items()} == sent, "one reply for each sending"
    for command_id, some in replies.items():
        assert {(reply.accepted, reply.allocation_id) for reply in some} == {(True, some[0].allocation_id)}, command_id
    synced = [state.node_id for state in run.published(DECISIONS, "NodeState")]
    assert synced == [one.node_id for one in of_kind(run.sent, "SyncNode")], "one NodeState for each SyncNode"


def each_ask_ran_once_within_capacity(run):
    stories, used = defaultdict(list), Counter()
    for decision in run.published(DECISIONS):
        step = getattr(decision, "phase", type(decision).__name__)
        if step != "NodeState":
            stories[decision.allocation_key].append(step)
            used[decision.node_id] += {"Allocation": 1, "REQUESTED": 0, "DONE": -1}[step] * decision.resource["vcore"]
            assert used[decision.node_id] <= 4, f"{decision.node_id} is overfull"
            assert getattr(decision, "termination_type", None) != "NODE_REMOVED", "a node lost its lease"
    assert stories.keys() == {one.allocation_key for one in of_kind(run.sent, "Ask")}
    for key, story in stories.items():
        assert story in (["Allocation", "DONE"], ["Allocation", "REQUESTED", "DONE"]), f"{key}: {story}"


async def _every_way_to_the_state_agrees(run, entries):
    state = State()
    for entry in entries:
        state.fold(entry.time, entry.facts, entry.sequences)
        assert not any(change.lapsed for change in of_kind(entry.facts, "NodeChanged")), "a lease lapsed"
    assert dump((await recovered(run.log)).state) == dump(state), "a snapshot and the journal differ"
    run.deciding_state.now = state.now  # A step that decides nothing is not journalled.
    assert dump(run.deciding_state) == dump(state), "the leader's state and the journal differ"


async def _history_holds_the_log(run):
    with run.database.read() as connection:
        stored = connection.execute(sa.select(events.c.sequence, events.c.object_id).order_by(events.c.sequence)).all()
    assert stored == [(event.sequence, event.object_id) for event in run.published(EVENTS)], "history's events"
    assert (await verify(run.log, run.database, "default")).difference is None
