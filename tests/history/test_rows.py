from collections import Counter
from functools import cache
from typing import get_args

import pytest
import sqlalchemy as sa

from evenhand.audit.queries.events import search
from evenhand.audit.queries.scope import open_scope
from evenhand.audit.questions import Events
from evenhand.engine import State
from evenhand.history import Database, rows, tables
from evenhand.history.migrate import migrate
from evenhand.history.recorder import Batch, PositionMoved, Recorder
from evenhand.model import facts, limits
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import Allocation, Release
from evenhand.model.quantities import SECOND, Resource
from tests.history import runs
from tests.history.runs import app, ask, node, release
from tests.history.support import contents, events_of, execute, fill

SEEDS = (0, 3, 5, 7, "jobs under evenhand", "jobs under yunikorn")


@cache
def random_run(seed):
    return runs.random_run(seed) if isinstance(seed, int) else runs.random_jobs(1, seed.split()[-1])


def held(some, time):
    return [row for row in some if row.from_ns <= time and (row.to_ns is None or row.to_ns > time)]


def view(database, table):
    with database.read() as connection:
        return connection.execute(sa.select(table).order_by(table.c.allocation_id, table.c.from_ns)).all()


def terms(ask):
    return ask.priority, ask.held, ask.time_limit, ask.requeue


def from_tables(history, time):
    def at(name):
        return held(history[name], time)

    return {
        "config": [row.text for row in at("configurations")],
        "queues": {row.path: (row.settings, row.dynamic, row.left_out) for row in at("queues")},
        "usage": {
            row.path: (row.allocated, row.pending, row.allocations, row.applications) for row in at("queue_usage")
        },
        "capacity": next((row.capacity for row in at("capacities")), {}),
        "nodes": {row.node_id: (row.capacity, row.occupied, row.schedulable, row.lapsed) for row in at("nodes")},
        "apps": {row.application_id: row.queue for row in at("applications")},
        "states": {row.application_id: row.state for row in at("application_states")},
        "holds": {row.application_id: (row.by_queue, row.by_user_limit, row.by_group_limit) for row in at("holds")},
        "running": {row.allocation_key: (row.resource, row.node_id) for row in at("allocations")},
        "waiting": {row.allocation_key: (row.resource, row.group_id) for row in at("waits")},
        "kept": {(row.allocation_key, row.kind, row.node_id) for row in at("reservations")},
        "victims": {row.allocation_key for row in at("preemptions")},
        "terms": {row.allocation_id: terms(row) for row in (*at("asks"), *at("ask_sizes"))},
        "jobs": {row.allocation_id: (row.job_id or row.allocation_id, row.attempt, row.gang_key) for row in at("asks")},
        "devices": {row.allocation_key: row.devices for row in at("asks") if row.devices and row.allocated_ns <= time},
        "hardware": {row.node_id: (row.devices, row.taints) for row in at("nodes")},
        "gangs": {row.gang_key: (row.job_id, row.size) for row in at("gangs")},
        "after": {(row.allocation_id, row.after_key) for row in at("dependencies")},
        "plans": {row.allocation_id: (row.starts_ns, row.nodes) for row in at("plans")},
        "drains": {row.node_id: (row.evict_ns, row.reason) for row in at("drains")},
        "quarantines": {row.node_id: row.until_ns for row in at("quarantines")},
        "accounts": {(row.path, row.user_name): (row.average, row.share, row.time_ns) for row in at("past_usage")},
    }


def from_state(state):
    amounts, asks = state.lanes.resource, state.asks.values()

    def usage(queue):
        applications = sum(len(each.apps) for each in queue.subtree())
        return amounts(queue.used), amounts(queue.pending), len(queue.allocations()), applications

    return {
        "config": [state.config_text],
        "queues": {path: (q.settings, q.dynamic, q.left_out) for path, q in state.queues.items()},
        "usage": {path: usage(queue) for path, queue in state.queues.items()},
        "capacity": amounts(state.capacity),
        "nodes": {
            n.id: (n.capacity.resource, n.occupied.resource, n.schedulable, n.lapsed) for n in state.nodes.values()
        },
        "apps": {a.id: a.queue.path for a in state.apps.values()},
        "states": {a.id: a.state for a in state.apps.values()},
        "holds": {a.id: a.held for a in state.apps.values() if any(a.held)},
        "running": {a.key: (a.size.resource, a.node.id) for a in asks if a.node},
        "waiting": {a.key: (a.size.resource, a.group_id) for a in asks if not a.node},
        "kept": {(a.key, "RESERVATION" if a.victims is None else "CLAIM", a.reserved.id) for a in asks if a.reserved}
        | {(a.key, "SWAP", a.target.id) for a in asks if a.target},
        "victims": {a.key for a in asks if a.ending and a.ending.preemption},
        "terms": {a.spec.allocation_id: terms(a.spec) for a in asks},
        "jobs": {a.spec.allocation_id: (a.job_id, a.spec.attempt, a.spec.gang_key) for a in asks},
        "devices": {a.key: a.devices for a in asks if a.devices},
        "hardware": {n.id: (n.devices, n.taints) for n in state.nodes.values()},
        "gangs": {g.key: (g.spec.job_id, g.spec.size) for g in state.gangs.values()},
        "after": {(a.spec.allocation_id, key) for a in asks for key in a.waits_for},
        "plans": {a.spec.allocation_id: (plan.starts, plan.nodes) for a, plan in state.plans.items()},
        "drains": {name: (drain.evict_at, drain.reason) for name, drain in state.maintenance.drains.items()},
        "quarantines": state.maintenance.quarantined,
        "accounts": {key: (account.average, account.share, account.time) for key, account in state.past_usage.items()},
    }


