"""One model at many sizes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from memplan.bulk import paused_gc
from memplan.errors import located
from memplan.formats.files import display_name, read_origin
from memplan.formats.sources import parse_source
from memplan.loading import checked_bindings
from memplan.model.graph import Graph
from memplan.model.options import Size
from memplan.model.plans import Plan
from memplan.planning import plan


class ModelFile:
    """A file that is read once, and then sized and planned for any binding of its dimensions."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        shapes: Mapping[str, Sequence[int]] | None = None,
        sizes: Mapping[str, Size] | None = None,
    ) -> None:
        with located(display_name(path)):
            self._origin = read_origin(path)
        self._shapes, self._sizes = shapes, sizes

    def graph(self, dims: Mapping[str, int]) -> Graph:
        with paused_gc(), located(self._origin.name):
            return parse_source(self._origin, checked_bindings(dims, self._shapes, self._sizes)).graph()

    def plan(self, dims: Mapping[str, int], **options: Any) -> Plan:
        return plan(self.graph(dims), **options)
