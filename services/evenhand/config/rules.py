"""Reads placement rules, and checks the paths that they spell against the queues."""

from itertools import takewhile
from typing import Final, Literal

from evenhand.config.document import Node
from evenhand.config.filters import is_expression, searcher
from evenhand.config.names import NAME_OF, QUEUE_NAME, QUEUE_NAME_ADVICE
from evenhand.config.queues import Tree
from evenhand.config.reader import Reader
from evenhand.config.remarks import quoted
from evenhand.model.errors import Refused
from evenhand.model.limits import (
    EXPRESSIONS_LENGTH_MAX,
    EXPRESSIONS_MAX,
    QUEUE_DEPTH_MAX,
    QUEUE_PATH_LENGTH_MAX,
    RULES_MAX,
)
from evenhand.model.settings import Filter, Rule, RuleStep

_KEYS: Final = ("name", "create", "value", "parent", "filter")
_NAMES: Final[dict[str, Literal["provided", "user", "tag", "fixed"]]] = {
    "provided": "provided",
    "user": "user",
    "tag": "tag",
    "fixed": "fixed",
}


def read_rule(reader: Reader, node: Node, tree: Tree) -> Rule:
    steps = []
    step_node: Node | None = node
    while step_node is not None:
        reader.spend(step_node, "placement rules", 1, RULES_MAX)
        fields = reader.fields(step_node, "a rule", _KEYS)
        step = _step(reader, step_node, fields)
        if _is_full_path(step) and "parent" in fields:
            raise reader.mistake(step_node, f"the full path {quoted(step.value)} cannot have a parent rule")
        steps.append(step)
        step_node = fields.get("parent")
    _check_path(reader, node, steps, tree)
    return Rule(tuple(steps))


def _step(reader: Reader, node: Node, fields: dict[str, Node]) -> RuleStep:
    if "name" not in fields:
        raise reader.mistake(node, f"a rule needs a name: one of {', '.join(_NAMES)}")
    written = reader.scalar(fields["name"], "name")
    name = _NAMES.get(written.text.lower())
    if name is None:
        raise reader.unknown(written, "rule", _NAMES)
    value = reader.text(fields.get("value"), "value", QUEUE_PATH_LENGTH_MAX)
    if name in ("tag", "fixed") and not value:
        raise reader.mistake(node, f"a {name} rule needs a value")
    if name == "fixed" and not all(QUEUE_NAME.fullmatch(part) for part in value.split(".")):
        cause = f"{quoted(value)} is not a valid queue path: between its dots, {QUEUE_NAME_ADVICE}"
        raise reader.mistake(fields["value"], cause)
    create = reader.flag(fields.get("create"), "create")
    return RuleStep(name, create, value.lower(), _filter(reader, fields.get("filter")))


def _filter(reader: Reader, node: Node | None) -> Filter:
    fields = reader.fields(node, "filter", ("type", "users", "groups"))
    kind = reader.text(fields.get("type"), "type").lower()
    if kind not in ("", "allow", "deny"):
        raise reader.unknown(reader.scalar(fields["type"], "type"), "filter type", ("allow", "deny"))
    users, groups = (_listed(reader, fields.get(f"{subject}s"), subject) for subject in ("user", "group"))
    return Filter(kind == "deny", users, groups)


def _listed(reader: Reader, node: Node | None, subject: str) -> tuple[str, ...]:
    items = reader.items(node, f"{subject}s")
    entries = tuple(reader.text(item, f"a {subject} name") for item in items)
    if is_expression(entries):
        reader.spend(items[0], "filter expressions", 1, EXPRESSIONS_MAX)
        reader.spend(items[0], "characters of filter expressions", len(entries[0]), EXPRESSIONS_LENGTH_MAX)
        try:
            searcher(entries[0])
        except Refused as refusal:
            cause = f"{quoted(entries[0])} is not a valid regular expression: {quoted(str(refusal))}"
            raise reader.mistake(items[0], cause) from None
    elif len(entries) == 1 and not NAME_OF[subject].fullmatch(entries[0]):
        raise reader.mistake(items[0], f"{quoted(entries[0])} is neither a {subject} name nor a regular expression")
    return entries


def _is_full_path(step: RuleStep) -> bool:
    return step.name == "fixed" and step.value.partition(".")[0] == "root"


def _check_path(reader: Reader, node: Node, steps: list[RuleStep], tree: Tree) -> None:
    """The fixed rules at the outer end of a chain spell a path that is known in advance."""
    fixed = list(takewhile(lambda step: step.name == "fixed", reversed(steps)))
    if not fixed:
        return
    path = ".".join(([] if _is_full_path(fixed[0]) else ["root"]) + [step.value for step in fixed])
    followed = len(fixed) < len(steps)
    if path.count(".") >= QUEUE_DEPTH_MAX:
        raise reader.mistake(node, f"its path is more than {QUEUE_DEPTH_MAX} queues deep", "limit")
    if path in tree.queues:
        if followed and path not in tree.marked:
            raise reader.mistake(node, f"queues would go beneath {path}, which must then say 'parent: true'")
        if not followed and path in tree.marked:
            raise reader.mistake(node, f"it ends at {path}, which is a parent; applications go in leaves")
        return
    if not steps[0].create:
        raise reader.mistake(node, f"the queue {path} does not exist, and the rule does not say 'create: true'")
    deepest = path
    while deepest not in tree.queues:
        deepest = deepest.rpartition(".")[0]
    if tree.queues[deepest].leaf:
        raise reader.mistake(node, f"the queue {path} cannot be created beneath the leaf {deepest}")