def test_the_random_runs_have_every_kind_of_fact():
    seen = {type(fact) for seed in SEEDS for outcome in random_run(seed) for fact in outcome.facts}
    assert set(get_args(facts.Fact)) - seen == {facts.Answered, facts.Restored}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tables_give_the_engines_state_at_every_moment(memory, seed):
    outcomes = random_run(seed)
    fill(memory, outcomes, batches_per_write=7)
    history = contents(memory) | {each.name: view(memory, each) for each in (tables.allocations, tables.waits)}
    state = State()
    for outcome, following in zip(outcomes, [*outcomes[1:], None], strict=True):
        state.fold(outcome.time, outcome.facts, outcome.sequences)
        if following is None or following.time > outcome.time:
            assert from_tables(history, outcome.time) == from_state(state)
            waiting = {row.group_id for row in held(history["waits"], outcome.time)}
            assert {row.group_id for row in held(history["group_waits"], outcome.time)} <= waiting


@pytest.mark.parametrize("seed", [1, "jobs under evenhand"])
def test_rows_are_the_same_on_both_databases_however_often_the_projector_restarts(database, memory, seed):
    outcomes = random_run(seed)
    fill(memory, outcomes)
    for first in range(0, len(outcomes), 9):
        fill(database, outcomes[first : first + 9], batches_per_write=5)
    assert contents(database) == contents(memory)
    for each in (tables.allocations, tables.waits):
        assert Counter(map(repr, view(database, each))) == Counter(map(repr, view(memory, each)))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_decision_has_its_events_under_the_right_life(memory, seed):
    outcomes = random_run(seed)
    fill(memory, outcomes)
    events = contents(memory)["events"]
    assert [row.sequence for row in events] == [event.sequence for one in outcomes for event in events_of(one)]

    def about(row):
        return row.allocation_id, row.allocation_key, row.application_id, row.queue, row.node_id

    messages = [message for outcome in outcomes for message in outcome.messages]
    allocations = [(*about(message), message.user) for message in messages if type(message) is Allocation]
    for detail in ("APP_ALLOC", "NODE_ALLOC"):
        added = [row for row in events if (row.change_type, row.change_detail) == ("ADD", detail)]
        assert [(*about(row), row.user_name) for row in added] == allocations
    ends = {about(message): None for message in messages if type(message) is Release}
    assert [about(row) for row in events if (row.type, row.change_type) == ("APP", "REMOVE") and row.reference_id] == [
        *ends
    ]


def test_an_id_that_is_used_twice_in_one_batch_keeps_its_lives_apart(memory):
    remove = {"kind": "RemoveApplication", "applicationID": "job"}
    commands = [app("job", "root.labs.speech", "sam"), remove, app("job", "root.labs", "rex")]
    fill(memory, runs.run([*commands, app("job", "root.labs.vision", "vera")], runs.labs()))
    events = [row for row in contents(memory)["events"] if row.application_id]
    assert [(row.change_detail, row.user_name, row.queue) for row in events] == [
        *((detail, "sam", "root.labs.speech") for detail in ("APP_NEW", "QUEUE_APP", "QUEUE_APP", "DETAILS_NONE")),
        *((detail, "rex", None) for detail in ("APP_NEW", "APP_REJECT")),
        *((detail, "vera", "root.labs.vision") for detail in ("APP_NEW", "QUEUE_APP")),
        ("APP_EXPIRED", "rex", None),
    ]


