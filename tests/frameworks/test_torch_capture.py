"""Captured steps against the peaks that torch's profiler measures on real ones."""

import copy
import dataclasses
import json
import random

import pytest
import torch
import transformers
from click.testing import CliRunner
from torch import nn

import memplan
import memplan.torch
from memplan.util.errors import InputError
from memplan_cli.main import main
from torch_models import CASES, checkpoint_blocks, make_case, peak_bytes
from torch_steps import are_identical, network, token_loss, tokens

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, lr=0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.1),
    "adam": lambda weights: torch.optim.Adam(weights, amsgrad=True, weight_decay=0.1),
    "adamw": torch.optim.AdamW,
    "foreach": lambda weights: torch.optim.AdamW(weights, foreach=True),
    "fused": lambda weights: torch.optim.AdamW(weights, fused=True),
}


def measured_total(model, optimizer, loss_fn, *batch):
    def step():
        loss_fn(model, *batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    state = [value for values in optimizer.state.values() for value in values.values() if torch.is_tensor(value)]
    return peak_bytes(step) + sum(t.nbytes for t in (*model.parameters(), *model.buffers(), *state, *batch))


def predicted_total(graph):
    return memplan.plan(graph, target="torch", effort=0).runtime.total_bytes


def assert_predicted(model, optimizer, loss_fn, *batch, within=0.05):
    graph = memplan.torch.capture(model, optimizer, loss_fn, *batch)
    assert predicted_total(graph) == pytest.approx(measured_total(model, optimizer, loss_fn, *batch), rel=within)
    return graph


@pytest.mark.parametrize("name", CASES)
def test_public_models_need_what_is_predicted(name):
    case = make_case(name, layers=4 if name == "resnet" else 2)
    assert assert_predicted(case.model, torch.optim.AdamW(case.model.parameters()), case.loss_fn, *case.batch).dims


def test_checkpointing_is_followed():
    checkpoint_blocks(case := make_case("encoder", layers=3))
    assert_predicted(case.model, torch.optim.SGD(case.model.parameters()), case.loss_fn, *case.batch)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_peak_that_the_optimizer_sets(name):
    model = network(layers=2, width=256)
    assert_predicted(model, OPTIMIZERS[name](model.parameters()), token_loss, tokens(2, 4))


def test_an_lstms_workspace_is_counted():
    model, x = nn.LSTM(48, 64, 2, batch_first=True), torch.ones(16, 32, 48)
    assert assert_predicted(model, torch.optim.SGD(model.parameters()), lambda m, x: m(x)[0].sum(), x, within=0.1).dims


@pytest.mark.parametrize(
    "pick", [lambda y, at: y.gather(0, at[:, None]), lambda y, at: y.index_select(0, at), lambda y, at: y[at]]
)
def test_the_gradient_of_a_gather_takes_one_tensor(pick):
    model, x = nn.Linear(1, 256), torch.ones(256, 1)
    assert_predicted(model, torch.optim.SGD(model.parameters()), lambda m, x: pick(m(x), torch.arange(2)).sum(), x)


def test_autocast():
    def loss_fn(model, batch):
        with torch.autocast("cpu"):
            return token_loss(model, batch)

    model = network(layers=2)
    graph = assert_predicted(model, torch.optim.Adam(model.parameters()), loss_fn, tokens(), within=0.1)
    assert "bfloat16" in {register.dtype for register in graph.registers}


def test_registers_say_what_they_are_with_frozen_and_tied_weights():
    model = network()
    model.first.requires_grad_(False)
    graph = assert_predicted(model, torch.optim.Adam(model.parameters()), token_loss, tokens())
    kinds = {
        r.name or r.id: (r.attrs["category"], r.attrs.get("layer"))
        for r in graph.registers
        if r.attrs and not r.view_of
        if "category" in r.attrs
    }
    assert kinds["second.0.up.weight"] == ("weight", "second.0.up")
    assert kinds["second.0.up.weight.grad"] == ("gradient", "second.0.up")
    assert kinds["second.0.up.weight.exp_avg"] == ("optimizer_state", "second.0.up")
    assert kinds["second.0.up/addmm"] == ("activation", "second.0.up")
    assert not {"first.0.up.weight.grad", "first.0.up.weight.exp_avg", "head.weight"} & kinds.keys()
    layers = {task.layer for task in graph.tasks if task.op == "native_layer_norm_backward"}
    assert layers == {f"{half}.{index}.norm" for half in ("first", "second") for index in range(2)}


def test_a_model_on_the_meta_device_is_captured_as_the_real_one():
    def capture(model, batch):
        return memplan.torch.capture(model, torch.optim.AdamW(model.parameters()), token_loss, batch)

    with torch.device("meta"):
        small, huge = network(layers=2), network(layers=2, width=65536)
    assert capture(small, tokens().to("meta")) == capture(network(layers=2), tokens())
    assert predicted_total(capture(huge, tokens())) > 4 * 4 * 16 * 65536**2


def test_nothing_of_the_users_is_changed():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    weights, before = list(model.parameters()), [*copy.deepcopy(model.state_dict()).values(), torch.get_rng_state()]
    memplan.torch.capture(model, optimizer, lambda m, x: m(x).sum(), torch.ones(4, 8))
    assert are_identical(before, [*model.state_dict().values(), torch.get_rng_state()])
    assert all(old is new and new.grad is None for old, new in zip(weights, model.parameters(), strict=True))
    assert not optimizer.state


def test_what_the_step_keeps_or_changes_is_put_back():
    model, calls = nn.Linear(8, 1), torch.zeros(())
    model.seen = {"outputs": []}

    def loss_fn(model, x):
        calls.add_(1)
        model.seen["outputs"].append(model(x) * random.random())
        return model.seen["outputs"][-1].sum()

    state = random.getstate()
    memplan.torch.capture(model, None, loss_fn, torch.ones(4, 8))
    assert (model.seen, calls.item(), random.getstate()) == ({"outputs": []}, 0, state)


@pytest.mark.parametrize("kind", [transformers.BatchEncoding, dataclasses.make_dataclass("Batch", ["ids", "labels"])])
def test_a_batch_may_be_a_record_and_the_model_may_be_compiled(kind):
    def loss_fn(model, batch):
        return token_loss(model, batch.ids) * batch.labels.max()

    values = dict.fromkeys(("ids", "labels"), ids := tokens())
    batch = kind(**values) if dataclasses.is_dataclass(kind) else kind(values)
    graph = memplan.torch.capture(torch.compile(network(layers=0), backend="memplan"), None, loss_fn, batch)
    assert graph.dims == {"batch": 16} and len(graph.inputs) == 1 and batch.ids is ids
    assert graph.registers[0].id == "embedding.weight"


@pytest.mark.parametrize("example", [1, 4])
def test_the_largest_batch_really_fits_and_a_larger_one_does_not(tmp_path, example):
    model = network(dropout=0.1)
    optimizer, capacity = torch.optim.AdamW(model.parameters()), 12 << 20
    graph = memplan.torch.capture(model, optimizer, token_loss, tokens(example))
    largest = memplan.fit(graph, capacity=capacity, largest="batch", target="torch").largest.value
    totals = [measured_total(model, optimizer, token_loss, tokens(batch)) for batch in (largest, largest + 1)]
    assert totals[0] <= capacity < totals[1]
    assert memplan.load(graph, dims={"batch": 9}) == memplan.torch.capture(model, optimizer, token_loss, tokens(9))
    graph.save(path := tmp_path / "step.json")
    command = ["fit", str(path), "--capacity", "12MiB", "--largest", "batch", "--target", "torch", "--json"]
    assert json.loads(CliRunner().invoke(main, command).stdout)["largest"] == {"batch": largest}


def test_a_model_that_insists_on_its_batch_says_so():
    graph = memplan.torch.capture(nn.Linear(8, 1), None, lambda m, x: m(x.view(4, 8)).sum(), torch.ones(4, 8))
    assert not graph.dims and "The batch is fixed at 4" in graph.notes[0]


def test_dropout_is_recomputed_from_the_generators_state():
    graph = memplan.torch.capture(network(dropout=0.1), None, token_loss, tokens())
    plan = memplan.plan(graph, recompute=True, reorder=True, capacity=1, effort=0.1)
    draws = [task for task in plan.graph.tasks if task.op == "bernoulli_" and task.clone_of]
    assert draws and all(task.reads[-1].startswith("generator_state") for task in draws)


def test_a_branch_on_data_is_named():
    def loss_fn(model, x):
        return x.sum() if (x > 0).all() else model(x).sum()

    assert "reads a tensor's value" in memplan.torch.capture(nn.Linear(8, 1), None, loss_fn, torch.ones(4, 8)).notes[0]


@pytest.mark.parametrize(
    ("loss_fn", "message"),
    [
        (lambda m, x: m(x), r"one number .* shape \[4, 1\]"),
        (nn.MSELoss(), r"memplan calls loss_fn\(model, \*batch\)"),
        (lambda m, x, y: m(x).sum(), "cannot take the model and 1 argument: missing .* 'y'"),
        (lambda m, x: m(x[x[:, 0] > 0]).sum(), "cannot be known without data"),
        (lambda m, x: m(x[: int(x.long().sum())]).sum(), "takes a number from a tensor's data"),
        (lambda m, x, other=nn.Linear(1, 1): other(m(x)).sum(), "not the model's"),  # noqa: B008
    ],
)
def test_what_cannot_be_captured_is_refused(loss_fn, message):
    with pytest.raises(InputError, match=message):
        memplan.torch.capture(model := nn.Linear(8, 1), None, loss_fn, torch.ones(4, 8))
    assert type(model.weight) is nn.Parameter


@pytest.mark.parametrize("is_training", [True, False])
def test_an_exported_forward_pass_names_capture_in_training_mode(is_training):
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3)).train(is_training)
    x = torch.ones(8, 8, 32, 32)
    graph = memplan.from_exported_program(torch.export.export(model, (x,)))
    assert any("memplan.torch.capture" in note for note in graph.notes) == is_training
    with torch.no_grad():
        measured = peak_bytes(lambda: model(x)) + x.nbytes + sum(t.nbytes for t in model.state_dict().values())
    assert predicted_total(graph) == pytest.approx(measured, rel=0.05)
