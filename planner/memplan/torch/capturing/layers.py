"""Which of a model's modules an operator belongs to, in the forward pass and in the backward pass."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


class LayerTracker:
    def __init__(self, model: torch.nn.Module) -> None:
        self._names = {id(module): name for name, module in model.named_modules()}
        self._stack: list[str] = []
        # Autograd numbers its nodes as the forward pass makes them: where each stretch starts, and whose it is.
        self._starts: list[int] = [-1]
        self._owners: list[str | None] = [None]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave, always_call=True):
            yield

    def current(self) -> str | None:
        if self._stack:
            return self._stack[-1] or None
        node = torch._C._current_autograd_node()
        if node is None or hasattr(node, "variable"):  # the node that stores a weight's gradient has no number
            return None
        return self._owners[bisect_right(self._starts, node._sequence_nr()) - 1]

    def _enter(self, module: torch.nn.Module, *_: Any) -> None:
        if id(module) in self._names:
            self._stack.append(self._names[id(module)])
            self._note_owner()

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        if id(module) in self._names:
            self._stack.pop()
            self._note_owner()

    def _note_owner(self) -> None:
        if torch._C._current_autograd_node() is None:
            self._starts.append(torch.autograd._get_sequence_nr())
            self._owners.append((self._stack[-1] or None) if self._stack else None)
