"""What only a real GPU can show. They skip where there is none."""

import pytest

import arena_plans
import memplan

pytestmark = pytest.mark.usefixtures("cupy")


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
