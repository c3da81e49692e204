"""Declares a program's values, each with its true size or a bound on it, or else as one that needs the user's help."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from memplan.formats.inlining import InliningBuilder
from memplan.formats.operators import UNKNOWN
from memplan.formats.paddle.calls import RULE_FAILURES, Numbers, PaddleCall, Pending
from memplan.formats.paddle.element_rules import result_numbers
from memplan.formats.paddle.extents import AtMost, Unknown, always_equal, holds, is_bounded, join_shapes, renew_bounds
from memplan.formats.paddle.program import (
    OPEN,
    Op,
    PaddleProgram,
    PaddleValue,
    Shape,
    agrees,
    all_ops,
    flatten_values,
    is_open,
)
from memplan.formats.paddle.shape_rules import result_shape
from memplan.model.dtypes import tensor_bytes
from memplan.model.tensors import TensorMeta
from memplan.model.wording import Names
from memplan.util.errors import InputError, listed, quoted

_BATCH_NORMS = ("batch_norm", "sync_batch_norm")
# The results, by position, that a kernel keeps for its own use and sizes as it likes.
_RESERVE_SPACES = {"batch_norm": (5,), "sync_batch_norm": (5,), "rnn": (1, 3)}


class PaddleSizer:
    def __init__(self, builder: InliningBuilder, program: PaddleProgram) -> None:
        self.builder = builder
        self.given_shapes, self.given_sizes = builder.bindings.shapes, builder.bindings.sizes
        self.shapes: dict[str, Shape | None] = {}
        self.numbers: dict[str, Numbers] = {}
        self.pending: set[str] = set()  # values that need a shape from the user, or follow from one that does
        self.misstated: set[str] = set()  # values whose shape in the file is not to be believed
        self.corrected: list[str] = []
        self.assumed: dict[str, str] = {}  # the operator of each value whose saved shape no rule could check
        self.reserve_spaces: Counter[str] = Counter()
        self.unwritten = 0
        ops = list(all_ops(program.main))
        writes = Counter(value.id for op in ops for value in flatten_values(op.results))
        self.rewritten = {name for name, count in writes.items() if count > 1}
        # The elements of these change as the program runs, so no shape may be worked out from them.
        self.changing = self.rewritten | {value.id for value in (*program.inputs, *program.given)}
        self.changing |= {value.id for op in ops if op.name.endswith("_") for value in flatten_values(op.operands)}

    def declare_given(self, value: PaddleValue, shape: Shape | None, why_unsized: str) -> None:
        """For an input, a weight or state."""
        if value.id in self.given_shapes:
            shape = self._given_shape(value, shape)
        if shape is None or is_open(shape):
            why_unsized = why_unsized or (
                "its type has no fixed size" if shape is None else "the file leaves a dimension open"
            )
            shape = None
        self._declare(value, shape, why_unsized)

    def declare_results(self, op: Op) -> None:
        call = PaddleCall(op, self.shapes, self.numbers, self.pending)
        for position, slot in enumerate(op.results):
            for member, value in enumerate(slot):
                shape, why_unsized = None, ""
                try:
                    shape = self._result_shape(call, value, position, member)
                except Pending:
                    self.pending.add(value.id)
                except Unknown as error:
                    why_unsized = str(error)
                if value.id in self.builder.registers:
                    self._check_rewrite(op, value, shape, why_unsized)
                else:
                    self._declare(value, shape, why_unsized)
        for value in flatten_values(op.results)[:1]:
            self._find_numbers(call, value)

    def record_copy(self, value: PaddleValue, sources: Sequence[PaddleValue], is_carried: bool = False) -> None:
        """Takes note of a register that a branch or a loop has declared, and fills from one of the sources."""
        name, builder = value.id, self.builder
        shapes = [shape for source in sources if (shape := self.shapes.get(source.id)) is not None]
        is_known = len(shapes) == len(sources) and len(set(map(len, shapes))) == 1 and name not in self.given_sizes
        shape = renew_bounds(join_shapes(shapes)) if is_known else None
        if name in self.given_shapes:
            is_fixed = shape is not None and not is_carried
            shape = self._given_shape(value, shape) if is_fixed else self._largest_shape(value, shapes)
            if builder.registers[name].view_of is None and not is_fixed:
                size = max(tensor_bytes(tuple(map(int, shape)), value.dtype or ""), builder.registers[name].bytes)
                builder.change(name, bytes=size, shape=None)
        elif any(source.id in self.pending for source in sources):
            self.pending.add(name)
        self.shapes[name] = shape
        self._compare_with_saved(value, shape)
        if value.persistable:
            builder.forbid_sharing([name])

    def check_carried(self, carried: Sequence[PaddleValue], yielded: Sequence[PaddleValue]) -> bool:
        """Whether every value that a loop carries has its size. The body was sized for the shapes at its entry."""
        for value, source in zip(carried, yielded, strict=True):
            old, new = self.shapes[value.id], self.shapes.get(source.id)
            if old is None or new is None:
                continue
            if not holds(old, new):
                self._mark_unsized(value.id, "its shape changes from one iteration to the next")
            elif old != new:  # a smaller value may lie in the larger one's place
                self.builder.change(value.id, shape=None)
        return self.pending.isdisjoint(value.id for value in (*carried, *yielded))

    def same_shape(self, one: str, other: str) -> bool:
        return always_equal(self.shapes.get(one) or (), self.shapes.get(other) or ())

    def notes(self, names: Names) -> Iterator[str]:
        if bounded := [names.register(name) for name, shape in self.shapes.items() if is_bounded(shape or ())]:
            yield (
                f"The size of {listed(bounded, 4)} depends on data or on rounding, "
                "so the plan allows for the largest size possible."
            )
        if self.corrected:
            wrong = listed(map(names.register, self.corrected), 4)
            yield f"The file has a wrong shape for {wrong}, so memplan worked it out from the operator's inputs."
        if self.assumed:
            yield (
                "memplan cannot check the shapes that the file gives for the results of "
                f"{listed(dict.fromkeys(self.assumed.values()))}. "
                f"If one is wrong, correct it with --shape TENSOR=2x3, where TENSOR is among {listed(self.assumed)}."
            )
        if count := self.reserve_spaces["batch_norm"] + self.reserve_spaces["sync_batch_norm"]:
            yield (
                f"Only cuDNN knows the size of a batch norm's reserve space. The model has {count}, "
                "counted as 1 byte each, so allow more on a GPU."
            )
        if count := self.reserve_spaces["rnn"]:
            yield (
                "Only cuDNN knows the size of an rnn's reserve space and dropout state. "
                f"The model has {count} of these, counted as 1 byte each, so allow more on a GPU."
            )
        if self.unwritten:
            yield (
                f"The file gives no shape for {self.unwritten} saved statistics of batch norms, "
                "which inference does not use, so they count as one element each."
            )

    def _declare(self, value: PaddleValue, shape: Shape | None, why_unsized: str) -> None:
        name = value.id
        if name in self.builder.registers:
            raise InputError(f"tensor {quoted(name)} is defined twice")
        keys: dict[str, Any] = {"type": value.type, "persistable": value.persistable, "external": value.weight}
        meta = None
        if shape is not None and value.dtype is not None:
            meta = TensorMeta(shape=tuple(map(int, shape)), dtype=value.dtype, stop_gradient=value.stop_gradient)
        self.builder.declare(name, meta, why_unsized=why_unsized, **keys)
        self.shapes[name] = shape
        if name in self.pending:
            self.builder.unsized.pop(name, None)
        elif name in self.builder.unsized:
            self.pending.add(name)

    def _mark_unsized(self, name: str, why_unsized: str) -> None:
        self.builder.unsized[name] = why_unsized
        self.pending.add(name)

    def _find_numbers(self, call: PaddleCall, value: PaddleValue) -> None:
        shape = self.shapes[value.id]
        if shape is None or value.dtype is None or value.id in self.changing:
            return
        try:
            if (numbers := result_numbers(call, shape, value.dtype)) is not None:
                self.numbers[value.id] = numbers
        except Pending:
            self.pending.add(value.id)

    def _result_shape(self, call: PaddleCall, value: PaddleValue, position: int, member: int) -> Shape:
        if value.shape is None and value.id not in self.given_shapes:
            raise Unknown("its type has no fixed size")
        if (shape := self._side_result_shape(call.op, value, position)) is not None:
            return shape
        try:
            shape = self._shape_by_rule(call, value, position, member)
        except Unknown as error:
            shape = self._shape_without_rule(call.op, value, position, error)
        else:
            if value.id in self.given_shapes:
                is_rewritten = value.id in self.rewritten
                shape = self._largest_shape(value, [shape]) if is_rewritten else self._given_shape(value, shape)
            elif value.shape is not None and not agrees(value.shape, shape) and 0 not in shape:
                self.corrected.append(value.id)
        self._compare_with_saved(value, shape)
        return shape

    def _side_result_shape(self, op: Op, value: PaddleValue, position: int) -> Shape | None:
        """For the results that Paddle saves no true shape for, because inference makes no use of them."""
        name, is_training = op.name.removesuffix("_"), op.attrs.get("is_test") is False
        if not op.understood or value.id in self.given_sizes or value.id in self.given_shapes:
            return None
        if position in _RESERVE_SPACES.get(name, ()):
            if name == "rnn" and is_training and position == _RESERVE_SPACES[name][-1]:
                raise Unknown("in training, the kernel decides how much of its work it keeps")
            if value.id in self.builder.registers:
                return self.shapes[value.id]
            if name == "rnn" or value.shape == (OPEN,):
                self.reserve_spaces[name] += 1
                return (1,)
            self.unwritten += value.shape == ()
            return None if is_open(value.shape or ()) else value.shape
        if position and value.shape == () and not is_training and name in (*_BATCH_NORMS, "dropout"):
            self.unwritten += name in _BATCH_NORMS
            return ()
        return None

    def _shape_by_rule(self, call: PaddleCall, value: PaddleValue, position: int, member: int) -> Shape:
        op, saved = call.op, value.shape
        # With every operand as the file has it, Paddle worked the saved shape out just as a run does.
        is_fixed = saved is not None and not is_open(saved)
        is_settled = is_fixed and all(map(self._is_as_saved, flatten_values(op.operands)))
        try:
            shape = result_shape(call, self.builder.operators.get(op.name, UNKNOWN).kind, position, member)
        except Unknown:
            raise
        except (InputError, *RULE_FAILURES) as error:
            if isinstance(error, InputError) and not is_settled:
                raise
            raise Unknown(f"no shape rule fits this form of {op.label}") from None
        if not all(type(extent) in (int, AtMost) and extent >= 0 for extent in shape):
            raise Unknown(f"the operands give it the shape {quoted(list(shape))}")
        if shape == () and saved == (1,):  # older versions have no scalars, and their operators expect a list
            return saved
        if is_settled and not is_bounded(shape) and math.prod(shape) < math.prod(saved or ()):
            raise Unknown(f"the operands give it the shape {list(shape)}, which is smaller than the saved one")
        return shape

    def _shape_without_rule(self, op: Op, value: PaddleValue, position: int, why: Unknown) -> Shape:
        """The user's shape, or else the file's if nothing speaks against it."""
        saved, operands = value.shape, flatten_values(op.operands)
        is_doubtful = any(operand.id in self.misstated for operand in operands)
        is_xshape = position > 0 and saved is not None and saved[:1] == (0,)  # empty, whatever follows the 0
        if not is_xshape and 0 in (saved or ()):  # Paddle has added 1 to an open extent
            is_doubtful |= any(is_open(operand.shape or ()) for operand in operands)
        if value.id in self.given_shapes and value.id in self.rewritten:
            return self._largest_shape(value, [])
        if value.id in self.given_shapes:
            return self._given_shape(value, saved if is_open(saved or ()) and not is_doubtful else None)
        if is_xshape:
            return (0,) if is_open(saved or ()) else saved or ()
        if value.persistable and (state := self.shapes.get(value.id)) is not None:
            return state
        if saved is None or is_open(saved) or is_doubtful or value.id in self.given_sizes:
            if is_doubtful or not is_open(saved or ()):
                self.misstated.add(value.id)
            raise why
        stores = self.builder.operators.get(op.name, UNKNOWN).stores
        if value.id not in self.builder.registers and all(result != position for _, result in stores):
            self.assumed[value.id] = op.label
        return saved

    def _given_shape(self, value: PaddleValue, known: Shape | None) -> Shape:
        """The user may lower a bound. The extent still depends on data, and so stays a bound."""
        given = self.given_shapes[value.id]
        if value.dtype is None:
            raise InputError(
                f"--shape: {quoted(value.id)} is not a dense tensor; give its bytes with --size TENSOR=BYTES"
            )
        if known is None:
            return given
        if not (agrees(known, given) or holds(known, given)):
            most = "at most " if is_bounded(known) else ""
            raise InputError(f"--shape: {quoted(value.id)} is {most}{list(known)}, so it cannot be {list(given)}")
        return tuple(AtMost(n) if isinstance(old, AtMost) else n for old, n in zip(known, given, strict=True))

    def _largest_shape(self, value: PaddleValue, sources: Sequence[Shape]) -> Shape:
        """The user's shape for a value that is filled more than once. It bounds each open extent."""
        given = self._given_shape(value, None)
        saved = value.shape if value.shape is not None and len(value.shape) == len(given) else (OPEN,) * len(given)
        shape = tuple(n if n == old else AtMost(n) for old, n in zip(saved, given, strict=True))
        for source in sources:
            if not holds(shape, source):
                raise InputError(f"--shape: {quoted(value.id)} must hold {list(source)}, so it cannot be {list(given)}")
        return shape

    def _compare_with_saved(self, value: PaddleValue, shape: Shape | None) -> None:
        """Paddle worked later shapes out from the saved one, so they are in doubt if it is."""
        if value.shape is None or shape is None:
            return
        true = tuple(OPEN if isinstance(extent, AtMost) else extent for extent in shape)
        if min(value.shape, default=0) < OPEN or not (agrees(value.shape, true) or {value.shape, true} == {(), (1,)}):
            self.misstated.add(value.id)

    def _is_as_saved(self, value: PaddleValue) -> bool:
        return value.id not in self.misstated and not is_open(value.shape or ())

    def _check_rewrite(self, op: Op, value: PaddleValue, shape: Shape | None, why_unsized: str) -> None:
        """ProgramDesc may write a variable again. It keeps its bytes, so the new value must fit its shape."""
        old = self.shapes.get(value.id)
        if value.id in self.pending:
            return
        if value.id in self.given_sizes:
            self.shapes[value.id] = shape if shape is not None and old is not None and holds(old, shape) else None
        elif old is None or shape is None or not (holds(old, shape) or {old, shape} == {(), (1,)}):
            self._mark_unsized(value.id, why_unsized or f"{op.label} changes its shape")
        else:
            self.shapes[value.id] = renew_bounds(old)
