"""memplan's plan file: a graph file plus the answer."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.memplan_json.graphs import FORMAT_VERSION, graph_header, read_graph, register_entry, task_entry
from memplan.model.graph import Graph, Register
from memplan.model.options import options_for
from memplan.model.plans import (
    CTRL_REASONS,
    STATUSES,
    Assessment,
    CtrlRegister,
    LadderStep,
    Memory,
    Placement,
    Plan,
    Summary,
)
from memplan.model.registry import all_options
from memplan.util.errors import InputError, located, quoted
from memplan.util.units import MAX_BYTES, round_up

_PLACEMENT_KEYS: dict[str, check.Check] = {
    "offset": check.integer,
    "mem_shared_id": check.integer,
    "overwrites": check.identifier,
}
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
    keys: dict[str, check.Check] = {
        "from": check.identifier,
        "to": check.identifier,
        "lag": check.integer,
        "reason": partial(check.choice, CTRL_REASONS),
    }
    entry = check.record(value, keys, ("from", "to"))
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


def read_planned_graph(document: Any, dims: Mapping[str, int]) -> Graph:
    """The graph in a plan file, without the answer."""
    question = {key: value for key, value in document.items() if key not in _PLAN_KEYS}
    graph = read_graph(question, dims, tuple(_PLACEMENT_KEYS))
    with located("options"):
        options = check.record(document.get("options") or {}, _OPTION_KEYS)
    return replace(graph, dims=options.get("dims", {}))


def read_plan(document: Any, graph: Graph) -> Plan:
    answer = check.record({key: document.get(key) for key in _PLAN_KEYS}, _PLAN_KEYS, ("memories",))
    given = answer.pop("options", {})
    options = options_for(given, graph.mode, given.get("capacity", ()))
    arena = sum(memory.bytes for memory in answer["memories"].values())
    unstated = {"arena_bytes": arena, "shared_bytes": arena, "lower_bound_bytes": 0, "unshared_bytes": arena}
    summary = Summary(**unstated | answer.pop("summary", {}))
    runtime = Assessment(target=options.target, **answer.pop("runtime", {}))
    runtime = replace(runtime, total_bytes=arena + sum(runtime.extra_bytes.values()))
    placements = {}
    for register, entry in zip(graph.registers, document["registers"], strict=True):
        if placement := _placement(register, entry):
            if placement.offset + round_up(register.bytes, graph.alignment) * register.register_num > MAX_BYTES:
                raise InputError(f"register {quoted(register.id)} ends past the limit of 2^62 bytes")
            placements[register.id] = placement
    return Plan(graph=graph, placements=placements, summary=summary, options=options, runtime=runtime, **answer)


def _placement(register: Register, entry: Mapping[str, Any]) -> Placement | None:
    try:
        found = check.record({key: entry.get(key) for key in _PLACEMENT_KEYS}, _PLACEMENT_KEYS)
    except InputError as error:
        raise InputError(f"register {quoted(register.id)}: {error}") from None
    return Placement(**found) if "offset" in found else None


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
    ctrl = ({"from": c.source, "to": c.target, "lag": c.lag, "reason": c.reason} for c in plan.ctrl_registers)
    registers = (_placed_entry(register, plan) for register in plan.graph.registers)
    return _document(plan.graph, answer, ctrl_registers=ctrl, registers=registers)


def write_graph(graph: Graph) -> bytes:
    """A graph file, laid out as a plan is."""
    return _document(graph, {}, registers=map(register_entry, graph.registers))


def _document(graph: Graph, answer: Mapping[str, Any], **lists: Iterable[Mapping[str, Any]]) -> bytes:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    header = {"memplan": FORMAT_VERSION, **graph_header(graph), **answer}
    members = [f'"{key}": {encode(value)}' for key, value in header.items()]
    for key, entries in (*lists.items(), ("tasks", map(task_entry, graph.tasks))):
        members.append(f'"{key}": [' + ",".join(f"\n  {encode(entry)}" for entry in entries) + "]")
    # A lone surrogate in a name becomes the JSON escape that it was read from.
    return ("{\n " + ",\n ".join(members) + "\n}\n").encode(errors="backslashreplace")


def _placed_entry(register: Register, plan: Plan) -> dict[str, Any]:
    entry = register_entry(register)
    if placement := plan.placements.get(register.id):
        entry["mem_shared_id"] = placement.mem_shared_id
        entry["offset"] = placement.offset
        if placement.overwrites is not None:
            entry["overwrites"] = placement.overwrites
    return entry
