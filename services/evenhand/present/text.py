"""Keeps users' text from acting on a terminal, a page or a spreadsheet."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Final

import msgspec

from evenhand.model.quantities import Resource

# Control characters, line separators, overrides of the writing direction, and halves of surrogate pairs.
_UNSAFE: Final = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA: Final = re.compile(r"\s*[=+\-@]")


def harmless(text: str) -> str:
    """`text` on one line, with an escape such as `\\x1b` for each character that could steer a terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def csv_cell(value: object) -> object:
    match value:
        case bool() | Mapping() | list() | tuple() | msgspec.Struct():
            return harmless(msgspec.json.encode(value, enc_hook=Resource.json).decode())
        case datetime():
            return value.isoformat()
        case str():
            return harmless(f"'{value}" if _FORMULA.match(value) else value)
    return value
