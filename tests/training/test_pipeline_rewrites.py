"""What the pipeline does to a program: each task must still find the values that it found before."""

import random
from collections import Counter

import pytest

import memplan
from memplan.training.pipeline.checkpoints import Recomputer
from memplan.training.pipeline.phases import assign_phases
from memplan.training.pipeline.planner import model_parts, plan_pipelines
from memplan.training.pipeline.program import without_views
from memplan.training.pipeline.splitting import split_backward
from pipeline_programs import mlp_training

ACTIVATION = 64 * 256 * 4


def random_training(seed):
    """With skips, views, changes in place, random operators, tied weights and an optimizer amid the backward pass."""
    rng, registers, tasks, values = random.Random(seed), [{"id": "x", "bytes": 64}], [], ["x"]

    def add(role, reads, updates=(), results=1, **more):
        names = [f"v{len(registers) + n}" for n in range(results)]
        registers.extend({"id": name, "bytes": 64 * rng.randint(1, 9)} for name in names)
        operands = {"reads": list(dict.fromkeys(reads)), "writes": names, "updates": list(updates)}
        tasks.append({"id": f"t{len(tasks)}", "role": role, "cost": rng.randint(1, 5), **operands, **more})
        return names

    layers, weights = [], []
    for n in range(rng.randint(6, 10)):
        if not weights or rng.random() < 0.85:
            weights.append(f"w{n}")
            registers.append({"id": weights[-1], "bytes": 256, rng.choice(["external", "persistable"]): True})
        given = [values[-1], rng.choice(values)]
        values += add("forward", [*given, weights[-1]], results=rng.randint(1, 2), effects=rng.random() < 0.15)
        if rng.random() < 0.2:
            add("forward", [], [values[-1]], results=0)
        elif rng.random() < 0.2:
            values += add("forward", [values[-1]])
            registers[-1] |= {"view_of": values[-2], "bytes": 64}
        layers.append((given, values[-1], weights[-1]))
    gradient, steps = values[-1], {}
    for given, result, weight in reversed(layers):
        if rng.random() < 0.5:
            gradient, dw = add("backward", [gradient, *given, result, weight], results=2)
        else:
            [dw] = add("backward", [gradient, *given])
            if gradient not in values and rng.random() < 0.4:
                add("backward", [result], [gradient], results=0)
            [gradient] = add("backward", [gradient, weight])
        steps.setdefault(weight, []).append(dw)
        if len(steps[weight]) == sum(weight == layer[2] for layer in layers):
            add("optimizer", steps[weight], [weight], results=0)
    return {"inputs": ["x"], "outputs": [values[-1]], "registers": registers, "tasks": tasks}


def operands_seen(graph):
    """For each task of the first program, what it or any stand-in finds in operands that are not state."""
    values = {register.id: hash(register.id) for register in graph.registers}
    state = {r.id for r in graph.registers if r.persistable and not r.id.endswith(" sum")}
    seen = {}
    for task in graph.tasks:
        found = frozenset(values[name] for name in task.reads + task.updates if name not in state)
        if task.op == "accumulate":
            values[task.updates[0]] = values[task.reads[0]]
        elif task.op != "feed":
            original = task.clone_of or task.id.removesuffix(" W")
            seen.setdefault(original, set()).add(found)
            values |= {name: hash((original, name.split("~")[0], found)) for name in task.writes + task.updates}
    return seen


@pytest.mark.parametrize("seed", range(40))
def test_every_rewrite_keeps_what_each_task_reads(seed):
    staged, parts, _ = model_parts(memplan.load(random_training(seed)), 1 + seed % 3, 1)
    expected = operands_seen(without_views(staged))
    program = assign_phases(staged)
    recomputer = Recomputer(program)
    remade = recomputer.apply_choices({part: recomputer.choices(part, 8)[-1] for part in range(parts)})
    for changed in (program, split_backward(program), remade, split_backward(remade)):
        assert operands_seen(changed.graph) == expected
    assert not [task for task in remade.graph.tasks if task.clone_of and task.effects]


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_get_plans(seed):
    graph = memplan.load(random_training(seed))
    schedules = ["1f1b", "gpipe", "interleaved", "zb-h1"]
    for figures in plan_pipelines(graph, schedules, 3, stages=2, recompute=seed % 2 == 1, effort=0.01):
        plan = figures.plan
        assert memplan.verify(plan) == []
        assert sum(stage.arena_bytes for stage in figures.stages) == plan.summary.arena_bytes
        runs = Counter(task.id.partition("@")[0] for task in plan.graph.tasks)
        assert [count for name, count in runs.items() if name.endswith("/forward")] == [3] * 2 * figures.chunks
        assert all(count == 1 for name, count in runs.items() if "optimizer" in name)


