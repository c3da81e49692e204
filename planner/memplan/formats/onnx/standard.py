"""The shapes that the ONNX standard gives the results of one node."""

from collections.abc import Mapping
from functools import lru_cache

import onnx

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.corrections import CORRECTIONS
from memplan.formats.onnx.document import domain_name
from memplan.formats.onnx.folding import ConstantFolder
from memplan.formats.onnx.values import OnnxValue, Operands, broadcast_shape, operand_at, value_of_type
from memplan.util.errors import quoted

_LONGEST_SHAPE_OPERAND = 4096
_EMPTY_MEANS_ABSENT = {"Resize": (1, 2), "Squeeze": (1,)}


class InvalidNode(Exception):
    """The node cannot run on such operands."""


def standard_results(step: OnnxNode, operands: Operands, opsets: Mapping[str, int]) -> list[OnnxValue]:
    if any(operand and not (operand.is_tensor and operand.element) for operand in operands):
        return [OnnxValue()] * len(step.results)
    operands = [operand and _as_standard(step.op, position, operand) for position, operand in enumerate(operands)]
    results = _infer_with_onnx(step, operands, opsets, with_data=False)
    is_open = any(name and result.extents is None for name, result in zip(step.results, results, strict=True))
    if is_open and any(operand and operand.contents for operand in operands):
        results = _infer_with_onnx(step, operands, opsets, with_data=True)
    if step.op in CORRECTIONS:
        results = CORRECTIONS[step.op](step, operands, results)
    first = operands[0] if operands else None
    if first and step.operator.kind == "elementwise" and results[0].shape is None:  # the first opsets have no rules
        results[0] = OnnxValue(results[0].element or (0 if step.op == "Cast" else first.element), first.shape)
    if first and step.operator.views and len({first.count, results[0].count} - {None}) == 2:
        raise InvalidNode(f"the shape {list(first.shape or ())} cannot become {list(results[0].shape or ())}")
    if step.op == "PRelu" and opsets[""] >= 7:
        _check_slope(operand_at(operands, 0), operand_at(operands, 1))
    return results


def _check_slope(image: OnnxValue, slope: OnnxValue) -> None:
    """onnxruntime enlarges the result to suit the slope, which the standard forbids and the package does not check."""
    if image.extents is None or slope.extents is None:
        return
    if OnnxValue(shape=broadcast_shape([image.extents, slope.extents])).count not in (None, image.count):
        raise InvalidNode(
            f"a slope of shape {list(slope.extents)} would enlarge its input of shape {list(image.extents)}"
        )


def _as_standard(op: str, position: int, operand: OnnxValue) -> OnnxValue | None:
    """An operand in the form that the package expects, where onnxruntime takes other forms too."""
    if operand.count == 0 and position in _EMPTY_MEANS_ABSENT.get(op, ()):
        return None
    if op == "STFT" and position == 0 and operand.shape and len(operand.shape) == 2:
        return OnnxValue(operand.element, (*operand.shape, 1))  # PyTorch leaves the last axis out
    if op == "Range" and operand.shape == (1,):
        array = operand.array()
        return OnnxValue(operand.element, (), contents=None if array is None else ConstantFolder(array.reshape(())))
    return operand


def _infer_with_onnx(step: OnnxNode, operands: Operands, opsets: Mapping[str, int], with_data: bool) -> list[OnnxValue]:
    """The node alone in a model, under fixed names, so that repeated layers are inferred once."""
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    node = model.graph.node.add(op_type=step.node.op_type, domain=domain_name(step.node.domain))
    node.attribute.extend(step.node.attribute)
    node.output.extend(f"r{position}" if name else "" for position, name in enumerate(step.results))
    for position, operand in enumerate(operands):
        node.input.append(name := f"o{position}" if operand else "")
        if operand is None:
            continue
        wanted = with_data and len(operand.shape or ()) <= 1 and (operand.count or 0) <= _LONGEST_SHAPE_OPERAND
        if wanted and (array := operand.array()) is not None:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, operand.element, operand.shape))
    serialized = model.SerializeToString()
    found = (_infer_types if len(serialized) < 4096 else _infer_types.__wrapped__)(serialized)
    return [found.get(name, OnnxValue()) for name in node.output]


@lru_cache(maxsize=4096)
def _infer_types(model: bytes) -> Mapping[str, OnnxValue]:
    try:
        entries = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise InvalidNode(quoted(str(error).rpartition("Error] ")[2].strip())) from None
    except (IndexError, OverflowError, MemoryError):
        raise InvalidNode("its attributes do not suit their shapes") from None
    if any(dim.dim_value < 0 for entry in entries for dim in entry.type.tensor_type.shape.dim):
        raise InvalidNode("a result would have a negative dimension")
    return {entry.name: value_of_type(entry.type) for entry in entries}
