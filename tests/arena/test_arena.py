"""The arena and the executor. `--device cuda` runs these on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import arena_plans
import memplan
import train_in_arena
from arena_plans import arena_of, line_of_tasks, moved, planned
from memplan.model.plans import Memory
from random_graphs import EXECUTIONS

pytestmark = pytest.mark.usefixtures("chosen_device")


def test_registers_are_typed_views_of_one_aligned_allocation():
    registers = [
        {"id": "m", "shape": [2, 3], "dtype": "float32", "alignment": 1024},
        {"id": "t", "shape": [3, 2], "dtype": "float32", "view_of": "m", "strides": [1, 3]},
        {"id": "row", "shape": [3], "dtype": "float32", "view_of": "m", "view_offset": 12},
        {"id": "scalar", "shape": [], "dtype": "int64"},
        {"id": "none", "shape": [0, 4], "dtype": "int8"},
        {"id": "brain", "shape": [5], "dtype": "bfloat16"},
        {"id": "nibbles", "shape": [5], "dtype": "int4"},
        {"id": 7, "bytes": 3, "memory": "sram"},
    ]
    arena = arena_of(planned(registers, [{"id": "all", "writes": [register["id"] for register in registers]}]))
    assert {name: (arena[name].shape, arena[name].dtype.name) for name in arena} == {
        "m": ((2, 3), "float32"),
        "t": ((3, 2), "float32"),
        "row": ((3,), "float32"),
        "scalar": ((), "int64"),
        "none": ((0, 4), "int8"),
        "brain": ((5,), "uint16"),
        "nibbles": ((3,), "uint8"),
        "7": ((3,), "uint8"),
    }
    address = arena._device.address
    assert address(arena["m"]) == address(arena.buffers["default"]) + arena.plan.placements["m"].offset
    assert address(arena["m"]) % 1024 == 0
    assert address(arena["row"]) == address(arena["m"]) + 12
    assert address(arena[7]) == address(arena.buffers["sram"])
    assert arena["t"].strides == (4, 12)


def test_dlpack_shares_the_bytes():
    arena = arena_of(line_of_tasks())
    arena.xp.from_dlpack(arena["a"])[...] = 5
    assert arena["a"].tolist() == [5] * 16


def test_bad_placements_are_refused():
    plan = line_of_tasks()
    with pytest.raises(memplan.InputError, match="not a multiple of its alignment, 8"):
        arena_of(moved(plan, "a", 1), verify=False)
    with pytest.raises(memplan.InputError, match="ends at byte"):
        arena_of(moved(plan, "a", plan.summary.arena_bytes - 8), verify=False)
    with pytest.raises(memplan.InputError, match="unsafe"):
        arena_of(moved(plan, "a", plan.placements["b"].offset))
    with pytest.raises(memplan.InputError, match="free"):
        arena_of(replace(plan, memories={"default": Memory(2**60, 8)}))
    with pytest.raises(memplan.InputError, match="no register 'xx'; did you mean 'x'"):
        arena_of(plan)["xx"]


def double(source, out):
    out[...] = source
    out *= 2


@pytest.mark.parametrize("execution", EXECUTIONS)
@pytest.mark.parametrize(("chains", "copies"), [((0, 0, 0, 0), 1), ((0, 0, 1, 2), 1), ((0, 1, 2, 3), 3)])
def test_each_iteration_gives_its_own_result(execution, chains, copies):
    arena = arena_of(line_of_tasks(execution, chains, copies))
    results = arena.xp.zeros((20, 16), "int64")
    memplan.Executor(arena, {"double": double}).run(
        iterations=20,
        feed=lambda name, array, iteration: array.fill(iteration),
        take=lambda name, array, iteration: double(array, results[iteration]),
    )
    assert results.tolist() == [[32 * iteration] * 16 for iteration in range(20)]


def test_externals_their_views_and_work_in_place():
    registers = [
        {"id": "w", "shape": [2, 2], "dtype": "float32", "external": True},
        {"id": "row", "shape": [2], "dtype": "float32", "view_of": "w", "view_offset": 8},
        {"id": "x", "shape": [2], "dtype": "float32"},
        {"id": "y", "shape": [2], "dtype": "float32", "may_overwrite": ["x"]},
    ]
    tasks = [{"id": "slice", "reads": ["w"], "writes": ["row"]}, {"id": "add", "reads": ["x", "row"], "writes": ["y"]}]
    arena = arena_of(planned(registers, tasks, inputs=["x"], outputs=["y"]))
    assert arena["x"] is arena["y"]
    kernels, weight = {"add": arena.xp.add}, arena.xp.arange(4, dtype="float32").reshape(2, 2)
    executor = memplan.Executor(arena, kernels, externals={"w": weight})
    arena["x"].fill(10)
    executor.run()
    assert arena["y"].tolist() == [12, 13]
    with pytest.raises(memplan.InputError, match="pass `feed`"):
        executor.run(iterations=2)
    with pytest.raises(memplan.InputError, match="no array for 'w'"):
        memplan.Executor(arena, kernels)
    with pytest.raises(memplan.InputError, match="of 16 B"):
        memplan.Executor(arena, kernels, externals={"w": weight[0]})
    with pytest.raises(memplan.InputError, match="no kernel for 'add'"):
        memplan.Executor(arena, {}, externals={"w": weight})


def test_a_failing_kernel_stops_every_chain():
    def failing(source, out):
        raise ZeroDivisionError

    executor = memplan.Executor(
        arena_of(line_of_tasks("pipelined", (0, 1, 2, 3))), {"double": double, "make_b": failing}
    )
    with pytest.raises(ZeroDivisionError, match="in task 'make_b', iteration 0"):
        executor.run(iterations=1000)


def test_the_example_learns_and_is_bit_identical_to_its_unshared_run(capsys):
    assert train_in_arena.main(["--device", arena_plans.DEVICE]) == 0
    shared, unshared, _ = (line.split() for line in capsys.readouterr().out.replace(",", "").splitlines())
    assert int(shared[1]) < int(unshared[1]) / 2
    assert float(shared[-1]) < float(shared[-3]) / 4


def test_training_from_an_unsafe_plan_gives_other_numbers():
    weights, data = train_in_arena.problem(8, [4, 8, 8, 2])
    plan = memplan.plan(memplan.load(train_in_arena.training_graph(8, [4, 8, 8, 2])))
    broken = moved(plan, "squares", plan.placements["h0"].offset)
    good, bad = (train_in_arena.train(arena_of(p, verify=False), weights, data, 3).tolist() for p in (plan, broken))
    assert np.isfinite(good).all() and good != bad