def test_an_optimizer_that_worked_in_a_gradients_bytes_leaves_the_accumulator_alone():
    document = mlp_training(2, 2)
    document["registers"] += [
        {"id": "clipped", "shape": [256, 256], "dtype": "float32", "may_overwrite": ["dw0"]},
        {"id": "unused", "bytes": 4, "persistable": True},
    ]
    document["tasks"].append({"id": "clip", "role": "optimizer", "stage": 0, "reads": ["dw0"], "writes": ["clipped"]})
    document["outputs"].append("unused")
    plan = memplan.pipeline(document, microbatches=2, recompute=True).plan
    assert {r.id: r.bytes for r in plan.graph.registers}["stage0/optimizer/workspace"] == 256 * 256 * 4


def recomputed(layers, stages, schedule="1f1b", **options):
    graph = memplan.load(mlp_training(layers, stages))
    return plan_pipelines(graph, [schedule], 8, effort=0.01, **options)[0]


def test_only_the_stages_that_do_not_fit_recompute_and_no_more_than_they_must():
    plain = recomputed(32, 4).stages
    costs = []
    for capacity in (plain[0].arena_bytes - 1, plain[1].arena_bytes, plain[2].arena_bytes):
        figures = recomputed(32, 4, capacity=capacity, recompute=True)
        plan = figures.plan
        assert plan.status == "fits"
        assert [stage.extra_cost > 0 for stage in figures.stages] == [stage.arena_bytes > capacity for stage in plain]
        assert plan.summary.extra_cost == pytest.approx(sum(s.busy for s in figures.stages) - 8 * 32 * 3)
        costs.append(plan.summary.extra_cost)
    assert 0 < costs[0] <= 8 * 2 * 0.25  # an activation function or two for each micro-batch
    assert costs == sorted(set(costs))


def test_recomputing_keeps_only_a_stages_input_when_many_microbatches_are_in_flight():
    plan = recomputed(4, 2, "gpipe", recompute=True).plan
    assert not [register for register in plan.graph.registers if "forward/kept" in register.id]


def test_checkpoints_help_a_stage_with_one_microbatch_in_flight():
    plain, small = (recomputed(32, 1, recompute=flag).stages[0] for flag in (False, True))
    assert plain.activation_bytes >= 64 * ACTIVATION
    assert small.activation_bytes <= 24 * ACTIVATION
    assert small.extra_cost <= 8 * 32  # no task runs more than twice


@pytest.mark.parametrize("adder", [0, 3])
def test_tied_weights_count_on_both_stages_wherever_their_gradients_are_added(adder):
    document = mlp_training(4, 4)
    tasks = [task for task in document["tasks"] if task["id"] != "step3"]
    for task in tasks:
        task["reads"] = ["w0" if name == "w3" else name for name in task["reads"]]
    document["registers"].append({"id": "both", "shape": [256, 256], "dtype": "float32"})
    adding = {"id": "add", "role": "backward", "cost": 0, "reads": ["dw0", "dw3"], "writes": ["both"]}
    tasks[-3]["reads"] = ["both"]
    document["tasks"] = [*tasks[:-3], {**adding, "stage": adder}, *tasks[-3:]]
    for figures in plan_pipelines(memplan.load(document), ["1f1b", "zb-h1"], 8, stages=4, effort=0.01):
        assert [stage.weight_bytes for stage in figures.stages] == [256 * 256 * 4] * 4
        assert figures.bubble == pytest.approx(3 / 11 if figures.schedule == "1f1b" else 3 / 27)
