"""The two places an arena can lie. All that differs between NumPy and CuPy arrays is here."""

import importlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from memplan.model.options import one_of
from memplan.model.plans import Memory
from memplan.util.errors import InputError
from memplan.util.units import format_size

Array = Any  # NumPy's or CuPy's

DEVICES = ("auto", "cpu", "cuda")
_INSTALL = 'in a checkout, run `pip install ".[cuda12]"` or `pip install ".[cuda13]"`, to match the driver'
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


class NoRoomError(InputError):
    """An arena is larger than the device's free memory."""


class Device:
    """The CPU."""

    name = "cpu"
    xp: Any = np

    def __init__(self, why: str = "") -> None:
        self.why = why  # if "auto" chose it

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def to_host(self, array: Array) -> Any:
        return array

    def assign(self, array: Array, values: Any) -> None:
        array[...] = values

    def free_bytes(self) -> int | None:
        return min(_host_limits(), default=None)

    def allocate(self, memories: Mapping[str, Memory]) -> dict[str, Array]:
        """One aligned run of bytes for each memory. NumPy would promise any size, and be killed on using it."""
        needed, free = sum(size + alignment for size, alignment in memories.values()), self.free_bytes()
        problem = f"the arena needs {format_size(sum(memory.bytes for memory in memories.values()))}"
        if free is not None and needed > free:
            raise NoRoomError(f"{problem}, but the {self.name} device has {format_size(free)} free")
        buffers = {}
        for name, (size, alignment) in memories.items():
            try:
                whole = self.xp.empty(size + alignment, "uint8")
            except (MemoryError, ValueError):
                raise NoRoomError(f"{problem}, which the {self.name} device refused") from None
            start = -self.address(whole) % alignment
            buffers[name] = whole[start : start + size]
        return buffers


class CudaDevice(Device):
    """CuPy's current GPU."""

    name = "cuda"

    def __init__(self, why: str = "") -> None:
        super().__init__(why)
        self.xp = require_cupy()

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Array) -> Any:
        return self.xp.asnumpy(array)

    def assign(self, array: Array, values: Any) -> None:
        array[...] = self.xp.asarray(values)

    def free_bytes(self) -> int | None:
        return int(self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes())


def require_cupy() -> Any:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({str(error).strip()[:200]})"
        raise InputError(f"CUDA needs CuPy, which {cause}; {_INSTALL}") from None
    with suppress(RuntimeError):
        if cupy.cuda.is_available():
            return cupy
    raise InputError("CuPy finds no CUDA driver or GPU; install an NVIDIA driver for the CUDA version of your CuPy")


def choose_device(name: str) -> Device:
    if one_of("device", name, DEVICES) != "auto":
        return CudaDevice() if name == "cuda" else Device()
    try:
        return CudaDevice("CuPy found a GPU")
    except InputError as error:
        return Device(str(error).partition(";")[0])


def _host_limits() -> list[int]:
    limits = []
    with suppress(OSError, ValueError, AttributeError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(_read_number(Path("/proc/meminfo"), "MemAvailable:") * 1024)
    cgroup = Path("/sys/fs/cgroup")
    for limit, statistics, used in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            limits.append(int((cgroup / limit).read_text(encoding="ascii")) - _read_number(cgroup / statistics, used))
    return [limit for limit in limits if limit > 0]


def _read_number(path: Path, label: str) -> int:
    return int("".join(re.findall(rf"^{label} +(\d+)", path.read_text(encoding="ascii"), re.MULTILINE)))
