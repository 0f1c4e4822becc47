"""YAML text as a tree whose scalars keep their text and whose nodes know their line.

The tree is built from libyaml's events, without recursion. Each node knows how large and how deep it would be with
every alias written out, so a bomb is refused while it is read, and whoever walks the tree may recurse freely.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

import yaml

from evenhand.config.remarks import Remark, quoted
from evenhand.model.limits import (
    CONFIG_DIRECTIVES_MAX,
    CONFIG_LENGTH_MAX,
    CONFIG_NESTING_MAX,
    CONFIG_VALUES_MAX,
    RECORD_BYTES_MAX,
)

_NULLS: Final = frozenset(("", "~", "null", "Null", "NULL"))
_UNSTORABLE: Final = re.compile("[\x00\ud800-\udfff]")  # PostgreSQL refuses the one, UTF-8 the others.
# What usually lies behind a syntax error, which libyaml may notice only some lines later.
_LINES_SUSPECTED: Final = 5
_SLIPS: Final = (
    (re.compile(r"^ *\t"), "indent with spaces, not with tabs"),
    (re.compile(r"^[^#\xa0]*\xa0"), "there is a no-break space (U+00A0) here; type an ordinary one"),
    (re.compile(r"^```"), "remove the Markdown fence ```"),
    (re.compile(r"\{\{"), "if this is a template with {{ }}, render it first"),
)


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    style: str  # YAML's: empty if plain, else one of ' " | >

    @property
    def null(self) -> bool:
        return not self.style and self.text in _NULLS


@dataclass(slots=True)
class Sequence:
    line: int
    items: list["Node"]


@dataclass(slots=True)
class Mapping:
    line: int
    values: dict[str, "Node"] = field(default_factory=dict)
    keys: dict[str, Scalar] = field(default_factory=dict)
    repeated: list[Scalar] = field(default_factory=list)  # Left to the reader: it is no mistake in a wrapper.


Node: TypeAlias = Scalar | Sequence | Mapping


@dataclass(slots=True)
class _Open:
    """A collection whose end has not come yet, and the totals before it began."""

    start: Any
    count: int
    length: int
    children: list[Node] = field(default_factory=list)
    height: int = 1


def documents(text: str) -> Iterator[Node]:
    """Each document is parsed only when it is asked for."""
    if len(text) > RECORD_BYTES_MAX or len(text.encode(errors="replace")) > RECORD_BYTES_MAX:
        raise Remark(1, f"the file is larger than the limit of {RECORD_BYTES_MAX:,} bytes", code="limit")
    if text.count("%TAG") > CONFIG_DIRECTIVES_MAX:
        raise Remark(1, f"the file has more than {CONFIG_DIRECTIVES_MAX} %TAG directives", code="limit")
    if found := _UNSTORABLE.search(text):
        raise Remark(text.count("\n", 0, found.start()) + 1, f"the character {found[0]!r} is not allowed")
    try:
        yield from _Builder().documents(iter(yaml.CBaseLoader(text).get_event, None))
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(text, error) from None
    except yaml.reader.ReaderError as error:
        raise Remark(text.encode().count(b"\n", 0, error.position) + 1, f"not valid YAML: {error.reason}") from None
    except UnicodeDecodeError:  # libyaml passes on whatever bytes the %-escapes of a tag spell.
        raise Remark(1, "not valid YAML: a tag is not UTF-8") from None


class _Builder:
    def __init__(self) -> None:
        self._open = [_Open(None, 0, 0)]  # The first stands for the stream.
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}  # with its count, length and height
        self._count = self._length = 0

    def documents(self, events: Iterator[Any]) -> Iterator[Node]:
        for event in events:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._open.append(_Open(event, self._count, self._length))
                self._grow(event, 1, 0, 0)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close()
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentEndEvent:
                self._anchors.clear()
                yield self._open[0].children.pop()

    def _scalar(self, event: Any) -> None:
        style = event.style or ('"' if event.tag == "tag:yaml.org,2002:str" else "")
        node = Scalar(event.start_mark.line + 1, event.value, style)
        if style == '"' and (found := _UNSTORABLE.search(node.text)):
            raise Remark(node.line, f"the character {found[0]!r} is not allowed")
        self._grow(event, 1, len(node.text), 0)
        self._open[-1].children.append(node)
        if event.anchor:
            self._anchors[event.anchor] = (node, 1, len(node.text), 0)

    def _close(self) -> None:
        done = self._open.pop()
        line = done.start.start_mark.line + 1
        is_list = type(done.start) is yaml.SequenceStartEvent
        node = Sequence(line, done.children) if is_list else _mapping(line, done.children)
        self._add(node, done.height)
        if done.start.anchor:
            self._anchors[done.start.anchor] = (node, self._count - done.count, self._length - done.length, done.height)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise Remark(
                event.start_mark.line + 1, f"the alias {quoted(event.anchor)} has no finished anchor before it"
            )
        node, count, length, height = self._anchors[event.anchor]
        self._grow(event, count, length, height)
        self._add(node, height)

    def _add(self, node: Node, height: int) -> None:
        parent = self._open[-1]
        parent.children.append(node)
        parent.height = max(parent.height, height + 1)

    def _grow(self, event: Any, count: int, length: int, height: int) -> None:
        self._count += count
        self._length += length
        if self._count > CONFIG_VALUES_MAX:
            cause = f"with its aliases written out, the file has more than {CONFIG_VALUES_MAX:,} values"
        elif self._length > CONFIG_LENGTH_MAX:
            cause = f"with its aliases written out, the file has more than {CONFIG_LENGTH_MAX:,} characters"
        elif len(self._open) - 1 + height > CONFIG_NESTING_MAX:
            cause = f"lists and mappings are nested more than {CONFIG_NESTING_MAX} deep"
        else:
            return
        raise Remark(event.start_mark.line + 1, cause, code="limit")


def _mapping(line: int, children: list[Node]) -> Mapping:
    mapping = Mapping(line)
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise Remark(key.line, "a key must be a plain text; if this is a template with {{ }}, render it first")
        if key.text in mapping.keys:
            mapping.repeated.append(key)
        mapping.keys[key.text], mapping.values[key.text] = key, value
    if "<<" in mapping.keys and not mapping.keys["<<"].style:
        _merge(mapping, mapping.keys.pop("<<"), mapping.values.pop("<<"))
    return mapping


def _merge(mapping: Mapping, key: Scalar, merged: Node) -> None:
    """The mapping's own keys win, then those of the earlier sources."""
    for source in merged.items if isinstance(merged, Sequence) else [merged]:
        if not isinstance(source, Mapping):
            raise Remark(key.line, "<< takes a mapping or a list of mappings")
        mapping.repeated += source.repeated
        for name, value in source.values.items():
            if name not in mapping.values:
                mapping.keys[name], mapping.values[name] = source.keys[name], value


def _syntax_mistake(text: str, error: yaml.MarkedYAMLError) -> Remark:
    lines = text.split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if error.context == "while scanning an alias":
        return Remark(line, 'not valid YAML: a bare * begins an alias; to mean everyone, write "*" in quotes')
    begins = min(error.context_mark.line + 1, line) if error.context_mark else line
    for suspect in range(line, max(min(begins, line - 1), line - _LINES_SUSPECTED, 1) - 1, -1):
        for pattern, cause in _SLIPS:
            if pattern.search(lines[suspect - 1]):
                return Remark(suspect, f"not valid YAML: {cause}")
    context = f" ({error.context} that begins on line {{line}})" if error.context and begins < line else ""
    return Remark(line, f"not valid YAML: {error.problem}{context}", other_line=begins)
