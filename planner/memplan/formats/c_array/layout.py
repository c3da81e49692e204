"""How an array's elements are spelt and set in lines, and other bytes set in the same way."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from memplan.formats.c_array.arrays import ModelArray
from memplan.formats.c_array.elements import spellings
from memplan.formats.c_array.source import COMMENT, line_end

_SAMPLE_BYTES = 1 << 16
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
    gap = min((cell[: len(cell) - len(cell.lstrip())] for cell in cells), key=len)
    if len({len(cell) for cell in cells}) == 1:  # numbers in columns, aligned to the right
        spelt = [spelling.rjust(len(cells[0]) - len(gap)) for spelling in spelt]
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
    indent = min((line[: len(line) - len(line.lstrip())] for line in lines[1:]), key=len)
    if padding:
        cells = (line.split(b",")[0] for line in COMMENT.sub(b"", text).splitlines()[1:] if line.strip())
        indent = indent[: max(0, min(map(len, cells), default=0) - padding - 1)]
    return (b", " if lines[0].endswith(b", ") else b",") + line_end(text) + indent


def set_in_lines(data: bytes, layout: Layout) -> bytes:
    spell, step = layout.spellings.__getitem__, layout.per_line or _SAMPLE_BYTES
    lines = (layout.separator.join(map(spell, data[at : at + step])) for at in range(0, len(data), step))
    return (layout.line_break if layout.per_line else layout.separator).join(lines).lstrip()
