"""--buffers, held against a simulation of the pipelined rules and against trying every choice."""

import json
import random
from collections import defaultdict
from fractions import Fraction
from itertools import product

import pytest

import memplan
from graph_builders import chain
from memplan.formats.memplan_json.plans import write_plan
from memplan.solve import cpsat
from oracle import Oracle
from places import CORPUS, needs_corpus
from random_graphs import random_graph


def planned(document, **options):
    return memplan.plan(memplan.load(document), buffers=True, **options)


def copies(plan):
    return [register.register_num for register in plan.graph.registers]


def times(plan):
    return plan.passes[-1]["time_before"], plan.passes[-1]["time_after"]


def simulated_time(plan, settling=60, span=60):
    """Each task starts as soon as it may. The schedule soon repeats, and `span` is a multiple of its period."""
    oracle = Oracle(json.loads(write_plan(plan)))
    waits = defaultdict(set)
    for source, target, lag in oracle.edges():
        waits[target].add((source, lag))
    for name in plan.graph.inputs:
        for one, other in product(oracle.users(name), repeat=2):
            waits[other].add((one, oracle.registers[name].get("register_num", 1)))
    ends = {}
    for i in range(settling + span + 1):
        for task in plan.graph.tasks:
            ends[task.id, i] = task.cost + max(ends.get((source, i - lag), 0) for source, lag in waits[task.id])
    return Fraction(max(ends[t.id, settling + span] - ends[t.id, settling] for t in plan.graph.tasks)) / span


def ranged_graph(seed):
    rng, document = random.Random(seed), random_graph(seed, "pipelined", tasks=7)
    for task in document["tasks"]:
        task["cost"] = rng.randint(1, 5)
    free = [r for r in document["registers"][4:] if r["bytes"] and not {"view_of", "pinned_offset"} & set(r)]
    ranged = [document["registers"][0], *rng.sample(free, min(3, len(free)))]
    ranged = [register for register in ranged if "pinned_offset" not in register]
    for register in ranged:
        register.update(min_register_num=1, max_register_num=rng.choice([2, 2, 3]))
    return document, ranged


def every_choice(document, ranged, capacity):
    given = [register.get("register_num", 1) for register in ranged]
    for counts in [*product(*(range(1, register["max_register_num"] + 1) for register in ranged)), given]:
        for register, count in zip(ranged, counts, strict=True):
            register["register_num"] = count
        plan = memplan.plan(memplan.load(document), capacity=capacity)
        if plan.status == "fits":
            yield simulated_time(plan), plan.summary.arena_bytes


def test_the_choice_is_the_best_of_all_and_its_time_is_that_of_a_simulation():
    faster = 0
    for seed in [*range(10), 27]:
        document, ranged = ranged_graph(seed)
        plain = memplan.plan(memplan.load(document))
        capacity = [None, plain.summary.arena_bytes + 8, plain.summary.arena_bytes + 20][seed % 3]
        plan = planned(document, capacity=capacity)
        found = simulated_time(plan), plan.summary.arena_bytes
        assert found == min(every_choice(document, ranged, capacity)), seed
        if plan.passes[-1]["changed"]:
            before = simulated_time(memplan.plan(memplan.load(document), capacity=capacity))
            assert times(plan) == pytest.approx((before, found[0])), seed
            faster += found[0] < before
    assert faster >= 3


def test_a_second_copy_lets_writer_and_reader_run_at_once():
    plan = planned(chain([3, 2]))
    assert (copies(plan), times(plan)) == ([2], (5, 3))


def test_a_skip_connection_gets_a_copy_for_each_stage_that_it_spans():
    document = chain([1, 1, 1, 1], most=2**31 - 1)
    document["tasks"][3]["reads"].append("r0")
    plan = planned(document)
    assert (copies(plan), times(plan)[1]) == ([4, 2, 2], 1)


def test_scarce_bytes_go_to_the_slowest_pair():
    plan = planned(chain([1, 1, 4, 5], enable_mem_sharing=False), capacity=32)
    assert (copies(plan), times(plan)) == ([1, 1, 2], (9, 5))


def test_the_time_counts_the_ctrl_registers_of_shared_bytes():
    # r0 and r2 lie on each other, so t0 waits for t3. Two copies of r0 or r2 part them.
    plan = planned(chain([1, 1, 1, 1]), capacity=32)
    assert times(plan) == (4, 2) and simulated_time(plan) == 2 and not plan.ctrl_registers


@pytest.mark.parametrize(
    ("capacity", "status", "wanted"), [(16, "fits", [2]), (8, "fits", [1]), (4, "infeasible", [1])]
)
def test_copies_are_given_up_for_the_capacity(capacity, status, wanted):
    plan = planned(chain([3, 2], register_num=4), capacity=capacity)
    assert (plan.status, copies(plan)) == (status, wanted)


def test_a_missing_bound_is_the_given_number():
    document = chain([3, 2], register_num=3)
    del document["registers"][0]["min_register_num"]
    assert copies(planned(document)) == [3]


def test_many_choices_under_a_capacity():
    rng = random.Random(0)
    document = chain([rng.randint(1, 9) for _ in range(14)], most=2)
    plans = [planned(document, capacity=capacity, effort=0.1) for capacity in (100, 160, None)]
    found = [times(plan)[1] for plan in plans]
    assert times(plans[0])[0] > found[0] > found[1] > found[2] == max(task["cost"] for task in document["tasks"])
    assert [plan.status for plan in plans] == ["fits"] * 3
    assert found == pytest.approx([simulated_time(plan) for plan in plans])


def test_a_long_pipeline_reaches_its_slowest_task_with_little_effort():
    assert times(planned(chain([1, 2, 3] * 50), effort=0.01)) == (300, 3)


def test_a_solver_that_fails_leaves_the_plan_as_it_was(monkeypatch):
    monkeypatch.setattr(cpsat, "solve", lambda *_, **__: cpsat.SolverResult(None, False, 0))
    plan = planned(chain([3, 2]))
    assert copies(plan) == [1] and not plan.passes[-1]["changed"]


@pytest.mark.parametrize("costs", [[0, 0, 0], [1e-9, 1e18, 0.1], [0.1, 0.2, 0.3]])
def test_extreme_costs_and_sizes(costs):
    plan = planned(chain(costs, bytes=2**55 + 1))
    assert plan.passes[-1].get("time_after", 0) == max(costs)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (chain([1, 1]) | {"execution": "dataflow"}, "--execution pipelined"),
        (chain([1, 1], most=1), "nothing to choose"),
        (chain([1, 1], pinned_offset=0), "nothing to choose"),
        (chain([1, 1], register_num=5), "'r0' has register_num 5"),
    ],
)
def test_what_cannot_be_done_is_said(cli, tmp_path, document, words):
    (tmp_path / "graph.json").write_text(json.dumps(document))
    result = cli("plan", tmp_path / "graph.json", "--buffers")
    assert result.exit_code == 2 and words in result.output and "graph.json" in result.output


@needs_corpus
def test_a_oneflow_plan_gets_faster():
    plan = memplan.plan(memplan.load(CORPUS / "oneflow" / "tiny_mlp_infer.plan.pb.gz"), buffers=True)
    before, after = times(plan)
    assert after < 0.75 * before
