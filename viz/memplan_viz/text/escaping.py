"""A user's text for a CI log, JSON, Markdown and CSV, in each of which it has to stay text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from memplan.util.errors import log_text
from memplan.util.sheet import escape_formula, write_sheet

# GitHub links @name, #1 and bare addresses even when they are escaped, but never inside code.
_NEEDS_CODE = re.compile(r"[\\`*_~\[\]<>&|!#@$]|:\S|www\.|GH-\d|--\w", re.IGNORECASE)
# A quoted name, a command in backticks or a word, and the punctuation around it. White space parts any two.
_TOKEN = re.compile(
    r"""(\(?)(?:'((?:[^'\\]|\\.)+)'|"((?:[^"\\]|\\.)+)"|`([^`]+)`|(\S+?))([.,:;?)]{0,3})(?!\S)""",
)


def json_text(document: Any) -> str:
    return json.dumps(document).replace("##[", "#\\u0023[")


def code_span(text: str) -> str:
    """`text` is one line. Nothing in it can close the span."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if {text[:1], text[-1:]} & {"`", " "} else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def markdown_prose(text: str) -> str:
    """A sentence of ours. Its quoted names and commands, and any word that could be markup, are set as code."""
    parts: list[str] = []
    for opening, single, double, command, word, closing in _TOKEN.findall(log_text(text)):
        could_start_a_list = not parts and not word[:1].isalpha()
        is_plain = word and not could_start_a_list and not _NEEDS_CODE.search(word)
        parts.append(opening + (word if is_plain else code_span(single or double or command or word)) + closing)
    return " ".join(parts)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    cells = ([escape_formula(log_text(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return write_sheet(header, cells).decode()
