"""The graph of a model as onnxruntime runs it: a task for each node, under that runtime's rules of sharing."""

from dataclasses import replace

from memplan.formats.onnx.lowering import FOLDED_NOTE, layer_of
from memplan.formats.onnx.node_order import node_index
from memplan.model.graph import SCRATCH, Graph, Register, Task
from memplan.model.validation import validate_graph
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import default_order
from memplan.runtimes.onnxruntime.program import Order, Program
from memplan.runtimes.onnxruntime.reading import program_of, scratch_id


def graph_in_default_order(graph: Graph) -> Graph:
    program = program_of(graph)
    return graph_in_order(graph, program, default_order(program, list(program.nodes)))


def graph_in_order(graph: Graph, program: Program, order: Order) -> Graph:
    """Nodes that read constants alone get tasks too, and a node with bodies gets only one."""
    file = file_of(graph)
    steps = {step.index: step for step in file.main.steps}
    ids = {index: task.id for task in graph.tasks if (index := node_index(task)) is not None and not task.clone_of}
    tensors = file.constants | {register.id: register for register in graph.registers}
    registers: dict[str, Register] = {}
    tasks = []
    for rank, index in enumerate(order):
        node = program.nodes[index]
        writes = {name: _result(tensors[name], program, index) for name in node.results}
        if node.scratch:
            name = scratch_id(node.op, index)
            writes[name] = Register(id=name, bytes=node.scratch, attrs={SCRATCH: True})
        registers |= writes
        tasks.append(
            Task(
                id=ids.get(index, f"{node.op}@{index}"),
                op=node.op,
                reads=tuple(dict.fromkeys(node.needs)),
                writes=tuple(writes),
                order_in_graph=rank,
                effects=steps[index].operator.effects or bool(steps[index].bodies),
                layer=layer_of(steps[index].node),
                kind="opaque",  # onnxruntime runs no fused kernel of ours
                attrs={"node": index},
            )
        )
    read = dict.fromkeys(name for task in tasks for name in task.reads)
    ends = (*file.main.inputs, *read, *file.main.outputs)
    given = {name: replace(tensors[name], external=True) for name in ends if name not in registers}
    results = (name for node in program.nodes.values() for name in node.results)
    never_freed = [name for name in results if name not in read and registers[name].view_of is None]
    return validate_graph(
        replace(
            graph,
            registers=(*given.values(), *registers.values()),
            tasks=tuple(tasks),
            outputs=tuple(dict.fromkeys((*file.main.outputs, *never_freed))),
            notes=tuple(note for note in graph.notes if not note.startswith(FOLDED_NOTE)),
        )
    )


def _result(register: Register, program: Program, index: int) -> Register:
    """An output always gets a block of its own."""
    node, name = program.nodes[index], register.id
    is_own = name in program.outputs or register.type != "dense"
    view_of = None if is_own else node.aliases.get(name)
    may_overwrite = () if is_own or name not in node.inplace else (node.inplace[name],)
    return replace(register, external=False, view_of=view_of, may_overwrite=may_overwrite, copy_of=())
