"""What every framework says of a tensor, in one form."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from memplan.model.dtypes import BITS, canonical_dtype, tensor_bytes
from memplan.model.options import flag_option, items_option, mapping_option
from memplan.util.errors import InputError, listed, quoted


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorMeta:
    """A tensor without its data. A dimension is a number, or a name that `bound` replaces."""

    shape: tuple[int | str, ...]
    dtype: str
    stop_gradient: bool | None = None
    persistable: bool = False
    type: str = "dense"
    place: str = "default"  # the memory that it is in
    name: str | None = None

    def __post_init__(self) -> None:
        shape = self.shape if type(self.shape) is tuple else items_option("shape", self.shape)
        object.__setattr__(self, "shape", tuple(d if type(d) is int else _parse_dimension(d) for d in shape))
        texts = {"dtype": self.dtype, "type": self.type, "place": self.place, "name": self.name or ""}
        for key, value in texts.items():
            if not isinstance(value, str):
                raise InputError(f"{key} must be text, not {quoted(value)}")
        if self.persistable is not False:
            object.__setattr__(self, "persistable", flag_option("persistable", self.persistable))
        if self.stop_gradient is not None:
            object.__setattr__(self, "stop_gradient", flag_option("stop_gradient", self.stop_gradient))
        object.__setattr__(self, "dtype", canonical_dtype(self.dtype))
        if any(isinstance(extent, int) and extent < 0 for extent in self.shape):
            raise InputError(
                f"the shape {list(self.shape)} has a negative dimension; give an unknown dimension a name instead, "
                "such as 'batch'"
            )

    def bound(self, dims: Mapping[str, int]) -> "TensorMeta":
        dims = mapping_option("dims", dims)
        return replace(self, shape=tuple(dims.get(d, d) if isinstance(d, str) else d for d in self.shape))

    @property
    def extents(self) -> tuple[int, ...]:
        if names := [extent for extent in self.shape if isinstance(extent, str)]:
            raise InputError(
                f"these dimensions have no value: {listed(dict.fromkeys(names))}; give each one with --dim NAME=N"
            )
        return tuple(map(int, self.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.extents)

    @property
    def element_size(self) -> float:
        """In bytes: a whole number, except 0.5 for the 4-bit types."""
        return BITS[self.dtype] // 8 or BITS[self.dtype] / 8

    @property
    def bytes(self) -> int:
        return tensor_bytes(self.extents, self.dtype)

    @property
    def T(self) -> "TensorMeta":
        return replace(self, shape=self.shape[::-1])

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_floating_point(self) -> bool:
        return self.dtype.startswith(("float", "bfloat"))

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")


def _parse_dimension(value: Any) -> int | str:
    """Frameworks have number types of their own, so anything that equals a whole number will do."""
    if isinstance(value, str):
        return value
    with suppress(TypeError, ValueError, OverflowError):
        if int(value) == value:
            return int(value)
    raise InputError(f"a dimension must be a whole number or a name, not {quoted(value)}")
