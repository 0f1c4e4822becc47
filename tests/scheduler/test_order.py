"""A takeover changes no order: under Evenhand's rules, new leaders decide just what one leader would have.

That is no promise for every run. A new leader looks at all waiting jobs afresh, so it may give one its plan sooner.
"""

import random
from operator import attrgetter

import pytest
from msgspec.structs import replace

from evenhand.engine import Engine, State, check_invariants
from evenhand.engine.decide.evenhand.decider import EvenhandDecider
from evenhand.engine.index.evenhand.packing import Packing
from evenhand.journal.snapshots import decode_state, encode_state
from evenhand.model.commands import Delivery
from evenhand.model.messages import Allocation, Release
from evenhand.model.quantities import SECOND
from evenhand.wire import avro
from tests.faults.jobs import Jobs
from tests.support.invariants import only, violations

TICK = SECOND // 8
ASKING_TICKS = 120


class Leaders:
    """With `way`, a new one takes over before some steps, from the journal or from a snapshot."""

    def __init__(self, way=None, seed=0):
        self._engine, self._journal = Engine(State()), []
        self._way, self._chance = way, random.Random(seed)

    def step(self, now, commands):
        if self._way and self._journal and self._chance.random() < 0.1:
            self._engine = Engine(self._way(self))
        outcome = self._engine.step(now, map(Delivery, commands))
        check_invariants(self._engine)
        self._journal.append((outcome.time, avro.decode_facts(avro.encode_facts(outcome.facts)), outcome.sequences))
        return outcome.messages

    def from_journal(self):
        state = State()
        for entry in self._journal:
            state.fold(*entry)
        return state

    def from_snapshot(self):
        return decode_state(encode_state(self.from_journal()))


def play(seed, leaders):
    """Returns the commands and the messages."""
    jobs, sent, messages = Jobs(random.Random(seed)), [], []
    for tick in range(10 * ASKING_TICKS):
        commands = jobs.commands(tick * TICK / SECOND, tick < ASKING_TICKS) if tick else jobs.set_up
        batch = [replace(command, command_id=f"{tick}-{place}") for place, command in enumerate(commands)]
        told = leaders.step(tick * TICK, batch)
        for decision in sorted(only(Allocation | Release, told), key=attrgetter("allocation_key")):
            jobs.hear(decision, tick * TICK / SECOND)
        sent, messages = sent + batch, messages + told
        if tick >= ASKING_TICKS and jobs.finished:
            break
    assert jobs.finished, f"{sorted(jobs.live)} never end"
    return sent, messages


def story(messages):
    """Without the order within a batch, or the allocationIDs, of which a new leader uses up some for its labels."""
    return sorted(
        (one.timestamp_nano / SECOND, one.allocation_key, one.attempt, one.node_id or "", getattr(one, "phase", ""))
        for one in only(Allocation | Release, messages)
    )


@pytest.mark.parametrize("seed", range(6, 12), ids="seed={}".format)
def test_new_leaders_decide_what_one_would_have(seed, monkeypatch):
    monkeypatch.setattr(EvenhandDecider, "_feed_starving", lambda *_: False)  # Its rhythm is not journalled.
    monkeypatch.setattr(Packing, "note", lambda *_: None)  # Nor is the mix: a new leader knows only the live asks.
    sent, messages = play(seed, Leaders())
    assert violations(sent, messages) == []
    way = Leaders.from_snapshot if seed % 2 else Leaders.from_journal
    assert story(play(seed, Leaders(way, seed))[1]) == story(messages)
