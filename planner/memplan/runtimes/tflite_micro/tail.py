"""The tail of TFLite Micro's arena, and the smallest arena that works, by following the runtime's start-up."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, stored_offsets
from memplan.runtimes.tflite_micro.kernels import CMSIS_MVE, HOST, Kernels
from memplan.runtimes.tflite_micro.persistent import INT, Buffers, Build, persistent_buffers
from memplan.runtimes.tflite_micro.records import Records, records_of
from memplan.util.units import round_up

_SPARE_REQUESTS = 12  # the runtime keeps room for those that the next operator may make
_PLANNER_BYTES_PER_BUFFER = 40


class ArenaNeeds(NamedTuple):
    tail: int  # as the runtime reports it
    total: int  # the smallest arena that works, if it starts at a multiple of 16
    unknown: tuple[str, ...]  # operators whose persistent needs are left out


class _Arena:
    """The tail grows down from an aligned end, so how far it has grown decides each allocation's padding."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.tail = records.allocators
        self.needed = 0

    def add_record(self, size: int, alignment: int | None = None) -> None:
        self.tail = round_up(self.tail + size, alignment or self.records.pointer)

    def add_buffers(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            self.add_record(size, ALIGNMENT)

    def require(self, below: int) -> None:
        """So many bytes at the start of the arena are in use, beside the tail as it is now."""
        self.needed = max(self.needed, below + self.tail)


def arena_needs(model: Model, kernels: Kernels, head: int, requests: Mapping[Operation, Sequence[int]]) -> ArenaNeeds:
    """`head` includes scratch."""
    build = Build(model, kernels)
    arena, buffers = _Arena(build.records), {each: persistent_buffers(build, each) for each in model.operations}
    known = {operation: found or Buffers() for operation, found in buffers.items()}
    if kernels == HOST:
        _add_resource_records(arena, model)
    _add_graph(arena, build)
    arena.add_buffers(size for found in known.values() for size in found.init)
    scratch_count = _prepare_kernels(arena, build, known, requests)
    _plan_head(arena, model, scratch_count)
    _add_inputs_and_outputs(arena, build)
    arena.require(head)
    unknown = sorted({operation.op for operation, found in buffers.items() if found is None})
    return ArenaNeeds(arena.tail, round_up(arena.needed, ALIGNMENT), tuple(unknown))


class OperatorTails:
    """What one more operator adds to the tail, to within its padding."""

    def __init__(self, model: Model, kernels: Kernels) -> None:
        self._build = Build(model, kernels)
        self.of_tensor = self._build.records.eval_tensor

    def of_operator(self, operation: Operation) -> tuple[int, int]:
        """With its result; and the part of that which its kernel allocates while it prepares."""
        init, prepare = persistent_buffers(self._build, operation) or Buffers()
        first, later = (sum(round_up(size, ALIGNMENT) for size in sizes) for sizes in (init, prepare))
        kernel = self._build.kernel_records.get(operation.op)
        return self._build.records.node + self.of_tensor + (kernel.options if kernel else 0) + first + later, later

    def of_copy(self, op: str) -> int:
        """Of a SLICE, a PAD or a CONCATENATION, with its result. Their constants are mostly shared."""
        kernel = self._build.kernel_records[op]
        return self._build.records.node + kernel.options + round_up(kernel.data, ALIGNMENT) + self.of_tensor * 3 // 2


def resource_arena_bytes(model: Model, kernels: Kernels) -> int:
    """The second arena, in which firmware keeps the records of resource variables. Their values are in the tail.

    It is 0 if there are none, and for the Python package, which keeps the records in the tail too.
    """
    if kernels == HOST or not _resource_names(model):
        return 0
    arena = _Arena(records_of(kernels))
    _add_resource_records(arena, model)
    return arena.tail


def kernel_sums_bytes(model: Model, kernels: Kernels) -> int:
    """The most that the tail grows in a build with KERNELS_OPTIMIZED_FOR_SPEED, the default of the runtime's Makefile.

    Under MVE such a build keeps the sum of each row of weights, which other builds work out in scratch.
    """
    if kernels != CMSIS_MVE:
        return 0
    return sum(round_up(INT * _summed_rows(model, operation), ALIGNMENT) for operation in model.operations)


def _summed_rows(model: Model, operation: Operation) -> int:
    if operation.op not in ("FULLY_CONNECTED", "SVDF") or len(operation.reads) < 2 or not operation.results:
        return 0
    x, weights, result = (model.tensors[key] for key in (*operation.reads[:2], operation.results[0]))
    if (x.type, weights.type) != ("int8", "int8") or not weights.shape:
        return 0
    runs_as_convolution = len(result.shape) > 2 and weights.shape[-1] % 4 == 0
    return 0 if runs_as_convolution else weights.shape[0]


def _resource_names(model: Model) -> dict[Key, tuple[str, str]]:
    """The container and the name that each handle stands for."""
    names: dict[Key, tuple[str, str]] = {}
    for operation in model.operations:
        if operation.op == "VAR_HANDLE":
            options = operation.table.child(4)
            names |= dict.fromkeys(operation.results, (options.text(0), options.text(1)) if options else ("", ""))
    return names


def _add_resource_records(arena: _Arena, model: Model) -> None:
    if count := len(set(_resource_names(model).values())):
        arena.add_buffers([arena.records.resource_variables, count * arena.records.resource_variable])


def _resource_values(model: Model) -> dict[Operation, int]:
    """The first ASSIGN_VARIABLE of each variable allocates its value."""
    names, first = _resource_names(model), dict[tuple[str, str], tuple[Operation, int]]()
    for operation in model.operations:
        if operation.op == "ASSIGN_VARIABLE" and len(operation.reads) > 1 and operation.reads[0] in names:
            first.setdefault(names[operation.reads[0]], (operation, model.tensors[operation.reads[1]].bytes or 0))
    return dict(first.values())


def _add_graph(arena: _Arena, build: Build) -> None:
    model, records = build.model, build.records
    arena.add_record(records.options_allocator)
    arena.add_record((records.subgraph + records.pointer * build.has_compression) * len(model.subgraphs))
    arena.add_record(_compression_records(build))
    arena.add_record(records.eval_tensor * len(model.tensors))
    arena.add_record(records.node * len(model.operations))
    for operation in model.operations:
        if kernel := build.kernel_records.get(operation.op):
            arena.add_record(kernel.options, kernel.alignment)


def _compression_records(build: Build) -> int:
    """Two records of two words for each compressed constant, and a pointer for each tensor of its subgraph."""
    counts = build.compressed_counts()
    return build.records.pointer * (4 * sum(counts) + sum(key.subgraph < len(counts) for key in build.model.tensors))


def _prepare_kernels(
    arena: _Arena, build: Build, buffers: Mapping[Operation, Buffers], requests: Mapping[Operation, Sequence[int]]
) -> int:
    """Returns the number of scratch requests. Meanwhile the head holds those so far, and the kernel's temporaries."""
    count, values = 0, _resource_values(build.model)
    for operation, found in buffers.items():
        arena.add_buffers([values[operation]] if operation in values else found.prepare)
        used = _request_bytes(build.records, count)
        for key in _opened_tensors(build, operation):
            used = round_up(used, build.records.pointer) + sum(_tensor_records(build, key))
        arena.require(used)
        count += len(requests.get(operation, ()))
    return count


def _request_bytes(records: Records, count: int) -> int:
    return records.scratch_request * (count + _SPARE_REQUESTS)


def _opened_tensors(build: Build, operation: Operation) -> list[Key]:
    """A kernel that we do not know is taken to open each of its tensors once."""
    kernel = build.kernel_records.get(operation.op)
    keys: list[Key | None] = []
    for name in kernel.opens if kernel else ("all",):
        if name == "all":
            keys += operation.reads + operation.results
        else:
            keys += (operation.operands if name[0] == "i" else operation.results)[int(name[1:]) :][:1]
    return [key for key in keys if key is not None]


def _tensor_records(build: Build, key: Key) -> tuple[int, ...]:
    """A TfLiteTensor, its quantisation, and a counted array of zero points."""
    channels = build.channels(key)
    return (build.records.tensor, *((build.records.quantisation, INT * (1 + channels)) if channels else ()))


def _plan_head(arena: _Arena, model: Model, scratch_count: int) -> None:
    """The runtime's planner works where the head will be, even if the file fixes every offset."""
    records, fixed = arena.records, stored_offsets(model)
    if scratch_count:
        arena.add_record(records.pointer * scratch_count)
    # For a variable of any subgraph, the runtime looks at the offset of the tensor at that position in the whole list.
    keys = list(model.tensors)
    variables = (
        tensor for key, tensor in model.tensors.items() if tensor.is_variable and keys[key.tensor] not in fixed
    )
    arena.add_buffers(tensor.bytes or 0 for tensor in variables)
    lifetimes = records.pointer * len(model.subgraphs) + records.allocation_info * (len(keys) + scratch_count)
    work = _PLANNER_BYTES_PER_BUFFER * (len(head_of(model, fixed).keys) + scratch_count)
    arena.require(round_up(_request_bytes(records, scratch_count) + lifetimes, ALIGNMENT) + round_up(work, ALIGNMENT))


def _add_inputs_and_outputs(arena: _Arena, build: Build) -> None:
    main = build.model.subgraphs[0]
    for keys in (main.inputs, main.outputs):
        arena.add_buffers([build.records.pointer * len(keys)])
        for key in keys:
            for size, alignment in zip(_tensor_records(build, key), (None, None, INT), strict=False):
                arena.add_record(size, alignment)
