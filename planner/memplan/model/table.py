"""Bare intervals in columns: a million rows are too many to turn into objects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from memplan.bulk import Ints
from memplan.errors import InputError
from memplan.model.graph import Gap, Origin
from memplan.model.options import Options
from memplan.model.plans import Memory, Region, Summary
from memplan.units import MAX_BYTES

UNSET = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    ids: Sequence[str | int]
    lower: Ints  # the first live step
    upper: Ints  # the first step that is no longer live
    size: Ints
    alignment: Ints
    offset: Ints  # a pin, or UNSET
    hint: Ints  # a suggestion, or UNSET
    gaps: Mapping[int, tuple[Gap, ...]] = field(default_factory=dict)  # by row; sorted
    notes: tuple[str, ...] = ()  # on what in the input has no effect
    origin: Origin | None = None

    def aligned(self, unit: int) -> "Table":
        """With sizes rounded up to `unit`, and offsets held to multiples of it."""
        if math.lcm(unit, *np.unique(self.alignment).tolist()) > MAX_BYTES:
            raise InputError(f"an alignment of {unit} is too large for this table")
        return replace(self, size=self.size + -self.size % unit, alignment=np.lcm(self.alignment, unit))


@dataclass(frozen=True, eq=False, kw_only=True)
class TablePlan:
    table: Table
    offsets: Ints
    memories: Mapping[str, Memory]
    summary: Summary
    options: Options
    regions: tuple[Region, ...]
