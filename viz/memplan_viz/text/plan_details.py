"""What `--show` adds to a summary."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from memplan.lifetimes.overlap import covered_operands
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import register_columns, task_columns
from memplan.model.plans import NOT_SHARED, Memory, Plan, Region, Summary
from memplan.model.source import StoredPlan
from memplan.model.table import TablePlan
from memplan.model.wording import INTERVALS, Names, is_only_default
from memplan.util.errors import counted
from memplan.util.units import format_size, size_text
from memplan_viz.text.answer import memories_line, runtime_of, uses_arena
from memplan_viz.text.ladder import ladder_lines, pass_lines
from memplan_viz.text.terminal import Output, Table, plain_table, short_name


def shown_output(result: Plan | TablePlan, stored: StoredPlan | None, shown: Collection[str]) -> Output:
    if "details" in shown:
        yield from ("", *_details(result, stored))
    if "chains" in shown:
        noun = Names(result.graph).nouns.register if isinstance(result, Plan) else INTERVALS.register
        yield ""
        yield _region_table(result.regions, result.memories, noun)
    if "registers" in shown and isinstance(result, Plan):
        names = Names(result.graph)
        yield ""
        yield _register_table(result, names)
        yield from _wait_lines(result, names)


def _details(result: Plan | TablePlan, stored: StoredPlan | None) -> Output:
    runtime = runtime_of(result)
    yield f"{_contents(result)} The mode is {result.options.mode}, and the execution is {_execution(result)}."
    yield from (*filter(None, [runtime.headline]), *runtime.background)
    if len(result.memories) > 1:
        yield memories_line(result.needed_bytes, most=None)
    if result.summary.external_bytes and runtime.target and runtime.head_bytes is None and uses_arena(runtime):
        yield f"Weights and other data outside the arena take {size_text(result.summary.external_bytes)}."
    yield ""
    if not uses_arena(runtime):
        yield "A runtime of your own could use one arena for everything but the weights:"
    elif runtime.head_bytes is not None:
        yield "The head alone:"
    elif runtime.extra_bytes:
        yield "The layout alone, which the runtime pads or rounds in its own way:"
    yield _layout_table(result.summary, stored)
    yield "No layout can go below the floor for this order and these options."
    if isinstance(result, Plan) and result.ladder:
        yield from ("", *ladder_lines(result.ladder))
    elif isinstance(result, Plan) and result.passes:
        yield from ("", "What each pass did to that layout:", *(f"  {line}" for line in pass_lines(result)))


def _contents(result: Plan | TablePlan) -> str:
    if isinstance(result, TablePlan):
        return f"It has {counted(len(result.table.ids), INTERVALS.register)}."
    nouns = Names(result.graph).nouns
    registers = counted(len(register_columns(result.graph)), nouns.register)
    if nouns == INTERVALS:
        return f"It has {registers}."
    return f"It has {counted(len(task_columns(result.graph)), nouns.task)} and {registers}."


def _execution(result: Plan | TablePlan) -> str:
    return result.graph.execution if isinstance(result, Plan) else "sequential"


def _layout_table(summary: Summary, stored: StoredPlan | None) -> Table:
    private = summary.arena_bytes - summary.shared_bytes
    rows = [("no reuse", summary.unshared_bytes - private, summary.unshared_bytes)]
    if stored:
        rows.append((f"{stored.maker}'s plan", stored.plan.summary.shared_bytes, stored.plan.summary.arena_bytes))
    rows.append(("memplan", summary.shared_bytes, summary.arena_bytes))
    rows.append(("floor", summary.lower_bound_bytes - private, summary.lower_bound_bytes))
    if not private:
        return plain_table(["", ">arena bytes", ">"], ((label, size, format_size(size)) for label, _, size in rows))
    return plain_table(["", ">shared bytes", ">arena bytes", ">"], ((*row, format_size(row[2])) for row in rows))


def _region_table(regions: Sequence[Region], memories: Mapping[str, Memory], noun: str) -> Table:
    headers = ["memory", "chain", f">{noun}s", ">no reuse", ">bytes", ">floor"]
    skipped = int(all(is_only_default(name, memories) for name in memories))
    return plain_table(headers[skipped:], (row[skipped:] for row in _region_rows(regions, memories)))


def _region_rows(regions: Sequence[Region], memories: Mapping[str, Memory]) -> Iterator[Sequence[str | int]]:
    for name, memory in memories.items():
        yield short_name(name), "all", "", "", memory.bytes, ""
        for region in sorted((r for r in regions if r.memory == name), key=lambda region: -region.bytes):
            chains = "+".join(map(str, region.chains)) or "not shared"
            yield "", chains, region.buffers, region.unshared_bytes, region.bytes, region.lower_bound_bytes


def _register_table(plan: Plan, names: Names) -> Table:
    ends = ["from", "to"] if names.nouns == INTERVALS else ["written by", "last used by"]
    headers = ["memory", ">mem_shared_id", ">offset", names.nouns.register, ">bytes", *ends, ""]
    skipped = int(len(plan.memories) == 1)
    return plain_table(headers[skipped:], (row[skipped:] for row in _register_rows(plan, names)))


def _register_rows(plan: Plan, names: Names) -> Iterator[Sequence[str | int]]:
    def shown(register: str) -> str:
        return short_name(names.register(register))

    storage_map, tasks = map_storages(plan.graph, plan.options.keep_inputs), plan.graph.tasks
    writers = {name: names.task(tasks[position]) for name, position in storage_map.index.writers.items()}
    last_users = {name: names.task(task) for task in tasks for name in task.writes + task.reads + task.updates}
    placed = [r for r in plan.graph.registers if r.id in plan.placements and r.bytes]
    covered = covered_operands(plan, storage_map).values()
    partly = {result.register.id: f"partly over {shown(source.register.id)}" for result, source, _ in covered}
    if any(register.copy_of for register in placed):
        from memplan.lifetimes.timeline import timeline_of

        parts = (
            (span.register.id, *whole) for span in timeline_of(plan).spans.values() for whole in span.part_of.items()
        )
        partly |= {name: f"part of {shown(whole)} at byte {start:,}" for name, whole, start in parts}
    for register in sorted(placed, key=lambda r: (r.memory, plan.placements[r.id].offset)):
        offset, block, overwrites = plan.placements[register.id]
        remark = partly.get(register.id, "") if overwrites is None else f"in place on {shown(overwrites)}"
        yield (
            short_name(register.memory),
            "-" if block == NOT_SHARED else block,
            offset,
            shown(register.id),
            register.bytes,
            short_name(writers.get(register.id, "-")),
            short_name(last_users.get(register.id, "-")),
            remark if register.view_of is None else f"view of {shown(register.view_of)}",
        )


def _wait_lines(plan: Plan, names: Names) -> Iterator[str]:
    for source, target, lag, _ in plan.ctrl_registers:
        when = "" if lag == 0 else " of the iteration before" if lag == 1 else f" of {lag} iterations before"
        waiting, awaited = short_name(names.task(target)), short_name(names.task(source))
        yield f"{names.ctrl_noun}: {waiting} waits for {awaited}{when}"
