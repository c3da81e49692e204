from memplan.formats.source import Bindings, Source
from memplan.model.graph import Origin


def recognises(data: bytes) -> bool:
    return False


def read(origin: Origin, bindings: Bindings) -> Source:
    raise NotImplementedError
