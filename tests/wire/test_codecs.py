import subprocess
import sys

import pytest
from msgspec.structs import replace

from evenhand.model.commands import Ask, Sender, UpdateNode
from evenhand.model.errors import Refused
from evenhand.model.messages import Reply
from evenhand.model.quantities import Resource
from evenhand.wire import avro, json, read_command
from evenhand.wire.memo import ENTRIES_MAX, Memo
from tests.wire.samples import COMMANDS, FACTS, MESSAGES, samples

ASK = Ask("app", "key", Resource.parse({"vcore": "500m", "memory": "1Ki"}))
REPLY = Reply("default", 1, 5, "c", True, "")


@pytest.mark.parametrize("kind", COMMANDS)
def test_commands_come_back_the_same(kind):
    for command in samples(kind):
        assert read_command(avro.encode(command)) == command
        assert read_command(json.encode(command)) == command
        assert json.parse_command(json.parse_object(json.encode(command))) == command
        assert json.checked(command) == command


@pytest.mark.parametrize("kind", MESSAGES)
def test_messages_come_back_the_same(kind):
    for message in samples(kind):
        assert avro.decode_message(avro.encode(message), avro.headers_of(message)) == message
        assert json.decode_message(json.encode(message)) == message


def test_facts_come_back_the_same():
    facts = [fact for kind in FACTS for fact in samples(kind, 10)]
    assert avro.decode_facts(avro.encode_facts(facts)) == facts
    assert avro.decode_facts(avro.encode_facts([])) == []


def test_sequences_survive_each_change_of_length():
    for sequence in (*range(1, 600), *range(8_100, 8_300), 2**63 - 2, 2**63 - 1):
        assert avro.decode_message(avro.encode(replace(REPLY, sequence=sequence))).sequence == sequence


def test_an_empty_map_is_not_an_absent_one():
    cleared = UpdateNode("node", attributes={}, occupied=Resource.of({}))
    assert read_command(avro.encode(cleared)) == cleared != UpdateNode("node")


def test_decoded_commands_share_no_dictionary():
    data = avro.encode(replace(ASK, tags={"a": "b"}))
    read_command(data).tags.clear()
    assert read_command(data).tags == {"a": "b"}


def test_json_has_the_units_of_people():
    assert json.encode_lines([ASK]) == (
        b'{"kind":"Ask","applicationID":"app","allocationKey":"key","resource":{"memory":1024,"vcore":0.5}}\n'
    )


def test_a_newer_schema_is_told_from_damage():
    data = avro.encode(REPLY)
    with pytest.raises(avro.UnknownSchema, match="0102030405060708"):
        avro.decode_message(data[:2] + bytes(range(1, 9)) + data[10:])
    with pytest.raises(Refused, match="Reply is truncated") as damaged:
        avro.decode_message(data[:-3])
    assert not isinstance(damaged.value, avro.UnknownSchema)


def test_a_command_made_in_python_can_be_checked():
    assert json.checked(Ask("app", "key", {"vcore": 0.5, "memory": "1Ki"})) == ASK
    with pytest.raises(Refused, match="priority must be a whole number"):
        json.checked(replace(ASK, priority=1.5))
    with pytest.raises(Refused, match=r"sender\.user is empty"):
        json.checked(replace(ASK, sender=Sender("", "node")))


def test_a_memo_keeps_only_so_many_short_entries():
    memo = Memo(str.encode)
    assert memo["x" * 1000] == b"x" * 1000
    assert not memo
    for number in range(ENTRIES_MAX + 10):
        assert memo[str(number)] == b"%d" % number
    assert len(memo) == 10


def test_command_files_need_no_avro_library():
    code = "import sys, evenhand.wire.script; print('fastavro' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
