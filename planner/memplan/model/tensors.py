"""What every framework says of a tensor, in one form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from memplan.errors import InputError, listed
from memplan.model.dtypes import BITS, canonical_dtype, tensor_bytes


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
        object.__setattr__(self, "shape", tuple(d if isinstance(d, str) else int(d) for d in self.shape))
        object.__setattr__(self, "dtype", canonical_dtype(self.dtype))
        if any(isinstance(extent, int) and extent < 0 for extent in self.shape):
            raise InputError(f"the shape {list(self.shape)} has a negative dimension; name one that is unknown")

    def bound(self, dims: Mapping[str, int]) -> "TensorMeta":
        return replace(self, shape=tuple(dims.get(d, d) if isinstance(d, str) else d for d in self.shape))

    @property
    def extents(self) -> tuple[int, ...]:
        if names := [extent for extent in self.shape if isinstance(extent, str)]:
            raise InputError(f"unbound dimensions: {listed(dict.fromkeys(names))}; bind each with --dim NAME=N")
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
