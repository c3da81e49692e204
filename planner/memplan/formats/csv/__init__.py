"""Interval CSVs: MiniMalloc's as input, and any plan as output."""

from dataclasses import replace
from pathlib import Path

from memplan.formats import Format
from memplan.formats.files import text_start
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.model.registry import imported_late
from memplan.model.source import Bindings, Source
from memplan.model.table import TablePlan

_looks_like_csv = imported_late("memplan.formats.csv.intervals:looks_like_csv")


def _read(origin: Origin, bindings: Bindings) -> Source:
    from memplan.formats.csv.intervals import read_table

    bindings.refuse_any(FORMAT.title)
    return Source(origin.name, replace(read_table(origin.data), origin=origin))


def _write(plan: Plan, _: Path) -> bytes:
    from memplan.formats.csv.export import write_csv
    from memplan.formats.csv.intervals import write_offsets

    origin = plan.graph.origin
    if origin is None or origin.format_id != FORMAT.id:
        return write_csv(plan)
    return write_offsets(origin.data, [plan.placements[register.id].offset for register in plan.graph.registers])


def _write_table(plan: TablePlan) -> bytes:
    from memplan.formats.csv.intervals import write_offsets

    assert plan.table.origin is not None
    return write_offsets(plan.table.origin.data, plan.offsets.tolist())


FORMAT: Format = Format(
    id="csv",
    title="interval CSV",
    suffixes=(".csv",),
    recognises=lambda data: _looks_like_csv(text_start(data)),
    is_guessed=True,
    read=_read,
    write=_write,
    write_table=_write_table,
)
