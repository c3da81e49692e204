"""Where a tensor's elements lie in its storage."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from memplan.formats import json_values as check
from memplan.formats.torch.symbols import evaluate
from memplan.model.dtypes import BITS, element_size
from memplan.model.graph import DEFAULT_MEMORY
from memplan.util.errors import InputError, quoted

DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"}
DTYPES |= {9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16"}
DTYPES |= {29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
DTYPES |= {33: "float8_e8m0fnu", 34: "uint32", 35: "uint64"}
_STRIDED = 7


class TensorLayout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    start: int  # bytes into the storage
    dtype: str
    memory: str

    @property
    def steps(self) -> list[tuple[int, int]]:
        """Each extent with its stride, where the stride matters."""
        return [(extent, stride) for extent, stride in zip(self.shape, self.strides, strict=True) if extent > 1]

    @property
    def is_contiguous(self) -> bool:
        return 0 in self.shape or _is_packed(self.steps)

    @property
    def is_dense(self) -> bool:
        """Its elements fill their span, in whatever order."""
        return _is_packed(sorted(self.steps, key=lambda step: -step[1]))

    @property
    def runs(self) -> list[tuple[int, int]]:
        """`steps` with neighbours merged where they can be. Equal runs visit the same addresses in the same order."""
        runs: list[tuple[int, int]] = []
        for extent, stride in self.steps:
            if runs and runs[-1][1] == extent * stride:
                extent *= runs.pop()[0]
            runs.append((extent, stride))
        return runs

    def has_same_order(self, other: "TensorLayout") -> bool:
        """Both fill their span with elements of one width, in the same order."""
        same_width = BITS[self.dtype] == BITS[other.dtype]
        return same_width and self.is_dense and (self.shape, self.steps) == (other.shape, other.steps)

    def can_be_viewed_as(self, shape: tuple[int, ...]) -> bool:
        """Whether no dimension of `shape` straddles two runs."""
        cuts = {math.prod(shape[:axis]) for axis in range(len(shape) + 1)}
        extents = [extent for extent, _ in self.runs]
        return all(math.prod(extents[:index]) in cuts for index in range(len(extents)))


def _is_packed(steps: list[tuple[int, int]]) -> bool:
    expected = 1
    for extent, stride in reversed(steps):
        if stride != expected:
            return False
        expected *= extent
    return True


def memory_of(meta: Any) -> str:
    kind, index = check.text(meta["device"]["type"]), meta["device"].get("index")
    return DEFAULT_MEMORY if kind in ("cpu", "meta") else f"{kind}:{check.count(index or 0)}"


def why_unsupported(meta: Any) -> str | None:
    if meta["layout"] != _STRIDED:
        return "it is sparse, or has another layout without strides"
    return None if meta["dtype"] in DTYPES else f"its dtype, number {quoted(meta['dtype'])}, is not known"


def layout_of(meta: Any, values: Mapping[str, int]) -> TensorLayout:
    shape, strides = (tuple(evaluate(size, values) for size in meta[key]) for key in ("sizes", "strides"))
    offset, dtype = evaluate(meta["storage_offset"], values), DTYPES[meta["dtype"]]
    if len(shape) != len(strides) or min((*shape, *strides, offset)) < 0:
        raise InputError(f"no tensor has the shape {quoted(list(shape))} and the strides {quoted(list(strides))}")
    return TensorLayout(shape, strides, offset * element_size(dtype), dtype, memory_of(meta))
