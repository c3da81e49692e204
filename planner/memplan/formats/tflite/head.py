"""TFLite Micro's own planner, simulated. It is exact but for kernel scratch, which the file does not show."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation
from memplan.util.bulk import Ints, ints
from memplan.util.errors import InputError
from memplan.util.units import MAX_BYTES, round_up

NEVER = -1  # the step of tensors that nothing uses; they are placed all the same


class HeadLayout(NamedTuple):
    offsets: dict[Key, int]
    head: int


@dataclass(frozen=True, eq=False)
class HeadTensors:
    """The tensors that the runtime places, and the steps from and to which it holds each one live."""

    keys: list[Key]
    size: Ints
    first: Ints
    last: Ints
    steps: dict[Operation, list[int]]  # one for each call of its subgraph

    def live_at(self, step: int) -> Ints:
        return np.flatnonzero((self.first <= step) & (step <= self.last))

    def peak_live(self) -> int:
        return max((int(self.size[self.live_at(step)].sum()) for step in set(self.first.tolist())), default=0)

    def lay_out(self, fixed: Mapping[Key, int]) -> HeadLayout:
        """Around the `fixed` offsets: the largest first, ties to the later tensor, each in the lowest gap."""
        offset = ints([fixed.get(key, -1) for key in self.keys])
        for index in sorted(np.flatnonzero(offset < 0).tolist(), key=lambda index: (-self.size[index], -index)):
            rivals = np.flatnonzero((offset >= 0) & (self.first <= self.last[index]) & (self.first[index] <= self.last))
            rivals = rivals[np.argsort(offset[rivals])]
            floors = np.maximum.accumulate(np.append(0, offset[rivals] + self.size[rivals]))
            roomy = np.append(offset[rivals] - floors[:-1] >= self.size[index], True)
            offset[index] = floors[roomy.argmax()]
        return HeadLayout(dict(zip(self.keys, offset.tolist(), strict=True)), int((offset + self.size).max(initial=0)))


def variable_handles(model: Model) -> set[Key]:
    """The results of VAR_HANDLE, which point into the tail."""
    return {key for operation in model.operations if operation.op == "VAR_HANDLE" for key in operation.results}


def head_of(model: Model, fixed: Mapping[Key, int]) -> HeadTensors:
    """A variable lies in the tail unless it is given an offset."""
    clock, elsewhere = _LifetimeTracer(model), variable_handles(model)
    clock.run(0)
    sizes = {}
    for key, tensor in model.tensors.items():
        is_constant = tensor.constant_bytes and not tensor.is_outside
        if is_constant or key in elsewhere or (tensor.is_variable and key not in fixed):
            continue
        if (size := tensor.bytes) is None:
            raise InputError(f"TFLite Micro cannot size the tensor {model.label(key)}")
        if size:
            sizes[key] = round_up(size, ALIGNMENT)
    if sum(sizes.values()) > MAX_BYTES:
        raise InputError("its tensors come to more than 2^62 bytes")
    first, last = (ints([marks.get(key, NEVER) for key in sizes]) for marks in (clock.first, clock.last))
    return HeadTensors(list(sizes), ints(list(sizes.values())), first, last, dict(clock.steps))


class _LifetimeTracer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.now = 0
        self.first: dict[Key, int] = {}
        self.last: dict[Key, int] = {}
        self.steps: dict[Operation, list[int]] = defaultdict(list)

    def run(self, index: int) -> None:
        subgraph = self.model.subgraphs[index]
        self._create(subgraph.inputs)
        for operation in subgraph.operations:
            self.now += 1
            self.steps[operation].append(self.now)
            self._create(operation.results)
            for called in operation.calls:
                self.now += 1
                self.run(called)
            self.last.update(dict.fromkeys(operation.reads + operation.results, self.now))
        self._create(subgraph.outputs)

    def _create(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.first.setdefault(key, self.now)
            self.last[key] = self.now
