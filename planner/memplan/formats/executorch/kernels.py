"""Which results of ExecuTorch's kernels may lie on their operands. A .pte file and an export both come here."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan.formats.builder import GraphBuilder
from memplan.formats.operators import Operator, operator_table
from memplan.model.graph import Copy

VIEW, COPY_INTO, COPY_INDEX = "executorch_prim::et_view.default", "copy_", "executorch_prim::et_copy_index.tensor"

# With a result of the operand's size, type and dim order, these write the operand's bytes as they are.
_COPIES = {
    *("alias_copy.out", "clone.out", "detach_copy.out", "lift_fresh_copy.out", "view_copy.out", "_to_copy.out"),
    *("squeeze_copy.dim_out", "squeeze_copy.dims_out", "unsqueeze_copy.out"),
    *("dim_order_ops::_clone_dim_order.out", "dim_order_ops::_to_dim_order_copy.out"),
}


class Operand(NamedTuple):
    """A tensor as a kernel sees it."""

    register: str | None  # None if it is in one of several, depending on the branches that were taken
    storage: frozenset[str]  # the registers, none of them a view, in which it may lie
    shape: tuple[int, ...]  # the upper bounds, unless it is static
    dtype: str
    dim_order: tuple[int, ...]
    is_static: bool

    @property
    def is_contiguous(self) -> bool:
        return list(self.dim_order) == sorted(self.dim_order)


class Unknown:
    """An argument that no rule can use, such as a number that is only known when the program runs."""


Argument = Operand | int | list["Argument"] | Unknown | None


def kernel_table() -> Mapping[str, Operator]:
    return operator_table(__package__)


def overwritable(op: str, arguments: Sequence[Argument], results: Sequence[Operand]) -> list[str]:
    """The registers that the kernel's first result may be written over. `arguments` are those before the results."""
    kernel, result = kernel_table()[op], results[0]
    operands = [argument for argument in arguments if isinstance(argument, Operand)]
    listed = [one for items in arguments if isinstance(items, list) for one in items if isinstance(one, Operand)]
    if result.dtype.startswith("complex"):  # these take paths of their own through the kernels
        return []
    is_pointwise = kernel.kind in ("elementwise", "broadcast") and len(results) == 1
    if not all(one.is_contiguous for one in (result, *operands)) and not (
        is_pointwise and all(_are_alike(operand, result) for operand in operands)
    ):
        return []
    # These are not read in step with the writing, as when a tensor is scattered into itself or is its own index.
    read_freely = [one for one in (*operands, *listed) if not (is_pointwise and _are_alike(one, result))]
    allowed = (arguments[position] for position, _ in kernel.inplace if position < len(arguments))
    return [
        operand.register
        for operand in allowed
        if isinstance(operand, Operand) and operand.register and _are_alike(operand, result)
        if kernel.kind != "broadcast" or not _may_be_broadcast(operand, operands)
        if all(other is operand or other.storage.isdisjoint(operand.storage) for other in read_freely)
    ]


def _are_alike(one: Operand, other: Operand) -> bool:
    return (one.shape, one.dtype, one.dim_order) == (other.shape, other.dtype, other.dim_order)


def _may_be_broadcast(operand: Operand, operands: Sequence[Operand]) -> bool:
    """Equal bounds do not make equal shapes: a dynamic dimension may be 1 in one operand and not in another."""
    others = (other for other in operands if other is not operand)
    return not operand.is_static and any(math.prod(other.shape) > 1 for other in others)


def claim_aliases(builder: GraphBuilder, op: str, arguments: Sequence[Argument], results: Sequence[Operand]) -> None:
    """For a kernel of the table whose task has been added. Each result is a register that the task writes."""
    if not (results and arguments and (result := results[0].register)):
        return
    for name in overwritable(op, arguments, results):
        builder.allow_overwrite(result, name)
    first = arguments[0]
    if isinstance(first, Operand) and first.register and _is_plain_copy(op, first, arguments[1:], results[0]):
        builder.allow_overwrite(result, first.register)
        builder.change(result, copy_of=(Copy(first.register),))
    elif _dense_registers(results):
        _mark_parts(builder, op, arguments, results)


def _is_plain_copy(op: str, operand: Operand, others: Sequence[Argument], result: Operand) -> bool:
    size = math.prod(operand.shape)
    if not size or size != math.prod(result.shape) or operand.dtype != result.dtype:
        return False
    if not (operand.is_contiguous and result.is_contiguous):
        return op in _COPIES and op != "view_copy.out" and _are_alike(operand, result)
    match op, others:
        case "expand_copy.out", _:
            return operand.is_static
        case "permute_copy.out", [list(axes)] if operand.shape:
            order = [axis % len(operand.shape) for axis in axes if isinstance(axis, int)]
            long_axes = [axis for axis in order if operand.shape[axis] > 1]
            return len(order) == len(operand.shape) and long_axes == sorted(long_axes)
    return op in _COPIES


def _dense_registers(arguments: Sequence[Argument]) -> list[str]:
    """Empty unless every argument is a contiguous tensor of a fixed shape, since only then are its parts fixed."""
    dense = [one for one in arguments if isinstance(one, Operand) and one.is_static and one.is_contiguous]
    names = [one.register for one in dense if one.register]
    return names if len(names) == len(arguments) else []


def _mark_parts(builder: GraphBuilder, op: str, arguments: Sequence[Argument], results: Sequence[Operand]) -> None:
    outputs, whole = _dense_registers(results), arguments[0]
    if op == "cat.out" and isinstance(whole, list) and (parts := _dense_registers(whole)):
        builder.mark_concatenation(parts, outputs[0])
    if not (isinstance(whole, Operand) and whole.shape and whole.register and _dense_registers([whole])):
        return
    match op, arguments[1:]:
        case "split_copy.Tensor_out" | "split_with_sizes_copy.out", _:
            builder.mark_split(whole.register, outputs)
        case "slice_copy.Tensor_out", [int(axis), int() | None as start, _, 1]:
            builder.mark_slice_of_axes(whole.register, outputs[0], [axis], [start or 0])
        case "select_copy.int_out", [int(axis), int(index)] if whole.dtype == results[0].dtype:
            axis, size = axis % len(whole.shape), builder.registers[outputs[0]].bytes
            extent = whole.shape[axis]
            is_one_run = math.prod(whole.shape[:axis]) == 1 and size * extent == builder.registers[whole.register].bytes
            if size and is_one_run and -extent <= index < extent:
                builder.change(outputs[0], copy_of=(Copy(whole.register, -(index % extent) * size),))
