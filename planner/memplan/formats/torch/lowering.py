"""An exported program's JSON as a graph."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.inlining import InliningBuilder, limited_nesting, malformed
from memplan.formats.torch.aliases import aliases_of, drops_out, pair_operands, running_statistics
from memplan.formats.torch.archive import KNOWN_SCHEMA, TorchProgram, in_current_schema, schema_of
from memplan.formats.torch.dimensions import Dimensions
from memplan.formats.torch.nodes import Scope, TorchNode, read_node, tensors_in
from memplan.formats.torch.tensors import TorchSizer
from memplan.formats.torch.weights import share_storages
from memplan.model.graph import FLOPS_PER_BYTE, TRAFFIC_PRICE, Graph
from memplan.model.source import Bindings
from memplan.util.errors import InputError, located, quoted

_WEIGHTS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
_CALLS = ("wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph", "hints_wrapper")
_CONCATENATIONS = ("cat", "concat", "concatenate")
_INNER_TENSOR = "export.access_subclass_inner_tensor.default"
_POSITION = re.compile(r"@\d+/")  # in the name of a subgraph's register


def lower(program: TorchProgram, bindings: Bindings) -> Graph:
    with malformed("its schema version"):
        schema = schema_of(program.model)
    version = f"schema version {schema} (memplan is checked against version {KNOWN_SCHEMA})"
    with located(None if schema == KNOWN_SCHEMA else version), limited_nesting():
        with malformed("the exported program"):
            model = in_current_schema(program.model, schema)
            lowering = _Lowering(program._replace(model=model), bindings)
        lowering.nodes(model["graph_module"]["graph"], lowering.top)
        with malformed("the program's outputs"):
            outputs = lowering.outputs(model["graph_module"]["signature"]["output_specs"])
    notes = lowering.notes
    if schema > KNOWN_SCHEMA:
        notes.append(f"The archive has {version}, and anything that is new in it was not read.")
    if bounded := lowering.tensors.bounded:
        ranges = ", ".join(map(lowering.tensors.dimensions.describe_range, bounded))
        notes.append(f"Some sizes depend on data, so the plan allows for the largest that they can be, given {ranges}.")
    if lowering.is_training and not any("backward" in (task.op or "") for task in lowering.builder.tasks):
        notes.append(
            "The model was exported in training mode, but the program holds only its forward pass. A training step "
            "needs several times this memory; memplan.torch.capture gives the graph of a whole step."
        )
    return lowering.builder.finish(
        lowering.tensors.dimensions.inputs, outputs, notes=notes, attrs={TRAFFIC_PRICE: FLOPS_PER_BYTE}
    )


def _tensor_sizes(graph: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Every tensor, with those of subgraphs as `subgraph/tensor`."""
    yield from ((prefix + name, list(check.array(meta["sizes"]))) for name, meta in graph["tensor_values"].items())
    for argument in _arguments(graph):
        if subgraph := argument.get("as_graph"):
            yield from _tensor_sizes(subgraph["graph"], f"{subgraph['name']}/")


def _arguments(graph: Any) -> Iterator[Any]:
    return (item["arg"] for node in graph["nodes"] for item in node["inputs"])


