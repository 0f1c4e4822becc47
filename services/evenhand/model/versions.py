"""Which version of the formats a record needs.

A released version holds what its files in `schemas/` name: kinds of record, their fields, and the symbols of enums.
The newest holds everything. So a record needs a later version if it is of a new kind, has a new field that is not at
its default, or uses a new symbol, at any depth. Nothing here has to change when a record grows.
"""

import json
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, fields

from evenhand.model.errors import Refused

NEWEST: Final = 2
SCHEMAS: Final = Path(__file__).parents[1] / "schemas"

_Symbols: TypeAlias = frozenset[str]  # Empty for a field that is no enum.
_Search: TypeAlias = Callable[[Any], str | None]


def version_needed(record: msgspec.Struct) -> int:
    """The oldest version that holds all of a command, message, fact or setting."""
    version = 1
    while beyond(record, version):
        version += 1
    return version


def beyond(record: msgspec.Struct, version: int) -> str | None:
    """The name of a kind, field or symbol in the record that the version cannot hold, or None."""
    search = _search_of(type(record), version)
    return search(record) if search else None


def check_version(record: msgspec.Struct, write_version: int, what: str = "") -> None:
    """Refuses a command or setting that could not be journalled. `what` names it, if its field's name would not do."""
    if part := beyond(record, write_version):
        needed = version_needed(record)
        raise Refused(
            f"{what or part} needs write version {needed}, and this partition's journal is at {write_version}; once "
            f"all services are upgraded, start the schedulers with --write-version {needed}",
            "unsupported",
        )


def has_grown(kind: type, version: int, family: str | None = None) -> bool:
    """Whether there can be records of the kind that the version cannot hold."""
    return _search_of(kind, version, family) is not None


def fields_in(kind: type, version: int, family: str | None = None) -> list[FieldInfo]:
    """The fields that the kind had in a released version, in the record's order. There are none for a later kind."""
    known = _released(family or _family_of(kind), version).get(kind.__name__, {})
    return [field for field in fields(kind) if field.encode_name in known]


def default_of(field: FieldInfo) -> Any:
    """`msgspec.NODEFAULT` for a field that is required."""
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _family_of(kind: type) -> str:
    module = kind.__module__.rpartition(".")[2]
    return module if module in ("commands", "messages") else "journal"


@cache
def _search_of(kind: type, version: int, family: str | None = None) -> _Search | None:
    """None if there is nothing to look for, which spares most records any work."""
    if version >= NEWEST:
        return None
    family = family or _family_of(kind)
    known = _released(family, version).get(kind.__name__)
    if known is None:
        return lambda _: kind.__name__
    added = [field for field in fields(kind) if field.encode_name not in known]
    searches = [_search_added(added)] if added else []
    for field in fields_in(kind, version, family):
        if inner := _search_within(field.type, known[field.encode_name], version, family):
            searches.append(_applied_to(field.name, inner))
    if len(searches) < 2:
        return searches[0] if searches else None
    return lambda record: next(filter(None, [search(record) for search in searches]), None)


def _search_added(added: list[FieldInfo]) -> _Search:
    values = attrgetter(*(field.name for field in added))
    defaults = tuple(map(default_of, added))
    unset = defaults if len(added) > 1 else defaults[0]

    def search(record: object) -> str | None:
        if values(record) == unset:
            return None
        return next(field.encode_name for field in added if getattr(record, field.name) != default_of(field))

    return search


def _applied_to(name: str, search: _Search) -> _Search:
    return lambda record: None if (value := getattr(record, name)) is None else search(value)


def _search_within(annotation: Any, symbols: _Symbols, version: int, family: str) -> _Search | None:
    """For the value of a field that the version has."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return None if symbols.issuperset(arguments) else lambda symbol: None if symbol in symbols else symbol
    if origin is None:
        is_record = isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
        return _search_of(annotation, version, family) if is_record else None
    inner = _search_within(arguments[1 if origin is dict else 0], symbols, version, family)
    if inner is None or origin not in (tuple, dict):  # An optional or annotated type is searched like the plain one.
        return inner
    return lambda items: next(filter(None, map(inner, items.values() if origin is dict else items)), None)


@cache
def _released(family: str, version: int) -> dict[str, dict[str, _Symbols]]:
    """The fields of each record, by their names on the wire."""
    records = dict(_released(family, version - 1)) if version > 1 else {}
    enums: dict[str, _Symbols] = {}

    def read(schema: Any) -> _Symbols:
        match schema:
            case {"type": "record"}:
                records[schema["name"]] = {field["name"]: read(field["type"]) for field in schema["fields"]}
            case {"type": "enum"}:
                enums[schema["name"]] = frozenset(schema["symbols"])
                return enums[schema["name"]]
            case {"items": inner} | {"values": inner}:
                return read(inner)
            case list():
                return frozenset().union(*map(read, schema))
            case str():
                return enums.get(schema, frozenset())
        return frozenset()

    for path in SCHEMAS.glob(f"v{version}/{family}/*.avsc"):
        read(json.loads(path.read_bytes()))
    return records
