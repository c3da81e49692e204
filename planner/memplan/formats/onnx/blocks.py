"""A model's graphs with every name resolved to a register id, and their nodes in an order that can run."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from memplan.formats.onnx.document import domain_name, subgraphs, utf8
from memplan.formats.onnx.values import OnnxValue, Operands
from memplan.formats.operators import UNKNOWN, Operator, operator_table
from memplan.model.order import first_ready_order
from memplan.util.errors import InputError, quoted

OPERATORS = operator_table("memplan.formats.onnx")
_BODIES = {"If": ["then_branch", "else_branch"], "Loop": ["body"], "Scan": ["body"], "SequenceMap": ["body"]}


@dataclass(frozen=True, eq=False)
class OnnxNode:
    node: onnx.NodeProto
    index: int  # in its graph
    op: str  # with its domain in front, unless that is the default one
    operands: tuple[str | None, ...]
    results: tuple[str | None, ...]
    bodies: tuple["OnnxBlock", ...]

    @property
    def needs(self) -> list[str]:
        """Its operands, and the outer values that its bodies use."""
        return [name for name in self.operands if name] + [name for body in self.bodies for name in body.captures]

    @property
    def label(self) -> str:
        return f"{quoted(self.op)} node {quoted(self.node.name) if self.node.name else self.index}"

    @property
    def operator(self) -> Operator:
        operator = OPERATORS.get(self.op, UNKNOWN)
        if self.op == "Dropout" and any(self.operands[2:]):  # it may be in training mode
            return operator._replace(effects=True)
        if self.op == "BatchNormalization" and (len(self.results) > 1 or self.attribute("training_mode", 0)):
            return Operator()  # in training, each element depends on the whole batch
        if self.op in ("Sum", "Mean", "Max", "Min") and len(self.operands) > 2:  # kernels accumulate in the result
            return operator._replace(inplace=())
        if operator.kind == "opaque" and operator.inplace:  # a cache that is another operand too is read out of step
            caches = [(self.operands[pair[0] : pair[0] + 1], pair) for pair in operator.inplace]
            sole = (pair for cache, pair in caches if cache and self.operands.count(cache[0]) == 1)
            return operator._replace(inplace=tuple(sole))
        return operator

    def attributes(self, *names: str) -> list[onnx.AttributeProto]:
        return [attribute for attribute in self.node.attribute if attribute.name in names]

    def attribute(self, name: str, default: Any) -> Any:
        """An integer, or a list of them, as `default` is."""
        for attribute in self.node.attribute:
            if attribute.name == name:
                return list(attribute.ints) if isinstance(default, list) else attribute.i
        return default


Rule = Callable[[OnnxNode, Operands], list[OnnxValue] | None]  # the results that it knows


@dataclass(frozen=True, eq=False)
class OnnxBlock:
    graph: onnx.GraphProto
    name: str  # the attribute that holds it
    ids: Mapping[str, str]  # of the names that it defines
    inputs: tuple[str, ...]
    weights: Mapping[str, onnx.TensorProto | onnx.SparseTensorProto]
    steps: tuple[OnnxNode, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...]

    def nested(self) -> Iterator["OnnxBlock"]:
        yield self
        for step in self.steps:
            for body in step.bodies:
                yield from body.nested()


def main_block(graph: onnx.GraphProto) -> OnnxBlock:
    return _block(graph, "", "", {}, set())


def _block(graph: onnx.GraphProto, name: str, prefix: str, outer: Mapping[str, str], taken: set[str]) -> OnnxBlock:
    weights: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {utf8(t.name): t for t in graph.initializer}
    weights |= {utf8(sparse.values.name): sparse for sparse in graph.sparse_initializer}
    inputs = [utf8(entry.name) for entry in graph.input]
    if not prefix:  # old files list their weights among the inputs
        inputs = [entry for entry in inputs if entry not in weights]
    written = [utf8(result) for node in graph.node for result in node.output if result]
    fed = set(inputs)
    weights = {weight: tensor for weight, tensor in weights.items() if weight not in fed}
    ids: dict[str, str] = {}
    for defined in (*inputs, *weights, *written):
        if not defined or defined in ids:
            raise InputError(f"tensor {quoted(defined)} is defined twice" if defined else "an input has no name")
        ids[defined] = prefix + defined
        while ids[defined] in taken:
            ids[defined] += "'"
        taken.add(ids[defined])
    scope = ChainMap(ids, outer) if outer else ids  # type: ignore[arg-type]
    steps = _sort_nodes([_read_node(node, index, prefix, scope, taken) for index, node in enumerate(graph.node)])
    outputs = tuple(_resolve_name(entry.name, scope, f"the {name or 'graph'} returns") for entry in graph.output)
    own = set(ids.values())
    used = dict.fromkeys([*(need for step in steps for need in step.needs), *outputs])
    return OnnxBlock(
        graph=graph,
        name=name,
        ids=ids,
        inputs=tuple(ids[entry] for entry in inputs),
        weights={ids[weight]: tensor for weight, tensor in weights.items()},
        steps=steps,
        outputs=outputs,
        captures=tuple(need for need in used if need not in own),
    )


def _resolve_name(name: str, scope: Mapping[str, str], user: str) -> str:
    if name not in scope:
        raise InputError(f"{user} {quoted(name)}, which nothing defines")
    return scope[name]


def _read_node(node: onnx.NodeProto, index: int, prefix: str, scope: Mapping[str, str], taken: set[str]) -> OnnxNode:
    op = ".".join(filter(None, (domain_name(node.domain), utf8(node.op_type))))
    place = f"{prefix}{op}#{index}"
    graphs = dict(subgraphs(node))
    if sorted(graphs) != sorted(expected := _BODIES.get(op, [])):
        cause = (
            f"must have the subgraphs {expected}"
            if expected
            else "has a subgraph, and memplan does not know how this operator runs it"
        )
        raise InputError(f"node {quoted(place)} {cause}")
    reader = f"node {quoted(place)} reads"
    operands = tuple(_resolve_name(name, scope, reader) if name else None for name in node.input)
    results = tuple(scope[name] if name else None for name in node.output)
    bodies = tuple(_block(graphs[name], name, f"{place}/{name}/", scope, taken) for name in expected)
    return OnnxNode(node, index, op, operands, results, bodies)


def _sort_nodes(steps: list[OnnxNode]) -> tuple[OnnxNode, ...]:
    """The file's order, unless a graph editor left a node before one that it needs."""
    writers = {result: step.index for step in steps for result in step.results}
    waits_for = [[writers[need] for need in step.needs if need in writers] for step in steps]
    order = first_ready_order([f"{step.op}#{step.index}" for step in steps], waits_for)
    return tuple(steps[index] for index in order)
