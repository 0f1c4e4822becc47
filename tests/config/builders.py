"""Short ways to write a configuration in a test."""

import pytest

from evenhand.config import load
from evenhand.model.errors import Refused


def file_of(queues, partition=""):
    """A file with these queues beneath root, and these other keys in its partition, both in flow style."""
    return f"partitions: [{{queues: [{{name: root, queues: [{queues}]}}], {partition}}}]"


def partition_with(queues, partition=""):
    return load(file_of(queues, partition)).partitions[0]


def queue_with(keys):
    return partition_with(f"{{name: a, {keys}}}").queues["root.a"]


def refusal(text):
    with pytest.raises(Refused) as caught:
        load(text)
    return caught.value
