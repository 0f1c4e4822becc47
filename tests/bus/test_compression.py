"""Whoever writes a command chooses its codec, so every Python that Evenhand runs on must read all four."""

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from evenhand.bus.kafka.records import committed


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=["gzip", "snappy", "lz4", "zstd"])
def test_a_compressed_batch_is_read(codec):
    value = b"command" * 100
    batch = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 20)
    batch.append(0, None, None, value, [])
    data = bytes(batch.build())
    assert len(data) < len(value)
    [record], position = committed("commands.nodes", data, (), 0)
    assert (record.value, position) == (value, 1)
