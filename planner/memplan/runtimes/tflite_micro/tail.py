"""The tail of TFLite Micro's arena, and the smallest arena that works."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan.formats.tflite.model import ALIGNMENT, Model, Operation
from memplan.runtimes.tflite_micro.kernels import Kernels
from memplan.util.units import round_up


class ArenaNeeds(NamedTuple):
    tail: int  # as the runtime reports it
    total: int  # the smallest arena that works
    unknown: tuple[str, ...]  # operators whose persistent needs are left out


def arena_needs(model: Model, kernels: Kernels, head: int, requests: Mapping[Operation, Sequence[int]]) -> ArenaNeeds:
    """`head` includes scratch."""
    return ArenaNeeds(0, round_up(head, ALIGNMENT), tuple(sorted({operation.op for operation in model.operations})))
