"""From the kernels that a sweep chose to a graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from memplan.model.graph import Graph, Register, Task
from memplan.model.validation import validate_graph
from memplan.passes.fuse.fusibility import FUSIBLE, Fusibility
from memplan.passes.fuse.kernel import Kernel
from memplan.passes.fuse.sweep import Sweep
from memplan.passes.names import NameSource


def apply_fusions(sweep: Sweep) -> Graph:
    """Ranks stay as they are: a fusion takes that of its last member."""
    fusibility = sweep.fusibility
    names = NameSource(task.id for task in fusibility.tasks)
    ids = {position: names.fresh(f"fused:{fusibility.tasks[position].id}") for position in sorted(sweep.fusions)}
    stands_for = {fusibility.tasks[position].id: name for position, name in ids.items()}
    stands_for |= {fusibility.tasks[position].id: ids[hosts[0]] for position, hosts in sweep.hosts_of.items()}
    tasks = []
    for position, task in enumerate(fusibility.tasks):
        if position in sweep.fusions:
            task = _fusion(fusibility, sweep.fusions[position], ids[position])
        if position not in sweep.hosts_of:
            after = tuple(dict.fromkeys(stands_for.get(name, name) for name in task.after))
            tasks.append(task if after == task.after else replace(task, after=after))
    return validate_graph(replace(fusibility.storage_map.graph, tasks=tuple(tasks), registers=tuple(_registers(sweep))))


def _fusion(fusibility: Fusibility, kernel: Kernel, name: str) -> Task:
    members = [fusibility.tasks[position] for position in kernel.members]
    ids = tuple(member.id for member in members)
    return replace(
        members[-1],
        id=name,
        op="fusion",
        reads=tuple(kernel.uses),
        writes=kernel.writes,
        after=tuple(other for member in members for other in member.after if other not in ids),
        layer=_common_layer([member.layer for member in members if member.layer]),
        kind=FUSIBLE[max(FUSIBLE.index(member.kind) for member in members)],
        cost=kernel.cost,
        clone_of=None,
        members=ids,
        attrs=None,
    )


def _common_layer(layers: Sequence[str]) -> str | None:
    levels = zip(*(re.split(r"(?=[./])", layer) for layer in layers), strict=False)
    return "".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or None


def _registers(sweep: Sweep) -> Iterator[Register]:
    fusibility = sweep.fusibility
    writers: Mapping[str, Kernel] = {name: kernel for kernel in sweep.fusions.values() for name in kernel.writes}
    inner = {name for position in sweep.hosts_of for name in fusibility.tasks[position].writes if name not in writers}
    for name, register in fusibility.registers.items():
        if name in writers:
            # A distance was derived from one kernel's order of access, and a fusion has another.
            yield replace(register, may_overwrite=writers[name].overwritable(name), may_overlap=(), copy_of=())
        elif fusibility.source[name] not in inner:
            overlaps = tuple(o for o in register.may_overlap if fusibility.source[o.register] not in inner)
            yield register if overlaps == register.may_overlap else replace(register, may_overlap=overlaps)
