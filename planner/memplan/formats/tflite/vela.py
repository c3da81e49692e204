"""Models compiled by Arm Vela. The NPU's commands hold addresses, so no tensor of such a model may move."""

from collections.abc import Mapping
from dataclasses import replace

from memplan.formats.tflite.model import Key, Model
from memplan.model.faults import Fault
from memplan.model.graph import Graph, Register
from memplan.model.validation import validate_graph
from memplan.model.wording import VELA_NOTE

NPU = "ethos-u"
ARENA = "vela_arena"
_SCRATCH_OPERANDS = slice(2, 4)  # after the commands and the weights


def is_compiled(model: Model) -> bool:
    return any(operation.op == NPU for operation in model.walk())


def scratch_ids(model: Model) -> set[str]:
    """The tensors through which the NPU sees the arena, with the other tensors inside them."""
    operations = (operation for operation in model.walk() if operation.op == NPU)
    return {key.id for operation in operations for key in operation.operands[_SCRATCH_OPERANDS] if key is not None}


def is_deliberate(fault: Fault, graph: Graph) -> bool:
    """Vela knows when the NPU has finished with an operand, and may put a result of the same operator there."""
    if fault.kind != "clobber" or len(fault.tasks) != 2 or fault.tasks[0] != fault.tasks[1]:
        return False
    is_npu = any(task.id == fault.tasks[0] and task.op == NPU for task in graph.tasks)
    return is_npu and fault.registers[0] not in graph.outputs


def as_one_block(graph: Graph, offsets: Mapping[Key, int], head: int) -> Graph:
    """Every placed tensor becomes a view of one register."""
    at = {key.id: offset for key, offset in offsets.items()}
    registers = [Register(id=ARENA, name="Vela's arena", bytes=head)]
    for register in graph.registers:
        if not register.external:
            start = at.get(register.id, 0)
            register = replace(
                register, view_of=ARENA, view_offset=start, may_overwrite=(), copy_of=(), persistable=False
            )
        registers.append(register)
    return validate_graph(replace(graph, registers=tuple(registers), inputs=(ARENA,), notes=(*graph.notes, VELA_NOTE)))
