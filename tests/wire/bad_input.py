"""Records that are no valid command, each with the refusal that it must get."""

import json
import random
from typing import NamedTuple

from evenhand.model import limits
from evenhand.model.commands import Ask, Heartbeat, RegisterNode
from evenhand.model.messages import Reply
from evenhand.model.quantities import Resource
from evenhand.wire import avro


class Bad(NamedTuple):
    data: bytes
    code: str
    cause: str
    command_id: str | None = "bad"


def ask(**changes):
    fields = {"kind": "Ask", "commandID": "bad", "applicationID": "app", "allocationKey": "k", "resource": {"vcore": 1}}
    return json.dumps(fields | changes).encode()


def avro_ask(key="k", amount=1000, **fields):
    return avro.encode(Ask("app", key, Resource((("vcore", amount),)), command_id="bad", **fields))


def many(limit, value):
    return {f"n{number}": value for number in range(limit + 1)}


_DEEP = b"[" * 400_000 + b"]" * 400_000
# fastavro refuses to write it, so 2**40 takes the place of the largest int.
_HUGE_PRIORITY = avro_ask(priority=2**31 - 1).replace(b"\xfe\xff\xff\xff\x0f", b"\x80\x80\x80\x80\x80\x40")
_NAN_LEASE = RegisterNode("n", Resource.of({}), lease=float("nan"), command_id="bad")

MALFORMED = {
    "random bytes": Bad(random.Random(1).randbytes(200), "unreadable", "not UTF-8 text", None),
    "empty record": Bad(b"", "unreadable", "the record is empty", None),
    "schema registry framing": Bad(b"\0\0\0\0\x07abc", "unreadable", "schema registry", None),
    "truncated Avro": Bad(avro_ask()[:-4], "unreadable", "the Avro Ask is truncated"),
    "truncated fingerprint": Bad(avro_ask()[:6], "unreadable", "truncated within its fingerprint", None),
    "bytes after Avro": Bad(avro_ask() + b"\n", "unreadable", "the Avro Ask is followed by 1 more byte"),
    "unknown fingerprint": Bad(b"\xc3\x01" + bytes(range(8)), "unreadable", "fingerprint 0001020304050607", None),
    "a message": Bad(avro.encode(Reply("p", 1, 0, "c", True, "")), "unreadable", "fingerprint", None),
    "Avro text of 2**40 bytes": Bad(
        avro.encode(Heartbeat("", command_id="bad"))[:-3] + b"\x80\x80\x80\x80\x80\x40", "unreadable", "truncated"
    ),
    "surrogate in Avro": Bad(avro_ask("???").replace(b"???", b"\xed\xa0\x80"), "unreadable", "text that is not UTF-8"),
    "NUL in Avro": Bad(avro_ask("a\0"), "invalid", "allocationKey contains a NUL character"),
    "negative amount in Avro": Bad(avro_ask(amount=-1), "invalid", "resource: the amount of vcore is negative"),
    "overflowing int in Avro": Bad(_HUGE_PRIORITY, "invalid", "priority must be at most 2147483647"),
    "NaN in Avro": Bad(avro.encode(_NAN_LEASE), "invalid", "lease must be a number of at least 0"),
    "truncated JSON": Bad(ask()[:-9], "unreadable", "not valid JSON"),
    "JSON list": Bad(b"[1]", "unreadable", "a command is one JSON object", None),
    "deep JSON": Bad(ask(tags="@").replace(b'"@"', _DEEP), "unreadable", "nested too deeply"),
    "deep resource": Bad(ask(resource="@").replace(b'"@"', _DEEP), "unreadable", "nested too deeply"),
    "endless number": Bad(ask(priority="@").replace(b'"@"', b"9" * 900_000), "unreadable", "too many digits"),
    "no kind": Bad(ask(kind=None), "invalid", "needs the field kind"),
    "unknown kind": Bad(ask(kind="Relase"), "invalid", "'Relase' is no kind of command; did you mean Release?"),
    "unknown field": Bad(ask(nodeId="n"), "invalid", "Ask has no field 'nodeId'; did you mean nodeID?"),
    "missing field": Bad(ask(resource=None), "invalid", "Ask needs the field resource"),
    "empty name": Bad(ask(allocationKey=""), "invalid", "allocationKey is empty"),
    "number for a name": Bad(ask(allocationKey=7), "invalid", "allocationKey must be text, not 7"),
    "text for a list": Bad(ask(nodeSelector={"a": "b"}), "invalid", "a value of nodeSelector must be a list, not text"),
    "unknown role": Bad(ask(sender={"user": "u", "role": "root"}), "invalid", "sender.role cannot be 'root'"),
    "NUL in a tag": Bad(ask(tags={"a\0": "b"}), "invalid", "a key of tags contains a NUL character"),
    "NUL in the commandID": Bad(ask(commandID="\0"), "invalid", "commandID contains a NUL character", None),
    "NUL in a resource type": Bad(ask(resource={"\0": "x"}), "invalid", r"resource: \x00: 'x' is not a quantity"),
    "lone surrogate": Bad(ask(allocationKey="\ud800"), "invalid", "allocationKey contains a lone surrogate"),
    "lone surrogate in a tag": Bad(ask(tags={"a": "\udfff"}), "invalid", "tags contains a lone surrogate"),
    "negative amount": Bad(ask(resource={"gpu": -1}), "invalid", "gpu: '-1' is negative"),
    "overflowing amount": Bad(ask(resource={"memory": "8Ei"}), "invalid", "does not fit in 64 bits"),
    "true for an amount": Bad(ask(resource={"vcore": True}), "invalid", "the amount of vcore must be a number"),
    "NaN": Bad(ask(resource={"vcore": float("nan")}), "invalid", "vcore: 'NaN' is not a quantity"),
    "long name": Bad(ask(allocationKey="k" * (limits.NAME_LENGTH_MAX + 1)), "limit", "allocationKey is longer than"),
    "long text": Bad(ask(tags={"a": "b" * (limits.TEXT_LENGTH_MAX + 1)}), "limit", "a value of tags is longer than"),
    "many tags": Bad(ask(tags=many(limits.TAGS_MAX, "")), "limit", "tags has more than the limit of 256 entries"),
    "many resource types": Bad(ask(resource=many(limits.RESOURCE_TYPES_MAX, 1)), "limit", "names 257 types"),
    "many selector values": Bad(
        avro_ask(node_selector={"a": ("",) * 900_000}), "limit", "nodeSelector has more than the limit of 10000"
    ),
}
