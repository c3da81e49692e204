"""Byte counts: their limit, and how people write them."""

import re

from memplan.util.errors import InputError, quoted

MAX_BYTES = 2**62  # leaves room in an int64 for an offset plus a size

_SIZE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?)\s*(?:([kmgtpe])(i?)b|b|bytes?)?\s*", re.IGNORECASE)


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def parse_size(text: str) -> int:
    """Bytes in "4096", "256KiB" or "1.5 GB". A part of a byte is dropped."""
    from fractions import Fraction

    match = _SIZE.fullmatch(text)
    if not match:
        raise InputError(f"{quoted(text)} is not a size; write bytes, or add a unit as in 256KiB or 1.5GB")
    number, prefix, binary = match.groups()
    if not prefix and Fraction(number).denominator != 1:
        raise InputError(f"{quoted(text)} is not a whole number of bytes; is the unit missing?")
    power = "kmgtpe".index(prefix.lower()) + 1 if prefix else 0
    return int(Fraction(number) * (1024 if binary else 1000) ** power)


def format_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    power = min((size.bit_length() - 1) // 10, 6)
    return f"{size / 1024**power:.2f} {'KMGTPE'[power - 1]}iB"


def size_text(size: int) -> str:
    return f"{size:,} B" if size < 1024 else f"{size:,} B ({format_size(size)})"
