"""Stand-ins with no data for a model's tensors, its optimizer and its batch. The originals are never touched."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from memplan.util.errors import InputError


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
    copy = object.__new__(type(optimizer))
    vars(copy).update({key: value for key, value in vars(optimizer).items() if not ("hooks" in key or key == "step")})
    copy.__setstate__({"defaults": dict(optimizer.defaults), "state": defaultdict(dict), "param_groups": groups})
    return copy


def _plain(value: Any) -> Any:
    """A learning rate may be a tensor, whose value matters to no size."""
    return 0.5 if isinstance(value, torch.Tensor) else tuple(map(_plain, value)) if type(value) is tuple else value


@contextmanager
def restoring(model: torch.nn.Module) -> Iterator[None]:
    """A module may keep what it computes, such as a table of positions. No fake may stay behind there."""
    places = [place for module in model.modules() for place in (vars(module), module._buffers, module._parameters)]
    before = [dict(place) for place in places]
    try:
        yield
    finally:
        for place, contents in zip(places, before, strict=True):
            place.clear()
            place.update(contents)
