"""Prints what a program can rely on, a promise a line, for whichever release Python imports.

It runs under every release, so it uses only what all of them have.
"""

import asyncio
import inspect
import re
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

import httpx
import msgspec
import sqlalchemy as sa
import typer

from evenhand import audit, client, testing
from evenhand.cli.app import build
from evenhand.gateway import console
from evenhand.local import stack


def python_api():
    for package in (client, audit, testing):
        for name in package.__all__:
            yield from _python(f"{package.__name__}.{name}", getattr(package, name))


def _python(path, thing):
    yield f"{path} exists"
    if inspect.ismodule(thing):
        for name, member in vars(thing).items():
            if inspect.isclass(member) and member.__module__ == thing.__name__ and not name.startswith("_"):
                yield from _python(f"{path}.{name}", member)
    elif inspect.isclass(thing):
        yield from _class(path, thing)
    elif inspect.isfunction(thing):
        yield f"{path} is {'async' if inspect.iscoroutinefunction(thing) else 'plain'}"
        yield from _arguments(path, thing)


def _class(path, kind):
    if issubclass(kind, BaseException):
        yield from (f"{path} is a {base.__name__}" for base in kind.__mro__)
    if issubclass(kind, msgspec.Struct):
        yield from (f"{path} has {field.name}, {field.encode_name} in JSON" for field in msgspec.structs.fields(kind))
        if kind.__module__ != audit.answers.__name__:  # Programs only read answers.
            yield from _arguments(path, kind)
        return
    if kind in (client.Client, client.BlockingClient, audit.Audit, audit.RemoteAudit):  # Programs make these.
        yield from _arguments(path, kind)
    yield f"{path} requires the methods: {' '.join(sorted(getattr(kind, '__abstractmethods__', ())))}"
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") or name in ("__enter__", "__aenter__"):
            yield from _python(f"{path}.{name}", member)


def _arguments(path, function):
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    yield f"{path} requires the arguments: {' '.join(one.name for one in named if one.default is one.empty)}"
    for place, parameter in enumerate(named):
        yield f"{path} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{path} takes {parameter.name} in place {place}"
        if isinstance(parameter.default, bool | int | float | str | tuple | None):
            yield f"{path} has the default {parameter.name}={parameter.default!r}"


def command_line(path="evenhand", command=None):
    command = command or typer.main.get_command(build())
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    required = [
        f"#{arguments.index(one)}" if one in arguments else one.opts[0] for one in command.params if one.required
    ]
    yield f"{path} requires: {' '.join(required)}"
    for parameter in command.params:
        flags = [f"#{arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        for flag in (*flags, *parameter.secondary_opts):
            yield f"{path} takes {flag} {'alone' if getattr(parameter, 'is_flag', False) else 'with a value'}"
        yield from (f"{path} takes {flags[0]} {choice}" for choice in _choices(parameter.type_descriptor.annotation))
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
        yield from (f"{path} reads {variable}" for variable in variables)
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_line(f"{path} {name}", inner)


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def http_api(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, parameters = f"{method.upper()} {_pattern(path)}", operation.get("parameters", ())
            query = [one for one in parameters if one["in"] != "path"]
            yield f"{route} requires: {' '.join(one['name'] for one in query if one.get('required'))}"
            yield from (f"{route} takes {one['name']} in the {one['in']}" for one in query)
            for media, content in operation["responses"].get("200", {}).get("content", {}).items():
                yield f"{route} answers {media}"
                yield from (f"{route} answers {field}" for field in _fields(content.get("schema", {}), document))
    for route in console.router.routes:
        yield from (f"{method} {_pattern(route.path)} is a page" for method in route.methods)


def _pattern(path):
    return re.sub(r"\{.*?\}", "{}", path)


def _fields(schema, document, above=()):
    if (reference := schema.get("$ref")) and reference not in above:
        named = document["components"]["schemas"][reference.rpartition("/")[2]]
        yield from _fields(named, document, (*above, reference))
    for name, inner in schema.get("properties", {}).items():
        yield f".{name}"
        yield from (f".{name}{field}" for field in _fields(inner, document, above))
    for inner in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _fields(inner, document, above)


def sql(url):
    database = sa.inspect(sa.create_engine(url, poolclass=sa.NullPool))
    for table in (*database.get_table_names(), *database.get_view_names()):
        yield from (f"SQL has {table}.{column['name']}" for column in database.get_columns(table))


async def served(home):
    files = stack.sqlite_stack(home)
    async with stack.services(files, port=0) as url, httpx.AsyncClient(base_url=url, timeout=60) as gateway:
        document, metrics = (await gateway.get("/openapi.json")).json(), (await gateway.get("/metrics")).text
    kinds = re.findall(r"^# TYPE (evenhand_\w+) (\w+)", metrics, re.MULTILINE)
    return [*http_api(document), *(f"/metrics has the {kind} {name}" for name, kind in kinds), *sql(files.db_url)]


if __name__ == "__main__":
    print(*python_api(), *command_line(), *asyncio.run(served(Path(sys.argv[1]))), sep="\n")
