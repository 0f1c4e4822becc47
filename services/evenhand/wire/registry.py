"""A schema registry with Confluent's API.

The URL may hold a password, so no message here quotes it.
"""

import json
from collections.abc import Mapping
from typing import Any, Final, Self
from urllib.parse import quote

import httpx
import msgspec

from evenhand.model.errors import EvenhandError, Refused

_SECONDS: Final = 5.0
_REFERENCES_MAX: Final = 50
_NO_SUCH: Final = (40401, 40402, 40403)  # subject, version, schema
_INCOMPATIBLE: Final = (409, 422)
_MEDIA_TYPE: Final = "application/vnd.schemaregistry.v1+json"


class RegistryAway(EvenhandError):
    """The registry gave no answer that can be acted on. A wrong address or password looks the same."""


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, frozen=True, rename={"schema_type": "schemaType"}):
    id: int | None = None
    schema: str | None = None
    schema_type: str | None = None
    references: list[_Reference] | None = None
    error_code: int | None = None
    message: str | None = None


class Registry:
    """Use it with `async with`."""

    def __init__(self, url: str) -> None:
        try:
            address = httpx.URL(url.strip())
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise EvenhandError("A schema registry's URL is http[s]://[user:password@]host[:port][/path].")
        self._name = f"The schema registry at {address.copy_with(userinfo=b'')}"
        self._client = httpx.AsyncClient(
            base_url=address.copy_with(userinfo=b""),
            auth=(address.username, address.password) if address.userinfo else None,
            headers={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE},
            timeout=_SECONDS,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def register(self, subject: str, schema: Mapping[str, Any]) -> int:
        """The schema's ID. One that is there already is only looked up, which needs no right to write."""
        path, text = f"subjects/{quote(subject, safe='')}", json.dumps(schema)
        answer = await self._ask(path, text)
        if answer.id is None:
            answer = await self._ask(f"{path}/versions", text)
        if answer.id is None:
            raise EvenhandError(f"{self._name} refuses the schema of subject {subject}: {answer.message}")
        return answer.id

    async def fetch(self, schema_id: int) -> list[str]:
        """The texts of the schema and of those that it refers to, each after all that it needs. Raises `Refused`."""
        texts: list[str] = []
        seen: set[_Reference] = set()

        async def add(path: str, what: str) -> None:
            answer = await self._ask(path)
            if answer.schema is None:
                raise Refused(f"the schema registry does not have {what}", "unreadable")
            if answer.schema_type not in (None, "AVRO"):
                raise Refused(f"{what} of the registry is not an Avro schema", "unreadable")
            for other in answer.references or ():
                if other not in seen:
                    seen.add(other)
                    if len(seen) > _REFERENCES_MAX:
                        raise Refused(f"schema {schema_id} refers to more than {_REFERENCES_MAX} others", "limit")
                    versions = f"subjects/{quote(other.subject, safe='')}/versions"
                    await add(f"{versions}/{other.version}", f"a reference of schema {schema_id}")
            texts.append(answer.schema)

        await add(f"schemas/ids/{schema_id}", f"schema {schema_id}")
        return texts

    async def _ask(self, path: str, schema: str | None = None) -> _Answer:
        """Only the registry's own code proves that it lacks something. A bare 404 may come from a proxy."""
        try:
            if schema is None:
                response = await self._client.get(path)
            else:
                response = await self._client.post(path, json={"schema": schema})
        except httpx.HTTPError as error:
            raise RegistryAway(f"{self._name} does not answer: {str(error) or type(error).__name__}.") from None
        try:
            answer = msgspec.json.decode(response.content, type=_Answer)
        except msgspec.DecodeError:
            answer = _Answer()
        served = response.is_success and (answer.id if schema else answer.schema) is not None
        if served or answer.error_code in _NO_SUCH or (schema and response.status_code in _INCOMPATIBLE):
            return answer
        raise RegistryAway(f"{self._name} gives no schema for {path}: status {response.status_code}.")
