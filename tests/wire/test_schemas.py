"""The files in schemas/ against the records in the code, and against plain fastavro as another program uses it."""

import io
import json
import random
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import fastavro
import msgspec
import pytest
from fastavro.schema import expand_schema, fingerprint, to_parsing_canonical_form

from evenhand.journal.records import JournalRecord
from evenhand.model.quantities import Resource
from evenhand.wire import avro, read_command
from evenhand.wire.schemas import DIRECTORY
from tests.wire.samples import COMMANDS, FACTS, MESSAGES, sample, samples

FILES = sorted(DIRECTORY.glob("v*/*/*.avsc"))
KINDS = {
    **{f"commands/{kind.__name__}": kind for kind in COMMANDS},
    **{f"messages/{kind.__name__}": kind for kind in MESSAGES},
    "journal/JournalRecord": JournalRecord,
}
PRIMITIVES = {str: {"string"}, int: {"int", "long"}, float: {"double"}, bool: {"boolean"}, bytes: {"bytes"}}


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def label(path):
    return str(path.relative_to(DIRECTORY))


def load(path):
    return json.loads(path.read_bytes())


def newest(name):
    paths = [path for path in FILES if name_of(path) == name]
    return expand_schema(load(max(paths, key=lambda path: int(path.parents[1].name[1:]))))


def crc(schema):
    return fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")


def short_name(schema):
    return schema["name"].rpartition(".")[2]


def plain(value):
    builtins = msgspec.to_builtins(value, enc_hook=lambda resource: resource.stored, builtin_types=[bytes])
    return msgspec.msgpack.decode(msgspec.msgpack.encode(builtins))  # Lists for tuples.


def written_by_fastavro(schema, fields):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, fields)
    return b"\xc3\x01" + bytes.fromhex(crc(schema)) + body.getvalue()


def parts(schema, within=()):
    """Each type in a schema, with the names of the records around it."""
    yield schema, within
    if isinstance(schema, list):
        for branch in schema:
            yield from parts(branch, within)
    elif isinstance(schema, dict) and schema["type"] == "record":
        for field in schema["fields"]:
            yield from parts(field["type"], (*within, short_name(schema)))
    elif isinstance(schema, dict) and schema["type"] in ("array", "map"):
        yield from parts(schema.get("items", schema.get("values")), within)


def takes_bytes(schema):
    if isinstance(schema, dict) and schema["type"] == "record":
        return any(takes_bytes(field["type"]) for field in schema["fields"])
    return schema != "null"


def assert_agree(kind, schema):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        assert_agree(arguments[0], schema)
    elif origin in (Union, UnionType):
        assert (arguments[1:], schema[0], len(schema)) == ((type(None),), "null", 2)
        assert_agree(arguments[0], schema[1])
    elif origin is Literal:
        assert schema["symbols"] == list(arguments)
    elif origin is tuple:
        assert_agree(arguments[0], schema["items"])
    elif origin is dict:
        assert_agree(arguments[1], schema["values"])
    elif kind is Resource:
        assert schema == {"type": "map", "values": "long"}
    elif kind in PRIMITIVES:
        assert schema in PRIMITIVES[kind]
    else:
        assert_records_agree(kind, schema)


def assert_records_agree(kind, schema):
    theirs = {field["name"]: field for field in schema["fields"]}
    ours = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    assert (short_name(schema), theirs.keys()) == (kind.__name__, ours.keys())
    for name, field in ours.items():
        assert_agree(field.type, theirs[name]["type"])
        if kind.__name__ == "AskAdded" and "default" not in theirs[name]:
            continue  # It has the defaults of the command, which version 1 did not give the fact.
        assert ("default" not in theirs[name]) == field.required, name
        if not field.required:
            default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            assert theirs[name]["default"] == ("" if default == b"" else plain(default)), name


def test_every_file_belongs_to_a_record():
    assert {name_of(path) for path in FILES} == {*KINDS, "journal/Facts"}


@pytest.mark.parametrize("name", KINDS)
def test_schema_and_record_agree(name):
    assert_agree(KINDS[name], newest(name))


def test_schema_and_facts_agree():
    branches = {short_name(branch): branch for branch in newest("journal/Facts")["fields"][0]["type"]["items"]}
    assert branches.keys() == {kind.__name__ for kind in FACTS}
    for kind in FACTS:
        assert_agree(kind, branches[kind.__name__])


@pytest.mark.parametrize("path", FILES, ids=label)
def test_every_record_and_field_is_documented(path):
    records = [part for part, _ in parts(load(path)) if isinstance(part, dict) and part["type"] == "record"]
    documented = [*records, *(field for record in records for field in record["fields"])]
    assert [item["name"] for item in documented if not item.get("doc", "").endswith(".")] == []


@pytest.mark.parametrize("path", FILES, ids=label)
def test_no_schema_lets_a_few_bytes_exhaust_the_stack_or_memory(path):
    assert [part for part, within in parts(load(path)) if part in within] == []
    arrays = [part for part, _ in parts(expand_schema(load(path))) if isinstance(part, dict) and "items" in part]
    assert [array for array in arrays if not takes_bytes(array["items"])] == []


def test_released_schemas_never_change():
    listed = Path(__file__).with_name("fingerprints.txt").read_text().splitlines()
    assert [f"{crc(load(path))} {label(path)}" for path in FILES] == listed


@pytest.mark.parametrize("path", [path for path in FILES if path.stem != "Facts"], ids=label)
def test_todays_code_reads_every_released_schema(path):
    schema, kind = load(path), KINDS[name_of(path)]
    known = {field["name"] for field in schema["fields"]}
    decoders = {"commands": read_command, "messages": avro.decode_message, "journal": avro.Codec(JournalRecord).decode}
    for record in samples(kind, 5):
        values = {f.name: getattr(record, f.name) for f in msgspec.structs.fields(kind) if f.encode_name in known}
        assert decoders[path.parent.name](written_by_fastavro(schema, plain(record))) == kind(**values)


@pytest.mark.parametrize("path", [path for path in FILES if path.stem == "Facts"], ids=label)
def test_todays_code_reads_every_released_fact(path):
    schema, kinds = load(path), {kind.__name__: kind for kind in FACTS}
    facts, named = [], []
    for branch in schema["fields"][0]["type"]["items"]:
        kind, known = kinds[branch["name"]], {field["name"] for field in branch["fields"]}
        fields = [field for field in msgspec.structs.fields(kind) if field.encode_name in known]
        facts.append(kind(**{field.name: sample(field.type, random.Random(field.name)) for field in fields}))
        named.append((f"evenhand.journal.{branch['name']}", plain(facts[-1])))
    assert avro.decode_facts(written_by_fastavro(schema, {"facts": named})) == facts


@pytest.mark.parametrize("name", [name for name in KINDS if not name.startswith("journal")])
def test_joined_fields_are_the_bytes_that_fastavro_writes_for_the_whole(name):
    schema = load(DIRECTORY / "v1" / f"{name}.avsc")
    for record in samples(KINDS[name], 8):
        assert avro.encode(record) == written_by_fastavro(schema, plain(record))
