"""The capture and the backend on the device that --device names."""

import itertools
from functools import partial

import pytest
import torch

import memplan
import memplan.torch
from memplan.torch.backend import step_graph, workspaces
from memplan.torch.backend.program import read_program
from memplan.torch.backend.steps import Sizes
from memplan.torch.operators import tensors_in
from torch_models import CASES, make_case, peak_bytes
from torch_steps import are_identical, network, results_of, token_loss, tokens


@pytest.fixture
def device(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE_DIR", str(tmp_path))
    torch._dynamo.reset()
    return "cuda" if request.config.getoption("--device") == "cuda" else "cpu"


@pytest.fixture
def gpu(device, monkeypatch):
    """With kernels that add in a fixed order, so that results can be compared bit for bit."""
    if device != "cuda":
        pytest.skip("test_torch_backend.py covers the CPU")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield device
    torch.use_deterministic_algorithms(False)


def compiled(model, capacity):
    return torch.compile(model, backend="memplan", options={"capacity": capacity, "effort": 0.1})


def peak_of(model, run, loss_fn, *batch):
    def step():
        loss_fn(run, *batch).backward()
        model.zero_grad()

    step()  # libraries take their lasting workspaces once
    return peak_bytes(step, batch[0].device.type)


def in_bfloat16(loss_fn, model, *batch):
    with torch.autocast("cuda", torch.bfloat16):
        return loss_fn(model, *batch)


def test_the_eager_peak_is_predicted(device):
    case = make_case("encoder", device, layers=2)
    runtime = memplan.plan(memplan.torch.capture(case.model, None, case.loss_fn, *case.batch), target="torch").runtime
    measured = peak_of(case.model, case.model, case.loss_fn, *case.batch)
    assert runtime.total_bytes - runtime.resident_bytes == pytest.approx(measured, rel=0.1)


def test_operators_run_on_zeros_unless_their_integers_have_a_meaning(device):
    def function(x, weight, counts):
        pooled, where = torch.ops.aten.max_pool2d_with_indices(torch.conv2d(x.transpose(2, 3), weight), [2, 2])
        unpooled = torch.ops.aten.max_unpool2d(pooled, where, [6, 6])
        return unpooled, torch.repeat_interleave(counts, output_size=3), torch.multinomial(x[0, 0], 1)

    inputs = (torch.rand(2, 3, 8, 8), torch.rand(4, 3, 3, 3), torch.tensor([1, 2]))
    module = torch.fx.experimental.proxy_tensor.make_fx(function, tracing_mode="fake")(*(x.to(device) for x in inputs))
    program = read_program(module, 3, ends_in_break=False)
    runner = workspaces.Workspaces(program, Sizes(program, ()))
    runnable = list(filter(runner.can_run, program.operations))
    assert [one.op for one in runnable] == ["convolution", "max_pool2d_with_indices", "max_unpool2d"]
    for one in runnable:
        found, expected = ([x.shape for x in tensors_in(value)] for value in (runner.on_zeros(one)(), one.value))
        assert found == expected


@pytest.mark.parametrize("name", ["encoder", "resnet"])
def test_measuring_a_real_step_changes_no_result(name, monkeypatch, device):
    """On the CPU too, where only the allocator's counters are made up: each reading is a gibibyte higher."""
    readings, found = itertools.count(), {}
    monkeypatch.setattr(workspaces, "_allocated_so_far", lambda device: (next(readings) << 30, 0))
    monkeypatch.setattr(workspaces, "_measured", {})
    add_operation = step_graph._CallLowering._add_operation

    def measure_too(lowering, operation):
        found[operation.op] = lowering._workspaces.bytes_of(operation, torch.device("cpu"))
        add_operation(lowering, operation)

    monkeypatch.setattr(step_graph._CallLowering, "_add_operation", measure_too)
    eager, planned = (make_case(name, layers=1, batch=2) for _ in range(2))
    expected = results_of(eager.model, eager.model, eager.loss_fn, *eager.batch)
    assert are_identical(
        results_of(planned.model, compiled(planned.model, 1 << 40), eager.loss_fn, *eager.batch), expected
    )
    wanted = ("sum", "embedding_dense_backward") if name == "encoder" else ("convolution", "convolution_backward")
    assert all(found[op] for op in wanted) and not found["add"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_the_least_capacity_holds_on_a_gpu_with_the_same_bits(gpu, name, precision):
    new_case = partial(make_case, name, gpu, layers=4 if name == "resnet" else 2)
    _, batch, loss_fn, _ = new_case()
    loss_fn = partial(in_bfloat16, loss_fn) if precision == "bfloat16" else loss_fn
    with pytest.raises(memplan.torch.CapacityError) as error:
        loss_fn(compiled(new_case().model, 1), *batch).backward()
    least, ample, tight = error.value.least_bytes, new_case().model, new_case().model
    expected = results_of(ample, compiled(ample, "1TiB"), loss_fn, *batch)
    assert are_identical(results_of(tight, run := compiled(tight, least), loss_fn, *batch), expected)
    assert 0.8 * least < peak_of(tight, run, loss_fn, *batch) <= 1.02 * least


@pytest.mark.parametrize("breaks", [None, "everywhere"])
def test_dropout_on_a_gpu_gives_eagers_bits_across_graph_breaks_and_shapes(gpu, breaks):
    model = network(layers=6, dropout=0.1, breaks=breaks).to(gpu)
    capacity = int(0.7 * peak_of(model, model, token_loss, tokens(64, 64).to(gpu)))
    run = compiled(model, capacity)
    for shape in [(64, 64), (64, 64), (48, 60)]:
        batch = tokens(*shape).to(gpu)
        assert are_identical(results_of(model, run, token_loss, batch), results_of(model, model, token_loss, batch))
        assert peak_of(model, run, token_loss, batch) <= 1.02 * capacity
