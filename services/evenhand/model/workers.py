"""The tags and attributes by which `evenhand run`, `evenhand worker` and the audit understand each other."""

import posixpath
import re
from collections.abc import Mapping
from typing import Final

# Tags of an ask.
COMMAND_TAG: Final = "command"  # Split as a shell would, but run without one.
DIRECTORY_TAG: Final = "directory"
VARIABLE_PREFIX: Final = "env."

# Attributes of a node.
ADDRESS_ATTRIBUTE: Final = "evenhand.address"
LOGS_ATTRIBUTE: Final = "evenhand.logs"
GPU_MODEL_ATTRIBUTE: Final = "gpu.model"

_FILE_NAME_LENGTH_MAX: Final = 100


def file_name(name: str) -> str:
    """A user's name for something, made safe as part of a path and in a shell. Two names may give the same."""
    return re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", name[:_FILE_NAME_LENGTH_MAX])


def log_name(allocation_key: str, allocation_id: int) -> str:
    """Each attempt has its own `allocationID`, and so its own file."""
    return f"{file_name(allocation_key)}.{allocation_id}.log"


def log_path(attributes: Mapping[str, str], allocation_key: str, allocation_id: int) -> str | None:
    """Where a node with these attributes keeps the output of an allocation, if it keeps any."""
    directory = attributes.get(LOGS_ATTRIBUTE)
    return posixpath.join(directory, log_name(allocation_key, allocation_id)) if directory else None


def member_key(gang_key: str, rank: int) -> str:
    """How the command line names the members of a gang."""
    return f"{gang_key}-{rank}"
