"""Stand-ins with no data for a model's tensors, its optimizer and its batch. The originals are never touched."""

import copy
import random
from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from memplan.runtimes.pytorch.temporaries import lstm_workspace_bytes
from memplan.util.errors import InputError

_CHANGEABLE = (dict, OrderedDict, defaultdict, Counter, list, deque, set)


def fake_like(tensor: torch.Tensor, device: torch.device, rows: int | None = None) -> torch.Tensor:
    """Call it under a FakeTensorMode. `device` replaces the meta device, and `rows` the first extent."""
    if tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise InputError(
            f"capture takes only ordinary dense tensors, and not a {type(tensor).__name__}, {tensor.layout}"
        )
    keys: dict[str, Any] = {"dtype": tensor.dtype, "device": device if tensor.is_meta else tensor.device}
    if rows is None:
        fake = torch.empty_strided(tensor.shape, tensor.stride(), **keys)
    else:
        order = (0, *sorted(range(1, tensor.dim()), key=lambda axis: -tensor.stride(axis)))
        fake = torch.empty_permuted((rows, *tensor.shape[1:]), order, **keys)
    return fake.requires_grad_(tensor.requires_grad)


def with_real_sizes(target: Any, args: Sequence[Any], value: Any) -> Any:
    """A fake LSTM's workspace is empty, where the real one is most of what the layer keeps."""
    if target is not torch.ops.aten.mkldnn_rnn_layer.default or not torch.is_grad_enabled():
        return value
    (output, hidden, cell, workspace), (steps, batch, inputs) = value, args[0].shape
    return output, hidden, cell, workspace.new_empty(lstm_workspace_bytes(steps, batch, inputs, output.shape[-1]))


def fake_optimizer(optimizer: Any, fakes: Mapping[int, torch.Tensor]) -> Any:
    """The same kind with the same settings, over the fakes of its parameters. It has no state yet, and no hooks."""
    groups = []
    for group in optimizer.param_groups:
        if any(id(parameter) not in fakes for parameter in group["params"]):
            raise InputError("the optimizer has a parameter that is not the model's; put both in one torch.nn.Module")
        settings = {key: _plain(value) for key, value in group.items() if key != "params"}
        parameters = [fakes[id(parameter)] for parameter in group["params"]]
        # Left to choose, torch would take the fakes for subclasses, and never use its foreach kernels.
        if settings.get("foreach", False) is None and not settings.get("fused"):
            settings["foreach"] = all(parameter.is_cuda for parameter in parameters)
        groups.append(settings | {"params": parameters})
    fake = object.__new__(type(optimizer))
    vars(fake).update({key: value for key, value in vars(optimizer).items() if not ("hooks" in key or key == "step")})
    fake.__setstate__({"defaults": dict(optimizer.defaults), "state": defaultdict(dict), "param_groups": groups})
    return fake


def _plain(value: Any) -> Any:
    """A learning rate may be a tensor, whose value matters to no size."""
    return 0.5 if isinstance(value, torch.Tensor) else tuple(map(_plain, value)) if type(value) is tuple else value


def with_tensors_replaced(value: Any, replace: Callable[[torch.Tensor, str], torch.Tensor], path: str) -> Any:
    """A copy of a batch. torch itself looks into neither a tokenizer's result nor a dataclass."""
    leaves, structure = tree_flatten_with_path(value)
    return structure.unflatten([_replaced_leaf(leaf, replace, path + keystr(keys)) for keys, leaf in leaves])


def _replaced_leaf(leaf: Any, replace: Callable[[torch.Tensor, str], torch.Tensor], path: str) -> Any:
    if isinstance(leaf, torch.Tensor):
        return replace(leaf, path)
    if isinstance(leaf, dict | UserDict):
        (mapping := copy.copy(leaf)).update(with_tensors_replaced(dict(leaf), replace, path))
        return mapping
    if isinstance(leaf, SimpleNamespace) or is_dataclass(type(leaf)):
        record = copy.copy(leaf)
        for name in list(vars(leaf)) if isinstance(leaf, SimpleNamespace) else [one.name for one in fields(leaf)]:
            object.__setattr__(record, name, with_tensors_replaced(getattr(leaf, name), replace, f"{path}.{name}"))
        return record
    return with_tensors_replaced(dict(leaf), replace, path) if isinstance(leaf, Mapping) else leaf


@contextmanager
def restoring(model: torch.nn.Module) -> Iterator[None]:
    """A module may keep what it computes, such as a table of positions, and may draw from other generators."""
    places = _containers([vars(module) for module in model.modules()])
    before = [list(place.items() if isinstance(place, dict) else place) for place in places]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for place, contents in zip(places, before, strict=True):
            place.clear()
            if isinstance(place, list | deque):
                place.extend(contents)
            else:
                place.update(dict(contents) if isinstance(place, dict) else contents)


def _containers(values: list[Any]) -> list[Any]:
    """Those of Python's own changeable types, among the values and inside them."""
    found: dict[int, Any] = {}
    while values:
        value = values.pop()
        if type(value) in (*_CHANGEABLE, tuple) and id(value) not in found:
            found[id(value)] = value
            values.extend(value.values() if isinstance(value, dict) else value)
    return [value for value in found.values() if type(value) is not tuple]
