"""A scheduled call as two straight-line Python functions, which free each value after its last use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from torch.fx import Node

from memplan.model.graph import Graph, Task
from memplan.model.provenance import CLONE_MARK
from memplan.runtimes.pytorch import GENERATOR_STATE
from memplan.torch.backend import kernels
from memplan.torch.backend.program import SYMBOLIC, Operation, Program, operations_for
from memplan.torch.backend.step_graph import BACKWARD_END, FORWARD_END, StepGraph, call_of, id_in, zeros_for

Copies = Mapping[str, str]  # the register that stands for each root, by the root's name


class Function(NamedTuple):
    run: Callable[..., Any]  # from the inputs, a list that it empties, and the values of `sizes`
    sizes: tuple[Any, ...]  # symbolic
    inputs_read: frozenset[int]


class CallCode(NamedTuple):
    forward: Function  # returns the outputs, and the values that the backward pass needs
    backward: Function  # takes those values, and then the tangents
    preserving_backward: Callable[[], Function]  # leaves those values as they are, for a graph that is retained


def lean_forward(program: Program) -> Function:
    """In the program's order, and keeping nothing."""
    writer = _Writer(program, ())
    for operation in operations_for(program, program.outputs, forward_only=True):
        copies = {root.name: root.name for root in (*program.roots_for(operation.operands), *operation.results)}
        writer.call(operation, copies, copies)
    return writer.finish(program.outputs, {root.name: root.name for root in program.bases.values()}, ())


def code_for(program: Program, call: int, built: StepGraph, scheduled: Graph) -> CallCode:
    tasks = [task for task in scheduled.tasks if call_of(task.id) == call]
    turn = 1 + next(index for index, task in enumerate(tasks) if task.id == id_in(call, FORWARD_END))
    forward, backward = tasks[:turn], tasks[turn:]
    made = {name for task in forward if _original(task.id) in built.operations for name in task.writes}
    needed = (name for task in backward for name in task.reads if name in made and not _is_own_state(task, name))
    kept = list(dict.fromkeys(needed))
    lowering = _Lowering(program, call, built, tasks, scheduled)
    return CallCode(
        lowering.function(forward, (), kept),
        lowering.function(backward, kept, ()),
        cache(lambda: lowering.function(backward, kept, (), preserved=kept)),
    )


def _original(name: str) -> str:
    return name.partition(CLONE_MARK)[0]


def _is_own_state(task: Task, name: str) -> bool:
    """The first run of a draw finds the generator as it should be, and needs no saved state."""
    return task.clone_of is None and name == f"{task.id}.state"


def _copies(names: Iterable[str]) -> dict[str, str]:
    return {_original(name).partition(":")[2]: name for name in names}


class _Lowering:
    def __init__(self, program: Program, call: int, built: StepGraph, tasks: Sequence[Task], graph: Graph) -> None:
        self._program, self._call, self._built = program, call, built
        self._last_reader = {name: task.id for task in tasks for name in task.reads}
        self._last_reader |= dict.fromkeys(graph.outputs, "")

    def function(
        self, tasks: Sequence[Task], given: Sequence[str], kept: Sequence[str], preserved: Sequence[str] = ()
    ) -> Function:
        *body, end = tasks
        is_backward = end.id == id_in(self._call, BACKWARD_END)
        tangents = self._program.tangents if is_backward else []
        writer = _Writer(self._program, [*given, *(node.name for node in tangents)])
        for node in tangents:
            if id_in(self._call, (zeros := zeros_for(node)).name) not in self._built.operations:
                writer.call(zeros, {node.name: node.name}, {node.name: id_in(self._call, node.name)})
        for task in body:
            if operation := self._built.operations.get(_original(task.id)):
                self._add_task(writer, task, operation, preserved)
        return writer.finish(
            self._program.gradients if is_backward else self._program.outputs, _copies(end.reads), kept
        )

    def _add_task(self, writer: "_Writer", task: Task, operation: Operation, preserved: Sequence[str]) -> None:
        if task.op == GENERATOR_STATE:
            if self._last_reader[task.writes[0]] != id_in(self._call, operation.name):
                writer.save_state(operation, task.writes[0])
            return
        reads, writes = _copies(task.reads), _copies(task.writes)
        if operation.target is kernels.tangent_or_zeros:
            reads = {operation.args[0].name: operation.args[0].name}
        dying = (name for name in task.reads if self._last_reader[name] == task.id and name not in preserved)
        forms = (self._built.in_place.get((_original(task.id), _original(name))) for name in dying)
        state = reads[f"{operation.name}.state"] if task.clone_of and operation.generator else None
        writer.call(operation, reads, writes, next(filter(None, forms), None), state)


