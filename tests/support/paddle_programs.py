"""Small Paddle programs, written as Paddle would save them."""

import itertools
import json
import struct

_numbers = itertools.count(1)


def tensor(*shape, dtype="f32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, list(shape), "NCHW", [], 0]}


def vector(*members):
    return {"#": "0.t_vec", "D": list(members)}


class Pir:
    """One block. Values are their numbers, and a value's register is v and its number."""

    def __init__(self, *arguments):
        self.ops, self.args = [], [-next(_numbers) for _ in arguments]
        self.types = arguments

    def op(self, name, operands, *types, blocks=(), persistable=False, **attrs):
        results = [next(_numbers) for _ in types]
        self.ops.append(
            {
                "#": name if "." in name else f"1.{name}",
                "I": [{"%": operand} for operand in operands],
                "O": [{"%": number, "TT": kind} for number, kind in zip(results, types, strict=True)],
                "A": [{"N": key.rstrip("_"), "AT": {"#": "any", "D": value}} for key, value in attrs.items()],
                "OA": [{"N": "persistable", "AT": {"#": "any", "D": [persistable] * len(types)}}],
                "regions": [block.region() for block in blocks],
            }
        )
        return results[0] if len(results) == 1 else results

    def data(self, name, kind, **keys):
        return self.op("data", [], kind, name_=name, **keys)

    def yielding(self, *values):
        self.op("2.yield", values)
        return self

    def region(self):
        args = [{"#": number, "TT": kind} for number, kind in zip(self.args, self.types, strict=True)]
        return {"blocks": [{"args": args, "ops": self.ops}]}

    def save(self, folder, *outputs):
        for output in outputs:
            self.op("fetch", [output], tensor())
        path = folder / "model.json"
        path.write_text(json.dumps({"base_code": {"magic": "pir"}, "program": {"regions": [self.region()]}}))
        return path


def _varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def legacy_op(name, inputs, outputs, **attrs):
    """Slots map to space-separated variables. Attributes are numbers, strings, lists of them, or encoded bytes."""
    message = _field(3, name)
    for number, slots in ((1, inputs), (2, outputs)):
        for slot, names in slots.items():
            message += _field(number, _field(1, slot) + b"".join(_field(2, name) for name in names.split()))
    return message + b"".join(_field(4, _field(1, key) + _attribute(key, value)) for key, value in attrs.items())


def _attribute(key, value):
    if isinstance(value, bytes):
        return value
    values = value if isinstance(value, list) else [value]
    kinds = {int: [(0, 3), (3, 6)], float: [(1, 4), (4, 7)], str: [(2, 5), (5, 8)]}[type(values[0]) if values else int]
    kind, field = (8, 12) if key == "sub_block" else kinds[isinstance(value, list)]
    return _field(2, kind) + b"".join(_field(field, item) for item in values)


def variable_attribute(name):
    return _field(2, 13) + _field(17, name)


def scalar_attribute(number):
    return _field(2, 16) + _field(20, _field(1, 2) + _field(3, number))


def double_attribute(number):
    return _field(2, 15) + _varint(19 << 3 | 1) + struct.pack("<d", number)


def save_legacy(folder, *blocks):
    """Each block is its float32 variables' shapes, and its operators."""
    message = b""
    for index, (shapes, ops) in enumerate(blocks):
        block = _field(1, index) + _field(2, 0 if index else -1)
        for name, shape in shapes.items():
            desc = _field(1, 5) + b"".join(_field(2, extent) for extent in shape)
            block += _field(3, _field(1, name) + _field(2, _field(1, 7) + _field(3, _field(1, desc))))
        message += _field(1, block + b"".join(_field(4, op) for op in ops))
    (folder / "model.pdmodel").write_bytes(message)
    return folder / "model.pdmodel"
