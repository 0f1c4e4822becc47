"""A user never has to import from a private module to name what the public API gives."""

import inspect
import typing

import msgspec
import pytest

from evenhand import audit, client
from evenhand.audit import answers, questions
from evenhand.bus import errors as bus_errors
from evenhand.client import errors as client_errors


def classes_in(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("evenhand"):
        yield annotation
    for part in (typing.get_origin(annotation), *typing.get_args(annotation)):
        if part is not None:
            yield from classes_in(part)


def handed_out_by(kind):
    """The classes in its fields, and in what its public methods and properties return."""
    if issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield from classes_in(field.type)
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and inspect.isfunction(function):
            returned = function.__annotations__.get("return")
            yield from classes_in(eval(returned, function.__globals__) if isinstance(returned, str) else returned)


def defined_in(module):
    return {kind for _, kind in inspect.getmembers(module, inspect.isclass) if kind.__module__ == module.__name__}


@pytest.mark.parametrize(("package", "modules"), [(client, []), (audit, [answers, questions])])
def test_every_type_that_is_handed_out_is_exported(package, modules):
    public = {kind for name in package.__all__ if inspect.isclass(kind := getattr(package, name))}
    public = public.union(*map(defined_in, modules))
    handed_out = {found for kind in public for found in handed_out_by(kind)}
    assert client.Resource in handed_out
    assert handed_out - public == set()


def test_every_error_of_the_client_and_the_log_is_exported():
    only_for_the_scheduler = {"CommitFailed", "Fenced"}
    turned_into_gap = {"LostRecords"}
    raised = {kind.__name__ for kind in defined_in(client_errors) | defined_in(bus_errors)}
    assert raised - only_for_the_scheduler - turned_into_gap <= set(client.__all__)


def test_both_auditors_have_the_same_methods():
    for_the_services = {"check_against", "for_tenant"}
    public = {name for name in dir(audit.Audit) if not name.startswith("_")}
    assert public - for_the_services <= set(dir(audit.RemoteAudit))
