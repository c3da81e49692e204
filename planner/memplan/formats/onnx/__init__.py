"""ONNX models. Only reading one needs the onnx package."""

import os
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from memplan.formats import Format
from memplan.formats.files import is_same_file, read_origin
from memplan.model.graph import Origin
from memplan.model.registry import ALL_CHANGES, COPIES, TASKS, imported_late
from memplan.model.source import Bindings, Source
from memplan.util.errors import InputError

_IR_VERSION_TAG = 0x08
_NEXT_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"  # producer, domain, version, doc, graph, opsets, metadata


def _recognises(data: bytes) -> bool:
    """ONNX has no magic number, but every writer starts a model with its small IR version."""
    return len(data) > 2 and data[0] == _IR_VERSION_TAG and 0 < data[1] < 0x40 and data[2] in _NEXT_TAGS


def _read(origin: Origin, bindings: Bindings) -> Source:
    if find_spec("onnx") is None:
        raise InputError('reading an ONNX model needs the onnx package: run `pip install ".[onnx]"` in the checkout')
    from memplan.formats.onnx.document import parse_model
    from memplan.formats.onnx.lowering import graph_of_model

    graph = replace(graph_of_model(parse_model(origin.data), bindings), origin=origin)
    return Source(origin.name, graph, _refuse_as_plan)


def _refuse_as_plan() -> NoReturn:
    raise InputError(
        "an ONNX file holds no offsets, even if memplan wrote it, so it has no layout to verify or keep. "
        "To see what it needs in its order of nodes, run `memplan plan` on it with `--target onnxruntime --reorder`. "
        "For offsets, write a plan file with `-o plan.json`"
    )


def _keeps_weights_in(model: Path, file: Path) -> bool:
    with suppress(InputError, ImportError):
        # A model that does not so much as mention the file's name need not be parsed.
        if model.suffix.lower() == ".onnx" and os.fsencode(file.name) in (data := read_origin(model).data):
            from memplan.formats.onnx.document import parse_model
            from memplan.formats.onnx.writing import external_files

            return any(is_same_file(file, model.parent / name) for name in external_files(parse_model(data)))
    return False


FORMAT = Format(
    id="onnx",
    title="an ONNX model",
    suffixes=(".onnx",),
    recognises=_recognises,
    read=_read,
    write=imported_late("memplan.formats.onnx.writing:write_back"),
    expresses=ALL_CHANGES - {TASKS, COPIES},
    is_written_back=True,
    exported_by="your framework",
    limits_order=True,
    check_output=imported_late("memplan.formats.onnx.writing:check_external_data"),
    keeps_weights_in=_keeps_weights_in,
)
