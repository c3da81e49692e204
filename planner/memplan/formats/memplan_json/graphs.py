"""memplan's graph file."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, replace
from functools import partial
from operator import attrgetter
from typing import Any

from memplan.formats import json_values as check
from memplan.model.dtypes import canonical_dtype, tensor_bytes
from memplan.model.graph import REGISTER_TYPES, Copy, Gap, Graph, Overlap, Register, Task, new_register, new_task
from memplan.model.registry import EXECUTIONS, MODES
from memplan.model.validation import validate_graph
from memplan.util.errors import InputError, listed, quoted

FORMAT_VERSION = 1


def _extent(value: Any) -> int | str:
    if type(value) is int and value == -1:
        raise InputError("-1 is negative; give an unknown dimension a name, and bind it with --dim")
    return value if isinstance(value, str) else check.count(value)


def _dtype(value: Any) -> str:
    return canonical_dtype(check.text(value))


def _attrs(value: Any) -> Any:
    return check.free_form(check.mapping(value))


def _overlap(value: Any) -> Overlap:
    keys = {"register": check.identifier, "min_distance": check.count}
    return Overlap(**check.record(value, keys, required=keys))


def _copy(value: Any) -> Copy:
    return Copy(**check.record(value, {"register": check.identifier, "offset": check.integer}, ("register",)))


def _gaps(value: Any) -> tuple[Gap, ...]:
    keys = {"lower": check.integer, "upper": check.integer, "begin": check.count, "end": check.count}
    return tuple(sorted(Gap(**check.record(gap, keys, ("lower", "upper"))) for gap in check.array(value)))


_REGISTER_KEYS: dict[str, check.Check] = {
    "id": check.identifier,
    "name": check.text,
    "bytes": check.count,
    "shape": partial(check.tuple_of, _extent),
    "dtype": _dtype,
    "strides": partial(check.tuple_of, check.count),
    "type": partial(check.choice, REGISTER_TYPES),
    "stop_gradient": check.flag,
    "memory": check.text,
    "external": check.flag,
    "persistable": check.flag,
    "enable_mem_sharing": check.flag,
    "register_num": check.positive,
    "min_register_num": check.positive,
    "max_register_num": check.positive,
    "view_of": check.identifier,
    "view_offset": check.count,
    "may_overwrite": check.identifiers,
    "may_overlap": partial(check.tuple_of, _overlap),
    "copy_of": partial(check.tuple_of, _copy),
    "alignment": check.positive,
    "pinned_offset": check.count,
    "hint": check.count,
    "gaps": _gaps,
    "guard": check.flag,
    "ordering": check.flag,
    "attrs": _attrs,
}
_TASK_KEYS: dict[str, check.Check] = {
    "id": check.identifier,
    "op": check.text,
    "reads": check.identifiers,
    "writes": check.identifiers,
    "updates": check.identifiers,
    "statistics": check.identifiers,
    "after": check.identifiers,
    "chain_id": check.integer,
    "order_in_graph": check.integer,
    "runs": check.positive,
    "effects": check.flag,
    "layer": check.text,
    "kind": check.text,
    "cost": check.number,
    "role": check.text,
    "stage": check.count,
    "clone_of": check.identifier,
    "members": check.identifiers,
    "attrs": _attrs,
}
_GRAPH_KEYS: dict[str, check.Check] = {
    "memplan": check.positive,
    "name": check.text,
    "execution": partial(check.choice, EXECUTIONS),
    "mode": partial(check.choice, MODES),
    "alignment": check.positive,
    "inputs": check.identifiers,
    "outputs": check.identifiers,
    "exclusive_chains": partial(check.tuple_of, partial(check.tuple_of, check.integer)),
    "notes": partial(check.tuple_of, check.text),
    "attrs": _attrs,
    "registers": check.array,
    "tasks": check.array,
}
_OWN_BYTES_KEYS = ("hint", "min_register_num", "max_register_num")
_PLACING_KEYS = ("pinned_offset", *_OWN_BYTES_KEYS)
_ALWAYS_WRITTEN = {"execution", "alignment", "inputs", "outputs", "chain_id"}


def read_graph(document: Any, dims: Mapping[str, int], answer_keys: tuple[str, ...] = ()) -> Graph:
    """`answer_keys` are those that a plan adds to a register, and are left to the caller."""
    check.refuse_later("file", check.mapping(document).get("memplan"), FORMAT_VERSION)
    if len(document) > 1 and _GRAPH_KEYS.keys().isdisjoint(document.keys() - {"name"}):
        raise InputError(f"this JSON is no graph: it has {listed(document, 3)}, but no 'registers' and 'tasks'")
    top = check.record(document, _GRAPH_KEYS, required=("registers", "tasks"))
    top.pop("memplan", None)
    keys = _REGISTER_KEYS | dict.fromkeys(answer_keys, lambda value: None)
    entries = list(_entries("registers", top.pop("registers"), keys))
    _check_dims(entries, dims)
    registers = tuple(_register(entry, dims, answer_keys) for entry in entries)
    tasks, ranked = _tasks(list(_entries("tasks", top.pop("tasks"), _TASK_KEYS)))
    graph = Graph(**top, registers=registers, tasks=tasks, dims=dict(dims), _stated_by_user=True)
    return validate_graph(graph, ranked=ranked)


def with_notes_on_unused_keys(graph: Graph) -> Graph:
    """Names the keys that say where to place a register which is not placed, or which has no bytes of its own."""
    notes = []
    for reason, keys, registers in (
        ("an external register is not placed", _PLACING_KEYS, [r for r in graph.registers if r.external]),
        ("a view lies where its base does", _OWN_BYTES_KEYS, [r for r in graph.registers if r.view_of is not None]),
    ):
        for key in keys:
            if named := [register.id for register in registers if getattr(register, key) is not None]:
                notes.append(f"{key} has no effect on {listed(named)}, because {reason}.")
    copies = {register.id: register.register_num for register in graph.registers}
    if named := [r.id for r in graph.registers if r.view_of is not None and r.register_num > copies[r.view_of]]:
        notes.append(f"register_num adds no copies to {listed(named)}, because a view has those of its base.")
    new = [note for note in notes if note not in graph.notes]
    return replace(graph, notes=(*graph.notes, *new)) if new else graph


def dims_from_shapes(document: Any, dims: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """`dims`, and what the given shapes of registers make of their named dimensions."""
    bound = dict(dims)
    if not shapes:
        return bound
    entries = map(check.mapping, check.array(check.mapping(document).get("registers", [])))
    declared = {str(entry.get("id")): entry.get("shape") for entry in entries}
    for name, shape in shapes.items():
        if declared.get(name) is None:
            raise InputError(f"--shape: there is no register {quoted(name)} with a shape")
        extents = check.tuple_of(_extent, declared[name])
        pairs = zip(extents, shape, strict=False)
        wanted = tuple(bound.setdefault(own, given) if isinstance(own, str) else own for own, given in pairs)
        if len(extents) != len(shape) or wanted != shape:
            raise InputError(f"--shape: {quoted(name)} is {list(extents)}, which with {bound} cannot be {list(shape)}")
    return bound


def _entries(key: str, values: list[Any], keys: Mapping[str, check.Check]) -> Iterator[dict[str, Any]]:
    for index, value in enumerate(values):
        try:
            yield check.record(value, keys, ("id",))
        except InputError as error:
            name = f" ({quoted(value['id'])})" if isinstance(value, dict) and "id" in value else ""
            raise InputError(f"{key}[{index}]{name}: {error}") from None


def _check_dims(entries: list[dict[str, Any]], dims: Mapping[str, int]) -> None:
    first_use: dict[str, str] = {}
    for entry in entries:
        for extent in entry.get("shape", ()):
            if isinstance(extent, str):
                first_use.setdefault(extent, entry["id"])
    if unbound := [name for name in first_use if name not in dims]:
        places = ", ".join(f"{quoted(name)} (register {quoted(first_use[name])})" for name in unbound[:20])
        raise InputError(f"unbound dimensions: {places}; bind each with --dim NAME=N")
    if unused := [name for name in dims if name not in first_use]:
        raise InputError(f"--dim: no shape has a dimension named {listed(unused)}")


def _register(entry: dict[str, Any], dims: Mapping[str, int], answer_keys: tuple[str, ...]) -> Register:
    for key in answer_keys:
        entry.pop(key, None)
    if "shape" in entry:
        entry["shape"] = tuple(dims.get(extent, extent) for extent in entry["shape"])
    try:
        entry["bytes"] = _size(entry)
        if entry.get("view_offset") and "view_of" not in entry:
            raise InputError("it has a view_offset but no view_of")
    except InputError as error:
        raise InputError(f"register {quoted(entry['id'])}: {error}") from None
    return new_register(**entry)


def _size(entry: dict[str, Any]) -> int:
    if "strides" in entry and ("shape" not in entry or len(entry["strides"]) != len(entry["shape"])):
        raise InputError("it needs one stride for each dimension of its shape")
    if "shape" not in entry or "dtype" not in entry:
        if "bytes" not in entry:
            raise InputError("it has no size; give 'bytes', or 'shape' and 'dtype'")
        return int(entry["bytes"])
    size = tensor_bytes(entry["shape"], entry["dtype"], entry.get("strides"))
    if entry.get("bytes", size) != size:
        raise InputError(f"'bytes' is {entry['bytes']}, but its shape and dtype make {size}")
    return size


def _tasks(entries: list[dict[str, Any]]) -> tuple[tuple[Task, ...], bool]:
    unranked = [entry for entry in entries if "order_in_graph" not in entry]
    if 0 < len(unranked) < len(entries):
        raise InputError(
            f"task {quoted(unranked[0]['id'])} has no order_in_graph, but others do; rank all tasks or none"
        )
    for entry in unranked:
        entry["order_in_graph"] = 0
    return tuple(new_task(**entry) for entry in entries), not unranked


class _EntryWriter:
    """Turns one kind of model object into a JSON object, leaving out what is at its default."""

    def __init__(self, kind: type[Graph | Register | Task], skipped: tuple[str, ...] = ()) -> None:
        kept = [field for field in fields(kind) if field.name not in skipped]
        self.keys = [field.name for field in kept]
        self.defaults = [MISSING if field.name in _ALWAYS_WRITTEN else field.default for field in kept]
        self.values = attrgetter(*self.keys)

    def __call__(self, item: Graph | Register | Task) -> dict[str, Any]:
        columns = zip(self.keys, self.values(item), self.defaults, strict=True)
        entry = {key: value for key, value, default in columns if value != default}
        for key in ("gaps", "may_overlap", "copy_of"):
            if key in entry:
                entry[key] = [part._asdict() for part in entry[key]]
        return entry


graph_header = _EntryWriter(Graph, skipped=("registers", "tasks", "dims", "origin", "_stated_by_user"))
register_entry = _EntryWriter(Register)
task_entry = _EntryWriter(Task)
