"""What a benchmark reports."""

from typing import NamedTuple


class Result(NamedTuple):
    name: str
    value: float
    unit: str
    target: str  # such as "at least 5"; empty for a figure that is only reported
    holds: bool
    detail: str = ""
