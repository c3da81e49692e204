"""memplan's plan file: a graph file plus the answer."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, asdict, fields, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from memplan.formats import json_values as check
from memplan.formats.memplan_json.entries import Entries, as_entries
from memplan.formats.memplan_json.graphs import FORMAT_VERSION, TASK_KEYS, read_graph, register_keys
from memplan.formats.memplan_json.lines import Table, encode, list_text
from memplan.model.columns import Columns, evolve
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.model.options import options_for
from memplan.model.plans import (
    CTRL_REASONS,
    NOT_SHARED,
    STATUSES,
    Assessment,
    CtrlRegister,
    LadderStep,
    Memory,
    PlacementColumns,
    Plan,
    Summary,
    ctrl_columns,
    placement_columns,
)
from memplan.model.registry import all_options
from memplan.util.bulk import ints
from memplan.util.errors import InputError, located, quoted
from memplan.util.units import MAX_BYTES, round_up

_PLACEMENT_KEYS: dict[str, check.Check] = {
    "offset": check.integer,
    "mem_shared_id": check.integer,
    "overwrites": check.identifier,
}
TABLES = {"registers": register_keys(tuple(_PLACEMENT_KEYS)), "tasks": TASK_KEYS}  # the keys of their entries
_CTRL_KEYS: dict[str, check.Check] = {
    "from": check.identifier,
    "to": check.identifier,
    "lag": check.integer,
    "reason": partial(check.choice, CTRL_REASONS),
}
_ALWAYS_WRITTEN = {"execution", "alignment", "inputs", "outputs", "chain_id"}
_NOT_IN_HEADER = ("registers", "tasks", "dims", "origin", "_stated_by_user")
_OPTION_KEYS: dict[str, check.Check] = {
    **{name: check.option_check(option) for name, option in all_options().items() if option.is_recorded},
    "capacity": partial(check.dict_of, check.count),
    "dims": partial(check.dict_of, check.count),
}
_RUNTIME_KEYS: dict[str, check.Check] = {
    "placed_by": check.text,
    "extra_bytes": partial(check.dict_of, check.integer),
}
_TARGET_KEYS: dict[str, check.Check] = {
    **dict.fromkeys(
        ("original_total_bytes", "head_bytes", "tail_bytes", "original_head_bytes", "original_tail_bytes"), check.count
    ),
    "resident_bytes": check.count,
    "cannot_run": check.text,
    "not_counted": partial(check.tuple_of, check.text),
}
_SUMMARY_KEYS: dict[str, check.Check] = {
    "arena_bytes": check.count,
    "shared_bytes": check.count,
    "lower_bound_bytes": check.count,
    "unshared_bytes": check.count,
    "external_bytes": check.count,
    "optimal": check.flag,
    "cut_short": check.flag,
    "ctrl_registers": check.count,
    "extra_cost": check.number,
    "status": partial(check.choice, STATUSES),
    "proof": check.identifiers,
}


def _memory(value: Any) -> Memory:
    entry = check.record(value, {"bytes": check.count, "alignment": check.positive}, ("bytes",))
    return Memory(entry["bytes"], entry.get("alignment", 1))


def _ctrl_register(value: Any) -> CtrlRegister:
    entry = check.record(value, _CTRL_KEYS, ("from", "to"))
    return CtrlRegister(entry["from"], entry["to"], entry.get("lag", 0), entry.get("reason", "memory"))


def _ladder_entry(step: LadderStep) -> dict[str, Any]:
    return {key: value for key, value in step._asdict().items() if value is not None}


def _ladder_step(value: Any) -> LadderStep:
    keys: dict[str, check.Check] = {
        "step": check.text,
        "arena_bytes": check.count,
        "fits": check.flag,
        "price": check.text,
        "allowed": check.flag,
        "memory": check.text,
        "memory_bytes": check.count,
    }
    return LadderStep(**check.record(value, keys, ("step", "arena_bytes", "fits")))


_PLAN_KEYS: dict[str, check.Check] = {
    "made_by": partial(check.dict_of, check.text),
    "options": partial(check.record, checks=_OPTION_KEYS),
    "passes": partial(check.tuple_of, check.free_form),
    "ladder": partial(check.tuple_of, _ladder_step),
    "runtime": partial(check.record, checks=_RUNTIME_KEYS | _TARGET_KEYS),
    "memories": partial(check.dict_of, _memory),
    "ctrl_registers": partial(check.tuple_of, _ctrl_register),
    "summary": partial(check.record, checks=_SUMMARY_KEYS),
}


def is_plan(document: Any) -> bool:
    return "memories" in check.mapping(document)


def has_stray_answers(document: Mapping[str, Any]) -> bool:
    """Whether registers that were read with the keys of `TABLES` have offsets, though the file is no plan."""
    entries = document.get("registers")
    return isinstance(entries, Entries) and not (is_plan(document) or entries.lists.keys().isdisjoint(_PLACEMENT_KEYS))


def read_planned_graph(document: Any, dims: Mapping[str, int]) -> Graph:
    """The graph in a plan file, without the answer."""
    question = {key: value for key, value in document.items() if key not in _PLAN_KEYS}
    graph = read_graph(question, dims, tuple(_PLACEMENT_KEYS))
    with located("options"):
        options = check.record(document.get("options") or {}, _OPTION_KEYS)
    return evolve(graph, dims=options.get("dims", {}))


def read_plan(document: Any, graph: Graph) -> Plan:
    answer = check.record({key: document.get(key) for key in _PLAN_KEYS}, _PLAN_KEYS, ("memories",))
    given = answer.pop("options", {})
    options = options_for(given, graph.mode, given.get("capacity", ()))
    arena = sum(memory.bytes for memory in answer["memories"].values())
    unstated = {"arena_bytes": arena, "shared_bytes": arena, "lower_bound_bytes": 0, "unshared_bytes": arena}
    summary = Summary(**unstated | answer.pop("summary", {}))
    runtime = Assessment(target=options.target, **answer.pop("runtime", {}))
    runtime = replace(runtime, total_bytes=arena + sum(runtime.extra_bytes.values()))
    placements = _placements(graph, as_entries("registers", document["registers"], TABLES["registers"]))
    plan = Plan(graph=graph, placements={}, summary=summary, options=options, runtime=runtime, **answer)
    return evolve(plan, placements=placements)


def _placements(graph: Graph, entries: Entries) -> PlacementColumns:
    registers = register_columns(graph)
    ids, (offsets, blocks, sources) = registers["id"], (_answers(entries, key) for key in _PLACEMENT_KEYS)
    for name, offset, size, copies in zip(ids, offsets, registers["bytes"], registers["register_num"], strict=True):
        if offset is not None and offset + round_up(size, graph.alignment) * copies > MAX_BYTES:
            raise InputError(f"register {quoted(name)} ends past the limit of 2^62 bytes")
    return PlacementColumns(
        ids,
        np.array([offset is not None for offset in offsets], dtype=np.bool_),
        ints([offset or 0 for offset in offsets]),
        ints([NOT_SHARED if block is None else block for block in blocks]),
        {row: source for row, source in enumerate(sources) if source is not None and offsets[row] is not None},
    )


def _answers(entries: Entries, key: str) -> list[Any]:
    rule, values = _PLACEMENT_KEYS[key], []
    for name, value in zip(entries["id"], entries[key], strict=True):
        try:
            values.append(None if value is None else rule(value))
        except InputError as error:
            raise InputError(f"register {quoted(name)}: {key}: {error}") from None
    return values


def summary_entry(summary: Summary) -> dict[str, Any]:
    return {key: value for key, value in asdict(summary).items() if value != ()}


def write_plan(plan: Plan) -> bytes:
    """One register, task or ctrl register to a line, so that a plan can be searched and compared as text."""
    options = plan.options.as_given() | {"dims": dict(sorted(plan.graph.dims.items()))}
    keys = _RUNTIME_KEYS | (_TARGET_KEYS if plan.runtime.target else {})
    runtime = {key: value for key in keys if (value := getattr(plan.runtime, key)) != getattr(Assessment(), key)}
    answer = {
        "made_by": dict(plan.made_by),
        "options": options,
        "passes": plan.passes,
        **({"ladder": list(map(_ladder_entry, plan.ladder))} if plan.ladder else {}),
        **({"runtime": runtime} if runtime else {}),
        "summary": summary_entry(plan.summary),
        "memories": {name: memory._asdict() for name, memory in plan.memories.items()},
    }
    ctrl = ctrl_columns(plan)
    waits = {key: (ctrl[field], MISSING) for key, field in zip(_CTRL_KEYS, CtrlRegister._fields, strict=True)}
    return _document(plan.graph, answer, ctrl_registers=waits, registers=_placed_table(plan))


def write_graph(graph: Graph) -> bytes:
    """A graph file, laid out as a plan is."""
    return _document(graph, {}, registers=_table(register_columns(graph)))


def _document(graph: Graph, answer: Mapping[str, Any], **tables: Table) -> bytes:
    own = ((f.name, getattr(graph, f.name), f.default) for f in fields(Graph) if f.name not in _NOT_IN_HEADER)
    header = {name: value for name, value, default in own if value != default or name in _ALWAYS_WRITTEN}
    members = (f'"{key}": {encode(value)}' for key, value in {"memplan": FORMAT_VERSION, **header, **answer}.items())
    texts: list[Iterable[str]] = [["{\n ", ",\n ".join(members)]]
    for key, table in (*tables.items(), ("tasks", _table(task_columns(graph)))):
        texts += [[f',\n "{key}": '], list_text(table)]
    # A lone surrogate in a name becomes the JSON escape that it was read from.
    (content := io.BytesIO()).writelines(text.encode(errors="backslashreplace") for text in chain(*texts, ["\n}\n"]))
    return content.getvalue()


def _table(columns: Columns[Any]) -> Table:
    """What is at its default is left out."""
    omitted = {key: MISSING if key in _ALWAYS_WRITTEN else default for key, default in columns.defaults.items()}
    return {key: (columns[key], value) for key, value in omitted.items() if value is MISSING or columns.states(key)}


def _placed_table(plan: Plan) -> Table:
    spots = placement_columns(plan)
    answers = {
        "mem_shared_id": np.where(spots.is_placed, spots.block, np.array(None)).tolist(),
        "offset": np.where(spots.is_placed, spots.offset, np.array(None)).tolist(),
        "overwrites": list(map(spots.overwrites.get, range(len(spots.ids)))),
    }
    return {**_table(register_columns(plan.graph)), **{key: (values, None) for key, values in answers.items()}}
