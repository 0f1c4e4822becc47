"""The feed's records as bytes: JSON, or Avro in a schema registry's framing."""

from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, Final

import msgspec
from fastavro import parse_schema, schemaless_reader

from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.model.record import Headers
from evenhand.model.steps import JobStep
from evenhand.model.versions import NEWEST
from evenhand.wire import json
from evenhand.wire.framing import FRAME_BYTES, MAGIC, frame
from evenhand.wire.schemas import written
from evenhand.wire.writing import record_writer

STEP_HEADER: Final = "step"
NODE_HEADER: Final = "node"
_VERSION_HEADER: Final = "version"  # With it, Evenhand's own clients need no registry.
_VERSION: Final = (_VERSION_HEADER, b"%d" % NEWEST)

SCHEMA: Final = written("feed", JobStep.__name__, NEWEST)

_decode_json: Final = msgspec.json.Decoder(JobStep, dec_hook=json.cached_resource).decode


def step_writer(schema_id: int | None) -> Callable[[JobStep], bytes]:
    """Without the registry's ID of `SCHEMA`, it writes JSON."""
    return json.encode if schema_id is None else record_writer(JobStep, SCHEMA.fields, frame(schema_id))


def headers_of(step: JobStep) -> Headers:
    if step.node_id is None:
        return (STEP_HEADER, step.step.encode()), _VERSION
    return (STEP_HEADER, step.step.encode()), (NODE_HEADER, step.node_id.encode()), _VERSION


def decode_step(data: bytes, headers: Headers) -> JobStep:
    """The fields that a later release has added are passed over. Raises `Refused`."""
    try:
        if not data.startswith(MAGIC):
            return _decode_json(data)
        fields = schemaless_reader(BytesIO(data[FRAME_BYTES:]), _schema(int(dict(headers)[_VERSION_HEADER])))
        return msgspec.convert(fields, JobStep, dec_hook=lambda _, stored: Resource.of(stored))
    except Exception as error:  # fastavro lets through whatever the bytes provoke.
        raise Refused(f"this is no record of the feed: {error!r}", "unreadable") from None


@cache
def _schema(version: int) -> Any:
    return parse_schema(written("feed", JobStep.__name__, version).source)
