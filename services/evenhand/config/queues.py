"""Reads one partition's tree of queues, and checks each queue against those above and below it."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Final

from evenhand.config.ceilings import Ceiling, check_within, lowered
from evenhand.config.document import Mapping, Node, Scalar
from evenhand.config.names import QUEUE_NAME, QUEUE_NAME_ADVICE
from evenhand.config.properties import RULES, read_properties, warn_of_idle_properties
from evenhand.config.reader import Reader
from evenhand.config.remarks import quoted
from evenhand.config.subject_limits import UpperLimits, WrittenLimit, check_limits, read_limits
from evenhand.model.limits import QUEUE_DEPTH_MAX, QUEUES_MAX, RECORD_BYTES_MAX
from evenhand.model.quantities import Resource
from evenhand.model.settings import Acl, QueueSettings, Template

_TEMPLATE_KEYS: Final = ("maxapplications", "properties", "resources")
_KEYS: Final = ("name", "parent", "queues", "submitacl", "adminacl", "limits", "childtemplate", *_TEMPLATE_KEYS)
_NOBODY: Final = Acl()


@dataclass(slots=True)
class _Above:
    """What a queue's ancestors require of it."""

    max: Ceiling = field(default_factory=dict)
    applications: int = 0
    limits: UpperLimits = field(default_factory=ChainMap)


class Tree:
    """`queues` has every queue by path, depth first. `marked` has those that say `parent: true`, and root."""

    def __init__(self, reader: Reader, top: Node, partition_limits: Node | None, suffix: str) -> None:
        """`top` is the partition's list of queues. `suffix` follows a queue's path in messages."""
        self.queues: dict[str, QueueSettings] = {}
        self.marked = {"root"}
        self._suffix = suffix
        self._partition_limits = read_limits(reader, partition_limits)
        entries = reader.items(top, "queues")
        name = _name_of(entries[0]) if len(entries) == 1 else None
        if name is None or name.text.lower() != "root":
            entries = [Mapping(top.line, {"queues": top}, {"queues": Scalar(top.line, "queues", "")})]
        elif name.text != "root":
            raise reader.mistake(name, f"the top queue must be spelt 'root', not {name.text!r}")
        self._read(reader, entries[0], "root", _Above())

    @property
    def own_rules(self) -> bool:
        return self.queues["root"].properties.extra.get(RULES) == "evenhand"

    def _read(self, reader: Reader, node: Node, path: str, above: _Above) -> dict[str, int]:
        """Reads a queue and all beneath it. Returns what it stands for in the sum of its siblings' guarantees."""
        reader = reader.at(f"queue {path}{self._suffix}")
        reader.spend(node, "queues", 1, QUEUES_MAX)
        fields = reader.fields(node, "a queue", _KEYS)
        children = reader.items(fields.get("queues"), "queues")
        if reader.flag(fields.get("parent"), "parent"):
            self.marked.add(path)
        limits = read_limits(reader, fields.get("limits"))
        if path == "root":
            _check_root(reader, fields)
            limits = self._root_limits(reader, limits)
        own = self.queues[path] = _settings(reader, fields, limits, leaf=not children and path not in self.marked)
        if own.properties.extra:
            warn_of_idle_properties(reader, fields["properties"], own.properties, path == "root", self.own_rules)
        if own.template:
            warn_of_idle_properties(reader, fields["childtemplate"], own.template.properties, False, self.own_rules)
        below = _check_against(reader, node, path, own, limits, above)
        promised: dict[str, int] = {}
        for child in children:
            for name, amount in self._read(reader, child, self._path_of(reader, child, path), below).items():
                promised[name] = promised.get(name, 0) + amount
        for ceiling in (lowered({}, own.guaranteed, "its own guarantee"), below.max) if promised else ():
            check_within(reader, node, "the sum of its children's guarantees", promised, ceiling)
        return own.guaranteed.stored or promised

    def _path_of(self, reader: Reader, child: Node, parent: str) -> str:
        name = _name_of(child)
        if name is None or name.null:
            reader.text(reader.fields(child, "each of its queues", _KEYS).get("name"), "name")
            raise reader.mistake(child, "one of its queues has no name")
        if not QUEUE_NAME.fullmatch(name.text):
            raise reader.mistake(name, f"{quoted(name.text)} is not a valid queue name: {QUEUE_NAME_ADVICE}")
        path = f"{parent}.{name.text.lower()}"
        if path in self.queues:
            raise reader.mistake(name, f"two of its queues are named {name.text.lower()!r} (case is ignored)")
        if path.count(".") >= QUEUE_DEPTH_MAX:
            raise reader.mistake(name, f"the tree of queues is more than {QUEUE_DEPTH_MAX} deep", "limit")
        return path

    def _root_limits(self, reader: Reader, own: list[WrittenLimit]) -> list[WrittenLimit]:
        if own and self._partition_limits and own != self._partition_limits:
            raise reader.mistake(own[0].node, "its limits differ from the partition's; give them once, or identically")
        return own or self._partition_limits


