"""Roles, stages and the `graph` command."""

import json
import random
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import memplan
from memplan.passes.costs import task_costs
from memplan.training.partition.cutting import BALANCE, HeldValue, StepRow, stage_starts
from memplan.training.partition.grains import fine_graph
from memplan.training.partition.roles import require_backward, with_roles
from places import CORPUS, SAMPLES, needs_corpus
from training_steps import training_step

LENET = SAMPLES / "paddle" / "lenet_train.json.gz"


def stage_memory(row, start, end):
    total = max(row.scratch[start:end])
    for value in row.values:
        inside = [start <= step < end for step in value.steps]
        total += any(inside) * (value.held + value.sent * (not all(inside)))
    return total


@pytest.mark.parametrize("seed", range(60))
def test_the_cut_has_the_least_memory_of_all_balanced_cuts(seed):
    rng = random.Random(seed)
    length = rng.randint(1, 10)
    count = rng.randint(1, min(length, 5))
    uses = [sorted(rng.sample(range(length), rng.randint(1, min(length, 3)))) for _ in range(12)]
    row = StepRow(
        [rng.choice([0, 0, 1, 3, 7, 31]) * (seed % 7 > 0) for _ in range(length)],
        [rng.randrange(20) for _ in range(length)],
        [HeldValue(steps, rng.randrange(50), rng.randrange(50)) for steps in uses],
    )

    def worst(starts):
        spans = list(pairwise([*starts, length]))
        return max(sum(row.costs[a:b]) for a, b in spans), max(stage_memory(row, a, b) for a, b in spans)

    cuts = {(0, *inner): worst([0, *inner]) for inner in combinations(range(1, length), count - 1)}
    limit = BALANCE * min(cost for cost, _ in cuts.values())
    cost, memory = cuts[tuple(stage_starts(row, count))]
    assert cost <= limit
    assert memory == min(memory for cost, memory in cuts.values() if cost <= limit)


def test_a_long_model_is_cut_evenly_and_each_task_stays_with_its_layer():
    graph = fine_graph(memplan.load(training_step(200, entangled=False)), 8)
    costs, stage_of = [0.0] * 8, {task.id: task.stage for task in graph.tasks}
    for task, cost in zip(graph.tasks, task_costs(graph), strict=True):
        costs[task.stage] += cost
        if task.role in ("backward", "optimizer"):
            assert task.stage == stage_of[task.id.replace("_grad", "").replace("momentum", "matmul")], task.id
    assert max(costs) < 1.2 * sum(costs) / 8


def step(*stages, **keys):
    """Three layers. Only forward tasks get the stages."""
    document = training_step(3, entangled=False)
    for task in document["tasks"]:
        layer = task["id"].partition(":")[2]
        if task["role"] == "forward" and stages:
            task["stage"] = stages[int(layer) if layer.isdigit() else -1]
        task.update(keys.get(task["id"].replace(":", "_"), {}))
    return document


def test_other_tasks_follow_the_stated_stages():
    stages = {task.id: task.stage for task in fine_graph(memplan.load(step(0, 0, 1))).tasks}
    assert [stages[f"{op}:{layer}"] for op in ("matmul_grad", "momentum") for layer in range(3)] == [0, 0, 1] * 2
    assert [name for name in stages if " " in name] == ["send a1 0>1", "recv a1 0>1", "send da1 1>0", "recv da1 1>0"]


def placed(*devices):
    document = step()
    for register in document["registers"]:
        layer = register["id"][-1]
        register["memory"] = devices[int(layer) if layer.isdigit() else 0 if register["id"] == "x" else -1]
    return document


def test_devices_are_stages_in_the_order_of_the_forward_pass():
    graph = fine_graph(memplan.load(placed("cuda:7", "cuda:7", "cuda:2")))
    assert [task.stage for task in graph.tasks if task.op == "matmul"] == [0, 0, 1]
    memories = {register.id: register.memory for register in graph.registers}
    assert (memories["a1"], memories["a1@1"], memories["rate"], memories["rate@0"]) == (
        "cuda:7",
        "cuda:2",
        "cuda:2",
        "cuda:7",
    )


def test_kinds_of_memory_are_no_stages():
    assert {task.stage for task in fine_graph(memplan.load(placed("sram", "dram", "cpu"))).tasks} == {0}


