"""Pipeline schedules. Every figure is read from an unrolled plan; the formulas stand only here."""

import json
import re
from dataclasses import replace
from itertools import product

import pytest

import memplan
from memplan.training.pipeline import unrolling
from memplan.training.pipeline.planner import plan_pipelines
from memplan.training.pipeline.schedules import device_orders
from pipeline_programs import mlp_training
from places import ROOT

ACTIVATION, WEIGHT = 64 * 256 * 4, 256 * 256 * 4
SHAPES = [(1, 1), (1, 3), (2, 1), (2, 5), (4, 2), (4, 4), (4, 9), (6, 3)]
TORCH_ORDERS = json.loads((ROOT / "tests" / "data" / "torch_schedules.json").read_text())


def planned(document, schedule, microbatches, **options):
    return plan_pipelines(memplan.load(document), [schedule], microbatches, effort=0.01, **options)[0]


def uniform(schedule, stages, microbatches, chunks=1, **options):
    parts = stages * chunks
    cut = {"stages": stages, "chunks": chunks} if chunks > 1 else {}
    return planned(mlp_training(parts, parts, **options), schedule, microbatches, **cut)


def held_at_once(plan, stage):
    """Counted from the registers, apart from the code under test: the copies of what a forward keeps."""
    kept = {r.id for r in plan.graph.registers if re.fullmatch(rf"stage{stage}/forward/kept@\d+", r.id)}
    last = {name: task.order_in_graph for task in plan.graph.tasks for name in kept.intersection(task.reads)}
    first = {name: task.order_in_graph for task in plan.graph.tasks for name in kept.intersection(task.writes)}
    return max(sum(first[name] <= now <= last[name] for name in kept) for now in first.values())


@pytest.mark.parametrize(("stages", "microbatches"), SHAPES)
@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_in_flight_and_bubble(schedule, stages, microbatches):
    figures = uniform(schedule, stages, microbatches)
    plan = figures.plan
    expected = [min(microbatches, stages - i) if schedule == "1f1b" else microbatches for i in range(stages)]
    assert [stage.in_flight for stage in figures.stages] == expected
    assert [held_at_once(plan, stage) for stage in range(stages)] == expected
    assert figures.bubble == pytest.approx((stages - 1) / (microbatches + stages - 1))
    assert sum(stage.arena_bytes for stage in figures.stages) == plan.summary.arena_bytes


def test_the_bubble_follows_the_costs():
    document = mlp_training(3, 3)
    for task in document["tasks"]:
        task["cost"] *= 4 if task["stage"] == 2 else 1
    figures = planned(document, "1f1b", 5)
    # The last stage is never idle from its first forward to its last backward.
    assert figures.time == pytest.approx(2 * 1 + 5 * 12 + 2 * 2)
    assert figures.bubble == pytest.approx(1 - 5 * (3 + 3 + 12) / (3 * 66))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("stages", "microbatches"), [(1, 2), (2, 4), (4, 8), (5, 11)])
def test_zb_h1_has_its_published_bubble_and_memory(stages, microbatches, split):
    figures = uniform("zb-h1", stages, microbatches, split=split)
    forward = backward = weights = 1
    assert figures.time - 3 * microbatches == pytest.approx((stages - 1) * (forward + backward - weights))
    for i, stage in enumerate(figures.stages, 1):
        kinds = "".join(busy.slot.kind for busy in figures._slots[stage.stage])
        counts = [[kinds[:now].count(kind) for kind in "FBW"] for now in range(len(kinds))]
        assert max((f - b, b - w) for f, b, w in counts) == (stages - i + 1, i - 1)
        assert stage.in_flight == stages


def test_zb_h1_with_a_short_weight_pass():
    document = mlp_training(4, 4, split=True)
    for task in document["tasks"]:
        task["cost"] = {"fc_weight_grad": 0.5, "fc_input_grad": 1.5}.get(task["id"][:-1], task["cost"])
    assert planned(document, "zb-h1", 12).time - 3 * 12 == pytest.approx((4 - 1) * (1 + 1.5 - 0.5))


