"""What the name of an operator says of its role."""

import re
from functools import lru_cache

from memplan.model.graph import Task

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_BACKWARD = {"grad", "backward", "bwd", "backprop"}
_NO_GRADIENT = {"stop", "no", "zero", "clip", "clipped"}
_NAMESPACES = {"aten", "prims", "default"}
_OPTIMIZERS = {"sgd", "momentum", "adam", "adamw", "adagrad", "adadelta", "adamax", "rmsprop", "lamb", "optimizer"}
_TRANSFERS = {"send": "send", "isend": "send", "recv": "recv", "irecv": "recv", "receive": "recv"}
_DIRECTIONS = {*_BACKWARD, "forward", "fwd", "f", "b", "fw", "bw", "back"}
_COMMUNICATION = re.compile(r"\b(all ?(reduce|gather|to ?all)|reduce ?scatter|i?send|i?recv|nccl)\b")


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word for word in map(str.lower, _WORD.findall(name)) if word not in _NAMESPACES)


def named_role(task: Task) -> str | None:
    words = _words(task.op or task.id)
    if words[:1] in (("feed",), ("fetch",)) and all(word.isdigit() for word in words[1:]):
        return words[0]
    if _COMMUNICATION.search(" ".join(words)):
        return "communication"
    if _OPTIMIZERS.intersection(words):
        return "optimizer"
    return "backward" if _is_gradient(words) or any(map(_names_gradient, task.writes)) else None


def transfer_kind(task: Task) -> str | None:
    """`send` or `recv`, for one end of a transfer between two devices."""
    words = _words(task.op or task.id) if task.role == "communication" else ()
    return next((_TRANSFERS[word] for word in words if word in _TRANSFERS), None)


def _is_gradient(words: tuple[str, ...]) -> bool:
    return not _BACKWARD.isdisjoint(words) and _NO_GRADIENT.isdisjoint(words)


def _names_gradient(register: str) -> bool:
    return "grad" in register.lower() and _is_gradient(_words(register))


@lru_cache(maxsize=1024)
def stem(name: str | None) -> tuple[str, ...]:
    """What a backward operator's name has in common with its forward operator's."""
    return tuple(word for word in _words(name or "") if word not in _DIRECTIONS)
