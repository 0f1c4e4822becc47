"""Finds the queues.yaml inside a Kubernetes manifest or a Helm values file."""

from collections.abc import Iterable, Iterator

from evenhand.config.document import Mapping, Node, Scalar, Sequence
from evenhand.config.remarks import Remark

_KEY = "queues.yaml"
_RENAMING_KEY = "service.policyGroup"


def embedded(documents: Iterable[Node]) -> Scalar | None:
    """The text under a key `queues.yaml`, at any depth, or under the older Helm chart's `configuration`.

    `service.policyGroup: NAME` makes the key `NAME.yaml`.
    """
    parsed = list(documents)
    group = _only(parsed, _RENAMING_KEY)
    renamed = _only(parsed, f"{group.text}.yaml") if group else None
    return renamed or _only(parsed, _KEY)


def _only(documents: list[Node], wanted: str) -> Scalar | None:
    found = [pair for document in documents for pair in _search(document, wanted, overrides=False)]
    texts = [text for text, overrides in found if overrides] or [text for text, _ in found]
    for other in texts[1:]:
        if other.text != texts[0].text:
            cause = f"a second {wanted}, different from that on line {{line}}; keep only one"
            raise Remark(other.line, cause, other_line=texts[0].line)
    return texts[0] if texts else None


def outer_line(wrapped: Scalar, line: int) -> str:
    """Where a line of the wrapped text is in the file. Only a literal block keeps its lines apart."""
    return str(wrapped.line + line) if wrapped.style == "|" else f"{wrapped.line} (line {line} of the text there)"


def _search(node: Node, wanted: str, overrides: bool) -> Iterator[tuple[Scalar, bool]]:
    if isinstance(node, Sequence):
        for item in node.items:
            yield from _search(item, wanted, overrides)
    elif isinstance(node, Mapping):
        overrides = overrides or _object_name(node) == "yunikorn-configs"  # YuniKorn prefers it to yunikorn-defaults.
        for repeated in node.repeated:
            if repeated.text == wanted:
                raise Remark(repeated.line, f"the key {wanted!r} is repeated")
        for key, value in node.values.items():
            if key == f"{wanted}.gz":
                raise Remark(node.keys[key].line, f"{key} is compressed; decode and unpack it first")
            if not isinstance(value, Scalar):
                if key == wanted:
                    raise Remark(node.keys[key].line, f"{wanted} must hold text: write '{wanted}: |'")
                yield from _search(value, wanted, overrides)
            elif (key == wanted and not value.null) or (wanted == _KEY and _is_older_form(key, value)):
                yield value, overrides


def _is_older_form(key: str, value: Scalar) -> bool:
    return key == "configuration" and "partitions" in value.text


def _object_name(node: Mapping) -> str | None:
    metadata = node.values.get("metadata")
    name = metadata.values.get("name") if isinstance(metadata, Mapping) else None
    return name.text if isinstance(name, Scalar) else None
