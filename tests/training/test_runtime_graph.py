"""Sends, receives and blocks leave what a program computes alone."""

import json
from dataclasses import replace
from functools import partial

import networkx as nx
import pytest

import memplan
from arithmetic_graphs import arithmetic_graph
from memplan.formats.memplan_json.plans import write_graph
from memplan.model.registry import EXECUTIONS
from memplan.training.partition.grains import coarse_graph, fine_graph
from memplan.training.partition.nodes import runtime_graph_of
from places import CORPUS, SAMPLES, needs_corpus
from random_graphs import random_graph
from training_steps import training_step

place = partial(memplan.plan, effort=0)


def root_of(registers, name):
    start = 0
    while registers[name].view_of is not None:
        start, name = start + registers[name].view_offset, registers[name].view_of
    return name, start


def seen(graph, order=None):
    """What each operator finds in its operands, and the outputs, over two steps. A value is a hash of its history."""
    registers = {register.id: register for register in graph.registers}
    held = {r.id: (r.attrs or {}).get("replica_of", r.id) for r in graph.registers if r.persistable or r.external}
    found = {}

    def value(name):
        root, start = root_of(registers, name)
        return (held[root], start, registers[name].bytes) if registers[root].bytes else None

    for step in range(2):
        held.update({name: (name, step) for name in graph.inputs})
        for task in order or graph.tasks:
            changed = [name for name in task.writes if registers[name].view_of is None] + list(task.updates)
            if task.op in ("send", "recv"):
                held[changed[0]] = held[task.reads[0]]
                continue
            found[step, task.id] = operands = tuple(map(value, task.reads + task.updates))
            held.update({root_of(registers, name)[0]: hash((task.id, i, operands)) for i, name in enumerate(changed)})
        found[step] = list(map(value, graph.outputs))
    return found


def check(graph, stages):
    fine = fine_graph(graph, stages)
    blocks = coarse_graph(fine, place)
    tasks = {task.id: task for task in fine.tasks}
    in_blocks = [tasks[name] for block in blocks.tasks for name in block.members]
    assert sorted(task.id for task in in_blocks) == sorted(tasks)
    assert seen(graph) == seen(fine) == seen(fine, in_blocks)
    registers = {register.id: register for register in fine.registers}
    for task in fine.tasks if stages != 1 else ():
        roots = (registers[root_of(registers, name)[0]] for name in task.reads + task.writes + task.updates)
        foreign = [r.id for r in roots if r.bytes and r.memory.split("/")[0] != f"stage:{task.stage}"]
        assert foreign == (list(task.reads) if task.op == "recv" else [])
    block_of = {name: block.id for block in blocks.tasks for name in block.members}
    edges = nx.DiGraph({node.id: node.downstream for node in runtime_graph_of(blocks).tasks})
    for node in runtime_graph_of(fine).tasks:
        assert all(nx.has_path(edges, block_of[other], block_of[node.id]) for other in node.upstream)
    for made in (fine, blocks):
        assert write_graph(memplan.load(json.loads(write_graph(made)))) == write_graph(made)
        assert not memplan.verify(place(made))
    return fine, blocks


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("make", [arithmetic_graph, random_graph])
def test_random_graphs_keep_their_values(make, seed):
    graph = memplan.load(make(seed, EXECUTIONS[seed % 3]))
    forward = sum(task.role == "forward" for task in fine_graph(graph, 1).tasks)
    check(graph, max(1, min(forward, 1 + seed % 4)))


def test_a_missing_refresh_would_be_noticed():
    fine = fine_graph(graph := memplan.load(training_step(6)), 3)
    stale = [task for task in fine.tasks if not (task.op == "recv" and task.updates == ("w0@2",))]
    assert len(stale) == len(fine.tasks) - 1
    assert seen(fine, stale) != seen(graph)


def test_tied_weights_skips_labels_and_the_global_norm():
    fine, blocks = check(memplan.load(training_step(12)), 4)
    registers = {register.id: register for register in fine.registers}
    assert registers["labels"].memory == "stage:3"
    assert registers["w0@3"].persistable
    sent = {task.id.removeprefix("send ") for task in fine.tasks if task.op == "send"}
    assert {"a0 0>3", "dskip 3>0", "dw11 3>0", "w0 0>3"} <= sent
    for task in fine.tasks:
        if task.op == "send" and task.attrs["phase"] == "optimizer" and task.id != "send w0 0>3":
            assert registers[task.reads[0]].bytes == 4  # no gradient travels to be clipped
    for stage in range(4):
        roles = [block.role for block in blocks.tasks if block.stage == stage and block.role != "communication"]
        assert roles[:2] == ["forward", "backward"]
        assert roles[2:] in (["optimizer"] * 2, ["optimizer"] * 3)  # before and after the norm; the rate's schedule


