"""State, facts and decisions. Nothing here does I/O, reads a clock or draws a random number."""

from evenhand.engine.engine import Engine, Outcome
from evenhand.engine.invariants import check_invariants
from evenhand.engine.state.fold import Sequences, State

__all__ = ["Engine", "Outcome", "Sequences", "State", "check_invariants"]
