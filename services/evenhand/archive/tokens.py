"""The gateway's tokens in a backup: every column of their table, which has their digests and no secret."""

import uuid
from typing import Any, Final

import sqlalchemy as sa

from evenhand.archive.files import File, Folder
from evenhand.history import Database
from evenhand.history.columns import Json
from evenhand.history.tables import tokens

_AVRO_TYPES: Final = {sa.Text: "string", sa.BigInteger: "long", Json: {"type": "array", "items": "string"}}
_SCHEMA: Final = {
    "type": "record",
    "name": "evenhand.backup.Token",
    "fields": [{"name": column.name, "type": ["null", _AVRO_TYPES[type(column.type)]]} for column in tokens.c],
}


def save_tokens(database: Database, folder: Folder, earlier: File | None) -> tuple[File, int]:
    """The file that holds them now, and their number."""
    with database.read() as connection:
        found = connection.execute(tokens.select().order_by(tokens.c.name)).mappings()
        current: list[dict[str, Any]] = [{**row, "user_groups": list(row["user_groups"])} for row in found]
    if earlier is not None and list(folder.read(earlier)) == current:
        return earlier, len(current)
    return folder.write(f"tokens-{uuid.uuid4().hex}", _SCHEMA, current), len(current)


def restore_tokens(database: Database, folder: Folder, file: File) -> tuple[int, list[str]]:
    """The number added, and the names that another token has taken. One that either side has revoked stays so."""
    added, clashes = 0, []
    with database.write() as connection:
        present = {row.name: row.digest for row in connection.execute(tokens.select())}
        for token in folder.read(file):
            if token["name"] not in present:
                connection.execute(tokens.insert(), token)
                added += 1
            elif present[token["name"]] != token["digest"]:
                clashes.append(token["name"])
            elif token["revoked_ns"] is not None:
                unrevoked = (tokens.c.name == token["name"], tokens.c.revoked_ns.is_(None))
                connection.execute(tokens.update().where(*unrevoked).values(revoked_ns=token["revoked_ns"]))
    return added, clashes
