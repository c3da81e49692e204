"""From bytes to a model without local functions. External data is never opened."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

import onnx
from google.protobuf.message import DecodeError

from memplan.errors import InputError, quoted

MAX_INLINED_NODES = 2_000_000


def parse_model(data: bytes) -> onnx.ModelProto:
    """A task's attrs["node"] is an index into this model's graph.node."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InputError("it starts as an ONNX model does, but is cut off or damaged") from None
    if not model.HasField("graph"):
        raise InputError("the ONNX model has no graph; it may be cut off")
    if not model.opset_import and model.ir_version >= 3:
        raise InputError("the ONNX model names no opset; it may be cut off")
    return _inlined(model) if model.functions else model


def opset_versions(model: onnx.ModelProto) -> dict[str, int]:
    versions = {domain_name(entry.domain): entry.version for entry in model.opset_import} or {"": 1}
    for domain, version in versions.items():
        if not 0 <= version < 2**31:
            raise InputError(f"the opset of the domain {quoted(domain)} has the version {version}")
    return versions


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise InputError(f"the name {quoted(name)} is not valid UTF-8")
    return name


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield text(attribute.name), attribute.g
        yield from ((f"{text(attribute.name)}.{index}", graph) for index, graph in enumerate(attribute.graphs))


def _calls(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, str, str]]:
    for node in nodes:
        yield domain_name(node.domain), node.op_type, node.overload
        for _, graph in subgraphs(node):
            yield from _calls(graph.node)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    calls = {(domain_name(f.domain), f.name, f.overload): list(_calls(f.node)) for f in model.functions}
    nodes: dict[tuple[str, str, str], int] = {}
    try:
        for function in TopologicalSorter(calls).static_order():
            nodes[function] = 1 + sum(nodes[callee] for callee in calls.get(function, ()))
    except CycleError as error:
        raise InputError(f"the function {quoted(error.args[1][0][1])} calls itself") from None
    if sum(nodes.get(call, 1) for call in _calls(model.graph.node)) > MAX_INLINED_NODES:
        raise InputError(f"its functions expand to more than {MAX_INLINED_NODES:,} nodes")
    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"its functions cannot be inlined: {quoted(str(error))}") from None
