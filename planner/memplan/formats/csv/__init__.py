"""Interval CSVs: MiniMalloc's as input, and any plan as output."""

from dataclasses import replace
from pathlib import Path

from memplan.formats import Format
from memplan.formats.csv.export import write_csv
from memplan.formats.csv.intervals import looks_like_csv, read_table, write_offsets
from memplan.formats.files import text_start
from memplan.model.graph import Origin
from memplan.model.plans import Plan
from memplan.model.source import Bindings, Source
from memplan.model.table import TablePlan


def _read(origin: Origin, bindings: Bindings) -> Source:
    bindings.refuse_any(FORMAT.title)
    return Source(origin.name, replace(read_table(origin.data), origin=origin))


def _write(plan: Plan, _: Path) -> bytes:
    origin = plan.graph.origin
    if origin is None or origin.format_id != FORMAT.id:
        return write_csv(plan)
    return write_offsets(origin.data, [plan.placements[register.id].offset for register in plan.graph.registers])


def _write_table(plan: TablePlan) -> bytes:
    assert plan.table.origin is not None
    return write_offsets(plan.table.origin.data, plan.offsets.tolist())


FORMAT: Format = Format(
    id="csv",
    title="interval CSV",
    suffixes=(".csv",),
    recognises=lambda data: looks_like_csv(text_start(data)),
    is_guessed=True,
    read=_read,
    write=_write,
    write_table=_write_table,
)
