"""Which set of rules decides."""

from evenhand.engine.decide.evenhand.decider import EvenhandDecider
from evenhand.engine.decide.protocol import Decider
from evenhand.engine.decide.yunikorn.decider import YuniKornDecider
from evenhand.engine.transitions import Transitions


def build_decider(transitions: Transitions, previous: Decider | None) -> Decider:
    """Called at a takeover, and whenever the index was dropped, as it is by a change of configuration."""
    if transitions.state.settings.own_rules:
        return EvenhandDecider(transitions)
    decider = YuniKornDecider(transitions)
    if isinstance(previous, YuniKornDecider):
        decider.index.remember_reasons(previous.index)
    return decider
