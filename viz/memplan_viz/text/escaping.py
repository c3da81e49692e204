"""A user's text for a CI log, JSON, Markdown and CSV, in each of which it has to stay text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from memplan.util.errors import log_text
from memplan.util.sheet import escape_formula, write_sheet

# GitHub links @name, #1 and bare addresses even when they are escaped, but never inside code.
_NEEDS_CODE = re.compile(r"[\\`*_~\[\]<>&|!#@$]|:\S|www\.|GH-\d", re.IGNORECASE)


def json_text(document: Any) -> str:
    return json.dumps(document).replace("##[", "#\\u0023[")


def code_span(text: str) -> str:
    """`text` is one line. Nothing in it can close the span."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if {text[:1], text[-1:]} & {"`", " "} else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def markdown_prose(text: str) -> str:
    """A sentence of ours that may quote names. Words that could be markup are set as code."""
    words = log_text(text).split()
    safe = [code_span(word) if _NEEDS_CODE.search(word) else word for word in words]
    if words and safe[0] == words[0] and not words[0][0].isalpha():  # it could start a list or a rule
        safe[0] = code_span(words[0])
    return " ".join(safe)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    cells = ([escape_formula(log_text(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return write_sheet(header, cells).decode()
