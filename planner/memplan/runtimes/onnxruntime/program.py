"""A model as onnxruntime's allocation planner sees it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

Order = Sequence[int]  # of nodes, each by its index in the file that was read


class Node(NamedTuple):
    op: str
    needs: tuple[str, ...]  # its operands, and the outer values that its bodies use
    results: tuple[str, ...]
    aliases: Mapping[str, str]  # the operand that a result always lies on
    inplace: Mapping[str, str]  # the operand that a result lies on, if nothing else needs that
    scratch: int  # what its kernel or its body takes while it runs
    is_constant: bool  # it reads constants alone, so that the optimizer would fold it


@dataclass(frozen=True)
class Program:
    nodes: Mapping[int, Node]  # by index, in the file's order. A Constant is a weight, and some casts go
    outputs: frozenset[str]
    sizes: Mapping[str, int]  # of the block that each result needs
    static_shapes: Mapping[str, Hashable]  # equal where onnxruntime knows, before any run, that two sizes are
    weight_bytes: int = 0
    input_bytes: int = 0
    largest_weight_bytes: int = 0

    @property
    def resident_bytes(self) -> int:
        return self.weight_bytes + self.input_bytes

    @cached_property
    def producers(self) -> dict[int, set[int]]:
        writers = {result: index for index, node in self.nodes.items() for result in node.results}
        return {index: {writers[n] for n in node.needs if n in writers} for index, node in self.nodes.items()}

    @cached_property
    def consumers(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {index: [] for index in self.nodes}
        for index, producers in self.producers.items():
            for producer in producers:
                found[producer].append(index)
        return found


def roughly_optimized(program: Program) -> Program:
    """With constants folded, and each batch normalization merged into its convolution, as the optimizer does first.

    Both change which nodes the default order compares. It serves to judge orders, and gives no figure.
    """
    nodes = {index: node for index, node in program.nodes.items() if not node.is_constant}
    for index, node in list(nodes.items()):
        producers = [producer for producer in program.producers[index] if not program.nodes[producer].is_constant]
        if node.op != "BatchNormalization" or len(node.results) != 1 or len(producers) != 1:
            continue
        conv = program.nodes[producers[0]]
        is_private = program.consumers[producers[0]] == [index] and program.outputs.isdisjoint(conv.results)
        if conv.op == "Conv" and is_private:
            nodes[producers[0]] = conv._replace(results=nodes.pop(index).results)
    return replace(program, nodes=nodes)