class _Statement(NamedTuple):
    text: str
    variables: list[str]  # that it reads or assigns


class _Writer:
    """Every name in the text is one that it has made up, and every constant is passed in by such a name."""

    def __init__(self, program: Program, given: Sequence[str]) -> None:
        self._program = program
        self._inputs = {node: index for index, node in enumerate(program.inputs)}
        self._inputs_read: set[int] = set()
        self._constants: dict[str, Any] = {}
        self._sizes: dict[Any, tuple[int, Any]] = {}  # by formula and type
        self._variables: dict[Any, str] = {}
        self._used: list[str] = []
        self._statements: list[_Statement] = []
        self._add(f"[{', '.join(map(self._variable, given))}] = given; given.clear()")

    def call(
        self,
        operation: Operation,
        reads: Copies,
        writes: Copies,
        in_place: tuple[Node, kernels.InPlace] | None = None,
        state: str | None = None,
    ) -> None:
        target, kwargs = operation.target, dict(operation.kwargs)
        if in_place:
            operand, (target, keyword) = in_place
            kwargs |= {keyword: operand} if keyword else {}
        text = self._call_text(target, operation.args, kwargs, reads)
        names = {self._variable(writes[root.name]): place for root, place in operation.results.items()}
        if list(names.values()) == [None]:
            text = f"{next(iter(names))} = {text}"
        else:
            text = "; ".join([f"t = {text}", *(f"{name} = t[{place:d}]" for name, place in names.items()), "del t"])
        if state:
            arguments = f"{self._constant(operation.generator)}, {self._variable(state)}"
            text = f"with {self._constant(kernels.generator_set_to)}({arguments}): {text}"
        self._add(text)

    def save_state(self, operation: Operation, register: str) -> None:
        text = self._call_text(kernels.generator_state, [operation.generator], {}, {})
        self._add(f"{self._variable(register)} = {text}")

    def finish(self, values: Sequence[Any], copies: Copies, kept: Sequence[str]) -> Function:
        self._add(f"return {self._text(list(values), copies)}, [{', '.join(map(self._variable, kept))}]")
        lines, seen = list[str](), set[str]()
        for statement in reversed(self._statements):
            if (dead := sorted(set(statement.variables) - seen)) and lines:
                lines.append(f"del {', '.join(dead)}")
            lines.append(statement.text)
            seen.update(dead)
        source = "\n    ".join(["def run(inputs, given, sizes):", *reversed(lines)])
        exec(compile(source, "<memplan schedule>", "exec"), self._constants)
        sizes = tuple(size for _, size in self._sizes.values())
        return Function(self._constants["run"], sizes, frozenset(self._inputs_read))

    def _add(self, text: str) -> None:
        self._statements.append(_Statement(text, self._used))
        self._used = []

    def _variable(self, key: Any) -> str:
        self._used.append(self._variables.setdefault(key, f"v{len(self._variables)}"))
        return self._used[-1]

    def _constant(self, value: Any) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _call_text(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], copies: Copies) -> str:
        texts = [self._text(value, copies) for value in args]
        if kwargs:
            pairs = (f"{self._constant(key)}: {self._text(value, copies)}" for key, value in kwargs.items())
            texts.append(f"**{{{', '.join(pairs)}}}")
        return f"{self._constant(getattr(target, '_op', target))}({', '.join(texts)})"

    def _text(self, value: Any, copies: Copies) -> str:
        if isinstance(value, Node):
            return self._node_text(value, copies)
        if isinstance(value, SYMBOLIC):
            index, _ = self._sizes.setdefault((value.node.expr, type(value)), (len(self._sizes), value))
            return f"sizes[{index}]"
        if isinstance(value, list | tuple):
            items = "".join(f"{self._text(item, copies)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self._constant(k)}: {self._text(v, copies)}' for k, v in value.items())}}}"
        return self._constant(value)

    def _node_text(self, node: Node, copies: Copies) -> str:
        if node in self._inputs:
            self._inputs_read.add(self._inputs[node])
            return f"inputs[{self._inputs[node]}]"
        if node.op == "get_attr":
            return self._constant(reduce(getattr, node.target.split("."), self._program.module))
        if self._program.needs[node] == (node,):
            return self._variable(copies[node.name])
        if self._program.is_size(node):
            return self._text(node.meta["val"], copies)
        key = (node, *(copies[root.name] for root in self._program.needs[node] if root not in self._inputs))
        if key not in self._variables:
            outer, self._used = self._used, []
            text = self._call_text(node.target, node.args, node.kwargs, copies)
            self._add(f"{self._variable(key)} = {text}")
            self._used = outer
        return self._variable(key)
