"""Where each stage starts and ends in the model's own names, and the stages that such names ask for."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from memplan.model.graph import Task
from memplan.model.wording import ONEFLOW, Names
from memplan.training.partition.balancing import forward_sequence
from memplan.training.partition.flow import DataFlow
from memplan.training.partition.forward_matching import match_to_forward
from memplan.util.errors import InputError, listed, quoted, suggestion

_ONEFLOW_OPERATOR = re.compile(r"([^-]+)-\w+-\d+")  # as in model.0-conv2d-3


@dataclass(frozen=True)
class Span:
    """The stretch of the forward pass that a stage, or one chunk of it, runs."""

    starts_at: str  # a layer if one starts there, and else a task; `split_at` takes it
    ends_with: str
    first_task: str  # ids
    last_task: str
    inside: str | None  # the layer that the cut before it divides
    nearest_boundary: str | None  # for such a cut: the layer at which it could be made between layers


class Outline:
    """The forward pass as a row of tasks, and the places in it at which each layer starts and ends."""

    def __init__(self, flow: DataFlow, phases: Sequence[str]) -> None:
        self.flow, self.phases, self.names = flow, phases, Names(flow.graph)
        self.sequence, self.on_data = forward_sequence(flow, phases)
        self._paths = cache(self._enclosing)
        self.first: dict[str, int] = {}
        self.last: dict[str, int] = {}
        # Constants and transfers say nothing of where a layer lies.
        self.working = [
            place
            for place, position in enumerate(self.sequence)
            if position in self.on_data and flow.tasks[position].role == "forward"
        ]
        self.in_layers = [place for place in self.working if self.layers(place)]
        for place in self.in_layers:
            for layer in self.layers(place):
                self.first.setdefault(layer, place)
                self.last[layer] = place

    def task(self, place: int) -> Task:
        return self.flow.tasks[self.sequence[place]]

    def layers(self, place: int) -> tuple[str, ...]:
        """Those that hold the task, with the outermost first."""
        return self._paths(self.task(place).layer)

    def _enclosing(self, layer: str | None) -> tuple[str, ...]:
        if layer and self.names.nouns == ONEFLOW:
            layer = found[1] if (found := _ONEFLOW_OPERATOR.fullmatch(layer)) else None
        return (*(layer[: mark.start()] for mark in re.finditer(r"(?<=.)[./]", layer)), layer) if layer else ()

    @cached_property
    def units(self) -> set[str]:
        """The layers that a job would keep whole: not a mere list of layers, nor one that holds most of the model."""
        paths = set(map(self.layers, self.in_layers))
        parents = {layer for path in paths for layer in path[:-1]}
        half = len(self.sequence) / 2
        own = {path[-1] for path in paths}
        return {layer for layer in own if layer not in parents or self.last[layer] - self.first[layer] < half}

    def divided(self, place: int) -> str | None:
        """The innermost unit that a cut just before this place divides. A task of no layer may lie amid one."""
        if not 0 < (index := bisect_left(self.in_layers, place)) < len(self.in_layers):
            return None
        before, after = self.in_layers[index - 1 : index + 1]
        shared = self.units.intersection(self.layers(before))
        return next((layer for layer in reversed(self.layers(after)) if layer in shared), None)

    @cached_property
    def boundaries(self) -> list[int]:
        """The places at which a layer starts, and at which a cut divides none."""
        return [
            place
            for place in self.in_layers
            if any(self.first[layer] == place for layer in self.layers(place)) and not self.divided(place)
        ]

    def name_of_start(self, first: int, last: int) -> str:
        starting = [layer for layer in self.layers(first) if self.first.get(layer) == first]
        return self._name([layer for layer in starting if self.last[layer] <= last] or starting[::-1], first)

    def name_of_end(self, first: int, last: int) -> str:
        ending = [layer for layer in self.layers(last) if self.last.get(layer) == last]
        return self._name([layer for layer in ending if self.first[layer] >= first] or ending[::-1], last)

    def _name(self, layers: Sequence[str], place: int) -> str:
        return layers[0] if layers else self.names.task(self.task(place))


def spans_of(outline: Outline, stages: Sequence[int], *, is_placed: bool, may_move: bool) -> Iterator[Span]:
    """One for each stage. `stages` has that of each task."""
    places = _places_by_stage(outline, stages, is_placed)
    start = places[0][0] if places else 0  # of the stage before, once its cut has moved
    for index, own in enumerate(places):
        inside = outline.divided(own[0]) if index else None
        nearest = _nearest_boundary(outline, own[0], start, own[-1]) if inside and may_move else None
        start = nearest or own[0]
        yield Span(
            starts_at=outline.name_of_start(own[0], own[-1]),
            ends_with=outline.name_of_end(own[0], own[-1]),
            first_task=outline.task(own[0]).id,
            last_task=outline.task(own[-1]).id,
            inside=inside,
            nearest_boundary=outline.name_of_start(nearest, len(outline.sequence)) if nearest else None,
        )


def _places_by_stage(outline: Outline, stages: Sequence[int], is_placed: bool) -> list[list[int]]:
    """A framework that places a program adds tasks of its own at the cuts. They belong to no layer."""
    named = outline.in_layers if is_placed else []
    found: dict[int, list[int]] = {}
    for candidates in (range(len(outline.sequence)), outline.working, named):
        by_stage: dict[int, list[int]] = {}
        for place in candidates:
            by_stage.setdefault(stages[outline.sequence[place]], []).append(place)
        found |= by_stage
    return [found[stage] for stage in sorted(found)]


def _nearest_boundary(outline: Outline, place: int, after: int, last: int) -> int | None:
    """One that leaves neither stage empty."""
    possible = outline.boundaries[bisect_right(outline.boundaries, after) : bisect_right(outline.boundaries, last)]
    return min(possible, key=lambda boundary: abs(boundary - place), default=None)


def stages_split_at(outline: Outline, names: Sequence[str]) -> list[int]:
    """Each task's stage, if a new one starts at each of these layers or tasks."""
    starts = [0, *(_start_of(outline, name) for name in names)]
    if starts[1] == 0:
        raise InputError(
            f"--split-at: the forward pass starts at {quoted(names[0])}, so stage 0 would be empty; "
            "name only where the later stages start"
        )
    for (one, start), (other, later) in pairwise(zip(names, starts[1:], strict=True)):
        if later <= start:
            raise InputError(
                f"--split-at: {quoted(other)} does not start after {quoted(one)}; "
                "give each name once, in the order of the forward pass"
            )
    places = match_to_forward(outline.sequence, outline.flow, outline.phases)
    return [bisect_right(starts, place) - 1 for place in places]


def _start_of(outline: Outline, name: str) -> int:
    """The constants that a task needs go with it."""
    place, sequence = _place_of(outline, name), outline.sequence
    while place and sequence[place - 1] not in outline.on_data:
        place -= 1
    if place and any(sequence[place - 1] in loop[:-1] for loop in outline.flow.loops):
        raise InputError(f"--split-at: {quoted(name)} lies inside a loop, and a loop must lie in one stage")
    return place


def _place_of(outline: Outline, name: str) -> int:
    if name in outline.first:
        return outline.first[name]
    tasks = list(map(outline.task, range(len(outline.sequence))))
    for place, task in enumerate(tasks):
        if name in (task.id, outline.names.task(task)) or name in outline.layers(place):
            return place
    known = list(outline.first) or list(map(outline.names.task, tasks))
    endings = [layer for layer in known if layer.endswith((f".{name}", f"/{name}"))]
    hint = suggestion(endings[0] if endings else name, known) or f"; it has {listed(known)}"
    raise InputError(f"--split-at: the forward pass has no layer or {outline.names.nouns.task} {quoted(name)}{hint}")
