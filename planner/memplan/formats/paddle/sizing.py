"""Declares a program's values, each with its true size or not at all."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from memplan.errors import InputError, quoted
from memplan.formats.builder import GraphBuilder
from memplan.formats.operators import UNKNOWN
from memplan.formats.paddle.facts import NO_ANSWER, Call, Numbers, Unknown, result_numbers
from memplan.formats.paddle.inputs import agrees
from memplan.formats.paddle.program import OPEN, Op, Program, Shape, Value, all_ops, flat
from memplan.formats.paddle.shape_rules import result_shape
from memplan.model.tensors import TensorMeta

_RESERVE_SPACE = 5  # its position among the results of a batch norm
_BATCH_NORMS = ("batch_norm", "batch_norm_", "sync_batch_norm_")


class Sizer:
    def __init__(self, builder: GraphBuilder, program: Program) -> None:
        self.builder = builder
        self.shapes: dict[str, Shape | None] = {}
        self.numbers: dict[str, Numbers] = {}
        self.misstated: set[str] = set()  # values whose shape in the file is not to be believed
        self.reserve_spaces = self.unwritten = 0
        ops = list(all_ops(program.main))
        writes = Counter(value.id for op in ops for value in flat(op.results))
        # The elements of these change as the program runs, so no shape may be worked out from them.
        self.changing = {name for name, count in writes.items() if count > 1}
        self.changing |= {value.id for value in (*program.inputs, *program.given)}
        self.changing |= {value.id for op in ops if op.name.endswith("_") for value in flat(op.operands)}

    def declare(self, value: Value, shape: Shape | None, why_unsized: str = "") -> None:
        if value.id in self.builder.registers:
            raise InputError(f"tensor {quoted(value.id)} is defined twice")
        keys: dict[str, Any] = {"type": value.type, "persistable": value.persistable, "external": value.weight}
        meta = None
        if shape is not None and value.dtype is not None and OPEN not in shape:
            meta = TensorMeta(shape=shape, dtype=value.dtype, stop_gradient=value.stop_gradient)
        why_unsized = why_unsized or ("its type has no fixed size" if value.shape is None else "a dimension is open")
        self.builder.declare(value.id, meta, why_unsized=why_unsized, **keys)
        self.shapes[value.id] = self.builder.registers[value.id].shape

    def declare_results(self, op: Op) -> None:
        call = Call(op, self.shapes, self.numbers)
        for position, slot in enumerate(op.results):
            for member, value in enumerate(slot):
                shape, why_unsized = self._shape(call, value, position, member)
                if shape is not None and value.shape is not None and not agrees(value.shape, shape):
                    self.misstated.add(value.id)
                if value.id not in self.builder.registers:
                    self.declare(value, shape, why_unsized)
                else:
                    self._check_rewrite(call, value, shape, why_unsized)
        for value in flat(op.results)[:1]:
            shape = self.shapes[value.id]
            if shape is None or value.dtype is None or value.id in self.changing:
                continue
            if (numbers := result_numbers(call, shape, value.dtype)) is not None:
                self.numbers[value.id] = numbers

    def notes(self) -> Iterator[str]:
        if self.reserve_spaces:
            yield (
                f"{self.reserve_spaces} batch norm reserve spaces are counted as 1 byte each: "
                "their open dimension is no batch, and only cuDNN knows it."
            )
        if self.unwritten:
            yield f"{self.unwritten} saved statistics of batch norms have no dimensions, and count as one element each."

    def _shape(self, call: Call, value: Value, position: int, member: int) -> tuple[Shape | None, str]:
        op, declared = call.op, value.shape
        if op.name in _BATCH_NORMS and value.id not in self.builder.bindings.sizes:
            if position == _RESERVE_SPACE and declared == (OPEN,):
                self.reserve_spaces += 1
                return (1,), ""
            self.unwritten += position > 0 and declared == ()
        is_statistic = op.name in _BATCH_NORMS and position > 0
        if declared is not None and not is_statistic and self._inherits_a_wrong_shape(op):
            declared = (OPEN,) * len(declared)
        is_fixed = declared is not None and OPEN not in declared
        if declared is None or (is_fixed and not any(OPEN in (v.shape or ()) for v in flat(op.operands))):
            return declared, ""
        try:
            shape = result_shape(call, self.builder.operators.get(op.name, UNKNOWN).kind, position, member)
        except NO_ANSWER as error:
            if is_fixed:
                return declared, ""
            if position and declared[:1] == (0,):  # an XShape, which is empty whatever follows the 0
                return (0,), ""
            if declared != value.shape:
                self.misstated.add(value.id)
            return None, str(error) if isinstance(error, Unknown) else f"no shape rule fits this form of {op.label}"
        # Paddle at times computes with -1 as if it were a size, so even a fixed shape is checked.
        if all(type(extent) is int and extent >= 0 for extent in shape):
            if agrees(declared, shape):
                return shape, ""
            if is_fixed and math.prod(shape) == math.prod(declared):
                return declared, ""
        self.misstated.add(value.id)
        return None, f"the operands give it the shape {quoted(list(shape))}, but the file has {list(declared)}"

    def _inherits_a_wrong_shape(self, op: Op) -> bool:
        """Paddle adds a transposed convolution's output_padding to -1, and carries on with the sum."""
        operands = flat(op.operands)
        if op.name.endswith("conv2d_transpose") and op.attrs.get("output_padding") not in (None, [], [0, 0]):
            return any(OPEN in (value.shape or ()) or value.id in self.misstated for value in operands)
        return any(value.id in self.misstated for value in operands)

    def _check_rewrite(self, call: Call, value: Value, shape: Shape | None, why_unsized: str) -> None:
        """ProgramDesc may write a variable again. It keeps its bytes, so it must keep its shape."""
        if shape != self.shapes.get(value.id) and value.id not in self.builder.bindings.sizes:
            raise InputError(
                f"tensor {quoted(value.id)} cannot be sized ({why_unsized or f'{call.op.label} changes its shape'}); "
                "give its largest size with --size TENSOR=BYTES"
            )
