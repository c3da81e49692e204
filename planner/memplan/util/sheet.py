"""Delimited text as people and spreadsheets save it: the header, the rows and their numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from memplan.util.errors import InputError, quoted
from memplan.util.limits import MAX_CSV_COLUMNS, MAX_CSV_LINES
from memplan.util.units import MAX_BYTES

_DELIMITERS = ",;\t|"
_BATCH_CELLS = 80_000
_TITLE_LINES = 30  # how far down a header is looked for
_NUMBER = re.compile(r"[+-]?\d+(?:[.,](?P<fraction>\d*))?(?:[eE](?P<exponent>[+-]?\d{1,3}))?", re.ASCII)
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '\u2019\u00a0\u202f])\d{3}(?:\1\d{3})*", re.ASCII)


@dataclass(frozen=True)
class Sheet:
    """A header, and some of the rows under it."""

    header: list[str]
    rows: list[list[str]]  # each as long as the header
    lines: list[int]  # where each row starts in the file, from 1


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """The number of lines above the header, and the delimiter."""
    for number, line in enumerate(islice(io.StringIO(text[:65536], newline=None), _TITLE_LINES)):
        for delimiter in _DELIMITERS:
            if is_header([cell.strip().strip('"') for cell in line.split(delimiter)]):
                return number, delimiter
    return None


def lines_above(text: str, count: int) -> list[str]:
    return [line.strip() for line in islice(io.StringIO(text[:65536], newline=None), count)]


def read_sheets(text: str, skipped: int, delimiter: str) -> Iterator[Sheet]:
    """The rows in batches, since a million rows of cells would take hundreds of megabytes. There is always one."""
    if max(text.count("\n"), text.count("\r")) > MAX_CSV_LINES:
        raise InputError(f"it has more than {MAX_CSV_LINES:,} lines, which is past the limit")
    stream = islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    try:
        header = next(reader)
        if len(header) > MAX_CSV_COLUMNS:
            raise InputError(
                f"line {skipped + 1}: it has more than {MAX_CSV_COLUMNS:,} columns, which is past the limit"
            )
        batch = _BATCH_CELLS // len(header)
        sheet, line = Sheet(header, [], []), skipped + reader.line_num + 1
        for row in reader:
            if "".join(row).strip():
                if len(sheet.rows) == batch:
                    yield sheet
                    sheet = Sheet(header, [], [])
                sheet.rows.append(row if len(row) == len(header) else _pad_row(row, len(header), line))
                sheet.lines.append(line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num}: not valid CSV: {error}") from None
    yield sheet


def _pad_row(row: list[str], width: int, line: int) -> list[str]:
    if "".join(row[width:]).strip():
        raise InputError(f"line {line}: it has {len(row)} cells, but the header has {width}")
    return row[:width] + [""] * (width - len(row))


def whole_number(cell: str) -> int:
    """The integer in a cell, unless it could mean two things or has lost digits."""
    cell = cell.strip()
    if grouped := _GROUPED.fullmatch(cell):
        mark = grouped[1]
        if mark in ",." and cell.count(mark) == 1:
            raise InputError(f"in {quoted(cell)}, {mark!r} could mark thousands or decimals; write plain digits")
        cell = cell.replace(mark, "")
    match = _NUMBER.fullmatch(cell) if len(cell) < 100 else None
    if not match:
        raise InputError(f"{quoted(cell)} is not a whole number" if cell else "the cell is empty")
    value = Decimal(cell.replace(",", "."))
    if value != int(value):
        raise InputError(f"{quoted(cell)} is not a whole number")
    if match["exponent"] and int(match["exponent"]) > len(match["fraction"] or ""):
        raise InputError(f"{quoted(cell)} may have lost digits; save the column as plain numbers")
    if abs(value) > MAX_BYTES:
        raise InputError(f"{quoted(cell)} is past the limit of 2^62")
    return int(value)


def write_sheet(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    content = io.StringIO()
    writer = csv.writer(content, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return content.getvalue().encode(errors="backslashreplace")


def escape_formula(cell: str) -> str:
    """Text that a spreadsheet will not take for a formula. Where commas mark decimals, a semicolon starts a cell."""
    return _FORMULA.sub(r"\1'", cell)
