"""Mistakes and warnings, put into words only once it is known which lines of the user's file they mean."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Final

_CHOICES_LENGTH_MAX: Final = 120


@dataclass(eq=False)
class Remark(Exception):
    """Raised for a mistake, collected for a warning. Lines count in the text that was being parsed."""

    line: int
    cause: str
    place: str = ""
    code: str = "invalid"
    other_line: int | None = None  # It takes the place of `{line}` in the cause.
    misspelt: tuple[str, Collection[str]] | None = None  # a word, and those that it might have been

    def worded(self, locate: Callable[[int], str] = str) -> str:
        cause = self.cause if self.other_line is None else self.cause.replace("{line}", locate(self.other_line))
        where = f"line {locate(self.line)}, {self.place}" if self.place else f"line {locate(self.line)}"
        return f"{where}: {cause}{_suggestion(*self.misspelt) if self.misspelt else ''}"


def quoted(text: str) -> str:
    """Users' text, short and printable enough for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def _suggestion(word: str, known: Collection[str]) -> str:
    nearest = get_close_matches(word[:80].lower(), known, 1)
    if nearest:
        return f"; did you mean {nearest[0]!r}?"
    choices = ", ".join(known)
    return f"; the choices are {choices}" if len(choices) <= _CHOICES_LENGTH_MAX else ""
