"""The check of each pass against the graph before it, and the passes on graphs in which tasks fill views."""

import json
from collections import Counter
from dataclasses import replace

import networkx as nx
import pytest

import memplan
from memplan.formats.memplan_json.plans import write_plan
from memplan.passes.driver import steps
from memplan.util.errors import InternalError
from memplan.verifier import check_rewrite
from mixed_seeds import outcomes
from oracle import Oracle
from places import FAULTS


def race_of_a_clone():
    return json.loads((FAULTS / "recompute_race.json").read_text())


def race_of_a_fusion():
    """`scale` joins both of its readers, and `append` used to wait only for the first of them."""
    return {
        "execution": "dataflow",
        "outputs": ["low", "high"],
        "registers": [
            {"id": "cache", "bytes": 32, "persistable": True},
            {"id": "slot", "view_of": "cache", "bytes": 16},
            *({"id": name, "bytes": size} for name, size in (("a", 32), ("low", 4), ("high", 4))),
        ],
        "tasks": [
            {"id": "scale", "kind": "elementwise", "reads": ["cache"], "writes": ["a"], "cost": 1},
            {"id": "min", "kind": "reduction", "reads": ["a"], "writes": ["low"], "cost": 1},
            {"id": "max", "kind": "reduction", "reads": ["a"], "writes": ["high"], "cost": 1},
            {"id": "append", "reads": ["low"], "writes": ["slot"], "cost": 1},
        ],
    }


def race_of_an_order():
    """Only its chain's order keeps `append` behind `gate`, and so behind `attend`."""
    return {
        "registers": [
            {"id": "cache", "bytes": 32, "persistable": True},
            {"id": "slot", "view_of": "cache", "bytes": 16},
            *({"id": name, "bytes": size} for name, size in (("a", 4), ("b", 64), ("c", 64), ("d", 4))),
        ],
        "tasks": [
            {"id": "attend", "reads": ["cache"], "writes": ["a"], "chain_id": 1},
            {"id": "gate", "reads": ["a"], "writes": ["b"]},
            {"id": "make", "writes": ["c"]},
            {"id": "append", "reads": ["c"], "writes": ["slot"]},
            {"id": "use", "reads": ["b"], "writes": ["d"], "after": ["append"]},
        ],
    }


RACES = [
    (race_of_a_clone, "recompute", "attend~1"),
    (race_of_a_fusion, "fuse", "fused:max"),
    (race_of_an_order, "reorder", "attend"),
]


@pytest.mark.parametrize(("document", "name", "reader"), RACES)
def test_a_reader_stays_before_the_task_that_fills_its_operand(document, name, reader):
    plan = memplan.plan(memplan.load(document()), **{name: True})
    assert plan.passes[0]["changed"]
    assert nx.has_path(Oracle(json.loads(write_plan(plan))).graph, (reader, 0), ("append", 0))


@pytest.mark.parametrize(("document", "name", "reader"), RACES)
def test_without_the_fix_the_check_rejects_the_plan(document, name, reader, monkeypatch):
    monkeypatch.setattr(steps, "with_filler_waits", lambda old, new: new)
    with pytest.raises(InternalError, match=f"nothing makes task 'append' wait for '{reader}'"):
        memplan.plan(memplan.load(document()), **{name: True})


def test_a_pass_that_would_race_across_iterations_is_not_taken():
    document = race_of_a_clone() | {"execution": "pipelined"}
    document["registers"][2]["max_register_num"] = 2
    document["tasks"][2]["reads"] = ["a"]  # so the next `attend` waits for `append`, unless `a` has two copies
    document["tasks"][1]["cost"] = 0
    [record] = memplan.plan(memplan.load(document), buffers=True, capacity=1000).passes
    assert not record["changed"]
    assert "'attend' would race with 'append' of the iteration before" in record["obstacle"]


