"""A plan's order of tasks as the order of a model's operators, and what else a plan may not change."""

import struct
from dataclasses import replace

from memplan.formats.tflite import FORMAT, vela
from memplan.formats.tflite.head import HeadTensors
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Root, parse_model
from memplan.formats.tflite.reading import read_graph
from memplan.model.graph import Graph, is_scratch
from memplan.model.plans import Plan
from memplan.model.registry import all_passes, flag_of
from memplan.model.source import Bindings
from memplan.util.errors import OutputError

_LARGEST_OFFSET = 2**31 - 1
_ONLY = "a .tflite can hold only offsets and a new order of its operators"


def follow_plan(plan: Plan, model: Model) -> Model:
    """The model with its operators in the plan's order. Raises OutputError if the file cannot hold the plan."""
    ordered = _reorder_operators(_without_scratch(plan.graph), model)
    if plan.graph.alignment % ALIGNMENT:
        raise OutputError(f"TFLite Micro aligns tensors to {ALIGNMENT} bytes, so --align must be a multiple of that")
    if vela.is_compiled(model) and (plan.options.keep_inputs or plan.graph.alignment != ALIGNMENT):
        raise OutputError("--keep-inputs and --align cannot apply: Arm Vela compiled its offsets into this model")
    if plan.summary.arena_bytes > _LARGEST_OFFSET:
        raise OutputError(
            f"the tensors need {plan.summary.arena_bytes:,} B, "
            "which is more than TFLite Micro's 32-bit offsets can reach"
        )
    return ordered


def offsets_of(plan: Plan, head: HeadTensors) -> dict[Key, int]:
    return {key: plan.placements[key.id].offset for key in head.keys if key.id in plan.placements}


def _without_scratch(graph: Graph) -> Graph:
    """The runtime places scratch itself, so the file holds none of it."""
    scratch = {register.id for register in graph.registers if is_scratch(register)}
    tasks = (
        replace(
            t,
            writes=tuple(n for n in t.writes if n not in scratch),
            updates=tuple(n for n in t.updates if n not in scratch),
        )
        for t in graph.tasks
    )
    return replace(graph, tasks=tuple(tasks), registers=tuple(r for r in graph.registers if r.id not in scratch))


def _reorder_operators(graph: Graph, model: Model) -> Model:
    own = read_graph(model, Bindings())
    if difference := _difference(graph, own):
        raise OutputError(f"{difference}: {_ONLY}, so write the plan as .json")
    if [task.id for task in graph.tasks] == [task.id for task in own.tasks]:
        return model
    if vela.is_compiled(model):
        raise OutputError("--reorder cannot apply: Arm Vela compiled its offsets, for this order, into the model")
    # A call is inlined as several tasks, whose ids are the operator's and a suffix.
    place = {task.id.partition(":")[0]: task.order_in_graph for task in graph.tasks if task.op == "CALL_ONCE"}
    place |= {task.id: task.order_in_graph for task in graph.tasks}
    operations = model.subgraphs[0].operations
    if any(operation.id not in place for operation in operations):
        raise OutputError("the operators of a model with IF or WHILE cannot be reordered")
    order = sorted(range(len(operations)), key=lambda position: place[operations[position].id])
    moved = parse_model(_permute_operators(model, order))
    if _steps(read_graph(moved, Bindings())) != _steps(graph):
        raise OutputError("the plan moves an operator into or within a subgraph; only the main one can be reordered")
    return moved


def _difference(graph: Graph, own: Graph) -> str | None:
    for one in all_passes().values():
        if one.changes not in FORMAT.expresses and one.shows_in and one.shows_in(graph):
            return f"{flag_of(one.name)} changed the graph"
    return None if _contents(graph) == _contents(own) else "the plan changes the model's operators or sizes"


def _contents(graph: Graph) -> object:
    tasks = {task.id: (task.reads, task.writes, task.updates) for task in graph.tasks}
    return tasks, {register.id: (register.bytes, register.memory) for register in graph.registers}


def _steps(graph: Graph) -> object:
    """Not the ids, which count operators, nor the reads: a shared constant goes by the first tensor that names it."""
    return [(task.op, task.writes, task.updates) for task in graph.tasks]


def _permute_operators(model: Model, order: list[int]) -> bytes:
    """Only the list that points to the operators changes."""
    places = model.root.children(Root.SUBGRAPHS)[0].vector(3, 4)
    tables = [model.subgraphs[0].operations[position].table.position for position in order]
    if min(tables) < places.stop:
        raise OutputError("the model is damaged: an operator lies inside the list of operators")
    pointers = struct.pack(f"<{len(order)}I", *(table - place for table, place in zip(tables, places, strict=True)))
    data = model.root.file.data
    return data[: places.start] + pointers + data[places.stop :]
