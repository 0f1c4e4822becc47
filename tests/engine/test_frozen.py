"""Without `scheduling.rules: evenhand`, every decision and event is the one that release 0.1.0 made.

The digests were made by `digest` with that release installed. A difference is a fault, so never renew them.
"""

import hashlib
import io
import json

import pytest

from benchmarks.mixtures import mixture
from evenhand.simulation import simulate
from evenhand.wire.script import read_lines
from tests.engine.crowds import Crowd
from tests.engine.options import with_option

FIELDS = (
    "sequence", "timestamp_nano", "allocation_key", "allocation_id", "node_id", "phase", "termination_type", "message",
    "type", "event_change_type", "event_change_detail", "object_id", "reference_id",
)  # fmt: skip
DIGESTS = {
    0: "eb86c1402058",
    3: "2aec7c78a75c",
    6: "1824e4d6e242",
    9: "9ea6b68cf218",
    10: "854eecdd58cd",
    11: "d2feb05a737c",
    25: "daec9ef362aa",
    29: "0c41cd2e9f26",
    34: "a81cf0a73e86",
    41: "365515fb395c",
}
WITH_A_SHORT_DELAY = {288: "ccb730b57ddd", 439: "ba4846e6e19e", 559: "8d58e1f5b16a"}
CROWDS = {
    0: "4c3cb7b04d1c", 1: "7af7a9cafa33", 2: "8e8c2d54c4e2", 3: "0bcd694725c8", 4: "1c029e2b8e6d",
    5: "56e4eeca0e6f", 6: "055c536837ea", 7: "ff05212ba7b7", 8: "87fb503259e9", 9: "5154e5a87931",
    10: "4a9f77da049d", 12: "bbdd5590a12f", 14: "a94d51c0273b", 16: "745c46da450c", 17: "04111451cdeb",
    20: "bcfe57323544", 21: "3694089afbf4", 22: "04fd3ef38af7", 23: "153b32a72078", 47: "6b0836cca6c7",
    60: "1b55b765133f", 190: "309c3bb6f081", 203: "c9c538e234b7", 256: "c91e211c9d56",
}  # fmt: skip


def digest(lines, requests=True):
    """Notices of one instant may come in another order, so those of `requests` can be left out."""
    script = "".join(json.dumps(line) + "\n" for line in lines).encode()
    messages = (message for outcome in simulate(read_lines(io.BytesIO(script))) for message in outcome.messages)
    fields = [[getattr(message, name, None) for name in FIELDS] for message in messages]
    fields = [own for own in fields if requests or "REQUEST" not in own]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]


@pytest.mark.parametrize("seed", DIGESTS)
def test_mixture_gives_the_messages_of_the_first_release(seed):
    assert digest(mixture(seed, 0.35)) == DIGESTS[seed]


@pytest.mark.parametrize("seed", WITH_A_SHORT_DELAY)
def test_mixture_with_many_preemptions_gives_the_messages_of_the_first_release(seed):
    assert digest(with_option(mixture(seed, 1), "preemption.delay", "1s")) == WITH_A_SHORT_DELAY[seed]


@pytest.mark.parametrize("seed", CROWDS)
def test_crowd_gives_the_decisions_of_the_first_release(seed):
    assert digest(Crowd(seed), requests=False) == CROWDS[seed]
