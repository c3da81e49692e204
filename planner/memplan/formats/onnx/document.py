"""From bytes to a model without local functions. External data is never opened."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from memplan.util.errors import InputError, quoted
from memplan.util.limits import MAX_FILE_BYTES, MAX_INLINED_NODES, MAX_NESTING
from memplan.util.units import format_size

_Name = tuple[str, str, str]  # of an operator or a function: its domain, name and overload


class _Expansion(NamedTuple):
    nodes: int
    bytes: int
    depth: int


def parse_model(data: bytes) -> onnx.ModelProto:
    """A task's attrs["node"] is an index into this model's graph.node."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InputError("it starts as an ONNX model does, but is cut off, damaged or nested too deeply") from None
    if not model.HasField("graph"):
        raise InputError("the ONNX model has no graph; it may be cut off, or be another kind of protobuf file")
    if not model.opset_import and model.ir_version >= 3:
        raise InputError("the ONNX model names no opset; it may be cut off")
    return _inline_functions(model) if model.functions else model


def opset_versions(model: onnx.ModelProto) -> dict[str, int]:
    versions = {domain_name(entry.domain): entry.version for entry in model.opset_import} or {"": 1}
    for domain, version in versions.items():
        if not 0 <= version < 2**31:
            raise InputError(f"the opset of the domain {quoted(domain)} has the version {version}")
    return versions


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else utf8(domain)


def utf8(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise InputError(f"the name {quoted(name)} is not valid UTF-8")
    return name


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield utf8(attribute.name), attribute.g
        yield from ((f"{utf8(attribute.name)}.{index}", graph) for index, graph in enumerate(attribute.graphs))


def _calls(nodes: Iterable[onnx.NodeProto]) -> Iterator[_Name]:
    for node in nodes:
        yield domain_name(node.domain), node.op_type, node.overload
        for _, graph in subgraphs(node):
            yield from _calls(graph.node)


def _check_expansion(model: onnx.ModelProto) -> None:
    functions = {(domain_name(f.domain), f.name, f.overload): f for f in model.functions}
    calls = {name: list(_calls(function.node)) for name, function in functions.items()}
    costs: dict[_Name, _Expansion] = {}
    try:
        for name in TopologicalSorter(calls).static_order():
            costs[name] = _expansion(calls.get(name, []), costs, functions[name].ByteSize() if name in calls else 0)
            if costs[name].depth > MAX_NESTING + 1:
                raise InputError(f"its functions are nested more than {MAX_NESTING} deep")
    except CycleError as error:
        raise InputError(f"the function {quoted(error.args[1][0][1])} calls itself") from None
    total = _expansion(list(_calls(model.graph.node)), costs, 0)
    if total.nodes > MAX_INLINED_NODES:
        raise InputError(f"its functions expand to more than {MAX_INLINED_NODES:,} nodes")
    if total.bytes > MAX_FILE_BYTES:
        raise InputError(f"its functions expand to {format_size(MAX_FILE_BYTES + 1)} or more")


def _expansion(calls: list[_Name], costs: dict[_Name, _Expansion], own_bytes: int) -> _Expansion:
    parts = [costs.get(call, _Expansion(1, 0, 1)) for call in calls]
    depth = max((part.depth for part in parts), default=0)
    return _Expansion(1 + sum(part.nodes for part in parts), own_bytes + sum(part.bytes for part in parts), 1 + depth)


def _inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    _check_expansion(model)
    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"its functions cannot be inlined: {quoted(str(error))}") from None
