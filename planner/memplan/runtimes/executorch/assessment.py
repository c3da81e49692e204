"""What a plan means for ExecuTorch, in figures and in sentences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from memplan.formats import original_of
from memplan.formats.executorch import xnnpack
from memplan.formats.executorch.buffers import keeps_state_if_shared
from memplan.formats.executorch.program import DELEGATE, Program
from memplan.formats.executorch.reading import ProgramFile, program_file
from memplan.formats.executorch.writing import buffer_sizes
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan
from memplan.util.errors import counted, listed
from memplan.util.units import size_text

_TARGET = "executorch"


def padding_of(graph: Graph) -> dict[str, int]:
    assert graph.origin is not None
    buffers = program_file(graph.origin).lowered.buffers.items()
    return {name: buffer.padding for name, buffer in buffers if buffer.padding and not buffer.holds_only_state}


def assess(plan: Plan) -> Plan:
    file = program_file(original_of(plan))
    sizes = buffer_sizes(plan, file)
    extra = {name: sizes[name] - memory.bytes for name, memory in plan.memories.items() if name in sizes}
    assessment = Assessment(
        target=_TARGET,
        total_bytes=sum(sizes.values()),
        original_total_bytes=None if file.faults else file.stored.plan.runtime.total_bytes,
        original_plan="with the file's own plan",
        extra_bytes={name: size for name, size in extra.items() if size},
        bounds_total=True,
        placed_by=plan.runtime.placed_by,
        not_counted=tuple(_not_counted(file.program)),
        notes=tuple(_describe_methods(file, sizes)),
        background=(_describe_total(sizes, sum(extra.values())),),
    )
    return replace(plan, runtime=assessment)


def _describe_methods(file: ProgramFile, sizes: Mapping[str, int]) -> Iterator[str]:
    buffers, largest = file.lowered.buffers, defaultdict[int, int](int)
    for name, buffer in buffers.items():
        largest[buffer.memory_id] = max(largest[buffer.memory_id], sizes[name])
    if (shared := sum(largest.values())) == sum(sizes.values()):
        return
    start = f"The figure is the sum over {len({buffer.method for buffer in buffers.values()}):,} methods."
    if keeps_state_if_shared(buffers):
        yield f"{start} If your application gives them the same buffers, it needs only {size_text(shared)}."
    else:
        yield f"{start} Give each its own buffers, since in shared ones a method could overwrite another's state."


def _describe_total(sizes: Mapping[str, int], padding: int) -> str:
    total = sum(sizes.values())
    subject = "planned buffer takes" if len(sizes) == 1 else f"{len(sizes):,} planned buffers take"
    return f"ExecuTorch's {subject} {size_text(total)}{f', of which {padding:,} B is padding' if padding else ''}."


def _not_counted(program: Program) -> Iterator[str]:
    backends = {one.op for method in program.methods for one in method.instructions if one.kind == DELEGATE}
    if xnnpack.BACKEND in backends:
        yield "Not counted: the XNNPACK delegate's workspace and packed weights, which it allocates for itself."
    if others := sorted(backends - {xnnpack.BACKEND}):
        yield f"Not counted: the workspace of the delegate {listed(others)}, which it allocates for itself."
    ends = [tensor for one in program.methods for tensor in one.tensors(one.inputs + one.outputs).values()]
    if given := [tensor.bytes for tensor in ends if tensor.place is None and tensor.data is None and tensor.bytes]:
        yield f"Not counted: {size_text(sum(given))} of inputs and outputs that the caller provides."
    tensors = [tensor for method in program.methods for tensor in method.tensors().values()]
    if unbounded := sum(tensor.is_unbounded and tensor.place is None for tensor in tensors):
        yield f"Not counted: {counted(unbounded, 'tensor')} with no bound on the shape."
    yield "Not counted: weights, the runtime's own records, and what kernels take from its temporary allocator."
