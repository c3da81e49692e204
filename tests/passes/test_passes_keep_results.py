"""Random graphs with real arithmetic give the same results before and after every pass."""

import random
from dataclasses import replace

import pytest

import memplan
from arithmetic import arithmetic_graph, results, results_in_arena
from memplan.model.registry import all_passes
from random_graphs import EXECUTIONS

EFFORT = 0.01


def graphs(count, **odds):
    for seed in range(count):
        yield seed, memplan.load(arithmetic_graph(seed, EXECUTIONS[seed % 3], **odds))


def with_ranges(seed):
    rng, document = random.Random(seed), arithmetic_graph(seed, "pipelined")
    for register in [document["registers"][0], *rng.sample(document["registers"], 4)]:
        register["max_register_num"] = 3
    return memplan.load(document)


def passes_that_changed(seed, graph, passes, room):
    """Plans under a capacity of `room` times the plain plan's bytes, and checks the result."""
    options = {"effort": EFFORT, "mode": "blocks" if seed % 5 == 0 else "offsets", "keep_inputs": seed % 7 == 0}
    plain = memplan.plan(graph, **options).summary.arena_bytes
    capacity = room and int(plain * room)
    plan = memplan.plan(graph, capacity=capacity, **options, **dict.fromkeys(passes, True))
    wanted = results(graph)
    assert results(graph, plan.graph) == wanted, seed
    assert results_in_arena(graph, plan) == wanted, seed
    assert results_in_arena(graph, plan, seed) == wanted, seed
    assert plan.summary.arena_bytes <= max(plain, capacity or 0), seed
    return {record["pass"] for record in plan.passes if record["changed"]}


@pytest.mark.parametrize(
    ("name", "odds", "room", "count", "least"),
    [
        ("reorder", {}, None, 30, 7),
        ("overlap", {"window": 30}, None, 60, 6),
        ("across_chains", {}, 0.8, 30, 4),
        ("fuse", {"map": 12, "reverse": 4}, None, 60, 40),
        ("recompute", {}, 0.8, 20, 5),
    ],
)
def test_each_pass_alone(name, odds, room, count, least):
    assert sum(name in passes_that_changed(seed, graph, [name], room) for seed, graph in graphs(count, **odds)) >= least


def test_buffers_alone():
    assert sum("buffers" in passes_that_changed(seed, with_ranges(seed), ["buffers"], 1.5) for seed in range(12)) >= 2


def test_passes_together():
    seen = []
    for seed, graph in graphs(24, window=4):
        rng = random.Random(seed)
        passes = [name for name in all_passes() if name not in ("inplace", "buffers") and rng.random() < 0.85]
        if graph.execution == "pipelined":
            graph, passes = with_ranges(seed), [*passes, "buffers"]
        seen.append(passes_that_changed(seed, graph, passes, rng.choice([0.6, 0.8, 0.9])))
    assert sum(len(changed) >= 2 for changed in seen) >= 10


def test_a_plain_plan_computes_what_its_graph_does():
    for seed, graph in graphs(30):
        assert results_in_arena(graph, memplan.plan(graph, effort=EFFORT), seed) == results(graph), seed


def stacked(plan):
    """Everything that shares, at one offset."""
    spots = plan.placements.items()
    return replace(plan, placements={n: s._replace(offset=0) if s.mem_shared_id >= 0 else s for n, s in spots})


def unguarded(plan):
    return replace(plan, ctrl_registers=())


@pytest.mark.parametrize(("damage", "least"), [(stacked, 15), (unguarded, 3)])
def test_the_arithmetic_notices_an_unsafe_plan(damage, least):
    plans = ((seed, graph, damage(memplan.plan(graph, effort=EFFORT))) for seed, graph in graphs(24))
    assert sum(results_in_arena(graph, plan, seed) != results(graph) for seed, graph, plan in plans) >= least
