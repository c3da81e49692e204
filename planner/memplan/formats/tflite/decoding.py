"""DECODE, which unpacks compressed weights for the operator after it.

If the firmware provides alternate decompression memory, the results of every DECODE lie on the same bytes there,
whatever offsets the file gives them.
"""

from collections.abc import Iterator
from itertools import pairwise

from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation
from memplan.model.faults import Fault
from memplan.util.units import round_up

DECODE = "TFLM_DECODE"
COMPRESSED = "COMPRESSION_METADATA"  # the older scheme, in which a kernel unpacks its own weights
NOTE = (
    "Weights that a DECODE operator unpacks are counted in the arena. If your firmware gives them alternate "
    "decompression memory, TFLite Micro's own plan may be smaller than this one."
)


def decoded_tensors(model: Model) -> set[Key]:
    return {key for operation in model.operations if operation.op == DECODE for key in operation.results}


def decompression_bytes(model: Model) -> int:
    """Enough alternate memory for whatever one operator unpacks, or 0 if nothing is compressed."""
    unpacked = [operation.results for operation in model.operations if operation.op == DECODE]
    if COMPRESSED in model.metadata:
        unpacked += [tuple(key for key in op.reads if model.tensors[key].constant_bytes) for op in model.operations]
    sizes = (sum(round_up(model.tensors[key].bytes or 0, ALIGNMENT) for key in keys) for keys in unpacked)
    return max(sizes) + ALIGNMENT if unpacked else 0  # the memory itself may not be aligned


def fixed_order_operations(model: Model) -> set[Operation]:
    """Empty if every DECODE serves only the next operator. Otherwise all of them and their readers keep their order."""
    decoded = decoded_tensors(model)
    readers = {operation for operation in model.operations if decoded.intersection(operation.reads)}
    pairs = (pair for subgraph in model.subgraphs for pair in pairwise(subgraph.operations))
    served = {after for before, after in pairs if decoded.intersection(after.reads) == set(before.results)}
    if readers <= served and not any(decoded.intersection(subgraph.outputs) for subgraph in model.subgraphs):
        return set()
    return readers | {operation for operation in model.operations if operation.op == DECODE}


def overwritten_results(model: Model) -> Iterator[Fault]:
    """Each decoded tensor that is read after another DECODE has run."""
    decoded, latest = decoded_tensors(model), None
    reads = [(operation, operation.id, operation.reads) for operation in model.walk()] if decoded else []
    for operation, reader, keys in [*reads, (None, "the caller", model.subgraphs[0].outputs)]:
        for key in keys:
            if key in decoded and latest and key not in latest.results:
                lost = f"the tensor {model.label(key)}"
                message = f"with alternate decompression memory, {latest.id} overwrites {lost} before {reader} reads it"
                yield Fault("clobber", message, (key.id, *(other.id for other in latest.results[:1])))
        if operation and operation.op == DECODE:
            latest = operation
