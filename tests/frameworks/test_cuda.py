"""The arena's tests, all over again on a real GPU. They skip where there is none."""

import pytest
from test_run_models import *  # noqa: F403

import arena_plans
import memplan
from memplan.arena.devices import require_cupy
from test_arena import *  # noqa: F403
from test_run import *  # noqa: F403
from test_run_patterns import *  # noqa: F403


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    monkeypatch.setattr(arena_plans, "DEVICE", "cuda")
    try:
        return require_cupy()
    except memplan.InputError as error:
        pytest.skip(str(error))


def test_a_step_served_from_the_arena_gives_the_same_numbers(cupy):
    def step(x):
        for _ in range(5):
            x = cupy.tanh(x * 2 + 1) - x
        return x

    x, allocator = cupy.linspace(0, 1, 100_000), memplan.StepAllocator()
    expected = step(x).tobytes()
    for _ in range(3):
        with allocator.step():
            result = step(x)
        assert result.tobytes() == expected
    assert allocator.nbytes >= x.nbytes and not allocator.departures


def test_the_executor_allocates_nothing(cupy):
    arena = arena_plans.arena_of(arena_plans.line_of_tasks("pipelined", (0, 1, 2, 3), 2))
    executor, sizes = memplan.Executor(arena, {"double": cupy.negative}), []
    with cupy.cuda.using_allocator(sizes.append):
        executor.run(iterations=4, feed=lambda name, array, iteration: array.fill(iteration))
    assert not sizes and arena.array("y", copy_index=1).tolist() == [3] * 16
