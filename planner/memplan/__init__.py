"""A static memory planner that proves its plans safe. Only the names in `__all__` are public."""

from memplan.arena import Arena, Executor, StepAllocator
from memplan.bare_intervals import Packing, pack
from memplan.cache import PlanCache
from memplan.errors import InputError, MemplanError, OutputError
from memplan.gate.assertion import assert_memory
from memplan.loading import from_exported_program, load, load_plan, verify
from memplan.model.faults import Fault
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.model.tensors import TensorMeta
from memplan.planning import plan

__all__ = [
    "Arena",
    "Executor",
    "Fault",
    "Graph",
    "InputError",
    "MemplanError",
    "OutputError",
    "Packing",
    "Plan",
    "PlanCache",
    "StepAllocator",
    "TensorMeta",
    "assert_memory",
    "from_exported_program",
    "load",
    "load_plan",
    "pack",
    "plan",
    "verify",
]
