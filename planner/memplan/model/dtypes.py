"""Element types and the sizes of tensors."""

import re
from collections.abc import Sequence, Sized

from memplan.util.errors import InputError, quoted, suggestion
from memplan.util.limits import MAX_RANK
from memplan.util.units import MAX_BYTES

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
    "torch.short": "int16",
    "torch.cfloat": "complex64",
    "torch.cdouble": "complex128",
    "tensor(float)": "float32",  # onnxruntime
    "tensorproto.float": "float32",
    "dt_float": "float32",  # TensorFlow
    "kfloat": "float32",  # OneFlow
    "bool_": "bool",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
}
_WRAPPED = re.compile(r"tensor\((\w+)\)|dtype\('(\w+)'\)|<class '([\w.]+)'>|(?:dt_|k)(\w+)|(u?int\d+)_t")


def canonical_dtype(spelling: str) -> str:
    if spelling in BITS:
        return spelling
    full = spelling.strip().lower()
    wrapped = _WRAPPED.fullmatch(full)
    bare = (wrapped[wrapped.lastindex or 0] if wrapped else full).rpartition(".")[2]
    name = _SPELLINGS.get(full) or _SPELLINGS.get(bare, bare)
    if name in ("float", "int", "long"):
        widths = "float32 or float64" if name == "float" else "int32 or int64"
        raise InputError(f"the dtype {quoted(spelling)} has 4 bytes in some frameworks and 8 in others; write {widths}")
    if name not in BITS:
        raise InputError(f"unknown dtype {quoted(spelling)}{suggestion(bare, BITS)}")
    return name


def element_size(dtype: str | None) -> int:
    """The bytes that an element's address must be a multiple of."""
    return max(BITS[dtype] // 8, 1) if dtype else 1


def check_rank(shape: Sized) -> None:
    if len(shape) > MAX_RANK:
        raise InputError(f"a shape has {len(shape):,} dimensions, which is past the limit of {MAX_RANK}")


def tensor_bytes(shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> int:
    """The span of bytes that a tensor touches."""
    check_rank(shape)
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
