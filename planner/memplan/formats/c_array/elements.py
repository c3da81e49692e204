"""The ways to write one byte in an initialiser."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_ELEMENT = re.compile(
    rb"(?P<before>(?:\([\w :]++\) ?)?\(?|[A-Za-z_][\w:]*+(?:<[\w :]++>)?[({])"
    rb"(?P<number>-?(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,8}|0[0-7]{0,8}|[1-9]\d{0,8})"
    rb"|'(?:[ -&(-\[\]-~]|\\x[0-9a-fA-F]{1,2}|\\[0-7]{1,3}|\\[abfnrtv'?\\])')"
    rb"(?P<after>[uUlL]{0,3}[)}]?)"
)


def integer_of(literal: bytes) -> int:
    """Raises ValueError for anything but a C integer with no suffix."""
    digits = literal.replace(b"'", b"")
    return int(digits, 8 if re.fullmatch(rb"-?0\d+", digits) else 0)


def byte_of(element: bytes) -> int | None:
    if not (found := _ELEMENT.fullmatch(element.strip())):
        return None
    if (number := found["number"]).startswith(b"'"):
        value = ord(number[1:-1].replace(b"\\?", b"?").decode("unicode_escape"))
    else:
        value = integer_of(number)
    return value % 256 if -128 <= value < 256 else None


class _Notation(NamedTuple):
    template: str
    is_signed: bool

    def spell(self, byte: int) -> bytes:
        sign, size = ("-", 256 - byte) if self.is_signed and byte > 127 else ("", byte)
        return (self.template % (sign, size)).encode()


def spellings(elements: Sequence[bytes]) -> list[bytes]:
    """Of each byte, in the manner of these elements. Those above 127 may have a manner of their own, such as a cast."""
    low, high = ([one for one in elements if ((byte_of(one) or 0) > 127) == is_high] for is_high in (False, True))
    is_upper = any(re.search(rb"(?:0[xX]|\\x)\d*[A-F]", one) for one in elements)
    notations = [_notation(kind or elements, is_upper) for kind in (low, high)]
    return [notations[byte > 127].spell(byte) for byte in range(256)]


def _notation(elements: Sequence[bytes], is_upper: bool) -> _Notation:
    parts = [found for one in elements if (found := _ELEMENT.fullmatch(one.strip()))]
    before, number, after = (part.decode() for part in parts[0].groups())
    letter, base = "X" if is_upper else "x", number.lstrip("-")[:2]
    if number.startswith("'"):
        return _Notation(f"{before}%s'\\x%02{letter}'{after}", False)
    digits = "%d"
    if base.lower() == "0x":
        is_padded = not any(re.fullmatch(rb"-?0[xX].", part["number"]) for part in parts)
        digits = f"{base}%{'02' if is_padded else ''}{letter}"
    return _Notation(f"{before}%s{digits}{after}", number.startswith("-"))
