"""The operators that only copy runs of bytes. A tensor whose size is a bound has no shape, and is never marked."""

from collections.abc import Container, Mapping, Sequence

from memplan.formats.builder import GraphBuilder
from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.values import OnnxValue


def mark_copies(
    builder: GraphBuilder, step: OnnxNode, values: Mapping[str, OnnxValue], constants: Container[str]
) -> None:
    operands, results = ([name for name in names if name] for names in (step.operands, step.results))
    if step.op not in ("Concat", "Split", "Slice") or not (step.operands and step.operands[0] and results):
        return
    if step.op == "Concat":
        builder.mark_concatenation(operands, results[0])
    elif step.op == "Split":
        builder.mark_split(operands[0], results)
    elif all(name in constants for name in operands[1:]) and (parameters := _slice_parameters(step, values)):
        starts, axes, steps = parameters
        if set(steps) <= {1}:
            builder.mark_slice_of_axes(operands[0], results[0], axes or range(len(starts)), starts)


def _slice_parameters(step: OnnxNode, values: Mapping[str, OnnxValue]) -> list[Sequence[int]] | None:
    """Starts, axes and steps; empty where left out. Before opset 10 they are attributes."""
    if len(step.operands) == 1:
        return [step.attribute("starts", []), step.attribute("axes", []), []]
    parameters: list[Sequence[int]] = []
    for position in (1, 3, 4):
        name = step.operands[position] if position < len(step.operands) else None
        if not name:
            parameters.append([])
        elif (array := values[name].array()) is not None and array.dtype.kind == "i":
            parameters.append(array.reshape(-1).tolist())
        else:
            return None
    return parameters
