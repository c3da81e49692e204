"""Byte counts: their limit, and how people write them."""

import re

from memplan.util.errors import InputError, quoted

MAX_BYTES = 2**62  # leaves room in an int64 for an offset plus a size

_SIZE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?)\s*(?:([kmgtpe])(i?)b|b|bytes?)?\s*", re.IGNORECASE)
_LINKER_SIZE = re.compile(
    r"\s*(?:0x([0-9a-f]{1,30})|(\d{1,30}(?:\.\d{1,30})?))\s*([kmg]?)\s*", re.IGNORECASE | re.ASCII
)
_PREFIXES = "kmgtpe"


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def parse_size(text: str) -> int:
    """Bytes in "4096", "256KiB" or "1.5 GB", or in a linker script's "64K" or "0x10000". A part of a byte is dropped.

    K, M and G count in 1024s, as in GNU ld. Unlike there, a leading 0 does not make a number octal.
    """
    from fractions import Fraction

    if match := _SIZE.fullmatch(text):
        number, prefix, base = Fraction(match[1]), match[2], 1024 if match[3] else 1000
    elif match := _LINKER_SIZE.fullmatch(text):
        number, prefix, base = Fraction(int(match[1], 16) if match[1] else match[2]), match[3], 1024
    else:
        raise InputError(f"{quoted(text)} is not a size; write it as in 65536, 64K, 0x10000, 64KiB or 1.5GB")
    if not prefix and number.denominator != 1:
        raise InputError(f"{quoted(text)} is not a whole number of bytes; is the unit missing?")
    return int(number * base ** (_PREFIXES.index(prefix.lower()) + 1 if prefix else 0))


def format_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    power = min((size.bit_length() - 1) // 10, 6)
    return f"{size / 1024**power:.2f} {'KMGTPE'[power - 1]}iB"


def size_text(size: int) -> str:
    return f"{size:,} B" if size < 1024 else f"{size:,} B ({format_size(size)})"