def _name_of(node: Node) -> Scalar | None:
    """A look ahead, so that a mistake anywhere in a queue can name it."""
    name = node.values.get("name") if isinstance(node, Mapping) else None
    return name if isinstance(name, Scalar) else None


def _check_root(reader: Reader, fields: dict[str, Node]) -> None:
    for bound, node in reader.fields(fields.get("resources"), "resources", ("guaranteed", "max")).items():
        raise reader.mistake(node, f"root must not have {bound} resources: its size is that of the nodes")


def _check_against(
    reader: Reader, node: Node, path: str, own: QueueSettings, limits: list[WrittenLimit], above: _Above
) -> _Above:
    """Returns what holds for the queue's children."""
    own_max = lowered({}, own.max, "its own max")
    check_within(reader, node, "its guarantee", own.guaranteed.stored, own_max)
    check_within(reader, node, "its max", own.max.stored, above.max)
    if above.applications and not 0 < own.max_applications <= above.applications:
        raise reader.mistake(node, f"it must set maxapplications, no higher than its parent's {above.applications}")
    return _Above(
        lowered(above.max, own.max, f"the max of {path}"),
        own.max_applications,
        check_limits(reader, path, limits, own_max, own.max_applications, above.limits),
    )


def _settings(reader: Reader, fields: dict[str, Node], limits: list[WrittenLimit], leaf: bool) -> QueueSettings:
    own = _template_part(reader, fields)
    template = None
    if "childtemplate" in fields:
        inside = reader.at(f"childtemplate of {reader.place}")
        template = _template_part(inside, inside.fields(fields["childtemplate"], "childtemplate", _TEMPLATE_KEYS))
    return QueueSettings(
        leaf=leaf,
        max=own.max,
        guaranteed=own.guaranteed,
        max_applications=own.max_applications,
        properties=own.properties,
        submit_acl=_acl(reader, fields.get("submitacl"), "submitacl"),
        admin_acl=_acl(reader, fields.get("adminacl"), "adminacl"),
        limits=tuple(written.limit for written in limits),
        template=None if template == Template() else template,
    )


def _template_part(reader: Reader, fields: dict[str, Node]) -> Template:
    """The settings that a queue and a child template have in common."""
    resources = reader.fields(fields.get("resources"), "resources", ("guaranteed", "max"))
    most, guaranteed = (reader.resource(resources.get(bound), bound) for bound in ("max", "guaranteed"))
    if most and not most.positive():
        reader.warn(resources["max"], "a max of only zeros limits nothing; to forbid a type, name another above zero")
    return Template(
        max=_unless_all_zero(most),
        guaranteed=_unless_all_zero(guaranteed),
        max_applications=reader.count(fields.get("maxapplications"), "maxapplications"),
        properties=read_properties(reader, fields.get("properties")),
    )


def _unless_all_zero(resource: Resource) -> Resource:
    return resource if resource.positive() else resource.positive()


def _acl(reader: Reader, node: Node | None, what: str) -> Acl:
    if node is None:
        return _NOBODY
    text = reader.text(node, what, RECORD_BYTES_MAX)
    if text.count(" ") > 1 or len(text.split()) > 2:
        raise reader.mistake(node, f"{what} {quoted(text)} has more than one space: write 'user1,user2 group1,group2'")
    users, _, groups = (part.strip() for part in text.partition(" "))  # A block scalar ends in a line break.
    if "*" in (users, groups):
        return Acl(everyone=True)
    acl = Acl(False, tuple(filter(None, users.split(","))), tuple(filter(None, groups.split(","))))
    if groups and users.endswith(","):
        reader.warn(node, f"in {what}, the names after the space are groups; a list of users has no spaces")
    if "*" in acl.users + acl.groups:
        reader.warn(node, f"in {what}, * admits everyone only as a whole list, not as one of its names")
    return acl
