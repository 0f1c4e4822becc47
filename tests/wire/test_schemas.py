"""The files in schemas/ against the records in the code, and against plain fastavro as another program uses it."""

import io
import json
import subprocess
import sys
from pathlib import Path

import fastavro
import msgspec
import pytest
from fastavro.schema import expand_schema, fingerprint, to_parsing_canonical_form

from evenhand.journal.records import JournalRecord
from evenhand.model.versions import NEWEST, default_of, has_grown, version_needed
from evenhand.wire import avro, read_command
from evenhand.wire.schemas import DIRECTORY
from tests.wire.samples import COMMANDS, FACTS, MESSAGES, as_in, samples

FILES = sorted(DIRECTORY.glob("v*/*/*.avsc"))
KINDS = {
    **{f"commands/{kind.__name__}": kind for kind in COMMANDS},
    **{f"messages/{kind.__name__}": kind for kind in MESSAGES},
    "journal/JournalRecord": JournalRecord,
}
RELEASED = [path for path in FILES if path.parents[1].name != f"v{NEWEST}"]
BODIES = [path for path in FILES if path.stem != "Facts" and path.parent.name not in ("headers", "feed")]


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def label(path):
    return str(path.relative_to(DIRECTORY))


def version_of(path):
    return int(path.parents[1].name[1:])


def load(path):
    return json.loads(path.read_bytes())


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


def test_the_unreleased_schemas_are_those_of_the_records():
    script = Path(__file__).parents[2] / "scripts" / "derive_schemas.py"
    checked = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_every_file_belongs_to_a_record():
    assert {name_of(path).replace("headers/", "messages/") for path in FILES} == {
        *KINDS,
        "journal/Facts",
        "feed/JobStep",
    }


def test_the_frame_of_the_journal_has_not_grown():
    """Every release must be able to read `format` from it."""
    assert not has_grown(JournalRecord, 1)


@pytest.mark.parametrize("path", [path for path in BODIES if path in RELEASED], ids=label)
def test_released_fields_keep_their_defaults(path):
    ours = {field.encode_name: default_of(field) for field in msgspec.structs.fields(KINDS[name_of(path)])}
    theirs = {field["name"]: field["default"] for field in load(path)["fields"] if "default" in field}
    assert {name: "" if ours[name] == b"" else plain(ours[name]) for name in theirs} == theirs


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
    assert [f"{crc(load(path))} {label(path)}" for path in RELEASED] == listed


@pytest.mark.parametrize("path", BODIES, ids=label)
def test_todays_code_reads_every_released_schema(path):
    schema, kind = load(path), KINDS[name_of(path)]
    decoders = {"commands": read_command, "messages": avro.decode_message, "journal": avro.Codec(JournalRecord).decode}
    for record in samples(kind, 5):
        assert decoders[path.parent.name](written_by_fastavro(schema, plain(record))) == as_in(record, version_of(path))


@pytest.mark.parametrize("path", [path for path in FILES if path.stem == "Facts"], ids=label)
def test_todays_code_reads_every_released_fact(path):
    schema, kinds, version = load(path), {kind.__name__: kind for kind in FACTS}, version_of(path)
    facts, named = [], []
    for branch in schema["fields"][0]["type"]["items"]:
        trimmed = (as_in(fact, version) for fact in samples(kinds[branch["name"]]))
        facts.append(next(fact for fact in trimmed if version_needed(fact) <= version))
        named.append((f"evenhand.journal.{branch['name']}", plain(facts[-1])))
    assert avro.decode_facts(written_by_fastavro(schema, {"facts": named})) == facts


@pytest.mark.parametrize("name", [name for name in KINDS if not name.startswith("journal")])
def test_joined_fields_are_the_bytes_that_fastavro_writes_for_the_whole(name):
    for record in samples(KINDS[name], 8):
        version = version_needed(record) if name.startswith("commands") else 1
        schema = load(DIRECTORY / f"v{version}" / f"{name}.avsc")
        assert avro.encode(record) == written_by_fastavro(schema, plain(record))


@pytest.mark.parametrize("path", [path for path in FILES if path.parent.name == "headers"], ids=label)
def test_a_header_is_what_fastavro_writes_with_its_schema(path):
    grown = [message for message in samples(KINDS[f"messages/{path.stem}"]) if version_needed(message) == 2]
    assert grown
    for message in grown:
        assert avro.headers_of(message) == (("evenhand.v2", written_by_fastavro(load(path), plain(message))),)
