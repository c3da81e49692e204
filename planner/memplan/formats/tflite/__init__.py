"""TFLite models, as TFLite Micro runs them."""

from memplan.formats.source import Bindings, Source
from memplan.model.graph import Origin
from memplan.model.plans import Plan

IDENTIFIER = b"TFL3"


def recognises(data: bytes) -> bool:
    return data[4:8] == IDENTIFIER


def read(origin: Origin, bindings: Bindings) -> Source:
    from memplan.formats.tflite.reading import read_source

    return read_source(origin, bindings)


def write(plan: Plan, data: bytes) -> bytes:
    """The model in `data`, with the plan as its OfflineMemoryAllocation."""
    from memplan.formats.tflite.writing import write_back

    return write_back(plan, data)
