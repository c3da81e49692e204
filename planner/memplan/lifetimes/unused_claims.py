"""Notes on what a graph file permits, and a plan could not use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.lifetimes.inplace import inplace_obstacle, sole_operands
from memplan.lifetimes.parts import CopyRules
from memplan.lifetimes.storages import StorageMap, gaps_in_steps, map_storages
from memplan.model.graph import Copy, Register
from memplan.model.plans import Plan
from memplan.util.errors import quoted

_HEADS = (
    "may_overwrite is not used for ",
    "may_overlap is not used for ",
    "gaps are not used for ",
    "copy_of is not used for ",
)
_MOST_NAMED = 5


def with_notes_on_unused(plan: Plan) -> Plan:
    """The notes of an earlier plan of the same graph are replaced, since other options may have been in force."""
    graph, options = plan.graph, plan.options
    claiming = [r for r in graph.registers if r.may_overwrite or r.may_overlap or r.gaps or r.copy_of]
    notes = [note for note in graph.notes if not note.startswith(_HEADS)]
    if claiming:
        storage_map = map_storages(graph, options.keep_inputs)
        found = (
            _unused_overwrites(plan, storage_map, claiming) if options.inplace else (),
            _unused_overlaps(plan, storage_map, claiming) if options.overlap else (),
            _unused_gaps(plan, storage_map, claiming),
            _unused_copies(plan, storage_map, claiming) if options.inplace else (),
        )
        notes += [_note(head, reasons) for head, own in zip(_HEADS, found, strict=True) if (reasons := list(own))]
    return plan if tuple(notes) == graph.notes else replace(plan, graph=replace(graph, notes=tuple(notes)))


def _note(head: str, reasons: Sequence[tuple[str, str]]) -> str:
    named = "; nor for ".join(f"{quoted(name)}, because {reason}" for name, reason in reasons[:_MOST_NAMED])
    rest = len(reasons) - _MOST_NAMED
    return f"{head}{named}{f'; nor for {rest:,} more' if rest > 0 else ''}."


def _unused_overwrites(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    taken = {storage_map.aliases[spot.overwrites].storage for spot in plan.placements.values() if spot.overwrites}
    for register in registers:
        spot = plan.placements.get(register.id)
        if not (register.may_overwrite and register.bytes) or (spot and spot.overwrites):
            continue
        name, result = register.may_overwrite[0], storage_map.aliases[register.id].storage
        source = storage_map.aliases[name].storage
        if register.view_of is not None:
            yield register.id, "a view has no bytes of its own"
        elif obstacle := inplace_obstacle(storage_map, result, name):
            yield register.id, obstacle
        elif source.users[-1] != result.writer:
            yield register.id, f"task {quoted(storage_map.graph.tasks[source.users[-1]].id)} needs {quoted(name)} later"
        elif name not in sole_operands(storage_map, result.users[0]):
            yield register.id, f"its writer also uses the bytes of {quoted(name)} in another way"
        elif source in taken:
            yield register.id, f"another result has taken {quoted(name)}"
        elif register.pinned_offset is not None or source.register.pinned_offset is not None:
            yield register.id, f"a pin keeps it apart from {quoted(name)}"
        else:
            yield register.id, "the plan is no smaller with it, or a pin that it would inherit is in the way"


def _unused_overlaps(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    """Only claims that no layout could use. Among the others the packer takes those that pay."""
    writers = storage_map.index.writers
    for register in (register for register in registers if register.may_overlap):
        reads = plan.graph.tasks[writers[register.id]].reads if register.id in writers else ()
        if plan.options.mode == "blocks":
            yield register.id, "it needs --mode offsets"
        elif register.view_of is not None:
            yield register.id, "a view has no bytes of its own"
        elif unread := [claim.register for claim in register.may_overlap if claim.register not in reads]:
            yield register.id, f"its writer does not read {quoted(unread[0])}"


def _unused_gaps(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    for register in (register for register in registers if register.gaps and register.bytes):
        if plan.options.mode == "blocks":
            yield register.id, "they need --mode offsets"
        elif storage_map.graph.execution != "sequential":
            yield register.id, "they need sequential execution"
        elif not gaps_in_steps(storage_map.graph, storage_map.aliases[register.id].storage, ()):
            yield register.id, "it is an input or output, may not share, or is used in another chain"


def _unused_copies(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    """Only claims that no layout could use. The others are used where they lower the arena."""
    results = [register for register in registers if register.copy_of]
    if plan.options.mode == "blocks":
        yield from ((result.id, "it needs --mode offsets") for result in results)
    elif plan.graph.execution != "sequential":
        yield from ((result.id, "it needs sequential execution") for result in results)
    elif results:
        rules = CopyRules(storage_map)
        for result in results:
            obstacles = (rules.obstacle(result, c.register) or _misfit(storage_map, result, c) for c in result.copy_of)
            if obstacle := next(filter(None, obstacles), None):
                yield result.id, obstacle


def _misfit(storage_map: StorageMap, result: Register, claim: Copy) -> str | None:
    source, start = storage_map.aliases[claim.register]
    if (claim.offset - start) % (unit := storage_map.graph.alignment):
        return f"{quoted(claim.register)} would have to lie off the alignment of {unit:,} B"
    is_pinned = result.pinned_offset is not None or source.register.pinned_offset is not None
    return f"it or {quoted(claim.register)} is pinned" if is_pinned else None
