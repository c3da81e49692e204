"""What torch's operators and tensors are to memplan, for both the capture and the backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from memplan.formats.operators import Operator, operator_table
from memplan.formats.torch.layouts import TensorLayout
from memplan.model.dtypes import BITS, tensor_bytes
from memplan.model.graph import Register

# The CPU's generator is a Mersenne twister, and a GPU's is a seed and an offset that the host keeps.
CPU_GENERATOR_BYTES = torch.default_generator.get_state().numel()
_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")  # their schemas hide that they update


def name_of(target: Any) -> str:
    """As in the operator table."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name.removeprefix("aten::").replace("::", "."))
    return str(getattr(target, "__name__", target))


def is_aten(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")


def table_entry(name: str) -> Operator:
    """Only for its kind and its claims of running in place. The schema says all the rest."""
    return operator_table("memplan.formats.torch").get(name, Operator())


def arguments_by_name(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = (argument.name for argument in target._schema.arguments)
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def draws_random_numbers(target: Any, arguments: Mapping[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    has_rate = any(argument.name == "dropout_p" for argument in target._schema.arguments)
    return bool(arguments.get("dropout_p")) if has_rate else arguments.get("train") is not False


def running_statistics(target: Any, arguments: Mapping[str, Any]) -> list[Any]:
    """Those that a batch norm updates."""
    if name_of(target) not in _NORMS or not arguments.get("training"):
        return []
    return [arguments[name] for name in ("running_mean", "running_var") if arguments.get(name) is not None]


def updated_arguments(target: Any, arguments: Mapping[str, Any]) -> list[Any]:
    written = [one.name for one in target._schema.arguments if one.alias_info and one.alias_info.is_write]
    declared = [value for name in written for value in tree_leaves(arguments.get(name)) if value is not None]
    return declared + running_statistics(target, arguments)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def register_of(name: str, tensor: torch.Tensor, size: Callable[[Any], int] = int, **keys: Any) -> Register:
    """The tensor's shape and the bytes that it spans. `size` gives a symbolic size its value."""
    shape, strides = tuple(map(size, tensor.shape)), tuple(map(size, tensor.stride()))
    dtype = str(tensor.dtype).removeprefix("torch.")
    if BITS.get(dtype) != 8 * tensor.element_size():
        dtype = f"uint{8 * tensor.element_size()}"
    stated = None if TensorLayout(shape, strides, 0, dtype, str(tensor.device)).is_contiguous else strides
    return Register(id=name, bytes=tensor_bytes(shape, dtype, stated), shape=shape, dtype=dtype, strides=stated, **keys)
