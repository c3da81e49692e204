"""A comparison for a terminal, in Markdown and in CSV."""

from collections.abc import Iterable, Iterator, Sequence

from rich.table import Table

from memplan.analysis.compare import Comparison
from memplan.util.errors import log_text
from memplan_viz.text.diff_rows import Listing, change_entry, memory_listing, register_listings, summary_lines
from memplan_viz.text.escaping import code_span, markdown_prose
from memplan_viz.text.terminal import Output, plain_table

CSV_COLUMNS = ("kind", "memory", "layer", "register", "old_bytes", "new_bytes", "delta_bytes", "detail")

_LONGEST_CELL = 80
_NAME_COLUMNS = ("model", "memory", "layer", "register", "")


def _cell(text: str) -> str:
    """Shortened in the middle, since a path of layers is told from its siblings by its end."""
    half = _LONGEST_CELL // 2 - 2
    return log_text(text if len(text) <= _LONGEST_CELL else f"{text[:half]}...{text[-half:]}")


def terminal_table(listing: Listing) -> Table:
    rows = ([_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in listing.rows)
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
    # Renderers disagree on a backslash before an escaped bar, so that backslash is spelt out.
    return code_span(_cell(cell).replace("\\|", "\\x5c|")).replace("|", "\\|") if header in _NAME_COLUMNS else cell


def markdown_listings(listings: Iterable[Listing]) -> Iterator[str]:
    for listing in listings:
        yield from (f"{markdown_prose(listing.title)}:", "", *markdown_table(listing))


def diff_markdown(comparison: Comparison, old: str, new: str, most: int | None) -> str:
    lines = [f"## Memory: {code_span(log_text(old))} to {code_span(log_text(new))}", ""]
    lines += [*(f"- {markdown_prose(line)}" for line in summary_lines(comparison)), ""]
    lines += markdown_listings([memory_listing(comparison), *register_listings(comparison, most)])
    return "\n".join(lines)


def csv_rows(comparison: Comparison) -> Iterator[Sequence[str | int]]:
    for memory in comparison.memories:
        yield "arena", memory.memory, "", "", memory.old_bytes, memory.new_bytes, memory.delta, ""
    for change in comparison.changes:
        entry = change_entry(change)
        yield [entry[column] for column in CSV_COLUMNS]
