"""Where the onnx package infers no shape, or not the one that onnxruntime produces. Each amends what it inferred."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.values import OnnxValue, Operands, Shape, broadcast_shape, has_axes, operand_at

_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def _numbers(operands: Operands, position: int, default: Sequence[int] | None = None) -> Sequence[Any] | None:
    """`default` stands for an operand that is left out, and None for one whose contents are not known."""
    if position >= len(operands) or (operand := operands[position]) is None:
        return default
    array = operand.array()
    return None if array is None or array.dtype.kind not in "iuf" else list(array.ravel().tolist())


def _dropout(_: OnnxNode, __: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """The mask has the input's shape. Before opset 10 it has its element type too."""
    return [results[0], *(OnnxValue(mask.element or results[0].element, results[0].shape) for mask in results[1:])]


def _batch_normalization(_: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """Each statistic is like the mean that came in."""
    mean = operand_at(operands, 3)
    return [results[0], *(result if result.shape else OnnxValue(mean.element, mean.shape) for result in results[1:])]


def _pool(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """With ceil_mode, a window that would start in the padding is dropped. Only opset 22 says so."""
    image, found = operand_at(operands, 0).shape, results[0].shape
    if not step.attribute("ceil_mode", 0) or image is None or found is None or len(image) != len(found):
        return results
    strides, pads = step.attribute("strides", []) + [1] * len(image), step.attribute("pads", []) + [0] * len(image)
    shape = list(found[:2])
    for extent, windows, stride, pad in zip(image[2:], found[2:], strides, pads, strict=False):
        shape.append(None if extent is None or windows is None else windows - ((windows - 1) * stride >= extent + pad))
    return [replace(result, shape=tuple(shape)) for result in results]


def _conv_transpose(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """The package drops axes when output_shape is below the input's, and adds output_padding to a SAME result."""
    image, found = operand_at(operands, 0).shape, results[0].shape
    if image is None or found is None:
        return [replace(results[0], shape=None)]
    spatial: Sequence[int | None] = found[2:]
    if asked := step.attribute("output_shape", []):
        spatial = [extent if extent >= 0 else None for extent in asked[2 - len(image) :]]
    elif any(padding.s.startswith(b"SAME") for padding in step.attributes("auto_pad")):
        axes = zip(spatial, image[2:], step.attribute("strides", []) + [1] * len(image), strict=False)
        spatial = [None if n is None or extent is None else min(n, extent * stride) for n, extent, stride in axes]
    shape = (*found[:2], *spatial)
    return [replace(results[0], shape=shape if len(shape) == len(image) else None)]


def _resize(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """Runtimes scale in single precision, where 10 x 1.4 is 14. The package gets 13."""
    image, found = operand_at(operands, 0).shape, results[0].shape
    stated = step.attributes("scales")
    scales = list(stated[0].floats) if stated else _numbers(operands, 1 if len(operands) == 2 else 2)
    if not scales or image is None or found is None or len(found) != len(image):
        return results
    shape = list(found)
    for axis, scale in zip(step.attribute("axes", []) or range(len(image)), scales, strict=False):
        if (extent := image[axis]) is not None and shape[axis] is not None:
            shape[axis] = int(np.float32(extent) * np.float32(scale)) if 0 < scale < 2**40 else None
    return [replace(results[0], shape=tuple(shape))]


def _range(_: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """Runtimes count the steps in double precision."""
    bounds = [number for position in range(3) for number in _numbers(operands, position) or ()]
    if len(bounds) != 3 or not isinstance(bounds[0], float):
        return results
    steps = (bounds[1] - bounds[0]) / bounds[2] if bounds[2] else math.inf
    return [replace(results[0], shape=(max(math.ceil(steps), 0) if abs(steps) < 2**62 else None,))]


def _slice(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """Before opset 10 the package does not clamp. To onnxruntime the largest integer is the end in either direction."""
    whole = operand_at(operands, 0).shape
    starts = _numbers(operands, 1, step.attribute("starts", []))
    ends = _numbers(operands, 2, step.attribute("ends", []))
    axes = _numbers(operands, 3, step.attribute("axes", []) or range(len(starts or ())))
    strides = _numbers(operands, 4, [1] * len(starts or ()))
    if whole is None or not starts or not ends or not axes or not strides or 0 in strides:
        return results
    if not all(isinstance(n, int) for n in (*starts, *ends, *axes, *strides)):
        return results
    if len({len(starts), len(ends), len(axes), len(strides)}) > 1 or not has_axes(whole, *axes):
        return results
    shape = list(whole)
    for start, end, axis, stride in zip(starts, ends, axes, strides, strict=True):
        if extent := whole[axis]:
            window = slice(max(start, -extent), None if end in _LARGEST_INTEGERS else end, stride)
            shape[axis] = len(range(extent)[window])
    return [replace(results[0], shape=tuple(shape))]


def _max_unpool(_: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """The package does not read output_shape."""
    asked = _numbers(operands, 2)
    is_shape = asked and all(isinstance(extent, int) and extent >= 0 for extent in asked)
    return [replace(results[0], shape=tuple(asked or ()))] if is_shape else results


def _lettered_axes(term: str, rank: int) -> list[tuple[str, int]]:
    before, _, after = term.partition("...")
    return [*zip(before, range(rank), strict=False), *zip(after[::-1], range(rank - 1, -1, -1), strict=False)]


def _einsum(step: OnnxNode, operands: Operands, results: list[OnnxValue]) -> list[OnnxValue]:
    """Runtimes broadcast an axis of 1 against another with its letter. The package takes the first that it meets."""
    equation = b"".join(a.s for a in step.attributes("equation")).decode("latin-1").replace(" ", "")
    terms, arrow, output = equation.partition("->")
    if (found := results[0].shape) is None:
        return results
    extents: dict[str, list[Shape]] = {}
    for term, operand in zip(terms.split(","), operands, strict=False):
        if operand is None or operand.shape is None:
            return [replace(results[0], shape=None)]
        for letter, axis in _lettered_axes(term, len(operand.shape)):
            extents.setdefault(letter, []).append((operand.shape[axis],))
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, uses in extents.items() if len(uses) == 1))
    shape = list(found)
    for letter, axis in _lettered_axes(output, len(shape)):
        uses = extents.get(letter, [(None,)])
        (shape[axis],) = broadcast_shape(uses) or max(uses, key=lambda use: use[0] or 0)  # bounds may differ
    return [replace(results[0], shape=tuple(shape))]


CORRECTIONS: Mapping[str, Callable[[OnnxNode, Operands, list[OnnxValue]], list[OnnxValue]]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "BatchNormalization": _batch_normalization,
    "ConvTranspose": _conv_transpose,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "MaxUnpool": _max_unpool,
    "Range": _range,
    "Slice": _slice,
}
