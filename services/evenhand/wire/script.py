"""Command files: JSON Lines, where a line may add `at`, and an Ask or AskGang `runFor`."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache, partial
from os import PathLike
from typing import IO, Any, Final, Union, get_args

import msgspec
from msgspec.structs import astuple

from evenhand.model.commands import Ask, AskGang, Command, Unreadable
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.limits import RECORD_BYTES_MAX
from evenhand.model.quantities import SECOND, nanos
from evenhand.model.record import Record, Seconds
from evenhand.model.versions import default_of
from evenhand.wire.checking import check_command, check_size, check_value, unreadable
from evenhand.wire.json import (
    STRICT_ERRORS,
    cached_resource,
    decode_strictly,
    find_command_id,
    parse_object,
    parse_resource,
)

_TIMES: Final = ("at", "runFor")
_JOBS: Final = (Ask, AskGang)
_Timed = tuple[Command | Unreadable, float | None, float | None]  # with `at` and `runFor`, in seconds


class ScriptLine(Record, frozen=True):
    """Times are in nanoseconds, `at` from the start of the file."""

    number: int
    at: int
    run_for: int | None
    command: Command | Unreadable


def _with_times(kind: type) -> type:
    """The command with a line's two further fields, so that one strict call reads the whole line."""
    times: list[Any] = [("at", Seconds | None, None), ("run_for", (Seconds | None) if kind in _JOBS else None, None)]
    return msgspec.defstruct(kind.__name__, times, bases=(kind,), kw_only=True)


def _layout(kind: type) -> tuple[type, int, tuple[object, ...]]:
    """The kind, how many of its fields are positional, and the defaults of the rest."""
    positional = len(kind.__match_args__)  # type: ignore[attr-defined]
    return kind, positional, tuple(map(default_of, msgspec.structs.fields(kind)[positional:]))


_PLAIN_KINDS: Final = {_with_times(kind): _layout(kind) for kind in get_args(Command)}
_decode_timed: Final = msgspec.json.Decoder[Any](Union[*_PLAIN_KINDS], dec_hook=cached_resource).decode
_nanos: Final = lru_cache(maxsize=4096)(nanos)


def read_script(path: str | PathLike[str]) -> Iterator[ScriptLine]:
    """The lines of a command file, or of standard input for `-`, as they are needed.

    A line that is no valid command is an `Unreadable`. Bad times raise, since they would move every later line.
    """
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if piped else open(path, "rb") as file:
            yield from read_lines(file)
    except OSError as error:
        raise EvenhandError(f"cannot read {name}: {error.strerror}") from None
    except Refused as refusal:
        raise Refused(f"{name}, {refusal}") from None


def read_lines(file: IO[bytes]) -> Iterator[ScriptLine]:
    """Like `read_script`, from an open file."""
    next_line = partial(file.readline, RECORD_BYTES_MAX + 1)
    seconds, now = 0.0, 0
    for number, line in enumerate(iter(next_line, b""), 1):
        try:
            if len(line) > RECORD_BYTES_MAX:
                check_size(line)
            if line.find(b'"runFor"') >= 0 or line.find(b'"at"') >= 0:  # `in` first tries its operand as a number.
                command, at, run_for = _read_timed(line)
            else:
                command, at, run_for = decode_strictly(line), None, None
        except STRICT_ERRORS:
            rest = line
            while len(rest) > RECORD_BYTES_MAX and not rest.endswith(b"\n"):
                rest = next_line()
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            command, at, run_for = _read_leniently(line, f"line {number}: ")
        if at is not None and at != seconds:
            if at < seconds:
                raise Refused(f"line {number}: at goes back from {now / SECOND} to {at}; it must never decrease")
            seconds, now = at, nanos(at)
        yield ScriptLine(number, now, None if run_for is None else _nanos(run_for), command)


def _read_timed(line: bytes) -> _Timed:
    timed = _decode_timed(line)
    (kind, positional, unset), values = _PLAIN_KINDS[type(timed)], astuple(timed)
    if values[positional:-2] == unset:  # Keywords would double the call's cost.
        return kind(*values[:positional]), timed.at, timed.run_for
    return kind(**dict(zip(timed.__struct_fields__, values[:-2], strict=False))), timed.at, timed.run_for


def _read_leniently(line: bytes, place: str) -> _Timed:
    try:
        check_size(line)
        fields = parse_object(line)
    except Refused as refusal:
        return unreadable(refusal, find_command_id(line), place), None, None
    at, run_for = (check_value(place + name, fields.pop(name, None), Seconds | None) for name in _TIMES)
    try:
        command = check_command(fields, parse_resource, _TIMES)
    except Refused as refusal:
        return unreadable(refusal, fields.get("commandID"), place), at, None
    if run_for is not None and not isinstance(command, _JOBS):
        raise Refused(f"{place}runFor belongs on an Ask or an AskGang, not on {type(command).__name__}")
    return command, at, run_for