def test_zb_h1_keeps_the_operands_of_w_until_w():
    plan = uniform("zb-h1", 2, 4, split=True).plan
    sizes = {register.id: register.bytes for register in plan.graph.registers if not register.persistable}
    [task] = [task for task in plan.graph.tasks if task.id == "stage1/weight_grad@0"]
    assert sum(sizes[name] for name in task.reads) == 2 * ACTIVATION  # the layer's input, and its result's gradient


@pytest.mark.parametrize(("stages", "microbatches", "chunks"), [(2, 4, 2), (4, 8, 2), (4, 12, 3), (1, 3, 2)])
def test_interleaving_has_its_published_bubble_and_memory(stages, microbatches, chunks):
    figures = uniform("interleaved", stages, microbatches, chunks)
    work = figures.stages[0].busy
    assert (figures.time - work) / work == pytest.approx((stages - 1) / (chunks * microbatches))
    assert figures.stages[0].in_flight == stages * chunks + stages - 1  # 1F1B's, times 1 + (p - 1) / (p v)


@pytest.mark.parametrize("schedule", ["interleaved", "zb-h1"])
def test_any_number_of_microbatches_runs(schedule):
    for stages, microbatches in product((3, 5), (1, 2, 4, 7, 11)):
        figures = uniform(schedule, stages, microbatches, 2 if schedule == "interleaved" else 1)
        assert figures.microbatches == microbatches
        assert len({stage.busy for stage in figures.stages}) == 1


@pytest.mark.parametrize("case", TORCH_ORDERS, ids=lambda case: "-".join(map(str, list(case.values())[1:5])))
def test_orders_are_those_of_torch(case):
    schedule = {"1F1B": "1f1b", "GPipe": "gpipe", "Interleaved1F1B": "interleaved"}[case["schedule"]]
    figures = uniform(schedule, case["stages"], case["microbatches"], case["chunks"])
    for stage, theirs in zip(figures.stages, case["orders"], strict=True):
        slots = [busy.slot for busy in figures._slots[stage.stage]]
        if schedule == "1f1b":  # torch numbers the last stage's forwards from 1
            assert [slot.kind for slot in slots] == re.findall("[FB]", theirs)
        else:
            ours = [f"{s.chunk * case['stages'] + stage.stage}{s.kind}{s.microbatch}" for s in slots]
            assert ours == re.findall(r"\d+[FB]\d+", theirs)


def test_state_counts_once_and_only_gpipe_grows_with_the_microbatches():
    sizes = {}
    for schedule, microbatches in product(("1f1b", "gpipe"), (4, 8)):
        stage = planned(mlp_training(6, 2), schedule, microbatches).stages[0]
        assert (stage.weight_bytes, stage.gradient_bytes, stage.optimizer_bytes) == (3 * WEIGHT,) * 3
        sizes[schedule, microbatches] = stage.activation_bytes
    assert sizes["1f1b", 4] == sizes["1f1b", 8] < sizes["gpipe", 4]
    assert sizes["gpipe", 8] - sizes["gpipe", 4] == 4 * 6 * ACTIVATION


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe", "interleaved", "zb-h1"])
def test_ctrl_registers_hold_the_schedule_and_none_for_memory_is_redundant(schedule):
    figures = uniform(schedule, 3, 4, 2 if schedule == "interleaved" else 1)
    plan = figures.plan
    assert plan.graph.execution == "dataflow"
    for_memory = tuple(ctrl for ctrl in plan.ctrl_registers if ctrl.reason == "memory")
    assert for_memory
    assert memplan.verify(replace(plan, ctrl_registers=for_memory))
    for ctrl in for_memory:
        assert memplan.verify(replace(plan, ctrl_registers=tuple(c for c in plan.ctrl_registers if c != ctrl)))
    for stage in figures.stages:  # the simulation knows only of edges and ctrl registers
        assert all(
            one.end <= other.start
            for one, other in zip(figures._slots[stage.stage], figures._slots[stage.stage][1:], strict=False)
        )


def test_a_schedule_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(unrolling, "device_orders", lambda *given: [own[::-1] for own in device_orders(*given)])
    with pytest.raises(memplan.InputError, match=r"would deadlock: 'stage\d/backward.*' waits for 'stage\d/"):
        memplan.pipeline(mlp_training(4, stages=2), microbatches=2)
