"""Rows that hold nothing but an id and digits, as a program writes them. They need no look at each cell."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.util.bulk import Ints
from memplan.util.limits import MAX_CSV_LINES

_ID, _NUMBER = r"[\w.:/@#~+-]{1,1000}+", r"-?+[0-9]{1,18}+"


class PlainRows(NamedTuple):
    text: str  # each row ends with a line feed
    delimiter: str
    width: int
    id_column: int

    def ids(self) -> list[str]:
        before = f"(?:{_NUMBER}{re.escape(self.delimiter)}){{{self.id_column}}}"
        return re.findall(f"{before}({_ID}).*\n", self.text, re.ASCII)

    def numbers(self) -> dict[int, Ints]:
        """By column."""
        columns = [column for column in range(self.width) if column != self.id_column]
        lines = io.BytesIO(self.text.encode())
        table = np.loadtxt(lines, np.int64, comments=None, delimiter=self.delimiter, usecols=columns, ndmin=2)
        return dict(zip(columns, np.ascontiguousarray(table.T), strict=True))

    def with_column(self, values: Sequence[int]) -> bytes:
        """The rows, each with one more cell."""
        return self.text.encode().replace(b"\n", f"{self.delimiter}%d\n".encode()) % tuple(values)


def plain_rows(text: str, delimiter: str, width: int, id_column: int) -> PlainRows | None:
    """`text` is all that follows the header. None if there is no row, or any that is not plain."""
    text = text.replace("\r\n", "\n") + "\n" * (not text.endswith("\n"))
    row = re.escape(delimiter).join(_ID if column == id_column else _NUMBER for column in range(width))
    is_plain = text.count("\n") < MAX_CSV_LINES and re.fullmatch(f"(?:{row}\n)++", text, re.ASCII)
    return PlainRows(text, delimiter, width, id_column) if is_plain else None
