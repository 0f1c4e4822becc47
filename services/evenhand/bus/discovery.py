"""The file `env` in the data directory of `evenhand dev`, by which commands and clients find it."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evenhand.model.errors import EvenhandError

DEFAULT_DATA = Path(".evenhand")


@dataclass(frozen=True)
class Gateway:
    url: str
    token: str | None = field(repr=False)


def find_dev() -> dict[str, str]:
    """The variables of the `dev` of this directory, or else of this user's newest."""
    return read_env(DEFAULT_DATA / "env") or read_env(_newest())


def find_way(name: Literal["BUS", "DB"], direct: str | None, url: str | None, token: str | None) -> str | Gateway:
    """The URL of the log or the database, or else the gateway by which to reach it.

    Arguments come first, then the environment, then the local `dev`. Among variables the direct way wins, unless
    there is a token: whoever has set one expects its limits to hold.
    """
    flag, variable = f"--{name.lower()}", f"EVENHAND_{name}"
    if direct:
        if url or token:
            raise EvenhandError(f"Give {flag}, or else --url and --token, but not both.")
        return direct
    token = token or os.getenv("EVENHAND_TOKEN")
    if url:
        return Gateway(url, token)
    found = os.environ if os.getenv(variable) or os.getenv("EVENHAND_URL") else find_dev()
    if found.get(variable) and not token:
        return found[variable]
    if found.get("EVENHAND_URL"):
        return Gateway(found["EVENHAND_URL"], token)
    if token:
        raise EvenhandError("A token is for a gateway: give --url or EVENHAND_URL as well.")
    raise EvenhandError(
        f"No local `evenhand dev` was found. Start one, or give {flag} or {variable}, or --url or EVENHAND_URL."
    )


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
    earlier = _point(link, env)
    draft.replace(env)  # Whoever waits for the file never sees half of it.
    try:
        yield
    finally:
        env.unlink(missing_ok=True)
        with suppress(OSError):
            if earlier and link.readlink() == env:  # That `dev` may still be running.
                _point(link, earlier)


def _point(link: Path, env: Path) -> Path | None:
    """Returns where it pointed before."""
    earlier = None
    with suppress(OSError):  # Without a home to write to, `env` still serves.
        earlier = link.readlink() if link.is_symlink() else None
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(env)
    return earlier


def _newest() -> Path:
    """A link to the `env` of this user's newest `dev`."""
    return Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state") / "evenhand" / "env"
