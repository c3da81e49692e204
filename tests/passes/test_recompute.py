"""`--recompute`: what it reaches, and what it must never clone."""

import json
import random
import subprocess
from dataclasses import replace

import pytest

import memplan
from arithmetic import arithmetic_graph, results, results_in_arena
from places import MEMPLAN, SAMPLES
from recompute_cases import training_chain

KIB = 1024


def planned(document, capacity=None, effort=0.1, **options):
    return memplan.plan(memplan.load(document), recompute=True, capacity=capacity, effort=effort, **options)


def clones(plan):
    return [task for task in plan.graph.tasks if task.clone_of]


def named(items, name):
    return next(item for item in items if (item["id"] if isinstance(item, dict) else item.id) == name)


def detour():
    """`kept` idles while `big` sets the peak at 130 bytes. With a clone of `make` it is 102."""
    sizes = {"kept": 28, "small": 1, "big": 100, "rest": 1, "y": 1}
    return {
        "outputs": ["y"],
        "registers": [{"id": name, "bytes": size} for name, size in sizes.items()]
        + [{"id": name, "bytes": 4, "external": True} for name in ("w", "mean")],
        "tasks": [
            {"id": "make", "reads": ["w"], "writes": ["kept"], "cost": 3},
            {"id": "shrink", "reads": ["kept"], "writes": ["small"], "cost": 10},
            {"id": "grow", "reads": ["small"], "writes": ["big"], "cost": 10},
            {"id": "sum", "reads": ["big"], "writes": ["rest"], "cost": 10},
            {"id": "join", "reads": ["kept", "rest"], "writes": ["y"], "cost": 10},
        ],
    }


def test_a_chain_of_64_layers_fits_20_kib_for_less_than_a_forward_pass():
    plan = planned(training_chain(64), "20KiB", effort=1)
    assert plan.status == "fits" and plan.summary.arena_bytes <= 20 * KIB
    assert plan.summary.extra_cost == sum(task.cost for task in clones(plan)) <= 46


def test_with_no_capacity_it_spends_at_most_a_third_more():
    plan = planned(training_chain(64), effort=0.5)
    assert plan.summary.extra_cost <= (64 + 1 + 2 * 64) / 3
    assert plan.summary.arena_bytes <= 14 * KIB


def test_a_capacity_out_of_reach_gives_the_lowest_that_it_found():
    plan = planned(training_chain(5), 1)
    assert (plan.status, plan.summary.arena_bytes) == ("infeasible", 4 * KIB)


def test_a_graph_that_fits_is_left_alone():
    assert not clones(planned(detour(), 130))


def test_a_clone_keeps_the_keys_of_its_original():
    document = detour()
    document["tasks"][0] |= {"op": "tile", "layer": "a.b", "kind": "injective", "role": "forward", "attrs": {"n": 7}}
    document["registers"][0] |= {"shape": [7], "dtype": "float32", "attrs": {"m": 1}}
    plan = planned(document, 110)
    (clone,) = clones(plan)
    graph = plan.graph
    assert replace(clone, id="make", writes=("kept",), order_in_graph=0, clone_of=None) == graph.tasks[0]
    assert replace(named(graph.registers, clone.writes[0]), id="kept") == graph.registers[0]
    assert named(graph.tasks, "join").reads == (*clone.writes, "rest")
    assert (clone.clone_of, plan.summary.extra_cost, plan.status) == ("make", 3, "fits")


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("make", {"effects": True}),
        ("make", {"updates": ["mean"]}),
        ("make", {"op": "batch_norm", "reads": ["w", "mean"], "updates": ["mean"]}),
        ("make", {"updates": ["mean", "w"], "statistics": ["mean"]}),
        ("grow", {"updates": ["w"]}),
        ("shrink", {"updates": ["kept"]}),
    ],
)
def test_what_would_give_another_result_is_not_cloned(task, keys):
    document = detour()
    named(document["tasks"], task).update(keys)
    assert not clones(planned(document, 110))


def test_a_clone_runs_before_its_operand_is_updated():
    document = detour()
    document["tasks"].insert(4, {"id": "step", "reads": ["rest"], "updates": ["w"]})
    order = [task.clone_of or task.id for task in planned(document, 110).graph.tasks]
    assert order == ["make", "shrink", "grow", "sum", "make", "step", "join"]


@pytest.mark.parametrize("keys", [{"op": "batch_norm"}, {"reads": ["w", "mean"], "statistics": ["mean"]}])
def test_a_clone_of_a_batch_norm_leaves_its_statistics_alone(keys):
    document = detour()
    document["tasks"][0] |= {"updates": ["mean"], **keys}
    plan = planned(document, 110)
    (clone,) = clones(plan)
    assert (clone.reads, clone.updates, clone.statistics) == (("w",), (), ())
    assert plan.graph.tasks[0].updates == ("mean",)


