"""The graph of a method that is being exported, from its FX nodes and their tensor specs."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from executorch.exir import memory
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.tensor import TensorSpec
from torch.fx import Node

from memplan.formats.builder import GraphBuilder
from memplan.formats.executorch import kernels, xnnpack
from memplan.formats.executorch.kernels import Argument, Operand, Unknown
from memplan.model.dtypes import BITS
from memplan.model.graph import Graph, Register
from memplan.model.source import Bindings


def memory_id_of(spec: Any) -> int:
    return 1 if spec.mem_id is None else int(spec.mem_id)


def graph_of_export(
    module: Any, signature: Any, planned: Iterable[Any], alignment: int
) -> tuple[Graph, dict[Any, str]]:
    """The graph, and the register of each spec. A memory's name is its memory id."""
    lowering = _Lowering(module, planned)
    lasting = {*signature.inputs_to_buffers, *signature.inputs_to_parameters} if signature else set()
    inputs: list[str] = []
    for position, node in enumerate(module.graph.nodes):
        if node.op == "placeholder":
            names = [lowering.declare(spec, persistable=node.target in lasting) for spec in _specs(node)]
            inputs += [] if node.target in lasting else names
        elif node.op == "call_function":
            lowering.lower(node, position)
    outputs = lowering.registers_of(module.graph.output_node().all_input_nodes)
    return lowering.builder.finish(inputs, outputs, alignment=alignment), lowering.names


def _specs(node: Any) -> list[Any]:
    """Those that own the node's bytes."""
    if node.target is memory.view:
        return _specs(node.args[0])
    found = node.meta.get("spec")
    specs = (spec for spec in (found if isinstance(found, list | tuple) else [found]) if isinstance(spec, TensorSpec))
    return [getattr(spec, "_base", spec) for spec in specs]  # an in-place kernel returns the view that it was given


class _Lowering:
    def __init__(self, module: Any, planned: Iterable[Any]) -> None:
        self.module, self.planned = module, set(planned)
        self.builder = GraphBuilder(kernels.kernel_table(), Bindings())
        self.names: dict[Any, str] = {}  # by spec
        self.views: dict[Any, str] = {}  # by node
        self.ending: dict[int, list[Any]] = {}  # by position: the specs that ExecuTorch keeps alive until there
        for spec in planned:
            self.ending.setdefault(spec.lifetime[1], []).append(spec)

    def declare(self, spec: Any, *, persistable: bool = False) -> str:
        if spec not in self.names:
            name = self.names[spec] = f"spec{len(self.names)}"
            self.builder.registers[name] = (
                Register(id=name, memory=str(memory_id_of(spec)), persistable=persistable, **_layout(spec))
                if spec in self.planned
                else Register(id=name, external=True, **_layout(spec))
            )
        return self.names[spec]

    def registers_of(self, nodes: Iterable[Any]) -> list[str]:
        return [name for node in nodes for name in self._registers_of(node)]

    def _registers_of(self, node: Any) -> list[str]:
        return [self.views[node]] if node in self.views else list(map(self.declare, _specs(node)))

    def lower(self, node: Any, position: int) -> None:
        if node.target is memory.view:
            self._declare_view(node)
            return
        touched = dict.fromkeys(spec for one in (node, *node.all_input_nodes) for spec in _specs(one))
        new = [spec for spec in touched if spec not in self.names]
        # A tensor is born with the kernel that fills it, which is later than its `alloc`.
        if (node.target is memory.alloc and node.users) or (node.target is operator.getitem and not new):
            return
        made = list(map(self.declare, new))
        op, kept = _op_of(node), [self.names[spec] for spec in self.ending.get(position, ()) if spec in self.names]
        reads = [name for name in self.registers_of(node.all_input_nodes) if name not in made]
        roots = {self.builder.registers[name].view_of or name for name in reads}
        reads += [name for name in kept if name not in made and name not in roots]
        writes = [name for name in made if not self.builder.registers[name].external]
        changed = reads if self._is_opaque(node, op) else self.registers_of(_mutated(node))
        updates = tuple(dict.fromkeys(name for name in changed if name not in made))
        self.builder.add_task(op, reads, writes, id=node.name, updates=updates)
        results = [self._operand(spec, self.names[spec]) for spec in _specs(node)]
        if op in kernels.kernel_table() and all(result.register in writes for result in results):
            kernels.claim_aliases(self.builder, op, [self._argument(value) for _, value in _arguments(node)], results)

    def _declare_view(self, node: Any) -> None:
        layout, base = _layout(node.meta["spec"]), self.builder.registers[self.declare(_specs(node)[0])]
        if layout["bytes"] <= base.bytes:
            self.views[node] = name = f"view{len(self.views)}"
            self.builder.registers[name] = Register(id=name, view_of=base.id, memory=base.memory, **layout)

    def _is_opaque(self, node: Any, op: str) -> bool:
        if node.target is executorch_call_delegate:
            return bool(getattr(self.module, node.args[0].target).backend_id != xnnpack.BACKEND)
        return op not in kernels.kernel_table() and not op.startswith("executorch_prim::")

    def _argument(self, value: Any) -> Argument:
        if isinstance(value, list | tuple):
            return list(map(self._argument, value))
        if isinstance(value, Node) and isinstance(spec := value.meta.get("spec"), TensorSpec):
            return self._operand(spec, self.views.get(value) or self.names.get(spec))
        return value if value is None or type(value) is int else Unknown()

    def _operand(self, spec: Any, register: str | None) -> Operand:
        layout = _layout(spec)
        storage = frozenset([self.names[base]] if (base := getattr(spec, "_base", spec)) in self.names else ())
        is_sized = layout["shape"] is not None and layout["dtype"] is not None
        shape = layout["shape"] if is_sized else (-2, -2)  # like no other tensor, and of more than one element
        register = register if is_sized else None
        return Operand(register, storage, shape, str(spec.dtype), tuple(spec.dim_order), spec.is_static_shape_tensor)


def _layout(spec: Any) -> dict[str, Any]:
    dtype = str(spec.dtype).removeprefix("torch.")
    if not all(type(extent) is int for extent in spec.shape):
        return {"bytes": 0 if spec.is_dynamic_unbound_tensor else int(spec.nbytes()), "shape": None, "dtype": None}
    return {"bytes": int(spec.nbytes()), "shape": tuple(spec.shape), "dtype": dtype if dtype in BITS else None}


def _op_of(node: Any) -> str:
    if (schema := getattr(node.target, "_schema", None)) is None:
        return str(getattr(node.target, "__name__", node.target))
    return ".".join(filter(None, [schema.name.removeprefix("aten::"), schema.overload_name]))


def _arguments(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each that is not for a result, as the schema declares it and as it is given."""
    schema = getattr(node.target, "_schema", None)
    for position, declared in enumerate(schema.arguments if schema else ()):
        is_positional = position < len(node.args) and not declared.kwarg_only
        if not declared.is_out:
            given = node.args[position] if is_positional else declared.default_value
            yield declared, node.kwargs.get(declared.name, given)


def _mutated(node: Any) -> list[Any]:
    written = (value for declared, value in _arguments(node) if declared.alias_info and declared.alias_info.is_write)
    return [value for value in written if isinstance(value, Node)]
