"""The files in `schemas/`: one directory for each version. A released one never changes."""

import json
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any, Final, Literal

from fastavro import parse_schema
from fastavro.schema import expand_schema, fingerprint, to_parsing_canonical_form

from evenhand.model.versions import SCHEMAS

Family = Literal["commands", "messages", "headers", "journal", "feed"]
Field = dict[str, Any]

DIRECTORY: Final = SCHEMAS
MARKER: Final = b"\xc3\x01"
HEADER_BYTES: Final = 10


class Schema:
    """One record's schema in one version. `header` starts each of its single-object encodings."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.version = int(path.parents[1].name.removeprefix("v"))
        self.source = source = json.loads(path.read_bytes())
        self.header = MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(source), "CRC-64-AVRO"))
        self.fields: list[Field] = _self_contained(expand_schema(source), Counter())["fields"]


@cache
def released(family: Family) -> list[Schema]:
    """Every version of every schema of the family, the oldest first."""
    return sorted(map(Schema, DIRECTORY.glob(f"v*/{family}/*.avsc")), key=lambda schema: (schema.version, schema.name))


def written(family: Family, name: str, version: int = 1) -> Schema:
    """The record's schema in a version. One that did not change has no file there."""
    return [schema for schema in released(family) if schema.name == name and schema.version <= version][-1]


def record_of(fields: list[Field]) -> Any:
    """Some of a schema's fields, ready for fastavro."""
    return parse_schema({"type": "record", "name": "Part", "fields": fields})


def _self_contained(schema: Any, seen: Counter[str]) -> Any:
    """Expansion repeats named types. Giving each repeat its own name lets any part be used alone."""
    if isinstance(schema, list):
        return [_self_contained(item, seen) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: value if key == "default" else _self_contained(value, seen) for key, value in schema.items()}
    if copy["type"] in ("record", "enum"):
        name = copy["name"].rpartition(".")[2]
        copy["name"] = name + "_" * seen[name]
        seen[name] += 1
    return copy
