"""AOTAutograd's graph of a forward and a backward pass, as operations on storages.

A *root* is a node whose value has a storage of its own. Views are no operations: the generated code makes each one
again from the current copy of its root, so the search sees less than half of the nodes.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from memplan.torch.backend import kernels
from memplan.torch.operators import (
    arguments_by_name,
    draws_random_numbers,
    is_aten,
    name_of,
    tensors_in,
    updated_arguments,
)

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_BACKWARD_TAGS = ("is_backward", "must_be_in_backward")


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    name: str
    op: str  # as in the operator table
    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    value: Any  # fake tensors for all that it returns
    results: Mapping[Node, int | None]  # the roots that are used, with their places in a tuple
    is_backward: bool
    effects: bool = False
    generator: torch.device | None = None  # whose default generator it draws from
    updates: tuple[Node, ...] = ()

    @property
    def operands(self) -> list[Node]:
        nodes: list[Node] = []
        map_arg((self.args, self.kwargs), nodes.append)
        return nodes


@dataclass(eq=False, kw_only=True)
class Program:
    module: GraphModule
    inputs: list[Node]
    tangents: list[Node]  # the gradients of the outputs
    outputs: list[Any]
    gradients: list[Any]  # one for each input, or None
    symbols: dict[Any, tuple[int, Callable[[Any], int]]]  # each with the input that gives it, and how
    ends_in_break: bool
    operations: list[Operation] = field(default_factory=list)
    bases: dict[Node, Node] = field(default_factory=dict)  # the root of each root and of each view
    needs: dict[Node, tuple[Node, ...]] = field(default_factory=dict)  # the roots that it takes to make each node
    mutated_inputs: tuple[int, ...] = ()  # AOTAutograd changes them once the forward pass has returned
    takes_missing_tangents: bool = False

    def is_known(self, value: Any) -> bool:
        """Whether a number, or a tensor's layout, follows from the shapes of the inputs and not from data."""
        sizes = [size for tensor in tensors_in(value) for size in (*tensor.shape, *tensor.stride())] or [value]
        return all(s.node.expr.free_symbols <= self.symbols.keys() for s in sizes if isinstance(s, SYMBOLIC))

    def is_size(self, node: Node) -> bool:
        return isinstance(value := node.meta.get("val"), SYMBOLIC) and self.is_known(value)

    def roots_for(self, values: Iterable[Any]) -> list[Node]:
        return list(dict.fromkeys(root for node in values if isinstance(node, Node) for root in self.needs[node]))

    @property
    def has_known_outputs(self) -> bool:
        return all(self.is_known(node.meta.get("val")) for node in self.tangents)

    @cached_property
    def generators(self) -> set[torch.device]:
        return {one.generator for one in self.operations if one.generator}

    @cached_property
    def may_repeat(self) -> bool:
        """Whether its forward pass can run a second time."""
        return not any(one.effects and not one.is_backward and not _is_check(one.op) for one in self.operations)


def read_program(module: GraphModule, forward_outputs: int, *, ends_in_break: bool) -> Program:
    placeholders = module.graph.find_nodes(op="placeholder")
    inputs = [node for node in placeholders if "tangents" not in str(node.target)]
    results = list(module.graph.output_node().args[0])
    program = Program(
        module=module,
        inputs=inputs,
        tangents=[node for node in placeholders if "tangents" in str(node.target)],
        outputs=results[:forward_outputs],
        gradients=results[forward_outputs:],
        symbols=_symbols(inputs),
        ends_in_break=ends_in_break,
    )
    backward = set(program.tangents)
    for node in module.graph.nodes:
        if node.meta.get("partitioner_tag") in _BACKWARD_TAGS or not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
        if node.op != "output" and node not in program.needs:
            _add_node(program, node, node in backward)
    program.operations = operations_for(program, results)
    return program


def operations_for(program: Program, values: Sequence[Any], *, forward_only: bool = False) -> list[Operation]:
    """Those that the values need, and all that draw random numbers or have effects, in the program's order."""
    needed, kept = set(program.roots_for(values)), []
    for one in reversed(program.operations):
        must_run = (one.effects or one.generator) and not (forward_only and one.is_backward)
        if must_run or not needed.isdisjoint(one.results):
            needed.update(program.roots_for(one.operands))
            kept.append(one)
    return kept[::-1]


