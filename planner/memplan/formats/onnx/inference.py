"""The results of one node, from what is known of its operands."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from memplan.formats.onnx import contrib, folding, ml, sequences
from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.bounds import bound_results
from memplan.formats.onnx.document import domain_name
from memplan.formats.onnx.selections import BOUNDS
from memplan.formats.onnx.standard import InvalidNode, standard_results
from memplan.formats.onnx.value_ranges import with_value_range
from memplan.formats.onnx.values import OnnxValue, Operands, known_constant, operand_at, value_of_weight
from memplan.util.errors import listed, quoted

_Tensor = onnx.TensorProto


def schema_of(step: OnnxNode, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_name(step.node.domain)
    try:
        return onnx.defs.get_schema(step.node.op_type, opsets[domain], domain)
    except (KeyError, onnx.defs.SchemaError):
        return None


def has_rule(step: OnnxNode, opsets: Mapping[str, int]) -> bool:
    return bool(schema_of(step, opsets)) or step.op in contrib.RULES or step.op in BOUNDS


def infer(step: OnnxNode, operands: Operands, opsets: Mapping[str, int]) -> list[OnnxValue]:
    """One value for each of the node's outputs. One without a size says why."""
    schema = schema_of(step, opsets)
    try:
        if schema:
            _check_arity(step, schema)
        rule = RULES.get(step.op) if schema else contrib.RULES.get(step.op)
        results = rule(step, operands) if rule else None
        if results is None and schema:
            results = _with_contents(step, operands, standard_results(step, operands, opsets), opsets)
    except InvalidNode as error:
        why = f"{step.label} cannot run on {_operands_text(operands)}: {error}"
        return [OnnxValue(why=why, is_rejected=True)] * len(step.results)
    results = [*(results or ()), *[OnnxValue()] * len(step.results)][: len(step.results)]
    if (schema or rule or step.op in BOUNDS) and any(result.bytes is None for result in results):
        results = bound_results(step, operands, results, opsets)
    if results:
        results[0] = with_value_range(step, operands, results[0], opsets)
    return [r if r.bytes is not None else replace(r, why=_failure_reason(step, operands, r, opsets)) for r in results]


def same_type_groups(step: OnnxNode, opsets: Mapping[str, int]) -> list[set[str]]:
    """The groups of its operands and results that must have one element type."""
    schema = schema_of(step, opsets)
    groups: dict[str, set[str]] = {}
    for names, formals in ((step.operands, schema.inputs), (step.results, schema.outputs)) if schema else ():
        for position, name in enumerate(names if formals else ()):
            formal = formals[min(position, len(formals) - 1)]
            if name and formal.is_homogeneous:
                groups.setdefault(formal.type_str, set()).add(name)
    return list(groups.values())


def unread_weight(step: OnnxNode, operands: Operands) -> str | None:
    """An operand that could well be a shape, had the file not put it outside."""
    for name, operand in zip(step.operands, operands, strict=True):
        if operand and operand.is_weight and not operand.contents and len(operand.shape or ()) <= 1:
            return name
    return None


def _operands_text(operands: Operands) -> str:
    shapes = [operand.extents for operand in operands if operand]
    if not shapes or None in shapes:
        return "its operands"
    return f"operands shaped {listed((list(shape or ()) for shape in shapes), 4)}"


def _failure_reason(step: OnnxNode, operands: Operands, result: OnnxValue, opsets: Mapping[str, int]) -> str:
    if result.element == _Tensor.STRING:
        return "it holds strings"
    if not has_rule(step, opsets):
        return f"no shape rule is known for {step.label}"
    for name, operand in zip(step.operands, operands, strict=True):
        if operand and operand.extents is None and operand.items is None:
            return f"it is computed from {quoted(name)}, whose shape is not known"
    if name := unread_weight(step, operands):
        return f"it may depend on the weight {quoted(name)}, whose external data is never read"
    if result.extents is not None:
        return "its element type is not known"
    if not schema_of(step, opsets) and not result.least and step.op not in BOUNDS:
        return f"no shape rule is known for this form of {step.label}"
    return f"the result of {step.label} depends on data"


