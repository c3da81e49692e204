"""A OneFlow Plan as a graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from memplan.formats.oneflow.dependencies import with_dependencies
from memplan.formats.oneflow.document import PlanDocument
from memplan.formats.oneflow.regsts import BODY_ALIGNMENT, LEGACY_ALIGNMENT, read_registers
from memplan.formats.oneflow.tasks import read_tasks, with_roles
from memplan.model.graph import Graph, Register, Task
from memplan.model.validation import validate_graph
from memplan.util.errors import InputError

NO_REUSE_ON_CPU = (
    "No memory is reused, because on the CPU reuse would overwrite the header that "
    "OneFlow keeps beside each regst's data. Give --target oneflow-cpu to move the headers and reuse the rest."
)


def read_graph(plan: PlanDocument) -> Graph:
    if not plan.regsts:
        raise InputError("there are no regsts to plan")
    tasks = read_tasks(plan)
    registers = read_registers(plan, tasks)
    job = None if plan.legacy else plan.document.root.child("job_confs", "job_id2job_conf", "value")
    graph = Graph(
        name=job.get("job_name") if job else None,
        execution="pipelined",
        mode="blocks" if plan.legacy else None,
        alignment=LEGACY_ALIGNMENT if plan.legacy else BODY_ALIGNMENT,
        exclusive_chains=() if plan.legacy else _overlaid_chains(plan, tasks, registers),
        notes=tuple(_notes(plan, registers)),
        registers=tuple(registers.values()),
        tasks=tuple(tasks.values()),
    )
    graph = validate_graph(graph)
    return graph if plan.legacy else with_roles(plan, with_dependencies(plan, graph))


def _overlaid_chains(
    plan: PlanDocument, tasks: Mapping[int, Task], registers: Mapping[int, Register]
) -> tuple[tuple[int, ...], ...]:
    """An overlay shows only as chains whose shared regsts have one block id.

    OneFlow makes one only around micro-batches. Other chains in one block get no such credit: edges must order them.
    """
    chains: dict[int, set[int]] = defaultdict(set)
    for regst in plan.regsts.values():
        register = registers[regst.id]
        if register.enable_mem_sharing and register.view_of is None and register.bytes:
            chains[regst.node.get("mem_block_id", -1)].add(tasks[regst.producer].chain_id)
    chains.pop(-1, None)
    # A plan in blocks mode spreads one overlay over many blocks, each with some of its chains.
    repeating = {task.chain_id for task in tasks.values() if task.runs > 1}
    groups = {frozenset(group) for group in chains.values() if len(group) > 1 and not repeating.isdisjoint(group)}
    return tuple(sorted(tuple(sorted(group)) for group in groups if not any(group < g for g in groups)))


def _notes(plan: PlanDocument, registers: Mapping[int, Register]) -> Iterator[str]:
    if plan.legacy:
        blobs = (r.node.child("regst_desc_type", "normal_regst_desc") for r in plan.regsts.values())
        if count := sum(blob.child("packed_blob_desc").get("has_data_id_field", False) for blob in blobs):
            yield f"{count} regsts also hold data ids, whose size the Plan does not give. Allow extra memory for them."
    elif all(register.memory.endswith("cpu") and not register.enable_mem_sharing for register in registers.values()):
        yield NO_REUSE_ON_CPU
