"""Constants that a reference kernel unpacks into scratch, in a model with COMPRESSION_METADATA.

The kernel asks for none if the firmware provides alternate decompression memory.
"""

from functools import lru_cache

from memplan.formats.flat import FlatFile
from memplan.formats.tflite.decoding import COMPRESSED
from memplan.formats.tflite.model import Key, Root
from memplan.runtimes.tflite_micro.scratch.node import Node, Requests, UnknownScratch, nth_child
from memplan.util.errors import located

_UNPACKED_OPERANDS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), slice(1, 3)),
    "TRANSPOSE_CONV": slice(1, 4, 2),
    "ASSIGN_VARIABLE": slice(1, 2),
    "CONCATENATION": slice(None),
}


def unpacked_operands(node: Node) -> Requests:
    """These requests follow the kernel's others."""
    model, operation = node.model, node.operation
    if COMPRESSED not in model.metadata or operation.op not in _UNPACKED_OPERANDS:
        return ()
    with located(COMPRESSED):
        place = nth_child(node.reopen(model.root), Root.BUFFERS, model.metadata[COMPRESSED]).vector(0)
        compressed = _compressed_tensors(bytes(model.root.file.data[place.start : place.stop]))
    sizes = []
    for key in operation.operands[_UNPACKED_OPERANDS[operation.op]]:
        if key is not None and key in compressed:
            if (size := model.tensors[key].bytes) is None or model.tensors[key].type == "int4":
                raise UnknownScratch
            sizes.append(size)
    return tuple(sizes)


@lru_cache(maxsize=4)
def _compressed_tensors(metadata: bytes) -> frozenset[Key]:
    subgraphs = enumerate(FlatFile(metadata).root().children(1))
    return frozenset(Key(index, entry.number(0, "i")) for index, table in subgraphs for entry in table.children(0))
