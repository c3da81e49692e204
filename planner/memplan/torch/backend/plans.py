"""The code for each call of a step, made once for each set of shapes."""

import logging
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Node

from memplan.torch.backend.codegen import CallCode, Function, code_for, lean_forward
from memplan.torch.backend.program import Program
from memplan.torch.backend.scheduling import CapacityError, Schedule, schedule_graph
from memplan.torch.backend.settings import Settings
from memplan.torch.backend.step_graph import StepGraph, graph_of_step, main_device
from memplan.torch.backend.steps import Ending, Signature, Step, sizes_of
from memplan.util.bulk import paused_gc
from memplan.util.units import size_text

_MOST_STEPS = 256  # whose code stays in memory
_MOST_STARTS = 8  # schedules for other shapes, from which a search may start

_log = logging.getLogger("memplan")

lean_code = lru_cache(maxsize=_MOST_STEPS)(lean_forward)


class Planner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._code: OrderedDict[Step, list[CallCode]] = OrderedDict()
        self._starts: dict[tuple[Program, ...], deque[Sequence[str]]] = defaultdict(lambda: deque(maxlen=_MOST_STARTS))

    def plan(self, step: Step) -> list[CallCode]:
        if step not in self._code:
            capacity = self._settings.capacity
            with paused_gc():
                built = graph_of_step(step)
                schedule = self._schedule(step, built, capacity)
                if capacity is not None and schedule.peak > capacity:
                    raise CapacityError(capacity, schedule.peak)
                self._code[step] = _code(step, built, schedule)
            _log.info("memplan planned this step to allocate at most %s.", size_text(schedule.peak))
            if len(self._code) > _MOST_STEPS:
                self._code.popitem(last=False)
        self._code.move_to_end(step)
        return self._code[step]

    def plan_repeat(self, step: Step, index: int) -> CallCode:
        """For a call that has kept only its inputs, so that its forward pass runs again just before its backward."""
        call, capacity = step.calls[index], self._settings.capacity
        tangents = step.ending.tangents if index == len(step.calls) - 1 else range(len(call.program.tangents))
        alone = Step((call._replace(shared=()),), Ending(frozenset(), frozenset(tangents)))
        with paused_gc():
            built = graph_of_step(alone, with_loss=False)
            room = None if capacity is None else max(capacity - _bytes_beside(step, index, list(tangents)), 0)
            return _code(alone, built, self._schedule(alone, built, room))[0]

    def _schedule(self, step: Step, built: StepGraph, capacity: int | None) -> Schedule:
        starts = self._starts[tuple(call.program for call in step.calls)]
        schedule = schedule_graph(built.graph, capacity, self._settings, starts)
        if schedule.runs and (capacity is None or schedule.peak <= capacity):
            starts.append(schedule.runs)
        return schedule


def _code(step: Step, built: StepGraph, schedule: Schedule) -> list[CallCode]:
    return [code_for(call.program, index, built, schedule.graph) for index, call in enumerate(step.calls)]


def _bytes_beside(step: Step, index: int, tangents: Sequence[int]) -> int:
    """What is alive while that call runs again: the earlier calls' values, and the later calls' gradients."""
    own, device = step.calls[index], main_device(step)
    held = step.ending.held if index == len(step.calls) - 1 else ()
    values = [(own, own.program.tangents[at]) for at in tangents] + [(own, own.program.outputs[at]) for at in held]
    values += [(call, node) for call in step.calls[:index] for node in call.program.outputs]
    for call in step.calls[index + 1 :]:
        values += [(call, node) for at, node in enumerate(call.program.gradients) if at not in call.activations]
    sizes = (
        sizes_of(call.program, call.symbols).storage_bytes(node.meta.get("val"), device)
        for call, node in values
        if isinstance(node, Node)
    )
    return sum(sizes) + sum(call.held_bytes for call in step.calls[:index])


def run_function(function: Function, call: Signature, inputs: Sequence[Any], given: list[Any]) -> Any:
    """The graph has its casts already. A backward pass under autocast would recompute in another type."""
    with torch._C._DisableAutocast():
        return function.run(inputs, given, list(map(sizes_of(call.program, call.symbols), function.sizes)))
