"""The sizes of TFLite Micro's own structures on each build, as its compilers give them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from memplan.formats.operators import table_rows
from memplan.runtimes.tflite_micro.kernels import Kernels


class Records(NamedTuple):
    """In bytes. Each is aligned as a pointer is."""

    pointer: int
    allocators: int  # of the arena and of the model, with the planner between them
    options_allocator: int
    subgraph: int  # a build with compression adds a pointer
    eval_tensor: int
    node: int
    tensor: int
    quantisation: int
    scratch_request: int
    allocation_info: int
    resource_variables: int
    resource_variable: int
    circular_buffer: int
    decode_states: tuple[int, int, int]  # for a look-up table, Huffman codes and pruning


# The Python package records its allocations, which takes larger allocators.
_HOST = Records(
    pointer=8,
    allocators=104 + 72 + 272,
    options_allocator=16,
    subgraph=16,
    eval_tensor=24,
    node=64,
    tensor=64,
    quantisation=24,
    scratch_request=16,
    allocation_info=32,
    resource_variables=16,
    resource_variable=40,
    circular_buffer=40,
    decode_states=(72, 56, 80),
)
_INT_ENUMS = Records(
    pointer=4,
    allocators=36 + 44 + 36,
    options_allocator=8,
    subgraph=8,
    eval_tensor=12,
    node=32,
    tensor=40,
    quantisation=12,
    scratch_request=12,
    allocation_info=24,
    resource_variables=12,
    resource_variable=20,
    circular_buffer=24,
    decode_states=(36, 28, 40),
)
_SHORT_ENUMS = _INT_ENUMS._replace(tensor=32)
_LAYOUTS = (_HOST, _INT_ENUMS, _SHORT_ENUMS)


class KernelRecords(NamedTuple):
    """A row of records.csv, for one build."""

    options: int
    alignment: int
    data: int
    opens: tuple[str, ...]


def records_of(kernels: Kernels) -> Records:
    """GCC for Cortex-M has short enums. The reference kernels may run anywhere, so they get the larger layout."""
    if kernels.pointer_bytes == _HOST.pointer:
        return _HOST
    return _SHORT_ENUMS if kernels.library == "cmsis-nn" else _INT_ENUMS


@cache
def kernel_records(kernels: Kernels) -> Mapping[str, KernelRecords]:
    """For each operator that has a kernel."""
    layout, rows = _LAYOUTS.index(records_of(kernels)), list(table_rows("memplan.runtimes.tflite_micro", "records.csv"))
    return {
        row["op"]: _parse_row(row, layout) for own in ("", kernels.library) for row in rows if row["library"] == own
    }


def _parse_row(row: Mapping[str, str], layout: int) -> KernelRecords:
    columns = (row[name].split() for name in ("options", "alignment", "data"))
    options, alignment, data = (int(figures[layout if len(figures) > 1 else 0]) for figures in columns)
    return KernelRecords(options, alignment, data, tuple(row["opens"].split()))
