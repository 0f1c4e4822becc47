"""The same queues.yaml under the other set of rules, for trying them out."""

from typing import Final

import yaml

from evenhand.config.document import Mapping, Node, Scalar, Sequence, documents
from evenhand.config.loading import load
from evenhand.config.properties import RULES

_RESOLVER: Final = yaml.resolver.Resolver()


def with_rules(text: str, rules: str) -> str:
    """Root gets the property in every partition. Values stay as they were typed, and comments are lost."""
    top = _fields(next(documents(load(text).text)))
    partitions = [_partition(_fields(partition), rules) for partition in _items(top["partitions"])]
    written: str = yaml.serialize(_as_yaml(Mapping(0, top | {"partitions": Sequence(0, partitions)}), {}))
    return written


def _partition(fields: dict[str, Node], rules: str) -> Node:
    queues = _items(fields["queues"])
    root = _fields(queues[0]) if len(queues) == 1 else {}
    if not isinstance(name := root.get("name"), Scalar) or name.text != "root":
        root = {"name": Scalar(0, "root", ""), "queues": fields["queues"]}
    properties = _fields(root.get("properties")) | {RULES: Scalar(0, rules, "")}
    return Mapping(0, fields | {"queues": Sequence(0, [Mapping(0, root | {"properties": Mapping(0, properties)})])})


def _fields(node: Node | None) -> dict[str, Node]:
    return node.values if isinstance(node, Mapping) else {}


def _items(node: Node) -> list[Node]:
    return node.items if isinstance(node, Sequence) else []


def _as_yaml(node: Node, made: dict[int, yaml.Node]) -> yaml.Node:
    """What an alias shared stays shared, so the text does not grow."""
    if isinstance(node, Scalar):
        # A scalar is written bare only if its tag is the one that a reader would give it.
        tag = _RESOLVER.resolve(yaml.ScalarNode, node.text, (not node.style, False))  # type: ignore[no-untyped-call]
        return yaml.ScalarNode(tag, node.text, style='"' if node.style else None)
    if id(node) not in made:
        if isinstance(node, Sequence):
            made[id(node)] = yaml.SequenceNode(_RESOLVER.DEFAULT_SEQUENCE_TAG, [_as_yaml(n, made) for n in node.items])
        else:
            pairs = [(_as_yaml(Scalar(0, key, '"'), made), _as_yaml(own, made)) for key, own in node.values.items()]
            made[id(node)] = yaml.MappingNode(_RESOLVER.DEFAULT_MAPPING_TAG, pairs)
    return made[id(node)]
