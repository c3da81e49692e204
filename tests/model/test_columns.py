"""Graphs and plans stay in columns unless a caller asks for objects, and are then what they always were."""

import copy
import dataclasses
import json
import pickle
import random

import pytest

import memplan
from generators import graph_file
from memplan.formats.json_values import parse_json
from memplan.formats.memplan_json import batches
from memplan.formats.memplan_json.plans import TABLES, write_plan
from memplan.model.columns import Columns, evolve
from memplan.model.graph import Register, Task, register_columns
from memplan.model.plans import PlacementColumns
from pipeline_programs import mlp_training
from places import SAMPLES
from random_graphs import EXECUTIONS, random_graph


@pytest.fixture
def objects_made(monkeypatch):
    """The number of records in each column store whose objects were asked for."""
    counts, real = [], Columns._make_objects
    monkeypatch.setattr(Columns, "_make_objects", lambda self: counts.append(len(self)) or real(self))
    monkeypatch.setattr(PlacementColumns, "objects", None)
    return counts


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_planning_writing_and_verifying_make_no_objects(cli, tmp_path, objects_made, execution):
    (tmp_path / "in.json").write_text(graph_file(300, execution, training=False))
    assert cli("plan", tmp_path / "in.json", "-o", tmp_path / "out.json", "--effort", 0).exit_code == 0
    assert memplan.verify(tmp_path / "out.json") == []
    assert objects_made == []


def test_an_unrolled_pipeline_makes_no_objects(objects_made):
    program = mlp_training(4)
    assert len(memplan.pipeline(program, stages=2, microbatches=50).stages) == 2
    assert max(objects_made) <= len(program["registers"])


def test_the_fields_are_plain_tuples_and_a_dictionary():
    plan = memplan.plan(graph := memplan.load(SAMPLES / "pipeline.json"))
    assert [type(own) for own in (graph.tasks, graph.registers, plan.ctrl_registers)] == [tuple] * 3
    assert (type(graph.tasks[0]), type(graph.registers[0]), type(plan.placements)) == (Task, Register, dict)
    assert graph.tasks is graph.tasks
    with pytest.raises(AttributeError, match="no attribute 'task'"):
        _ = graph.task


@pytest.mark.parametrize(
    "duplicate", [dataclasses.replace, evolve, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_equal_and_still_verifies(duplicate):
    plan, other = (memplan.plan(memplan.load(SAMPLES / "pipeline.json")) for _ in range(2))
    assert duplicate(plan.graph) == other.graph
    assert memplan.verify(made := duplicate(plan)) == []
    assert made == other


@pytest.mark.parametrize("change", [dataclasses.replace, evolve])
def test_new_registers_leave_no_stale_columns(change):
    plan = memplan.plan(memplan.load(SAMPLES / "pipeline.json"))
    larger = tuple(dataclasses.replace(r, bytes=4 * r.bytes, shape=None) for r in plan.graph.registers)
    graph = change(plan.graph, registers=larger)
    assert register_columns(graph)["bytes"] == [register.bytes for register in larger]
    assert memplan.verify(change(plan, graph=graph))
    assert memplan.verify(change(plan, graph=change(plan.graph, registers=plan.graph.registers[::-1]))) == []


def test_an_offset_that_a_caller_changes_is_the_one_that_is_verified_and_written():
    plan = memplan.plan(memplan.load(SAMPLES / "pipeline.json"))
    assert memplan.verify(plan) == []
    plan.placements["x"] = plan.placements["x"]._replace(offset=2**70)
    assert "bounds" in {fault.kind for fault in memplan.verify(plan)}
    assert str(2**70).encode() in write_plan(plan)


@pytest.mark.parametrize("seed", range(20))
def test_columns_and_objects_give_the_same_plan_file(seed):
    graph = memplan.load(random_graph(seed, EXECUTIONS[seed % 3]))
    from_columns = write_plan(memplan.plan(graph, effort=0))
    assert from_columns == write_plan(dataclasses.replace(memplan.plan(dataclasses.replace(graph), effort=0)))
    assert from_columns == write_plan(memplan.load_plan(json.loads(from_columns)))


@pytest.mark.parametrize("batch", [1, 40, 300])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_file_is_cut_into_batches_only_between_entries(monkeypatch, tmp_path, batch, indent):
    monkeypatch.setattr(batches, "_BATCH", batch)
    document, rng = random_graph(batch, "dataflow", tasks=40), random.Random(0)
    for entry in rng.sample(document["registers"] + document["tasks"], 20):
        entry["attrs"] = rng.choice([{"text": '}, {"id": 1}]'}, {"list": [{"a": 1}] * rng.choice([2, 12])}])
    (tmp_path / "in.json").write_text(text := json.dumps(document, indent=indent))
    assert batches.parse_in_batches(text, TABLES)["tasks"].count == len(document["tasks"])
    assert memplan.load(tmp_path / "in.json") == memplan.load(document)


def test_batches_accept_only_what_is_json(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH", 10)
    text, refused = '{"registers": [{"id": "a"}, {"id": "b"}, {"id": "c"}], "name": "x", "tasks": []} ', 0
    for at in range(len(text)):
        for damaged in (text[:at] + text[at + 1 :], *(text[:at] + mark + text[at:] for mark in ',]}"')):
            try:
                parse_json(damaged)
            except memplan.InputError:
                refused += 1
                assert batches.parse_in_batches(damaged, TABLES) is None, damaged
    assert refused > 100
