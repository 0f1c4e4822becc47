"""All that transitions and handlers know of an index."""

from collections.abc import Mapping
from typing import Protocol

from evenhand.engine.state.entities import App
from evenhand.engine.state.packing import Size
from evenhand.engine.state.tables import Listener
from evenhand.model.commands import AskSpec


class Index(Protocol):
    """An index is built from a state, and from then on hears of every fact. It records none itself.

    One change may take several facts, so a listener should only note what changed, and leave the work that follows
    until the next decision. The facts of a new configuration are not heard: a new index is built after them.
    """

    @property
    def before(self) -> Mapping[type, Listener]:
        """What to call just before a fact is applied, for the types that need it."""

    @property
    def after(self) -> Mapping[type, Listener | None]:
        """What to call just after a fact is applied. Every type of fact has an entry."""

    def group_id(self, app: App, size: Size, spec: AskSpec) -> int:
        """The label under which history finds the reason why such an ask waits (see `facts.GroupWaits`).

        It is one that a waiting ask of the same class carries now, or else `state.last_number + 1`. An index forms
        its classes by their keys and never by these labels, which another version or set of rules may have given.
        """
