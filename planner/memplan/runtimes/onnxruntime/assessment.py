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
        planned_total_bytes=total,
        resident_bytes=program.resident_bytes,
        node_order=written,
        extra_bytes={name: total - memory.bytes for name, memory in plan.memories.items()},  # there is only one
        obstacle="onnxruntime takes no offsets",
        not_counted=tuple(_not_counted(plan.graph, program, options)),
        notes=(_describe_order(plan, before - peak, written), *_describe_reuse(program, order, peak), _NO_OFFSETS),
        warnings=tuple(_estimates(plan.graph, written)),
        settings=("options = onnxruntime.SessionOptions()", *(_setting(*option) for option in options.items())),
        details={"session_options": dict(options)},
    )
    return replace(plan, runtime=assessment)


def _setting(name: str, value: object) -> str:
    return f"options.{name} = {f'onnxruntime.{_ENUMS[name]}.' if name in _ENUMS else ''}{value}"


def _describe_order(plan: Plan, saving: int, written: Order) -> str:
    if not saving:
        outlook = "memplan found none that needs less" if plan.options.reorder else "--reorder looks for a better one"
        return f"That is in onnxruntime's default order, which need not be the file's; {outlook}."
    whose = "the order that -o writes" if written else "the file's own order"
    return (
        f"That is in {whose}, which onnxruntime follows only with execution_order = PRIORITY_BASED. "
        f"Its default order for the input needs {size_text(saving)} more."
    )


def _describe_reuse(program: Program, order: Order, peak: int) -> Iterator[str]:
    if (held := peak - peak_bytes(program, order, reuses=False)) > 0:
        yield (
            "onnxruntime keeps idle blocks for later tensors of the same shape. "
            f"With enable_mem_reuse = False it frees them, and needs {size_text(held)} less."
        )


def _not_counted(graph: Graph, program: Program, options: Mapping[str, object]) -> Iterator[str]:
    needed = ", ".join(f"{name} = {value}" for name, value in options.items())
    yield (
        "Not counted: what onnxruntime's own arena reserves, and what its graph optimizations change. "
        f"The peak is that of a session with {needed}."
    )
    read = {name for node in program.nodes.values() if not node.is_constant for name in node.needs}
    folded = (name for node in program.nodes.values() if node.is_constant for name in node.results if name in read)
    if (size := sum(program.sizes[name] for name in folded)) >= _WORTH_A_WORD:
        yield f"Not counted: with those optimizations on, {size_text(size)} that nodes now compute stay as weights."
    file = file_of(graph)
    if unknown := sorted({step.op for step in file.steps if has_unknown_scratch(step.op)}):
        yield f"Not counted: the buffers that these operators take while they run: {listed(unknown)}."
    if any(register.dtype == "float16" and register.id in program.sizes for register in graph.registers):
        yield "Not counted: the float32 copies that onnxruntime makes for kernels that it lacks in float16."
    yield "Not counted: the library and its records, the buffers of its threads, and what loading takes for a moment."


def _estimates(graph: Graph, written: Order) -> Iterator[str]:
    model = file_of(graph)
    if ops := sorted({step.op for step in model.main.steps if step.bodies}):
        yield f"What the bodies of {listed(ops)} take is an upper estimate."
    if model.has_functions and not written:
        yield "onnxruntime inlines the model's functions in an order of its own, so the peak is an estimate."
