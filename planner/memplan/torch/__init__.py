"""Training steps in PyTorch: what one needs, and how to run it in less. This package imports torch."""

from memplan.torch.backend.scheduling import CapacityError
from memplan.torch.capturing.step import capture

__all__ = ["CapacityError", "capture"]
