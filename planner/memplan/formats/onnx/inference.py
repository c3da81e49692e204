"""The results of one node, from what is known of its operands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

import onnx

from memplan.errors import quoted
from memplan.formats.onnx import contrib, folding
from memplan.formats.onnx.blocks import Step
from memplan.formats.onnx.corrections import CORRECTIONS
from memplan.formats.onnx.document import domain_name
from memplan.formats.onnx.rules import RULES
from memplan.formats.onnx.values import MAX_CASES, Operands, Value, either, value_of_type

# Besides the elementwise operators and reductions: no result of these shrinks when an operand grows.
_MONOTONE = frozenset(
    {"Concat", "Conv", "Flatten", "Gather", "GatherElements", "GatherND", "Gemm", "MatMul", "Reshape", "RoiAlign"}
    | {"ScatterElements", "ScatterND", "Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze"}
    | {"AveragePool", "LayerNormalization", "LogSoftmax", "MaxPool", "Softmax"}
)
_LONGEST_SHAPE_OPERAND = 4096


class Unfit(Exception):
    """The node cannot run on such operands."""


def schema_of(step: Step, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_name(step.node.domain)
    try:
        return onnx.defs.get_schema(step.node.op_type, opsets[domain], domain)
    except (KeyError, onnx.defs.SchemaError):
        return None


def infer(step: Step, operands: Operands, opsets: Mapping[str, int]) -> list[Value]:
    """One value for each of the node's outputs. One without a size says why."""
    if step.op == "com.microsoft.FusedConv":  # its activation and its fourth operand, an addend, keep the shape
        conv = onnx.NodeProto(op_type="Conv", attribute=step.node.attribute)
        return infer(replace(step, node=conv, op="Conv", operands=step.operands[:2]), operands[:2], opsets)
    schema = schema_of(step, opsets)
    try:
        if schema:
            _check_arity(step, schema)
        rule = RULES.get(step.op) if schema else contrib.RULES.get(step.op)
        results = rule(step, operands) if rule else None
        if results is None and schema:
            results = _with_contents(step, operands, _exact(step, operands, opsets), opsets)
            if any(result.bytes is None for result in results):
                results = _bounded(step, operands, results, opsets)
    except Unfit as error:
        return [Value(why=f"{step.label} cannot run on its operands: {error}")] * len(step.results)
    results = [*(results or ()), *[Value()] * len(step.results)][: len(step.results)]
    return [r if r.bytes is not None else replace(r, why=_why(step, operands, r, bool(schema))) for r in results]


def unread_weight(step: Step, operands: Operands) -> str | None:
    """An operand that could well be a shape, had the file not put it outside."""
    for name, operand in zip(step.operands, operands, strict=True):
        if operand and operand.is_weight and not operand.contents and len(operand.shape or ()) <= 1:
            return name
    return None


def _why(step: Step, operands: Operands, result: Value, is_standard: bool) -> str:
    if result.element == onnx.TensorProto.STRING:
        return "it holds strings"
    for name, operand in zip(step.operands, operands, strict=True):
        if operand and operand.bytes is None:
            return f"it is computed from {quoted(name)}"
    if name := unread_weight(step, operands):
        return f"it may depend on the weight {quoted(name)}, whose external data is never read"
    if not is_standard:
        return f"no shape rule is known for {step.label}"
    return f"the result of {step.label} depends on data"


def _check_arity(step: Step, schema: onnx.defs.OpSchema) -> None:
    if not schema.min_input <= len(step.operands) <= schema.max_input:
        raise Unfit(f"it has {len(step.operands)} inputs")
    if not schema.min_output <= len(step.results) <= schema.max_output:
        raise Unfit(f"it has {len(step.results)} outputs")
    for position, name in enumerate(step.operands):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if name is None and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise Unfit(f"its input {formal.name} is missing")


def _exact(step: Step, operands: Operands, opsets: Mapping[str, int]) -> list[Value]:
    if any(operand and not (operand.is_tensor and operand.element) for operand in operands):
        return [Value()] * len(step.results)
    results = _by_onnx(step, operands, opsets, with_data=False)
    is_open = any(name and result.extents is None for name, result in zip(step.results, results, strict=True))
    if is_open and any(operand and operand.contents for operand in operands):
        results = _by_onnx(step, operands, opsets, with_data=True)
    if step.op in CORRECTIONS:
        results = CORRECTIONS[step.op](step, operands, results)
    first = operands[0] if operands else None
    if first and step.operator.kind == "elementwise" and results[0].shape is None:  # the first opsets have no rules
        results[0] = Value(results[0].element or (0 if step.op == "Cast" else first.element), first.shape)
    if first and step.operator.views and len({first.count, results[0].count} - {None}) == 2:
        raise Unfit(f"the shape {list(first.shape or ())} cannot become {list(results[0].shape or ())}")
    return results


