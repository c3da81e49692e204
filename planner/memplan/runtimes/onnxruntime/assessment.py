"""What a file needs in onnxruntime, in figures and in sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan
from memplan.runtimes.onnxruntime.allocation import peak_bytes
from memplan.runtimes.onnxruntime.file_orders import default_peak
from memplan.runtimes.onnxruntime.kernels import has_unknown_scratch
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import default_order, priority_order
from memplan.runtimes.onnxruntime.program import Order, Program
from memplan.util.errors import listed
from memplan.util.units import size_text

_TARGET = "onnxruntime"
_OPTIONS = {"graph_optimization_level": "ORT_DISABLE_ALL", "enable_cpu_mem_arena": False, "enable_mem_pattern": False}
_WORTH_A_WORD = 2**16  # bytes
_NO_OFFSETS = "onnxruntime allocates each tensor by itself, so the plan's offsets and its arena are not used."
_DEFAULT_ORDER = "By default it sorts the operators itself, so they need not run in the file's order."
_ENUMS = {"graph_optimization_level": "GraphOptimizationLevel", "execution_order": "ExecutionOrder"}


def assess(plan: Plan, program: Program, file: Order | None) -> Plan:
    """`file` is the order to write, and to run with PRIORITY_BASED. None runs the input in its default order."""
    given = list(program.nodes)
    order = default_order(program, given) if file is None else priority_order(program, file)
    options = _OPTIONS if file is None else _OPTIONS | {"execution_order": "PRIORITY_BASED"}
    written = () if file is None or file == given else tuple(file)
    peak, before = peak_bytes(program, order), default_peak(program, given)
    total = program.resident_bytes + peak
    assessment = Assessment(
        target=_TARGET,
        total_bytes=total,
        original_total_bytes=program.resident_bytes + before,
        original_plan="in onnxruntime's default order",
        planned_total_bytes=total,
        resident_bytes=program.resident_bytes,
        node_order=written,
        extra_bytes={name: total - memory.bytes for name, memory in plan.memories.items()},  # there is only one
        obstacle="onnxruntime takes no offsets",
        not_counted=tuple(_not_counted(plan.graph, program, options)),
        notes=(*_describe_order(before - peak, written), *_describe_reuse(program, order, peak)),
        background=(_NO_OFFSETS, _DEFAULT_ORDER),
        warnings=tuple(_estimates(plan.graph, written)),
        settings=("options = onnxruntime.SessionOptions()", *(_setting(*option) for option in options.items())),
        details={"session_options": dict(options)},
    )
    return replace(plan, runtime=assessment)


def _setting(name: str, value: object) -> str:
    return f"options.{name} = {f'onnxruntime.{_ENUMS[name]}.' if name in _ENUMS else ''}{value}"


def _describe_order(saving: int, written: Order) -> Iterator[str]:
    if saving:
        whose = "The new order" if written else "The file's own order"
        yield f"{whose} saves {saving:,} B, but onnxruntime follows it only with execution_order = PRIORITY_BASED."


def _describe_reuse(program: Program, order: Order, peak: int) -> Iterator[str]:
    if (held := peak - peak_bytes(program, order, reuses=False)) > 0:
        yield (
            f"To save another {size_text(held)}, set enable_mem_reuse = False, "
            "so that onnxruntime keeps no idle memory for later tensors."
        )


def _not_counted(graph: Graph, program: Program, options: Mapping[str, object]) -> Iterator[str]:
    needed = ", ".join(f"{name} = {value}" for name, value in options.items())
    yield f"The peak holds only for a session with {needed}."
    yield "Not counted: what onnxruntime's own arena would reserve, and what its graph optimizations would change."
    read = {name for node in program.nodes.values() if not node.is_constant for name in node.needs}
    folded = (name for node in program.nodes.values() if node.is_constant for name in node.results if name in read)
    if (size := sum(program.sizes[name] for name in folded)) >= _WORTH_A_WORD:
        yield f"Not counted: {size_text(size)} of results that those optimizations would keep as weights."
    file = file_of(graph)
    if unknown := sorted({step.op for step in file.steps if has_unknown_scratch(step.op)}):
        yield f"Not counted: the scratch of {listed(unknown)}, whose size is not known."
    if any(register.dtype == "float16" and register.id in program.sizes for register in graph.registers):
        yield "Not counted: the float32 copies that onnxruntime makes for kernels that it lacks in float16."
    yield "Not counted: the library and its records, the buffers of its threads, and what loading takes for a moment."


def _estimates(graph: Graph, written: Order) -> Iterator[str]:
    model = file_of(graph)
    if ops := sorted({step.op for step in model.main.steps if step.bodies}):
        yield f"The peak may be too high, since memplan takes the worst case for the bodies of {listed(ops)}."
    if model.has_functions and not written:
        yield "onnxruntime inlines the model's functions in an order of its own, so the peak is an estimate."
