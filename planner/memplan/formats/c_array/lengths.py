"""The places where a file states its array's length."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memplan.formats.c_array.arrays import ModelArray
from memplan.formats.c_array.elements import integer_of
from memplan.formats.c_array.source import comments

_NUMBER = rb"(?P<number>0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,20}|[1-9][\d']{0,20})[uUlL]{0,3}+(?![\w.])"
_VALUE = rb"(?:\([\w :]++\)[ \t]*+)?[( \t]*+%b[) \t]*+" % _NUMBER
_CONSTANTS = (
    re.compile(rb"#[ \t]*+define[ \t]++(?P<name>\w++)[ \t]++%b(?![^\r\n])" % _VALUE),
    re.compile(rb"\b(?P<name>[A-Za-z_]\w*+)(?:\s++[A-Z_]++)?\s*+(?:=\s*+\{?|\{)\s*+%b\s*+[;,}]" % _VALUE),
    re.compile(rb"\b(?P<name>\w++)\s*+\([\w\s]*+\)[\w\s]{0,40}+\{\s*+return\s*+%b;" % _VALUE),
)
_IN_COMMENT = re.compile(
    rb"(?i)\b(?:size|len|length)\W{1,3}(\d{1,12})\b(?![.,]\d)|(?<![\w.,])(\d{1,12}) ?(?:bytes|B)\b"
)
_LENGTH_WORD = re.compile(r"(?i)len|size|bytes")
_OTHER_SUBJECT = re.compile(r"(?i)arena|input|output|scratch|stack|heap")


class StatedLength(NamedTuple):
    place: slice
    label: str  # for messages
    value: int | None  # None for an expression, or a name that another file defines
    is_bound: bool = False  # the compiler makes the array this long

    def restated(self, text: bytes, length: int) -> bytes:
        return (b"0x%x" if text[self.place][:2].lower() == b"0x" else b"%d") % length


def stated_lengths(array: ModelArray) -> list[StatedLength]:
    constants = list(_constants(array))
    found = [*_bounds(array, constants)]
    arrays = {_stem(name.decode()) for match in _matches(array, rb"\b(\w++)\s*+\[") for name in match.groups()}
    others = arrays - {_stem(array.name)}
    found += (constant for constant in constants if _is_length(constant, array, others))
    found += (_literal(match, "a comparison") for match in _comparisons(array))
    found += _in_comments(array)
    first_at = {stated.place.start: stated for stated in reversed(found)}
    return [first_at[start] for start in sorted(first_at)]


def other_mentions(array: ModelArray) -> list[int]:
    """Where the code has the length's number for no reason that memplan can see."""
    known = {stated.place.start for stated in stated_lengths(array)}
    return [found.start() for found in _matches(array, rb"\b%d(?![\d.])" % array.length) if found.start() not in known]


def _matches(array: ModelArray, pattern: bytes | re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
    for start, stop in array.surroundings:
        yield from re.compile(pattern).finditer(array.code, start, stop)


def _literal(match: re.Match[bytes], label: str) -> StatedLength:
    return StatedLength(slice(*match.span("number")), label, integer_of(match["number"]))


def _constants(array: ModelArray) -> Iterator[StatedLength]:
    return (_literal(match, match["name"].decode()) for pattern in _CONSTANTS for match in _matches(array, pattern))


def _bounds(array: ModelArray, constants: list[StatedLength]) -> Iterator[StatedLength]:
    """In the brackets of the array's declarations, or as the size of its std::array."""
    name = re.escape(array.name.encode())
    patterns = (
        rb"\b%b\s*+\[\s*+(?P<bound>[^\[\]]{0,200}?[^\[\]\s])\s*+\]" % name,
        rb"\barray\s*+<[^,;]{1,80},\s*+(?P<bound>[^<>;]{0,200}?[^<>;\s])\s*+>[^;={]{0,200}?\b%b\b" % name,
    )
    for match in (match for pattern in patterns if name for match in _matches(array, pattern)):
        if not _is_in_declaration(array, match.start()):
            continue
        start, bound = match.start("bound"), match["bound"]
        if number := re.compile(_NUMBER).fullmatch(array.code, *match.span("bound")):
            yield _literal(number, "the declaration")._replace(is_bound=True)
        elif named := [constant for constant in constants if constant.label.encode() == bound]:
            yield from (constant._replace(is_bound=True) for constant in named)
        else:
            yield StatedLength(slice(start, start + len(bound)), bound.decode(errors="replace"), None, True)


def _is_in_declaration(array: ModelArray, position: int) -> bool:
    """As opposed to an index, as in `return model[0]`."""
    is_extern = re.search(rb"\bextern\b[^;{}=]*+\Z", array.code[max(0, position - 200) : position])
    return bool(is_extern) or array.declaration.start <= position < array.declaration.stop


def _comparisons(array: ModelArray) -> Iterator[re.Match[bytes]]:
    pattern = rb"\bsizeof\s*+\(?\s*+%b\b\s*+\)?\s*+==\s*+%b" % (re.escape(array.name.encode()), _NUMBER)
    return _matches(array, pattern)


def _stem(name: str) -> str:
    """g_model_data, kModelData and MODEL_DATA agree in this."""
    return re.sub(r"^(?:g_|k(?=[A-Z]))|_", "", name).lower()


def _is_length(constant: StatedLength, array: ModelArray, other_arrays: set[str]) -> bool:
    """One that is named after the array counts even if it is wrong, since people paste new bytes over old ones."""
    label, subject = constant.label, re.sub(r"(?:len|length|size|bytes)$", "", _stem(constant.label))
    if array.name and re.fullmatch(rf"{array.name}(?:_len|_length|_size|Len|Length|Size)", label):
        return True
    if constant.value != array.length or not _LENGTH_WORD.search(label):
        return False
    return subject == _stem(array.name) or not (subject in other_arrays or _OTHER_SUBJECT.search(label))


def _in_comments(array: ModelArray) -> Iterator[StatedLength]:
    for comment in (comment for start, stop in array.surroundings for comment in comments(array.text, start, stop)):
        for match in _IN_COMMENT.finditer(array.text, *comment.span()):
            if int(match[group := match.lastindex or 0]) == array.length:
                yield StatedLength(slice(*match.span(group)), "a comment", array.length)
