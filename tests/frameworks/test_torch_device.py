"""The capture and the backend on the device that --device names, with the slack that a GPU's kernels need."""

import pytest
import torch

import memplan
import memplan.torch
from torch_models import make_case, peak_bytes


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE_DIR", str(tmp_path))
    torch._dynamo.reset()
    return make_case("encoder", "cuda" if request.config.getoption("--device") == "cuda" else "cpu", layers=2)


def peak_and_gradients(case, model):
    def step():
        case.loss_fn(model, *case.batch).backward()

    step()  # libraries take their workspaces once
    case.model.zero_grad()
    torch.manual_seed(1)
    peak, gradients = peak_bytes(step, case.batch[0].device.type), [weight.grad for weight in case.model.parameters()]
    case.model.zero_grad()
    return peak, gradients


def test_the_eager_peak_is_predicted(case):
    runtime = memplan.plan(memplan.torch.capture(case.model, None, case.loss_fn, *case.batch), target="torch").runtime
    measured, _ = peak_and_gradients(case, case.model)
    assert runtime.total_bytes - runtime.resident_bytes == pytest.approx(measured, rel=0.1)


def test_a_tight_capacity_is_met_with_the_same_random_draws(case):
    def run_within(capacity):
        options = {"capacity": capacity, "effort": 0.1}
        return peak_and_gradients(case, torch.compile(case.model, backend="memplan", options=options))

    peak, expected = run_within("1TiB")
    tight, gradients = run_within(capacity := int(0.7 * peak))
    assert tight <= 1.05 * capacity
    torch.testing.assert_close(gradients, expected, rtol=1e-4, atol=1e-6)  # a GPU adds in no fixed order
