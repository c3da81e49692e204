"""The one delegate whose data memplan looks into, to learn which of its arguments it writes."""

from memplan.formats.flat import FlatFile

BACKEND = "XnnpackBackend"
PADDING = 64  # its kernels read past the end of a tensor, so ExecuTorch leaves this much after each buffer

_HEADER_MAGIC, _GRAPH_OFFSET = b"XH00", 10
_IDENTIFIERS = (b"XN00", b"XN01")
_VALUES = 2
_PLAIN, _QUANTIZED = 1, 2
_EXTERNAL_ID, _FLAGS, _IS_OUTPUT = 4, 5, 2


def output_positions(file: FlatFile, blob: range) -> list[int] | None:
    """Among the arguments of its call. None for data of another version."""
    start = blob.start
    if file.content[start + 4 : start + 8] == _HEADER_MAGIC:
        start += file.numbers(start + _GRAPH_OFFSET, "I")[0]
    if file.content[start + 4 : start + 8] not in _IDENTIFIERS:
        return None
    positions = []
    for value in file.table(file.follow(start)).children(_VALUES):
        kind, tensor = value.number(0, "B"), value.child(1)
        if tensor and kind == _QUANTIZED:
            tensor = tensor.child(0)
        if tensor is None or kind not in (_PLAIN, _QUANTIZED):
            return None
        if tensor.number(_FLAGS, "I") & _IS_OUTPUT:
            positions.append(tensor.number(_EXTERNAL_ID, "I"))
    return sorted(positions) or None
