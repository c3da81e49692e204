"""Finds the one array that holds a model, by the model's identifier, whatever its declaration looks like."""

import re
from dataclasses import dataclass, field

from memplan.formats.c_array.elements import byte_of
from memplan.formats.c_array.source import code_of, line_at
from memplan.formats.tflite import IDENTIFIER
from memplan.util.errors import InputError, listed, quoted

_ELEMENT = rb"\s*+[^\s,{};][^,{};]{0,400}+(?:\{\w++\})?"
_FIRST_EIGHT = re.compile(rb"(?:%b,){7}%b" % (_ELEMENT, _ELEMENT))
_OPENING = re.compile(rb"\{(?=%b,)" % _ELEMENT)
_ELEMENTS = re.compile(rb"(?:[^{};]++|\{\w++\})*+")
_LONGEST_DECLARATION = 2000
_BEFORE_DECLARATION = re.compile(rb"(?s:.*)(?:[;}]|\{(?=\s*+\w)|^[ \t]*+#(?:\\\r?\n|[^\r\n])*+)", re.MULTILINE)
_ARGUMENTS = re.compile(rb"\w++\s*+\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\[\[.*?\]\]")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class ModelArray:
    text: bytes = field(repr=False)  # of the whole file
    code: bytes = field(repr=False)  # the same, without comments and strings
    name: str  # empty in a file of elements alone, as `xxd -i <` makes
    declaration: slice
    elements: slice  # from the first one's start to the last one's end
    length: int

    @property
    def title(self) -> str:
        return f"the array {quoted(self.name)}" if self.name else "the array"

    @property
    def surroundings(self) -> tuple[tuple[int, int], ...]:
        return (0, self.elements.start), (self.elements.stop, len(self.text))


def model_starts(code: bytes) -> list[int]:
    """Each is just after an opening brace, or at 0 where the file has elements alone."""
    return [start for start in (0, *(found.end() for found in _OPENING.finditer(code))) if _is_model(code, start)]


def _is_model(code: bytes, start: int) -> bool:
    first = _FIRST_EIGHT.match(code, start)
    return first is not None and list(map(byte_of, first[0].split(b",")[4:])) == list(IDENTIFIER)


def find_array(text: bytes) -> ModelArray:
    code = code_of(text)
    starts = model_starts(code)
    if not starts:
        raise InputError(_why_no_model(text, code))
    if len(starts) > 1:
        names = (f"{quoted(_name(code[_declaration(code, at)]))} on line {line_at(text, at)}" for at in starts[:4])
        raise InputError(
            f"it holds {len(starts):,} models, and memplan plans one at a time: {', '.join(names)}; "
            "give each a file of its own"
        )
    [start], end = starts, _end_of_elements(code, starts[0])
    if start and code[end : end + 1] != b"}":
        raise InputError(f"line {line_at(text, start)}: the array has no closing brace, so the file may be cut off")
    body = code[start:end]
    first, last = end - len(body.lstrip()), start + len(body.rstrip().removesuffix(b",").rstrip())
    declaration = _declaration(code, start)
    length = code.count(b",", first, last) + 1
    return ModelArray(text, code, _name(code[declaration]), declaration, slice(first, last), length)


def _end_of_elements(code: bytes, start: int) -> int:
    """Searching for single bytes is many times quicker than the pattern, which only std::byte{0} needs."""
    plain = min((at for mark in b"{};" if (at := code.find(mark, start)) >= 0), default=len(code))
    return rest.end() if (rest := _ELEMENTS.match(code, plain)) else plain


def _declaration(code: bytes, start: int) -> slice:
    earliest, brace = max(0, start - _LONGEST_DECLARATION), len(code[:start].rstrip(b"{ \t\r\n"))
    before = _BEFORE_DECLARATION.match(code, earliest, brace)
    return slice(before.end() if before else earliest, brace)


def _name(declaration: bytes) -> str:
    plain = _ARGUMENTS.sub(b" ", declaration).split(b"=")[0]
    words = re.findall(rb"(\w+)\s*\[", plain) or re.findall(rb"\w+", plain)
    # A word in capitals after the name is a macro, such as PROGMEM.
    return bytes(next((word for word in reversed(words) if not word.isupper()), words[-1] if words else b"")).decode()


def _why_no_model(text: bytes, code: bytes) -> str:
    if re.search(rb"TFL3(?:\\|\"\s)|\\x54\\x46\\x4[cC]\\x33", text):
        return "the model is written as a string, which memplan does not read; give the .tflite file, or use `xxd -i`"
    if code.count(b"{") > code.count(b"}"):
        return "this is C source that ends inside braces, so it may be cut off"
    if declared := re.findall(rb"\bextern\b[\w\s:()]{1,200}?(\w+)\s*\[[^\]]{0,80}\][\w\s()]{0,200};", code):
        names = listed(dict.fromkeys(name.decode() for name in declared))
        return f"it only declares {names}; give the file that holds the bytes, such as the .cc of the same name"
    if included := re.search(rb'\{\s*+#\s*include\s*"([^"\n]+)"', text):
        return f"its array only includes {quoted(included[1].decode(errors='replace'))}; give that file"
    return "this is C source, but no array of bytes in it is a TFLite model, whose bytes 4 to 7 spell TFL3"


def read_bytes(array: ModelArray) -> bytes:
    """Each distinct spelling is parsed once, which keeps a model of megabytes quick."""
    data, position, stop = bytearray(), array.elements.start, array.elements.stop
    values: dict[bytes, int] = {}
    while position <= stop:
        end = comma if (comma := array.code.find(b",", position + _CHUNK, stop)) >= 0 else stop
        elements = array.code[position:end].split(b",")
        values |= {new: value for new in set(elements) - values.keys() if (value := byte_of(new)) is not None}
        try:
            data += bytes(map(values.__getitem__, elements))
        except KeyError as error:
            before = elements[: elements.index(bad := error.args[0])]
            raise _not_a_byte(array, bad, position + sum(map(len, before)) + len(before)) from None
        position = end + 1
    return bytes(data)


def _not_a_byte(array: ModelArray, element: bytes, position: int) -> InputError:
    line = line_at(array.text, position + len(element) - len(element.lstrip()))
    shown = b" ".join(element.split()).decode(errors="replace")
    if "#" in shown:
        return InputError(f"line {line}: {array.title} has a preprocessor line inside it, which memplan cannot follow")
    problem = f"{quoted(shown)} is not a byte" if shown else "there is nothing between two commas"
    return InputError(f"line {line}: in {array.title}, {problem}")
