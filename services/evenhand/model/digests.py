"""The digest that tells a repeated command from another one with the same `commandID`.

Digests are journalled, so a command must have the same one in every release. The fields of version 1 count by position.
A later field counts by name, and only when it is set.
"""

import zlib
from collections.abc import Callable
from functools import cache
from typing import Final

import msgspec
from msgspec.structs import fields

from evenhand.model.commands import Command
from evenhand.model.versions import beyond, default_of, fields_in

_canonical: Final = msgspec.msgpack.Encoder(enc_hook=lambda resource: resource.items_stored, order="deterministic")


def digest(command: Command) -> int:
    """The same for a command's JSON and Avro forms."""
    kind = type(command)
    parts: list[object] = [kind.__name__, [getattr(command, name) for name in _first_fields(kind)]]
    if beyond(command, 1):
        parts.append(_later_values(kind)(command))
    return zlib.crc32(_canonical.encode(parts))


@cache
def _first_fields(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields_in(kind, 1))


@cache
def _later_values(kind: type) -> Callable[[Command], dict[str, object]]:
    defaults = {field.name: default_of(field) for field in fields(kind) if field.name not in _first_fields(kind)}
    return lambda command: {
        name: value for name, default in defaults.items() if (value := getattr(command, name)) != default
    }
