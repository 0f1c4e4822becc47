"""Records of every kind, made from their annotations."""

import random
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import msgspec

from evenhand.model.commands import Command
from evenhand.model.facts import Fact
from evenhand.model.messages import Message
from evenhand.model.quantities import Resource
from evenhand.model.versions import NEWEST, fields_in

COMMANDS, MESSAGES, FACTS = get_args(Command), get_args(Message), get_args(Fact)

_TEXTS = ("a", "root.team-1", "naïve 队列 🎛", "x" * 300, '"\\\n')
_PLAIN = {
    str: _TEXTS,
    bytes: (b"", b"\x00\xff"),
    bool: (False, True),
    int: (0, 1, -1, 64, 2**31 - 1),
    float: (0.0, 0.5, 86_400.0),
    type(None): (None,),
    Resource: (Resource.of({}), Resource.of({"vcore": 1500, "memory": 2**62}), Resource.of({"nvidia.com/gpu": 1})),
}


def within(value, bounds):
    if bounds.min_length:
        return len(value) >= bounds.min_length
    return bounds.ge is None or bounds.ge <= value <= bounds.le


def sample(kind, chance: random.Random):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        value = sample(arguments[0], chance)
        return value if within(value, arguments[1]) else sample(kind, chance)
    if origin is Literal:
        return chance.choice(arguments)
    if origin in (Union, UnionType):
        return sample(chance.choice(arguments), chance)
    if origin is tuple:
        return tuple(sample(arguments[0], chance) for _ in range(chance.randrange(3)))
    if origin is dict:
        return {sample(arguments[0], chance): sample(arguments[1], chance) for _ in range(chance.randrange(3))}
    if kind in _PLAIN:
        return chance.choice(_PLAIN[kind])
    return kind(**{field.name: sample(field.type, chance) for field in msgspec.structs.fields(kind)})


def as_in(value, version):
    """Without the fields that the version lacks, at any depth."""
    if isinstance(value, tuple):
        return tuple(as_in(item, version) for item in value)
    if version == NEWEST or not isinstance(value, msgspec.Struct):
        return value
    kept = fields_in(type(value), version)
    return type(value)(**{field.name: as_in(getattr(value, field.name), version) for field in kept})


def samples(kind, count=30):
    chance = random.Random(kind.__qualname__)
    return [sample(kind, chance) for _ in range(count)]
