"""A comparison as rows, for every format to lay out in its own way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from memplan.analysis.compare import Change, Comparison, MemoryChange
from memplan.analysis.compare.wording import describe_changes, kind_text, percent, signed
from memplan.model.plans import Plan
from memplan_viz.text.terminal import runtime_entry

Row = Sequence[str | int]

ROWS_SHOWN = 15
_PEAK_ROWS_SHOWN = 8
_CHANGE_HEADERS = (">change", "what", "layer", "register", ">old bytes", ">new bytes", "")


class Listing(NamedTuple):
    """No row starts with a user's text, which a CI runner could take for a command."""

    title: str
    headers: Sequence[str]  # those that start with ">" are figures, and "layer", "register", "memory" and "" are names
    rows: Sequence[Row]


def memory_listing(comparison: Comparison) -> Listing:
    rows = [(signed(m.delta), percent(m), m.memory, m.old_bytes, m.new_bytes) for m in comparison.memories]
    return Listing("Arenas", (">change", ">", "memory", ">old bytes", ">new bytes"), rows)


def register_listings(comparison: Comparison, most: int | None = ROWS_SHOWN) -> list[Listing]:
    """`most` of None shows every row."""
    listings = []
    for memory in comparison.memories:
        if memory.new_at_peak:
            rows = _change_rows(memory.new_at_peak, most and min(most, _PEAK_ROWS_SHOWN))
            where = f" of {memory.memory}" if len(comparison.memories) > 1 else ""
            listings.append(Listing(f"New or larger at the peak{where}", _CHANGE_HEADERS, rows))
    if comparison.changes:
        listings.append(Listing("Registers that changed", _CHANGE_HEADERS, _change_rows(comparison.changes, most)))
    return listings


def _change_rows(changes: Sequence[Change], most: int | None) -> list[Row]:
    rows: list[Row] = [
        (
            signed(change.delta),
            kind_text(change),
            change.layer,
            change.register,
            change.old_bytes or "",
            change.new_bytes or "",
            change.detail,
        )
        for change in changes[:most]
    ]
    if rest := changes[len(rows) :]:
        rows.append((signed(sum(change.delta for change in rest)), f"{len(rest):,} more", "", "", "", "", ""))
    return rows


def _sides(comparison: Comparison) -> tuple[tuple[str, Plan], ...]:
    return ("old", comparison.old), ("new", comparison.new)


def summary_lines(comparison: Comparison) -> list[str]:
    caveats = (f"{side.upper()}: {line}" for side, plan in _sides(comparison) for line in plan.runtime.caveats)
    return [*describe_changes(comparison), *caveats]


def comparison_entry(comparison: Comparison) -> dict[str, Any]:
    return {
        "same": comparison.same,
        "old_bytes": sum(memory.old_bytes for memory in comparison.memories),
        "new_bytes": sum(memory.new_bytes for memory in comparison.memories),
        "delta_bytes": comparison.delta,
        "memories": [_memory_entry(memory) for memory in comparison.memories],
        "changes": [change_entry(change) for change in comparison.changes],
        **{
            f"{side}_{key}": sizes
            for side, plan in _sides(comparison)
            for key, sizes in runtime_entry(plan.runtime).items()
        },
    }


def _memory_entry(memory: MemoryChange) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "memory": memory.memory,
        "old_bytes": memory.old_bytes,
        "new_bytes": memory.new_bytes,
        "delta_bytes": memory.delta,
        "old_live_bytes": memory.old_live_bytes,
        "new_live_bytes": memory.new_live_bytes,
    }
    if memory.delta > 0:
        entry["cause"] = "registers" if memory.new_at_peak else "runtime" if memory.runtime_delta > 0 else "packing"
        entry["layers"] = memory.layers
        entry["new_at_peak"] = [change_entry(change) for change in memory.new_at_peak]
        entry["kept_alive"] = [{"register": kept.register, "reader": kept.reader} for kept in memory.kept_alive]
    return entry


def change_entry(change: Change) -> dict[str, Any]:
    return {
        **{key: getattr(change, key) for key in ("kind", "memory", "layer", "register", "old_bytes", "new_bytes")},
        "delta_bytes": change.delta,
        "detail": change.detail,
    }
