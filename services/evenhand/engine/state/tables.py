"""Tables with an entry for each type of fact."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar, get_args

from evenhand.engine.state.errors import BrokenInvariant
from evenhand.model.facts import Fact

Listener: TypeAlias = Callable[[Any], None]  # It takes a fact of the type that it is listed under.
T = TypeVar("T", bound=Mapping[type, object])


def complete(owner: str, table: T) -> T:
    """Returns the table if it names every type of fact and nothing else, so that a new fact cannot be forgotten."""
    if wrong := table.keys() ^ set(get_args(Fact)):
        names = ", ".join(sorted(kind.__name__ for kind in wrong))
        raise BrokenInvariant(f"the table of {owner} must name exactly the types of fact, and is wrong about {names}")
    return table