def test_a_files_own_send_and_receive_are_not_doubled():
    tasks = [
        {"id": op, "stage": index // 2, "reads": [f"v{index}"], "writes": [f"v{index + 1}"]}
        for index, op in enumerate(["first", "send", "recv", "second"])
    ]
    graph = memplan.load(
        {"inputs": ["v0"], "registers": [{"id": f"v{i}", "bytes": 8} for i in range(5)], "tasks": tasks}
    )
    assert [task.role for task in fine_graph(graph).tasks] == ["forward", "communication", "communication", "forward"]


@pytest.mark.parametrize(
    ("document", "arguments", "message"),
    [
        (step(0, 2, 2), [], "stage 1 is empty: no forward task is in it, though task 'matmul:1' is in stage 2"),
        (step(1, 1, 2**60), [], "stage 0 is empty"),
        (step(0, 1, 1, momentum_0={"stage": 2}), [], "stage 2 is empty"),
        (
            step(),
            ["--stages", 12],
            "stage 11 would be empty: 12 stages need as many forward tasks, and there are only 11",
        ),
        (
            step(0, 1, 0),
            [],
            "'relu:1' -> 'matmul:2' (register 'a1') runs backwards through the forward pass, from stage 1",
        ),
        (placed("cuda:0", "cuda:1", "cuda:0"), [], "runs backwards through the forward pass"),
        (placed("cuda:0", "cuda:1", "cuda:1"), ["--stages", 3], "already placed on several devices, as 2 stages"),
        (step(relu_0={"role": "foward"}), [], "task 'relu:0': unknown role 'foward'; did you mean 'forward'?"),
        (step(), ["-o", "out.png"], "must end in .json, .dot or .svg"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_messages_name_the_cause(cli, document, arguments, message):
    result = cli("graph", "-", *arguments, stdin=json.dumps(document))
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("entangled", [False, True])
@pytest.mark.parametrize("outputs", [["loss"], []])
def test_roles_are_inferred_from_structure_alone(entangled, outputs):
    document = training_step(5, entangled=entangled) | {"outputs": outputs}
    roles = [task.pop("role") for task in document["tasks"]]
    for index, task in enumerate(document["tasks"]):
        task.update(id=f"t{index}", op="op")
    inferred = with_roles(memplan.load(document)).tasks
    wrong = [(role, task.role) for role, task in zip(roles, inferred, strict=True) if role != task.role]
    # The sum of a tied weight's gradients looks like the first step of their norm.
    assert wrong == [("backward", "optimizer")] * entangled


INFERENCE = [
    "pipeline.json",
    "tflite/branch_and_loop.tflite",
    "torch/tiny_views.pt2",
    "paddle/lenet_infer_legacy.pdmodel",
]


@pytest.mark.parametrize("name", INFERENCE)
def test_a_program_with_no_backward_pass_is_told_so(cli, name):
    result = cli("graph", SAMPLES / name, "--stages", 2)
    assert result.exit_code == 0
    assert "The program has no backward pass" in result.output
    with pytest.raises(memplan.MemplanError, match="no backward pass"):
        require_backward(with_roles(memplan.load(SAMPLES / name)))


@pytest.mark.parametrize("name", ["paddle/control_flow_infer.json", "torch/branches_and_loop.pt2"])
def test_no_cut_falls_inside_a_loop(name):
    graph = memplan.load(SAMPLES / name, dims={"s77": 4} if name.startswith("torch") else {})
    ops = [task.op for task in graph.tasks]
    end = next(index for index, op in enumerate(ops) if op.startswith("while") and op.endswith(".end"))
    loop = {task.id for task in graph.tasks[end - graph.tasks[end].attrs["loop_tasks"] : end + 1]}
    assert len(loop) > 3
    most = sum(task.role == "forward" for task in with_roles(graph).tasks) - len(loop) + 1
    for count in (2, 3, most):
        assert len({task.stage for task in fine_graph(graph, count).tasks if task.id in loop}) == 1
    with pytest.raises(memplan.MemplanError, match="each loop counted as one"):
        fine_graph(graph, most + 1)


@needs_corpus
@pytest.mark.parametrize("name", ["mlp_train_pipe2", "mlp_train_pipe2_cpu"])
def test_oneflows_ranks_are_the_stages(name):
    graph = memplan.load(CORPUS / "oneflow" / f"{name}.plan.pb.gz")
    fine = fine_graph(graph)
    memories = {register.id: register.memory for register in fine.registers}
    assert len(fine.tasks) == len(graph.tasks)  # it has its own transfers
    ranks = {(task.stage, memories[name][:5]) for task in fine.tasks for name in task.writes}
    assert ranks == {(0, "rank0"), (1, "rank1")}


@needs_corpus
def test_data_parallel_ranks_are_one_stage():
    fine = fine_graph(memplan.load(CORPUS / "oneflow" / "mlp_train_dp2.plan.pb.gz"))
    assert {task.stage for task in fine.tasks} == {0}


@pytest.mark.parametrize("grain", ["coarse", "fine"])
def test_other_commands_take_the_graph_file(cli, tmp_path, grain):
    path = tmp_path / "graph.json"
    told = json.loads(cli("graph", LENET, "--grain", grain, "--stages", 2, "-o", path, "--json").stdout)
    assert [task["id"] for task in told["tasks"]] == [task.id for task in memplan.load(path).tasks]
    edges = {(other, task["id"]) for task in told["tasks"] for other in task["upstream"]}
    assert edges == {(task["id"], other) for task in told["tasks"] for other in task["downstream"]}
    assert grain == "fine" or ("feed@0", "forward@0") in edges
    for command in (["plan"], ["explain"], ["run", "--device", "cpu"], ["graph"]):
        assert cli(*command, path).exit_code == 0, command
    assert cli("graph", path, "-o", path).exit_code == 2


def test_the_picture_shows_names_as_text(cli, tmp_path):
    name = '<b>&amp;"\\N:x'
    document = json.dumps(step(0, 0, 1, relu_0={"id": name}))
    assert cli("graph", "-", "--grain", "fine", "-o", tmp_path / "graph.svg", stdin=document).exit_code == 0
    texts = {element.text for element in ElementTree.parse(tmp_path / "graph.svg").iter()}
    assert {name, "stage 0", "stage 1", "send a1 0>1"} <= texts


def test_with_no_loss_the_backward_pass_starts_where_an_old_value_is_read_again():
    document = step() | {"outputs": []}
    next(register for register in document["registers"] if register["id"] == "loss")["shape"] = [8]
    roles = [task.pop("role") for task in document["tasks"]]
    for index, task in enumerate(document["tasks"]):
        task.update(id=f"t{index}", op="op")
    assert [task.role for task in with_roles(memplan.load(document)).tasks] == roles


def test_state_that_a_recurrent_model_carries_is_no_weight():
    registers = [{"id": name, "bytes": 64} for name in ("x", "a", "h", "y")]
    tasks = [
        {"id": "mix", "reads": ["x", "state"], "writes": ["a"]},
        {"id": "squash", "reads": ["a"], "writes": ["h"]},
        {"id": "keep", "reads": ["h"], "updates": ["state"]},
        {"id": "head", "reads": ["h"], "writes": ["y"]},
    ]
    registers.append({"id": "state", "bytes": 64, "persistable": True})
    graph = memplan.load({"inputs": ["x"], "outputs": ["y"], "registers": registers, "tasks": tasks})
    assert {task.role for task in with_roles(graph).tasks} == {"forward"}


def test_an_onnx_model_that_returns_its_gradients(tmp_path):
    forward = ["MatMul x u h", "Tanh h a", "MatMul a v p", "Sub p y e", "ReduceSumSquare e total"]
    backward = ["Add e e f", "Transpose a at", "MatMul at f q", "Transpose v vt", "MatMul f vt g", "Mul a a s"]
    backward += ["Mul g s t", "Sub g t d", "Transpose x xt", "MatMul xt d r"]
    nodes = [helper.make_node(op, names[:-1], names[-1:]) for op, *names in map(str.split, forward + backward)]
    shapes = {"x": [4, 8], "y": [4, 16], "total": [1, 1], "q": [16, 16], "r": [8, 16]}
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    weights = [numpy_helper.from_array(np.ones(shapes[like], np.float32), name) for name, like in ("ur", "vq")]
    model = helper.make_model(helper.make_graph(nodes, "step", ends[:2], ends[2:], weights))
    (tmp_path / "step.onnx").write_bytes(model.SerializeToString())
    tasks = {task.writes[0]: task for task in fine_graph(memplan.load(tmp_path / "step.onnx"), 2).tasks}
    assert [name for name, task in tasks.items() if task.role == "forward"] == ["h", "a", "p", "e", "total"]
    assert {tasks[name].role for name in "fqgstdr"} == {"backward"}
    assert (tasks["r"].stage, tasks["q"].stage) == (0, 1)


def test_a_large_picture_keeps_the_stages_in_order(cli, tmp_path):
    call = ("graph", "-", "--grain", "fine", "--stages", 4, "-o", tmp_path / "graph.svg")
    assert cli(*call, stdin=json.dumps(training_step(12))).exit_code == 0
    chart = ElementTree.parse(tmp_path / "graph.svg").getroot()
    assert [text.text for text in chart.findall("{*}text[@class='stage']")] == [f"stage {n}" for n in range(4)]
    stages = sorted(chart.findall("{*}svg"), key=lambda stage: float(stage.get("y")))
    assert all(f"{n}>{n + 1}" in " ".join(stages[n].itertext()) for n in range(3))


def test_a_large_picture_repeats_variables_and_dot_does_not(cli, tmp_path):
    for name in ("graph.svg", "graph.dot"):
        result = cli("graph", "-", "--grain", "fine", "-o", tmp_path / name, stdin=json.dumps(training_step(12)))
        assert result.exit_code == 0
    assert [element.text for element in ElementTree.parse(tmp_path / "graph.svg").iter()].count("w1") > 1
    assert (tmp_path / "graph.dot").read_text().count('label="w1\\n') == 1
