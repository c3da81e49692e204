"""A comparison as rows, and those for a terminal, in Markdown, in JSON and in CSV."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from memplan.analysis.compare import Change, Comparison, MemoryChange, wording
from memplan.analysis.compare.wording import percent, signed
from memplan.model.plans import Plan
from memplan.util.errors import log_text
from memplan.util.units import size_text
from memplan_viz.text.escaping import code_span, markdown_prose
from memplan_viz.text.terminal import Output, Table, plain_table, runtime_entry

Row = Sequence[str | int]

CSV_COLUMNS = ("kind", "memory", "layer", "register", "old_bytes", "new_bytes", "delta_bytes", "detail")
ROWS_SHOWN = 15

_PEAK_ROWS_SHOWN = 8
_LONGEST_CELL = 80
_LONGEST_DETAIL = 5 * _LONGEST_CELL  # it has up to four names, and no column follows it
_OUR_COLUMNS = ("what", "result")  # these and the figures are the only ones that hold no user's text


class Listing(NamedTuple):
    """No row starts with a user's text, which a CI runner could take for a command."""

    title: str
    headers: Sequence[str]  # those that start with ">" are figures, and "" is a detail
    rows: Sequence[Row]


def without_empty_columns(listing: Listing) -> Listing:
    used = [column for column in range(len(listing.headers)) if any(row[column] != "" for row in listing.rows)]
    return Listing(listing.title, [listing.headers[c] for c in used], [[row[c] for c in used] for row in listing.rows])


def memory_listing(comparison: Comparison) -> Listing:
    names = wording.memories_of(comparison)
    rows = [
        (signed(m.delta), percent(m), wording.memory_cell(m.memory, names), m.old_bytes, m.new_bytes)
        for m in comparison.memories
    ]
    headers = (">change", ">", "memory", ">old bytes", ">new bytes")
    return without_empty_columns(Listing("Arenas" if len(rows) > 1 else "The arena", headers, rows))


def register_listings(comparison: Comparison, most: int | None = ROWS_SHOWN) -> list[Listing]:
    """`most` of None shows every row."""
    listings, noun = [], wording.register_noun(comparison)
    headers = (">change", "what", "layer", noun, ">old bytes", ">new bytes", "")
    for memory in comparison.memories:
        if memory.new_at_peak:
            rows = _change_rows(comparison, memory.new_at_peak, most and min(most, _PEAK_ROWS_SHOWN))
            where = f" of {memory.memory}" if len(comparison.memories) > 1 else ""
            listings.append(Listing(f"New or larger at the peak{where}", headers, rows))
    if comparison.changes and comparison.changes != comparison.memories[0].new_at_peak[:_PEAK_ROWS_SHOWN]:
        rows = _change_rows(comparison, comparison.changes, most)
        listing = Listing(f"{noun.capitalize()}s that changed", headers, rows)
        listings.append(listing if any(change.delta for change in comparison.changes) else _without_sizes(listing))
    return listings


def _without_sizes(listing: Listing) -> Listing:
    """For changes of which none is in size. A layer is left out if the registers' names already show it."""
    rows = [
        (what, "" if str(layer) in str(name) else layer, name, size, detail)
        for _, what, layer, name, _, size, detail in listing.rows
    ]
    headers = ("what", *listing.headers[2:4], ">bytes", "")
    return without_empty_columns(Listing(f"{listing.title} in lifetime or sharing, and not in size", headers, rows))


def _change_rows(comparison: Comparison, changes: Sequence[Change], most: int | None) -> list[Row]:
    rows: list[Row] = []
    for change in changes[:most]:
        names, sizes = wording.shown_names(comparison, change), (change.old_bytes or "", change.new_bytes or "")
        rows.append((signed(change.delta), wording.kind_text(change), *names, *sizes, change.detail))
    if rest := changes[len(rows) :]:
        rows.append((signed(sum(change.delta for change in rest)), f"{len(rest):,} more", "", "", "", "", ""))
    return rows


def _sides(comparison: Comparison) -> tuple[tuple[str, Plan], ...]:
    return ("old", comparison.old), ("new", comparison.new)


