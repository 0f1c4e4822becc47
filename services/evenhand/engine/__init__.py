"""State, facts and decisions. Nothing here does I/O, reads a clock or draws a random number."""

from evenhand.engine.state import Sequences, State

__all__ = ["Sequences", "State"]
