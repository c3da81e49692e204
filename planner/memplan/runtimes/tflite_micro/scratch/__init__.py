"""The scratch that each kernel asks for in the head, derived from the kernels' Prepare functions."""

from memplan.formats.tflite.kernels import kernel_types
from memplan.formats.tflite.model import Model, Operation
from memplan.runtimes.tflite_micro.kernels import Kernels
from memplan.runtimes.tflite_micro.scratch import cmsis_nn, compression, esp_nn, reference
from memplan.runtimes.tflite_micro.scratch.node import Node, Requests, Rule, UnknownScratch

_OPTIMISED: dict[str, dict[str, Rule]] = {"reference": {}, "cmsis-nn": cmsis_nn.RULES, "esp-nn": esp_nn.RULES}


def scratch_requests(model: Model, operation: Operation, kernels: Kernels) -> tuple[int, ...] | None:
    """The bytes of each request, in order and unrounded. None if they are not known.

    A request may be for 0 bytes. It takes no room in the head, but it has a handle in the tail.
    """
    try:
        return _requests(Node(model, operation, kernels))
    except UnknownScratch:
        return None


def _requests(node: Node) -> Requests | None:
    op, unpacked = node.operation.op, compression.unpacked_operands(node)
    if op in (optimised := _OPTIMISED[node.kernels.library]):
        return None if unpacked else optimised[op](node)  # these kernels cannot read compressed weights
    if op in reference.RULES:
        return reference.RULES[op](node) + unpacked
    return unpacked if op in kernel_types() or op in reference.CUSTOM_WITHOUT_SCRATCH else None
