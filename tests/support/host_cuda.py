"""Real CuPy without a GPU: its arrays lie in host memory, and its kernels are built as host C++.

Only calls that need the driver are replaced. Nothing here shows how a GPU behaves.
"""

import ctypes
import subprocess
from types import SimpleNamespace

import cupy
import numpy as np

from arena_streams import RecordedCuda

_PRELUDE = """
#define __device__
#define __global__
struct Index { unsigned x; };
static Index blockIdx, blockDim, threadIdx, gridDim;
static void atomicMin(unsigned long long* place, unsigned long long value) { if (value < *place) *place = value; }
using Kernel = void (*)(...);
extern "C" void launch(Kernel kernel, unsigned blocks, unsigned threads, const unsigned long long* a) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(a[0], a[1], a[2], a[3], a[4], a[5]);
}
"""


def built_for_host(source, folder):
    (folder / "kernels.cpp").write_text(_PRELUDE + source)
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-fno-strict-aliasing"]
    subprocess.run(["g++", *flags, folder / "kernels.cpp", "-o", folder / "kernels.so"], check=True)
    return ctypes.CDLL(str(folder / "kernels.so"))


class HostKernel:
    def __init__(self, library, name):
        self.library, self.function = library, library[name]

    def compile(self):
        """The library was built beforehand."""

    def __call__(self, grid, block, arguments):
        assert all(isinstance(argument, cupy.ndarray | np.uint64) for argument in arguments)
        words = [a.data.ptr if isinstance(a, cupy.ndarray) else int(a) for a in arguments]
        self.library.launch(self.function, *grid, *block, (ctypes.c_uint64 * 6)(*words))


def on_host(array):
    """A NumPy array over the same bytes."""
    return np.frombuffer((ctypes.c_char * array.nbytes).from_address(array.data.ptr), array.dtype).reshape(array.shape)


class HostCuda(RecordedCuda):
    def __init__(self):
        super().__init__()
        self.allocations = []

    def allocate(self, size):
        self.allocations.append(size)
        buffer = np.zeros(size + 512, np.uint8)
        address = buffer.ctypes.data + -buffer.ctypes.data % 512
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, buffer, 0), 0)

    def install(self, monkeypatch, library):
        for name in ("Stream", "Event", "get_current_stream"):
            monkeypatch.setattr(cupy.cuda, name, getattr(self, name))
        monkeypatch.setattr(cupy.cuda, "is_available", lambda: True)
        monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
        monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (2**30, 2**30))
        pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
        monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
        monkeypatch.setattr(cupy, "RawKernel", lambda _, name: HostKernel(library, name))
        monkeypatch.setattr(cupy, "asnumpy", on_host)
