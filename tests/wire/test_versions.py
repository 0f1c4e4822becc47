"""What each version of the formats holds, and that nothing which is set gets lost."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from evenhand.engine import Engine, State
from evenhand.model import facts, limits
from evenhand.model.commands import Ask, AskGang, Configure, Delivery, DrainNode, GangMember, UpdateNode
from evenhand.model.digests import digest
from evenhand.model.errors import Refused
from evenhand.model.messages import NodeState, Reply
from evenhand.model.quantities import Resource
from evenhand.model.settings import Properties, QueueSettings, Template
from evenhand.model.versions import beyond, fields_in, version_needed
from evenhand.wire import avro, read_command
from evenhand.wire.json import checked, parse_command
from evenhand.wire.schemas import written
from tests.wire.samples import COMMANDS, FACTS, MESSAGES, as_in, samples

CORE = Resource.parse({"vcore": 1})
ASK = Ask("app", "key", CORE, command_id="c")
GROWN = QueueSettings(template=Template(properties=Properties(extra={"timelimit.max": 5, "mode": "on"})))
STORED_DIGESTS = [json.loads(line) for line in Path(__file__).with_name("digests.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("record", "part"),
    [
        (ASK, None),
        (replace(ASK, held=False, requeue=0), None),
        (replace(ASK, time_limit=0.0), "timeLimit"),
        (UpdateNode("node", taints=()), "taints"),
        (DrainNode("node"), "DrainNode"),
        (facts.QueueAdded("root", QueueSettings(template=Template()), False), None),
        (facts.QueueAdded("root", GROWN, False), "extra"),
    ],
)
def test_only_what_is_set_needs_a_later_version(record, part):
    assert (beyond(record, 1), version_needed(record)) == (part, 2 if part else 1)


def test_a_command_is_written_in_the_oldest_schema_that_holds_it():
    assert avro.encode(ASK).startswith(written("commands", "Ask", 1).header)
    assert avro.encode(replace(ASK, after=("a", "b"))).startswith(written("commands", "Ask", 2).header)


@pytest.mark.parametrize("kind", FACTS)
def test_version_1_of_the_journal_holds_a_fact_whole_or_refuses_it(kind):
    for fact in [*samples(kind, 10), *([as_in(one, 1) for one in samples(kind, 10)] if fields_in(kind, 1) else ())]:
        if version_needed(fact) == 1:
            assert avro.decode_facts(avro.encode_facts([fact], 1)) == [fact]
        else:
            with pytest.raises(Refused, match="version 1 of the journal cannot hold"):
                avro.encode_facts([fact], 1)


@pytest.mark.parametrize("kind", MESSAGES)
def test_a_body_alone_is_the_message_as_released(kind):
    for message in samples(kind):
        released = as_in(message, 1)
        assert avro.decode_message(avro.encode(message)) == released
        assert (avro.encode(released), avro.headers_of(released)) == (avro.encode(message), ())


def test_other_headers_are_passed_over_and_a_wrong_one_is_refused():
    reply = Reply("default", 1, 0, "c", True, "", warnings=("Mind the gap.",))
    others = (("traceparent", b"00-ab"), ("evenhand.v99", b"\xc3\x01"))
    assert avro.decode_message(avro.encode(reply), (*others, *avro.headers_of(reply))) == reply
    state = next(one for one in samples(NodeState) if avro.headers_of(one))
    for headers in (avro.headers_of(state), avro.headers_of(reply), (("evenhand.v2", b""),)):
        with pytest.raises(Refused):
            avro.decode_message(avro.encode(replace(state, allocations=())), headers)


@pytest.mark.parametrize(("stored", "fields"), STORED_DIGESTS)
def test_a_command_has_the_digest_that_release_0_1_stored(stored, fields):
    assert digest(parse_command(fields)) == stored


@pytest.mark.parametrize("kind", COMMANDS)
def test_commands_that_differ_in_any_field_have_different_digests(kind):
    first, *others = samples(kind)
    for name in kind.__struct_fields__:
        changed = [replace(first, **{name: getattr(other, name)}) for other in others]
        assert all((digest(one) == digest(first)) == (one == first) for one in changed), name
    assert digest(read_command(avro.encode(first))) == digest(first)


def test_the_members_of_a_gang_made_in_python_are_checked():
    gang = AskGang("app", "gang", [GangMember("one", {"vcore": 1})])
    assert checked(gang).members == (GangMember("one", CORE),)
    for members in ((), (GangMember("", CORE),)):
        with pytest.raises(Refused, match=r"members.* is empty"):
            checked(replace(gang, members=members))


def replies(engine, *commands):
    outcome = engine.step(0, map(Delivery, commands))
    avro.encode_facts(outcome.facts, engine.write_version)
    return [message for message in outcome.messages if isinstance(message, Reply)]


def odd_properties(count):
    properties = {f"odd.{number}": "x" for number in range(count)}
    queues = [{"name": "root", "properties": properties}]
    return Configure(json.dumps({"partitions": [{"name": "default", "queues": queues}]}), command_id="c")


@pytest.mark.parametrize("command", [replace(ASK, held=True), DrainNode("node")])
def test_an_engine_rejects_what_it_could_not_journal_and_says_how_to_go_on(command):
    [reply] = replies(Engine(State(), write_version=1), command)
    assert reply.code == "unsupported"
    assert "--write-version 2" in reply.reason


@pytest.mark.parametrize("version", [1, 2])
def test_warnings_are_given_at_any_write_version_and_remembered_from_2_on(version):
    first, again = replies(Engine(State(), write_version=version), odd_properties(1), odd_properties(1))
    assert first.accepted
    assert any("odd.0" in warning for warning in first.warnings)
    assert again.warnings == (first.warnings if version == 2 else ())


def test_a_reply_only_counts_the_warnings_past_its_limit():
    [reply] = replies(Engine(State()), odd_properties(50))
    assert len(reply.warnings) == limits.REPLY_WARNINGS_MAX
    assert reply.warnings[-1].endswith("more warnings")
