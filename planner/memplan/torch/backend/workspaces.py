"""What a CUDA kernel allocates beside its results, measured by running it on zeros.

No rule can give this. cuDNN picks an algorithm for each shape and each GPU, and a reduction's buffer depends on the
number of multiprocessors.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from memplan.runtimes.pytorch import allocation_unit
from memplan.torch.backend import kernels
from memplan.torch.backend.program import Operation, Program
from memplan.torch.backend.steps import Sizes
from memplan.torch.operators import is_aten, tensors_in

# A kernel that rejects its integer operands ends the process's CUDA context. These take any of them as zeros.
_TAKE_ZERO_INDICES = (
    *("embedding", "embedding_dense_backward", "index", "index_select", "index_put", "index_add", "gather"),
    *("scatter", "scatter_add", "nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward"),
    *("sum", "cumsum", "sort", "topk"),
)
_MOST_REMEMBERED = 65_536
_measured: dict[Hashable, int] = {}


class Workspaces:
    def __init__(self, program: Program, sizes: Sizes) -> None:
        self._program, self._sizes = program, sizes
        # Seeds, indices and reserved bytes come beside an operator's first result, and only it can make valid ones.
        self._makers = {root: one for one in program.operations for root, place in one.results.items() if place}

    def bytes_of(self, operation: Operation, device: torch.device) -> int:
        """All its allocations together, since reading their peak would reset the one that torch keeps for the user."""
        if torch.Tag.pointwise in getattr(operation.target, "tags", ()) or not self.can_run(operation):
            return 0
        key = (operation.target, repr(map_aggregate((operation.args, operation.kwargs), self._describe)), _settings())
        if key not in _measured:
            if len(_measured) >= _MOST_REMEMBERED:
                _measured.clear()
            try:
                _measured[key] = self._measure(operation, device)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # it refuses zeros, as the inverse of a matrix does
                _measured[key] = 0
        return _measured[key]

    def can_run(self, operation: Operation) -> bool:
        """Whether it is safe to try with zeros for operands."""
        values = [operation.value, *(node.meta.get("val") for node in operation.operands)]
        if not is_aten(operation.target) or not all(map(self._program.is_known, values)):
            return False
        if (operation.effects and not operation.updates) or (operation.generator and "attention" not in operation.op):
            return False
        return all(self._can_make(node, operation) for node in operation.operands)

    def _can_make(self, node: Node, reader: Operation) -> bool:
        if not isinstance(value := node.meta.get("val"), torch.Tensor):
            return self._program.is_size(node) or isinstance(value, int)  # as attention returns its lengths
        if value.is_floating_point() or value.dtype == torch.bool or reader.op in _TAKE_ZERO_INDICES:
            return True
        return (maker := self._makers.get(node)) is not None and self.can_run(maker)

    def on_zeros(self, operation: Operation) -> Callable[[], Any]:
        """The call, with its operands made."""
        args, kwargs = map_aggregate((operation.args, dict(operation.kwargs)), self._make)
        return partial(operation.target, *args, **kwargs)

    def _make(self, argument: Any) -> Any:
        if not isinstance(argument, Node):
            return self._sizes(argument)
        if not isinstance(like := argument.meta["val"], torch.Tensor):
            return self._sizes(like)
        if not like.is_floating_point() and (maker := self._makers.get(argument)) and self.can_run(maker):
            return self.on_zeros(maker)()[maker.results[argument]]
        (register,) = self._sizes.registers(like)
        zeros = torch.zeros(register.bytes // like.element_size(), dtype=like.dtype, device=like.device)
        return zeros.as_strided(register.shape, tuple(map(self._sizes, like.stride())))

    def _describe(self, argument: Any) -> Any:
        value = argument.meta["val"] if isinstance(argument, Node) else argument
        if not isinstance(value, torch.Tensor):
            return self._sizes(value)
        return tuple(map(self._sizes, (*value.shape, *value.stride()))), value.dtype, value.device

    def _measure(self, operation: Operation, device: torch.device) -> int:
        with torch._C._DisableAutocast(), kernels.generator_set_to(device, kernels.generator_state(device)):
            call = self.on_zeros(operation)
            call()  # a library takes its lasting workspace once, and cuDNN may first try every algorithm
            bytes_before, count_before = _allocated_so_far(device)
            results = [tensor for tensor in tensors_in(call()) if tensor.device == device and tensor.numel()]
            bytes_after, count_after = _allocated_so_far(device)
        rounding = allocation_unit(device.type) * max(count_after - count_before - len(results), 0)
        return max(bytes_after - bytes_before - self._sizes.storage_bytes(operation.value, device), 0) + rounding


def _allocated_so_far(device: torch.device) -> tuple[int, int]:
    """The bytes and the number of all requests since the process began."""
    statistics = torch.cuda.memory_stats_as_nested_dict(device)
    return statistics["requested_bytes"]["all"]["allocated"], statistics["allocation"]["all"]["allocated"]


def _settings() -> tuple[bool, ...]:
    """Those that change which algorithm runs."""
    cudnn = torch.backends.cudnn
    return cudnn.enabled, cudnn.benchmark, cudnn.deterministic, torch.are_deterministic_algorithms_enabled()
