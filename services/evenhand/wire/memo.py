"""A bounded cache whose hits cost one dictionary look-up."""

from collections.abc import Callable
from typing import Final, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

ENTRIES_MAX: Final = 16_384
ENTRY_BYTES_MAX: Final = 256


class Memo(dict[Key, Value]):
    """`memo[key]` is `compute(key)`. Either the key or the value is bytes, and only short ones are kept.

    `functools.lru_cache` would keep entries of any size, and pays for its order on every hit.
    """

    __slots__ = ("compute",)

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self.compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self.compute(key)
        encoded = key if isinstance(key, bytes) else value
        if isinstance(encoded, bytes) and len(encoded) <= ENTRY_BYTES_MAX:
            if len(self) >= ENTRIES_MAX:
                self.clear()
            self[key] = value
        return value
