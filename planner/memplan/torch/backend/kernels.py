"""What generated code calls beside torch's operators, and which of those can write over an operand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from memplan.torch.operators import is_aten, name_of, table_entry

UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
# Each has one kernel that writes straight into `out`, and reads an element before it writes that element.
_ELEMENTWISE_WITH_OUT = (
    *("add", "sub", "mul", "div", "threshold_backward", "gelu_backward", "silu_backward", "tanh_backward"),
    *("sigmoid_backward", "elu_backward", "leaky_relu_backward", "hardtanh_backward", "softplus_backward"),
)
# On a CPU and along the last axis, these reduce a row and then write it. The number is the position of the axis.
_ROWWISE_WITH_OUT = {"_softmax": 1, "_log_softmax": 1, "_softmax_backward_data": 2, "_log_softmax_backward_data": 2}


class InPlace(NamedTuple):
    target: Callable[..., Any]
    keyword: str | None  # under which it takes the operand to write over; without one, that is its first


def in_place_form(target: Any, args: Sequence[Any], position: int, result: torch.Tensor) -> InPlace | None:
    """The overload that computes the same bits into the operand at `position`."""
    if not is_aten(target):
        return None
    name, wanted = name_of(target), _signature(target._schema.arguments)
    is_rowwise = name in _ROWWISE_WITH_OUT and result.device.type == "cpu" and result.is_contiguous()
    if name in _ELEMENTWISE_WITH_OUT or (is_rowwise and args[_ROWWISE_WITH_OUT[name]] in (-1, result.dim() - 1)):
        for form in _overloads(name):
            *others, last = form._schema.arguments
            if last.is_out and _signature(others) == wanted and torch.Tag.generated not in form.tags:
                return InPlace(form, last.name)
    if position == 0 and (0, 0) in table_entry(name).inplace:
        forms = (form for form in _overloads(f"{name}_") if _signature(form._schema.arguments) == wanted)
        return next((InPlace(form, None) for form in forms), None)
    return None


def _overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, overload) for overload in packet.overloads()] if packet else []


def _signature(arguments: Sequence[Any]) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in arguments]


def have_same_layout(one: torch.Tensor, other: torch.Tensor) -> bool:
    """As text, since comparing symbolic sizes would add a guard."""
    return str((one.shape, one.stride())) == str((other.shape, other.stride()))


def draw_mask(shape: Sequence[int], strides: Sequence[int], share_kept: float) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=torch.bool, device="cpu").bernoulli_(share_kept)


def apply_mask(operand: torch.Tensor, mask: torch.Tensor, scale: float) -> torch.Tensor:
    """torch's own kernel takes two more tensors of this size."""
    return mask.view(torch.uint8).to(operand.dtype).mul_(scale).mul_(operand)


def tangent_or_zeros(given: torch.Tensor | None, shape: Sequence[int], strides: Sequence[int], **keys: Any) -> Any:
    return torch.empty_strided(shape, strides, **keys).zero_() if given is None else given


def _generator(device: torch.device) -> torch.Generator:
    return torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]


def generator_state(device: torch.device) -> torch.Tensor:
    return _generator(device).get_state()


@contextmanager
def generator_set_to(device: torch.device, state: torch.Tensor) -> Iterator[None]:
    """Draws inside repeat earlier ones, and later draws are as they would have been."""
    generator = _generator(device)
    now = generator.get_state()
    generator.set_state(state)
    try:
        yield
    finally:
        generator.set_state(now)
