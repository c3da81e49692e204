"""ProgramDesc, the protobuf format of .pdmodel files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from memplan.formats.operators import table_rows
from memplan.formats.paddle.program import (
    Op,
    PaddleBlock,
    PaddleProgram,
    PaddleValue,
    Slot,
    all_ops,
    flatten_values,
    layer_path,
)
from memplan.formats.proto.binary import BinaryDocument
from memplan.formats.proto.schema import BOOL, DOUBLE, FLOAT, INT, STRING, Field, Node, Schema
from memplan.util.errors import InputError, located, quoted

_SCHEMA: Schema = {
    "ProgramDesc": {"blocks": Field(1, "Block", True)},
    "Block": {"vars": Field(3, "Var", True), "ops": Field(4, "Op", True)},
    "Var": {
        "name": Field(1, STRING),
        "type": Field(2, "VarType"),
        "persistable": Field(3, BOOL),
        "is_parameter": Field(5, BOOL),
        "stop_gradient": Field(6, BOOL),
    },
    "VarType": {"type": Field(1, INT), "dense_tensor": Field(3, "Dense")},
    "Dense": {"tensor": Field(1, "Tensor")},
    "Tensor": {"data_type": Field(1, INT), "dims": Field(2, INT, True)},
    "Op": {
        "inputs": Field(1, "Slot", True),
        "outputs": Field(2, "Slot", True),
        "type": Field(3, STRING),
        "attrs": Field(4, "Attr", True),
    },
    "Slot": {"parameter": Field(1, STRING), "arguments": Field(2, STRING, True)},
    "Attr": {
        "name": Field(1, STRING),
        "type": Field(2, INT),
        "i": Field(3, INT),
        "s": Field(5, STRING),
        "ints": Field(6, INT, True),
        "b": Field(10, BOOL),
        "block_idx": Field(12, INT),
        "l": Field(13, INT),
        "longs": Field(15, INT, True),
        "f": Field(4, FLOAT),
        "floats": Field(7, FLOAT, True),
        "strings": Field(8, STRING, True),
        "bools": Field(11, BOOL, True),
        "blocks_idx": Field(14, INT, True),
        "float64s": Field(16, DOUBLE, True),
        "float64": Field(19, DOUBLE),
        "scalar": Field(20, "Scalar"),
        "scalars": Field(21, "Scalar", True),
        "var_name": Field(17, STRING),
        "vars_name": Field(18, STRING, True),
    },
    "Scalar": {"b": Field(2, BOOL), "i": Field(3, INT), "r": Field(4, DOUBLE), "c": Field(5, "Complex")},
    "Complex": {"r": Field(1, DOUBLE), "i": Field(2, DOUBLE)},
}
_DTYPES = {0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 19: "uint64"}
_DTYPES |= {20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128", 32: "float8_e4m3fn"}
_DTYPES |= {33: "float8_e5m2", 36: "uint16", 37: "uint32", 38: "uint64"}
_DENSE, _SELECTED_ROWS = 7, 8
_HOLDERS = (9, 10, 11)  # the feed list, the fetch list and step scopes have no data of their own
# The field that holds an attribute, by the attribute's type.
_SINGLE_ATTRS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l", 15: "float64"}
_LIST_ATTRS = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 10: "blocks_idx", 11: "longs", 12: "float64s"}
_VAR, _VARS, _SCALAR, _SCALARS = 13, 14, 16, 17
_ROLE_BITS = ((4 | 8, "communication"), (2 | 16, "optimizer"), (1, "backward"))
_NO_VARIABLE = "@EMPTY@"

Scope = dict[str, PaddleValue | None]


class _Signature(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]


@cache
def _signatures() -> dict[str, _Signature]:
    rows = table_rows(__package__, "legacy.csv")
    return {
        row["op"]: _Signature(row["pir"] or row["op"], row["inputs"].split(), row["outputs"].split()) for row in rows
    }


def read_program(data: bytes) -> PaddleProgram:
    blocks = BinaryDocument(data, _SCHEMA, "ProgramDesc").root.children("blocks")
    main = _Reader(blocks).block(0, {})
    written: set[str] = set()
    given: dict[str, PaddleValue] = {}
    for op in all_ops(main):
        for value in flatten_values(op.operands):
            if value.id not in written:
                given.setdefault(value.id, value)
        given |= {value.id: value for value in flatten_values(op.results) if value.persistable}
        written.update(value.id for value in flatten_values(op.results))
    notes = []
    if not any(op.name == "fetch" for op in main.ops):
        notes.append("The program has no fetch operator, so the plan keeps no result to the end, not even a loss.")
    inputs = [value for value in given.values() if not value.persistable]
    return PaddleProgram(main, inputs, [value for value in given.values() if value.persistable], notes)


class _Reader:
    def __init__(self, blocks: Sequence[Node]) -> None:
        self.unread = dict(enumerate(blocks))
        # An inference export drops the mark, and then everything persistable is a weight.
        self.marks_weights = any(var.get("is_parameter") for block in blocks for var in block.children("vars"))

    def block(self, index: int, outer: Scope) -> PaddleBlock:
        """A block's `args` are the variables that it declares for itself."""
        node = self.unread.pop(index, None)
        if node is None:
            raise InputError(
                f"the body at index {index} of 'blocks' is missing, or is used twice; is the file cut off?"
            )
        own = {var.get("name", ""): var for var in node.children("vars")}
        local = {name: self._value(f"{name}@{index}" if name in outer else name, var) for name, var in own.items()}
        scope, ops = outer | local, []
        for op in node.children("ops"):
            with located(op.place):
                ops.append(self._op(op, scope))
        return PaddleBlock(ops, tuple(value for value in local.values() if value))

    def _value(self, name: str, var: Node) -> PaddleValue | None:
        kind, persistable = var.child("type").get("type"), var.get("persistable", False)
        if kind in _HOLDERS:
            return None
        weight = persistable and var.get("is_parameter", False) == self.marks_weights
        value = PaddleValue(id=name, persistable=persistable, weight=weight, stop_gradient=var.get("stop_gradient"))
        if kind != _DENSE:
            return replace(value, type="selected_rows" if kind == _SELECTED_ROWS else "other")
        tensor = var.child("type", "dense_tensor", "tensor")
        dtype = _DTYPES.get(tensor.get("data_type"))
        return replace(value, dtype=dtype, shape=tuple(tensor.values("dims")) if dtype else None)

    def _op(self, node: Node, scope: Scope) -> Op:
        label = node.get("type", "")
        attrs = {attr.get("name", ""): _attribute(attr, scope) for attr in node.children("attrs")}
        inputs, outputs = _slots(node, "inputs", scope), _slots(node, "outputs", scope)
        variables = [value for value in attrs.values() if isinstance(value, tuple)]  # these are read too
        op = Op(name=label, label=label, place=node.place, attrs=attrs, role=_role(attrs.get("op_role")))
        op = replace(op, layer=layer_path(attrs.get("op_namescope")))
        if label in ("feed", "fetch"):
            return replace(op, operands=[*inputs.values(), *outputs.values()])
        if "sub_block" in attrs:
            # Its slots repeat what the block uses, and the condition is all that it reads itself.
            condition = [inputs[slot] for slot in ("Condition", "Cond") if slot in inputs]
            body = self.block(attrs["sub_block"] if isinstance(attrs["sub_block"], int) else -1, scope)
            return replace(op, name=f"legacy_{label}", operands=condition, blocks=[body])
        unary = _Signature(label, ["X"], ["Out"]) if (set(inputs), set(outputs)) == ({"X"}, {"Out"}) else None
        signature = _signatures().get(label, unary)
        if signature is None:
            return replace(op, operands=[*inputs.values(), *variables], results=[*outputs.values()], understood=False)
        operands, results = _in_order(signature.inputs, inputs), _in_order(signature.outputs, outputs)
        # An operand that the signature lacks may override an attribute, so then no rule can be trusted.
        understood = len(operands) == len(signature.inputs)
        op = replace(op, name=signature.name, understood=understood, attribute_operands=len(variables))
        return replace(op, operands=[*operands, *variables], results=results)


