"""Which task or register of a graph a pass's new one stands for, as its id and keys claim."""

import re
from collections.abc import Container

from memplan.model.graph import Task

CLONE_MARK = "~"  # the clones of `t` are `t~1`, `t~2` and so on

_BATCH_NORM = re.compile(r"batch_?norm|^(bn|normalization(_add_relu)?)$", re.IGNORECASE)


def original_id(name: str, known: Container[str]) -> str:
    """`known` has the ids from before the pass. A name that leads to none of them is returned without its marks."""
    while name not in known and CLONE_MARK in name:
        name = name.rpartition(CLONE_MARK)[0]
    return name


def original_tasks(task: Task, known: Container[str]) -> tuple[str, ...]:
    """The task itself, the one that it is a clone of, or the members of a new fusion."""
    if task.id in known or task.clone_of is not None:
        return (original_id(task.id, known),)
    return task.members or (task.id,)


def is_batch_norm(task: Task) -> bool:
    return bool(_BATCH_NORM.search(task.op or ""))
