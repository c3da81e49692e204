"""The names that `memplan` exports."""

from memplan.analysis.compare import Change, Comparison, MemoryChange
from memplan.api.cache import PlanCache
from memplan.api.comparing import diff
from memplan.api.explaining import Explanation, Lifetime, LiveRegister, Peak, explain
from memplan.api.gate import assert_memory, check
from memplan.api.loading import from_exported_program, load, load_plan
from memplan.api.packing import Packing, pack
from memplan.api.planning import fit, plan
from memplan.api.reports import Report, report
from memplan.api.training import pipeline
from memplan.api.verifying import verify
from memplan.arena import Arena, Executor, StepAllocator
from memplan.gate.results import CheckResult, ModelResult
from memplan.model.faults import Fault
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan, TilingPoint, Verdict
from memplan.model.tensors import TensorMeta
from memplan.training.pipeline.figures import PipelinePlan, Stage
from memplan.util.errors import InputError, MemplanError, OutputError

__all__ = [
    "Arena",
    "Assessment",
    "Change",
    "CheckResult",
    "Comparison",
    "Executor",
    "Explanation",
    "Fault",
    "Graph",
    "InputError",
    "Lifetime",
    "LiveRegister",
    "MemoryChange",
    "MemplanError",
    "ModelResult",
    "OutputError",
    "Packing",
    "Peak",
    "PipelinePlan",
    "Plan",
    "PlanCache",
    "Report",
    "Stage",
    "StepAllocator",
    "TensorMeta",
    "TilingPoint",
    "Verdict",
    "assert_memory",
    "check",
    "diff",
    "explain",
    "fit",
    "from_exported_program",
    "load",
    "load_plan",
    "pack",
    "pipeline",
    "plan",
    "report",
    "verify",
]
