"""Puts a plan's offsets, buffer sizes and order into its program, and checks the result as it will be read."""

from collections.abc import Mapping
from pathlib import Path

from memplan.formats import original_of
from memplan.formats.executorch.buffers import lost_sharing
from memplan.formats.executorch.editing import Editor
from memplan.formats.executorch.lowering import INSTRUCTION
from memplan.formats.executorch.reading import ProgramFile, program_file
from memplan.formats.executorch.stored import THE_FILE
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.util.errors import InputError, OutputError, quoted
from memplan.util.large_files import Spliced


def write_back(plan: Plan, _: Path) -> Spliced:
    origin = original_of(plan)
    try:
        file = program_file(origin)
        if file.misleading_faults:
            raise OutputError(
                "nothing was written, because the input's own plan is unsafe, "
                "and memplan needs that plan to tell which "
                f"tensors are views or state. Export the program again. The first fault: {file.misleading_faults[0]}"
            )
        editor = Editor(origin.content, file.program)
        _apply(plan, file, editor)
        written = editor.finish()
        faults = ProgramFile(written).faults
    except InputError as error:
        raise OutputError(str(error)) from None
    if faults:
        raise OutputError(f"memplan checked the new program and found it unsafe, so it was not written: {faults[0]}")
    return written


def runs_the_instructions(graph: Graph, file: ProgramFile) -> bool:
    """Whether its tasks are the file's instructions, each once."""
    is_rewritten = any(task.clone_of or task.members for task in graph.tasks)
    return not is_rewritten and _instructions(graph).keys() == _instructions(file.lowered.graph).keys()


def _instructions(graph: Graph) -> dict[str, int]:
    """By task, in the graph's order."""
    return {task.id: task.attrs[INSTRUCTION] for task in graph.tasks if task.attrs and INSTRUCTION in task.attrs}


def offsets_of(plan: Plan) -> dict[str, int]:
    """Of every register that is not external. A view starts where its base does."""
    bases = {register.id: register.view_of for register in plan.graph.registers}
    offsets = {}
    for name in bases:
        root = name
        while base := bases[root]:
            root = base
        if root in plan.placements:
            offsets[name] = plan.placements[root].offset
    return offsets


def buffer_sizes(plan: Plan, file: ProgramFile) -> Mapping[str, int]:
    if plan.runtime.placed_by == THE_FILE:
        return plan.needed_bytes
    arenas = {name: memory.bytes for name, memory in plan.memories.items()}
    return {name: buffer.size_for(arenas.get(name, 0)) for name, buffer in file.lowered.buffers.items()}


def _apply(plan: Plan, file: ProgramFile, editor: Editor) -> None:
    (graph, buffers, homes), offsets = file.lowered, offsets_of(plan)
    placed = (name for of_method in homes.values() for name in of_method.values())
    if not runs_the_instructions(plan.graph, file) or not offsets.keys() >= set(placed):
        raise OutputError(
            "the plan has other operators or tensors than the program, so it cannot be written into it; "
            "write it as .json"
        )
    for name, memory in lost_sharing(buffers, offsets):
        raise OutputError(
            f"the plan cannot be written: it moves the state {quoted(name)}, "
            f"which could then no longer share a buffer with {quoted(memory)}"
        )
    sizes = buffer_sizes(plan, file)
    for name, buffer in buffers.items():
        method, home = file.program.methods[buffer.method], homes[buffer.method]
        editor.resize_buffer(method, buffer.memory_id, sizes[name])
        for index, tensor in method.tensors().items():
            if (place := tensor.place) and tensor.allocation and place.memory_id == buffer.memory_id:
                if_unused = place.offset if place.end <= sizes[name] else 0
                offset = offsets[home[index]] if index in home else if_unused
                if offset != place.offset:
                    editor.move_tensor(tensor.allocation, place._replace(offset=offset))
    chains = {task.id: task.chain_id for task in graph.tasks}
    instructions = _instructions(plan.graph)
    for chain, number in enumerate(homes):
        order = [index for name, index in instructions.items() if chains[name] == chain]
        editor.reorder(file.program.methods[number], order)
