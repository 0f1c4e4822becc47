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


def digest(lines):
    script = "".join(json.dumps(line) + "\n" for line in lines).encode()
    messages = (message for outcome in simulate(read_lines(io.BytesIO(script))) for message in outcome.messages)
    fields = [[getattr(message, name, None) for name in FIELDS] for message in messages]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]


@pytest.mark.parametrize("seed", DIGESTS)
def test_mixture_gives_the_messages_of_the_first_release(seed):
    assert digest(mixture(seed, 0.35)) == DIGESTS[seed]


@pytest.mark.parametrize("seed", WITH_A_SHORT_DELAY)
def test_mixture_with_many_preemptions_gives_the_messages_of_the_first_release(seed):
    assert digest(with_option(mixture(seed, 1), "preemption.delay", "1s")) == WITH_A_SHORT_DELAY[seed]
