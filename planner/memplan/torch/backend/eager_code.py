"""What the code between two compiled graphs keeps for the backward pass, which no plan counts or can drop."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from memplan.torch.operators import tensors_in
from memplan.util.errors import listed


def warn_of_saved_tensors(inputs: Sequence[Any], first_node: int) -> None:
    """Looks at the nodes that autograd has numbered from `first_node` on, and that lead to a graph's inputs."""
    seen, waiting = set(), [tensor.grad_fn for tensor in tensors_in(inputs)]
    while waiting:
        node = waiting.pop()
        is_operator = node is not None and not hasattr(node, "variable")  # or else it stores a weight's gradient
        if is_operator and node not in seen and node._sequence_nr() >= first_node:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    if names := sorted({node.name() for node in seen if _saves_tensors(node)}):
        warnings.warn(
            f"memplan's capacity does not count what {listed(names)} keep for the backward pass, because torch.compile "
            "runs them eagerly between two graphs. Run with TORCH_LOGS=graph_breaks to see why",
            stacklevel=1,
        )


def _saves_tensors(node: Any) -> bool:
    """Raw values, since unpacking one that is under a checkpoint would run its forward pass again."""
    groups = (getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_"))
    values = (one.data for group in groups for one in (group if isinstance(group, tuple) else (group,)) if one)
    return any(value.numel() > 1 if isinstance(value, torch.Tensor) else value is not None for value in values)
