"""The bytes that OneFlow allocates for a plan on the CPU: the sum of the blocks that it is written as."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from memplan.formats import original_of
from memplan.formats.oneflow.blocks import block_span
from memplan.formats.oneflow.cpu_chains import check_cpu_plan
from memplan.formats.oneflow.document import parse_plan
from memplan.formats.oneflow.regsts import main_bytes, separate_header_bytes
from memplan.model.graph import Graph, Origin, Register
from memplan.model.plans import NOT_SHARED, Assessment, Plan
from memplan.util.units import round_up

_NOT_COUNTED = "Not counted: OneFlow's own code and records, eager tensors, and what kernels allocate for themselves."
_ROUNDING = "OneFlow rounds each regst's header up only to 64 bytes, so its total differs from that of the layout."
_ADVICE = "To run your script with this plan, start it as `memplan oneflow PYTHON SCRIPT`."


def assess(plan: Plan, target: str) -> Plan:
    needed, blocks = Counter[str](), defaultdict(list)
    for register in _roots(plan.graph):
        needed[register.memory] += separate_header_bytes(register) * register.register_num
        if (block := plan.placements[register.id].mem_shared_id) == NOT_SHARED:
            needed[register.memory] += main_bytes(register) * register.register_num
        else:
            blocks[register.memory, block].append(register)
    for (memory, _), members in blocks.items():
        needed[memory] += len(block_span(plan, members))
    total, before = needed.total(), _given_bytes(original_of(plan))
    assessment = Assessment(
        target=target,
        total_bytes=total,
        original_total_bytes=before,
        original_plan="with OneFlow's own plan",
        planned_total_bytes=total,
        extra_bytes={name: needed[name] - memory.bytes for name, memory in plan.memories.items()},
        not_counted=(_NOT_COUNTED,),
        background=(_ROUNDING,),
        advice=(_ADVICE,),
    )
    return replace(plan, runtime=assessment)


def bytes_beside_arena(graph: Graph) -> dict[str, int]:
    """It can be negative, since the arena rounds up a header that lies beside its data, and OneFlow does not."""
    extra = Counter[str]()
    for register in _roots(graph):
        extra[register.memory] += separate_header_bytes(register) * register.register_num
        if not register.enable_mem_sharing:
            rounding = round_up(register.bytes, graph.alignment) - main_bytes(register)
            extra[register.memory] -= rounding * register.register_num
    return dict(extra)


def _roots(graph: Graph) -> Iterator[Register]:
    """On the CPU a view is a forced alias, which has its base's header too."""
    return (register for register in graph.registers if register.view_of is None)


@lru_cache(maxsize=1)
def _given_bytes(origin: Origin) -> int:
    plan = parse_plan(replace(origin, rewritten=None))
    check_cpu_plan(plan)
    return sum(block.get("mem_size", 0) for block in plan.blocks_by_id().values())
