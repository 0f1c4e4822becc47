"""The file `env` in the data directory of `evenhand dev`, by which commands and clients find it."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

DEFAULT_DATA = Path(".evenhand")


def find_dev() -> dict[str, str]:
    """The variables of the `dev` of this directory, or else of this user's newest."""
    return read_env(DEFAULT_DATA / "env") or read_env(_newest())


def find_setting(name: str) -> str | None:
    """`EVENHAND_<name>` from the environment, or else from the local `dev`."""
    return os.getenv(f"EVENHAND_{name}") or find_dev().get(f"EVENHAND_{name}")


def read_env(path: Path) -> dict[str, str]:
    try:
        words = shlex.split(path.read_text())
    except FileNotFoundError:
        return {}
    return dict(word.split("=", 1) for word in words if "=" in word)


@contextmanager
def announce(data: Path, variables: Mapping[str, str]) -> Iterator[None]:
    """Makes this `dev` the one that others find, while it runs."""
    env, draft, link = data.absolute() / "env", data / "env.new", _newest()
    draft.touch(mode=0o600)  # It may hold the database's password.
    draft.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
    with suppress(OSError):  # Without a home to write to, `env` still serves.
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(env)
    draft.replace(env)  # Whoever waits for the file never sees half of it.
    try:
        yield
    finally:
        env.unlink(missing_ok=True)


def _newest() -> Path:
    """A link to the `env` of this user's newest `dev`."""
    return Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state") / "evenhand" / "env"
