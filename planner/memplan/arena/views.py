"""The arena, and each register as an array inside it."""

from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import Any

import numpy as np

from memplan.arena.byte_ranges import byte_ranges, memories_of, misplacements
from memplan.arena.devices import Array, choose_device
from memplan.model.dtypes import BITS
from memplan.model.graph import Register
from memplan.model.options import flag_option
from memplan.model.plans import Plan
from memplan.util.errors import InputError, quoted, suggestion
from memplan.verifier import check_plan

_NATIVE = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
_NATIVE |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


class Arena:
    """One aligned allocation for each of a plan's memories. `arena[name]` is a register, as an array with no copy.

    `device` is "cpu" (NumPy), "cuda" (CuPy) or "auto". The plan is verified first, unless `verify` is false;
    bounds and alignment are checked in any case. The bytes start out undefined.
    """

    def __init__(self, plan: Plan, *, device: str = "auto", verify: bool = True) -> None:
        if not isinstance(plan, Plan):
            raise InputError(f"Arena takes the plan that memplan.plan or memplan.load_plan returns, not {quoted(plan)}")
        self._device = choose_device(device)
        self._spans = byte_ranges(plan)
        for problem in misplacements(plan, self._spans):
            raise InputError(f"the plan cannot be run: {problem}")
        if flag_option("verify", verify, default=True) and (faults := check_plan(plan).faults):
            raise InputError(f"the plan is unsafe: {faults[0]}")
        self.plan = plan
        self.buffers: dict[str, Array] = self._device.allocate(memories_of(plan, self._spans))  # bytes, by memory
        self._arrays: dict[Hashable, Array] = {}

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._device.name

    @property
    def xp(self) -> Any:
        """The module that its arrays belong to: numpy or cupy."""
        return self._device.xp

    @property
    def nbytes(self) -> int:
        return sum(memory.bytes for memory in self.plan.memories.values())

    def __iter__(self) -> Iterator[str]:
        return (name for name, span in self._spans.items() if not span.root.external)

    def __contains__(self, name: object) -> bool:
        return str(name) in self._spans and not self._spans[str(name)].root.external

    def __getitem__(self, name: str | int) -> Array:
        return self.array(name)

    def __repr__(self) -> str:
        return f"<Arena of {self.nbytes:,} bytes on {self.device}>"

    def array(self, name: str | int, *, copy_index: int = 0) -> Array:
        """One of the `register_num` copies of a register."""
        span = self._spans.get(str(name))
        if span is None:
            raise InputError(f"there is no register {quoted(name)}{suggestion(str(name), self._spans)}")
        if span.root.external:
            raise InputError(f"register {quoted(name)} is external, so it is not in the arena")
        if not isinstance(copy_index, Integral) or not 0 <= copy_index < span.copies:
            raise InputError(f"register {quoted(name)} has copies 0 to {span.copies - 1}, and no copy {copy_index!r}")
        register, begin = span.register, span.offset + copy_index * span.pitch
        # CuPy copies an operand that overlaps `out`, unless the two are one object. So equal views are one object.
        key = (span.root.memory, begin, register.bytes, register.dtype, register.shape, register.strides)
        if key not in self._arrays:
            if begin % (np.dtype(_storage_dtype(register) or "uint8").itemsize):
                raise InputError(f"copy {copy_index} of {quoted(name)} lies at {begin:,}, which is not aligned")
            raw = self.buffers[span.root.memory][begin : begin + register.bytes]
            self._arrays[key] = typed_view(self.xp, raw, register)
        return self._arrays[key]


def typed_view(xp: Any, raw: Array, register: Register) -> Array:
    """A register's bytes with its type and shape, as far as it has them."""
    dtype = _storage_dtype(register)
    if dtype is None or register.bytes % np.dtype(dtype).itemsize:
        return raw
    flat = raw.view(dtype)
    if register.shape is None:
        return flat
    try:
        if register.strides is None or not register.bytes:
            return flat.reshape(register.shape)
        return xp.lib.stride_tricks.as_strided(flat, register.shape, [n * flat.itemsize for n in register.strides])
    except (ValueError, OverflowError) as error:
        raise InputError(f"register {quoted(register.id)} cannot be an array: {error}") from None


def _storage_dtype(register: Register) -> str | None:
    """Types that NumPy lacks become unsigned integers of their width, where there is one."""
    if register.dtype is None or register.dtype in _NATIVE:
        return register.dtype
    stand_in = f"uint{BITS[register.dtype]}"
    return stand_in if stand_in in _NATIVE else None
