"""The alignment that an array's declaration asks for, through the macros of its own file."""

import re

from memplan.formats.c_array.arrays import ModelArray

_DEFINITION = re.compile(rb"#[ \t]*+define[ \t]++(\w++)(?![(])((?:\\\r?\n|[^\r\n])*+)")
_CONSTANT = re.compile(rb"\b(\w++)\s*+=\s*+(\d{1,9})[uU]?\s*+;")
_REQUEST = re.compile(rb"(?i)align[a-z_]{0,20}+[\s(=]*+(0x[0-9a-f]{1,8}|\d{1,9})")
_PRAGMA = re.compile(rb"#[ \t]*+pragma[ \t]++data_alignment[^\r\n]*+\Z")
_DEEPEST_MACRO = 4
_LONGEST_EXPANSION = 10_000


def alignment_of(array: ModelArray) -> int | None:
    """Where a macro has a definition for each compiler, this is the least that any of them states."""
    before = array.code[: array.declaration.start]
    meanings: dict[bytes, bytes] = {}
    for name, meaning in (*_DEFINITION.findall(before), *_CONSTANT.findall(before)):
        meanings[name] = (meanings.get(name, b"") + b" " + meaning)[:_LONGEST_EXPANSION]
    pragma = _PRAGMA.search(before[-200:])
    declaration = (pragma[0] if pragma else b"") + array.code[array.declaration]
    for _ in range(_DEEPEST_MACRO):
        declaration = re.sub(rb"\w+", lambda word: meanings.get(word[0], word[0]), declaration)[:_LONGEST_EXPANSION]
    numbers = _REQUEST.findall(declaration)
    return min((int(number, 16 if b"x" in number.lower() else 10) for number in numbers), default=None)
