"""Checks that several commands share."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from evenhand.engine.state.entities import App
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.transitions import Transitions
from evenhand.model import limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.present.times import spoken_duration

T = TypeVar("T")


def known(things: Mapping[str, T], name: str, noun: str) -> T:
    found = things.get(name)
    if found is None:
        raise Refused(f"there is no {noun} {name!r}", "unknown")
    return found


def known_app(state: State, name: str) -> App:
    """A producer that paused between two asks does not expect its application to have gone."""
    if app := state.apps.get(name):
        return app
    if name in state.completed:
        ago = spoken_duration(state.now - state.ended[state.completed[name]][1])
        raise Refused(
            f"there is no application {name!r}: it completed {ago} ago, as it had been idle for its completingTimeout; "
            "submit it again, or with a longer completingTimeout",
            "unknown",
        )
    return known(state.apps, name, "application")


def check_count(count: int, most: int, noun: str) -> None:
    if count > most:
        raise Refused(f"the partition would have more than {most:,} {noun}, which is the limit", "limit")


def admit_types(transitions: Transitions, resources: Iterable[Resource]) -> None:
    """Makes sure that there are lanes for the types, by giving up those that nothing uses any more."""
    lanes = transitions.state.lanes
    names = {name for resource in resources for name in resource.stored}
    if len(names | lanes.shifts.keys()) > limits.RESOURCE_TYPES_MAX:
        in_use = transitions.state.types_in_use()
        check_count(len(names | in_use), limits.RESOURCE_TYPES_MAX, "resource types in use")
        transitions.drop_index()
        lanes.keep_only(in_use)


def sized(transitions: Transitions, resource: Resource) -> Size:
    """Without its zeros."""
    size = transitions.state.lanes.known(resource)
    if size is None or size.has_zeros:
        resource = resource.positive()
        admit_types(transitions, [resource])
        size = transitions.state.lanes.size(resource)
    return size


def check_sum(transitions: Transitions, total: int, what: str) -> None:
    if total & transitions.state.lanes.past_64_bits:
        names = [
            name for name, amount in transitions.state.lanes.resource(total).items_stored if amount > limits.AMOUNT_MAX
        ]
        raise Refused(f"the {names[0]} of {what} would add up to more than 64 bits can hold", "limit")
