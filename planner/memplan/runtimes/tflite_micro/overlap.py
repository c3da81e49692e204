"""When a result may lie over an operand, for each build of the kernels."""

from memplan.formats.tflite import distances
from memplan.formats.tflite.model import Model, Operation
from memplan.runtimes.tflite_micro.kernels import Kernels

_REPLACED = {"cmsis-nn": ("ADD", "MUL", "MAXIMUM", "MINIMUM"), "esp-nn": ("ADD", "MUL")}


def min_distance(model: Model, operation: Operation, kernels: Kernels) -> int | None:
    """The bytes by which the result must start below the first operand. None if they may not overlap."""
    return distances.min_distance(model, operation) if kernels.library == "reference" else None


def may_run_in_place(model: Model, operation: Operation, kernels: Kernels) -> bool:
    """Whether the in-place pairs of operators.csv hold for this operation."""
    return operation.op not in _REPLACED.get(kernels.library, ())
