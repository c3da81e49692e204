"""A training step as the planner sees it: the compiled graphs that it calls, and their sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node

from memplan.model.graph import Register
from memplan.torch.backend.program import SYMBOLIC, Program
from memplan.torch.operators import register_of, tensors_in
from memplan.util.errors import InputError


class Signature(NamedTuple):
    """Of one call of a graph."""

    program: Program
    symbols: tuple[int, ...]  # the values of `program.symbols`
    activations: tuple[int, ...] = ()  # the inputs that the step has computed, so that their gradients pass on
    held_bytes: int = 0  # of those inputs that no earlier call accounts for, and of copies of mutated inputs
    shared: tuple[tuple[int, int], ...] = ()  # earlier calls and their inputs, for each weight that this one uses too


class Ending(NamedTuple):
    """What the code around the last graph does with that graph's outputs."""

    held: frozenset[int]  # outputs that are still alive when the backward pass starts
    tangents: frozenset[int]  # those that autograd hands over; the rest are zero

    def covers(self, other: "Ending") -> bool:
        return self.held >= other.held and self.tangents >= other.tangents


class Step(NamedTuple):
    calls: tuple[Signature, ...]
    ending: Ending


def likely_ending(program: Program) -> Ending:
    """A graph that returns a number with a gradient has computed the loss. Nobody holds its other outputs."""
    losses = loss_tangents(program) if program.takes_missing_tangents else ()
    numbers = (index for index, node in enumerate(program.outputs) if not _has_axes(node))
    return Ending(frozenset(numbers), frozenset(losses or range(len(program.tangents))))


def loss_tangents(program: Program) -> list[int]:
    return [index for index, node in enumerate(program.tangents) if not _has_axes(node)]


def _has_axes(node: Any) -> bool:
    return isinstance(node, Node) and any(tensor.dim() for tensor in tensors_in(node.meta.get("val")))


def symbol_values(program: Program, inputs: Sequence[Any]) -> tuple[int, ...]:
    return tuple(get(inputs[index]) for index, get in program.symbols.values())


class Sizes:
    """A program's symbolic sizes, for one set of input shapes."""

    def __init__(self, program: Program, symbols: Sequence[int]) -> None:
        self._bound = dict(zip(program.symbols, map(sympy.Integer, symbols), strict=True))
        self._values: dict[Any, Any] = {}

    def __call__(self, size: Any) -> Any:
        if not isinstance(size, SYMBOLIC):
            return size
        if (formula := size.node.expr) not in self._values:
            value = formula.xreplace(self._bound)
            if getattr(value, "free_symbols", None):
                value = _largest(value, size.node.shape_env)
            self._values[formula] = value
        return size.node.pytype(self._values[formula])

    def registers(self, value: Any) -> list[Register]:
        return [register_of("", tensor, self, memory=str(tensor.device)) for tensor in tensors_in(value)]

    def storage_bytes(self, value: Any, device: torch.device) -> int:
        return sum(register.bytes for register in self.registers(value) if register.memory == str(device))


@lru_cache(maxsize=256)
def sizes_of(program: Program, symbols: tuple[int, ...]) -> Sizes:
    return Sizes(program, symbols)


def _largest(formula: Any, shape_env: Any) -> int:
    upper = shape_env.bound_sympy(formula).upper
    if not upper.is_Integer or upper >= 2**48:
        raise InputError(
            f"the size {formula} of a tensor depends on data and has no upper bound, so no capacity can be promised; "
            "bound it with torch._check, or compile without fullgraph=True so that the graph breaks there"
        )
    return int(upper)
