"""The wire format, through the protobuf library, which keeps the fields that the schema lacks."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from memplan.formats.proto.schema import BOOL, DOUBLE, FLOAT, INT, STRING, Content, Schema
from memplan.util.errors import InputError

_Field = descriptor_pb2.FieldDescriptorProto
# Enums are read as integers and strings as bytes, so that no unexpected value is set aside or refused.
_SCALARS = {INT: _Field.TYPE_INT64, BOOL: _Field.TYPE_BOOL, STRING: _Field.TYPE_BYTES}
_SCALARS |= {FLOAT: _Field.TYPE_FLOAT, DOUBLE: _Field.TYPE_DOUBLE}


def message_class(schema: Schema, root: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="partial.proto", package="partial")
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for name, field in fields.items():
            message.field.add(
                name=name,
                number=field.number,
                label=_Field.LABEL_REPEATED if field.repeated else _Field.LABEL_OPTIONAL,
                type=_SCALARS.get(field.kind, _Field.TYPE_MESSAGE),
                type_name=None if field.kind in _SCALARS else f".partial.{field.kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"partial.{root}"))


class BinaryNode:
    __slots__ = ("message", "place")

    def __init__(self, message: Any, place: str) -> None:
        self.message = message
        self.place = place

    def has(self, name: str) -> bool:
        return bool(self.message.HasField(name))

    def get(self, name: str, default: Any = None) -> Any:
        if not self.message.HasField(name):
            return default
        return _decode(getattr(self.message, name))

    def values(self, name: str) -> list[Any]:
        return [_decode(value) for value in getattr(self.message, name)]

    def children(self, name: str) -> list["BinaryNode"]:
        place = f"{self.place}.{name}".lstrip(".")
        return [BinaryNode(item, f"{place}[{i}]") for i, item in enumerate(getattr(self.message, name))]

    def child(self, *path: str) -> "BinaryNode":
        message = self.message
        for name in path:
            value = getattr(message, name)
            if not hasattr(value, "DESCRIPTOR"):
                kind = message.DESCRIPTOR.fields_by_name[name].message_type
                value = value[0] if value else message_factory.GetMessageClass(kind)()
            message = value
        return BinaryNode(message, ".".join((self.place, *path)).lstrip("."))

    def set(self, name: str, value: int | bool | str) -> None:
        _fill(self.message, {name: value})

    def add(self, name: str, value: int | Content) -> None:
        _append(getattr(self.message, name), value)

    def remove(self, name: str, indices: Sequence[int]) -> None:
        values = getattr(self.message, name)
        for index in sorted(indices, reverse=True):
            if hasattr(values, "append"):
                del values[index]
            else:
                self.message.ClearField(name)


def _decode(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _append(values: Any, value: int | Content) -> None:
    if isinstance(value, int):
        values.append(value)
    else:
        _fill(values.add(), value)


def _fill(message: Any, content: Content) -> None:
    message.SetInParent()
    for name, value in content.items():
        if isinstance(value, list):
            for item in value:
                _append(getattr(message, name), item)
        elif isinstance(value, dict):
            _fill(getattr(message, name), value)
        else:
            setattr(message, name, value.encode() if isinstance(value, str) else value)


class BinaryDocument:
    def __init__(self, data: bytes, schema: Schema, root: str) -> None:
        message = message_class(schema, root)()
        try:
            message.ParseFromString(data)
        except DecodeError:
            raise InputError(
                f"its {len(data):,} bytes are not a whole protobuf {root}: the file is cut off or damaged"
            ) from None
        self.root = BinaryNode(message, "")

    def serialize(self) -> bytes:
        return bytes(self.root.message.SerializeToString(deterministic=True))
