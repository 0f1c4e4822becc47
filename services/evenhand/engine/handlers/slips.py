"""Warns the sender of a command that is valid, but probably not what was meant."""

from collections.abc import Sequence
from functools import lru_cache

from evenhand.config import advice
from evenhand.engine.state.packing import LANE_BITS, Lanes, Size
from evenhand.engine.transitions import Transitions
from evenhand.model.quantities import Resource
from evenhand.model.settings import PartitionConfig


@lru_cache(maxsize=256)
def _about_ask(lanes: Lanes, size: Size, capacity: int) -> Sequence[str]:
    """Every ask comes here, so the usual one is let through without unpacking the cluster's capacity."""
    types = size.types
    lacking = (capacity + types - (types >> LANE_BITS - 1)) & types != types  # Less than 1 of some type.
    if lacking or 0 < size.resource.stored.get("memory", 0) < advice.BYTES_LEAST:
        return advice.about_size(size.resource, lanes.resource(capacity))
    return ()


def warn_of_ask(transitions: Transitions, size: Size) -> None:
    for warning in _about_ask(transitions.state.lanes, size, transitions.state.capacity):
        transitions.warn(warning)


def warn_of_node(transitions: Transitions, capacity: Resource) -> None:
    for warning in advice.about_memory(capacity) + advice.about_packing(transitions.state.settings, capacity):
        transitions.warn(warning)


def warn_of_configuration(transitions: Transitions, partition: PartitionConfig) -> None:
    state = transitions.state
    for warning in advice.about_partition(partition, state.lanes.resource(state.capacity)):
        transitions.warn(warning)
