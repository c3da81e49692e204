"""An operator as its kernel's Prepare function sees it."""

import math
import struct
from collections.abc import Callable
from typing import NamedTuple

from flatbuffers import flexbuffers

from memplan.formats.flat import FlatFile, FlatTable
from memplan.formats.tflite.model import Key, Model, Operation, Root, Tensor
from memplan.runtimes.tflite_micro.kernels import Kernels

Requests = tuple[int, ...]

_BUILTIN_OPTIONS, _CUSTOM_OPTIONS = 4, 5  # slots of an operator
_QUANTIZATION, _SCALES = 4, 2  # a slot of a tensor, and one of that table
# The flexbuffers module checks nothing, so damage shows as any of these.
_FLEXBUFFER_ERRORS = (ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError, struct.error)


class UnknownScratch(Exception):
    """The kernel would refuse the operator, or what it would ask for is undefined."""


def require(condition: bool) -> None:
    if not condition:
        raise UnknownScratch


def elements(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def unless_empty(size: int) -> Requests:
    return (size,) if size > 0 else ()


class Node(NamedTuple):
    model: Model
    operation: Operation
    kernels: Kernels

    def has_operand(self, position: int) -> bool:
        return position < len(self.operation.operands) and self.operation.operands[position] is not None

    def operand(self, position: int, rank: int | None = None) -> Tensor:
        return self._tensor(self._key(position), rank)

    def result(self, rank: int | None = None) -> Tensor:
        require(bool(self.operation.results))
        return self._tensor(self.operation.results[0], rank)

    def option(self, slot: int, code: str = "i", default: int = 0) -> int:
        options = self.reopen(self.operation.table).child(_BUILTIN_OPTIONS)
        return default if options is None or options.place(slot) is None else options.number(slot, code)

    def custom_option(self, name: str) -> int:
        """A count. The kernels take one that is absent as 0."""
        table = self.reopen(self.operation.table)
        place = table.vector(_CUSTOM_OPTIONS)
        try:
            options = flexbuffers.GetRoot(table.file.data[place.start : place.stop]).AsMap
            count = int(options[name].AsInt)
        except KeyError:
            return 0
        except _FLEXBUFFER_ERRORS as error:
            raise UnknownScratch from error
        require(count >= 0)
        return count

    def is_per_channel(self, position: int) -> bool:
        key, root = self._key(position), self.reopen(self.model.root)
        tensor = nth_child(nth_child(root, Root.SUBGRAPHS, key.subgraph), 0, key.tensor)
        quantization = tensor.child(_QUANTIZATION)
        return quantization is not None and len(quantization.vector(_SCALES, 4)) > 1

    @staticmethod
    def reopen(table: FlatTable) -> FlatTable:
        """A FlatFile limits the bytes read through it, and a search may ask about one operator many times."""
        return FlatTable(FlatFile(table.file.data), table.position, table.fields)

    def _key(self, position: int) -> Key:
        key = self.operation.operands[position] if position < len(self.operation.operands) else None
        if key is None:
            raise UnknownScratch
        return key

    def _tensor(self, key: Key, rank: int | None) -> Tensor:
        tensor = self.model.tensors[key]
        require(tensor.has_shape and rank in (None, len(tensor.shape)))
        return tensor


Rule = Callable[[Node], Requests]


def nth_child(table: FlatTable, slot: int, index: int) -> FlatTable:
    """Without reading its siblings."""
    places = table.vector(slot, 4)
    require(index < len(places))
    return table.file.table(table.file.follow(places[index]))
