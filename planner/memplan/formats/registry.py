"""Every format. An input is known by its content, and an output by its suffix."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from memplan.formats import Format
from memplan.formats.files import display_name, read_origin, text_start
from memplan.formats.look_alikes import refuse_look_alike
from memplan.model.graph import Graph, Origin
from memplan.model.source import Bindings, Source
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, OutputError, located

# In the order in which they are tried. Each imports its heavy parts only to read or write a file.
_FORMATS = (
    "memplan.formats.tflite:FORMAT",
    "memplan.formats.torch:FORMAT",
    "memplan.formats.paddle:FORMAT",
    "memplan.formats.onnx:FORMAT",
    "memplan.formats.oneflow:BINARY",
    "memplan.formats.memplan_json:FORMAT",
    "memplan.formats.oneflow:TEXT",
    "memplan.formats.csv:FORMAT",
    "memplan.formats.c_header:FORMAT",
)


@cache
def all_formats() -> list[Format]:
    return list(map(resolve_name, _FORMATS))


def detect(data: bytes) -> Format:
    if not (start := text_start(data)).strip():
        raise InputError("the file is empty")
    if found := _first_to_recognise(data, is_guessed=False):
        return found
    refuse_look_alike(data, start)
    if found := _first_to_recognise(data, is_guessed=True):
        return found
    hint = ", and it may be weights with no graph" if re.search(r"[\x00-\x08\x0e-\x19]", start[:4096]) else ""
    raise InputError(
        f"its format is not known{hint}. memplan reads its own JSON graphs and plans, OneFlow Plans, TFLite, ONNX, "
        "Paddle and torch.export models, and CSV with a header such as id,lower,upper,size"
    )


def _first_to_recognise(data: bytes, is_guessed: bool) -> Format | None:
    return next((one for one in all_formats() if one.is_guessed == is_guessed and one.recognises(data)), None)


def format_of_output(path: Path) -> Format:
    writable = {one.suffixes[0]: one for one in all_formats() if one.write}
    if (suffix := Path(path.name.lower().removesuffix(".gz")).suffix) not in writable:
        raise OutputError(f"{path}: the suffix picks the format, and must be one of {', '.join(sorted(writable))}")
    return writable[suffix]


def read_source(path: str | os.PathLike[str], bindings: Bindings) -> Source:
    with located(display_name(path)):
        return parse_source(read_origin(path), bindings)


def parse_source(origin: Origin, bindings: Bindings) -> Source:
    found = detect(origin.data)
    assert found.read is not None
    with paused_gc():
        return found.read(replace(origin, format_id=found.id), bindings)


class ModelFile:
    """A file that is read once, and then sized for any binding of its dimensions."""

    def __init__(self, path: str | os.PathLike[str], bindings: Bindings) -> None:
        with located(display_name(path)):
            self.origin, self.bindings = read_origin(path), bindings

    def graph(self, **bindings: Any) -> Graph:
        with paused_gc(), located(self.origin.name):
            return parse_source(self.origin, replace(self.bindings, **bindings)).graph()
