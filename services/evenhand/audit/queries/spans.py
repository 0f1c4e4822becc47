"""Rows that held for a while."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import TypeVar

from evenhand.history import rows

Version = TypeVar("Version", bound=rows.Span)


def holding(versions: Sequence[Version], moment: int) -> Version | None:
    """Of rows that follow one another, the one that held at `moment`."""
    index = bisect_right(versions, moment, key=lambda version: version.from_ns)
    found = versions[index - 1] if index else None
    return found if found and (found.to_ns is None or found.to_ns > moment) else None
