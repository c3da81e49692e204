"""Programs from torch.export, as .pt2 archives or in memory."""

from dataclasses import replace
from typing import Any

from memplan.formats import Format
from memplan.model.graph import Graph, Origin
from memplan.model.source import Bindings, Source


def _recognises(data: bytes) -> bool:
    """Any zip: no other format is one, and `_read` can say what is wrong with a checkpoint."""
    return data.startswith(b"PK\x03\x04")


def _read(origin: Origin, bindings: Bindings) -> Source:
    from memplan.formats.torch.archive import program_in_archive
    from memplan.formats.torch.lowering import lower

    return Source(origin.name, replace(lower(program_in_archive(origin.data), bindings), origin=origin))


def read_exported_program(ep: Any, bindings: Bindings) -> Graph:
    from memplan.formats.torch.archive import program_in_memory
    from memplan.formats.torch.lowering import lower

    return lower(program_in_memory(ep), bindings)


FORMAT = Format(id="torch", title="a torch.export archive", suffixes=(".pt2",), recognises=_recognises, read=_read)
