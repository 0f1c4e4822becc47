"""PostgreSQL on loopback, from the machine's own installation."""

import os
import pwd
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from evenhand.local.process import HOST, Server, free_ports, require, run

_USER = "evenhand"


def programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    path = os.pathsep.join([*os.get_exec_path(), *map(str, debian)])
    return Path(require("initdb", "PostgreSQL (Debian and Homebrew: postgresql)", path)).resolve().parent


class LocalPostgres:
    """Keeps its data in `directory`, across restarts. `settings` override the server's."""

    def __init__(self, directory: Path, settings: Mapping[str, str] | None = None) -> None:
        self._directory = directory.absolute()
        self._data = self._directory / "data"
        self._password = self._directory / "password"
        (self._port,) = free_ports(1)
        self._settings = {
            "listen_addresses": HOST,
            "port": str(self._port),
            "unix_socket_directories": "",
            "lc_messages": "C",
            **(settings or {}),
        }
        self._server: Server | None = None

    @property
    def url(self) -> str:
        return f"postgresql+psycopg://{_USER}:{self._password.read_text()}@{HOST}:{self._port}/postgres"

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.running

    def start(self) -> None:
        if self._server is not None:
            return
        if not self._data.exists():
            self._create()
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with unprivileged(self._data) as (data, options):
            command = [str(programs() / "postgres"), "-D", data, *settings]
            self._server = Server("PostgreSQL", command, self._directory / "postgres.log", **options)
        self._server.wait_until(partial(self._server.has_logged, "ready to accept connections"))

    def stop(self) -> None:
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """Ends every process at once, with no checkpoint: the next start recovers as from a crash."""
        self._end(signal.SIGQUIT)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _end(self, how: signal.Signals) -> None:
        if self._server is not None:
            self._server.stop(how)
            self._server = None

    def _create(self) -> None:
        """With a password, since its superuser can run programs, and others on the machine can reach the port."""
        initdb = programs() / "initdb"
        draft = self._directory / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        self._password.touch(mode=0o600)
        self._password.write_text(secrets.token_hex(16))
        shutil.copy(self._password, draft / "password")
        with unprivileged(draft) as (home, options):
            access = [f"--username={_USER}", "--auth=scram-sha-256", f"--pwfile={home}/password"]
            command = [str(initdb), "-D", f"{home}/data", "--encoding=UTF8", "--locale=C", "--no-sync", *access]
            run("initdb", command, self._directory / "initdb.log", **options)
        (draft / "data").rename(self._data)
        shutil.rmtree(draft)


@contextmanager
def unprivileged(directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The directory's path for a child process, and the options that start it. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        yield str(directory), {}
        return
    nobody = pwd.getpwnam("nobody")
    for path in [directory, *directory.iterdir()]:
        os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
    # An open descriptor reaches the directory even below one, such as root's home, that the user may not enter.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        yield f"/proc/self/fd/{descriptor}", {**user, "pass_fds": [descriptor], "cwd": "/"}
    finally:
        os.close(descriptor)
