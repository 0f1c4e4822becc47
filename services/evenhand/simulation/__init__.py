"""The production engine on a virtual clock, with a simulated owner of the work."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Final

from evenhand.engine import Engine, Outcome, State
from evenhand.engine.state.entities import Ask
from evenhand.model import commands
from evenhand.model.commands import Delivery
from evenhand.model.facts import Allocated, AskEnded, GangEnded, ReleaseRequested
from evenhand.model.quantities import SECOND
from evenhand.wire.script import ScriptLine

__all__ = ["Simulation", "simulate"]

_OF_REQUESTS: Final = frozenset({ReleaseRequested})
_OF_RUNS: Final = _OF_REQUESTS | {Allocated, AskEnded, GangEnded}


class Simulation:
    """Iterating runs it, one outcome for each instant. Times are nanoseconds from 0; `confirm_after=None` is never.

    The owner releases an ask `run_for` after it is allocated, in each attempt, and confirms each requested release.
    """

    def __init__(
        self,
        lines: Iterable[ScriptLine],
        config_text: str | None = None,
        until: int | None = None,
        confirm_after: int | None = SECOND,
        partition: str = "default",
    ) -> None:
        self.engine = Engine(State(), partition, config_text)
        self._lines = iter(lines)
        self._next_line: ScriptLine | None = None
        self._until, self._confirm_after = until, confirm_after
        self._run_for: dict[str, int] = {}  # By the key of the ask, or of its gang.
        self._releases: list[tuple[int, int, Ask]] = []
        self._planned = 0

    def confirmation_delay(self, key: str) -> int | None:
        """How long the owner takes to confirm this release. A replay overrides it with what was recorded."""
        return self._confirm_after

    def wants(self, line: ScriptLine) -> bool:
        """Asked just before a line is delivered. A replay drops lines that its own course has made senseless."""
        return True

    def __iter__(self) -> Iterator[Outcome]:
        self._next_line = next(self._lines, None)
        now: int | None = 0
        own_time, decisions = now, 0
        while now is not None and (self._until is None or now <= self._until):
            outcome = self.engine.step(now, self._batch(now) if own_time is not None and own_time <= now else ())
            if outcome.sequences.decisions != decisions:
                decisions = outcome.sequences.decisions
                self._plan_releases(outcome)
            yield outcome
            own_time = self._next_command_time()
            now = self.engine.next_due(own_time)

    def _batch(self, now: int) -> Iterator[Delivery]:
        state, releases = self.engine.state, self._releases
        while releases and releases[0][0] <= now:
            ask = heappop(releases)[2]
            if state.is_live(ask):
                yield Delivery(commands.Release(ask.app.id, ask.key))
        line = self._next_line
        while line and line.at <= now:
            command = line.command
            if self.wants(line):
                if self._run_for or line.run_for is not None:
                    if type(command) is commands.Ask:
                        self._note_run_time(command.allocation_key, line.run_for)
                    elif type(command) is commands.AskGang:
                        self._note_run_time(command.gang_key, line.run_for)
                yield Delivery(command)
            line = next(self._lines, None)
        self._next_line = line

    def _note_run_time(self, key: str, run_for: int | None) -> None:
        state = self.engine.state
        if key not in state.asks and key not in state.gangs:  # An update changes the size and nothing else.
            if run_for is None:
                self._run_for.pop(key, None)
            else:
                self._run_for[key] = run_for

    def _plan_releases(self, outcome: Outcome) -> None:
        asks, gangs, run_for = self.engine.state.asks, self.engine.state.gangs, self._run_for
        kinds = _OF_RUNS if run_for else _OF_REQUESTS
        for fact in outcome.facts:
            if type(fact) not in kinds:
                continue
            if type(fact) is Allocated:
                if (ask := asks.get(fact.allocation_key)) and ask.node:
                    self._plan(ask, run_for.get(ask.gang.key if ask.gang else ask.key), outcome.time)
            elif type(fact) is AskEnded or type(fact) is GangEnded:
                key = fact.allocation_key if isinstance(fact, AskEnded) else fact.gang_key
                if key not in asks and key not in gangs:
                    run_for.pop(key, None)
            elif type(fact) is ReleaseRequested and (ask := asks.get(fact.allocation_key)) and ask.ending is fact:
                self._plan(ask, self.confirmation_delay(ask.key), outcome.time)

    def _plan(self, ask: Ask, after: int | None, now: int) -> None:
        if after is not None:
            self._planned += 1
            heappush(self._releases, (now + after, self._planned, ask))

    def _next_command_time(self) -> int | None:
        releases, time = self._releases, self._next_line.at if self._next_line else None
        while releases and (time is None or releases[0][0] < time):
            if self.engine.state.is_live(releases[0][2]):
                return releases[0][0]
            heappop(releases)
        return time


def simulate(
    lines: Iterable[ScriptLine],
    config_text: str | None = None,
    until: int | None = None,
    confirm_after: int | None = SECOND,
    partition: str = "default",
) -> Iterator[Outcome]:
    return iter(Simulation(lines, config_text, until, confirm_after, partition))
