"""The scratch that each kernel asks for in the head."""

from memplan.formats.tflite.model import Model, Operation
from memplan.runtimes.tflite_micro.kernels import Kernels


def scratch_requests(model: Model, operation: Operation, kernels: Kernels) -> tuple[int, ...] | None:
    """The bytes of each request, in order and unrounded. None if they are not known."""
    return None
