"""Commands, messages and facts as bytes: `avro`, `json`, and `script` for command files.

Decoding a command applies every constraint on its fields, so the engine can trust them.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.wire.avro import read_command

__all__ = ["read_command"]


def __getattr__(name: str) -> object:
    """Loads fastavro on first use, so that `simulate` starts without it."""
    if name != "read_command":
        raise AttributeError(name)
    from evenhand.wire.avro import read_command

    globals()[name] = read_command
    return read_command