def summary_lines(comparison: Comparison) -> list[str]:
    old, new = (plan.runtime.caveats for _, plan in _sides(comparison))
    sides = {line: "NEW" if line not in old else "Both" if line in new else "OLD" for line in (*old, *new)}
    caveats = (f"{side}: {line}" for line, side in sides.items())
    return [*(_onnx_order_lines(comparison) or wording.describe_changes(comparison)), *caveats]


def _onnx_order_lines(comparison: Comparison) -> list[str]:
    """A reordered ONNX file can need the same by default, and less in a session that follows its order."""
    old, new = (plan.runtime.file_order_bytes for _, plan in _sides(comparison))
    if old is None or new is None or not comparison.same:
        return []
    if old != new:
        return [
            "No change in the order that onnxruntime would run, but the files list their nodes differently.",
            f"With execution_order = PRIORITY_BASED, the peak goes from {size_text(old)} to {size_text(new)}.",
        ]
    if new < comparison.new.runtime.total_bytes:
        return ["No change. Both files need the same, with and without execution_order = PRIORITY_BASED."]
    return []


def comparison_entry(comparison: Comparison) -> dict[str, Any]:
    return {
        "same": comparison.same,
        "old_bytes": sum(memory.old_bytes for memory in comparison.memories),
        "new_bytes": sum(memory.new_bytes for memory in comparison.memories),
        "delta_bytes": comparison.delta,
        "memories": [_memory_entry(memory) for memory in comparison.memories],
        "changes": [_change_entry(change) for change in comparison.changes],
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
        entry["new_at_peak"] = [_change_entry(change) for change in memory.new_at_peak]
        entry["kept_alive"] = [{"register": kept.register, "reader": kept.reader} for kept in memory.kept_alive]
    return entry


def _change_entry(change: Change) -> dict[str, Any]:
    values = change._asdict() | {"delta_bytes": change.delta}
    return {column: values[column] for column in CSV_COLUMNS}


def _shorten(header: str, text: str) -> str:
    """Shortened in the middle, since a path of layers is told from its siblings by its end."""
    longest = _LONGEST_CELL if header else _LONGEST_DETAIL
    half = longest // 2 - 2
    return log_text(text if len(text) <= longest else f"{text[:half]}...{text[-half:]}")


def terminal_table(listing: Listing) -> Table:
    pairs = (zip(listing.headers, row, strict=True) for row in listing.rows)
    rows = ([_shorten(header, cell) if isinstance(cell, str) else cell for header, cell in row] for row in pairs)
    return plain_table(listing.headers, rows)


def listing_output(listings: Iterable[Listing]) -> Output:
    for listing in listings:
        yield from ("", log_text(f"{listing.title}:"), terminal_table(listing))


def markdown_table(listing: Listing) -> Iterator[str]:
    yield _markdown_row(header.removeprefix(">") for header in listing.headers)
    yield _markdown_row("--:" if header.startswith(">") else "---" for header in listing.headers)
    for row in listing.rows:
        yield _markdown_row(map(_markdown_cell, listing.headers, row))
    yield ""


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(header: str, cell: str | int) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    if header.startswith(">") or header in _OUR_COLUMNS:
        return cell
    # Renderers disagree on a backslash before an escaped bar, so that backslash is spelt out.
    return code_span(_shorten(header, cell).replace("\\|", "\\x5c|")).replace("|", "\\|")


def markdown_listings(listings: Iterable[Listing]) -> Iterator[str]:
    for listing in listings:
        yield from (f"{markdown_prose(listing.title)}:", "", *markdown_table(listing))


def diff_markdown(comparison: Comparison, old: str, new: str, most: int | None) -> str:
    lines = [f"## Memory: {code_span(log_text(old))} to {code_span(log_text(new))}", ""]
    lines += [*(f"- {markdown_prose(line)}" for line in summary_lines(comparison)), ""]
    lines += markdown_listings([memory_listing(comparison), *register_listings(comparison, most)])
    return "\n".join(lines)


def csv_rows(comparison: Comparison) -> Iterator[Row]:
    for memory in comparison.memories:
        yield "arena", memory.memory, "", "", memory.old_bytes, memory.new_bytes, memory.delta, ""
    for change in comparison.changes:
        yield list(_change_entry(change).values())
