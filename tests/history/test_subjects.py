"""Whose an event is, and that nothing of a fact or an ask is lost on the way to history and back."""

import json
from typing import get_args

import pytest
from msgspec.structs import replace

from evenhand.audit.replay.demand import Demand
from evenhand.audit.replay.whatif import export
from evenhand.history.projection import HANDLERS
from evenhand.history.recorder import Batch, Recorder
from evenhand.model import facts
from evenhand.model.commands import Ask, AskSpec, spec_of
from evenhand.model.errors import EvenhandError
from evenhand.model.messages import EventRecord
from evenhand.model.quantities import NOTHING
from evenhand.wire.json import parse_command
from tests.history import runs
from tests.history.runs import app, ask, node, release
from tests.history.support import contents, events_of, fill
from tests.wire.samples import samples


def record(database, batches):
    """Each batch is a time, its facts and its events."""
    with database.write() as connection:
        numbered = [Batch("log", number, *batch, 0, 0) for number, batch in enumerate(batches, 1)]
        Recorder(connection, "default").record(connection, numbered)


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_the_view_gives_each_event_as_it_was_published(database, seed):
    outcomes = runs.random_run(seed, count=150)
    fill(database, outcomes, batches_per_write=7)
    assert [EventRecord(*row[:10]) for row in contents(database)["events"]] == [
        event for outcome in outcomes for event in events_of(outcome)
    ]


@pytest.mark.parametrize("seed", [0, 3, 5, 7])
def test_an_event_has_the_same_subjects_however_many_facts_share_its_batch(memory, seed):
    """With a whole run in one batch, every name is used many times in it."""
    outcomes = runs.random_run(seed)
    fill(memory, outcomes, "apart")
    everything = (
        [fact for one in outcomes for fact in one.facts],
        [event for one in outcomes for event in events_of(one)],
    )
    record(memory, [(0, *everything)])
    apart, together = ([row[1:] for row in contents(memory, name)["events"]] for name in ("apart", "default"))
    assert together == apart


def test_a_notice_to_a_waiting_ask_has_no_node_though_the_same_batch_gives_it_one(memory):
    (outcome,) = runs.run([node("n", {"gpu": 1}), app("a", "root.default"), ask("a", "k", {"gpu": 1})])
    events = events_of(outcome)
    place = [event.event_change_detail for event in events].index("APP_ALLOC")
    notice = EventRecord("default", 0, 0, "REQUEST", "k", "a", "NONE", "DETAILS_NONE", "A notice", NOTHING)
    events = [*events[:place], notice, *events[place:], notice]
    record(memory, [(0, outcome.facts, [replace(event, sequence=n) for n, event in enumerate(events, 1)])])
    assert [row.node_id for row in contents(memory)["events"] if row.type == "REQUEST"] == [None, "n"]


@pytest.mark.parametrize(
    ("kind", "subject", "reference", "expected"),
    [
        ("REQUEST", "some-gang", "a", ("a", "ann", None, None)),
        ("REQUEST", "k", "b", ("b", "bob", None, None)),  # The key is another application's.
        ("REQUEST", "k", "a", ("a", "ann", "n", "k")),
        ("APP", "a", "some-gang", ("a", "ann", None, None)),
        ("APP", "long-gone", "", (None, None, None, None)),
        ("NODE", "n", "some-gang", (None, None, "n", None)),
        ("NODE", "n", "old", (None, None, "n", None)),
    ],
)
def test_an_event_that_a_later_version_adds_is_kept_and_claims_only_what_it_names(
    memory, kind, subject, reference, expected
):
    work = [app("a", "root.default"), app("b", "root.default", "bob"), ask("a", "k", {"gpu": 1})]
    (outcome,) = runs.run([node("n", {"gpu": 1}), *work, ask("a", "old", {"gpu": 1}), release("a", "old")], until=0)
    sequence = outcome.sequences.events + 1
    added = EventRecord("default", sequence, 1, kind, subject, reference, "SET", "DETAILS_NONE", "news", NOTHING)
    record(memory, [(0, outcome.facts, events_of(outcome)), (1, [], [added])])
    row = contents(memory)["events"][-1]
    assert EventRecord(*row[:10]) == added
    assert (row.application_id, row.user_name, row.node_id, row.allocation_key) == expected


def test_history_has_a_rule_for_every_fact():
    assert HANDLERS.keys() == set(get_args(facts.Fact))


def test_a_fact_without_a_rule_stops_history_by_name(memory):
    class Unheard(facts.BaseFact, frozen=True):
        pass

    with pytest.raises(EvenhandError, match="no rule for the fact Unheard"):
        record(memory, [(0, [Unheard()], [])])


def test_every_field_of_an_ask_reaches_the_replay_and_the_export(database):
    """The samples are made from the annotations of `AskSpec`, so they cover a new field by themselves."""
    (outcome,) = runs.run([app("a", "root.default"), ask("a", "k", {"gpu": 1})], until=0)
    *before, added = outcome.facts[: [type(fact) for fact in outcome.facts].index(facts.AskAdded) + 1]
    specs = [
        replace(spec, application_id="a", allocation_key=f"k{number}", resource=added.resource)
        for number, spec in enumerate(samples(AskSpec))
    ]
    # The replay leaves out of `after` a job that its window lacks, so the samples must name real ones.
    specs = [replace(spec, after=("k0", "k1")) if spec.after else spec for spec in specs]
    assert any(spec.after for spec in specs)
    asked = [replace(added, allocation_id=100 + number, **spec_of(spec)) for number, spec in enumerate(specs)]
    record(database, [(0, [*before, *asked], [])])
    with database.read() as connection:
        replayed = [line.command for line in Demand(connection, "default", None, 0).lines(False)]
    lines = [json.loads(line) for line in export(database, "default")]
    exported = [parse_command({name: line[name] for name in line.keys() - {"at"}}) for line in lines]
    for commands in (replayed, exported):
        assert [spec_of(command) for command in commands if type(command) is Ask] == list(map(spec_of, specs))
