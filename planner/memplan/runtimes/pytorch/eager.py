"""A graph as eager PyTorch runs it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from memplan.model.graph import SCRATCH, THREADS, Graph, Register, Task, is_scratch
from memplan.model.validation import validate_graph
from memplan.runtimes.pytorch import CATEGORY, FREED_AFTER, GENERATOR_STATE, TEMPORARY, allocation_unit
from memplan.runtimes.pytorch.temporaries import ATTENTION_WITH_DROPOUT, temporary_bytes
from memplan.util.errors import InputError

_RELEASE = "release"  # the operator of a task at which the program lets go of a tensor that it had stopped using
_USUAL_THREADS = 8  # for a .pt2 file, which does not say


def as_run_eagerly(graph: Graph) -> Graph:
    """Every task gets effects, so that no pass moves or clones it. A graph that was adjusted before is the same."""
    if graph.execution != "sequential" or not (is_captured(graph) or _is_exported(graph)):
        raise InputError("the target 'torch' takes only a .pt2 file or a captured step, and only sequential execution")
    if any(task.clone_of or task.members for task in graph.tasks):
        raise InputError("eager PyTorch neither recomputes nor fuses operators; plan the step as it was captured")
    graph = _without_additions(graph)
    written_in_place = {name for task in graph.tasks if (task.op or "").endswith("_") for name in task.writes}
    registers = {r.id: _own_bytes(r, r.id in written_in_place) for r in graph.registers}
    threads = (graph.attrs or {}).get(THREADS)
    released, tasks = _releases(graph), []
    for task in graph.tasks:
        if size := _temporaries(task, registers, threads if isinstance(threads, int) else _USUAL_THREADS):
            name, memory = f"{task.id}.temporaries", registers[task.writes[0]].memory
            registers[name] = Register(id=name, bytes=size, memory=memory, attrs={SCRATCH: True, CATEGORY: TEMPORARY})
            task = replace(task, writes=(*task.writes, name))
        tasks.append(task)
        if names := released.get(task.id):
            keys = {"id": f"{task.id}.{_RELEASE}", "layer": task.layer, "role": task.role}
            tasks.append(Task(op=_RELEASE, reads=tuple(names), order_in_graph=0, cost=0, **keys))  # type: ignore[arg-type]
    ranked = tuple(replace(task, order_in_graph=rank, effects=True) for rank, task in enumerate(tasks))
    unit = math.lcm(graph.alignment, *(allocation_unit(memory) for memory in {r.memory for r in graph.registers}))
    return validate_graph(replace(graph, tasks=ranked, registers=tuple(registers.values()), alignment=unit))


def is_captured(graph: Graph) -> bool:
    return THREADS in (graph.attrs or {})


def _is_exported(graph: Graph) -> bool:
    """A program in memory has no origin, and a saved one is in our own format."""
    return graph.origin is None or graph.origin.format_id in ("torch", "memplan")


def _without_additions(graph: Graph) -> Graph:
    """Eager PyTorch saves no generator's state, either."""
    dropped = {task.id: task for task in graph.tasks if task.op in (_RELEASE, GENERATOR_STATE)}
    gone = {r.id for r in graph.registers if is_scratch(r)}.union(*(task.writes for task in dropped.values()))
    tasks = (
        replace(task, reads=_but(task.reads, gone), writes=_but(task.writes, gone))
        for task in graph.tasks
        if task.id not in dropped
    )
    return replace(graph, tasks=tuple(tasks), registers=tuple(r for r in graph.registers if r.id not in gone))


def _but(names: tuple[str, ...], gone: set[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in gone)


def _own_bytes(register: Register, is_in_place: bool) -> Register:
    return replace(register, may_overwrite=register.may_overwrite * is_in_place, may_overlap=(), copy_of=())


def _releases(graph: Graph) -> dict[str, list[str]]:
    """By the task that comes just before. The caller holds the inputs throughout."""
    released = defaultdict(list)
    for register in graph.registers:
        if isinstance(task := (register.attrs or {}).get(FREED_AFTER), str):
            released[task].append(register.id)
    if graph.tasks:
        released[graph.tasks[-1].id] += graph.inputs
    return released


def _temporaries(task: Task, registers: Mapping[str, Register], threads: int) -> int:
    results = [registers[name] for name in task.writes if registers[name].view_of is None]
    is_dropping = task.op == "scaled_dot_product_attention" and (task.attrs or {}).get("dropout")
    op = ATTENTION_WITH_DROPOUT if is_dropping else task.op or ""
    return temporary_bytes(op, [registers[name] for name in task.reads], results, threads)
