"""PIR JSON, as paddle.jit.save and serialize_pir_program write it."""

from dataclasses import replace
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.files import decode_text
from memplan.formats.inlining import malformed
from memplan.formats.paddle.program import Op, PaddleBlock, PaddleProgram, PaddleValue, Slot, flatten_values, layer_path
from memplan.model.dtypes import check_rank
from memplan.util.errors import InputError, quoted

_DTYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_bf16": "bfloat16",
    "0.t_index": "int64",
    "0.t_f8e4m3fn": "float8_e4m3fn",
    "0.t_f8e5m2": "float8_e5m2",
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"0.t_c{bits}": f"complex{bits}" for bits in (64, 128)},
}
_ROLES = {0: "forward", 1: "backward", 2: "optimizer"}
_OUTPUTS = ("1.fetch", "0.shadow_output", "0.set_parameter")
_OMITTED = 0


def read_program(data: bytes) -> PaddleProgram:
    document = check.parse_json(decode_text(data))
    with malformed("the Paddle program"):
        if document["base_code"]["magic"] != "pir":
            raise InputError(f"base_code.magic is {quoted(document['base_code']['magic'])}, not 'pir'")
        main = _only_block(document["program"]["regions"][0])
    reader = _Reader()
    block = reader.block(main, "ops")
    return PaddleProgram(block, [*block.args, *reader.inputs], reader.given)


def _only_block(region: Any) -> Any:
    blocks = check.array(region["blocks"])
    if len(blocks) > 1:
        raise InputError(f"a region has {len(blocks)} bodies under 'blocks', where one is expected")
    return blocks[0] if blocks else {"ops": []}


class _Reader:
    """Vectors vanish here: each id stands for the tensors that it holds."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {_OMITTED: ()}
        self.names: set[str] = set()
        self.inputs: list[PaddleValue] = []
        self.given: list[PaddleValue] = []

    def block(self, entry: Any, place: str) -> PaddleBlock:
        known = len(self.slots)
        with malformed(place):
            arguments = [*entry.get("args", ()), *entry.get("keyword_args", ())]
            args = flatten_values([self._define(arg["#"], arg["TT"], arg.get("key")) for arg in arguments])
            entries = check.array(entry["ops"])
        ops = []
        for index, op_entry in enumerate(entries):
            with malformed(f"{place}[{index}]"):
                op = self._op(op_entry, f"ops[{index}]")
            ops += [op] if op else []
        while len(self.slots) > known:  # a block's values are not seen outside it
            self.slots.popitem()
        if ops and ops[-1].name == "yield":
            return PaddleBlock(ops[:-1], tuple(args), tuple(flatten_values(ops[-1].operands)))
        return PaddleBlock(ops, tuple(args))

    def _op(self, entry: Any, place: str) -> Op | None:
        code = check.text(entry["#"])
        if code == "p":
            frozen = bool(entry["OA"][1]) if "OA" in entry else None
            self._weight(entry["O"], entry["A"][3], stop_gradient=frozen)
            return None
        attrs = _attributes(entry.get("A", ()))
        operands = [self._operand(operand["%"]) for operand in entry.get("I", ())]
        outputs = check.array(entry.get("O", ()))
        if code in ("0.parameter", "0.constant"):
            self._weight(outputs[0], attrs.get("parameter_name"))
            return None
        if code in ("0.combine", "0.split", "0.slice"):
            if code == "0.combine" and any(len(operand) > 1 for operand in operands):
                raise InputError("it combines vectors, where tensors are expected")
            members = flatten_values(operands)
            if code == "0.slice":
                members = [members[check.count(attrs["index"])]]
            parts = [(member,) for member in members] if code == "0.split" else [tuple(members)]
            for output, part in zip(outputs, parts, strict=True):
                self._bind(output["%"], part)
            return None
        name = code.partition(".")[2] if code.startswith(("0.", "1.", "2.")) else code
        op = Op(name=name, label=name, place=place, operands=operands, attrs=attrs)
        op = replace(op, role=_ROLES.get(attrs.get("op_role", -1)), layer=layer_path(attrs.get("struct_name")))
        if code in _OUTPUTS:
            for output in outputs:
                self._bind(output["%"], operands[0])
            return replace(op, name="fetch")
        regions = entry.get("regions", ())
        blocks = [self.block(_only_block(region), f"regions[{i}].ops") for i, region in enumerate(regions)]
        marks = attrs | _attributes(entry.get("OA", ()))
        is_data = name in ("data", "feed")
        results = [
            self._define(output["%"], output["TT"], attrs["name"] if is_data else None, **_result_flags(marks, index))
            for index, output in enumerate(outputs)
        ]
        if not is_data:
            return replace(op, results=results, blocks=blocks)
        (value,) = flatten_values(results)
        (self.given if value.persistable else self.inputs).append(value)
        return None if value.persistable else replace(op, name="feed", operands=results)

    def _weight(self, output: Any, name: Any, **keys: Any) -> None:
        self.given += self._define(output["%"], output["TT"], name, persistable=True, weight=True, **keys)

    def _operand(self, number: Any) -> Slot:
        if number not in self.slots:
            raise InputError(f"it reads the value {quoted(number)}, which no earlier operator defines")
        return self.slots[number]

    def _bind(self, number: Any, slot: Slot) -> Slot:
        if check.integer(number) in self.slots:
            raise InputError(f"the value {number} is defined twice")
        self.slots[number] = slot
        return slot

    def _define(self, number: Any, kind: Any, name: Any, **keys: Any) -> Slot:
        """A value is known by its name if it has one to itself, and else by its number, as v12 or arg1."""
        if name is None or check.text(name) in self.names:
            number = check.integer(number)
            name = f"v{number}" if number > 0 else f"arg{-number}"
        while name in self.names:
            name += "_"
        self.names.add(name)
        if kind["#"] != "0.t_vec":
            return self._bind(number, () if kind["#"] == "NULL" else (_value(name, kind, keys),))
        members = [_value(f"{name}.{i}", member, keys) for i, member in enumerate(kind["D"]) if member["#"] != "NULL"]
        return self._bind(number, tuple(members))


def _value(name: str, kind: Any, keys: dict[str, Any]) -> PaddleValue:
    if kind["#"] == "0.t_dtensor":
        dtype, shape = _DTYPES.get(kind["D"][0]["#"]), check.tuple_of(check.integer, kind["D"][1])
        check_rank(shape)
        return PaddleValue(id=name, dtype=dtype, shape=shape if dtype else None, **keys)
    # The dims of selected rows are those of the whole table, not of the rows that are there.
    return PaddleValue(id=name, type="selected_rows" if "selected_rows" in kind["#"] else "other", **keys)


def _result_flags(marks: dict[str, Any], index: int) -> dict[str, bool]:
    lists = {key: marks.get(key) for key in ("persistable", "stop_gradient")}
    return {key: bool(flags[index]) for key, flags in lists.items() if isinstance(flags, list) and index < len(flags)}


def _attributes(entries: Any) -> dict[str, Any]:
    return {entry["N"]: _attribute(entry["AT"]) for entry in entries}


def _attribute(entry: Any) -> Any:
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    if entry["#"] == "1.a_scalar" and isinstance(entry.get("D"), list):  # its type's name, and then its value
        return entry["D"][-1]
    return entry.get("D")
