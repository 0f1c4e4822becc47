"""Whole files: the model-written samples, and the forms in which people keep theirs."""

import json
import textwrap
from pathlib import Path

import pytest

from evenhand.config import load, load_file, partition_of
from evenhand.model.errors import Refused
from tests.config.builders import refusal

FILES = Path(__file__).parent / "files"
CAUSES = dict(line.split("\t") for line in (FILES / "causes.tsv").read_text().splitlines())

BARE = """\
partitions:
  - name: default
    queues:
      - name: a
        maxapplications: 3
"""
MISSPELT = BARE.replace("maxapplications", "maxaplications")


def block(key, text, indent):
    return textwrap.indent(f"{key}: |\n{textwrap.indent(text, '  ')}", " " * indent)


def config_map(text, name="yunikorn-configs"):
    return f"kind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  log.level: INFO\n{block('queues.yaml', text, 2)}"


WRAPPERS = {
    "config map": config_map,
    "data alone": lambda text: block("queues.yaml", text, 0),
    "helm values": lambda text: f"image: a\nimage: b\nyunikornDefaults:\n{block('queues.yaml', text, 2)}",
    "renamed key": lambda text: (
        f"yunikornDefaults:\n  service.policyGroup: lab\n  queues.yaml: unused\n{block('lab.yaml', text, 2)}"
    ),
    "older helm values": lambda text: f"replicas: 1\n{block('configuration', text, 0)}",
    "among documents": lambda text: f"---\n---\nkind: Namespace\n---\n{config_map(text)}---\nkind: Service\n",
    "in a list": lambda text: f"kind: List\nitems:\n-\n{textwrap.indent(config_map(text), '  ')}",
    "over the defaults": lambda text: f"{config_map('partitions: []', 'yunikorn-defaults')}\n---\n{config_map(text)}",
}


@pytest.mark.parametrize("path", sorted((FILES / "valid").iterdir()), ids=lambda path: path.stem)
def test_valid_sample_loads(path):
    config = load_file(path)
    assert not partition_of(config, "default").queues["root"].leaf
    assert len(config.warnings) == (4 if path.stem == "unknown-and-bad-properties" else 0)


@pytest.mark.parametrize("path", sorted((FILES / "invalid").iterdir()), ids=lambda path: path.stem)
def test_invalid_sample_is_refused_with_its_cause(path):
    assert str(refusal(path.read_text())) == CAUSES[path.stem]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_file_is_taken_out(wrap):
    assert load(wrap(BARE)) == load(BARE)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_mistake_has_the_line_of_the_outer_file(wrap, line_end):
    text = wrap(MISSPELT)
    line = text.count("\n", 0, text.index("maxaplications")) + 1
    assert str(refusal(text.replace("\n", line_end))) == (
        f"line {line}, queue root.a: unknown key 'maxaplications'; did you mean 'maxapplications'?"
    )


def test_warning_and_syntax_error_have_the_line_of_the_outer_file():
    assert load(config_map(BARE + "        resources: {max: {gpu: 0}}")).warnings[0].startswith("line 11, queue root.a")
    broken = str(refusal(config_map(BARE + "       parent: true")))
    assert broken.startswith("line 11: not valid YAML")
    assert broken.endswith("begins on line 9)")


def test_mistake_in_a_quoted_text_has_both_lines():
    text = json.dumps({"kind": "ConfigMap", "data": {"queues.yaml": MISSPELT}}, indent=2)
    assert str(refusal(text)).startswith("line 4 (line 5 of the text there), queue root.a: unknown key")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("# nothing\n---\n", "is empty"),
        ("partitions: []", "has no partitions"),
        ("partition: []", "did you mean 'partitions'?"),
        ("- name: root", "must be a mapping, not a list"),
        ("kind: ConfigMap\ndata: {}", "has no key 'queues.yaml'"),
        ("data: {queues.yaml: {partitions: []}}", "write 'queues.yaml: |'"),
        ("data: {queues.yaml: a, queues.yaml: b}", "'queues.yaml' is repeated"),
        ("binaryData: {queues.yaml.gz: H4sI}", "is compressed"),
        (
            f"{config_map(BARE)}---\n{config_map(MISSPELT)}",
            "line 16: a second queues.yaml, different from that on line 5",
        ),
        ("kind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}", "render it first"),
        ("partitions:\n\t- name: a", "line 2: not valid YAML: indent with spaces"),
        ("partitions:\n  - name: \x07", "line 2: not valid YAML: control characters"),
        ("partitions:\n  - name:\xa0a\n    queues: []", "line 2: not valid YAML: there is a no-break space"),
        ("```yaml\npartitions: []\n```", "line 1: not valid YAML: remove the Markdown fence"),
        ("partitions: *nowhere", "the alias 'nowhere' has no finished anchor"),
        ("partitions: [{<<: 3}]", "<< takes a mapping"),
    ],
)
def test_file_without_a_readable_configuration_says_why(text, cause):
    assert cause in str(refusal(text))


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + BARE, BARE.replace("\n", "\r\n"), f"---\n{BARE}...\n", f"{BARE}---\n[not: even YAML", BARE.rstrip()],
    ids=["bom", "crlf", "markers", "second document", "no last line break"],
)
def test_harmless_variation_changes_nothing(text):
    assert load(text).partitions == load(BARE).partitions


def test_own_keys_win_over_merged_ones_and_earlier_sources_over_later():
    queues = (
        load("""
partitions:
  - queues:
      - &small {name: a, maxapplications: 1, submitacl: ines}
      - &large {name: b, maxapplications: 9, adminacl: omar}
      - {name: c, <<: [*small, *large]}
      - {<<: *large, name: d, maxapplications: }
""")
        .partitions[0]
        .queues
    )
    merged = queues["root.c"]
    assert (merged.max_applications, merged.submit_acl.users, merged.admin_acl.users) == (1, ("ines",), ("omar",))
    assert queues["root.d"].max_applications == 0


def test_partition_is_found_in_any_case_and_a_missing_one_is_refused():
    config = load("partitions: [{name: West, queues: []}, {queues: [{name: a}]}]")
    assert list(partition_of(config, "WEST").queues) == ["root"]
    assert list(partition_of(config, "default").queues) == ["root", "root.a"]
    with pytest.raises(Refused, match="no partition 'east', only 'west', 'default'"):
        partition_of(config, "east")


def test_mistake_names_the_partition_when_there_are_several():
    text = "partitions: [{queues: []}, {name: west, queues: [{name: a, parent: 3}]}]"
    assert "queue root.a of partition 'west': parent must be true or false, not '3'" in str(refusal(text))
