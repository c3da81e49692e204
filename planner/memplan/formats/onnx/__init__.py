"""ONNX models. Only reading one needs the onnx package."""

from dataclasses import replace
from importlib.util import find_spec

from memplan.errors import InputError
from memplan.formats.source import Bindings, Source
from memplan.model.graph import Origin

_IR_VERSION_TAG = 0x08
_NEXT_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"  # producer, domain, version, doc, graph, opsets, metadata


def recognises(data: bytes) -> bool:
    """ONNX has no magic number, but every writer starts a model with its small IR version."""
    return len(data) > 2 and data[0] == _IR_VERSION_TAG and 0 < data[1] < 0x40 and data[2] in _NEXT_TAGS


def read(origin: Origin, bindings: Bindings) -> Source:
    if find_spec("onnx") is None:
        raise InputError('reading an ONNX model needs the onnx package: run `pip install ".[onnx]"` in the checkout')
    from memplan.formats.onnx.document import parse_model
    from memplan.formats.onnx.lowering import graph_of_model

    return Source(origin.name, replace(graph_of_model(parse_model(origin.data), bindings), origin=origin))
