"""Derives the newest version's Avro schemas from the records in `evenhand.model`. Run it as `scripts/schemas`.

A record's `doc` is the first paragraph of its docstring. A field's is the comment on its line or just above it. What
was released keeps its released text and its place.
"""

import ast
import inspect
import json
import re
import sys
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, fields

from evenhand.model import commands, facts, messages, settings, steps
from evenhand.model.quantities import Resource
from evenhand.model.record import Int32
from evenhand.model.versions import NEWEST, SCHEMAS, default_of, fields_in, has_grown

BEFORE = NEWEST - 1
PRIMITIVES = {str: "string", int: "long", float: "double", bool: "boolean", bytes: "bytes", NoneType: "null"}
ENUM_NAMES = {
    value: name
    for module in (settings, facts, messages, commands)
    for name, value in vars(module).items()
    if get_origin(value) is Literal
}


class Deriver:
    """Makes one file, in which Avro wants each named type written out once."""

    def __init__(self, family: str, header: bool = False) -> None:
        self.family = family
        self.header = header  # A header has only what the message's body lacks.
        self.named: dict[str, object] = {}

    def record(self, kind: type, whole: bool = False) -> Any:
        name = kind.__name__
        if self.is_named(name, kind):
            return name
        released = released_type(self.family, name)
        old = {field["name"]: field for field in released.get("fields", [])}
        own = {field.encode_name: field for field in fields(kind)}
        check_growth(name, old, own)
        # The ID comes first, so that a damaged command can still be answered.
        order = dict.fromkeys([*old, *(["commandID"] if "commandID" in own else []), *own])
        if self.header:
            before = {field.encode_name for field in fields_in(kind, BEFORE, self.family)}
            order = {key: None for key in order if key not in before or self.holds_growth(own[key].type)}
        doc = released.get("doc") or first_paragraph(kind)
        if self.header and released:
            doc = f"What version {NEWEST} adds to {name}."
        return {
            "type": "record",
            "name": name,
            **({"namespace": f"evenhand.{'headers' if self.header else self.family}"} if whole else {}),
            "doc": doc,
            "fields": [self.field(kind, own[key], old.get(key)) for key in order],
        }

    def field(self, kind: type, field: FieldInfo, old: dict[str, Any] | None) -> dict[str, Any]:
        header = self.header
        self.header = header and old is not None  # The body has nothing of a new field, even of a released type.
        schema = self.type(field.type, kind.__name__ + field.encode_name[0].upper() + field.encode_name[1:])
        self.header = header
        derived = {"name": field.encode_name, "type": schema}
        if not field.required and not (self.header and old):
            derived["default"] = msgspec.to_builtins(default_of(field), enc_hook=lambda resource: resource.stored)
            if isinstance(schema, list) and derived["default"] is not None:
                sys.exit(f"{kind.__name__}.{field.name}: Avro wants None as the default of an optional field.")
        doc = old["doc"] if old else comment_on(kind, field.name) or usual_doc(field)
        return derived | {"doc": doc}

    def type(self, annotation: Any, place: str) -> Any:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return "int" if annotation == Int32 else self.type(arguments[0], place)
        if origin in (Union, UnionType):
            return [self.type(branch, place) for branch in sorted(arguments, key=lambda one: one is not NoneType)]
        if origin is Literal:
            return self.enum(ENUM_NAMES.get(annotation, place), annotation)
        if origin is tuple and arguments[1:] == (...,):
            return {"type": "array", "items": self.type(arguments[0], place)}
        if origin is dict and self.type(arguments[0], place) == "string":
            return {"type": "map", "values": self.type(arguments[1], place)}
        if annotation is Resource:
            return {"type": "map", "values": "long"}
        if annotation in PRIMITIVES:
            return PRIMITIVES[annotation]
        if is_record(annotation):
            return self.record(annotation)
        sys.exit(f"{place}: Avro has no form for {annotation}. Use a record, tuple[X, ...] or dict[str, X].")

    def enum(self, name: str, annotation: Any) -> Any:
        if self.is_named(name, annotation):
            return name
        symbols = list(get_args(annotation))
        schema = {"type": "enum", "name": name, "symbols": symbols}
        return schema if released_type(self.family, name) else schema | {"default": symbols[0]}

    def is_named(self, name: str, annotation: object) -> bool:
        """Whether the type has been written out already. From now on it has."""
        known = name in self.named
        if self.named.setdefault(name, annotation) != annotation:
            sys.exit(f"Two types are called {name}.")
        return known

    def holds_growth(self, annotation: Any) -> bool:
        if is_record(annotation):
            return has_grown(annotation, BEFORE, self.family)
        return any(map(self.holds_growth, get_args(annotation)))


def is_record(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)


def check_growth(name: str, old: dict[str, Any], own: dict[str, FieldInfo]) -> None:
    if lost := old.keys() - own.keys():
        sys.exit(f"{name} must keep its released fields: {', '.join(sorted(lost))}.")
    if old and (required := [key for key, field in own.items() if key not in old and field.required]):
        sys.exit(f"{name} was released, so a new field needs a default: {', '.join(required)}.")


