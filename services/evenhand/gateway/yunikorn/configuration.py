"""A queues.yaml as YuniKorn shows it: with a checksum, as YAML, or as JSON under the names of its Go fields."""

import hashlib
from typing import Any, Final

import yaml

from evenhand import config
from evenhand.config.document import Node, Scalar, Sequence, documents
from evenhand.config.reader import Reader
from evenhand.gateway.yunikorn.cluster import Json
from evenhand.model.errors import Refused

_FLAGS: Final = ("parent", "create", "enabled", "quotapreemptionenabled")
_USERS_KEYS: Final = ("properties", "guaranteed", "max", "maxresources", "resourceweights")  # Their keys are data.
_GO_NAMES: Final = {
    name.lower(): name
    for name in (
        "SubmitACL", "AdminACL", "ChildTemplate", "MaxApplications", "MaxResources", "PlacementRules", "NodeSortPolicy",
        "ResourceWeights", "QuotaPreemptionEnabled", "UserGroupResolver",
    )
}  # fmt: skip


def as_yaml(text: str) -> str:
    return _dump(_settings(text)[0])


def as_json(text: str) -> Json:
    shown: Json = _renamed(_settings(text)[0])
    return shown | {"Extra": {}}


def validate(text: str) -> Json:
    try:
        settings, written = _settings(config.load(text).text)
    except Refused as refusal:
        return {"allowed": False, "reason": str(refusal)}
    return {"allowed": True, "checksum": settings["checksum"], "checksumMatch": written == settings["checksum"]}


def _settings(text: str) -> tuple[Json, str | None]:
    """Those of a valid file with their checksum, and the checksum that the file names."""
    settings: Json = _plain(next(documents(text)))
    written = settings.pop("checksum", None)
    return settings | {"checksum": hashlib.sha256(_dump(settings).encode()).hexdigest().upper()}, written


def _plain(node: Node, key: str = "") -> Any:
    if isinstance(node, Sequence):
        return [_plain(item) for item in Reader().items(node, key)]
    if not isinstance(node, Scalar):
        inner = "weight" if key == "resourceweights" else "data" if key in _USERS_KEYS else None
        return {name.text: _plain(value, inner or name.text) for name, value in Reader().entries(node, key)}
    if key in _FLAGS:
        return Reader().flag(node, key)
    if key == "maxapplications":
        return Reader().count(node, key)
    return Reader().weight(node, key) if key == "weight" else node.text


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_renamed, value))
    if not isinstance(value, dict):
        return value
    return {_GO_NAMES.get(key, key.title()): own if key in _USERS_KEYS else _renamed(own) for key, own in value.items()}


def _dump(settings: Json) -> str:
    return yaml.dump(settings, Dumper=yaml.CSafeDumper, sort_keys=False)