def _by_onnx(step: Step, operands: Operands, opsets: Mapping[str, int], with_data: bool) -> list[Value]:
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
        if wanted and operand.contents and (array := operand.contents.get()) is not None:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, operand.element, operand.shape))
    serialized = model.SerializeToString()
    found = (_inferred if len(serialized) < 4096 else _inferred.__wrapped__)(serialized)
    return [found.get(name, Value()) for name in node.output]


@lru_cache(maxsize=4096)
def _inferred(model: bytes) -> Mapping[str, Value]:
    try:
        entries = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise Unfit(quoted(str(error).rpartition("Error] ")[2].strip())) from None
    except (IndexError, OverflowError, MemoryError):
        raise Unfit("its attributes do not suit them") from None
    if any(dim.dim_value < 0 for entry in entries for dim in entry.type.tensor_type.shape.dim):
        raise Unfit("a result would have a negative dimension")
    return {entry.name: value_of_type(entry.type) for entry in entries}


def _with_contents(step: Step, operands: Operands, results: Sequence[Value], opsets: Mapping[str, int]) -> list[Value]:
    if step.op not in folding.FOLDABLE or any(operand and not operand.contents for operand in operands):
        return list(results)
    sources = [operand.contents if operand else None for operand in operands]
    folded = []
    for position, result in enumerate(results):
        contents = folding.Contents(None, step.node, sources, position, opsets, result.element, result.extents)
        if step.op in folding.SELECTIONS and (array := contents.get()) is not None:
            result = Value(result.element, array.shape)
        is_small = result.count is not None and result.count <= folding.MAX_ELEMENTS
        folded.append(replace(result, contents=contents) if is_small else result)
    return folded


def _bounded(step: Step, operands: Operands, results: Sequence[Value], opsets: Mapping[str, int]) -> list[Value]:
    """Carry the bounds of operands, from --size or from control flow, over to results whose shape is open."""
    first = operands[0] if operands else None
    largest = _at_largest(step, operands, opsets)
    bounded = []
    for position, result in enumerate(results):
        if result.bytes is None and result.shape is not None and largest:
            found = either([case[position] for case in largest])
            result = replace(result, cases=found.largest_shapes)
        if result.bytes is None and first and first.cases and result.shape and step.op in ("Slice", "Split"):
            cases = (zip(result.shape, case, strict=True) for case in first.cases)
            result = replace(result, cases=tuple(tuple(b if d is None else d for d, b in case) for case in cases))
        if (
            result.bytes is None
            and position == 0
            and first
            and first.bytes is not None
            and _keeps_count(step, operands)
        ):
            if first.bits and result.bits:
                result = replace(result, most_bytes=-(-(first.bytes * 8 // first.bits) * result.bits // 8))
            elif step.operator.views:
                result = replace(result, most_bytes=first.bytes)
        bounded.append(result)
    return bounded


def _keeps_count(step: Step, operands: Operands) -> bool:
    kind = step.operator.kind
    with_scalars = kind == "broadcast" and all(operand and operand.count == 1 for operand in operands[1:])
    return with_scalars or kind == "elementwise" or bool(step.operator.views) or step.op == "Transpose"


def _at_largest(step: Step, operands: Operands, opsets: Mapping[str, int]) -> list[list[Value]]:
    """The results for each choice among the operands' largest shapes; nothing if that would be no bound."""
    if step.op not in _MONOTONE and step.operator.kind not in ("elementwise", "broadcast", "reduction"):
        return []
    if not any(operand and operand.cases for operand in operands):
        return []
    choices: list[Operands] = [
        [Value(operand.element, case) for case in operand.cases] if operand and operand.extents is None else [operand]
        for operand in operands
    ]
    if math.prod(map(len, choices)) > MAX_CASES:
        return []
    try:
        return [_exact(step, choice, opsets) for choice in product(*choices)]
    except Unfit:
        return []
