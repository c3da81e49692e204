"""One forward pass that sizes every value. A value in a body gets the most that it takes in any run of that body."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.formats.onnx.declarations import Declarations
from memplan.formats.onnx.inference import infer, same_type_groups, schema_of, unread_weight
from memplan.formats.onnx.values import OnnxValue, Operands, join_values, value_of_weight
from memplan.util.errors import InputError, quoted

MAX_REPEATED_STEPS = 20_000  # nodes visited again, to follow loops whose shapes change

BodyRule = Callable[["OnnxSizer", OnnxNode, Operands], list[OnnxValue]]  # for an operator that runs subgraphs


@dataclass
class Sizes:
    values: dict[str, OnnxValue] = field(default_factory=dict)
    reached: set[OnnxBlock] = field(default_factory=set)  # a branch that these shapes rule out is not

    def record(self, name: str, value: OnnxValue) -> None:
        self.values[name] = join_values([self.values[name], value]) if name in self.values else value


class OnnxSizer:
    def __init__(self, declarations: Declarations, opsets: Mapping[str, int], rules: Mapping[str, BodyRule]) -> None:
        self.declarations = declarations
        self.opsets = opsets
        self.sizes = Sizes()
        self._rules = rules
        self._current: dict[str, OnnxValue] = {}
        self._seen: set[OnnxBlock] = set()
        self._repeated = 0

    @property
    def exhausted(self) -> bool:
        return self._repeated > MAX_REPEATED_STEPS

    def run(self, block: OnnxBlock, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
        if len(inputs) != len(block.inputs):
            raise InputError(
                f"the subgraph {quoted(block.name)} takes {len(block.inputs)} inputs, but is given {len(inputs)}"
            )
        self._repeated += len(block.steps) + 1 if block in self._seen else 0
        if self._repeated > 4 * MAX_REPEATED_STEPS:
            raise InputError("its loops are nested too deeply to be sized")
        self._seen.add(block)
        self.sizes.reached.add(block)
        for name, weight in block.weights.items():
            self._define(name, value_of_weight(weight))
        for name, value in zip(block.inputs, inputs, strict=True):
            self._define(name, value)
        for step in block.steps:
            self._run_step(step)
        return [self._current[name] for name in block.outputs]

    def try_run(self, block: OnnxBlock, inputs: Sequence[OnnxValue]) -> tuple[list[OnnxValue], Sizes]:
        """Run a body and leave no record, unless the sizes returned are passed to `accept`."""
        kept, self.sizes = self.sizes, Sizes()
        outputs = self.run(block, inputs)
        found, self.sizes = self.sizes, kept
        return outputs, found

    def accept(self, found: Sizes) -> None:
        self.sizes.reached |= found.reached
        for name, value in found.values.items():
            self.sizes.record(name, value)

    def _run_step(self, step: OnnxNode) -> None:
        operands = [self._current[name] if name else None for name in step.operands]
        if step.bodies:
            results = self._rules[step.op](self, step, operands)
            if len(results) != len(step.results):
                raise InputError(f"{step.label} has {len(step.results)} outputs, but its body gives {len(results)}")
        else:
            results = infer(step, operands, self.opsets)
        for name, result in zip(step.results, results, strict=True):
            if name and (result.bytes is None or (result.is_tensor and result.extents is None)):
                has_rule = bool(schema_of(step, self.opsets)) and not unread_weight(step, operands)
                result = self.declarations.complete_result(name, result, step, operands, has_rule=has_rule)
            if name:
                self._define(name, result)

    def _with_shape(self, name: str, value: OnnxValue, shape: tuple[int, ...]) -> OnnxValue:
        if not value.is_tensor:
            raise InputError(f"--shape: {quoted(name)} is not a tensor; give its bytes with --size TENSOR=BYTES")
        if not value.admits(shape):
            known = str(["?" if extent is None else extent for extent in value.shape or ()]).replace("'", "")
            limits = "".join(f", at most {list(case)}" for case in value.cases[:1] if value.extents is None)
            limits += f", at least {list(value.least)}" if value.least and value.extents is None else ""
            raise InputError(f"--shape: tensor {quoted(name)} is {known}{limits}, so it cannot be {list(shape)}")
        if value.extents is not None and value.element:
            return value
        shaped = OnnxValue(value.element or self._implied_element(name), shape)
        if shaped.bytes is None:
            return replace(shaped, why="its shape is known, but not the size of an element, so only --size helps")
        if value.bytes is not None and shaped.bytes > value.bytes:
            raise InputError(f"--shape: tensor {quoted(name)} takes {value.bytes} bytes at most, not {shaped.bytes}")
        return shaped

    def _implied_element(self, name: str) -> int:
        """The type of a tensor with which the standard makes this one agree, as an Add does its operands. Else 0."""
        steps = (step for block in self.declarations.main.nested() for step in block.steps)
        groups = defaultdict(list)
        for group in (group for step in steps for group in same_type_groups(step, self.opsets)):
            for member in group:
                groups[member].append(group)
        pending, seen = [name], {name}
        for member in pending:
            declared = self.declarations.by_id.get(member)
            if element := self._current.get(member, OnnxValue()).element or (declared.value.element if declared else 0):
                return element
            pending += sorted(new := set[str]().union(*groups[member]) - seen)
            seen |= new
        return 0

    def _define(self, name: str, value: OnnxValue) -> None:
        if (shape := self.declarations.bindings.shapes.get(name)) is not None:
            value = self._with_shape(name, value, shape)
        if (given := self.declarations.bindings.sizes.get(name)) is not None:
            if value.extents is None or value.bytes is None:
                value = value.limited_to(given)
            elif given < value.bytes:
                raise InputError(f"--size: tensor {quoted(name)} takes {value.bytes} bytes, not {given}")
            else:
                value = replace(value, most_bytes=given)
        if any(extent >= 2**63 for shape in value.largest_shapes for extent in shape):
            raise InputError(f"tensor {quoted(name)} needs more than 2^62 bytes")
        self._current[name] = replace(value, least=None) if value.least else value  # it says nothing of later values
        self.sizes.record(name, value)
