"""Small plans to run, and ways to break a plan."""

from dataclasses import replace

import memplan
from memplan.arena.devices import choose_device
from memplan.arena.pattern_run import run_patterns

DEVICE = "cpu"  # pytest's --device makes it "cuda"


def planned(registers, tasks, **keys):
    return memplan.plan(memplan.load({"registers": registers, "tasks": tasks, **keys}))


def moved(plan, name, offset):
    return replace(plan, placements={**plan.placements, name: plan.placements[name]._replace(offset=offset)})


def without_ctrl(plan, index):
    return replace(plan, ctrl_registers=plan.ctrl_registers[:index] + plan.ctrl_registers[index + 1 :])


def arena_of(plan, **options):
    return memplan.Arena(plan, device=DEVICE, **options)


def corruptions(plan, **settings):
    return run_patterns(plan, choose_device(DEVICE), **settings).corruptions


def line_of_tasks(execution="sequential", chains=(0, 0, 0, 0), copies=1, **keys):
    """x -> a -> b -> c -> y, each a step of `double`."""
    names = ["x", "a", "b", "c", "y"]
    registers = [{"id": name, "shape": [16], "dtype": "int64", "register_num": copies} for name in names]
    tasks = [
        {"id": f"make_{result}", "op": "double", "reads": [source], "writes": [result], "chain_id": chain}
        for source, result, chain in zip(names, names[1:], chains, strict=False)
    ]
    return planned(registers, tasks, execution=execution, inputs=["x"], outputs=["y"], **keys)
