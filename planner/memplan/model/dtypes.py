"""Element types and the sizes of tensors."""

from collections.abc import Sequence

from memplan.errors import InputError, quoted, suggestion
from memplan.units import MAX_BYTES

_BY_BITS = {
    4: "int4 uint4 float4_e2m1fn",
    8: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu",
    16: "int16 uint16 float16 bfloat16",
    32: "int32 uint32 float32 complex32",
    64: "int64 uint64 float64 complex64",
    128: "int128 uint128 complex128",
}
BITS = {name: bits for bits, names in _BY_BITS.items() for name in names.split()}

# Bare "float" and "int" are left out: they are 4 bytes in some frameworks and 8 in others.
_SPELLINGS = {
    "half": "float16",
    "double": "float64",
    "bf16": "bfloat16",
    "boolean": "bool",
    "float8": "float8_e4m3fn",
    "fp8": "float8_e4m3fn",
    "torch.float": "float32",
    "torch.int": "int32",
    "torch.long": "int64",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
}


def canonical_dtype(spelling: str) -> str:
    if spelling in BITS:
        return spelling
    full = spelling.strip().lower()
    bare = full.rpartition(".")[2]
    name = _SPELLINGS.get(full) or _SPELLINGS.get(bare, bare)
    if name not in BITS:
        raise InputError(f"unknown dtype {quoted(spelling)}{suggestion(bare, BITS)}")
    return name


def element_size(dtype: str | None) -> int:
    """The bytes that an element's address must be a multiple of."""
    return max(BITS[dtype] // 8, 1) if dtype else 1


def tensor_bytes(shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> int:
    """The span of bytes that a tensor touches."""
    if 0 in shape:
        return 0
    elements = 1
    if strides is None:
        for extent in shape:
            elements = min(elements * extent, 4 * MAX_BYTES)
    else:
        elements += sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    size = -(-elements * BITS[dtype] // 8)
    if size > MAX_BYTES:
        raise InputError(f"shape {quoted(list(shape))} needs more than 2^62 bytes")
    return size
