"""Notes on what a graph file permits, and a plan could not use."""

from collections.abc import Iterator, Sequence

from memplan.lifetimes.inplace import NO_OBSTACLE, Claims, describe_obstacle, inplace_claims
from memplan.lifetimes.parts import CopyRules
from memplan.lifetimes.storages import StorageMap, gaps_in_steps, map_storages
from memplan.model.columns import evolve
from memplan.model.graph import Copy, Register, register_columns, task_columns
from memplan.model.plans import Plan, placement_columns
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
    registers, notes = register_columns(graph), [note for note in graph.notes if not note.startswith(_HEADS)]
    if any(map(registers.rows_with, ("may_overwrite", "may_overlap", "gaps", "copy_of"))):
        storage_map = map_storages(graph, options.keep_inputs)
        overlapping, gapped, copying = (
            list(map(registers.at, registers.rows_with(key))) for key in ("may_overlap", "gaps", "copy_of")
        )
        found = (
            _unused_overwrites(plan, storage_map) if options.inplace else (),
            _unused_overlaps(plan, storage_map, overlapping) if options.overlap else (),
            _unused_gaps(plan, storage_map, gapped),
            _unused_copies(plan, storage_map, copying) if options.inplace else (),
        )
        notes += [_note(head, reasons) for head, own in zip(_HEADS, found, strict=True) if (reasons := list(own))]
    return plan if tuple(notes) == graph.notes else evolve(plan, graph=evolve(graph, notes=tuple(notes)))


def _note(head: str, reasons: Sequence[tuple[str, str]]) -> str:
    named = "; nor for ".join(f"{quoted(name)}, because {reason}" for name, reason in reasons[:_MOST_NAMED])
    rest = len(reasons) - _MOST_NAMED
    return f"{head}{named}{f'; nor for {rest:,} more' if rest > 0 else ''}."


def _unused_overwrites(plan: Plan, storage_map: StorageMap) -> Iterator[tuple[str, str]]:
    """Only those that will be named get a reason, which is that of their first claim."""
    registers, used = register_columns(plan.graph), placement_columns(plan).overwrites
    unused = [row for row in registers.rows_with("may_overwrite") if registers["bytes"][row] and row not in used]
    claims, index = inplace_claims(storage_map), storage_map.index
    taken = set(index.storage[[index.row[name] for name in used.values()]].tolist())
    for row in unused[:_MOST_NAMED]:
        yield registers["id"][row], _why_not_in_place(storage_map, claims, int(claims.result.searchsorted(row)), taken)
    yield from ((registers["id"][row], "") for row in unused[_MOST_NAMED:])


def _why_not_in_place(storage_map: StorageMap, claims: Claims, number: int, taken: set[int]) -> str:
    registers, index = register_columns(storage_map.graph), storage_map.index
    result, operand, source = (int(column[number]) for column in claims[:3])
    name = quoted(registers["id"][operand])
    if claims.obstacle[number] != NO_OBSTACLE:
        return describe_obstacle(storage_map, claims, number)
    if index.last_user[source] != index.writer[result]:
        return f"task {quoted(task_columns(storage_map.graph)['id'][index.last_user[source]])} needs {name} later"
    if not claims.is_sole[number]:
        return f"its writer also uses the bytes of {name} in another way"
    if source in taken:
        return f"another result already overwrites {name}"
    if any(registers["pinned_offset"][row] is not None for row in (result, source)):
        return f"a pinned_offset keeps it apart from {name}"
    return "it would not make the plan smaller, or a pinned_offset is in the way"


def _unused_overlaps(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    """Only claims that no layout could use. Among the others the packer takes those that pay."""
    for register in registers:
        writers = storage_map.index.writers
        reads = plan.graph.tasks[writers[register.id]].reads if register.id in writers else ()
        if plan.options.mode == "blocks":
            yield register.id, "it needs --mode offsets"
        elif register.view_of is not None:
            yield register.id, "a view has no bytes of its own"
        elif unread := [claim.register for claim in register.may_overlap if claim.register not in reads]:
            yield register.id, f"its writer does not read {quoted(unread[0])}"


def _unused_gaps(plan: Plan, storage_map: StorageMap, registers: Sequence[Register]) -> Iterator[tuple[str, str]]:
    for register in (register for register in registers if register.bytes):
        if plan.options.mode == "blocks":
            yield register.id, "they need --mode offsets"
        elif storage_map.graph.execution != "sequential":
            yield register.id, "they need sequential execution"
        elif not gaps_in_steps(storage_map.graph, storage_map.aliases[register.id].storage, ()):
            yield register.id, "it is an input or output, may not share, or is used in another chain"


def _unused_copies(plan: Plan, storage_map: StorageMap, results: Sequence[Register]) -> Iterator[tuple[str, str]]:
    """Only claims that no layout could use. The others are used where they lower the arena."""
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
        return f"{quoted(claim.register)} would start at an offset that is not a multiple of {unit:,} B"
    is_pinned = result.pinned_offset is not None or source.register.pinned_offset is not None
    return f"it or {quoted(claim.register)} is pinned" if is_pinned else None
