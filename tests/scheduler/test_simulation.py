"""Random faults in virtual time. Every fourth seed runs under Evenhand's own rules."""

import pytest

from evenhand.journal import JournalError
from evenhand.model.topics import DECISIONS, EVENTS
from tests.scheduler.simulation import simulate
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(48), ids="seed={}".format)
def test_no_fault_breaks_a_promise(seed, caplog):
    simulate(seed, own_rules=seed % 4 == 1)
    assert "a batch failed" not in caplog.text, "the last defence hid a defect"


def test_a_seed_repeats_its_run():
    first, second = simulate(3), simulate(3)
    for topic in (DECISIONS, EVENTS):
        assert first.published(topic) == second.published(topic) != []


def test_without_fencing_a_promise_is_seen_to_break():
    with pytest.raises((AssertionError, JournalError), match=r"a gap or a repeat|sequences of"):
        for seed in range(20):
            simulate(seed, fencing=False)
