"""A graph's plan as an interval CSV with one row for each placed register."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from memplan.formats.csv.intervals import LABELS, TENSOR_BYTES
from memplan.lifetimes.index import START
from memplan.lifetimes.timeline import timeline_of
from memplan.model.exclusion import interleaved_chains
from memplan.model.plans import Plan
from memplan.util.errors import OutputError, listed
from memplan.util.sheet import escape_formula, write_sheet

_HEADER = ("id", "lower", "upper", "size", "offset", "gaps")


def write_csv(plan: Plan) -> bytes:
    if chains := interleaved_chains(plan.graph):
        raise OutputError(
            f"the exclusive chains {listed(chains)} share bytes although their tasks alternate in order_in_graph, "
            "and the times in a CSV cannot show that; write the plan as .json"
        )
    return write_sheet([*_HEADER, *LABELS, TENSOR_BYTES], _rows(plan))


def _rows(plan: Plan) -> Iterator[list[object]]:
    """Time 0 is before the first task. At its writer's time, the bytes that a result takes over belong to it."""
    # A register's gaps are its own, so they are listed even if the plan's blocks make no use of them.
    timeline, tasks = timeline_of(replace(plan, options=replace(plan.options, mode="offsets"))), plan.graph.tasks
    index, shift = timeline.storage_map.index, 1 - timeline.first_task
    overwritten = {span.overwrites for span in timeline.spans.values()}
    waits = defaultdict(list)
    for ctrl in plan.ctrl_registers:
        waits[ctrl.target].append(f"{ctrl.source}@{ctrl.lag}")
    for row, register in enumerate(plan.graph.registers):
        if (span := timeline.spans.get(register.id)) is None or (spot := plan.placements.get(register.id)) is None:
            continue
        base, is_kept = index.storage[row], span.storage.outlives_graph or span.register.persistable
        lower, last = int(index.writer[base]) - START, len(tasks) if is_kept else int(index.last_user[base])
        upper = last + 1 - START - (span.register.id in overwritten)
        # A part that another register always covers has no bytes of its own, like a view.
        is_covered = bool(span.gaps) and not any(span.parts())
        size = span.size if span.register is register and not is_covered else 0
        # What is kept has one step more here, after the last task.
        stop = len(timeline.steps) if is_kept else None
        idle = ((max(a + shift, lower), min(b + shift + (b == stop), upper), x, y) for a, b, x, y in span.gaps)
        gaps = " ".join(f"{a}-{b}@{x - span.offset}:{y - span.offset}" for a, b, x, y in idle if a < b and size)
        writer = tasks[index.writers[register.id]].id if register.id in index.writers else ""
        names = (register.view_of or "", spot.overwrites or "", writer, " ".join(waits[writer]))
        labels = (*map(escape_formula, (register.name or register.id, span.register.memory)), spot.mem_shared_id)
        interval = (escape_formula(register.id), lower, upper, size, spot.offset, gaps)
        yield [*interval, *labels, *map(escape_formula, names), register.bytes]
