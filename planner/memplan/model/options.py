"""What the user asked of the planner."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from memplan.errors import InputError, listed, quoted
from memplan.limits import MAX_AMOUNT
from memplan.units import MAX_BYTES, parse_size

Size = int | str
Capacity = Size | Mapping[str, Size] | None
EACH_MEMORY = "*"
PASSES = ("reorder", "overlap", "across_chains", "fuse", "recompute", "buffers")  # in the order that they are tried
FLAGS = ("keep_inputs", "inplace", *PASSES)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options that shape a plan and that its graph does not already show."""

    mode: str = "offsets"
    capacity: Mapping[str, int] = field(default_factory=dict)  # by memory
    effort: float = 1.0
    keep_inputs: bool = False
    inplace: bool = True
    reorder: bool = False
    overlap: bool = False
    across_chains: bool = False
    fuse: bool = False
    recompute: bool = False
    buffers: bool = False


def passes_named(options: Mapping[str, object]) -> list[str]:
    return [name for name in PASSES if flag_option(name, options.get(name))]


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listed(choices)}, not {quoted(value)}")
    return value


def whole_number(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= MAX_BYTES:
        raise InputError(f"{name} must be a whole number from {least} to 2^62, not {quoted(value)}")
    return int(value)


def amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value < math.inf:
        raise InputError(f"{name} must be a number, 0 or more, not {quoted(value)}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large") from None


def effort_option(value: object) -> float:
    """A plan file records it, so the limit is that of the file's reader."""
    if (effort := amount("effort", value)) > MAX_AMOUNT:
        raise InputError(f"effort must be at most {MAX_AMOUNT:g}, not {quoted(value)}")
    return effort


def flag_option(name: str, value: object, default: bool = False) -> bool:
    """Text is refused, since "false" would count as true."""
    if value is None:
        return default
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {quoted(value)}")
    return bool(value)


def flags_given(options: Mapping[str, object]) -> dict[str, bool]:
    defaults = Options()
    return {name: flag_option(name, options.get(name), getattr(defaults, name)) for name in FLAGS}


def mapping_option(name: str, value: object) -> Mapping[Any, Any]:
    if value is None or (isinstance(value, list | tuple) and not value):
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a mapping, such as a dict, not {quoted(value)}")
    return value


def named_values(name: str, value: object) -> Mapping[str, Any]:
    given = mapping_option(name, value)
    if strangers := [key for key in given if not isinstance(key, str)]:
        raise InputError(f"the keys of {name} must be names, not {listed(strangers)}")
    return given


def items_option(name: str, value: Any, *, ordered: bool = True) -> tuple[Any, ...]:
    is_scalar = not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
    if is_scalar or isinstance(value, str | bytes | Mapping) or (ordered and isinstance(value, Set)):
        raise InputError(f"{name} must be a sequence, such as a tuple, not {quoted(value)}")
    return tuple(value)


def check_function(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise InputError(f"{name} must be a function, not {quoted(value)}")


def check_path(name: str, value: object) -> None:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or "\0" in path:
        raise InputError(f"{name} must be a path, not {quoted(value)}")


def size_option(name: str, value: object) -> int:
    return whole_number(name, parse_size(value) if isinstance(value, str) else value)


def alignment_option(value: object) -> int:
    return whole_number("align", size_option("align", value), 1)


def capacity_by_memory(capacity: Capacity, memories: Collection[str]) -> dict[str, int]:
    if capacity is None:
        return {}
    given = capacity if isinstance(capacity, Mapping) else {EACH_MEMORY: capacity}
    if unknown := [name for name in given if name != EACH_MEMORY and name not in memories]:
        raise InputError(f"capacity: there is no memory {listed(unknown)}, only {listed(memories)}")
    sizes = {name: None if size is None else size_option("capacity", size) for name, size in given.items()}
    return {name: size for name in memories if (size := sizes.get(name, sizes.get(EACH_MEMORY))) is not None}
