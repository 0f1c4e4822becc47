"""Any row as the cells of a spreadsheet. Moments become ISO 8601, and a nested record's fields become columns."""

from collections.abc import Iterable, Iterator
from datetime import UTC, tzinfo
from functools import cache
from typing import get_args

import msgspec

from evenhand.present.times import format_time


def columns(kind: type[msgspec.Struct], groups: Iterable[str] = ()) -> list[str]:
    """The JSON names, such as `allocationKey` and `preemptor.queue`, with `asked` for `askedNano`.

    A row with a field `group` is a sum, and begins with a column for each of the `groups` that it was summed by.
    """
    return [*groups, *(title for title, _ in _layout(kind))]


def cells(row: msgspec.Struct, zone: tzinfo | None = UTC) -> list[object]:
    groups = getattr(row, "group", {}).values()
    return [*groups, *(_cell(row, names, zone) for _, names in _layout(type(row)))]


def _cell(value: object, names: tuple[str, ...], zone: tzinfo | None) -> object:
    for name in names:
        value = None if value is None else getattr(value, name)
    return format_time(value, zone) if isinstance(value, int) and names[-1].endswith("_nano") else value


@cache
def _layout(kind: type[msgspec.Struct]) -> list[tuple[str, tuple[str, ...]]]:
    return [(title, names) for title, names in _fields(kind) if title != "group"]


def _fields(kind: type[msgspec.Struct]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for field in msgspec.structs.fields(kind):
        inner = field.type
        if type(None) in get_args(inner):
            inner = get_args(inner)[0]
        if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
            yield from ((f"{field.encode_name}.{title}", (field.name, *names)) for title, names in _fields(inner))
        else:
            yield field.encode_name.removesuffix("Nano"), (field.name,)
