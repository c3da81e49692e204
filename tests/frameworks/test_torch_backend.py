"""The torch.compile backend against eager PyTorch: the same bits, in no more than the capacity."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn

from memplan.torch import CapacityError
from memplan.torch.backend import scheduling
from memplan.util.errors import InputError
from torch_models import CASES, checkpoint_blocks, make_case, peak_bytes
from torch_steps import are_identical, network, results_of, token_loss, tokens

AMPLE = 1 << 40


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path, monkeypatch):
    torch._dynamo.reset()
    monkeypatch.setenv("MEMPLAN_CACHE_DIR", str(tmp_path))


def compiled(model, capacity, effort=0.1, **keys):
    return torch.compile(model, backend="memplan", options={"capacity": capacity, "effort": effort}, **keys)


def peak_of(model, run, loss_fn, *batch):
    model.zero_grad()
    peak = peak_bytes(lambda: loss_fn(run, *batch).backward())
    model.zero_grad()
    return peak


def least_for(model, loss_fn, *batch):
    with pytest.raises(CapacityError, match="the least capacity that memplan can meet") as error:
        loss_fn(compiled(model, 1), *batch).backward()
    return error.value.least_bytes


@pytest.mark.parametrize("name", CASES)
def test_public_models_fit_where_checkpointing_does_and_lower(name):
    sizes = {"layers": 4 if name == "resnet" else 2}
    checkpoint_blocks(case := make_case(name, **sizes))
    checkpointed = peak_of(case.model, case.model, case.loss_fn, *case.batch)
    case = make_case(name, **sizes)
    expected = results_of(case.model, case.model, case.loss_fn, *case.batch)
    for capacity in (checkpointed, int(0.8 * checkpointed)):
        model = make_case(name, **sizes).model
        run = compiled(model, capacity)
        assert are_identical(results_of(model, run, case.loss_fn, *case.batch), expected)
        assert 0.8 * capacity < peak_of(model, run, case.loss_fn, *case.batch) <= 1.02 * capacity


def test_twenty_steps_give_eagers_losses_at_every_capacity():
    def losses(capacity):
        model = network(dropout=0.2)
        run, optimizer = compiled(model, capacity) if capacity else model, torch.optim.AdamW(model.parameters())
        found = []
        for _ in range(20):
            (loss := token_loss(run, tokens())).backward()
            optimizer.step()
            optimizer.zero_grad()
            found.append(loss.item())
        return found

    least, expected = least_for(network(dropout=0.2), token_loss, tokens()), losses(None)
    assert expected[-1] < expected[0] / 2
    assert [losses(capacity) for capacity in (AMPLE, 2 * least, least)] == [expected] * 3


def test_the_least_capacity_is_met_and_keeps_no_masks():
    model = network(layers=16, dropout=0.1)
    least = least_for(model, token_loss, batch := tokens())
    assert peak_of(model, compiled(model, least), token_loss, batch) <= 1.02 * least
    masks, residuals = 16 * batch.numel() * 128, 16 * batch.numel() * 32 * 4
    assert least < masks + residuals


@pytest.mark.filterwarnings("error:memplan")
@pytest.mark.parametrize("breaks", ["once", "everywhere"])
def test_one_capacity_bounds_all_the_graphs_of_a_step(breaks):
    model, batch = network(layers=6, dropout=0.1, breaks=breaks), tokens()
    expected = results_of(model, model, token_loss, batch)
    capacity = int(0.55 * peak_of(model, model, token_loss, batch))
    run = compiled(model, capacity)
    for _ in range(3):  # the first does not know the graphs that will follow
        found = []
        assert peak_bytes(lambda: found.extend(results_of(model, run, token_loss, batch))) <= 1.05 * capacity  # noqa: B023
        assert are_identical(found, expected)


def test_an_ample_capacity_repeats_nothing_across_a_break():
    model, batch = network(breaks="once"), tokens()
    results_of(model, run := compiled(model, AMPLE), token_loss, batch)
    with torch.profiler.profile() as profiler:
        token_loss(run, batch).backward()
    assert sum(event.name == "aten::gelu" for event in profiler.events()) == 4


def test_tensors_that_eager_code_keeps_between_graphs_are_named():
    def loss_fn(x, weight):
        return (torch.compiler.disable(lambda x: x.tanh() * 2)(x @ weight) @ weight).sum()

    with pytest.warns(UserWarning, match="does not count what 'TanhBackward0' keep"):
        compiled(loss_fn, AMPLE)(torch.ones(4, 8), torch.ones(8, 8, requires_grad=True))


def test_new_shapes_fit_too():
    model = network(dropout=0.1)
    capacity = peak_of(model, model, token_loss, tokens(16, 64)) // 2
    run = compiled(model, capacity)
    for shape in [(12, 64), (16, 64), (3, 64), (15, 60), (16, 63), (1, 5)]:
        batch = tokens(*shape)
        assert are_identical(results_of(model, run, token_loss, batch), results_of(model, model, token_loss, batch))
        assert peak_of(model, run, token_loss, batch) <= 1.02 * capacity
    with pytest.raises(CapacityError):
        run(tokens(64, 64))


def test_an_output_that_the_caller_holds_is_counted():
    class WithLoss(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, batch):
            logits = self.network(batch)
            return logits.square().mean(), logits.repeat(1, 1, 4)

    def step(run):
        loss, held = run(tokens())
        loss.backward()
        return held

    model = WithLoss()
    capacity = int(0.6 * peak_bytes(lambda: step(model)))
    expected, run = [weight.grad for weight in model.parameters()], compiled(model, capacity)
    for _ in range(2):
        model.zero_grad()
        assert peak_bytes(lambda: step(run)) <= 1.02 * capacity
        assert are_identical([weight.grad for weight in model.parameters()], expected)


def twice(model, batch):
    return token_loss(model, batch) + token_loss(model, batch.flip(0))


def retained(model, batch):
    (loss := token_loss(model, batch)).backward(retain_graph=True)
    return loss


def autocast(model, batch):
    with torch.autocast("cpu"):
        return token_loss(model, batch)


def checkpointed(model, batch):
    return torch.utils.checkpoint.checkpoint(token_loss, model, batch, use_reentrant=False)


def after_a_dropped_pass(model, batch):
    model(batch)
    with torch.no_grad():
        scale = model(batch).mean()
    return token_loss(model, batch) * scale


@pytest.mark.parametrize("loss_fn", [twice, retained, autocast, checkpointed, after_a_dropped_pass])
def test_other_ways_to_use_a_model(loss_fn):
    model, batch = network(layers=2, dropout=0.1), tokens()
    run = compiled(model, int(0.7 * peak_of(model, model, loss_fn, batch)))
    found = [results_of(model, one, loss_fn, batch) for one in (compiled(model, AMPLE), run, run, model)]
    assert are_identical(found[0], found[1]) and are_identical(found[0], found[2])
    tolerance = 0.05 if loss_fn is autocast else 1e-5  # sums of several gradients are taken in another order
    torch.testing.assert_close(found[0], found[3], rtol=tolerance, atol=tolerance)


def test_a_buffer_that_the_graph_changes_is_read_as_it_was():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(8))
            self.count = nn.Buffer(torch.ones(()))

        def forward(self, x):
            for layer in self.layers:
                x = (layer(x) + self.count).sin()
            self.count += 1
            return x.sum()

    def loss_fn(model, x):
        return model(x)

    x, found = torch.randn(512, 32), []
    for capacity in (None, 6 * x.nbytes):
        torch.manual_seed(0)
        run = compiled(model := Counting(), capacity) if capacity else (model := Counting())
        found.append(results_of(model, run, loss_fn, x) + results_of(model, run, loss_fn, x))
    assert are_identical(*found)


def test_changes_in_place_after_the_forward_pass_never_give_wrong_gradients():
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8)
    run = compiled(lambda x, weight: (x @ weight).tanh(), AMPLE)
    run(x, weight).mul_(2).sum().backward()
    assert torch.equal(weight.grad, torch.autograd.grad(((x @ weight).tanh() * 2).sum(), weight)[0])
    loss = run(x, weight).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_change_to_an_output_that_is_a_view_is_noticed():
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8)
    compiled(lambda x, weight: (x @ weight).tanh().view(2, 16), AMPLE)(x, weight).mul_(2).sum().backward()
    assert torch.equal(weight.grad, torch.autograd.grad(((x @ weight).tanh() * 2).sum(), weight)[0])


def residual_across_breaks(x, weight):
    hidden = x @ weight
    torch._dynamo.graph_break()
    branch = (hidden + 1).tanh() @ weight
    torch._dynamo.graph_break()
    hidden += branch
    return hidden.relu_().sum()


def test_a_later_graph_may_change_the_input_of_an_earlier_one():
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8)
    expected, run = torch.autograd.grad(residual_across_breaks(x, weight), weight), residual_across_breaks
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(compiled(run, AMPLE)(x, weight), weight), expected)


def test_a_backward_pass_under_autocast_recomputes_in_the_forward_type():
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8)
    loss = compiled(residual_across_breaks, AMPLE)(x, weight)
    with torch.autocast("cpu"):
        loss.backward()
    torch.testing.assert_close(weight.grad, torch.autograd.grad(residual_across_breaks(x, weight), weight)[0])


def test_second_derivatives_are_refused():
    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8, requires_grad=True)
    with pytest.raises(InputError, match="create_graph=True"):
        torch.autograd.grad(compiled(torch.mm, AMPLE)(x, weight).sum(), x, create_graph=True)


def test_a_custom_operator_runs_once():
    calls = []

    @torch.library.custom_op("memplan_test::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x * 2

    counted.register_fake(torch.empty_like)
    counted.register_autograd(lambda context, gradient: gradient * 2)
    model = network()
    model.first[0].register_forward_hook(lambda module, operands, result: counted(result))
    least = least_for(model, token_loss, tokens())
    expected = results_of(model, model, token_loss, tokens())
    calls.clear()
    assert are_identical(results_of(model, compiled(model, least), token_loss, tokens()), expected)
    assert len(calls) == 1


def test_a_size_that_depends_on_data():
    def loss_fn(x, weight):
        return (x[x[:, 0] > 0] @ weight).sin().sum()

    weight, x = torch.randn(8, 8, requires_grad=True), torch.randn(64, 8)
    found = [torch.autograd.grad(f(x, weight), weight) for f in (loss_fn, compiled(loss_fn, AMPLE, fullgraph=True))]
    assert are_identical(*found)


def test_a_forward_pass_that_is_dropped_frees_what_it_kept():
    run = compiled(lambda x, weight: (x @ weight).tanh(), AMPLE)
    weight = torch.randn(8, 8, requires_grad=True)
    run(torch.randn(4, 8), weight)
    gc.disable()
    try:
        storage = weakref.ref(run(torch.randn(4, 8), weight).untyped_storage())
        assert storage() is None
        x = torch.randn(4, 8)
        x += run(x, weight)  # the input now holds autograd's node
        storage = weakref.ref(x.untyped_storage())
        del x
        assert storage() is None
    finally:
        gc.enable()


def test_no_capacity_saves_memory_for_a_third_more_cost():
    model, batch = network(), tokens()
    run = torch.compile(model, backend="memplan")
    assert peak_of(model, run, token_loss, batch) < 0.6 * peak_of(model, model, token_loss, batch)


def test_a_second_run_reads_its_plan_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    model, batch, searches, search = network(), tokens(), [], scheduling.cheapest_runs
    expected = results_of(model, model, token_loss, batch)
    capacity = int(0.6 * peak_of(model, model, token_loss, batch))
    monkeypatch.setattr(scheduling, "cheapest_runs", lambda *arguments: searches.append(1) or search(*arguments))

    def searches_in_a_new_run():
        torch._dynamo.reset()
        searches.clear()
        assert are_identical(results_of(model, compiled(model, capacity), token_loss, batch), expected)
        return len(searches)

    assert (searches_in_a_new_run(), searches_in_a_new_run()) == (1, 0)
    (path,) = tmp_path.glob("*.json")
    for damaged in ("{", '["0:addmm"]', path.read_text().replace("0:addmm_1", "0:addmm_7")):
        path.write_text(damaged)
        assert searches_in_a_new_run() == 1


@pytest.mark.parametrize(
    ("options", "message"), [({"capcity": 1}, "did you mean 'capacity'"), ({"capacity": "much"}, "is not a size")]
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(nn.Linear(2, 2), backend="memplan", options=options)(torch.ones(2))


def test_the_backend_is_found_with_no_import():
    program = "import torch; torch.compile(torch.nn.Linear(2, 1), backend='memplan')(torch.ones(2)).backward()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_planned_peak_is_logged(caplog):
    with caplog.at_level("INFO", logger="memplan"):
        token_loss(compiled(network(layers=2), 12e6), tokens()).backward()
    assert "planned this step to allocate at most" in caplog.text
