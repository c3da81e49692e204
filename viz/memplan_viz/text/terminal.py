"""Tables, and the sentences that several commands share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memplan.model.faults import Fault
from memplan.model.plans import Assessment, TotalVerdict, Verdict, verdict_as_given
from memplan.util.errors import counted, printable
from memplan.util.units import size_text


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # the first is the header
    to_the_right: Sequence[bool]  # by column


Output = Iterator[str | Table]  # what a command prints

_LONGEST_NAME = 60
_MOST_FINDINGS = 20


def short_name(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}...")


def excess_lines(verdict: Verdict) -> Iterator[str]:
    for name, excess in verdict_as_given(verdict).excess_bytes.items():
        yield f"Does not fit in {capacity_words(verdict, name)}: it needs {size_text(excess)} more."


def capacity_words(verdict: Verdict, memory: str) -> str:
    """Completes "it fits in ...". The memory is one of the verdict as it was given."""
    size, count = size_text(verdict_as_given(verdict).capacity[memory]), len(verdict.needed_bytes)
    if isinstance(verdict, TotalVerdict):
        return f"{size} for its {count:,} memories together"
    return size + f" of memory {short_name(memory)}" * (count > 1)


def assumption_lines(assumptions: Iterable[str]) -> Iterator[str]:
    """A plan is safe only if each holds, and memplan cannot see whether it does."""
    return (f"Check that {assumption}." for assumption in assumptions)


def joined(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    if faults:
        yield f"This plan is unsafe, with {counted(len(faults), 'fault')}. The first: {faults[0]}"


def first_lines(findings: Sequence[object]) -> Iterator[str]:
    yield from (f"  {finding}" for finding in findings[:_MOST_FINDINGS])
    if len(findings) > _MOST_FINDINGS:
        yield "  ... --json lists the rest."


def runtime_entry(runtime: Assessment) -> dict[str, object]:
    """For JSON: what the target needs, and what a model's file needs where its runtime can say."""
    sizes = {"as_it_stands": runtime.original_total_bytes, "once_planned": runtime.planned_total_bytes}
    entry: dict[str, object] = {"runtime": runtime.as_json()} if runtime.target else {}
    return entry | ({} if runtime.original_total_bytes is None else {"file_bytes": sizes})


def runtime_lines(runtime: Assessment) -> list[str]:
    return [*filter(None, [runtime.headline]), *runtime.caveats]


def columns(rows: Sequence[Sequence[str]], figures: int, most: int | None = None) -> Iterator[str]:
    """The first `figures` columns are aligned to the right. An empty column takes no room."""
    widths = [max(map(_width, column)) for column in zip(*rows[:most], strict=True)]
    for row in rows[:most]:
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [pads[i] + cell if i < figures else cell + pads[i] for i, cell in enumerate(row) if widths[i]]
        yield "  ".join(["", *cells]).rstrip()
    if most is not None and len(rows) > most:
        yield f"  and {len(rows) - most:,} more"


def plain_table(headers: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    """A header that starts with ">" is aligned to the right."""
    cells = ([f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in rows)
    titles = [printable(header.removeprefix(">")) for header in headers]
    return Table([titles, *cells], [header.startswith(">") for header in headers])


def table_lines(table: Table) -> Iterator[str]:
    """Never wrapped or shortened, since the figure would then be a wrong one."""
    widths = [max(map(_width, column)) for column in zip(*table.rows, strict=True)]
    for row in table.rows:
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = zip(row, pads, table.to_the_right, strict=True)
        yield "  ".join(pad + cell if to_the_right else cell + pad for cell, pad, to_the_right in cells).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # late: it is slow to import

    return cell_len(text)
