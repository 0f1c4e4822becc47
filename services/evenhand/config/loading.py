"""From the text of a file, bare or wrapped, to a validated configuration."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

from evenhand.config import wrappers
from evenhand.config.document import Mapping, Node, Scalar, documents
from evenhand.config.partitions import read_partitions
from evenhand.config.reader import Reader
from evenhand.config.remarks import Remark, quoted
from evenhand.model.errors import Refused
from evenhand.model.limits import CONFIG_WARNINGS_MAX, RECORD_BYTES_MAX
from evenhand.model.settings import Config, PartitionConfig


def load(text: str) -> Config:
    """Raises `Refused` with the line, the place and the cause of the first mistake."""
    locate: Callable[[int], str] = str
    try:
        text = text.removeprefix("\ufeff")
        document, wrapped = _find(text)
        if wrapped is not None:
            text, locate = wrapped.text, partial(wrappers.outer_line, wrapped)
            document = next(documents(text), None)
        if document is None or (isinstance(document, Scalar) and document.null):
            raise Remark(1, "the configuration is empty; it must have 'partitions'")
        reader = Reader()
        partitions = read_partitions(reader, document)
    except Remark as mistake:
        raise Refused(mistake.worded(locate), mistake.code) from None
    warnings = [warning.worded(locate) for warning in reader.warnings[:CONFIG_WARNINGS_MAX]]
    if len(reader.warnings) > CONFIG_WARNINGS_MAX:
        warnings.append(f"and {len(reader.warnings) - CONFIG_WARNINGS_MAX:,} more")
    return Config(text, partitions, tuple(warnings))


class Parser:
    """`load`, with the work on one text done beforehand."""

    def __init__(self) -> None:
        self._prepared: dict[str, Config | Refused] = {}

    def prepare(self, text: str) -> None:
        try:
            self._prepared = {text: load(text)}
        except Refused as refusal:
            self._prepared = {text: refusal}

    def load(self, text: str) -> Config:
        found = self._prepared.pop(text, None) or load(text)
        if isinstance(found, Refused):
            raise found
        return found


def load_file(path: Path) -> Config:
    """As `load`, with the file's name before each mistake and warning."""
    try:
        with path.open(encoding="utf-8") as file:
            config = load(file.read(RECORD_BYTES_MAX + 2))
    except UnicodeDecodeError:
        raise Refused(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except Refused as refusal:
        raise Refused(f"{path}: {refusal}", refusal.code) from None
    return Config(config.text, config.partitions, tuple(f"{path}: {warning}" for warning in config.warnings))


def partition_of(config: Config, name: str) -> PartitionConfig:
    for partition in config.partitions:
        if partition.name == name.lower():
            return partition
    names = ", ".join(quoted(partition.name) for partition in config.partitions[:10])
    raise Refused(f"the configuration has no partition {quoted(name)}, only {names}")


def _find(text: str) -> tuple[Node | None, Scalar | None]:
    """The first document and, if that is no queues.yaml itself, the one that the file wraps."""
    stream = documents(text)
    first = next(stream, None)
    if first is None or (isinstance(first, Mapping) and "partitions" in first.keys):
        return first, None
    wrapped = wrappers.embedded(chain([first], stream))
    if (
        wrapped is None
        and isinstance(first, Mapping)
        and not first.keys.keys().isdisjoint(("kind", "yunikornDefaults"))
    ):
        raise Remark(first.line, "this Kubernetes manifest or Helm values file has no key 'queues.yaml'")
    return first, wrapped
