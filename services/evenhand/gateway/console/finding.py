"""The page that finds a name, and the links that mend a name which was refused."""

from typing import Any, Final, NamedTuple

from msgspec.structs import fields

from evenhand.audit import questions as q
from evenhand.audit.queries.names import UnknownName
from evenhand.gateway.console.view import View
from evenhand.model.errors import EvenhandError, Refused


class Found(NamedTuple):
    noun: str
    name: str
    link: str


# By the parameter that takes such a name: its noun, its page, and a question that is refused unless it is known.
_KINDS: Final[dict[str, tuple[str, str, type[q.Question[Any]]]]] = {
    "queue": ("queue", "/queue", q.DescribeQueue),
    "app": ("application", "/app", q.DescribeApp),
    "key": ("ask", "/ask", q.Why),
    "node": ("node", "/node", q.DescribeNode),
    "user": ("user", "/apps", q.Apps),
}
_BRIEFLY: Final[dict[str, dict[str, object]]] = {"key": {"limit": 1, "outlook": False}, "user": {"limit": 1}}
_PARAMETERS: Final = {field.name: field.encode_name for kind in (q.Preemptions, q.Asks) for field in fields(kind)}


def find(view: View) -> dict[str, Any]:
    """What has this very name, what has it as a part, and else what has a name like it."""
    name = view.parameters.get("name", "")
    if not name.strip():
        return {"exact": [], "partial": [], "near": []}
    exact, near = [], []
    for kind, (_, _, question) in _KINDS.items():
        try:
            answer = view.ask(question, **{kind: name}, **_BRIEFLY.get(kind, {}))
        except UnknownName as unknown:
            near += [_found(view, kind, each) for each in unknown.suggestions]
        except Refused:  # It did not exist at the view's moment.
            continue
        else:
            if not getattr(answer, "of_application", False):
                exact.append(_found(view, kind, answer.queue.queue if kind == "queue" else name))
    if len(exact) == 1:
        return {"redirect": exact[0].link}
    partial = [_found(view, row.kind, row.name) for row in view.ask(q.Names, text=name).rows]
    # An ask's page leads to an application of that name, so it would be there twice.
    applications = {each.name for each in near if each.noun == "application"}
    near = [each for each in near if each.noun != "ask" or each.name not in applications]
    return {"exact": exact, "partial": [each for each in partial if each not in exact], "near": near}


def corrections(view: View, error: EvenhandError) -> list[tuple[str, str]]:
    """Each name that may have been meant, with the link to the same view under that name."""
    if not isinstance(error, UnknownName):
        return []
    return [(name, view.changed(**{_PARAMETERS[error.field]: name})) for name in error.suggestions]


def _found(view: View, kind: str, name: str) -> Found:
    noun, path, _ = _KINDS[kind]
    return Found(noun, name, view.link(path, **{kind: name}))
