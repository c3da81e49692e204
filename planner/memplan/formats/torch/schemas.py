"""Archives of older versions of torch, brought to the layout that the reader expects."""

from typing import Any

from memplan.formats import json_values as check

KNOWN_SCHEMA = 8
_LAST_WITH_WHOLE_UNIONS = 2  # up to this version, a union is saved with a null for each member that is not set


def schema_of(model: Any) -> int:
    """The major version. A program in memory states none."""
    version = model.get("schema_version", KNOWN_SCHEMA)
    return check.count(version["major"] if isinstance(version, dict) else version)


def in_current_schema(model: Any) -> Any:
    schema = schema_of(model)
    if schema <= _LAST_WITH_WHOLE_UNIONS:
        model = _with_plain_unions(model)
    if schema < KNOWN_SCHEMA:
        # These may state a least value of 2 for a size that depends on data, although it can be 0.
        constraints = model.get("range_constraints", {})
        relaxed = {name: {**ends, "min_val": 0} for name, ends in constraints.items() if ends.get("min_val") == 2}
        model = {**model, "range_constraints": constraints | relaxed}
    return model


def _with_plain_unions(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_plain_unions(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _with_plain_unions(item) for key, item in value.items() if item is not None}
    if isinstance(members.get("storage_offset"), int):
        members["storage_offset"] = {"as_int": members["storage_offset"]}
    if isinstance(members.get("as_tensor"), str):
        members["as_tensor"] = {"name": members["as_tensor"]}
    return members or ({"as_none": True} if "as_none" in value else {})
