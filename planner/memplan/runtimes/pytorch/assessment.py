"""The peak of an eager run, in figures and in sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Graph, Register
from memplan.model.plans import Assessment, Plan
from memplan.model.registry import ALWAYS, IN_FIT, all_passes, flag_of
from memplan.runtimes.pytorch import ACTIVATION, BATCH, CATEGORY, GRADIENT, OPTIMIZER_STATE, TEMPORARY, WEIGHT
from memplan.runtimes.pytorch.eager import is_captured
from memplan.util.units import format_size, round_up

_WORDS = {
    WEIGHT: "weights",
    OPTIMIZER_STATE: "optimizer state",
    BATCH: "inputs",
    ACTIVATION: "activations",
    GRADIENT: "gradients",
    TEMPORARY: "temporaries",
}
_RESIDENT = (WEIGHT, OPTIMIZER_STATE, BATCH)
_BACKEND = 'torch.compile(model, backend="memplan")'


class _Life(NamedTuple):
    category: str
    size: int
    start: int
    stop: int  # the first task at which it is gone


def external_bytes(graph: Graph) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for register in graph.registers:
        if register.external and register.view_of is None:
            sizes[register.memory] += round_up(register.bytes, graph.alignment)
    return dict(sizes)


def assess(plan: Plan) -> Plan:
    """torch's allocator places each tensor, so what counts is the bytes that are alive, and not our layout."""
    graph = plan.graph
    peaks = {memory: _peak(graph, memory) for memory in plan.memories}
    parts = sum((part for _, part in peaks.values()), Counter[str]())
    total = sum(parts.values())
    extra = {name: sum(peaks[name][1].values()) - memory.bytes for name, memory in plan.memories.items()}
    fullest = max(peaks, key=lambda memory: sum(peaks[memory][1].values()), default="")
    step, own = peaks.get(fullest, (0, parts))
    backend_helps = graph.tasks and graph.tasks[step].role in ("forward", "backward")
    assessment = Assessment(
        target="torch",
        total_bytes=total,
        original_total_bytes=total,
        resident_bytes=sum(parts[name] for name in _RESIDENT),
        weight_bytes={memory: part[WEIGHT] for memory, (_, part) in peaks.items()},
        extra_bytes={name: size for name, size in extra.items() if size},
        placed_by="the runtime",
        not_counted=tuple(_not_counted(graph)),
        notes=tuple(_describe_peak(graph, step, parts)),
        advice=(_advice(own, plan.options.capacity.get(fullest)),) if backend_helps else (),
        warnings=tuple(_passes_left_out(plan)),
        details={"peak_by_category": {name: parts[name] for name in _WORDS}},
    )
    return replace(plan, runtime=assessment)


def _category(register: Register, is_input: bool) -> str:
    stated = (register.attrs or {}).get(CATEGORY)
    if isinstance(stated, str) and stated in _WORDS:
        return stated
    return WEIGHT if register.external or register.persistable else BATCH if is_input else ACTIVATION


def _lives(graph: Graph, memory: str) -> Iterator[_Life]:
    storage_map, end = map_storages(graph), max(len(graph.tasks), 1)
    overwritten = {storage_map.storage_of(name) for register in graph.registers for name in register.may_overwrite}
    for storage in storage_map.storages:
        if storage.register.memory == memory:
            is_lasting = storage.writer is None or storage.outlives_graph
            stop = end if is_lasting else storage.users[-1] + (storage not in overwritten)
            yield _Life(_category(storage.register, storage.is_input), storage.size, storage.writer or 0, stop)


def _peak(graph: Graph, memory: str) -> tuple[int, Counter[str]]:
    """The position of the task at the peak, and the bytes of each category there."""
    lives, changes = list(_lives(graph, memory)), np.zeros(len(graph.tasks) + 2, dtype=object)
    for life in lives:
        changes[life.start] += life.size
        changes[life.stop] -= life.size
    step, parts = int(changes.cumsum().argmax()), Counter[str]()
    for life in lives:
        parts[life.category] += life.size * (life.start <= step < life.stop)
    return step, parts


def category_curves(graph: Graph, memory: str, *, with_start: bool) -> dict[str, list[int]]:
    """The bytes of each category at each task, and `with_start` before the first. The highest sum is the peak."""
    changes = {name: [0] * (len(graph.tasks) + 2) for name in _WORDS}
    for life in _lives(graph, memory):
        changes[life.category][life.start + (life.start > 0 or life.category not in _RESIDENT)] += life.size
        changes[life.category][life.stop + 1] -= life.size
    return {_WORDS[name]: list(accumulate(change))[0 if with_start else 1 : -1] for name, change in changes.items()}


def stated_categories(graph: Graph) -> dict[str, str]:
    """By register, for those of a captured step."""
    stated = ((register.id, (register.attrs or {}).get(CATEGORY)) for register in graph.registers)
    return {name: _WORDS[category] for name, category in stated if isinstance(category, str) and category in _WORDS}


def _advice(parts: Mapping[str, int], capacity: int | None) -> str:
    """The backend's capacity leaves out what is there before the step starts."""
    room = (capacity or 0) - sum(parts[name] for name in _RESIDENT)
    if capacity is None or room <= 0 or sum(parts.values()) <= capacity:
        return f"To run it in less memory, use {_BACKEND}."
    return (
        "Recomputing may make it fit. "
        f'Try torch.compile(model, backend="memplan", options={{"capacity": {room}}}), '
        "which leaves room for the weights, the optimizer's state and the batch."
    )


def _describe_peak(graph: Graph, step: int, parts: Mapping[str, int]) -> Iterator[str]:
    if not graph.tasks:
        return
    role = graph.tasks[step].role
    when = {"forward": "forward pass", "backward": "backward pass", "optimizer": "optimizer's update"}.get(role or "")
    sizes = ", ".join(f"{words} {format_size(parts[name])}" for name, words in _WORDS.items() if parts[name])
    yield f"At the peak{f', which is in the {when}' if when else ''}: {sizes}."


def _not_counted(graph: Graph) -> Iterator[str]:
    if not is_captured(graph):
        yield (
            "Not counted: a backward pass and an optimizer, as this is a run under torch.no_grad(). "
            "For a training step, use memplan.torch.capture."
        )
    ops = {task.op or "" for task in graph.tasks} - {"mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"}
    if any(word in op for op in ops for word in ("rnn", "lstm", "gru")):
        yield "Not counted: the workspace of fused recurrent layers, which can be many times the size of their output."
    if any(register.memory.startswith("cuda") for register in graph.registers):
        yield "Not counted: the CUDA context, the workspaces of GPU kernels, and gaps in torch's allocator."
    yield "Not counted: the Python process, torch's own libraries, and memory that the system's allocator holds back."


def _passes_left_out(plan: Plan) -> Iterator[str]:
    asked = [flag_of(name) for name in plan.options.passes if all_passes()[name].default not in (ALWAYS, IN_FIT)]
    if asked:
        yield f"Eager PyTorch cannot follow {' or '.join(asked)}. {_BACKEND} can reorder and recompute."
