"""Sharing between chains: free where the graph orders them, and paid for with ctrl registers where a capacity asks."""

import json

import pytest

import memplan
from memplan.formats.memplan_json.plans import write_plan
from oracle import is_safe
from random_graphs import EXECUTIONS, random_graph


def fork_and_join(execution="sequential"):
    """Chains 1 and 2 run side by side, after chain 0 and before chain 3. Each has 100 B of its own."""
    registers, tasks = [], []
    for chain, inputs in enumerate([[], ["done0"], ["done0"], ["done1", "done2"]]):
        registers += [{"id": f"work{chain}", "bytes": 100}, {"id": f"done{chain}", "bytes": 0}]
        tasks.append({"id": f"start{chain}", "reads": inputs, "writes": [f"work{chain}"], "chain_id": chain})
        tasks.append({"id": f"end{chain}", "reads": [f"work{chain}"], "writes": [f"done{chain}"], "chain_id": chain})
    return memplan.load({"execution": execution, "registers": registers, "tasks": tasks})


@pytest.mark.parametrize("mode", ["offsets", "blocks"])
@pytest.mark.parametrize("execution", ["sequential", "dataflow"])
def test_ordered_chains_share_for_nothing_and_parallel_ones_only_for_a_capacity(execution, mode):
    graph = fork_and_join(execution)
    assert memplan.plan(graph, mode=mode).summary.arena_bytes == 400
    for capacity in (None, 200):
        free = memplan.plan(graph, mode=mode, across_chains=True, capacity=capacity)
        assert (free.summary.arena_bytes, free.ctrl_registers, free.status) == (200, (), "fits")
    paid = memplan.plan(graph, mode=mode, across_chains=True, capacity=199)
    assert (paid.summary.arena_bytes, paid.summary.ctrl_registers) == (100, 1)
    assert paid.ctrl_registers[0][:3] == ("end1", "start2", 0)
    assert paid.passes[0]["added_ctrl_registers"] == 1


def test_overlapping_iterations_leave_nothing_free():
    graph = fork_and_join("pipelined")
    assert memplan.plan(graph, across_chains=True).summary.arena_bytes == 400
    assert memplan.plan(graph, across_chains=True, capacity=100).status == "fits"


def crossing(plan):
    chain = {task.id: task.chain_id for task in plan.graph.tasks}
    return [ctrl for ctrl in plan.ctrl_registers if chain[ctrl.source] != chain[ctrl.target]]


@pytest.mark.parametrize("mode", ["offsets", "blocks"])
@pytest.mark.parametrize("execution", EXECUTIONS)
def test_random_plans_are_safe_no_larger_and_need_each_ctrl_register(execution, mode):
    gains = [0, 0]
    for seed in range(80):
        graph = memplan.load(random_graph(seed, execution))
        options = {"mode": mode, "effort": 0.02, "keep_inputs": seed % 5 == 0}
        apart = memplan.plan(graph, **options)
        free, paid = (memplan.plan(graph, across_chains=True, capacity=limit, **options) for limit in (None, 1))
        if execution != "pipelined":
            assert not crossing(free), seed
        for index, plan in enumerate((free, paid)):
            summary, document = plan.summary, json.loads(write_plan(plan))
            assert summary.lower_bound_bytes <= summary.arena_bytes <= apart.summary.arena_bytes, seed
            assert sum(region.bytes for region in plan.regions) <= summary.arena_bytes, seed
            assert is_safe(document), seed
            for ctrl in document["ctrl_registers"]:
                assert not is_safe(document | {"ctrl_registers": [c for c in document["ctrl_registers"] if c != ctrl]})
            gains[index] += summary.arena_bytes < apart.summary.arena_bytes
    assert gains[1] > 15
    assert gains[0] > 5 or execution == "pipelined"