def _in_order(positions: Sequence[str], slots: dict[str, Slot]) -> list[Slot]:
    rest = dict(slots)
    ordered = [rest.pop(next((name for name in names.split("|") if name in rest), ""), ()) for names in positions]
    return [*ordered, *rest.values()]


def _slots(node: Node, side: str, scope: Scope) -> dict[str, Slot]:
    slots: dict[str, Slot] = {}
    for slot in node.children(side):
        if values := _variables(slot.values("arguments"), scope):
            name = slot.get("parameter", "")
            slots[name] = slots.get(name, ()) + values
    return slots


def _variables(names: Sequence[str], scope: Scope) -> Slot:
    for name in names:
        if name not in scope and name != _NO_VARIABLE:
            raise InputError(f"the variable {quoted(name)} is not declared")
    return tuple(value for name in names if (value := scope.get(name)))


def _attribute(attr: Node, scope: Scope) -> Any:
    kind = attr.get("type", 0)
    if kind in (_VAR, _VARS):
        return _variables([attr.get("var_name", "")] if kind == _VAR else attr.values("vars_name"), scope)
    if kind == _SCALAR:
        return _scalar(attr.child("scalar"))
    if kind == _SCALARS:
        return [_scalar(scalar) for scalar in attr.children("scalars")]
    if kind in _LIST_ATTRS:
        return attr.values(_LIST_ATTRS[kind])
    if kind not in _SINGLE_ATTRS:
        raise InputError(f"the attribute {quoted(attr.get('name', ''))} has the unknown type {kind}")
    return attr.get(_SINGLE_ATTRS[kind])


def _scalar(scalar: Node) -> Any:
    if scalar.has("c"):
        return complex(scalar.child("c").get("r", 0), scalar.child("c").get("i", 0))
    return next((scalar.get(name) for name in "bir" if scalar.has(name)), None)


def _role(flags: object) -> str | None:
    if not isinstance(flags, int):
        return None
    return next((role for bits, role in _ROLE_BITS if flags & bits), "forward")
