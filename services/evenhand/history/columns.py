"""Column types that hold the same values, in the same order, on PostgreSQL and SQLite."""

from functools import lru_cache
from typing import Any, Final

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.types import TypeEngine

from evenhand.model.quantities import Resource

# Names compare as bytes, as they do in SQLite and in the engine. That also makes a queue's subtree one index range.
TEXT: Final = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_encoder: Final = msgspec.json.Encoder(enc_hook=lambda resource: resource.stored)


def json_text(value: object) -> str:
    """The JSON of a column's value. Resources are in stored units."""
    return _encoder.encode(value).decode()


def jsonb_bytes(value: object) -> bytes:
    """The same in PostgreSQL's binary form, which begins with its version."""
    return b"\x01" + _encoder.encode(value)


class Json(sa.TypeDecorator[Any]):
    """A value of the Python type `kind`, as `jsonb` or, on SQLite, as JSON text."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def load_dialect_impl(self, dialect: sa.Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(JSONB() if dialect.name == "postgresql" else sa.Text())

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        return msgspec.json.decode(json_text(value)) if dialect.name == "postgresql" else json_text(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        if isinstance(value, str) and dialect.name == "sqlite":
            return from_json(value, self.kind)
        return from_plain(value, self.kind)


def from_json(text: str | bytes, kind: Any) -> Any:
    return _decoder(kind).decode(text)


def from_plain(value: Any, kind: Any) -> Any:
    """The value of the type `kind` whose JSON was decoded to `value`."""
    return msgspec.convert(value, kind, dec_hook=_resource)


def _resource(_: type, stored: dict[str, int]) -> Resource:
    return _shared_resource(tuple(sorted(stored.items())))


# `Resource.of` has the limits of one ask, which sums may pass.
_shared_resource: Final = lru_cache(maxsize=4096)(Resource)


@lru_cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_resource)


def column_type(kind: Any) -> TypeEngine[Any]:
    plain: dict[Any, TypeEngine[Any]] = {str: TEXT, int: sa.BigInteger(), float: sa.Double(), bool: sa.Boolean()}
    return plain[kind] if kind in plain else Json(kind)
