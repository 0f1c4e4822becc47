"""All that the engine knows of a set of scheduling rules."""

from collections.abc import Iterable
from typing import Protocol

from evenhand.engine.index.protocol import Index
from evenhand.model.facts import Fact


class Decider(Protocol):
    """It is built from the `Transitions`, and serves until they drop its index. Building it records no fact."""

    @property
    def index(self) -> Index: ...

    def decide(self) -> bool:
        """Does one unit of work. Returns False when nothing is left to do until the next command or timer."""

    def judge(self) -> Iterable[Fact]:
        """Says why work still waits, once `decide` is at rest. Each fact is recorded before the next is drawn."""

    def check(self) -> None:
        """Recounts all that it and its index keep, and raises `BrokenInvariant` at a difference."""
