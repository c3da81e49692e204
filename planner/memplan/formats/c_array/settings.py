"""The comment that ends a written file, with the lines to paste into the firmware."""

import re

from memplan.formats.c_array.source import line_end
from memplan.model.plans import Assessment

_OPENING = "/* memplan: settings for "
_COMMENT = re.compile(
    rb"(?:(?<=[\r\n])(?:\r\n?|\n))?%b[^*]*+(?:\*(?!/)[^*]*+)*+\*/(?:\r\n?|\n)?" % re.escape(_OPENING.encode())
)


def has_settings(text: bytes) -> bool:
    return _OPENING.encode() in text


def without_settings(text: bytes) -> bytes:
    return _COMMENT.sub(b"", text) if has_settings(text) else text


def with_settings(text: bytes, runtime: Assessment) -> bytes:
    if runtime.target is None or runtime.tail_bytes is None or not runtime.settings:
        return text
    title = f"{_OPENING}{_harmless(runtime.target)}. Paste these lines where the interpreter is made."
    newline = line_end(text)
    lines = ["", title, "", *map(_harmless, runtime.settings), "*/", ""]
    return text + (b"" if text.endswith(newline) else newline) + newline.join(line.encode() for line in lines)


def _harmless(line: str) -> str:
    """Nothing that could end the comment, open another, or join lines, also as a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", re.sub(r"[^ -~]|\?(?=\?)|\\(?= *\Z)", "_", line))
