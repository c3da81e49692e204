"""Every format. An input is known by its content, and an output by its suffix."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from memplan.formats import Format
from memplan.formats.files import read_origin, text_start
from memplan.formats.look_alikes import refuse_look_alike
from memplan.model.graph import Graph, Origin
from memplan.model.source import Bindings, Source
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, OutputError, display_name, located

# In the order in which they are tried. Each imports its heavy parts only to read or write a file.
_FORMATS = (
    "memplan.formats.tflite:FORMAT",
    "memplan.formats.executorch:FORMAT",
    "memplan.formats.torch:FORMAT",
    "memplan.formats.paddle:FORMAT",
    "memplan.formats.onnx:FORMAT",
    "memplan.formats.oneflow:BINARY",
    "memplan.formats.oneflow:TEXT",
    "memplan.formats.c_array:FORMAT",  # before JSON, which takes any text that starts with a comment
    "memplan.formats.memplan_json:FORMAT",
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
        "Paddle, ExecuTorch and torch.export models, C arrays of TFLite models, and CSV with a header such as "
        "id,lower,upper,size"
    )


def _first_to_recognise(data: bytes, is_guessed: bool) -> Format | None:
    return next((one for one in all_formats() if one.is_guessed == is_guessed and one.recognises(data)), None)


def format_of_output(path: Path, origin: Origin | None = None) -> Format:
    """A model that came wrapped is wrapped again under any suffix of its wrapper, even one that another format has."""
    formats = [one for one in all_formats() if one.write]
    writable = {suffix: one for one in formats for suffix in (one.suffixes[0], *one.other_output_suffixes)}
    if origin and origin.wrapper:
        writable |= {suffix: one for one in formats if one.id == origin.wrapper.format_id for suffix in one.suffixes}
    if (suffix := Path(path.name.lower().removesuffix(".gz")).suffix) not in writable:
        raise OutputError(
            f"{path}: the suffix chooses the output's format, and must be one of {', '.join(sorted(writable))}"
        )
    return writable[suffix]


def unwrap(origin: Origin) -> Origin:
    """The model inside a file that only wraps one, such as a C array. Any other origin is returned as it is."""
    try:
        found = detect(origin.data)
    except InputError:
        return origin
    return found.unwrap(origin) if found.unwrap else origin


def read_source(path: str | os.PathLike[str], bindings: Bindings) -> Source:
    with located(display_name(path)), activity(f"reading {display_name(path)}"):
        return parse_source(read_origin(path), bindings)


def parse_source(origin: Origin, bindings: Bindings) -> Source:
    found = detect(origin.data)
    assert found.read is not None
    with paused_gc():
        return found.read(replace(origin, format_id=found.id), bindings)


class ModelFile:
    """A file that is read once, and then sized for any binding of its dimensions."""

    def __init__(self, file: str | os.PathLike[str] | Origin, bindings: Bindings) -> None:
        if not isinstance(file, Origin):
            with located(display_name(file)):
                file = read_origin(file)
        self.origin, self.bindings = file, bindings

    def graph(self, **bindings: Any) -> Graph:
        with paused_gc(), located(self.origin.name), activity(f"sizing {self.origin.name}"):
            return parse_source(self.origin, replace(self.bindings, **bindings)).graph()
