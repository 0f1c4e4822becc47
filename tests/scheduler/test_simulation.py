"""`EVENHAND_TEST_SEEDS=17` repeats one run, and `EVENHAND_TEST_SEEDS=0-9999` tries more.

Every fourth seed runs under Evenhand's own rules.
"""

import os

import pytest

from evenhand.journal import JournalError
from evenhand.model.topics import DECISIONS, EVENTS
from tests.scheduler.simulation import simulate

FIRST, _, LAST = os.getenv("EVENHAND_TEST_SEEDS", "0-159").partition("-")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1), ids="seed={}".format)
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
