"""A real PgBouncer in transaction mode, on loopback."""

import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from evenhand.local.postgres import unprivileged
from evenhand.local.process import HOST, Server, free_ports, require

_SETTINGS = """
[databases]
* = host={server.host} port={server.port}

[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {home}/users
pool_mode = transaction
default_pool_size = {sessions}
{more}
"""


@contextmanager
def pgbouncer(postgres_url, sessions=5, **settings):
    """Yields the URL that leads to the same database through it. All clients share that many `sessions`."""
    program = require("pgbouncer", "PgBouncer (`scripts/setup --test` does)", f"{os.environ['PATH']}:/usr/sbin")
    url, (port,) = sa.make_url(postgres_url), free_ports(1)
    more = "\n".join(f"{name} = {value}" for name, value in settings.items())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(folder, "settings").touch()
        with unprivileged(Path(folder)) as (home, options):
            text = _SETTINGS.format(server=url, host=HOST, port=port, home=home, sessions=sessions, more=more)
            Path(folder, "settings").write_text(text)
            server = Server("PgBouncer", [program, f"{home}/settings"], Path(folder, "log"), **options)
        try:
            server.wait_until(lambda: server.has_logged("process up"))
            yield url.set(host=HOST, port=port).render_as_string(hide_password=False)
        finally:
            server.stop(signal.SIGKILL)
