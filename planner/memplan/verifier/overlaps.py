"""A result that lies partly over an operand of its own writer."""

from collections.abc import Collection

from memplan.util.errors import listed, quoted
from memplan.verifier.uses import MemoryUses

_UNDECLARED = "the same task uses both"


def overlap_problem(program: MemoryUses, position: int, result: str, root: str) -> str | None:
    """Why the task may not write `result` over bytes of `root`, which it also uses."""
    task, placements = program.plan.graph.tasks[position], program.plan.placements
    claims = [claim for claim in program.register(result).may_overlap if program.root_name(claim.register) == root]
    read = {name for name in task.reads if program.root_name(name) == root}
    distances = [claim.min_distance for claim in claims if claim.register in read]
    if not distances or program.writer_of(result) != position:
        return _UNDECLARED
    if len(read) > 1 or any(program.root_name(name) == root for name in task.writes + task.updates):
        return "the same task also uses those bytes in a way that may_overlap does not cover"
    [source] = read
    distance = placements[root].offset + program.start_of(source) - placements[result].offset
    if distance >= max(distances):
        return None
    where = f"only {distance:,} B below" if distance >= 0 else "above"
    return f"it starts {where} {quoted(source)}, and may_overlap asks for {max(distances):,} B below"


def kernel_assumptions(program: MemoryUses, overlapping: Collection[int]) -> list[str]:
    """No plan can show in which order a kernel reads and writes."""
    if not overlapping:
        return []
    graph = program.plan.graph
    names = dict.fromkeys(graph.tasks[position].op or program.task_name(position) for position in sorted(overlapping))
    kernels = (graph.attrs or {}).get("overlap_kernels")
    if not isinstance(kernels, str):
        kernels = "the kernels that the distances in may_overlap were derived for"
    return [f"results overlap their operands in {listed(names)}, which holds only for {kernels}"]
