"""memplan's graph file."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress, count
from operator import eq
from typing import Any

import numpy as np

from memplan.formats import json_values as check
from memplan.formats.memplan_json.entries import Entries, as_entries, entry_list, unchecked
from memplan.model.columns import Columns, evolve
from memplan.model.dtypes import canonical_dtype, tensor_bytes
from memplan.model.graph import REGISTER_TYPES, Copy, Gap, Graph, Overlap, Register, Task, register_columns
from memplan.model.numbering import number_graph
from memplan.model.registry import EXECUTIONS, MODES
from memplan.model.validation import validate_graph
from memplan.util.errors import InputError, listed, quoted

FORMAT_VERSION = 1


def _extent(value: Any) -> int | str:
    if type(value) is int and value == -1:
        raise InputError("-1 is negative; give an unknown dimension a name, and its value with --dim NAME=N")
    return value if isinstance(value, str) else check.count(value)


def _dtype(value: Any) -> str:
    return canonical_dtype(check.text(value))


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
    "attrs": check.attributes,
}
TASK_KEYS: dict[str, check.Check] = {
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
    "attrs": check.attributes,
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
    "attrs": check.attributes,
    "registers": entry_list,
    "tasks": entry_list,
}
_NO_OUTPUTS = 'The graph names no "outputs"'
_OWN_BYTES_KEYS = ("hint", "min_register_num", "max_register_num")
_PLACING_KEYS = ("pinned_offset", *_OWN_BYTES_KEYS)


def read_graph(document: Any, dims: Mapping[str, int], answer_keys: tuple[str, ...] = ()) -> Graph:
    """`answer_keys` are those that a plan adds to a register, and are left to the caller."""
    check.refuse_later("file", check.mapping(document).get("memplan"), FORMAT_VERSION)
    if len(document) > 1 and _GRAPH_KEYS.keys().isdisjoint(document.keys() - {"name"}):
        raise InputError(f"this JSON is not a graph: it has {listed(document, 3)}, but no 'registers' and 'tasks'")
    top = check.record(document, _GRAPH_KEYS, required=("registers", "tasks"))
    top.pop("memplan", None)
    registers = _registers(as_entries("registers", top.pop("registers"), register_keys(answer_keys)), dims)
    tasks, ranked = _tasks(as_entries("tasks", top.pop("tasks"), TASK_KEYS))
    graph = Graph(**top, registers=(), tasks=(), dims=dict(dims), _stated_by_user=True)
    return validate_graph(evolve(graph, registers=registers, tasks=tasks), ranked=ranked)


def register_keys(answer_keys: tuple[str, ...]) -> dict[str, check.Check]:
    return _REGISTER_KEYS | dict.fromkeys(answer_keys, unchecked)


def with_notes_on_unused_keys(graph: Graph) -> Graph:
    """Names the keys that say where to place a register which is not placed, or which has no bytes of its own."""
    registers, notes = register_columns(graph), []
    ids, copies, bases = registers["id"], registers["register_num"], registers["view_of"]
    for reason, keys, applies in (
        ("a register marked 'external' lies outside the arena", _PLACING_KEYS, registers.has("external")),
        ("a view uses the bytes of the register that it views", _OWN_BYTES_KEYS, registers.has("view_of")),
    ):
        for key in keys:
            if named := [ids[row] for row in registers.rows_with(key) if applies[row]]:
                notes.append(f"{key} has no effect on {listed(named)}, because {reason}.")
    row_of = number_graph(graph).row
    if named := [ids[row] for row in registers.rows_with("view_of") if copies[row] > copies[row_of[bases[row]]]]:
        notes.append(
            f"register_num adds no copies to {listed(named)}, because a view has as many as the register that it views."
        )
    new = [note for note in notes if note not in graph.notes]
    return evolve(graph, notes=(*graph.notes, *new)) if new else graph


def with_note_on_outputs(graph: Graph, is_stated: bool) -> Graph:
    """A forgotten output is overwritten in a plan that is safe. A saved graph has `[]`, and the note from before."""
    is_still_true = is_stated and not graph.outputs
    notes = tuple(note for note in graph.notes if is_still_true or not note.startswith(_NO_OUTPUTS))
    if not is_stated and (unread := _unread_results(graph)):
        notes += (
            f"{_NO_OUTPUTS}, and no task reads {listed(unread)}. Such a result may be overwritten as soon as its "
            'task ends. List what you read after a run under "outputs", or write "outputs": [] if there is nothing.',
        )
    return graph if notes == graph.notes else evolve(graph, notes=notes)


def _unread_results(graph: Graph) -> list[str]:
    registers, numbers = register_columns(graph), number_graph(graph)
    is_unread = np.zeros(len(registers["id"]), bool)
    is_unread[numbers.writes.items] = True
    is_unread[numbers.reads.items] = False
    if views := registers.rows_with("view_of"):
        writers = dict(zip(numbers.writes.items.tolist(), numbers.writes.owners.tolist(), strict=True))
        read = set(numbers.reads.items.tolist())
        for view in views:
            base = numbers.row[registers["view_of"][view]]
            is_unread[base] &= view not in read
            # A task that fills a view leaves its result in the base.
            is_unread[view] &= view in writers and base in numbers.reads.at(writers[view])
    is_unread &= ~(registers.has("external") | registers.has("persistable"))
    return [registers["id"][row] for row in np.flatnonzero(is_unread).tolist() if registers["bytes"][row]]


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
            raise InputError(
                f"--shape: {quoted(name)} has the shape {list(extents)}, "
                f"which cannot be {list(shape)} when the dimensions are {bound}"
            )
    return bound


def _registers(entries: Entries, dims: Mapping[str, int]) -> Columns[Register]:
    ids, shapes = entries["id"], _bound_shapes(entries, dims)
    kinds = list(zip(entries["bytes"], shapes, entries["dtype"], entries["strides"], strict=True))
    sizes = dict.fromkeys(kinds, 0)
    for kind in sizes:
        try:
            sizes[kind] = _size(*kind)
        except InputError as error:
            raise InputError(f"register {quoted(ids[kinds.index(kind)])}: {error}") from None
    for row in compress(count(), entries["view_offset"]):
        if entries["view_of"][row] is None:
            raise InputError(f"register {quoted(ids[row])}: it has a view_offset but no view_of")
    return entries.columns(Register, shape=shapes, bytes=list(map(sizes.__getitem__, kinds)))


def _bound_shapes(entries: Entries, dims: Mapping[str, int]) -> Sequence[tuple[int, ...] | None]:
    shapes = entries["shape"]
    users = dict(zip(reversed(shapes), reversed(entries["id"]), strict=True))  # the first of each shape
    first_use: dict[str, str] = {}
    for shape in dict.fromkeys(shapes):
        for extent in shape or ():
            if isinstance(extent, str):
                first_use.setdefault(extent, users[shape])
    if unbound := [name for name in first_use if name not in dims]:
        places = ", ".join(f"{quoted(name)} (register {quoted(first_use[name])})" for name in unbound[:20])
        raise InputError(f"these dimensions have no value: {places}; give each one with --dim NAME=N")
    if unused := [name for name in dims if name not in first_use]:
        raise InputError(f"--dim: no shape has a dimension named {listed(unused)}")
    bound = {shape: shape and tuple(dims.get(extent, extent) for extent in shape) for shape in users}
    return list(map(bound.__getitem__, shapes))


def _size(stated: int | None, shape: Sequence[int] | None, dtype: str | None, strides: Sequence[int] | None) -> int:
    if strides is not None and (shape is None or len(strides) != len(shape)):
        raise InputError("it needs one stride for each dimension of its shape")
    if shape is None or dtype is None:
        if stated is None:
            raise InputError("it has no size; give 'bytes', or 'shape' and 'dtype'")
        return stated
    size = tensor_bytes(shape, dtype, strides)
    if stated not in (None, size):
        raise InputError(f"'bytes' is {stated}, but its shape and dtype make {size}")
    return size


def _tasks(entries: Entries) -> tuple[Columns[Task], bool]:
    """Also returns whether they have an order_in_graph."""
    positions = entries.lists.pop("order_in_graph", None) or [None] * entries.count
    if 0 < (unordered := positions.count(None)) < len(positions):
        name = entries["id"][positions.index(None)]
        raise InputError(
            f"task {quoted(name)} has no order_in_graph, but others do; give one to every task, or to none"
        )
    is_counting = unordered or all(map(eq, positions, count()))  # a range takes no memory
    return entries.columns(Task, order_in_graph=range(len(positions)) if is_counting else positions), not unordered
