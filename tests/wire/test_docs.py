import re
from pathlib import Path

import msgspec

from evenhand.model import limits
from evenhand.model.commands import BaseCommand
from evenhand.model.messages import BaseMessage
from tests.wire.samples import COMMANDS, MESSAGES

DOCS = Path(__file__).parents[2] / "docs"


def documented_fields(heading):
    """By kind, the fields in the first table under a heading of the protocol page."""
    table = re.search(rf"## {heading}\n.*?\| --- \|\n(.*?)\n\n", (DOCS / "protocol.md").read_text(), re.DOTALL)[1]
    rows = (line.split(" | ") for line in table.splitlines())
    return {kind.removeprefix("| "): re.findall(r"`(.*?)`", fields) for kind, fields, _ in rows}


def own_fields(kind, base):
    return [field for field in msgspec.structs.fields(kind) if field.name not in base.__struct_fields__]


def with_default(field):
    if field.required or field.default is None:
        return field.encode_name + ("" if field.required else "?")
    default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return f"{field.encode_name}={msgspec.json.encode(default).decode().removesuffix('.0')}"


def test_the_table_of_limits_has_each_limit_and_no_other():
    rows = re.findall(r"\| ([\d,]+) \| `(\w+)` \|", (DOCS / "limits.md").read_text())
    in_code = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert {name: int(value.replace(",", "")) for value, name in rows} == in_code


def test_the_protocol_lists_each_command_with_its_fields_and_defaults():
    in_code = {kind.__name__: [with_default(field) for field in own_fields(kind, BaseCommand)] for kind in COMMANDS}
    assert documented_fields("Commands") == in_code


def test_the_protocol_lists_each_message_with_its_fields():
    in_code = {kind.__name__: [field.encode_name for field in own_fields(kind, BaseMessage)] for kind in MESSAGES}
    assert documented_fields("Messages") == in_code