def _symbols(inputs: Sequence[Node]) -> dict[Any, tuple[int, Callable[[Any], int]]]:
    found: dict[Any, tuple[int, Callable[[Any], int]]] = {}
    for index, node in enumerate(inputs):
        sources: list[tuple[Any, Callable[[Any], int]]] = [(value := node.meta.get("val"), int)]
        if isinstance(value, torch.Tensor):
            sources = [(value.storage_offset(), operator.methodcaller("storage_offset"))]
            for axis in range(value.dim()):
                sources += [(get(value), get) for get in (operator.methodcaller(m, axis) for m in ("size", "stride"))]
        for size, get in sources:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                found.setdefault(size.node.expr, (index, get))
    return found


def _add_node(program: Program, node: Node, is_backward: bool) -> None:
    if node.op == "get_attr" or program.is_size(node):
        program.needs[node] = ()
    elif node.op == "placeholder":
        program.bases[node], program.needs[node] = node, (node,)
    elif (base := _viewed(node)) is not None:
        program.needs[node] = tuple(program.roots_for(node.all_input_nodes))
        if base in program.bases:
            program.bases[node] = program.bases[base]
    else:
        for operation in _dropout(program, node, is_backward) or [_operation(node, is_backward)]:
            program.operations.append(operation)
            for root in operation.results:
                program.bases[root], program.needs[root] = root, (root,)


def _viewed(node: Node) -> Node | None:
    """The operand that all of the node's value lies in. An item of an operation's tuple never comes here."""
    first = node.args[0] if node.args and isinstance(node.args[0], Node) else None
    if node.target is operator.getitem:
        return first
    if is_aten(node.target) and (node.target.is_view or name_of(node.target) in kernels.UNDECLARED_VIEWS):
        return first
    return None


def _results(node: Node) -> dict[Node, int | None]:
    is_tuple = isinstance(node.meta.get("val"), list | tuple)
    if is_tuple and all(user.target is operator.getitem for user in node.users):
        return {user: user.args[1] for user in node.users}
    return {node: None}


def _operation(node: Node, is_backward: bool) -> Operation:
    target, value, op = node.target, node.meta.get("val"), name_of(node.target)
    is_scalar = isinstance(value, (*SYMBOLIC, int, float)) and not isinstance(target, torch._ops.OperatorBase)
    effects, generator, updates = not (is_aten(target) or is_scalar) or value is None, None, []
    if isinstance(target, torch._ops.OpOverload):
        arguments = arguments_by_name(target, node.args, node.kwargs)
        updates = updated_arguments(target, arguments)
        if draws_random_numbers(target, arguments):
            generator = next(tensors_in(value)).device
            effects |= arguments.get("generator") is not None or generator.type not in ("cpu", "cuda")
    return Operation(
        name=node.name,
        op=op,
        target=target,
        args=node.args,
        kwargs=node.kwargs,
        value=value,
        results=_results(node),
        is_backward=is_backward,
        effects=effects or bool(updates),
        generator=None if effects else generator,
        updates=tuple(updates),
    )


def _dropout(program: Program, node: Node, is_backward: bool) -> list[Operation]:
    """On a CPU, drawing the mask is the slow part. As two operations, a plan can keep it and repeat the product."""
    op, value = name_of(node.target), node.meta.get("val")
    if op not in ("native_dropout", "native_dropout_backward") or next(tensors_in(value)).device.type != "cpu":
        return []
    keys: dict[str, Any] = {"op": "dropout.apply", "target": kernels.apply_mask, "is_backward": is_backward}
    if op == "native_dropout_backward":
        is_alike = kernels.have_same_layout(value, node.args[1].meta["val"])
        return [Operation(name=node.name, args=node.args, value=value, results={node: None}, **keys)] * is_alike
    operand, rate, is_training = node.args
    items = {index: root for root, index in _results(node).items()}
    is_ordinary = is_training is not False and isinstance(rate, float) and 0 < rate < 1 and len(node.users) == 2
    if not (is_ordinary and items.keys() == {0, 1} and program.is_known(value) and kernels.have_same_layout(*value)):
        return []
    (result, mask), scale = value, 1 / (1 - rate)
    draw = Operation(
        name=f"{node.name}.mask",
        op="bernoulli_",
        target=kernels.draw_mask,
        args=(list(mask.shape), list(mask.stride()), 1 - rate),
        value=mask,
        results={items[1]: None},
        is_backward=is_backward,
        generator=mask.device,
    )
    apply = Operation(name=node.name, args=(operand, items[1], scale), value=result, results={items[0]: None}, **keys)
    return [draw, apply]


def _is_check(op: str) -> bool:
    return op.startswith(("_assert", "sym_constrain", "_linalg_check"))
