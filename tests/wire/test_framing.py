"""Commands written with other people's schemas."""

import json

import pytest

from evenhand.model.commands import Ask, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.wire import avro
from evenhand.wire.framing import WriterSchema
from evenhand.wire.schemas import HEADER_BYTES, released, written
from tests.support.registry import framed
from tests.wire.samples import COMMANDS, samples

JAVA_STRING = {"type": "string", "avro.java.string": "String"}
ASKED = {"commandID": "c", "applicationID": "a", "allocationKey": "k", "resource": {"vcore": 500}}
ASK = Ask(application_id="a", allocation_key="k", resource=Resource.of({"vcore": 500}), command_id="c")


def record(name="Ask", **types):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in types.items()]}


def ask_schema(name="com.example.Ask", **more):
    own = {"resource": {"type": "map", "values": "int"}, "allocationKey": JAVA_STRING, "applicationID": "string"}
    return record(name, **own | {"commandID": ["null", JAVA_STRING]} | more)


def read(schema, fields, tail=b""):
    return WriterSchema([json.dumps(schema)]).read(framed(1, schema, fields) + tail)


@pytest.mark.parametrize("kind", COMMANDS, ids=lambda kind: kind.__name__)
def test_our_own_schemas_give_the_same_commands_in_either_framing(kind):
    by_header = {schema.header: schema for schema in released("commands")}
    for command in samples(kind, 5):
        data = avro.encode(command)
        schema = WriterSchema([json.dumps(by_header[data[:HEADER_BYTES]].source)])
        assert schema.read(b"\0\0\0\0\1" + data[HEADER_BYTES:]) == avro.read_command(data)


def test_fields_are_matched_by_name_and_the_rest_is_defaulted_or_passed_over():
    sent = {"type": "long", "logicalType": "timestamp-millis"}
    schema = ask_schema(sentAt=sent, trace=record("Trace", id="string"), parent=["null", "com.example.Trace"])
    assert read(schema, ASKED | {"sentAt": 2**62, "trace": {"id": "1"}, "parent": {"id": "2"}}) == ASK


def test_a_union_of_references_carries_several_kinds():
    parts = [written("commands", name).source for name in ("Heartbeat", "Ask")]
    schema = WriterSchema([*map(json.dumps, parts), '["evenhand.commands.Heartbeat", "evenhand.commands.Ask"]'])
    body = avro.encode(ASK)[HEADER_BYTES:]
    assert schema.read(b"\0\0\0\0\1\2" + body) == ASK
    assert all(isinstance(schema.read(b"\0\0\0\0\1" + index + body), Unreadable) for index in (b"\1", b"\4"))


@pytest.mark.parametrize(
    ("schema", "fields", "tail", "cause"),
    [
        (ask_schema("Order"), {}, b"", "named 'Order', not one of"),
        (ask_schema(priority="string"), {"priority": "high"}, b"", "does not match"),
        (record(commandID="string"), {}, b"", "applicationID"),
        (ask_schema(), {"allocationKey": "a\0"}, b"", "NUL"),
        (ask_schema(), {"resource": {"vcore": -1}}, b"", "vcore"),
        (ask_schema(), {}, b"x", "more bytes"),
    ],
)
def test_a_command_that_does_not_resolve_is_answered_by_its_id(schema, fields, tail, cause):
    refused = read(schema, ASKED | fields, tail)
    assert cause in refused.reason and refused.command_id == "c"


def doubling(levels):
    schema = record("R0", a="int")
    for level in range(1, levels):
        schema = record(f"R{level}", a=schema, **dict.fromkeys("bcdefg", f"R{level - 1}"))
    return schema


@pytest.mark.parametrize(
    "schema",
    [
        record(next=["null", "Ask"]),
        record(many={"type": "array", "items": "null"}),
        record(many={"type": "array", "items": record("Empty")}),
        record(many={"type": "array", "items": {"type": "fixed", "name": "F", "size": 0}}),
        record(many={"type": "array", "items": record("Nothing", a={"type": "null"})}),
        doubling(7),
        record(a="Missing"),
        {"type": "record"},
    ],
)
def test_a_schema_that_could_exhaust_the_scheduler_or_is_none_is_refused(schema):
    with pytest.raises(Refused, match="its schema"):
        WriterSchema([json.dumps(schema)])


def test_every_truncation_is_refused():
    schema = ask_schema()
    data, writer = framed(1, schema, ASKED), WriterSchema([json.dumps(schema)])
    assert all(isinstance(writer.read(data[:length]), Unreadable) for length in range(5, len(data)))
