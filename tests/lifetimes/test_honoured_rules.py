"""What a graph asks for is done safely, refused, or named in a note."""

import json
import random
from dataclasses import replace

import pytest

import memplan
from memplan.arena.devices import choose_device
from memplan.arena.pattern_run import run_patterns
from memplan.arena.turns import DeadlockError
from memplan.model.plans import Memory, Placement
from memplan.passes.driver import placer, planning
from memplan.verifier import Verification
from places import FAULTS


def document(name):
    return json.loads((FAULTS / f"{name}.json").read_text())


def kinds(plan):
    return {fault.kind for fault in memplan.verify(plan)}


@pytest.mark.parametrize(
    ("operand", "result", "in_place"),
    [
        ((16, "int8"), (16, "float32"), False),
        ((16, "float32"), (16, "int8"), False),
        ((1, "float32"), (16, "float32"), False),
        ((16, "float32"), (15, "float32"), True),
        ((16, "int32"), (16, "float32"), True),
    ],
)
def test_rounding_does_not_make_two_sizes_alike(operand, result, in_place):
    graph = document("inplace_widening")
    for register, (length, dtype) in zip(graph["registers"], (operand, result), strict=True):
        register.update(shape=[length], dtype=dtype)
    plan = memplan.plan(memplan.load(graph))
    assert plan.summary.arena_bytes == (64 if in_place else 128)
    forced = replace(plan, placements={"a": Placement(0, 0), "b": Placement(0, 0, "a")})
    assert kinds(forced) == (set() if in_place else {"inplace"})


@pytest.mark.parametrize(("operand", "result", "arena"), [(16, 64, 128), (64, 16, 128), (60, 64, 64)])
def test_with_no_dtypes_a_factor_of_two_is_taken_for_a_cast(operand, result, arena):
    graph = document("inplace_widening")
    graph["registers"] = [{"id": "a", "bytes": operand}, {"id": "b", "bytes": result, "may_overwrite": ["a"]}]
    assert memplan.plan(memplan.load(graph)).summary.arena_bytes == arena


def test_every_copy_is_aligned_or_the_graph_is_refused():
    graph = memplan.load(FAULTS / "copy_alignment.json")
    with pytest.raises(memplan.InputError, match=r"'a' must be aligned to 64, but its 2 copies lie 10 bytes apart"):
        memplan.plan(graph)
    plan = memplan.plan(graph, align=64)
    assert plan.summary.arena_bytes == 128
    assert kinds(replace(plan, graph=graph, memories={"default": Memory(20, 64)})) == {"alignment"}


def test_a_view_asks_its_alignment_of_every_copy_too():
    graph = document("copy_alignment")
    graph["registers"] = [
        {"id": "a", "bytes": 10, "register_num": 2},
        {"id": "v", "view_of": "a", "shape": [2], "dtype": "float32"},
    ]
    with pytest.raises(memplan.InputError, match="aligned to 4"):
        memplan.plan(memplan.load(graph))


def test_exclusive_chains_that_repeat_in_step_are_refused(cli):
    for command in ("plan", "run"):
        result = cli(command, FAULTS / "exclusive_deadlock.json")
        assert result.exit_code == 2
        assert "the exclusive chains 0, 1 wait for each other" in result.stderr
    graph = document("exclusive_deadlock")
    graph["registers"][0]["register_num"] = 2
    assert cli("run", "-", stdin=json.dumps(graph)).exit_code == 0


def repeating_graph(seed):
    rng, count = random.Random(seed), 6
    runs = [rng.choice([1, 2, 2, 3, 3]) for _ in range(2)]
    tasks = [
        {
            "id": f"t{index}",
            "reads": [f"r{other}" for other in rng.sample(range(index), min(index, rng.randrange(3)))],
            "writes": [f"r{index}"],
            "updates": ["state"] * (rng.random() < 0.1),
            "chain_id": (chain := index if index < 2 else rng.randrange(4)),
            "runs": runs[chain % 2 if rng.random() < 0.9 else 0],
        }
        for index in range(count)
    ]
    registers = [{"id": f"r{index}", "bytes": 8, "register_num": rng.choice([1, 1, 1, 2])} for index in range(count)]
    registers.append({"id": "state", "bytes": 8, "persistable": True})
    return {"execution": "pipelined", "exclusive_chains": [[0, 1]], "registers": registers, "tasks": tasks}


def deadlocks_when_run(plan):
    try:
        outcome = run_patterns(plan, choose_device("cpu"), iterations=2, orders=2, seed=0, scale=False)
    except DeadlockError:
        return True
    assert not outcome.corruptions
    return False


def test_the_verifier_and_a_run_agree_on_deadlocks(monkeypatch):
    monkeypatch.setattr(placer, "find_deadlocks", lambda plan: [])
    monkeypatch.setattr(planning, "require_safe", lambda faults: None)
    monkeypatch.setattr("memplan.arena.views.check_plan", lambda plan: Verification([], [], {}))
    stuck = []
    for seed in range(150):
        try:
            plan = memplan.plan(memplan.load(repeating_graph(seed)), effort=0)
        except memplan.InputError:
            continue  # the chains wait for each other within one run
        stuck.append("deadlock" in kinds(plan))
        assert deadlocks_when_run(plan) == stuck[-1], seed
    assert 10 < sum(stuck) < len(stuck) - 10


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda g: g["registers"][1].update(bytes=32), "it has 32 B and 'a' has 64 B"),
        (lambda g: g["registers"][1].update(memory="sram"), "'a' is in another memory"),
        (lambda g: g["registers"][0].update(enable_mem_sharing=False), "'a' may not share its bytes"),
        (lambda g: g["outputs"].append("a"), "'a' must be kept until the run ends"),
        (lambda g: g["tasks"].append({"id": "t1", "reads": ["a"]}), "task 't1' needs 'a' later"),
        (lambda g: g["tasks"].append({"id": "t1", "reads": ["a"], "chain_id": 1}), "'a' may not share its bytes"),
    ],
)
def test_a_note_says_why_may_overwrite_is_not_used(change, reason):
    graph = document("smaller_result")
    graph["registers"][1]["bytes"] = 64
    assert memplan.plan(memplan.load(graph)).graph.notes == ()
    change(graph)
    plan = memplan.plan(memplan.load(graph))
    assert plan.graph.notes == (f"may_overwrite is not used for 'b', because {reason}.",)
    assert memplan.plan(plan.graph).graph.notes == plan.graph.notes


def test_the_command_prints_that_note(cli):
    assert "may_overwrite is not used for 'b'" in cli("plan", FAULTS / "smaller_result.json").stdout


def test_overlaps_and_gaps_that_cannot_count_are_named():
    graph = document("smaller_result")
    graph["registers"][1] = {"id": "b", "bytes": 32, "may_overlap": [{"register": "c", "min_distance": 1}]}
    graph["registers"].append({"id": "c", "bytes": 8, "gaps": [{"lower": 5, "upper": 6}]})
    graph["inputs"].append("c")
    notes = memplan.plan(memplan.load(graph), overlap=True, execution="dataflow").graph.notes
    assert notes == (
        "may_overlap is not used for 'b', because its writer does not read 'c'.",
        "gaps are not used for 'c', because they need sequential execution.",
    )