@cache
def released_types(family: str) -> dict[str, dict[str, Any]]:
    found = {}

    def note(part: dict[str, Any]) -> dict[str, Any]:
        if part.get("type") in ("record", "enum"):
            found[part["name"]] = part
        return part

    for version in range(1, NEWEST):
        for path in sorted(SCHEMAS.glob(f"v{version}/{family}/*.avsc")):
            json.loads(path.read_bytes(), object_hook=note)
    return found


def released_type(family: str, name: str) -> dict[str, Any]:
    return released_types(family).get(name, {})


def sentence(text: str) -> str:
    text = " ".join(text.replace("`", "").split())
    return text[0].upper() + text[1:] + ("" if text.endswith(".") else ".")


def first_paragraph(kind: type) -> str:
    words = re.sub(r"(?<=.)([A-Z])", r" \1", kind.__name__).lower()
    return sentence((kind.__doc__ or words).split("\n\n")[0])


def usual_doc(field: FieldInfo) -> str:
    """Some fields mean the same wherever they stand."""
    usual = {one["name"]: one["doc"] for one in released_type("commands", "Ask")["fields"]}
    shared = ("commandID", "applicationID", "allocationKey", "actor", "sender")
    words = re.sub(r"\bid\b", "ID", field.name.replace("_", " "))
    return usual[field.encode_name] if field.encode_name in shared else sentence(words)


def comment_on(kind: type, name: str) -> str | None:
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    return comments_in(Path(inspect.getfile(owner))).get((owner.__name__, name))


@cache
def comments_in(path: Path) -> dict[tuple[str, str], str]:
    source = path.read_text()
    lines, found = source.splitlines(), {}
    for owner in ast.parse(source).body:
        for field in owner.body if isinstance(owner, ast.ClassDef) else ():
            if isinstance(field, ast.AnnAssign):
                first = last = field.lineno - 1
                while lines[first - 1].lstrip().startswith("#"):
                    first -= 1
                if text := " ".join(line.partition("# ")[2] for line in lines[first : last + 1]).strip():
                    found[owner.name, field.target.id] = sentence(text)
    return found


def facts_schema() -> Any:
    released = released_type("journal", "Facts")
    [field] = released["fields"]
    kinds = {kind.__name__: kind for kind in get_args(facts.Fact)}
    deriver = Deriver("journal")
    order = dict.fromkeys([*(branch["name"] for branch in field["type"]["items"]), *kinds])
    branches = [deriver.record(kinds[name]) for name in order]
    if nested := [branch for branch in branches if isinstance(branch, str)]:
        sys.exit(f"{nested[0]} must come before the facts that hold it, in the union Fact.")
    return released | {"fields": [field | {"type": {"type": "array", "items": branches}}]}


def derived() -> dict[str, Any]:
    """By path. A kind that has not grown has no file."""
    schemas = {"journal/Facts": facts_schema(), "feed/JobStep": Deriver("feed").record(steps.JobStep, whole=True)}
    for kind in get_args(commands.Command):
        if has_grown(kind, BEFORE):
            schemas[f"commands/{kind.__name__}"] = Deriver("commands").record(kind, whole=True)
    for kind in get_args(messages.Message):
        if not fields_in(kind, 1):
            sys.exit(f"Deployed readers cannot decode a new kind of message, so {kind.__name__} needs a new topic.")
        if has_grown(kind, BEFORE):
            schemas[f"headers/{kind.__name__}"] = Deriver("messages", header=True).record(kind, whole=True)
    return schemas


def as_text(value: Any, indent: str = "", room: int = 120) -> str:
    """JSON in which whatever fits stays on one line."""
    line, inner = json.dumps(value), indent + "  "
    if len(line) < room or not isinstance(value, dict | list | tuple):
        return line
    if isinstance(value, dict):
        items = [f'"{key}": {as_text(item, inner, 116 - len(inner + key))}' for key, item in value.items()]
    else:
        items = [as_text(item, inner, 120 - len(inner)) for item in value]
    return f"{line[0]}\n" + ",\n".join(inner + item for item in items) + f"\n{indent}{line[-1]}"


def without_docs(text: str) -> object:
    return json.loads(text, object_hook=lambda part: {key: value for key, value in part.items() if key != "doc"})


def main() -> None:
    directory = SCHEMAS.resolve() / f"v{NEWEST}"
    wanted = {directory / f"{name}.avsc": as_text(schema) + "\n" for name, schema in derived().items()}
    present = {path: path.read_text() for path in directory.glob("*/*.avsc")}
    if sys.argv[1:] == ["--check"]:
        stale = [
            str(path.relative_to(directory))
            for path in sorted(wanted | present)
            if without_docs(wanted.get(path, "null")) != without_docs(present.get(path, "null"))
        ]
        sys.exit(f"These differ from their records: {', '.join(stale)}. Run scripts/schemas." if stale else None)
    if sys.argv[1:]:
        sys.exit("usage: scripts/schemas [--check]")
    for path in present.keys() - wanted.keys():
        path.unlink()
    for path, text in wanted.items():
        if text != present.get(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            print(f"Wrote schemas/{path.relative_to(directory.parent)}")


if __name__ == "__main__":
    main()