def test_a_task_that_reads_another_part_of_the_storage_still_fills_its_view():
    document = race_of_a_clone()
    document["registers"].append({"id": "rest", "view_of": "cache", "view_offset": 16, "bytes": 16})
    document["tasks"][2]["reads"] = ["rest"]
    plan = memplan.plan(memplan.load(document), recompute=True)
    assert "attend~1" in next(task.after for task in plan.graph.tasks if task.id == "append")


STEP = {
    "inputs": ["x"],
    "outputs": ["d"],
    "registers": [{"id": "w", "bytes": 8, "persistable": True}, *({"id": name, "bytes": 8} for name in "xabcd")],
    "tasks": [
        {"id": "A", "reads": ["x", "w"], "writes": ["a"]},
        {"id": "B", "reads": ["a"], "writes": ["b"], "effects": True},
        {"id": "U", "reads": ["b"], "updates": ["w"]},
        {"id": "C", "writes": ["c"], "effects": True, "after": ["A"], "chain_id": 1},
        {"id": "D", "reads": ["a", "c"], "writes": ["d"]},
    ],
}


def rewritten(order, **changes):
    """STEP in this order. A name with a mark is a clone, whose result the tasks after it read."""
    graph = memplan.load(STEP)
    tasks, registers = {task.id: task for task in graph.tasks}, {r.id: r for r in graph.registers}
    latest, result = {}, []
    for name in order.split():
        task = tasks[name.partition("~")[0]]
        task = replace(task, reads=tuple(latest.get(read, read) for read in task.reads), **changes.get(name, {}))
        if name != task.id:
            latest |= {old: f"{old}~1" for old in task.writes}
            registers |= {latest[old]: replace(registers[old], id=latest[old]) for old in task.writes}
            task = replace(task, id=name, clone_of=task.id, writes=tuple(map(latest.get, task.writes)))
        result.append(task)
    return graph, replace(graph, tasks=tuple(result), registers=tuple(registers.values()))


@pytest.mark.parametrize("order", ["A B U C D", "A B C D U", "A B A~1 U C D"])
def test_sound_rewrites_pass(order):
    assert check_rewrite(*rewritten(order)) == []


@pytest.mark.parametrize(
    ("order", "changes", "complaint"),
    [
        ("A B U A~1 C D", {}, "'A~1' uses 'w' after 1 of its updates, but did so after 0"),
        ("A B U U~1 C D", {}, "changes data in place"),
        ("A B B~1 U C D", {}, "tasks with effects"),
        ("A C B U D", {}, "tasks with effects"),
        ("A B C D", {}, "tasks are missing, or match no original task: 'U'"),
        ("A B U C D", {"C": {"after": ()}}, "'C' no longer waits for 'A'"),
        ("A B U C D", {"U": {"updates": ()}}, "'U' updates nothing, and not 'w'"),
        ("A B U C D", {"D": {"op": "other"}}, "'D' does not run as 'D' did"),
    ],
)
def test_a_rewrite_that_changes_the_meaning_is_caught(order, changes, complaint):
    assert complaint in " ".join(map(str, check_rewrite(*rewritten(order, **changes))))


def test_a_fusion_needs_the_operands_of_its_members():
    graph = memplan.load(race_of_a_fusion())
    fused = memplan.plan(graph, fuse=True).graph
    damaged = replace(fused, tasks=(replace(fused.tasks[0], reads=()), *fused.tasks[1:]))
    assert check_rewrite(graph, fused) == []
    assert "neither reads nor computes 'cache'" in str(check_rewrite(graph, damaged)[0])


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_mixed_graphs_keep_every_value(first):
    found = Counter(outcome for seed in range(first, first + 100) for outcome in outcomes(seed))
    assert found["seeds with no wrong value"] == 100, found
    assert found.keys() >= {"reorder", "overlap", "across_chains", "fuse", "recompute", "buffers"}


def test_the_mixed_graphs_find_a_lost_wait_by_their_values_alone(monkeypatch):
    monkeypatch.setattr(steps, "with_filler_waits", lambda old, new: new)
    monkeypatch.setattr(steps, "check_rewrite", lambda old, new: [])
    assert any(outcomes(seed)[0].startswith("WRONG values") for seed in range(200))
