"""Registers, tasks and ctrl registers as lines of JSON, written a column at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from json.encoder import encode_basestring
from typing import Any

Table = Mapping[str, tuple[Sequence[Any], Any]]  # by key: the values, and the one that is left out

encode = json.JSONEncoder(ensure_ascii=False).encode

_BATCH = 8192  # rows


def list_text(table: Table) -> Iterator[str]:
    """A list with one object to a line. No value of the first key may be left out."""
    (first, (ids, _)), *others = table.items()
    yield "["
    for start in range(0, len(ids), _BATCH):
        rows = slice(start, start + _BATCH)
        members = [_members(f', "{key}": ', values[rows], omitted) for key, (values, omitted) in others]
        heads = [f',\n  {{"{first}": {text}' for text in _texts(ids[rows])]
        lines = "".join(chain.from_iterable(zip(heads, *members, "}" * len(heads), strict=True)))
        yield lines if start else lines[1:]
    yield "]"


def _members(label: str, values: Sequence[Any], omitted: Any) -> list[str]:
    if omitted not in values:
        return [label + text for text in _texts(values)]
    texts = iter(_texts([value for value in values if value != omitted]))
    return ["" if value == omitted else label + next(texts) for value in values]


def _texts(values: Sequence[Any]) -> Iterable[str]:
    types = set(map(type, values))
    if types == {str}:
        return map(encode_basestring, values)
    if types == {int}:
        return map(str, values)
    if types != {tuple}:
        return map(encode, values)
    inner = set(map(type, chain.from_iterable(values)))
    if inner == {str}:
        return [f"[{', '.join(map(encode_basestring, value))}]" for value in values]
    if inner == {int}:
        texts = {value: str(list(value)) for value in set(values)}
        return map(texts.__getitem__, values)
    return (encode([part._asdict() if hasattr(part, "_asdict") else part for part in value]) for value in values)
