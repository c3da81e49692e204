"""`torch.compile(model, backend="memplan")`: AOTAutograd traces forward and backward, and memplan runs them.

AOTAutograd expects a partition that says once which tensors are saved. Ours depends on the shapes and on the other
graphs of the step, so the partition here saves one token, and the tensors that a plan keeps hang on its storage.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import GraphModule

from memplan.torch.backend.calls import StepRunner
from memplan.torch.backend.program import Program, read_program
from memplan.torch.backend.settings import Settings, check_settings
from memplan.torch.operators import tensors_in
from memplan.util.errors import InputError, quoted


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """The entry point that torch calls, once for each graph between two breaks."""
    if mode is not None:
        raise InputError(f"the memplan backend has no mode {quoted(mode)}; give it options={{'capacity': ...}}")
    reason = getattr(module, "compile_subgraph_reason", None)
    compiler = _Compiler(_runner_for(check_settings(options)), bool(reason and reason.graph_break))
    compiled = aot_autograd(
        partition_fn=compiler.partition,
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        inference_compiler=compiler.inference,
    )(module, inputs)

    def run(*arguments: Any) -> Any:
        outputs = compiled(*arguments)
        compiler.after_forward(outputs, arguments)
        return outputs

    return run


@cache
def _runner_for(settings: Settings) -> StepRunner:
    """Dynamo shares compiled graphs between models with equal options, so those share their steps too."""
    return StepRunner(settings)


def _function_nodes(values: Sequence[Any]) -> set[Any]:
    """Autograd's nodes for the Python functions that made the tensors, or what they are views of."""
    nodes = ((tensor if tensor._base is None else tensor._base).grad_fn for tensor in tensors_in(values))
    return {node for node in nodes if hasattr(node, "set_materialize_grads")}


def _refuse_second_derivatives(tangents: Any) -> None:
    """The kept values have no history, so a second derivative would lack their terms."""
    if torch.is_grad_enabled():
        raise InputError("the memplan backend cannot run a backward pass with create_graph=True")


class _Compiler:
    def __init__(self, runner: StepRunner, ends_in_break: bool) -> None:
        self._runner, self._ends_in_break = runner, ends_in_break
        self._program: Program
        self._is_training = self._has_subclasses = False

    def partition(
        self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **_: Any
    ) -> tuple[GraphModule, GraphModule]:
        self._program = read_program(joint, num_fwd_outputs, ends_in_break=self._ends_in_break)
        return _outlines(self._program, joint)

    def forward(self, outline: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        metadata = TracingContext.get().fw_metadata
        first = len(metadata.tokens)
        mutated = [first + index for index, info in enumerate(metadata.input_info) if info.mutates_data]
        self._is_training = True
        self._has_subclasses = not all(
            type(meta).__name__ == "PlainTensorMeta"
            for meta in (*metadata.subclass_inp_meta, *metadata.subclass_fw_graph_out_meta)
        )
        if self._has_subclasses and mutated:
            raise InputError("the memplan backend cannot run a graph that has tensor subclasses and changes an input")
        self._program.mutated_inputs = tuple(mutated)
        self._program.takes_missing_tangents = not self._has_subclasses and self._program.has_known_outputs
        return _boxed(lambda values: self._runner.forward(self._program, values))

    def after_forward(self, outputs: Sequence[Any], arguments: Sequence[Any]) -> None:
        """With the outputs as AOTAutograd hands them to the caller."""
        if not self._is_training:
            return
        if not self._has_subclasses:
            self._runner.note_returned(self._program, tensors_in(outputs))
        for node in _function_nodes(outputs) - _function_nodes(arguments):
            node.register_prehook(_refuse_second_derivatives)
            if self._program.takes_missing_tangents:  # or autograd fills one with zeros for each unused output
                node.set_materialize_grads(False)

    def backward(self, outline: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        return _boxed(lambda values: self._runner.backward(values))

    def inference(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        program = read_program(module, len(module.graph.output_node().args[0]), ends_in_break=False)
        return _boxed(lambda values: self._runner.infer(program, values))


def _boxed(function: Any) -> Callable[[list[Any]], Any]:
    """It gets its arguments in a list that it may empty, so that the caller holds none of them."""
    function._boxed_call = True
    return function  # type: ignore[no-any-return]


def _outlines(program: Program, joint: GraphModule) -> tuple[GraphModule, GraphModule]:
    """Modules with the inputs and outputs of the forward and the backward pass. They are read, and never run."""
    with detect_fake_mode([node.meta.get("val") for node in program.inputs]) or torch._subclasses.FakeTensorMode():
        token = torch.fx.Graph().placeholder("token")
        token.meta["val"] = torch.empty(0, device="cpu")
    forward = _outline(joint, program.inputs, [*program.outputs, token])
    return forward, _outline(joint, [token, *program.tangents], program.gradients)


def _outline(joint: GraphModule, inputs: Sequence[Any], outputs: Sequence[Any]) -> GraphModule:
    graph = torch.fx.Graph()
    nodes = {node: graph.placeholder(node.name) for node in inputs}
    for node in outputs:
        if isinstance(node, torch.fx.Node) and node not in nodes:
            nodes[node] = graph.call_function(torch.ops.aten.empty.memory_format, ([0],))
    for node, copy in nodes.items():
        copy.meta = dict(node.meta)
    graph.output(tuple(nodes[node] if isinstance(node, torch.fx.Node) else node for node in outputs))
    return GraphModule(joint, graph)
