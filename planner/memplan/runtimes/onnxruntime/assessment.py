"""What a file needs in onnxruntime, in figures and in sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan
from memplan.runtimes.onnxruntime.allocation import peak_bytes
from memplan.runtimes.onnxruntime.file_orders import default_peak, priority_peak
from memplan.runtimes.onnxruntime.kernels import has_unknown_scratch
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import default_order, priority_order
from memplan.runtimes.onnxruntime.program import Order, Program
from memplan.util.errors import listed
from memplan.util.units import format_size, size_text

_TARGET = "onnxruntime"
_OPTIONS = {"graph_optimization_level": "ORT_DISABLE_ALL", "enable_cpu_mem_arena": False, "enable_mem_pattern": False}
_WORTH_A_WORD = 2**16  # bytes
_WORTH_A_SHARE = 0.01  # of the total
# Left alone, glibc raises this threshold as it goes, and then keeps the memory of freed tensors in its heap.
_ENVIRONMENT = "MALLOC_MMAP_THRESHOLD_=65536"
_PRIORITY = "execution_order = PRIORITY_BASED"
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
    total, in_file_order = program.resident_bytes + peak, program.resident_bytes + priority_peak(program, given)
    on_order = _describe_default(total, in_file_order) if file is None else _describe_saving(written)
    assessment = Assessment(
        target=_TARGET,
        total_bytes=total,
        original_total_bytes=program.resident_bytes + before,
        original_plan=None if file is None else "in the order that onnxruntime chooses by default",
        planned_total_bytes=total,
        resident_bytes=program.resident_bytes,
        weight_bytes=dict.fromkeys(plan.memories, program.weight_bytes),
        file_order_bytes=in_file_order,
        node_order=written,
        extra_bytes={name: total - memory.bytes for name, memory in plan.memories.items()},  # there is only one
        obstacle="onnxruntime takes no offsets",
        not_counted=(*_conditions(options), *_not_counted(plan.graph, program, total)),
        notes=(*on_order, *_describe_reuse(program, order, peak)),
        background=(_NO_OFFSETS, _DEFAULT_ORDER),
        warnings=tuple(_estimates(plan.graph, written)),
        settings=(
            f"# On Linux, start the program with {_ENVIRONMENT} in its environment.",
            "options = onnxruntime.SessionOptions()",
            *(_setting(*option) for option in options.items()),
        ),
        details={"session_options": dict(options)},
    )
    return replace(plan, runtime=assessment)


def _setting(name: str, value: object) -> str:
    return f"options.{name} = {f'onnxruntime.{_ENUMS[name]}.' if name in _ENUMS else ''}{value}"


def _describe_default(total: int, in_file_order: int) -> Iterator[str]:
    """A file cannot say that it was reordered, so each is also judged in the order in which it lists its nodes."""
    if in_file_order < total:
        yield (
            f"With {_PRIORITY}, onnxruntime runs the nodes as this file lists them, and needs only "
            f"{size_text(in_file_order)}. With --reorder, memplan plans for such a session."
        )


def _describe_saving(written: Order) -> Iterator[str]:
    if written:
        yield f"The saving needs both the planned model, whose nodes stand in a new order, and {_PRIORITY}."
    else:
        yield (
            f"The whole saving comes from {_PRIORITY}, which runs the nodes as the input already lists them. "
            "The model needs no change, so `-o planned.onnx` only copies it."
        )


def _describe_reuse(program: Program, order: Order, peak: int) -> Iterator[str]:
    held = peak - peak_bytes(program, order, reuses=False)
    if held > _WORTH_A_SHARE * (program.resident_bytes + peak):
        yield (
            f"To lower the peak by {size_text(held)}, set enable_mem_reuse = False, "
            "so that onnxruntime keeps no idle memory for later tensors."
        )


def _conditions(options: Mapping[str, object]) -> Iterator[str]:
    needed = ", ".join(f"{name} = {value}" for name, value in options.items())
    yield f"The peak holds only for a session with {needed}."
    yield (
        f"On Linux it also needs {_ENVIRONMENT} in the environment, which slows the run. "
        "Without that, glibc keeps freed memory, and the process can take more than with the default options."
    )


def _not_counted(graph: Graph, program: Program, total: int) -> Iterator[str]:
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
    if (loading := program.weight_bytes + program.largest_weight_bytes) >= total + _WORTH_A_WORD:
        yield (
            f"Not counted: loading the model can take about {format_size(loading)}, which is more than a run, "
            "because onnxruntime holds each weight twice for a moment."
        )
    yield "Not counted: onnxruntime's own code, its threads, and the memory in which it describes the graph."


def _estimates(graph: Graph, written: Order) -> Iterator[str]:
    model = file_of(graph)
    if ops := sorted({step.op for step in model.main.steps if step.bodies}):
        yield f"The peak may be too high, since memplan takes the worst case for the bodies of {listed(ops)}."
    if model.has_functions and not written:
        yield "onnxruntime inlines the model's functions in an order of its own, so the peak is an estimate."
