"""Plans as text for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from memplan.lifetimes.overlap import covered_operands
from memplan.lifetimes.storages import map_storages
from memplan.model.faults import Fault
from memplan.model.plans import NOT_SHARED, Assessment, Memory, Plan, Region, Summary, Verdict
from memplan.util.errors import counted, printable
from memplan.util.units import format_size, size_text


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # the first is the header
    to_the_right: Sequence[bool]  # by column


Output = Iterator[str | Table]  # what a command prints

_LONGEST_NAME = 60
_MOST_FINDINGS = 20


def short_name(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}...")


def excess_lines(verdict: Verdict) -> Iterator[str]:
    for name in verdict.excess_bytes:
        needed, limit = size_text(verdict.needed_bytes[name]), size_text(verdict.capacity[name])
        yield f"Does not fit: {name} takes {needed}, and has {limit}."


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    if faults:
        yield f"This placement is unsafe, with {counted(len(faults), 'fault')}. The first: {faults[0]}"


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


def summary_table(summary: Summary, stored: tuple[str, Summary] | None) -> Table:
    """`stored` is the maker and the figures of the placement that the file came with."""
    private = summary.arena_bytes - summary.shared_bytes
    rows = [("no reuse", summary.unshared_bytes - private, summary.unshared_bytes)]
    if stored:
        rows.append((f"{stored[0]}'s plan", stored[1].shared_bytes, stored[1].arena_bytes))
    rows.append(("memplan", summary.shared_bytes, summary.arena_bytes))
    rows.append(("floor", summary.lower_bound_bytes - private, summary.lower_bound_bytes))
    if not private:
        return plain_table(["", ">arena bytes", ">"], ((label, size, format_size(size)) for label, _, size in rows))
    return plain_table(["", ">shared bytes", ">arena bytes", ">"], ((*row, format_size(row[2])) for row in rows))


def dims_table(rows: Sequence[tuple[Mapping[str, int], Summary]], judged: bool) -> Table:
    headers = [*(f">{short_name(name)}" for name in rows[0][0]), ">arena bytes", ">", ">floor", ">no reuse", ""]
    return plain_table(headers, (_dims_row(dims, summary, judged) for dims, summary in rows))


def _dims_row(dims: Mapping[str, int], summary: Summary, judged: bool) -> Sequence[str | int]:
    figures = (summary.arena_bytes, format_size(summary.arena_bytes), summary.lower_bound_bytes, summary.unshared_bytes)
    return (*dims.values(), *figures, summary.status if judged else "")


def region_table(regions: Sequence[Region], memories: Mapping[str, Memory]) -> Table:
    headers = ["memory", "chain", ">buffers", ">no reuse", ">bytes", ">floor"]
    return plain_table(headers, _region_rows(regions, memories))


def _region_rows(regions: Sequence[Region], memories: Mapping[str, Memory]) -> Iterator[Sequence[str | int]]:
    for name, memory in memories.items():
        yield short_name(name), "all", "", "", memory.bytes, ""
        for region in sorted((r for r in regions if r.memory == name), key=lambda region: -region.bytes):
            chains = "+".join(map(str, region.chains)) or "not shared"
            yield "", chains, region.buffers, region.unshared_bytes, region.bytes, region.lower_bound_bytes


def register_table(plan: Plan) -> Table:
    headers = ["memory", ">mem_shared_id", ">offset", "register", ">bytes", "writer", "last user", ""]
    skipped = int(len(plan.memories) == 1)
    return plain_table(headers[skipped:], (row[skipped:] for row in _register_rows(plan)))


def _register_rows(plan: Plan) -> Iterator[Sequence[str | int]]:
    storage_map, tasks = map_storages(plan.graph, plan.options.keep_inputs), plan.graph.tasks
    writers = {name: tasks[position].id for name, position in storage_map.index.writers.items()}
    last_users = {name: task.id for task in tasks for name in task.writes + task.reads + task.updates}
    placed = [r for r in plan.graph.registers if r.id in plan.placements and r.bytes]
    covered = covered_operands(plan, storage_map).values()
    partly = {result.register.id: f"partly over {short_name(source.register.id)}" for result, source, _ in covered}
    if any(register.copy_of for register in placed):
        from memplan.lifetimes.timeline import timeline_of

        parts = (
            (span.register.id, *whole) for span in timeline_of(plan).spans.values() for whole in span.part_of.items()
        )
        partly |= {name: f"part of {short_name(whole)} at byte {start:,}" for name, whole, start in parts}
    for register in sorted(placed, key=lambda r: (r.memory, plan.placements[r.id].offset)):
        offset, block, overwrites = plan.placements[register.id]
        remark = partly.get(register.id, "") if overwrites is None else f"in place on {short_name(overwrites)}"
        yield (
            short_name(register.memory),
            "-" if block == NOT_SHARED else block,
            offset,
            short_name(register.id),
            register.bytes,
            short_name(writers.get(register.id, "-")),
            short_name(last_users.get(register.id, "-")),
            remark if register.view_of is None else f"view of {short_name(register.view_of)}",
        )


def ctrl_lines(plan: Plan) -> Iterator[str]:
    for source, target, lag, _ in plan.ctrl_registers:
        when = "" if lag == 0 else " of the iteration before" if lag == 1 else f" of {lag} iterations before"
        yield f"ctrl register: {short_name(target)} waits for {short_name(source)}{when}"