@pytest.mark.parametrize("has_task", [False, True])
def test_a_view_of_a_recomputed_result_is_made_again(has_task):
    document = detour()
    document["registers"].append({"id": "half", "bytes": 14, "view_of": "kept", "view_offset": 14})
    document["tasks"][-1]["reads"] = ["half", "rest"]
    if has_task:
        document["tasks"].insert(1, {"id": "slice", "reads": ["kept"], "writes": ["half"], "cost": 1})
    plan = planned(document, 110)
    view = named(plan.graph.registers, named(plan.graph.tasks, "join").reads[0])
    assert (view.view_of, view.view_offset) == (clones(plan)[0].writes[0], 14)
    assert (plan.status, plan.summary.extra_cost) == ("fits", 3 + has_task)


def test_new_ids_avoid_those_in_use():
    document = detour()
    document["tasks"][1]["id"] = "make~1"
    document["registers"].append({"id": "kept~1", "bytes": 1, "external": True})
    (clone,) = clones(planned(document, 110))
    assert (clone.id, clone.writes) == ("make~2", ("kept~2",))


def test_the_capacity_counts_what_cannot_share():
    document = training_chain(16)
    document["registers"].append({"id": "state", "bytes": 5 * KIB, "persistable": True})
    assert planned(document, 15 * KIB).summary.arena_bytes == 15 * KIB


@pytest.mark.parametrize("dear_size", [KIB - 1, KIB + 1])
def test_of_two_chains_the_cheaper_one_recomputes(dear_size):
    cheap, dear = training_chain(20), training_chain(20, dear_size, chain=1, cost=50, prefix="dear ")
    plan = planned({key: cheap[key] + dear[key] for key in cheap}, 22 * dear_size + 16 * KIB)
    assert plan.status == "fits"
    assert {task.chain_id for task in clones(plan)} == {0}


def test_exclusive_chains_each_get_the_whole_capacity():
    one, other = training_chain(20), training_chain(20, chain=1, prefix="other ")
    plan = planned({key: one[key] + other[key] for key in one} | {"exclusive_chains": [[0, 1]]}, 14 * KIB)
    assert plan.status == "fits" and plan.summary.extra_cost < 2 * 14
    assert {task.chain_id for task in clones(plan)} == {0, 1}


def test_a_memory_with_no_capacity_is_left_alone():
    near, far = training_chain(20), training_chain(20, prefix="far ")
    far["registers"] = [register | {"memory": "far"} for register in far["registers"]]
    plan = planned({key: near[key] + far[key] for key in near}, {"far": 12 * KIB})
    assert (plan.memories["default"].bytes, plan.memories["far"].bytes) == (22 * KIB, 12 * KIB)


@pytest.mark.parametrize("mode", ["offsets", "blocks"])
def test_a_real_training_step_is_packed_within_the_capacity(mode):
    path = SAMPLES / "paddle" / "lenet_train.json.gz"
    given = memplan.plan(memplan.load(path), mode=mode, reorder=True, effort=0.2).summary
    plan = planned(path, given.arena_bytes - given.shared_bytes // 40, effort=0.2, mode=mode, reorder=True)
    assert plan.status == "fits" and clones(plan)


def test_results_stay_the_same_under_any_options():
    cloned = 0
    for seed in range(24):
        rng = random.Random(seed)
        document = arithmetic_graph(seed, rng.choice(["sequential", "dataflow", "pipelined"]), tasks=16)
        flags = {name: rng.random() < 0.5 for name in ("reorder", "across_chains", "inplace", "keep_inputs")}
        graph, plan = memplan.load(document), planned(document, rng.choice([None, 1]), effort=0.01, **flags)
        assert results(graph) == results(graph, plan.graph) == results_in_arena(graph, plan, seed), seed
        originals = [task.id for task in plan.graph.tasks if not task.clone_of]
        assert flags["reorder"] or originals == [task.id for task in graph.tasks]
        cloned += bool(clones(plan))
    assert cloned >= 10


def test_the_command_gives_the_same_bytes_whatever_the_threads_and_hash_seed(tmp_path, monkeypatch):
    (tmp_path / "graph.json").write_text(json.dumps(arithmetic_graph(3, tasks=80)))
    for number in "12":
        monkeypatch.setenv("PYTHONHASHSEED", number)
        flags = ["--recompute", "--reorder", "--effort", "0.1", "--threads", number]
        subprocess.run([*MEMPLAN, "plan", "graph.json", "-o", f"{number}.json", *flags], cwd=tmp_path, check=True)
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "2.json").read_bytes()
    assert clones(memplan.load_plan(tmp_path / "1.json"))
