"""Whole runs in virtual time, with an owner who confirms every release."""

import io
from collections import defaultdict

from evenhand.engine import State, check_invariants
from evenhand.model import facts
from evenhand.model.quantities import SECOND, nanos
from evenhand.simulation import Simulation
from evenhand.wire import json as wire_json
from evenhand.wire.script import read_lines
from tests.engine.own_rules.referee import OwnReferee


class Run:
    """Times are seconds. The referee judges every decision, and the engine's caches are recounted after each step."""

    def __init__(self, config_text, commands, until, confirm_after=1, judged=True):
        lines = read_lines(io.BytesIO(wire_json.encode_lines(commands)))
        simulation = Simulation(lines, config_text, nanos(until), nanos(confirm_after))
        self.state, self.messages, self.facts = State(), [], []
        self.referee = OwnReferee(self.state)
        self.starts = defaultdict(list)
        for outcome in simulation:
            self.state.fold(outcome.time, [] if judged else outcome.facts, outcome.sequences)
            if judged and outcome.facts:
                self.referee.watch(outcome.facts)
                check_invariants(simulation.engine)
                self.referee.check_at_rest()
            self.messages += outcome.messages
            self.facts += [(outcome.time / SECOND, fact) for fact in outcome.facts]
        for time, fact in self.of(facts.Allocated):
            self.starts[fact.allocation_key].append(time)

    def of(self, kind):
        return [(time, fact) for time, fact in self.facts if type(fact) is kind]

    @property
    def preemptions(self):
        return [(time, fact) for time, fact in self.of(facts.ReleaseRequested) if fact.preemption]
