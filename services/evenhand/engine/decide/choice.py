"""Which set of rules decides."""

from evenhand.engine.decide.evenhand.decider import EvenhandDecider
from evenhand.engine.decide.protocol import Decider
from evenhand.engine.decide.yunikorn.decider import YuniKornDecider
from evenhand.engine.transitions import Transitions


def build_decider(transitions: Transitions, previous: Decider | None) -> Decider:
    """Called at a takeover, and whenever the index was dropped, as it is by a change of configuration."""
    if transitions.state.settings.own_rules:
        return EvenhandDecider(transitions)
    return YuniKornDecider(transitions, previous if isinstance(previous, YuniKornDecider) else None)
