"""What onnxruntime's allocation planner does with an order, and the bytes that then are taken at each node."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from memplan.runtimes.onnxruntime.program import Node, Order, Program


def peak_bytes(program: Program, order: Order, *, reuses: bool = True) -> int:
    """Without weights and inputs. `reuses` is the session's enable_mem_reuse."""
    blocks = assign_blocks(program, order, reuses=reuses)
    nodes = [program.nodes[index] for index in order]
    # Only a reader frees a block, so one that nothing reads stays to the end.
    last_steps = {blocks[name]: step for step, node in enumerate(nodes) for name in node.needs if name in blocks}
    freed: Counter[int] = Counter()
    for block, step in last_steps.items():
        freed[step] += 0 if block in program.outputs else program.sizes.get(block, 0)
    live = peak = 0
    for step, node in enumerate(nodes):
        live += sum(program.sizes[name] for name in node.results if blocks[name] == name)
        peak = max(peak, live + node.scratch)
        live -= freed[step]
    return peak


def assign_blocks(program: Program, order: Order, *, reuses: bool) -> dict[str, str]:
    """For each result, the value that was the first to lie in its block."""
    planner = _Planner(program, reuses)
    for index in order:
        planner.add(program.nodes[index])
    return planner.blocks


class _Planner:
    def __init__(self, program: Program, reuses: bool) -> None:
        self.program, self.reuses = program, reuses
        self.blocks: dict[str, str] = {}
        self.uses = Counter(name for node in program.nodes.values() for name in (*node.needs, *node.results))
        self.read = {name for node in program.nodes.values() for name in node.needs}
        self.spare: defaultdict[Hashable, list[str]] = defaultdict(list)  # by static shape; the latest comes last

    def add(self, node: Node) -> None:
        for name in node.results:
            block = self.blocks[name] = self._block_for(name, node)
            self.uses[block] += self.uses[name] if block != name else 0
        for name in (*node.needs, *node.results):
            block = self.blocks.get(name, name)
            self.uses[block] -= 1
            if self._is_temporary(block) and not self.uses[block] and block in self.program.static_shapes:
                self.spare[self.program.static_shapes[block]].append(block)

    def _block_for(self, name: str, node: Node) -> str:
        if name in self.program.outputs:
            return name
        if operand := node.aliases.get(name):
            return self.blocks.get(operand, operand)
        block = self.blocks.get(node.inplace.get(name, ""), "")
        if self._is_temporary(block) and self.uses[block] == 1:
            return block
        shape = self.program.static_shapes.get(name)
        # The block stays allocated from its last use until this result takes it, which can raise the peak.
        if self.reuses and name in self.read and self.spare.get(shape):
            return self.spare[shape].pop()
        return name

    def _is_temporary(self, block: str) -> bool:
        return block in self.blocks and block not in self.program.outputs
