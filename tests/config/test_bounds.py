"""The scheduler loads whatever is sent to it, so no text may crash it, stall it, or fail later in the journal."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.config import load
from evenhand.model import limits
from evenhand.model.errors import Refused
from evenhand.model.facts import Configured, QueueAdded
from evenhand.wire import avro
from tests.config.builders import file_of, partition_with, refusal

SAMPLES = [path.read_text() for path in sorted((Path(__file__).parent / "files" / "valid").iterdir())]


def repeated(pattern, count):
    return ", ".join(pattern.replace("#", str(number)) for number in range(count))


def deep_queues(depth):
    return "{name: q, queues: [" * depth + "]}" * depth


def bomb(first, step):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {step.replace('*', f'*a{n - 1}')}\n" for n in range(1, 200))


def many_types(count):
    return f"{{{repeated('t#: 1', count)}}}"


def filtered(expression):
    return f"{{name: user, filter: {{users: ['{expression}']}}}}"


PAST_A_BOUND = {
    "alias bomb": (lambda: bomb("[x]", "[*, *, *, *, *, *, *, *, *]"), "values"),
    "merge bomb": (lambda: bomb("{k: v}", "{<<: [*, *, *, *]}"), "values"),
    "one long text many times": (lambda: f"a: &a {'x' * 100_000}\nb: [{repeated('*a', 50)}]", "characters"),
    "deep through aliases": (lambda: bomb("[x]", "[*]"), "nested"),
    "deep lists": (lambda: "[" * 101 + "]" * 101, "nested"),
    "deep blocks": (lambda: "- " * 400_000, "nested"),
    "large file": (lambda: "#" + "\u00e9" * (limits.RECORD_BYTES_MAX // 2), "larger than"),
    "deep queues": (lambda: file_of(deep_queues(limits.QUEUE_DEPTH_MAX)), "deep"),
    "deep fixed rule": (lambda: file_of("", f"placementrules: [{{name: fixed, value: {'q.' * 40}q}}]"), "deep"),
    "many queues": (lambda: file_of(repeated("{name: q#}", limits.QUEUES_MAX)), "queues"),
    "many types": (lambda: file_of(repeated("{name: q#, resources: {max: {t#: 1}}}", 257)), "resource types"),
    "many properties": (lambda: file_of(f"{{name: a, properties: {many_types(257)}}}"), "properties"),
    "many rules": (lambda: file_of("", f"placementrules: [{repeated('{name: user}', 1001)}]"), "placement rules"),
    "long expressions": (
        lambda: file_of("", f"placementrules: [{repeated(filtered('a|#' * 200), 20)}]"),
        "expressions",
    ),
    "many expressions": (lambda: file_of("", f"placementrules: [{repeated(filtered('^#'), 257)}]"), "expressions"),
    "many directives": (lambda: "".join(f"%TAG !t{n}! x\n" for n in range(50_000)), "directives"),
    "long name": (lambda: file_of("", f"limits: [{{users: [{'u' * 513}], maxapplications: 1}}]"), "longer than"),
    "long property": (lambda: file_of(f"{{name: a, properties: {{k: {'v' * 20_000}}}}}"), "longer than"),
    "wide limit for many": (
        lambda: file_of("", f"limits: [{{users: [{repeated('u#', 5000)}], maxresources: {many_types(200)}}}]"),
        "characters of limits",
    ),
}


@pytest.mark.parametrize(("make", "cause"), PAST_A_BOUND.values(), ids=PAST_A_BOUND)
def test_past_a_bound(make, cause):
    found = refusal(make())
    assert found.code == "limit"
    assert cause in str(found)


def test_deepest_tree_loads():
    assert len(partition_with(deep_queues(limits.QUEUE_DEPTH_MAX - 1)).queues) == limits.QUEUE_DEPTH_MAX


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("partitions: []\n---\n# \0", "line 3: the character '\\x00'"),
        ('\npartitions: [{name: "a\\0"}]', "line 2: the character '\\x00'"),
        ("# \ud800", "the character '\\ud800'"),
        ('partitions: [{name: "\\ud800"}]', "invalid Unicode character"),
        ('partitions: [{name: "\\UFFFFFFFF"}]', "invalid Unicode character"),
        ("partitions: !%ED%A0%80 []", "not valid YAML"),
        ("partitions: &a [*a]", "no finished anchor"),
        ("[" * 400_000, "nest"),
        ("? [a]\n: b", "a key must be a plain text"),
        (file_of(f"{{name: a, maxapplications: {2**63}}}"), "64 bits"),
        (file_of(f"{{name: a, maxapplications: {'9' * 9000}}}"), "64 bits"),
        (file_of(f"{{name: a, resources: {{max: {{gpu: {'9' * 9000}}}}}}}"), "not a quantity"),
        (file_of("", f"placementrules: [{filtered('(.{999}){999}')}]"), "not a valid regular expression"),
        (file_of("", f"placementrules: [{filtered('[^a]{999}' * 50)}]"), "too large"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_what_could_not_be_stored_is_refused_in_a_short_line(text, cause):
    found = str(refusal(text))
    assert cause in found
    assert found.isprintable()
    assert len(found) < 300


def test_warnings_past_a_hundred_are_only_counted():
    warnings = load(file_of(repeated("{name: q#, properties: {x: y}}", 150))).warnings
    assert warnings[100:] == ("and 50 more",)


PIECES = st.sampled_from(
    [*"[]{}:,-?&*!|>'\"#%\\\n\t\r \0\x85\u2028\ufeff\ud800", "&a ", "*a ", "<<: ", "~", "---\n", "root", "9" * 19, "0"]
)


@st.composite
def damaged_files(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(PIECES | st.text(max_size=2)) + text[place + draw(st.integers(0, 12)) :]
    return text


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(damaged_files())
def test_damaged_file_is_refused_in_one_line_or_can_be_journalled(text):
    try:
        config = load(text)
    except Refused as found:
        assert str(found).startswith("line ")
        assert str(found).isprintable()
        return
    assert load(config.text) == config
    for partition in config.partitions:
        facts = [Configured(config.text, partition.settings, None)]
        facts += [QueueAdded(path, queue, False) for path, queue in partition.queues.items()]
        assert avro.decode_facts(avro.encode_facts(facts)) == facts


def test_largest_numbers_can_be_journalled():
    most = limits.AMOUNT_MAX
    keys = f"maxapplications: {most}, resources: {{max: {{gpu: {most}}}}}, properties: {{preemption.grace: 2562047h}}"
    limit = f"limits: [{{users: [ines], maxapplications: {most}}}]"
    facts = [
        QueueAdded(
            "a", partition_with(f"{{name: a, {keys}, {limit}, childtemplate: {{{keys}}}}}").queues["root.a"], False
        )
    ]
    assert avro.decode_facts(avro.encode_facts(facts)) == facts
