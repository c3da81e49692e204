"""The nodes of an ONNX model's main graph, one at a time, on the onnx package's reference operators."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from memplan.formats.onnx.document import opset_versions, subgraphs
from memplan.util.errors import InputError, quoted

Values = dict[str, Any]

_ROW_WISE = {"Softmax", "LogSoftmax", "Hardmax"}
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class ReferenceNodes:
    def __init__(self, model: Any, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._model, self._shapes = model, shapes
        self._nodes = list(model.graph.node)
        self._opsets = opset_versions(model)
        self.producer = {name: index for index, node in enumerate(self._nodes) for name in node.output if name}

    def is_random(self, index: int) -> bool:
        """Whether it may give another result for the same operands. Dropout does if its third operand says so."""
        nodes = _nested_nodes(self._nodes[index])
        return any(node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) > 2) for node in nodes)

    def run_all(self, inputs: Values) -> Values:
        """Every tensor, each in an array of its own."""
        values = dict(inputs)
        for tensor in self._model.graph.initializer:
            try:
                values[tensor.name] = numpy_helper.to_array(tensor)
            except (ValueError, TypeError, KeyError) as error:
                raise InputError(f"--compare cannot read the weight {quoted(tensor.name)}: {error}") from None
        for index in range(len(self._nodes)):
            values.update(self.run(index, values))
        return values

    def run(self, index: int, values: Mapping[str, Any]) -> Values:
        node = self._nodes[index]
        operands = {name: values[name] for name in _operand_names(node) if name in values}
        names = [name for name in node.output if name]
        try:
            results = self._evaluate(node, operands)
        except Exception as error:  # the reference operators raise whatever NumPy does
            cause = str(error.__cause__ or error).partition("\n")[0][:200]
            raise InputError(f"--compare cannot evaluate node {index} ({quoted(node.op_type)}): {cause}") from None
        return {name: _own_copy(results[name]) for name in names if name in results}

    def _evaluate(self, node: Any, operands: Values) -> Any:
        if node.op_type in _ROW_WISE and not node.domain and self._opsets.get("", 13) < 13:
            # These then worked on rows of all axes from `axis` on. The reference operators know only the later meaning.
            value, axis = operands[node.input[0]], next((a.i for a in node.attribute if a.name == "axis"), 1)
            rows = {node.input[0]: value.reshape(*value.shape[:axis], math.prod(value.shape[axis:]))}
            results = self._run_reference(helper.make_node(node.op_type, node.input, node.output, axis=-1), rows)
            return {node.output[0]: results[node.output[0]].reshape(value.shape)}
        results = self._run_reference(node, operands)
        for name in node.output if node.op_type == "Loop" else ():
            # The reference Loop joins the results of its trips along their first axis, where it should add one.
            if name in self._shapes and np.size(results[name]) == math.prod(self._shapes[name]):
                results[name] = np.reshape(results[name], self._shapes[name])
        return results

    def _run_reference(self, node: Any, operands: Values) -> Any:
        graph = helper.make_graph([node], "node", [], [])
        try:
            evaluator = ReferenceEvaluator(graph, opsets=self._opsets)
        except RuntimeError:  # some operators, such as DequantizeLinear, are there only in their later versions
            evaluator = ReferenceEvaluator(graph, opsets=self._opsets | {"": defs.onnx_opset_version()})
        return evaluator.run(None, operands, intermediate=True)


def _own_copy(value: Any) -> Any:
    """In C order, since the order of a sum, and so its last bit, can depend on its operand's layout."""
    return np.array(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def _nested_nodes(node: Any) -> Iterator[Any]:
    yield node
    for _, body in subgraphs(node):
        for inner in body.node:
            yield from _nested_nodes(inner)


def _operand_names(node: Any) -> Iterator[str]:
    """With those of its bodies, which may also hand back a tensor of the graph around them."""
    for inner in _nested_nodes(node):
        yield from inner.input
        yield from (value.name for _, body in subgraphs(inner) for value in body.output)
