"""Whether our offsets leave room for the scratch that kernels ask for, where its size is not known.

The runtime fits scratch around our offsets, so a smaller plan can end in a larger head. It cannot if one of two
things holds:

- Every operator's scratch is known. The simulation of the runtime's planner is then exact.
- Our head is at most the original's peak live bytes, and at each operator that may ask, no live tensor ends above
  the bytes that are live there in the original. Its scratch then ends no higher than those bytes plus scratch,
  which the runtime's own plan needs too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.formats.tflite.head import HeadLayout, HeadTensors
from memplan.formats.tflite.model import Operation
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Graph, Register, is_scratch
from memplan.model.plans import Plan
from memplan.util.units import round_up


class ScratchRoom:
    def __init__(self, head: HeadTensors, unknown: Sequence[Operation]) -> None:
        self.original, asking = head, list(filter(set(unknown).__contains__, head.steps))
        # For each operator that may ask: the bytes that are live there in the original.
        self.ceilings = {op: int(head.size[head.live_at(head.steps[op][0])].sum()) for op in asking}

    def operators_without_room(self, head: HeadTensors, layout: HeadLayout) -> Iterator[Operation]:
        if self.ceilings and layout.head > self.original.peak_live():
            yield from self.ceilings
            return
        ends = head.size + list(layout.offsets.values())
        steps: dict[int, list[int]] = defaultdict(list)  # by where an operator's table lies, which no order changes
        for operation, calls in head.steps.items():
            steps[operation.table.position] += calls
        for operation, ceiling in self.ceilings.items():
            step, *later_calls = steps[operation.table.position]
            # The runtime holds the scratch of an operator from its first call to its last, or across its subgraphs.
            if later_calls or operation.calls or ends[head.live_at(step)].max(initial=0) > ceiling:
                yield operation

    def reserve(self, plan: Plan) -> Graph:
        """The plan's graph, with everything above the ceiling of each asking operator held free."""
        top, rooms = plan.summary.arena_bytes, {}
        for op, ceiling in self.ceilings.items():
            if ceiling < top and not op.calls:
                rooms[op.id] = Register(id=f"room for {op.id}", bytes=top - ceiling, pinned_offset=ceiling)
        tasks = tuple(replace(t, writes=(*t.writes, rooms[t.id].id)) if t.id in rooms else t for t in plan.graph.tasks)
        return replace(plan.graph, tasks=tasks, registers=(*plan.graph.registers, *rooms.values()))


def join_scratch(graph: Graph) -> Graph:
    """With the requests of each operator as one register, in which the runtime finds room for them in any order."""
    sizes = {r.id: round_up(r.bytes, graph.alignment) for r in graph.registers if is_scratch(r)}
    groups = [own for task in graph.tasks if len(own := [name for name in task.writes if name in sizes]) > 1]
    joined = {name: sum(map(sizes.__getitem__, own)) * (name == own[0]) for own in groups for name in own}
    registers = tuple(replace(r, bytes=joined[r.id]) if r.id in joined else r for r in graph.registers)
    return replace(graph, registers=registers) if joined else graph


def with_inputs_on_top(plan: Plan) -> Plan:
    """For kept inputs. The runtime takes them for dead, and would put scratch on any that lay below its gap."""
    aliases = map_storages(plan.graph).aliases
    inputs = {aliases[name].storage for name in plan.graph.inputs if name in plan.placements}
    starts = {storage: plan.placements[storage.register.id].offset for storage in inputs}
    top = plan.summary.arena_bytes - sum(storage.size for storage in inputs)
    placements = {}
    for name, spot in plan.placements.items():
        storage, start = aliases[name]
        below = sum(other.size for other, offset in starts.items() if offset + other.size <= spot.offset - start)
        placements[name] = spot._replace(offset=top + below + start if storage in inputs else spot.offset - below)
    return replace(plan, placements=placements)
