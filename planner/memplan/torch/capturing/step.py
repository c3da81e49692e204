"""Runs one eager step on fakes, and then on other batches to see how it grows."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensorMode, UnsupportedOperatorException

from memplan.model.graph import Graph
from memplan.model.growth import resized, with_growth
from memplan.runtimes.pytorch import BATCH, GRADIENT, OPTIMIZER_STATE, WEIGHT
from memplan.torch.capturing.fakes import fake_like, fake_optimizer, restoring, with_tensors_replaced
from memplan.torch.capturing.layers import LayerTracker
from memplan.torch.capturing.recording import Recorder
from memplan.torch.operators import tensors_in
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, counted, quoted

_BATCH = "batch"


def capture(model: torch.nn.Module, optimizer: Any, loss_fn: Callable[..., Any], *batch: Any) -> Graph:
    """The graph of `loss_fn(model, *batch).backward()`, `optimizer.step()` and `optimizer.zero_grad()`.

    Nothing is computed and nothing is changed, so the model need not fit, and may be on the meta device. `optimizer`
    may be None. The first axis of the batch is the dimension `batch`, which `dims` and `largest` can change.
    """
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {quoted(model)}")
    if not isinstance(optimizer, torch.optim.Optimizer | None):
        raise InputError(f"the optimizer must be a torch.optim.Optimizer or None, not {quoted(optimizer)}")
    if isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("LBFGS cannot be captured: how often its step runs the model depends on data")
    _check_loss_fn(loss_fn, batch)
    step = _Step(getattr(model, "_orig_mod", model), optimizer, loss_fn, batch)  # without the wrapper of torch.compile
    with paused_gc(), torch.compiler.set_stance("force_eager"):
        graph = step.record(None)
        return _with_open_batch(step, graph) if step.rows else graph


def _check_loss_fn(loss_fn: Any, batch: Sequence[Any]) -> None:
    how = "memplan calls loss_fn(model, *batch), as in capture(model, optimizer, lambda m, x, y: loss(m(x), y), x, y)"
    if not callable(loss_fn) or isinstance(loss_fn, torch.nn.modules.loss._Loss):
        raise InputError(f"loss_fn must be a function of the model and the batch, not {quoted(loss_fn)}; {how}")
    try:
        with suppress(ValueError):  # it has no signature
            inspect.signature(loss_fn).bind(None, *batch)
    except TypeError as error:
        arguments = counted(len(batch), "argument")
        raise InputError(f"loss_fn cannot take the model and {arguments}: {error}; {how}") from None


def _tensors_of(batch: Sequence[Any]) -> list[torch.Tensor]:
    found: dict[int, torch.Tensor] = {}
    with_tensors_replaced(batch, lambda tensor, _: found.setdefault(id(tensor), tensor), _BATCH)
    return list(found.values())


def _with_open_batch(step: "_Step", graph: Graph) -> Graph:
    """A batch of 1 hides its strides, so growth is measured from 2."""
    values = [step.rows * factor for factor in ((2, 3, 4) if step.rows == 1 else (1, 2, 3))]
    with suppress(InputError, RuntimeError, ValueError, AssertionError, IndexError):  # the model insists on its batch
        graphs = [graph if value == step.rows else step.record(value) for value in values]
        if growing := with_growth(graphs, _BATCH, values):
            return resized(growing, {_BATCH: step.rows})
    note = f"The batch is fixed at {step.rows}: with another, the step fails, or does not simply have larger tensors."
    return replace(graph, notes=(*graph.notes, note))


class _Step:
    def __init__(self, model: Any, optimizer: Any, loss_fn: Callable[..., Any], batch: Sequence[Any]) -> None:
        self._model, self._optimizer, self._loss_fn, self._batch = model, optimizer, loss_fn, batch
        tensors = _tensors_of(batch)
        self.rows = next((tensor.shape[0] for tensor in tensors if tensor.dim()), 0)
        devices = (tensor.device for tensor in (*model.parameters(), *tensors) if not tensor.is_meta)
        self._device = next(devices, torch.device("cpu"))

    def record(self, rows: int | None) -> Graph:
        layers = LayerTracker(self._model)
        recorder = Recorder(layers)
        with ExitStack() as stack:
            stack.enter_context(restoring(self._model))
            stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
            stack.enter_context(torch.enable_grad())
            fakes = self._swap_in_fakes(recorder)
            batch = with_tensors_replaced(self._batch, partial(self._fake_input, recorder, fakes, rows), _BATCH)
            optimizer = self._optimizer and fake_optimizer(self._optimizer, fakes)
            stack.enter_context(layers.watching())
            stack.enter_context(recorder)
            try:
                loss = self._run(recorder, optimizer, batch)
            except (DynamicOutputShapeException, UnsupportedOperatorException) as error:
                raise InputError(f"the size of what {error.func} returns cannot be known without data") from error
            return recorder.finish(loss, type(self._model).__name__)

    def _fake_input(
        self, recorder: Recorder, fakes: dict[int, torch.Tensor], rows: int | None, tensor: torch.Tensor, name: str
    ) -> torch.Tensor:
        if id(tensor) not in fakes:  # the labels are often the inputs
            has_rows = tensor.shape[:1] == (self.rows,)
            fakes[id(tensor)] = fake_like(tensor, self._device, (rows or self.rows) if has_rows else None)
            recorder.declare(fakes[id(tensor)], BATCH, name)
        return fakes[id(tensor)]

    def _swap_in_fakes(self, recorder: Recorder) -> dict[int, torch.Tensor]:
        """By the identity of the original, so that tied weights stay tied."""
        fakes: dict[int, torch.Tensor] = {}
        for layer, module in self._model.named_modules():
            for place in (module._parameters, module._buffers, vars(module)):
                for key, tensor in ((k, v) for k, v in place.items() if isinstance(v, torch.Tensor)):
                    if id(tensor) not in fakes:
                        fakes[id(tensor)] = fake_like(tensor, self._device)
                        recorder.declare(fakes[id(tensor)], WEIGHT, f"{layer}.{key}".lstrip("."), layer or None)
                    place[key] = fakes[id(tensor)]
            if isinstance(module, torch.nn.RNNBase):  # it keeps a list of its weights, too
                module._init_flat_weights()
        return fakes

    def _run(self, recorder: Recorder, optimizer: Any, batch: Sequence[Any]) -> Any:
        recorder.role = "forward"
        loss = self._loss_fn(self._model, *batch)
        if not (isinstance(loss, torch.Tensor) and loss.numel() == 1 and loss.requires_grad):
            found = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise InputError(f"loss_fn must return one number that depends on a trainable weight, not {found}")
        torch.clear_autocast_cache()
        recorder.role = "backward"
        with torch.autocast(loss.device.type, enabled=False):
            loss.backward()
            trained = {name: weight for name, weight in self._model.named_parameters() if weight.grad is not None}
            for name, weight in trained.items():
                recorder.relabel(weight.grad, GRADIENT, f"{name}.grad", _layer_of(name))
            if optimizer:
                self._run_optimizer(recorder, optimizer, trained)
        return loss

    def _run_optimizer(self, recorder: Recorder, optimizer: Any, trained: dict[str, torch.Tensor]) -> None:
        """The first step only makes the state. Every later one has it from its start."""
        recorder.role = None
        optimizer.step()
        for name, weight in trained.items():
            for key, value in optimizer.state.get(weight, {}).items():
                for tensor in tensors_in(value):
                    recorder.declare(tensor, OPTIMIZER_STATE, f"{name}.{key}", _layer_of(name))
        recorder.role = "optimizer"
        optimizer.step()


def _layer_of(weight: str) -> str | None:
    return weight.rpartition(".")[0] or None
