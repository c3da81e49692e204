"""The CUDA path as far as it goes with real CuPy and NVRTC, and no GPU."""

import itertools
import random
from functools import partial

import cupy
import numpy as np
import pytest
from cupy.cuda import nvrtc

import arena_plans
import memplan
from arena_streams import assert_keeps_every_edge
from host_cuda import HostCuda, on_host
from memplan.arena.devices import CudaDevice
from memplan.arena.patterns import CLEAN, CudaPatterns, HostPatterns, kernel_source, pattern_key
from oracle import ITERATIONS
from random_graphs import EXECUTIONS, random_graph

pytestmark = pytest.mark.usefixtures("host_cuda")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_kernels_compile_with_nvrtc(architecture):
    program = nvrtc.createProgram(kernel_source(), "patterns.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch={architecture}"])
    assert not nvrtc.getProgramLog(program).strip()
    cubin = nvrtc.getCUBIN(program)
    assert cubin.startswith(b"\x7fELF") and b"write_pattern" in cubin and b"check_pattern" in cubin


def test_the_kernels_write_and_find_what_numpy_does():
    size, rng = 9 * 2**20 + 5, random.Random(0)  # more than one pass of the largest grid
    host, device = np.zeros(size, np.uint8), cupy.empty(size, "uint8")
    both = HostPatterns({"m": host}, 1), CudaPatterns({"m": device}, 1, CudaDevice())
    ranges = [(begin, begin + length) for begin in range(9) for length in (1, 7, 8, 9, 2049)] + [(3, size), (0, size)]
    for number, (begin, end) in enumerate(ranges):
        wrong = sorted(rng.sample(range(begin, end), min(number % 3, end - begin)))
        for patterns, memory in zip(both, (host, on_host(device)), strict=True):
            patterns.clear()
            patterns.write("m", begin, end, pattern_key(number))
            memory[wrong] ^= 1
            patterns.check("m", begin, end, pattern_key(number), 0)
            assert patterns.findings()[0] == (wrong[0] * 256 + int(host[wrong[0]]) if wrong else CLEAN)
        assert np.array_equal(host, on_host(device))


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_the_executor_keeps_every_edge_and_allocates_nothing(execution, monkeypatch, host_kernels, tmp_path):
    def kernel(host_cuda, task, iterations, *arrays):
        assert all(isinstance(array, cupy.ndarray) for array in arrays)
        host_cuda.launch((task, next(iterations)))

    for seed in range(30):
        host_cuda, plan = HostCuda(), memplan.plan(memplan.load(random_graph(seed, execution)), effort=0)
        host_cuda.install(monkeypatch, host_kernels)
        kernels = {task.id: partial(kernel, host_cuda, task.id, itertools.count()) for task in plan.graph.tasks}
        executor = memplan.Executor(arena_plans.arena_of(plan), kernels, externals={"weight": cupy.empty(16, "uint8")})
        with cupy.cuda.using_allocator(host_cuda.allocate):
            executor.run(iterations=ITERATIONS, feed=lambda *_: None)
        assert not host_cuda.allocations
        assert_keeps_every_edge(host_cuda, plan, tmp_path)


def step(size=1000, keep=None):
    """Four arrays, of which two are live at a time, and then a result. Returns it, and the addresses of the four."""
    addresses, previous = [], None
    for index in range(4):
        array = cupy.empty(size, "uint8")[1:]
        on_host(array)[:] = index
        assert previous is None or (on_host(previous) == index - 1).all()
        addresses.append(array.data.ptr - 1)
        previous = array
        if keep is not None:
            keep.append(array)
    cupy.empty(0)
    return cupy.empty(64, "uint8"), addresses


@pytest.fixture
def allocator():
    allocator = memplan.StepAllocator()
    with allocator.step():
        result = step()
    del result
    return allocator


def test_a_recorded_step_is_served_from_the_arena(allocator, host_cuda):
    assert allocator.nbytes == 2048
    for _ in range(3):
        host_cuda.allocations.clear()
        with allocator.step():
            _result, addresses = step()
        assert sorted(address - allocator._arena.ptr for address in addresses) == [0, 0, 1024, 1024]
        assert host_cuda.allocations == [0, 64]  # the result outlives its step, so it is the pool's
    assert not allocator.departures


def test_another_size_goes_to_the_pool_and_the_next_step_returns(allocator, host_cuda):
    host_cuda.allocations.clear()
    with pytest.warns(RuntimeWarning, match="asks for 2,000 bytes") as caught, allocator.step():
        step(2000)
    assert host_cuda.allocations.count(2000) == 4 and caught[0].filename == __file__
    with allocator.step():
        step()
    assert 1000 not in host_cuda.allocations and len(allocator.departures) == 1


def test_bytes_that_are_kept_are_not_handed_out_again(allocator):
    kept = []
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="still in use by an array"), allocator.step():
            step(keep=kept)
    allocator.reset()
    assert [set(on_host(array).tolist()) for array in kept] == [{0}, {1}, {2}, {3}] * 2
    assert len({array.data.ptr for array in kept}) == 8


def test_another_stream_is_not_served(allocator, host_cuda):
    host_cuda.allocations.clear()
    with host_cuda.Stream(), pytest.warns(RuntimeWarning, match="another stream"), allocator.step():
        step()
    with allocator.step(), host_cuda.Stream():
        step()
    assert host_cuda.allocations.count(1000) == 8


def test_a_step_that_fails_is_not_taken_for_the_recording(host_cuda):
    allocator = memplan.StepAllocator()
    with pytest.raises(ZeroDivisionError), allocator.step():
        step()
        raise ZeroDivisionError
    assert allocator.nbytes == 0 and cupy.cuda.get_allocator() == host_cuda.allocate
