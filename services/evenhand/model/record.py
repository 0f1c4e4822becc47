"""The base of commands, messages, facts and settings, and the constrained types of their fields.

The constraints are checked when `wire` decodes a record, not when Python code constructs one.
"""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from evenhand.model import limits

_NO_NUL = r"^[^\x00]*\Z"  # PostgreSQL cannot store NUL.

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH_MAX, pattern=_NO_NUL)]
Text = Annotated[str, Meta(max_length=limits.TEXT_LENGTH_MAX, pattern=_NO_NUL)]
Names = Annotated[tuple[Name, ...], Meta(max_length=limits.TAGS_MAX)]
Tags = Annotated[dict[Name, Text], Meta(max_length=limits.TAGS_MAX)]
Selector = Annotated[
    dict[Name, Annotated[tuple[Text, ...], Meta(max_length=limits.SELECTOR_VALUES_MAX)]],
    Meta(max_length=limits.TAGS_MAX),
]
Devices = Annotated[
    dict[Name, Annotated[int, Meta(ge=1, le=limits.DEVICES_MAX)]], Meta(max_length=limits.DEVICE_TYPES_MAX)
]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=0, le=limits.DURATION_SECONDS_MAX)]

Headers: TypeAlias = tuple[tuple[str, bytes], ...]  # Those of a record in the log. Their names are ASCII.


def wire_name(field: str) -> str:
    """`application_id` is `applicationID` in JSON and Avro."""
    first, *rest = field.split("_")
    return first + "".join("ID" if word == "id" else word.capitalize() for word in rest)


class Record(msgspec.Struct, frozen=True, gc=False, rename=wire_name):
    """Records never form cycles, so the garbage collector need not track them."""
