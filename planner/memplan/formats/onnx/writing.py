"""A model with its nodes in a plan's order. That is all of a plan that ONNX can hold."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message

from memplan.formats import original_of
from memplan.formats.onnx.blocks import OnnxNode, main_block
from memplan.formats.onnx.document import parse_model, utf8
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.util.errors import OutputError, listed


def write_back(plan: Plan, _: Path) -> bytes:
    graph, data = plan.graph, original_of(plan).data
    model = parse_model(data)
    steps = main_block(model.graph).steps
    planned = [task.attrs["node"] for task in graph.tasks if task.attrs and "node" in task.attrs]
    if len(set(planned)) < len(planned) or not set(range(len(steps))).issuperset(planned):
        raise OutputError("the plan's tasks are not the model's nodes")
    ranks = {index: rank for rank, index in enumerate(planned)}
    if planned != [step.index for step in steps if step.index in ranks]:
        steps = _sort_by_rank(steps, ranks)
    if all(step.index == place for place, step in enumerate(steps)):
        return data
    nodes = [step.node for step in steps]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString(deterministic=True))


def _sort_by_rank(steps: tuple[OnnxNode, ...], ranks: dict[int, int]) -> tuple[OnnxNode, ...]:
    """A node without a task reads constants alone. It goes just before the first that needs it."""
    ranks, end = dict(ranks), len(ranks)
    needed_at: dict[str | None, int] = {}
    for step in reversed(steps):
        first_use = min((needed_at.get(name, end) for name in step.results), default=end)
        if ranks.setdefault(step.index, first_use) > first_use:
            raise OutputError(f"the plan runs {step.label} after a node that needs it")
        for name in step.needs:
            needed_at[name] = min(needed_at.get(name, end), ranks[step.index])
    return tuple(sorted(steps, key=lambda step: ranks[step.index]))


def check_external_data(origin: Origin, target: Path) -> None:
    """Weights in other files are found from the model's folder, and are neither copied nor opened."""
    files = sorted(set(external_files(parse_model(origin.data))))
    if any(Path(name) == Path(target.name) for name in files):
        raise OutputError("the model keeps weights in this file; name another")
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
