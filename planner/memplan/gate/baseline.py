"""The baseline file: the outline of a plan, laid out for a git diff.

A line holds one register or one task and no number that depends on the others, so an edit to a model touches only
its own lines. The offsets, which any edit may shuffle, are kept apart on the last two.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.files import decode_text, read_origin
from memplan.formats.memplan_json import plans as plan_json
from memplan.formats.registry import detect
from memplan.model.plans import Plan
from memplan.model.source import Bindings
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, display_name, located, quoted

FORMAT_KEY = "memplan_baseline"
FORMAT_VERSION = 1

_COLUMNS = {"offsets": "offset", "mem_shared_ids": "mem_shared_id"}
_MULTILINE_KEYS = ("memories", "summary")  # a line for each member
_OWN_KEYS: dict[str, check.Check] = {
    FORMAT_KEY: check.positive,
    "input_sha256": check.text,
    "shapes": partial(check.dict_of, partial(check.tuple_of, check.count)),
    "sizes": partial(check.dict_of, check.count),
    **dict.fromkeys(_COLUMNS, check.array),
}

_encode = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Baseline:
    plan: Plan
    bindings: Bindings | None = None  # a plan file does not record all of them
    input_sha256: str | None = None
    is_outline: bool = False  # and so cannot be verified


def is_baseline(data: bytes) -> bool:
    """By its start, so that one with a merge conflict further down can still be replaced."""
    return f'"{FORMAT_KEY}"'.encode() in data[:200].replace(b"\0", b"")


def load_baseline(path: str | os.PathLike[str]) -> Baseline:
    """A baseline file, or a plan file."""
    with located(display_name(path)):
        return parse_baseline(read_origin(path).data)


def parse_baseline(data: bytes) -> Baseline:
    with paused_gc():
        is_json = is_baseline(data) or detect(data).holds_whole_plan
        document = check.mapping(check.parse_json(decode_text(data))) if is_json else {}
        if FORMAT_KEY in document:
            return _read_outline(document)
        if not plan_json.is_plan(document):
            raise InputError("this is neither a baseline nor a plan file; `memplan diff` compares two models")
        return Baseline(_read_plan(document))


def _read_plan(document: Mapping[str, Any]) -> Plan:
    return plan_json.read_plan(document, plan_json.read_planned_graph(document, {}))


def _read_outline(document: Mapping[str, Any]) -> Baseline:
    check.refuse_later("baseline", document[FORMAT_KEY], FORMAT_VERSION)
    own = check.record({key: document.get(key) for key in _OWN_KEYS}, _OWN_KEYS, (FORMAT_KEY, *_COLUMNS))
    rest = {key: value for key, value in document.items() if key not in _OWN_KEYS}
    registers, tasks = _entries(rest, "registers"), _entries(rest, "tasks")
    for column, key in _COLUMNS.items():
        if len(own[column]) != len(registers) or None in own[column]:
            raise InputError(f"{column}: expected a number for each of the {len(registers):,} registers")
        for entry, value in zip(registers, own[column], strict=True):
            entry[key] = value
    for entry in registers:
        if "overwrites" in entry:
            entry["may_overwrite"] = [entry["overwrites"]]
    for rank, entry in enumerate(tasks):
        entry["order_in_graph"] = rank
    plan = _read_plan(rest | {"registers": registers, "tasks": tasks})
    bindings = Bindings(plan.graph.dims, own.get("shapes", {}), own.get("sizes", {}))
    return Baseline(plan, bindings, own.get("input_sha256"), is_outline=True)


def _entries(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    if key not in document:
        raise InputError(f"the key {quoted(key)} is missing")
    with located(key):
        return [dict(check.mapping(entry)) for entry in check.array(document[key])]


def write_baseline(outline: Plan, bindings: Bindings, input_sha256: str | None) -> bytes:
    document = json.loads(plan_json.write_plan(outline))
    del document["memplan"], document["ctrl_registers"]
    registers, tasks = document.pop("registers"), document.pop("tasks")
    columns = {column: [entry.pop(key) for entry in registers] for column, key in _COLUMNS.items()}
    for entry in registers:
        entry.pop("may_overwrite", None)
        entry.pop("alignment", None)
    for entry in tasks:
        del entry["order_in_graph"]
        if not entry["chain_id"]:
            del entry["chain_id"]
    header = {
        FORMAT_KEY: FORMAT_VERSION,
        "input_sha256": input_sha256,
        "shapes": dict(sorted(bindings.shapes.items())),
        "sizes": dict(sorted(bindings.sizes.items())),
        **document,
    }
    members = [_member_text(key, value) for key, value in header.items() if value]
    for key, entries in (("registers", registers), ("tasks", tasks)):
        members.append(f'"{key}": [' + ",".join(f"\n  {_encode(entry)}" for entry in entries) + "\n ]")
    members += [_member_text(key, values) for key, values in columns.items()]
    return ("{\n " + ",\n ".join(members) + "\n}\n").encode(errors="backslashreplace")


def _member_text(key: str, value: Any) -> str:
    if key not in _MULTILINE_KEYS:
        return f'"{key}": {_encode(value)}'
    return f'"{key}": {{' + ",".join(f"\n  {_encode(name)}: {_encode(item)}" for name, item in value.items()) + "\n }"
