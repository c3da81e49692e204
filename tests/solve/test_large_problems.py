"""The packer's ways with huge, streaming and perfectly full problems. `memplan.pack` verifies every answer."""

import json
import random

import numpy as np
import pytest

import memplan
from generators import scattered, tiling
from memplan import _native
from memplan.formats.memplan_json.plans import write_plan
from memplan.solve.holes import ENDLESS, Holes
from memplan.util.bulk import ints
from release_inputs import exclusive_chains, pinned_chains


def packed(instance, **options):
    return memplan.pack(instance.lower, instance.upper, instance.size, **options)


@pytest.mark.parametrize("seed", [10, 11, 12])
def test_a_perfect_tiling_ends_near_its_optimum(seed):
    one, other = (packed(tiling(1000, seed), effort=0.02, threads=threads) for threads in (1, 2))
    assert one.height <= 1.05 * 1024
    assert list(one.offsets) == list(other.offsets)


@pytest.mark.parametrize("live", [100, 3000])
def test_a_huge_problem_is_improved_alike_on_any_threads(live):
    instance = scattered(140_000, 0, live)
    first, one, other = (packed(instance, effort=e, threads=t) for e, t in ((0, 1), (0.08, 1), (0.08, 2)))
    assert one.height < first.height
    assert list(one.offsets) == list(other.offsets)


def test_a_stream_of_two_sizes_is_at_its_floor_at_once():
    starts = np.arange(0, 6000, 10)
    lower, upper = np.append(starts, starts + 3), np.append(starts + 1000, starts + 25)
    size = np.repeat([30, 1], len(starts))
    found = memplan.pack(lower, upper, size, effort=0)
    assert found.height <= 30 * 100 + 3


def test_an_order_is_not_brought_so_near_the_given_one_that_it_cannot_be_packed():
    count = 400
    registers = [{"id": f"{kind}{i}", "bytes": 64 + i % 7 if kind == "a" else 1} for kind in "ab" for i in range(count)]
    tasks = [{"id": f"t{i}", "writes": [f"a{i}"]} for i in range(count)]
    tasks += [{"id": f"u{i}", "reads": [f"a{i}"], "writes": [f"b{i}"]} for i in range(count)]
    graph = memplan.load({"registers": registers, "tasks": tasks, "outputs": [f"b{i}" for i in range(count)]})
    assert memplan.plan(graph, reorder=True).summary.arena_bytes == count + 64


@pytest.mark.parametrize("seed", range(10))
def test_holes_are_the_bytes_that_were_never_taken(seed):
    rng, holes, taken = random.Random(seed), Holes(), set()
    for _ in range(12):
        offset, size = rng.randrange(100), rng.randint(1, 9)
        holes.take(ints([offset]), ints([size]))
        taken.update(range(offset, offset + size))
        found = sorted(holes.lowest(0, None))
        assert [byte for start, end in found for byte in range(start, min(end, 120))] == sorted({*range(120)} - taken)
        assert found[-1][1] == ENDLESS


@pytest.mark.parametrize("mode", ["offsets", "blocks"])
def test_each_of_many_pinned_chains_meets_only_a_few_obstacles(monkeypatch, mode):
    sizes, real = [], _native.pack
    monkeypatch.setattr(
        _native, "pack", lambda size, *rest, **more: sizes.append(len(size)) or real(size, *rest, **more)
    )
    plan = memplan.plan(memplan.load(pinned_chains(300)), mode=mode)
    assert plan.summary.arena_bytes == 299 * 1024 + 64 * (1 + 299 % 7)  # the end of the highest pin
    assert sum(sizes) < 300 * 60


def test_a_deadlock_is_found_among_many_interleaved_chains():
    document = exclusive_chains(500)
    tasks = {task["id"]: task for task in document["tasks"]}
    tasks["t7.2"]["after"] = ["t400.0"]
    plan = memplan.plan(memplan.load(document), effort=0)
    stuck = memplan.load_plan(json.loads(write_plan(plan)) | {"ctrl_registers": [{"from": "t7.0", "to": "t400.1"}]})
    assert [str(fault) for fault in memplan.verify(stuck)] == [
        "the exclusive chains 7, 400 wait for each other, so neither can run first"
    ]
    tasks["t400.1"]["after"] = ["t7.0"]
    with pytest.raises(memplan.InputError, match="chains 7, 400 wait for each other"):
        memplan.load(document)
