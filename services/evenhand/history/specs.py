"""Takes an `AskSpec` to an ask's row and back.

A field of the spec goes to the column of its name. One without a column goes to `other_fields`, unless it has its
default. So a new field reaches history, `whatif` and `export` with no edit here and no migration.
"""

from typing import Any, Final

import msgspec

from evenhand.history import rows
from evenhand.history.columns import from_plain, json_text
from evenhand.model.commands import ASK_SPEC_FIELDS, AskSpec, spec_of
from evenhand.model.errors import EvenhandError
from evenhand.model.quantities import NOTHING

_IN_COLUMNS: Final = [name for name in ASK_SPEC_FIELDS if name in rows.Ask.__struct_fields__]
_TYPES: Final = {field.name: field.type for field in msgspec.structs.fields(AskSpec) if field.name not in _IN_COLUMNS}
_DEFAULTS: Final = [item for item in spec_of(AskSpec("", "", NOTHING)).items() if item[0] in _TYPES]


def columns_of(spec: AskSpec) -> dict[str, Any]:
    """Arguments for `rows.Ask`."""
    values = spec_of(spec)
    others = {name: value for name, default in _DEFAULTS if (value := values.pop(name)) != default}
    values["other_fields"] = msgspec.json.decode(json_text(others)) if others else others
    return values


def spec_in(row: rows.Ask) -> AskSpec:
    """With the ask's latest `resource`."""
    return AskSpec(**{name: getattr(row, name) for name in _IN_COLUMNS}, **values_of(row.other_fields))


def values_of(other_fields: dict[str, Any]) -> dict[str, Any]:
    if unknown := other_fields.keys() - _TYPES.keys():
        raise EvenhandError(f"history has an ask with the field {min(unknown)}, of a newer version; upgrade Evenhand")
    return {name: from_plain(value, _TYPES[name]) for name, value in other_fields.items()}
