"""How an array's elements are spelt and set in lines, and other bytes set in the same way."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.formats.c_array.arrays import ModelArray
from memplan.formats.c_array.elements import spellings
from memplan.formats.c_array.source import COMMENT, line_end

_SAMPLE_BYTES = 1 << 16
_WIDEST_BLANK = 40
_HEXADECIMAL = tuple(b"0x%02x" % byte for byte in range(256))


class Layout(NamedTuple):
    """The defaults are those of `xxd -i`."""

    spellings: Sequence[bytes] = _HEXADECIMAL
    separator: bytes = b", "
    line_break: bytes = b",\n  "
    per_line: int | None = 12  # None for a single line


def layout_of(array: ModelArray) -> Layout:
    start, stop = array.elements.start, array.elements.stop
    end = comma if (comma := array.code.find(b",", start + _SAMPLE_BYTES, stop)) >= 0 else stop
    spelt = spellings(_examples(array, end))
    lines = [line for line in array.code[start:end].splitlines() if line.strip()]
    rows = [line.strip().strip(b",").split(b",") for line in lines]
    cells = [cell for row in rows for cell in row[1:]] or [b" " + spelt[0]]
    gap = min((cell[: len(cell) - len(cell.lstrip())] for cell in cells), key=len)[:_WIDEST_BLANK]
    if len({len(cell) for cell in cells}) == 1:  # numbers in columns, aligned to the right
        spelt = [spelling.rjust(min(len(cells[0]) - len(gap), _WIDEST_BLANK)) for spelling in spelt]
    if len(lines) == 1:
        return Layout(spelt, b"," + gap, per_line=None)
    [(per_line, _)] = Counter(map(len, rows)).most_common(1)
    return Layout(spelt, b"," + gap, _line_break(array, end, len(spelt[0]) - len(spelt[0].lstrip())), per_line)


def _examples(array: ModelArray, end: int) -> list[bytes]:
    return list(dict.fromkeys(map(bytes.strip, array.code[array.elements.start : end].split(b","))))


def _line_break(array: ModelArray, end: int, padding: int) -> bytes:
    """With any blank that follows the last comma of a line, and with the indent of the next."""
    text = array.text[array.elements.start : end]
    lines = [line for line in text.splitlines() if line.strip()]
    indent = min((line[: len(line) - len(line.lstrip())] for line in lines[1:]), key=len)[:_WIDEST_BLANK]
    if padding:
        cells = (line.split(b",")[0] for line in COMMENT.sub(b"", text).splitlines()[1:] if line.strip())
        indent = indent[: max(0, min(map(len, cells), default=0) - padding - 1)]
    return (b", " if lines[0].endswith(b", ") else b",") + line_end(text) + indent


def set_in_lines(data: bytes, layout: Layout) -> bytes:
    """Each element is looked up with what goes before it, in a table whose entries are padded with zeros."""
    table = np.array([[lead + one for one in layout.spellings] for lead in (layout.separator, layout.line_break)])
    values, step = np.frombuffer(data, np.uint8), layout.per_line or len(data)
    cells = table[0][values]
    cells[::step] = table[1][values[::step]]
    cells[0] = layout.spellings[data[0]].lstrip()
    return bytes(cells.tobytes().translate(None, b"\0"))
