"""Reading graphs and plans, and judging the placement that a file holds."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from memplan.bulk import paused_gc
from memplan.errors import InputError, listed, located, quoted
from memplan.formats import torch
from memplan.formats.source import Bindings, Source, Stored
from memplan.formats.sources import json_source, read_source
from memplan.model.faults import Fault
from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.model.options import Size, check_path, items_option, named_values, size_option, whole_number
from memplan.model.plans import Plan
from memplan.model.table import UNSET, Table
from memplan.units import MAX_BYTES
from memplan.verifier import Verdict, check_plan, check_table

Input = str | os.PathLike[str] | Mapping[str, Any]


def open_source(
    source: Input,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    sizes: Mapping[str, Size] | None = None,
) -> Source:
    bindings = checked_bindings(dims, shapes, sizes)
    with paused_gc():
        if isinstance(source, Mapping):
            return json_source(source, bindings)
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"expected a path, or a mapping laid out as a graph file, not {quoted(source)}")
        check_path("the source", source)
        return read_source(source, bindings)


def checked_bindings(
    dims: Mapping[str, int] | None, shapes: Mapping[str, Sequence[int]] | None, sizes: Mapping[str, Size] | None
) -> Bindings:
    return Bindings(
        dims={name: whole_number(f"the dimension {quoted(name)}", n) for name, n in named_values("dims", dims).items()},
        shapes={name: _checked_shape(name, shape) for name, shape in named_values("shapes", shapes).items()},
        sizes={
            name: size_option(f"the size of {quoted(name)}", size)
            for name, size in named_values("sizes", sizes).items()
        },
    )


def _checked_shape(name: str, shape: object) -> tuple[int, ...]:
    extents = items_option(f"the shape of {quoted(name)}", shape)
    return tuple(whole_number(f"a dimension of {quoted(name)}", extent) for extent in extents)


def load(
    source: Input,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    sizes: Mapping[str, Size] | None = None,
) -> Graph:
    """The graph in any supported file, or in a mapping laid out as a graph file.

    `dims` binds named dimensions, `shapes` gives a shape to an input or to any other tensor that cannot be sized,
    and `sizes` gives a tensor's bytes. A placement in the file is left behind.
    """
    with paused_gc():
        return open_source(source, dims, shapes, sizes).graph()


def from_exported_program(
    program: Any,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    sizes: Mapping[str, Size] | None = None,
) -> Graph:
    """The graph of a `torch.export.ExportedProgram`. The options are those of `load`."""
    return torch.read_exported_program(program, checked_bindings(dims, shapes, sizes))


def load_plan(source: Input) -> Plan:
    """The plan in a plan file, or the placement in a OneFlow Plan, as it stands and not yet verified."""
    return stored_placement(open_source(source)).plan


def verify(plan: Plan | Input) -> list[Fault]:
    """Every way in which a plan, or the placement in a file, is unsafe. The list is empty if it is safe."""
    return (check_plan(plan) if isinstance(plan, Plan) else check_source(open_source(plan))).faults


def stored_placement(source: Source) -> Stored:
    with paused_gc(), located(source.name):
        if isinstance(source.content, Table):
            raise InputError("an interval CSV is not a plan; its offsets are pins, which `plan` keeps")
        if source.read_stored is None:
            raise InputError("this graph has no placement yet; make one with `memplan plan`")
        return source.read_stored()


def _table_height(table: Table) -> int:
    with located(table.origin.name if table.origin else None):
        if len(missing := np.flatnonzero(table.offset == UNSET)):
            raise InputError(f"there is no offset to verify for {listed(table.ids[row] for row in missing.tolist())}")
        for row in np.flatnonzero(table.offset > MAX_BYTES - table.size)[:1].tolist():
            raise InputError(f"{quoted(table.ids[row])} ends past the limit of 2^62 bytes")
    return int((table.offset + table.size).max())


def _table_assumptions(table: Table) -> list[str]:
    return [note[0].lower() + note[1:].removesuffix(".") for note in table.notes]


def check_source(source: Source) -> Verdict:
    if isinstance(table := source.content, Table):
        height = _table_height(table)
        return Verdict(check_table(table, table.offset, height), _table_assumptions(table), {DEFAULT_MEMORY: height})
    stored = stored_placement(source)
    faults, assumptions, memory_bytes = check_plan(stored.plan)
    return Verdict([*faults, *stored.faults], [*assumptions, *stored.assumptions], memory_bytes)
