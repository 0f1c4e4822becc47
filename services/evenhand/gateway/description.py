"""The OpenAPI description. The routes read and write msgspec's records, so their schemas come from msgspec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeVar

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from evenhand.gateway.errors import Problem, YuniKornProblem

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_RESOURCE: Final = {
    "type": "object",
    "description": "Amounts by resource type. `vcore` counts cores. In a command, `500m` or `4Gi` will do too.",
    "additionalProperties": {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]},
    "examples": [{"vcore": 2, "memory": "4Gi"}],
}


@dataclass(frozen=True)
class Shapes:
    """The types of one route. `query` is a flat record, whose fields are the parameters."""

    answer: Any
    answer_media: str = "application/json"
    body: Any = None
    body_media: str = "application/json"
    example: object = None  # of a body
    query: type | None = None

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        """As a decorator. An operation's ID is its endpoint's name."""
        _SHAPES[endpoint.__name__] = self
        return endpoint


_SHAPES: Final[dict[str, Shapes]] = {}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    kinds = [Problem, YuniKornProblem, *(kind for s in _SHAPES.values() for kind in (s.answer, s.body) if kind)]
    schemas, components = _schemas(kinds)
    for path, methods in document["paths"].items():
        for operation in methods.values():
            problem = schemas[YuniKornProblem if path.startswith("/ws/") else Problem]
            operation["responses"].pop("422", None)
            causes = {"application/json": {"schema": problem}, "text/plain": {}}  # Text, if it is no valid HTTP.
            operation["responses"]["default"] = {"description": "What is wrong.", "content": causes}
            if shapes := _SHAPES.get(operation["operationId"]):
                _fill_in(operation, shapes, schemas)
    bearer = {"type": "http", "scheme": "bearer", "description": "From `evenhand token create`."}
    document["components"] = {"schemas": components, "securitySchemes": {"token": bearer}}
    document["security"] = [{"token": []}, {}]
    return document


def _fill_in(operation: dict[str, Any], shapes: Shapes, schemas: dict[Any, Any]) -> None:
    operation["responses"]["200"] = {"description": "OK", **_content(schemas[shapes.answer], shapes.answer_media)}
    if shapes.body:
        operation["requestBody"] = {"required": True, **_content(schemas[shapes.body], shapes.body_media)}
    if shapes.example:
        operation["requestBody"]["content"][shapes.body_media]["example"] = shapes.example
    if shapes.query:
        fields = _schemas([shapes.query])[1][shapes.query.__name__]
        operation["parameters"] += [
            {"name": name, "in": "query", "required": name in fields["required"], "schema": _as_text(schema)}
            for name, schema in fields["properties"].items()
        ]


def _schemas(kinds: Sequence[Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """A tuple of types stands for any one of them."""
    single = list(dict.fromkeys(one for kind in kinds for one in (kind if isinstance(kind, tuple) else [kind])))
    made, components = msgspec.json.schema_components(
        single, schema_hook=lambda _: _RESOURCE, ref_template="#/components/schemas/{name}"
    )
    schemas: dict[Any, Any] = dict(zip(single, made, strict=True))
    schemas |= {kind: {"anyOf": [schemas[one] for one in kind]} for kind in kinds if isinstance(kind, tuple)}
    return schemas, _without_patterns(components)


def _without_patterns(schema: Any) -> Any:
    """They only rule out NUL, in Python's dialect, and the page would make up examples from them."""
    if isinstance(schema, dict):
        return {key: _without_patterns(value) for key, value in schema.items() if key != "pattern"}
    return list(map(_without_patterns, schema)) if isinstance(schema, list) else schema


def _content(schema: object, media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema}}}


def _as_text(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string has no null, and a moment in it is always text."""
    choices = [choice for choice in schema.get("anyOf", [schema]) if choice.get("type") != "null"]
    chosen: dict[str, Any] = next((choice for choice in choices if choice.get("type") == "string"), choices[0])
    return chosen
