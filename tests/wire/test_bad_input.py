import json
import random
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand import wire
from evenhand.model.commands import Unreadable
from evenhand.model.errors import Refused
from evenhand.model.limits import AMOUNT_MAX, RECORD_BYTES_MAX
from evenhand.model.quantities import parse_quantity
from evenhand.wire import avro, read_command
from tests.wire.bad_input import MALFORMED, ask, avro_ask
from tests.wire.samples import COMMANDS, FACTS, MESSAGES, samples

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

ODD_VALUES = (None, True, -1, 2**64, 10**400, 1e308, float("nan"), "", "\0", "\ud800", "\x1b[2J", "1e5", "x" * 20_000)


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        filler = chance.choice((b"", chance.randbytes(1), chance.randbytes(4), b"\xff" * 11, b"\x01", data[:start]))
        data[start : start + chance.choice((0, 1, 1, 8, len(data)))] = filler
    return bytes(data)


def odd_value(chance, depth=0):
    shape = chance.randrange(5 if depth < 2 else 3)
    if shape == 3:
        return [odd_value(chance, depth + 1)]
    if shape == 4:
        return {chance.choice(("vcore", "user", "", "\0", "\ud800")): odd_value(chance, depth + 1)}
    return chance.choice(ODD_VALUES)


def assert_safe(result):
    """Whatever was read can be stored and printed: a command as it is, a refusal in a Reply."""
    if isinstance(result, Unreadable):
        assert result.reason and result.reason.isprintable()
        assert b"\0" not in (result.command_id or "").encode()
    else:
        assert wire.json.checked(result) == result == read_command(avro.encode(result))


@pytest.mark.parametrize("name", MALFORMED)
def test_the_refusal_names_the_cause_and_keeps_the_command_id(name):
    bad = MALFORMED[name]
    result = read_command(bad.data)
    assert bad.cause in result.reason
    assert (result.code, result.command_id) == (bad.code, bad.command_id)


@pytest.mark.parametrize("make", [ask, avro_ask])
def test_a_record_past_the_size_limit_is_not_decoded(make):
    result = read_command(make(actor="x" * RECORD_BYTES_MAX))
    assert result == Unreadable("the command is larger than the limit of 1,000,000 bytes", "limit", "bad")


def test_a_record_without_a_value_is_empty():
    assert read_command(None) == Unreadable("the record is empty")


def test_true_is_not_taken_for_a_one_that_was_read_before():
    assert read_command(ask(resource={"gpu": 1})).resource == {"gpu": 1}
    assert isinstance(read_command(ask(resource={"gpu": True})), Unreadable)


@pytest.mark.parametrize("encode", [avro.encode, wire.json.encode], ids=["avro", "json"])
def test_damaged_commands_are_refused_or_valid(encode):
    chance = random.Random(4)
    records = [encode(command) for kind in COMMANDS for command in samples(kind, 10)]
    results = [read_command(damaged(chance.choice(records), chance)) for _ in range(5_000)]
    for result in results:
        assert_safe(result)
    assert 0 < sum(isinstance(result, Unreadable) for result in results) < len(results)


def test_odd_values_in_any_field_are_refused_or_valid():
    chance = random.Random(5)
    commands = [json.loads(wire.json.encode(command)) for kind in COMMANDS for command in samples(kind, 10)]
    for _ in range(4_000):
        fields = chance.choice(commands)
        assert_safe(read_command(json.dumps(fields | {chance.choice(list(fields)): odd_value(chance)}).encode()))


def test_damaged_messages_and_facts_raise_only_refusals():
    chance = random.Random(6)
    cases = [(avro.decode_facts, avro.encode_facts(samples(kind, 2))) for kind in FACTS]
    for message in (message for kind in MESSAGES for message in samples(kind, 4)):
        cases += [(avro.decode_message, avro.encode(message)), (wire.json.decode_message, wire.json.encode(message))]
    decoded = 0
    for decode, data in chance.choices(cases, k=5_000):
        with suppress(Refused):
            decode(damaged(data, chance))
            decoded += 1
    assert 0 < decoded < 2_500


@seeded
@given(
    st.sampled_from(["vcore", "memory"]),
    st.text("0123456789.-+ eEmkKMGi_٣\n") | st.text() | st.integers() | st.floats() | st.booleans() | st.none(),
)
def test_any_quantity_is_refused_or_fits_in_64_bits(name, value):
    try:
        amount = parse_quantity(name, value)
    except Refused as refusal:
        assert name in str(refusal)
    else:
        assert type(amount) is int and 0 <= amount <= AMOUNT_MAX


@seeded
@given(st.integers(0, 10**13), st.integers(0, 999), st.sampled_from([("", 1), ("k", 1000), ("Mi", 2**20)]))
def test_a_quantity_is_read_exactly_or_not_at_all(whole, thousandths, unit):
    text, exact = f"{whole}.{thousandths:03}{unit[0]}", (whole + Fraction(thousandths, 1000)) * unit[1]
    if exact.denominator == 1 and exact <= AMOUNT_MAX:
        assert parse_quantity("memory", text) == exact
    else:
        with pytest.raises(Refused):
            parse_quantity("memory", text)