def test_a_staged_graph_is_left_as_it_is():
    fine = fine_graph(memplan.load(training_step(6)), 3)
    assert fine_graph(fine) == fine == fine_graph(fine, 3)


def chain(*roles):
    names = ["x", *(f"v{i}" for i in range(len(roles)))]
    tasks = [
        {"id": f"t{i}", "role": role, "reads": [names[i]], "writes": [names[i + 1]]} for i, role in enumerate(roles)
    ]
    registers = [{"id": name, "bytes": 100} for name in names]
    return {"inputs": ["x"], "outputs": names[-1:], "registers": registers, "tasks": tasks}


def test_only_crossing_values_are_variables_and_the_rest_is_planned():
    _, blocks = check(memplan.load(chain(*["forward"] * 5, "backward")), 1)
    assert {r.id: r.bytes for r in blocks.registers} == {"x": 100, "v4": 100, "v5": 100, "forward/workspace": 200}


def test_registers_that_may_not_share_stay_out_of_the_shared_workspace():
    document = chain(*["forward"] * 4)
    document["registers"][1]["register_num"] = 3
    _, blocks = check(memplan.load(document), 1)
    spaces = {r.id: (r.bytes, r.enable_mem_sharing) for r in blocks.registers if "/" in r.id}
    assert spaces == {"forward/private": (300, False), "forward/workspace": (200, True)}


def test_a_role_splits_only_where_it_would_form_a_cycle():
    _, blocks = check(memplan.load(chain("forward", "communication", "forward", "backward", "backward")), 1)
    assert [block.members for block in blocks.tasks] == [("t0",), ("t1",), ("t2",), ("t3", "t4")]
    _, blocks = check(memplan.load(SAMPLES / "training_step.json", dims={"batch": 2}), 1)
    assert [block.role for block in blocks.tasks] == ["forward", "backward", "optimizer"]  # though they alternate


def test_a_variable_that_is_written_again_orders_its_readers():
    document = chain("forward", "backward")
    document["registers"].append({"id": "w", "bytes": 8, "persistable": True})
    document["tasks"].insert(1, {"id": "step", "role": "optimizer", "updates": ["w"]})
    for position in (0, 2):
        document["tasks"][position]["reads"].append("w")
    nodes = runtime_graph_of(check(memplan.load(document), 1)[1])
    upstream = {node.id: node.upstream for node in nodes.tasks}
    assert upstream == {"forward": (), "optimizer": ("forward",), "backward": ("forward", "optimizer")}
    (weight,) = (variable for variable in nodes.variables if variable.id == "w")
    assert (weight.upstream, weight.downstream) == (("optimizer",), ("forward", "optimizer", "backward"))


PADDLE = [
    SAMPLES / "paddle" / "lenet_train.json.gz",
    SAMPLES / "paddle" / "lenet_train_legacy.pdmodel.gz",
    *(
        pytest.param(CORPUS / "paddle" / name, marks=needs_corpus)
        for name in (
            "mlp_train_adam.json",
            "mlp_train_adam_legacy.pdmodel",
            "resnet18_train.json.gz",
            "transformer_train.json.gz",
        )
    ),
]


@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("path", PADDLE, ids=lambda path: path.name)
def test_paddle_training_programs(path, stages):
    graph = memplan.load(path)
    fine, blocks = check(graph, stages)
    roles = {task.id: task.role for task in graph.tasks}
    for block in blocks.tasks:
        assert {roles.get(name, "communication") for name in block.members} == {block.role}
    for role in ("forward", "backward"):
        assert sorted(block.stage for block in blocks.tasks if block.role == role) == list(range(stages))
    for task in fine.tasks:
        if (
            task.op == "send"
        ):  # had a backward task left its forward one, saved values or weights' gradients would travel
            assert (task.attrs["phase"], task.attrs["peer"] > task.stage) in (("forward", True), ("backward", False))
    own = [task for task in fine.tasks if task.id in roles]
    for op in {task.op.removesuffix("_grad") for task in own if task.op.endswith("_grad")}:
        forward, backward = (sorted(t.stage for t in own if t.op in (name, f"{name}_")) for name in (op, f"{op}_grad"))
        assert forward == backward, op
    assert {r.attrs["replica_of"] for r in fine.registers if "replica_of" in (r.attrs or {})} <= {"learning_rate_0"}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("path", PADDLE, ids=lambda path: path.name)
def test_inferred_roles_agree_with_paddles(path, named):
    graph = memplan.load(path)
    bare = [replace(task, role=None) for task in graph.tasks]
    if not named:
        bare = [replace(t, op=t.op if t.op in ("feed", "fetch") else "op") for t in bare]
    inferred = fine_graph(replace(graph, tasks=tuple(bare))).tasks
    assert [(task.id, task.role) for task in inferred] == [(task.id, task.role) for task in graph.tasks]
    assert all(task.attrs["inferred"] for task in inferred)
