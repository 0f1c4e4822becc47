"""The file `env` in the data directory of `evenhand dev`, by which other commands find it."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

DEFAULT_DATA = Path(".evenhand")


def cache_directory() -> Path:
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "evenhand"


def _newest() -> Path:
    """A link to the `env` of this user's newest `dev`."""
    return Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state") / "evenhand" / "env"


def write_env(data: Path, variables: Mapping[str, str]) -> None:
    draft = data / "env.new"
    draft.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
    draft.replace(data / "env")  # Whoever waits for the file never sees half of it.


def read_env(path: Path) -> dict[str, str]:
    try:
        words = shlex.split(path.read_text())
    except FileNotFoundError:
        return {}
    return dict(word.split("=", 1) for word in words if "=" in word)


def find_dev() -> dict[str, str]:
    """The variables of the `dev` of this directory, or else of this user's newest."""
    return read_env(DEFAULT_DATA / "env") or read_env(_newest())
