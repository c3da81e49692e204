"""MiniMalloc's interval CSV."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from memplan.formats.csv.plain import PlainRows, plain_rows
from memplan.formats.files import decode_text
from memplan.model.graph import Gap
from memplan.model.table import UNSET, Table
from memplan.model.validation import check_gaps
from memplan.util.bulk import Ints, exact_sum, ints
from memplan.util.errors import InputError, listed, located, quoted
from memplan.util.sheet import Sheet, find_header, lines_above, read_sheets, whole_number, write_sheet
from memplan.util.units import MAX_BYTES

_COLUMNS = ("id", "lower", "upper", "end", "size", "alignment", "offset", "hint", "gaps")
_PIN = "pinned_offset"  # as in a graph file. Unlike `offset`, this column is never written to
_SYNONYMS = {"start": "lower", "begin": "lower", "buffer": "id", "buffer_id": "id", "align": "alignment"}
# The columns that memplan adds for people when it writes a graph's plan. Older files lack the last.
LABELS = ("name", "memory", "mem_shared_id", "view_of", "overwrites", "writer", "writer_waits_for")
TENSOR_BYTES = "tensor_bytes"
_TOTALS = ("total", "totals", "sum", "grand total")
_GAP = re.compile(r"(-?\d{1,19})-(-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?", re.ASCII)


def _column_role(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip().lower())
    return _SYNONYMS.get(name, name)


def _is_header(cells: list[str]) -> bool:
    return len({_column_role(cell) for cell in cells}.intersection(_COLUMNS)) >= 2


def looks_like_csv(start: str) -> bool:
    return find_header(start, _is_header) is not None


class _Contents(NamedTuple):
    header: list[str]
    columns: dict[str, int]
    delimiter: str
    titles: list[str]  # the lines above the header
    sheets: Iterator[Sheet]
    plain: PlainRows | None  # the same rows, if they are


def _contents(data: bytes) -> _Contents:
    text = decode_text(data, fallback="cp1252")
    found = find_header(text, _is_header)
    if found is None:
        raise InputError("there is no header such as id,lower,upper,size")
    # Plain rows are not cut into cells, so a header that they may follow is read by itself.
    line, _, rest = text.partition("\n")
    header = line.removesuffix("\r").split(found[1])
    if not found[0] and all(map(str.isidentifier, header)) and (plain := _plain_rows(header, rest, found[1])):
        return _Contents(header, _columns(header), found[1], [], read_sheets(text, *found), plain)
    sheets = read_sheets(text, *found)
    first = next(sheets)
    with located(f"line {found[0] + 1}"):
        columns = _columns(first.header)
    if not first.rows:
        raise InputError("there is a header but no buffers to plan")
    return _Contents(first.header, columns, found[1], lines_above(text, found[0]), chain([first], sheets), None)


def _plain_rows(header: Sequence[str], text: str, delimiter: str) -> PlainRows | None:
    with located("line 1"):
        columns = _columns(header)
    is_usual = len(columns) == len(header) and "gaps" not in columns
    return plain_rows(text, delimiter, len(header), columns["id"]) if is_usual else None


def _columns(header: Sequence[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, cell in enumerate(header):
        name = _column_role(cell)
        if name in (*_COLUMNS, _PIN) and columns.setdefault(name, index) != index:
            raise InputError(f"the columns {quoted(header[columns[name]])} and {quoted(cell)} mean the same; keep one")
    absent = [name for name in _COLUMNS if name not in columns]
    for cell in header:
        # Ignoring a misspelt alignment or offset would give a plan that looks right and is not.
        near = difflib.get_close_matches(_column_role(cell), absent, n=1, cutoff=0.8)
        if near and _column_role(cell) not in columns:
            raise InputError(f"unknown column {quoted(cell)}; did you mean {quoted(near[0])}?")
    if "upper" in columns and "end" in columns:
        raise InputError("there are both 'upper' (exclusive) and 'end' (inclusive) columns; keep one")
    for name in ("id", "lower", "end" if "end" in columns else "upper", "size"):
        if name not in columns:
            raise InputError(f"the header has no {quoted(name)} column")
    return columns


def read_table(data: bytes) -> Table:
    contents = _contents(data)
    if contents.plain and (table := _plain_table(contents, contents.plain)):
        return table
    line_of: dict[str, int] = {}
    gaps: dict[int, tuple[Gap, ...]] = {}
    parts = []
    memory = next((index for index, cell in enumerate(contents.header) if _column_role(cell) == "memory"), None)
    memories: set[str] = set()
    unread = set(range(len(contents.header))) - {*contents.columns.values(), memory}
    if set(LABELS) <= set(contents.header):
        unread = {index for index in unread if contents.header[index] not in (*LABELS, TENSOR_BYTES)}
    empty = {index for index in unread if not contents.header[index].strip()}  # a spreadsheet pads its rows with them
    clipped: list[str] = []
    for sheet in contents.sheets:
        memories.update(() if memory is None else (row[memory].strip() for row in sheet.rows))
        if len(memories) > 1:
            raise InputError(
                f"a CSV describes one arena, but the column 'memory' has {listed(sorted(memories))}; "
                "give each memory a file of its own"
            )
        empty = {index for index in empty if not any(row[index].strip() for row in sheet.rows)}
        parts.append(_read_batch(sheet, contents.columns, clipped))
        gaps |= {len(line_of) + row: found for row, found in parts[-1].gaps.items()}
        for name, line in zip(map(str, parts[-1].ids), sheet.lines, strict=True):
            if line_of.setdefault(name, line) != line:
                raise InputError(f"line {line}: the id {quoted(name)} is already used on line {line_of[name]}")
    names = ("lower", "upper", "size", "alignment", "offset", "hint")
    numbers: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    last = next(reversed(line_of))
    if last.lower() in _TOTALS and len(line_of) > 2 and 2 * int(numbers["size"][-1]) == exact_sum(numbers["size"]):
        raise InputError(
            f"line {line_of[last]}: {quoted(last)} is the sum of the rows above it, not a buffer; remove it"
        )
    return Table(ids=list(line_of), gaps=gaps, notes=tuple(_notes(contents, unread - empty, clipped)), **numbers)


def _plain_table(contents: _Contents, rows: PlainRows) -> Table | None:
    """None if there is anything to say about a row, for which it takes the long way."""
    ids, numbers, columns = rows.ids(), rows.numbers(), contents.columns
    named = {name: numbers[column] for name, column in columns.items() if name != "id"}
    upper = named["end"] + 1 if "end" in named else named["upper"]
    least = {"size": 0, "alignment": 1, "offset": 0, "hint": UNSET}
    is_sound = (upper > named["lower"]).all() and all(named[key].min() >= least[key] for key in least.keys() & named)
    if not is_sound or _PIN in named or ids[-1].lower() in _TOTALS or len(set(ids)) < len(ids):
        return None
    defaults = {"alignment": 1, "offset": UNSET, "hint": UNSET}
    others: dict[str, Any] = {key: named.get(key, np.full(len(ids), value)) for key, value in defaults.items()}
    return Table(ids=ids, lower=named["lower"], upper=upper, size=named["size"], **others)


def _notes(contents: _Contents, unread: Collection[int], clipped: Sequence[str]) -> Iterator[str]:
    header = contents.header
    names = [quoted(header[i].strip()) if header[i].strip() else f"number {i + 1}" for i in sorted(unread)]
    if len(names) == 1:
        yield f"The column {names[0]} is not read, so it does not affect the plan."
    elif names:
        yield f"The columns {', '.join(names)} are not read, so they do not affect the plan."
    for number, title in enumerate(contents.titles, 1):
        if sum(cell.strip(' "').isdigit() for cell in title.split(contents.delimiter)) >= 3:
            yield (
                f"Line {number} is above the header, so it was read as a title. If it is a buffer, "
                "move it below the header."
            )
    if clipped:
        yield f"The gaps of {listed(clipped)} reach outside the buffer's lifetime, so they are clipped to it."


def _read_batch(sheet: Sheet, columns: Mapping[str, int], clipped: list[str]) -> Table:
    """Adds to `clipped` the id of each buffer with a gap that reaches outside its lifetime."""
    inclusive = "end" in columns
    lower = _numbers(sheet, columns["lower"], least=-MAX_BYTES)
    upper = _numbers(sheet, columns["end" if inclusive else "upper"], least=-MAX_BYTES) + inclusive
    size = _numbers(sheet, columns["size"], least=0)
    for row in np.flatnonzero(upper <= lower)[:1]:
        raise InputError(
            f"line {sheet.lines[row]}: the lifetime [{lower[row]}, {upper[row]}) is empty; "
            "a buffer must end after it starts"
        )
    return Table(
        ids=_ids(sheet, columns["id"]),
        lower=lower,
        upper=upper,
        size=size,
        alignment=_numbers(sheet, columns.get("alignment"), least=1, default=1),
        offset=_pins(sheet, columns),
        hint=_numbers(sheet, columns.get("hint"), least=UNSET, default=UNSET),
        gaps=_gaps(sheet, columns, lower, upper, size, clipped) if "gaps" in columns else {},
    )


def _pins(sheet: Sheet, columns: Mapping[str, int]) -> Ints:
    offsets = _numbers(sheet, columns.get("offset"), least=0, default=UNSET)
    if _PIN not in columns:
        return offsets
    pins = _numbers(sheet, columns[_PIN], least=UNSET, default=UNSET)
    for row in np.flatnonzero((pins != offsets) & (pins != UNSET) & (offsets != UNSET))[:1]:
        raise InputError(f"line {sheet.lines[row]}: its offset is {offsets[row]}, but its {_PIN} is {pins[row]}")
    return np.maximum(offsets, pins)


def _ids(sheet: Sheet, column: int) -> list[str]:
    ids = [row[column].strip() for row in sheet.rows]
    if "" in ids:
        raise InputError(f"line {sheet.lines[ids.index('')]}: the id is empty")
    return ids


def _numbers(sheet: Sheet, column: int | None, least: int, default: int | None = None) -> Ints:
    if column is None:
        return np.full(len(sheet.rows), default, dtype=np.int64)
    cells = [row[column] for row in sheet.rows]
    try:
        values = ints(list(map(int, cells)))
        if least <= values.min() and values.max() <= MAX_BYTES:
            return values
    except (ValueError, OverflowError):
        pass  # the slow reading below takes other spellings, or names the cell at fault
    slow = []
    for cell, line in zip(cells, sheet.lines, strict=True):
        try:
            slow.append(default if default is not None and not cell.strip() else _number(cell, least))
        except InputError as error:
            raise InputError(f"line {line}, column {quoted(sheet.header[column])}: {error}") from None
    return ints(slow)


def _number(cell: str, least: int) -> int:
    value = whole_number(cell)
    if value < least:
        raise InputError(f"{value} is negative" if least == 0 else f"{value} is less than {least}")
    return value


def _gaps(
    sheet: Sheet, columns: Mapping[str, int], lower: Ints, upper: Ints, size: Ints, clipped: list[str]
) -> dict[int, tuple[Gap, ...]]:
    """Also trims `lower` and `upper`."""
    found = {}
    for index, row in enumerate(sheet.rows):
        try:
            gaps = tuple(sorted(_gap(word, "end" in columns) for word in row[columns["gaps"]].split()))
            check_gaps(gaps, int(size[index]))
            if gaps and (gaps[0].lower < int(lower[index]) or gaps[-1].upper > int(upper[index])):
                gaps = _clip_gaps(gaps, int(lower[index]), int(upper[index]))
                clipped.append(row[columns["id"]].strip())
            gaps, lower[index], upper[index] = _trim_lifetime(gaps, int(lower[index]), int(upper[index]))
        except InputError as error:
            raise InputError(f"line {sheet.lines[index]}, column 'gaps': {error}") from None
        if gaps:
            found[index] = gaps
    return found


def _clip_gaps(gaps: tuple[Gap, ...], lower: int, upper: int) -> tuple[Gap, ...]:
    inside = (gap._replace(lower=max(gap.lower, lower), upper=min(gap.upper, upper)) for gap in gaps)
    return tuple(gap for gap in inside if gap.lower < gap.upper)


def _trim_lifetime(gaps: tuple[Gap, ...], lower: int, upper: int) -> tuple[tuple[Gap, ...], int, int]:
    """A buffer that is idle at either end of its lifetime simply lives less long."""
    while gaps and gaps[0].lower == lower and gaps[0].begin == gaps[0].end:
        lower, gaps = gaps[0].upper, gaps[1:]
    while gaps and gaps[-1].upper == upper and gaps[-1].begin == gaps[-1].end:
        upper, gaps = gaps[-1].lower, gaps[:-1]
    if lower == upper:
        raise InputError("the gaps cover all of the buffer's lifetime, so it is never in use")
    return gaps, lower, upper


def _gap(word: str, inclusive: bool) -> Gap:
    match = _GAP.fullmatch(word)
    if not match:
        raise InputError(f"{quoted(word)} is not a gap; write FROM-TO or FROM-TO@BEGIN:END")
    lower, upper, begin, end = map(int, match.groups("0"))
    return Gap(lower, upper + inclusive, begin, end)


def write_offsets(data: bytes, offsets: Sequence[int]) -> bytes:
    """The rows of the CSV in `data`, with the offset column filled in."""
    header, columns, delimiter, _, sheets, plain = _contents(data)
    if plain and "offset" not in columns:
        return write_sheet([*header, "offset"], (), delimiter) + plain.with_column(offsets)
    column = columns.get("offset", len(header))
    rows = zip((row for sheet in sheets for row in sheet.rows), offsets, strict=True)
    filled = ((*row[:column], offset, *row[column + 1 :]) for row, offset in rows)
    return write_sheet(header if "offset" in columns else [*header, "offset"], filled, delimiter)