def _check_arity(step: OnnxNode, schema: onnx.defs.OpSchema) -> None:
    if not schema.min_input <= len(step.operands) <= schema.max_input:
        raise InvalidNode(f"it has {len(step.operands)} inputs")
    if not schema.min_output <= len(step.results) <= schema.max_output:
        raise InvalidNode(f"it has {len(step.results)} outputs")
    for position, name in enumerate(step.operands):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if name is None and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise InvalidNode(f"its input {formal.name} is missing")


def _with_contents(
    step: OnnxNode, operands: Operands, results: list[OnnxValue], opsets: Mapping[str, int]
) -> list[OnnxValue]:
    if step.op not in folding.FOLDABLE or any(operand and not operand.contents for operand in operands):
        return results
    sources = [operand.contents if operand else None for operand in operands]
    folded = []
    for position, result in enumerate(results):
        contents = folding.ConstantFolder(None, step.node, sources, position, opsets, result.element, result.extents)
        if step.op in folding.SELECTIONS and (array := contents.get()) is not None:
            result = OnnxValue(result.element, array.shape)
        is_small = result.count is not None and result.count <= folding.MAX_ELEMENTS
        folded.append(replace(result, contents=contents) if is_small else result)
    return folded


def _constant(step: OnnxNode, _: Operands) -> list[OnnxValue] | None:
    for attribute in step.node.attribute:
        match attribute.name:
            case "value":
                return [value_of_weight(attribute.t)]
            case "sparse_value":
                return [value_of_weight(attribute.sparse_tensor)]
            case "value_int":
                tensor = _Tensor(data_type=_Tensor.INT64, int64_data=[attribute.i])
            case "value_ints":
                tensor = _Tensor(data_type=_Tensor.INT64, int64_data=attribute.ints, dims=[len(attribute.ints)])
            case "value_float":
                tensor = _Tensor(data_type=_Tensor.FLOAT, float_data=[attribute.f])
            case "value_floats":
                tensor = _Tensor(data_type=_Tensor.FLOAT, float_data=attribute.floats, dims=[len(attribute.floats)])
            case "value_string":
                tensor = _Tensor(data_type=_Tensor.STRING, string_data=[attribute.s])
            case "value_strings":
                tensor = _Tensor(data_type=_Tensor.STRING, string_data=attribute.strings, dims=[len(attribute.strings)])
            case _:
                continue
        return [value_of_weight(tensor)]
    return None


def _shape(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    whole = operand_at(operands, 0)
    if whole.shape is None:
        return None
    axes = slice(step.attribute("start", 0), step.attribute("end", None))
    extents = whole.shape[axes]
    if None not in extents:
        return [known_constant(extents)]
    most = [max(axis) for axis in zip(*whole.cases, strict=True)][axes]
    least = [extent or 0 for extent in extents]
    limits = (np.array(least, np.int64), np.array(most, np.int64)) if most else None
    return [OnnxValue(_Tensor.INT64, (len(extents),), value_range=limits)]


def _size(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    whole = operand_at(operands, 0)
    most = max(map(math.prod, whole.largest_shapes), default=2**63)
    if most >= 2**63:
        return [OnnxValue(_Tensor.INT64, ())]
    if whole.count is not None:
        return [known_constant(most)]
    return [OnnxValue(_Tensor.INT64, (), value_range=(np.array(0, np.int64), np.array(most, np.int64)))]


# Where the onnx package's rule says too little, or not what runtimes do. It still applies if ours returns None.
RULES: Mapping[str, Rule] = {
    "Constant": _constant,
    "Shape": _shape,
    "Size": _size,
    **dict.fromkeys(("GroupNormalization", "MeanVarianceNormalization"), contrib.like_first),
    **ml.RULES,
    **sequences.RULES,
}