def test_a_preemption_has_both_sides_and_shows_in_queue_usage(memory):
    fill(memory, runs.run(runs.STORY))
    history = contents(memory)
    (row,) = history["preemptions"]
    assert (row.from_ns, row.to_ns, row.deadline_ns) == (130 * SECOND, 131 * SECOND, 430 * SECOND)
    assert (row.rule, row.allocation_key, row.user_name, row.node_id) == ("GUARANTEE", "s4", "sam", "n1")
    assert (row.preemptor_key, row.preemptor_application_id, row.preemptor_user_name) == ("v1", "see", "vera")
    assert (row.victim_queue, row.victim_used, row.victim_guaranteed) == ("root.labs.speech", {"gpu": 4}, {"gpu": 2})
    assert (row.claimant_queue, row.claimant_used) == ("root.labs.vision", {})
    labs = [each for each in history["queue_usage"] if each.path == "root.labs"]
    assert [(each.from_ns // SECOND, each.allocated, each.pending, each.preempting) for each in labs[:4]] == [
        (0, {"gpu": 4}, {}, {}),
        (100, {"gpu": 4}, {"gpu": 1}, {}),
        (130, {"gpu": 4}, {"gpu": 1}, {"gpu": 1}),
        (131, {"gpu": 4}, {}, {}),
    ]


def test_a_resized_ask_has_a_row_for_each_size(database):
    sizes = [ask("a", "k", {"gpu": count}, at=at) for at, count in ((0, 9), (10, 8), (30, 2))]
    commands = [app("a", "root.default"), *sizes[:2], node("n", {"gpu": 8}, at=20), sizes[2], release("a", "k", at=40)]
    fill(database, runs.run(commands))

    def stretches(table):
        return [(row.from_ns // SECOND, row.to_ns // SECOND, row.resource["gpu"]) for row in view(database, table)]

    assert stretches(tables.waits) == [(0, 10, 9), (10, 20, 8)]
    assert stretches(tables.allocations) == [(20, 30, 8), (30, 40, 2)]


def test_odd_text_and_the_largest_values_come_back_as_they_were(database):
    text = "a\tb\n\\N \\. '; DROP TABLE asks; -- %s :x \"\r\x1b\u2028"
    longest = "".join(chr(0x10000 + number * 1021) for number in range(limits.NAME_LENGTH_MAX))
    most = {"odd \\ \"type'": limits.AMOUNT_MAX}
    commands = [node(longest, most), app(longest, "root.default"), ask(longest, longest, most, tags={text: text})]
    fill(database, runs.run([*commands, release(longest, longest, message=text, actor="\\N", at=1)]))
    (row,) = contents(database)["asks"]
    assert (row.allocation_key, row.node_id, row.resource) == (longest, longest, Resource.of(most))
    assert (row.tags, row.end_message, row.end_actor) == ({text: text}, text, "\\N")


def test_partitions_share_the_tables_without_meeting(database):
    story = runs.run(runs.STORY)
    fill(database, story[:2], "one")
    before = contents(database, "one")
    fill(database, story, "two", batches_per_write=1)
    assert contents(database, "one") == before
    fill(database, story[2:], "one")
    one, two = ({name: len(found) for name, found in contents(database, each).items()} for each in ("one", "two"))
    assert one == two


@pytest.mark.parametrize("written", [0, 1])
def test_a_recorder_writes_nothing_once_a_rival_has_moved_the_position(database, written):
    story = runs.run(runs.STORY)
    fill(database, story[:written])
    with database.read() as connection:
        late = Recorder(connection, "default")
    fill(database, [next_one := story[written]])
    before = contents(database)
    with pytest.raises(PositionMoved), database.write() as connection:
        late.record(connection, [Batch("log", written + 1, next_one.time, next_one.facts, events_of(next_one), 0, 0)])
    assert contents(database) == before


def test_a_deleted_open_row_stops_the_recorder_with_the_way_on(memory):
    story = runs.run(runs.STORY)
    fill(memory, story[:1])
    execute(memory, "DELETE FROM asks WHERE allocation_key = 's4'")
    with pytest.raises(EvenhandError, match=r"lacks a row .*'s4'.*`evenhand rebuild`"):
        fill(memory, story[1:])


def test_a_restart_does_no_more_work_after_a_long_history():
    def steps_to_load(finished):
        done = [ask("a", f"k{number}", {"gpu": 1}, runFor=1) for number in range(finished)]
        commands = [node("n", {"gpu": 2}), app("a", "root.default"), ask("a", "live", {"gpu": 1}), *done]
        with Database("sqlite:///:memory:") as database:
            migrate(database)
            fill(database, runs.run(commands))
            steps = []
            with database.read() as connection:
                connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
                assert Recorder(connection, "default").position != rows.Position("default")
            return len(steps)

    assert steps_to_load(200) < steps_to_load(2) * 1.2


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_page_of_a_subtrees_events_does_no_more_work_in_a_long_history(memory, newest_first):
    def steps_to_search(partition, count):
        asks = [ask("a", f"k{number}", {"gpu": 1}) for number in range(count)]
        fill(memory, runs.run([app("a", "root.labs.vision"), *asks], runs.labs()), partition)
        question, steps = Events(queue="root.labs", limit=5, newest_first=newest_first), []
        with memory.read() as connection:
            scope = open_scope(connection, partition, question)
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
            assert len(search(scope, question).rows) == 5
            connection.connection.driver_connection.set_progress_handler(None, 1)
        return len(steps)

    assert steps_to_search("long", 3 * 2048) < steps_to_search("short", 2048) * 1.2
