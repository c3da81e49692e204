"""A plan as one allocation and its views, and the means to run it. CuPy is imported only when it is asked for."""

from memplan.arena.allocator import StepAllocator
from memplan.arena.executor import Executor
from memplan.arena.views import Arena

__all__ = ["Arena", "Executor", "StepAllocator"]
