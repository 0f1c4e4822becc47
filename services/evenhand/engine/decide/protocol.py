"""All that the engine knows of a set of scheduling rules."""

from collections.abc import Iterable
from typing import Protocol

from evenhand.engine.index.protocol import Index
from evenhand.model.facts import Fact


class Decider(Protocol):
    """It is built from the `Transitions`, and serves until they drop its index. Building it records no fact."""

    @property
    def index(self) -> Index: ...

    @property
    def work(self) -> int:
        """A running count of its efforts, apart from the facts that it records. A unit is about a microsecond."""

    def decide(self) -> bool:
        """Does a small piece of work. Returns False when nothing is left to do until the next command or timer."""

    def judge(self, most: int | None) -> Iterable[Fact]:
        """Says why work still waits, once `decide` is at rest. Each fact is recorded before the next is drawn.

        It may stop after `most` facts, and is then called again in the next batch.
        """

    def check(self) -> None:
        """Recounts all that it and its index keep, and raises `BrokenInvariant` at a difference."""
