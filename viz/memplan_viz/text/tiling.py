"""Tiling's curve in a terminal."""

from collections.abc import Iterator, Sequence

from memplan.model.plans import Plan, TilingPoint
from memplan.model.wording import kernels_to_add
from memplan.util.errors import printable
from memplan.util.units import format_size
from memplan_viz.text.terminal import columns

_BAR = 30


def tiling_lines(plan: Plan, curve: Sequence[TilingPoint]) -> Iterator[str]:
    if not curve:
        yield from (
            f"--tile: {printable(record['price'])}."
            for record in plan.passes
            if record.get("pass") == "tile" and "price" in record
        )
        return
    yield ""
    yield "The more operators --tile adds, the smaller the arena. They copy bytes in each run, and take flash:"
    rows: list[tuple[str, ...]] = [("", "operators", "copied", "flash", "arena", "")]
    for number, point in enumerate(curve, 1):
        sizes = (
            f"{'-' if size < 0 else '+'}{format_size(abs(size))}"
            for size in (point.copied_bytes, point.added_file_bytes)
        )
        bar = "#" * round(_BAR * point.total_bytes / curve[0].total_bytes)
        rows.append((f"{number}.", f"{point.added_operators:+,}", *sizes, f"{point.total_bytes:,} B", bar))
    yield from columns(rows, 5)
    yield "The command for each:"
    for number, point in enumerate(curve, 1):
        reminder = f"  # {kernels_to_add(point.new_operators, plan.options.target)}" if point.new_operators else ""
        yield f"  {number}. {printable(point.command)}{reminder}"