class _Lowering:
    def __init__(self, program: TorchProgram, bindings: Bindings) -> None:
        module = program.model["graph_module"]
        self.top = Scope(module["graph"]["tensor_values"], "", {})
        self.builder = InliningBuilder({}, bindings)
        self.is_training = False  # only dropout and batch norms show it
        self.producers: dict[str, str] = {}  # the task behind each tensor and each symbol
        self.owners: dict[str, str] = {}  # the register of each weight, by its name in the module
        specs = [item for spec in module["signature"]["input_specs"] for item in spec.items()]
        inputs = [name for kind, spec in specs if kind == "user_input" for name in tensors_in(spec["arg"])]
        labelled = [(spec["arg"]["name"], spec[_WEIGHTS[kind]]) for kind, spec in specs if kind in _WEIGHTS]
        weights = {check.text(name): check.text(label) for name, label in labelled}
        sizes = dict(_tensor_sizes(module["graph"]))
        sizes = {label: sizes[name] for name, label in weights.items()} | sizes
        sizes |= {name: sizes[key] for name in bindings.shapes if (key := _POSITION.sub("/", name)) in sizes}
        constraints = program.model.get("range_constraints", {})
        dimensions = Dimensions({name: sizes[name] for name in inputs}, sizes, constraints, bindings)
        self.tensors = TorchSizer(self.builder, dimensions)
        for name, label in weights.items():
            self.owners[label] = self._declare_given(name, label=label, external=True)
        used = {name for argument in _arguments(module["graph"]) for name in tensors_in(argument)}
        self.notes = share_storages(self.tensors, weights, program.storages, used)
        for name in inputs:
            self._declare_given(name)

    def _declare_given(self, name: str, **keys: Any) -> str:
        self.tensors.measure(self.top.define(name), self.top.metas[name])
        self.tensors.declare(name, self.top.metas[name], **keys)
        return name

    def nodes(self, graph: Any, scope: Scope) -> None:
        with malformed("its graph"):
            entries = check.array(graph["nodes"])
        for index, entry in enumerate(entries):
            with malformed(f"nodes[{index}]"), self.builder.nested():
                node = read_node(entry, scope)
                (self._higher_order if node.graphs else self._add_operator)(node, scope)

    def outputs(self, specs: Any) -> list[str]:
        """Numbers, strings and None are outputs too, and need no bytes."""
        outputs, mutations = [], []
        for kind, spec in (item for entry in specs for item in entry.items()):
            if kind in _MUTATIONS:
                owner = spec[_MUTATIONS[kind]]
                target = self.top.ids[owner] if kind == "user_input_mutation" else self.owners[owner]
                mutations.append((self.top.ids[spec["arg"]["name"]], target))
            elif kind != "token":
                outputs += self.top.used(spec["arg"] if kind == "user_output" else {"as_tensor": spec["arg"]})
        for source, target in mutations:
            self.builder.add_task("copy_", [source], updates=(target,), kind="elementwise")
        return outputs

    def _add_operator(self, node: TorchNode, scope: Scope) -> None:
        builder, tensors = self.builder, self.tensors
        results = [[scope.define(name) for name in names] for names in node.results]
        metas = {scope.ids[name]: scope.metas[name] for names in node.results for name in names}
        for name, meta in metas.items():
            tensors.measure(name, meta)
        if node.op == _INNER_TENSOR and builder.registers[storage := builder.root(node.operands[0][0])].external:
            for name, meta in metas.items():
                tensors.declare_anywhere_in(name, meta, storage)
            builder.add_task(node.op, node.operands[0], metas, kind="injective", layer=node.layer)
            self.producers |= dict.fromkeys(metas, builder.tasks[-1].id)
            return
        operator, within, updated, doubtful = aliases_of(node, results, tensors.layout_pairs)
        for name, meta in metas.items():
            if name not in within:
                tensors.declare(name, meta)
            elif not tensors.declare_view(name, meta, within[name]):
                doubtful.append(within[name])
        if doubtful := [name for name in doubtful if not builder.registers[builder.root(name)].external]:
            builder.may_alias.add(node.op)
            builder.forbid_sharing(doubtful)
        for result, operand in pair_operands(operator.inplace, node.operands, results):
            if tensors.may_overwrite_operand(operand, result):
                builder.allow_overwrite(result, operand)
        self.is_training |= drops_out(node) or (bool(running_statistics(node)) and "batch" in node.op)
        reads = [name for i, names in enumerate(node.operands) if i not in operator.shape_only for name in names]
        measured = [name for names in node.operands for name in names if name not in reads]
        awaited = [*measured, *(f"{scope.prefix}${symbol}" for symbol in node.symbols_read)]
        builder.add_task(
            node.op,
            reads,
            metas,
            updates=tuple(dict.fromkeys(updated)),
            statistics=tuple(name for name in dict.fromkeys(running_statistics(node)) if name in updated),
            after=tuple(dict.fromkeys(self.producers[name] for name in awaited if name in self.producers)),
            kind=operator.kind,
            effects=operator.effects,
            layer=node.layer,
            attrs={"dropout": True} if node.constants.get("dropout_p") else None,
        )
        if node.is_aten and node.op in _CONCATENATIONS and len(metas) == 1 and not (within or updated):
            tensors.mark_concatenation(node.operands[0], next(iter(metas)))
        made = [*metas, *(f"{scope.prefix}${symbol}" for symbol in node.symbols_made)]
        self.producers |= dict.fromkeys(made, builder.tasks[-1].id)

    def _higher_order(self, node: TorchNode, scope: Scope) -> None:
        op, names = node.op.removeprefix("higher_order."), [name for names in node.results for name in names]
        self.builder.has_regions = True
        if op == "cond":
            self._cond(node, scope, names)
        elif op == "while_loop":
            self._while_loop(node, scope, names)
        elif op in _CALLS:
            results = self._inline(node.graphs[0], [name for names in node.operands for name in names])
            for name, register in zip(names, results, strict=True):
                scope.define(name, register)
        else:
            raise InputError(f"{quoted(node.op)} has a subgraph, and memplan does not know how often that runs")

    def _inline(self, argument: Any, operands: Sequence[str]) -> list[str]:
        graph = argument["graph"]
        scope = Scope(graph["tensor_values"], f"{argument['name']}@{len(self.builder.tasks)}/", {})
        names = [name for item in graph["inputs"] for name in tensors_in(item)]
        for name, register in zip(names, operands, strict=True):
            scope.define(name, register)
        self.nodes(graph, scope)
        return [register for output in graph["outputs"] for register in scope.used(output)]

    def _cond(self, node: TorchNode, scope: Scope, names: list[str]) -> None:
        builder = self.builder
        builder.add_task("cond", node.operands[0], layer=node.layer)
        targets = [scope.define(name) for name in names]
        for index, branch in enumerate(node.graphs):
            for source, target in zip(self._inline(branch, node.operands[3]), targets, strict=True):
                (builder.join_branch if index else builder.copy_to_new)("cond.yield", source, target, layer=node.layer)
        for name, target in zip(names, targets, strict=True):
            self.tensors.measure(target, scope.metas[name])

    def _while_loop(self, node: TorchNode, scope: Scope, names: list[str]) -> None:
        builder, (test, body) = self.builder, node.graphs
        keys: dict[str, Any] = {"layer": node.layer}
        carried = [scope.define(name) for name in names]
        for source, name, target in zip(node.operands[2], names, carried, strict=True):
            builder.copy_to_new("while_loop.enter", source, target, **keys)
            self.tensors.measure(target, scope.metas[name])
        start, operands = len(builder.tasks), [*carried, *node.operands[3]]
        builder.add_task("while_loop", [*self._inline(test, operands), *carried], **keys)
        builder.carry_values("while_loop.yield", start, carried, self._inline(body, operands), **keys)
        builder.close_loop("while_loop.end", start, **keys)
