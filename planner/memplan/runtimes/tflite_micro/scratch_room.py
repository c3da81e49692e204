"""Whether our offsets leave room for the scratch that kernels ask for, whose size the file does not show.

The runtime fits scratch around our offsets, so a smaller plan can end in a larger head. It cannot if one of two
things holds:

- No operator can ask for scratch. The simulation of the runtime's planner is then exact.
- Our head is at most the original's peak live bytes, and at each operator that may ask, no live tensor ends above
  the bytes that are live there in the original. Its scratch then ends no higher than those bytes plus scratch,
  which the runtime's own plan needs too.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from memplan.formats.tflite.decoding import COMPRESSED, DECODE
from memplan.formats.tflite.head import HeadLayout, HeadTensors, head_of
from memplan.formats.tflite.kernels import without_scratch
from memplan.formats.tflite.model import Model, Operation
from memplan.model.graph import Graph, Register
from memplan.model.plans import Plan


class ScratchRoom:
    def __init__(self, model: Model) -> None:
        self.original = head = head_of(model, {})
        asking = (operation for operation in head.steps if _may_ask_for_scratch(model, operation))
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


def _may_ask_for_scratch(model: Model, operation: Operation) -> bool:
    """Packed or compressed weights are unpacked into scratch, whatever the operator."""
    tensors = [model.tensors[key] for key in operation.reads]
    packed = any(tensor.type == "int4" or tensor.bytes is None for tensor in tensors)
    compressed = COMPRESSED in model.metadata and any(tensor.constant_bytes for tensor in tensors)
    return packed or compressed or operation.op not in without_scratch() | {DECODE}
