"""Carries bounds, from a selection, the user or control flow, on to results whose shape is open.

A bound passes only through operators whose result cannot shrink when an operand grows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product, zip_longest

from memplan.formats.onnx import contrib, ml
from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.folding import ConstantFolder
from memplan.formats.onnx.selections import BOUNDS
from memplan.formats.onnx.standard import InvalidNode, standard_results
from memplan.formats.onnx.value_ranges import value_range_of
from memplan.formats.onnx.values import MAX_CASES, OnnxValue, Operands, broadcast_shape, join_values, operand_at

# Besides the elementwise operators and reductions.
_MONOTONE = frozenset(
    {"AveragePool", "Concat", "ConstantOfShape", "Conv", "ConvInteger", "ConvTranspose", "CumSum", "Flatten", "GRU"}
    | {"DynamicQuantizeLinear", "Gather", "GatherElements", "GatherND", "Gemm", "InstanceNormalization", "LSTM"}
    | {"LayerNormalization", "LogSoftmax", "MatMul", "MatMulInteger", "MaxPool", "Pad", "RandomNormalLike", "Range"}
    | {"RandomUniformLike", "Resize", "RoiAlign", "STFT", "Softmax", "Squeeze", "Tile", "TopK", "Transpose"}
    | {"CumProd", "DepthToSpace", "Einsum", "GridSample", "Hardmax", "LRN", "LpNormalization"}
    | {"LpPool", "OneHot", "QLinearMatMul", "RMSNormalization", "RNN", "SpaceToDepth", "Trilu", "Unsqueeze"}
)
_EXTENTS_OPERAND = {"ConstantOfShape": 0, "Pad": 1, "Range": 1, "Resize": 3, "Tile": 1, "TopK": 1}
_SHAPED_AS_FIRST = (
    "BatchNormalization",
    "GroupNormalization",
    "Scatter",
    "ScatterElements",
    "ScatterND",
    "TensorScatter",
)


def bound_results(
    step: OnnxNode, operands: Operands, results: Sequence[OnnxValue], opsets: Mapping[str, int]
) -> list[OnnxValue]:
    results = list(results)
    if step.op in BOUNDS:
        return _bound_selection(step, operands, results)
    if any(operand and (operand.cases or operand.value_range) for operand in operands):
        results = _with_cases(step, operands, results, opsets)
    first, result = operand_at(operands, 0), results[0]
    if first.bytes is not None and result.extents is None and _keeps_count(step, operands):
        if first.bits and result.bits:
            results[0] = replace(result, most_bytes=-(-(first.bytes * 8 // first.bits) * result.bits // 8))
        elif step.operator.views:
            results[0] = replace(result, most_bytes=first.bytes)
    if step.operator.kind == "reduction" and results[0].bytes is None and first.largest_shapes and result.bits:
        # Data names the axes. To reduce an empty one gives it an element.
        most = max(math.prod(max(extent, 1) for extent in shape) for shape in first.largest_shapes)
        results[0] = replace(result, most_bytes=-(-most * result.bits // 8))
    return results


def _bound_selection(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    whole = operand_at(operands, 0)
    bounds = [BOUNDS[step.op](step, operands, shape) for shape in whole.largest_shapes]
    for position, choices in enumerate(list(zip(*bounds, strict=False))[: len(results)]):
        result, bound = results[position], join_values(choices)
        if result.bytes is None:
            shapes = (result.shape or (), bound.shape or ())
            if step.op in ("Slice", "Split", "TopK") and len(shapes[0]) == len(shapes[1]):  # the standard may know more
                shape = tuple(other if one is None else one for one, other in zip(*shapes, strict=True))
                bound = _with_bounds(OnnxValue(bound.element, shape), bound.cases)
            results[position] = bound
    return results


def _keeps_count(step: OnnxNode, operands: Operands) -> bool:
    kind = step.operator.kind
    with_scalars = kind == "broadcast" and all(operand and operand.count == 1 for operand in operands[1:])
    return with_scalars or kind == "elementwise" or bool(step.operator.views) or step.op == "Transpose"


def _with_cases(
    step: OnnxNode, operands: Operands, results: list[OnnxValue], opsets: Mapping[str, int]
) -> list[OnnxValue]:
    first = operand_at(operands, 0)
    if step.op in _SHAPED_AS_FIRST:
        return [_with_bounds(results[0], first.largest_shapes), *results[1:]]
    if step.op == "Reshape":
        return [_bound_reshape(step, first, operand_at(operands, 1), results[0])]
    if step.op == "Expand":
        return [_broadcast([first, _tensor_of_shape(operand_at(operands, 1))], results[0])]
    if step.operator.kind == "broadcast":
        return [_broadcast([operand for operand in operands if operand], results[0])]
    largest = _largest_results(step, operands, opsets)
    if not largest:
        return [_bound_concat(step, operands, results[0])] if step.op == "Concat" else results
    if step.op == "ConstantOfShape":
        return [_with_bounds(replace(results[0], shape=_tensor_of_shape(first).shape), largest[0][0].largest_shapes)]
    return [
        _with_bounds(result, join_values([case[position] for case in largest]).largest_shapes)
        for position, result in enumerate(results)
    ]


def _bound_concat(step: OnnxNode, operands: Operands, result: OnnxValue) -> OnnxValue:
    """For operands with different bounds on an axis where they must agree."""
    rank, axis = len(result.shape or ()), step.attribute("axis", 0)
    parts = [operand.largest_shapes if operand else () for operand in operands]
    if not -rank <= axis < rank or not all(parts) or any(len(shape) != rank for part in parts for shape in part):
        return result
    hulls = [[max(extents) for extents in zip(*part, strict=True)] for part in parts]
    most = [min(extents) for extents in zip(*hulls, strict=True)]
    most[axis] = sum(hull[axis] for hull in hulls)
    return _with_bounds(result, [most])


def _with_bounds(result: OnnxValue, cases: Sequence[Sequence[int]]) -> OnnxValue:
    """Extents that are known stay as they are."""
    shape = result.shape
    if shape is None or None not in shape or any(len(case) != len(shape) for case in cases):
        return result
    filled = (tuple(most if known is None else known for known, most in zip(shape, c, strict=True)) for c in cases)
    return replace(result, cases=tuple(tuple(max(extent, 0) for extent in case) for case in filled))


def _tensor_of_shape(shape: OnnxValue) -> OnnxValue:
    """A tensor of the shape that this operand holds."""
    limits = value_range_of(shape)
    if limits is None or limits[0].ndim != 1 or limits[0].dtype.kind != "i":
        return OnnxValue()
    low, high = limits[0].tolist(), limits[1].tolist()
    return OnnxValue(shape=tuple(a if a == b else None for a, b in zip(low, high, strict=True)), cases=(tuple(high),))


def _broadcast(operands: Sequence[OnnxValue], result: OnnxValue) -> OnnxValue:
    shape = broadcast_shape([operand.shape or () for operand in operands])
    if shape is None or not all(operand.largest_shapes for operand in operands) or any((n or 0) < 0 for n in shape):
        return result
    axes = zip_longest(*(case[::-1] for operand in operands for case in operand.largest_shapes), fillvalue=1)
    return _with_bounds(replace(result, shape=shape), [[max(axis) for axis in axes][::-1]])


def _bound_reshape(step: OnnxNode, whole: OnnxValue, shape: OnnxValue, result: OnnxValue) -> OnnxValue:
    limits, target = value_range_of(shape), _tensor_of_shape(shape)
    if limits is None or target.shape is None or whole.shape is None or not whole.largest_shapes:
        return result
    extents, least, most = list(target.shape), limits[0].tolist(), limits[1].tolist()
    for axis, extent in enumerate(extents[: len(whole.shape)]):
        if extent == 0 and not step.attribute("allowzero", 0):
            extents[axis], least[axis] = whole.shape[axis], whole.shape[axis] or 0
            most[axis] = max(case[axis] for case in whole.largest_shapes)
        elif extent is None and least[axis] == 0 and not step.attribute("allowzero", 0):
            # A count of 0 would copy the operand's extent, if the elements allow that.
            copied = max(case[axis] for case in whole.largest_shapes)
            others = math.prod(max(n, 0) for n in (*least[:axis], *least[axis + 1 :]))
            if copied * others <= max(map(math.prod, whole.largest_shapes)):
                most[axis] = max(most[axis], copied)
    if -1 in extents:
        axis = extents.index(-1)
        others = math.prod(max(extent, 1) for extent in least)
        extents[axis], least[axis] = None, 0
        most[axis] = max(map(math.prod, whole.largest_shapes)) // others
    if any(extent < 0 for extent in least):
        return result
    return _with_bounds(replace(result, shape=tuple(extents)), [most])


def _largest_results(step: OnnxNode, operands: Operands, opsets: Mapping[str, int]) -> list[list[OnnxValue]]:
    """The results for each choice among the operands' largest shapes; nothing if that would be no bound."""
    rule = contrib.RULES.get(step.op) or ml.RULES.get(step.op)  # all are monotone
    has_window = step.op.endswith(("Conv", "ConvInteger", "STFT"))
    if has_window and any(operand and operand.cases for operand in operands[1:]):
        return []  # a larger window gives a smaller result
    if not rule and step.op not in _MONOTONE and step.operator.kind not in ("elementwise", "reduction"):
        return []
    if any(policy.s != b"stretch" for policy in step.attributes("keep_aspect_ratio_policy")):
        return []
    if step.op == "Range" and not ((delta := value_range_of(operand_at(operands, 2))) and (delta[0] > 0).all()):
        return []
    choices: list[Operands] = []
    for position, operand in enumerate(operands):
        if operand and operand.value_range and position == _EXTENTS_OPERAND.get(step.op):
            choices.append([replace(operand, value_range=None, contents=ConstantFolder(operand.value_range[1]))])
        elif operand and operand.value_range and (step.op, position) == ("Range", 0):
            choices.append([replace(operand, value_range=None, contents=ConstantFolder(operand.value_range[0]))])
        elif operand and operand.extents is None:
            choices.append([OnnxValue(operand.element, case) for case in operand.cases])
        else:
            choices.append([operand])
    if math.prod(map(len, choices)) > MAX_CASES:
        return []
    try:
        if rule:
            return [[*(rule(step, choice) or ()), *[OnnxValue()] * len(step.results)] for choice in product(*choices)]
        return [standard_results(step, choice, opsets) for choice in product(*choices)]
    except InvalidNode:
        return []
