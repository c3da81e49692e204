"""C source as bytes, so that text in any code page is written back as it came."""

import codecs
import re
from collections.abc import Iterator

from memplan.formats.files import decode_text, text_encoding

COMMENT = re.compile(rb"//(?:[^\\\r\n]++|\\(?:\r\n?|\n)?)*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"?'
_PUNCTUATION = rb"""'\\?[{},;"]'"""
# Each choice starts with a plain character, which lets the search skip megabytes of numbers quickly.
_NOT_CODE = re.compile(b"|".join([COMMENT.pattern, _STRING, _PUNCTUATION]), re.DOTALL)
_BLANKS = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))
_LINE_END = re.compile(rb"\r\n?|\n")


def source_text(data: bytes) -> bytes:
    """PowerShell's `>` makes UTF-16, which GCC and Clang do not compile. It becomes UTF-8."""
    return data if text_encoding(data).startswith("utf-8") else decode_text(data).encode()


def code_of(text: bytes) -> bytes:
    """The text with blanks for its comments and strings. Everything else keeps its position."""
    if text.startswith(codecs.BOM_UTF8):
        text = text.replace(codecs.BOM_UTF8, b"   ", 1)
    return _NOT_CODE.sub(_blanked, text)


def _blanked(found: re.Match[bytes]) -> bytes:
    if found[0].startswith(b"'"):  # as its number, it cannot be taken for the end of an element or of the array
        return (b"%d" % found[0][-2]).ljust(len(found[0]))
    return found[0].translate(_BLANKS)


def comments(text: bytes, start: int, stop: int) -> Iterator[re.Match[bytes]]:
    return (found for found in _NOT_CODE.finditer(text, start, stop) if found[0].startswith(b"/"))


def line_end(text: bytes) -> bytes:
    return found[0] if (found := _LINE_END.search(text)) else b"\n"


def line_at(text: bytes, position: int) -> int:
    return text.count(line_end(text)[-1:], 0, position) + 1
