"""Registers, tasks and ctrl registers as lines of JSON, written a column at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING
from itertools import chain, compress, count, repeat
from json.encoder import encode_basestring
from operator import ne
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
        heads = list(_texts(ids[rows]))
        parts: list[Iterable[str]] = [repeat(f',\n  {{"{first}": '), heads]
        for key, (values, omitted) in others:
            parts += _members(f', "{key}": ', values[rows], omitted)
        lines = "".join(chain.from_iterable(zip(*parts, repeat("}"), strict=False)))
        yield lines if start else lines[1:]
    yield "]"


def _members(label: str, values: Sequence[Any], omitted: Any) -> tuple[Iterable[str], Iterable[str]]:
    """For each row the label and the value, both empty where it is left out."""
    if omitted is MISSING or omitted not in values:
        return repeat(label), _texts(values)
    rows = list(compress(count(), map(ne, values, repeat(omitted))))
    labels, texts = [""] * len(values), [""] * len(values)
    for row, text in zip(rows, _texts(list(map(values.__getitem__, rows))), strict=True):
        labels[row], texts[row] = label, text
    return labels, texts


def _texts(values: Sequence[Any]) -> Iterable[str]:
    """Encoding them all at once is several times faster. The marks between them may stand within one too, though."""
    types = set(map(type, values))
    if types == {str}:
        return map(encode_basestring, values)
    if types == {int}:
        return map(str, values)
    if types == {tuple} and hasattr(next(chain.from_iterable(values), None), "_asdict"):
        values = [[part._asdict() for part in value] for value in values]
    together = encode(values)[1:-1].replace("], [", "]\n[").replace("}, {", "}\n{").split("\n")
    return together if types in ({tuple}, {dict}) and len(together) == len(values) else map(encode, values)
