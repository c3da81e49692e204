"""A text document that is edited where it stands: all other text comes out as it went in."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from memplan.formats.files import decode_text, text_encoding
from memplan.formats.proto.schema import Content, Schema
from memplan.formats.proto.text_reader import Entry, Message, TextReader, line_number
from memplan.util.errors import OutputError


class TextDocument:
    def __init__(self, data: bytes, schema: Schema, root: str) -> None:
        self.encoding = text_encoding(data)
        self.text = decode_text(data)
        self.schema = schema
        self.newline = "\r\n" if "\r\n" in self.text[:4096] else "\n"
        self.edits: list[tuple[int, int, str]] = []
        self.root = TextNode(self, TextReader(self.text, schema).read(root))

    def serialize(self) -> bytes:
        pieces, position = [], 0
        for start, end, replacement in sorted(self.edits, key=lambda edit: edit[:2]):
            pieces += [self.text[position:start], replacement]
            position = end
        return ("".join(pieces) + self.text[position:]).encode(self.encoding)

    def space_before(self, position: int) -> str:
        start = position
        while start and self.text[start - 1] in " \t":
            start -= 1
        return self.text[start:position]

    def replace(self, entry: Entry, replacement: str) -> None:
        if entry.in_list:
            line = line_number(self.text, entry.start)
            raise OutputError(
                f"line {line} of the input: memplan cannot edit a field that is written as a [list]; "
                "repeat the field once for each value"
            )
        start, end = entry.start, entry.end
        if not replacement:
            start -= len(self.space_before(start))
            end += self.text.startswith((",", ";"), end)
            if self.text[start - 1 : start] == "\n" and self.text.startswith(self.newline, end):
                end += len(self.newline)
        self.edits.append((start, end, replacement))

    def append(self, message: Message, name: str, value: Any) -> None:
        lines = list(self._lines(message.kind, name, value))
        indent = self.space_before(message.close)
        start = message.close - len(indent)
        if self.text[start - 1 : start] == "\n":
            self.edits.append((start, start, "".join(f"{indent}  {line}{self.newline}" for line in lines)))
        else:
            self.edits.append((message.close, message.close, f" {' '.join(map(str.strip, lines))} "))

    def spelling(self, kind: str, name: str, value: int | bool | str) -> str:
        enum = self.schema[kind][name].enum or {}
        word = next((word for word, number in enum.items() if number == value), None)
        return f"{name}: {word or json.dumps(value, ensure_ascii=False)}"

    def _lines(self, kind: str, name: str, value: Any) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self._lines(kind, name, item)
        elif isinstance(value, dict):
            yield f"{name} {{"
            for key, item in value.items():
                yield from (f"  {line}" for line in self._lines(self.schema[kind][name].kind, key, item))
            yield "}"
        else:
            yield self.spelling(kind, name, value)


class TextNode:
    __slots__ = ("document", "message")

    def __init__(self, document: TextDocument, message: Message) -> None:
        self.document = document
        self.message = message

    @property
    def place(self) -> str:
        return f"line {line_number(self.document.text, self.message.start)}"

    def has(self, name: str) -> bool:
        return name in self.message.fields

    def get(self, name: str, default: Any = None) -> Any:
        entries = self.message.fields.get(name)
        return entries[0].value if entries else default

    def values(self, name: str) -> list[Any]:
        return [entry.value for entry in self.message.fields.get(name, ())]

    def children(self, name: str) -> list["TextNode"]:
        return [TextNode(self.document, message) for message in self.values(name)]

    def child(self, *path: str) -> "TextNode":
        message = self.message
        for name in path:
            entries = message.fields.get(name)
            kind = self.document.schema[message.kind][name].kind
            message = entries[0].value if entries else Message(kind, message.start)
        return TextNode(self.document, message)

    def set(self, name: str, value: int | bool | str) -> None:
        if not self.has(name):
            self.add(name, value)
        elif self.get(name) != value:
            spelling = self.document.spelling(self.message.kind, name, value)
            self.document.replace(self.message.fields[name][0], spelling)

    def add(self, name: str, value: int | str | Content) -> None:
        if self.message.close < 0:
            raise OutputError(f"{self.place} of the input: there is no {self.message.kind} to add {name} to")
        self.document.append(self.message, name, value)

    def remove(self, name: str, indices: Sequence[int]) -> None:
        for index in indices:
            self.document.replace(self.message.fields[name][index], "")
