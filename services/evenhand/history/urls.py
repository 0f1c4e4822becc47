"""Reads a database URL. No error repeats the text, since it may hold a password."""

import re
from typing import Final

import sqlalchemy as sa

from evenhand.model.errors import EvenhandError

_DRIVERS: Final = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
}
_WANTED: Final = "the database URL must be postgresql://USER@HOST/NAME or sqlite:///FILE"
_SEVERAL_HOSTS: Final = re.compile(r"(postgres[\w+]*://(?:[^@]*@)?)([^@/?]*,[^@/?]*)((?:/[^@?]*)?(?:\?.*)?)", re.DOTALL)


def parse_url(url: str) -> sa.URL:
    """SQLAlchemy cannot read libpq's `host:port,host:port`, so such a list becomes the options `host` and `port`."""
    several = _SEVERAL_HOSTS.fullmatch(url)
    try:
        parsed = sa.make_url(several[1] + several[3] if several else url)
    except (sa.exc.ArgumentError, ValueError):
        raise EvenhandError(_WANTED) from None
    if several and not parsed.host:
        parsed = parsed.update_query_dict(_hosts_and_ports(several[2]))
    if parsed.drivername not in _DRIVERS or "@" in (parsed.host or ""):
        raise EvenhandError(f"{_WANTED}, with any @ in a password written as %40")
    parsed = parsed.set(drivername=_DRIVERS[parsed.drivername])
    if parsed.drivername == "sqlite" and (parsed.host or parsed.username or parsed.query or not parsed.database):
        raise EvenhandError("an SQLite URL is sqlite:///relative/file or sqlite:////absolute/file, with no options")
    return parsed


def name_of(url: sa.URL) -> str:
    """The URL for messages, without its password and options."""
    hosts = url.host or ",".join(url.normalized_query.get("host", ())) or None
    return url.set(drivername=url.get_backend_name(), host=hosts, query={}).render_as_string(hide_password=True)


def _hosts_and_ports(hosts: str) -> dict[str, str]:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        found = conninfo_to_dict(f"postgresql://{hosts}")
    except ProgrammingError:
        raise EvenhandError("the database URL must list its hosts as HOST:PORT,HOST:PORT") from None
    return {name: str(value) for name, value in found.items()}
