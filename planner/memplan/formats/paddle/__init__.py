"""Paddle programs: PIR JSON, and the older ProgramDesc."""

import re
from dataclasses import replace

from memplan.formats import Format
from memplan.formats.files import is_same_file, text_start
from memplan.model.graph import Origin
from memplan.model.source import Bindings, Source
from memplan.util.errors import InputError

# Block 0 opens with its index, 0, and its parent, -1. A OneFlow Plan has a task type there, which is never 0.
_PROGRAM_DESC = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00(?:\x10\xff|\x10?\Z)")
_PIR = re.compile(r'\s*\{\s*"(?:base_code"|program"\s*:\s*\{\s*"regions")')
_START_BYTES = 1024
_WEIGHT_SUFFIXES = (".pdiparams", ".pdiparams.info")
_PRINTED = re.compile(r'\s*\{\s*\(%\d+\) = "')


def _recognises(data: bytes) -> bool:
    start = text_start(data, _START_BYTES)
    return bool(_PROGRAM_DESC.match(data) or _PIR.match(start) or _PRINTED.match(start))


def _read(origin: Origin, bindings: Bindings) -> Source:
    from memplan.formats.inlining import limited_nesting
    from memplan.formats.paddle.lowering import lower

    if _PRINTED.match(text_start(origin.data, _START_BYTES)):
        raise InputError("this is a printed Paddle program; give the .json file that paddle.jit.save writes")
    with limited_nesting():
        if _PROGRAM_DESC.match(origin.data):
            from memplan.formats.paddle.program_desc import read_program
        else:
            from memplan.formats.paddle.pir import read_program
        graph = lower(read_program(origin.data), bindings)
    return Source(origin.name, replace(graph, origin=origin))


FORMAT = Format(
    id="paddle",
    title="a Paddle program",
    suffixes=(".pdmodel", ".json"),
    keeps_weights_in=lambda model, file: any(is_same_file(file, model.with_suffix(end)) for end in _WEIGHT_SUFFIXES),
    recognises=_recognises,
    read=_read,
)
