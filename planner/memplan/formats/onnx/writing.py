"""A model with its nodes in a plan's order. That is all of a plan that ONNX can hold."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import Message

from memplan.formats import original_of
from memplan.formats.onnx.blocks import OnnxNode, main_block
from memplan.formats.onnx.document import parse_model, utf8
from memplan.formats.onnx.node_order import complete_order, planned_nodes, predecessors
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.util.errors import OutputError, listed


def write_back(plan: Plan, _: Path) -> bytes:
    data, order = original_of(plan).data, plan.runtime.node_order
    model = parse_model(data)
    steps = main_block(model.graph).steps
    if order is None:
        order = _order_of_tasks(steps, planned_nodes(plan.graph))
    if list(order) == sorted(order):
        return data
    _check_order(steps, order)
    nodes = [model.graph.node[index] for index in order]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString(deterministic=True))


def _order_of_tasks(steps: Sequence[OnnxNode], planned: list[int]) -> tuple[int, ...]:
    """Empty if no task has moved."""
    tasks = set(planned)
    if len(tasks) < len(planned) or not tasks.issubset(range(len(steps))):
        raise OutputError("the plan has other operators than the model, so write it as .json")
    has_moved = planned != [step.index for step in steps if step.index in tasks]
    return tuple(complete_order(steps, planned)) if has_moved else ()


def _check_order(steps: Sequence[OnnxNode], order: Sequence[int]) -> None:
    if sorted(order) != list(range(len(steps))):
        raise OutputError("the plan has other operators than the model, so write it as .json")
    places, by_index = {index: place for place, index in enumerate(order)}, {step.index: step for step in steps}
    for index, needed in predecessors(steps).items():
        for late in (one for one in sorted(needed) if places[one] > places[index]):
            raise OutputError(f"the plan runs {by_index[late].label} after a node that needs it")


def check_external_data(origin: Origin, target: Path) -> None:
    """Weights in other files are found from the model's folder, and are neither copied nor opened."""
    files = sorted(set(external_files(parse_model(origin.data))))
    if any(Path(name) == Path(target.name) for name in files):
        raise OutputError("the model keeps its weights in this file, which would be overwritten; name another")
    if origin.path is not None and origin.path.parent.samefile(target.parent):
        return
    if missing := [name for name in files if not os.path.isfile(target.parent / name)]:  # noqa: PTH113, it never raises
        raise OutputError(
            f"the model keeps weights in {listed(missing, 3)}, which it would not find from {target.parent}; "
            "write it beside the input, or copy them there first"
        )


def external_files(model: onnx.ModelProto) -> Iterator[str]:
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL:
                yield from (utf8(entry.value) for entry in message.external_data if entry.key == "location")
            continue
        for field, value in message.ListFields():
            if field.message_type is not None:
                pending += [value] if isinstance(value, Message) else value
