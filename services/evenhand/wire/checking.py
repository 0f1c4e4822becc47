"""The slow, lenient way from a mapping to a command, which can say in plain words what is wrong with it.

The codecs first try one strict msgspec call, and come here only if that fails.
"""

import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import cache
from typing import Any, Final, Literal, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from evenhand.model.commands import Command, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.limits import REASON_LENGTH_MAX, RECORD_BYTES_MAX
from evenhand.model.quantities import Resource
from evenhand.model.record import Name, Seconds
from evenhand.present.times import parse_duration

ResourceHook = Callable[[type, Any], Resource]

_KINDS: Final[dict[str, type[Command]]] = {kind.__name__.lower(): kind for kind in get_args(Command)}
_DURATIONS: Final = (Seconds, Seconds | None)
_TYPE_WORDS: Final = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "an object",
    "array": "a list",
    "null": "null",
}
# msgspec's words, ours, and the refusal's code.
_CAUSES: Final = (
    (r"Expected `\w+` of length >= 1", "is empty", "invalid"),
    (r"Expected `str` of length <= (\d+)", r"is longer than the limit of \1 characters", "limit"),
    (r"Expected `str` matching regex .*", "contains a NUL character", "invalid"),
    (r"Expected `\w+` of length <= (\d+)", r"has more than the limit of \1 entries", "limit"),
    (r"Expected `\w+` >= (-?\d+).*", r"must be a number of at least \1", "invalid"),
    (r"Expected `\w+` <= (\d+).*", r"must be at most \1", "invalid"),
    (r"(Number|Integer value) out of range", "is too large", "invalid"),
    (r"Object missing required field `(.*)`", r"needs the field \1", "invalid"),
    (r"Object contains unknown field `(.*)`", r"has the unknown field \1", "invalid"),
    (r"Invalid enum value (.*)", r"cannot be \1", "invalid"),
)

_short: Final = reprlib.Repr()
_short.maxstring = 80
_short.maxlevel = 2
quoted: Final = _short.repr


def check_command(fields: Mapping[str, object], resource_hook: ResourceHook, taken: Iterable[str] = ()) -> Command:
    """The command that `fields` describes, under its wire names and with its `kind`.

    `taken` are fields that the caller reads itself, and that a misspelt one may have meant.
    """
    kind = _kind_of(fields.get("kind"))
    known = fields_of(kind)
    for name in fields:
        if name != "kind" and name not in known:
            raise Refused(f"{kind.__name__} has no field {quoted(name)}; {_suggestion(str(name), [*known, *taken])}")
    values = {}
    for name, field in known.items():
        if fields.get(name) is not None:
            values[field.name] = check_value(name, fields[name], field.type, resource_hook)
        elif field.required:
            raise Refused(f"{kind.__name__} needs the field {name}")
    return kind(**values)


def check_value(name: str, value: object, annotation: Any, resource_hook: ResourceHook | None = None) -> Any:
    """One field's value as its annotated type.

    A number may be written as text, a duration with units, and an enum in any letter case.
    """
    if get_origin(annotation) is Literal:
        return _symbol(name, value, get_args(annotation))
    if annotation in _DURATIONS and isinstance(value, str | timedelta):
        value = parse_duration(value, name)
    try:
        checked = msgspec.convert(value, annotation, strict=False, dec_hook=resource_hook)
        msgspec.json.encode(checked, enc_hook=Resource.json)  # Only encoding notices a lone surrogate.
    except msgspec.ValidationError as error:
        raise _explained(name, value, str(error)) from None
    except UnicodeEncodeError:
        raise Refused(f"{name} contains a lone surrogate, which is not valid Unicode") from None
    except Refused as refusal:
        raise Refused(f"{name}: {_printable(str(refusal))}", refusal.code) from None
    return checked


def check_size(data: bytes) -> None:
    if len(data) > RECORD_BYTES_MAX:
        raise Refused(f"the command is larger than the limit of {RECORD_BYTES_MAX:,} bytes", "limit")


def unreadable(refusal: Refused, command_id: object = None, prefix: str = "") -> Unreadable:
    """The stand-in for a refused record. It keeps a valid `commandID`, so that the sender finds its Reply."""
    return Unreadable(f"{prefix}{refusal}", refusal.code, valid_command_id(command_id))


def valid_command_id(written: object) -> str | None:
    try:
        command_id: str = check_value("commandID", written, Name)
    except Refused:
        return None
    return command_id


@cache
def fields_of(kind: type[Command]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _kind_of(written: object) -> type[Command]:
    if isinstance(written, str) and written.lower() in _KINDS:
        return _KINDS[written.lower()]
    names = [kind.__name__ for kind in _KINDS.values()]
    if written is None:
        raise Refused(f"the command needs the field kind, one of {', '.join(names)}")
    raise Refused(f"{quoted(written)} is no kind of command; {_suggestion(quoted(written), names)}")


def _symbol(name: str, written: object, symbols: tuple[str, ...]) -> str:
    for symbol in symbols:
        if isinstance(written, str) and written.lower() == symbol.lower():
            return symbol
    raise Refused(f"{name} cannot be {quoted(written)}; use one of {', '.join(symbols)}")


def _suggestion(written: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(written[:80].lower(), by_lower, n=1)
    return f"did you mean {by_lower[nearest[0]]}?" if nearest else f"use one of {', '.join(by_lower.values())}"


def _explained(name: str, value: object, error: str) -> Refused:
    """msgspec's `Expected `str` of length >= 1 - at `key` in `$`` becomes `a key of tags is empty`."""
    cause, _, place = error[:REASON_LENGTH_MAX].partition(" - at ")
    name += "".join(re.findall(r"\.\w+", place))
    if place.startswith("`key`"):
        name = f"a key of {name}"
    elif "[" in place:
        name = f"a value of {name}"
    for theirs, ours, code in _CAUSES:
        if match := re.fullmatch(theirs, cause, re.DOTALL):
            return Refused(f"{name} {_printable(match.expand(ours))}", code)
    if match := re.fullmatch(r"Expected `(\w+)[^`]*`, got `(\w+)`", cause):
        wanted, got = (_TYPE_WORDS.get(word, word) for word in match.groups())
        return Refused(f"{name} must be {wanted}, not {got if place else quoted(value)}")
    return Refused(f"{name}: {_printable(cause)}")


def _printable(text: str) -> str:
    """A reason goes into Avro, SQL and terminals, so what it quotes has no NUL, surrogate or escape code."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[:REASON_LENGTH_MAX])
