"""What the user asked of the planner."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from memplan.model.registry import ALWAYS, MODES, all_options, all_passes
from memplan.util.errors import InputError, listed, quoted, suggestion
from memplan.util.limits import MAX_AMOUNT
from memplan.util.units import MAX_BYTES, parse_size

Size = int | str
Capacity = Size | Mapping[str, Size] | None
EACH_MEMORY = "*"


def _pass_flag(name: str) -> property:
    return property(lambda options: name in options.passes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options that shape a plan and that its graph does not already show."""

    mode: str = "offsets"
    capacity: Mapping[str, int] = field(default_factory=dict)  # by memory
    effort: float = 1.0
    keep_inputs: bool = False
    passes: tuple[str, ...] = field(default_factory=lambda: _default_passes({}, (ALWAYS,)))  # in the registry's order
    target: str | None = None

    # Programs read these of a plan, so they stay. A new pass needs none.
    inplace, reorder, overlap, across_chains, fuse, recompute, buffers = map(
        _pass_flag, ("inplace", "reorder", "overlap", "across_chains", "fuse", "recompute", "buffers")
    )

    def with_passes(self, names: Collection[str]) -> "Options":
        return replace(self, passes=tuple(name for name in all_passes() if name in names))

    def as_given(self) -> dict[str, Any]:
        """By the names of `memplan.plan`'s keywords. What is off or absent by default is left out."""
        flags = {
            name: name in self.passes for name, p in all_passes().items() if name in self.passes or p.default == ALWAYS
        }
        given = {
            "mode": self.mode,
            "capacity": dict(self.capacity),
            "effort": self.effort,
            "keep_inputs": self.keep_inputs,
        }
        return given | flags | ({} if self.target is None else {"target": self.target})


def options_for(
    given: Mapping[str, Any], own_mode: str | None, memories: Collection[str], defaults: Collection[str] = (ALWAYS,)
) -> Options:
    """`given` have been checked. A pass that they do not name is on if its default is among `defaults`."""
    return Options(
        mode=given.get("mode") or own_mode or MODES[0],
        capacity=capacity_by_memory(given.get("capacity"), memories),
        passes=_default_passes(given, defaults),
        **{name: given[name] for name in ("effort", "keep_inputs", "target") if name in given},
    )


def _default_passes(given: Mapping[str, Any], defaults: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name, step in all_passes().items() if given.get(name, step.default in defaults))


def passes_named(given: Mapping[str, Any]) -> list[str]:
    return [name for name, step in all_passes().items() if given.get(name) and step.default != ALWAYS]


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `memplan.plan`, each in its plain type. One that is None has not been given."""
    known = [*all_options(), "capacity", "progress"]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"there is no option {listed(unknown)}{suggestion(unknown[0], known)}")
    check_function("progress", given.get("progress"))
    return {name: _check_option(name, value) for name, value in given.items() if value is not None}


def _check_option(name: str, value: Any) -> Any:
    match option.kind if (option := all_options().get(name)) else None:
        case "flag":
            return flag_option(name, value)
        case "choice" if option:
            return one_of(name, value, option.choices)
        case "amount" if amount(name, value) > MAX_AMOUNT:  # a plan file records it, and its reader has this limit
            raise InputError(f"{name} must be at most {MAX_AMOUNT:g}, not {quoted(value)}")
        case "amount" | "seconds":
            return amount(name, value)
        case "name" if not isinstance(value, str):
            raise InputError(f"{name} must be a name, not {quoted(value)}")
        case "name":
            return value.lower()
        case "count":
            return whole_number(name, value, 1)
        case "size":
            return whole_number(name, size_option(name, value), 1)
    return value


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


def flag_option(name: str, value: object, default: bool = False) -> bool:
    """Text is refused, since "false" would count as true."""
    if value is None:
        return default
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {quoted(value)}")
    return bool(value)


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


def capacity_by_memory(capacity: Capacity, memories: Collection[str]) -> dict[str, int]:
    if capacity is None:
        return {}
    given = capacity if isinstance(capacity, Mapping) else {EACH_MEMORY: capacity}
    if unknown := [name for name in given if name != EACH_MEMORY and name not in memories]:
        raise InputError(f"capacity: there is no memory {listed(unknown)}, only {listed(memories)}")
    sizes = {name: None if size is None else size_option("capacity", size) for name, size in given.items()}
    return {name: size for name in memories if (size := sizes.get(name, sizes.get(EACH_MEMORY))) is not None}
