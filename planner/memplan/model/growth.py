"""Graphs that are sized for one value of a dimension, and say how each register grows with it.

A graph file's named dimensions cannot say `128 * batch`, nor size a stride. So the graph's attrs name the dimension and
its value, and a register's attrs give what one more adds to its extents, its strides and its offset.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from memplan.model.dtypes import tensor_bytes
from memplan.model.graph import Graph, Register
from memplan.model.validation import validate_graph
from memplan.util.errors import InputError, listed, quoted

_DIMENSION, _GROWTH = "memplan_dimension", "growth"


def open_dimension(attrs: object) -> dict[str, int]:
    """Its name and its present value, from a graph's attrs; empty if there is none."""
    match attrs.get(_DIMENSION) if isinstance(attrs, Mapping) else None:
        case {"name": str(name), "value": int(value) | float(value)} if value % 1 == 0:
            return {name: int(value)}
    return {}


def with_growth(graphs: Sequence[Graph], name: str, values: Sequence[int]) -> Graph | None:
    """The first of three graphs, made at evenly spaced values. None unless every size lies on a straight line."""
    first, step = graphs[0], values[1] - values[0]
    if any(graph.tasks != first.tasks or len(graph.registers) != len(first.registers) for graph in graphs):
        return None
    registers = []
    for samples in zip(*(graph.registers for graph in graphs), strict=True):
        start, end = _numbers(register := samples[0]), _numbers(samples[1])
        if len(start) != len(end):
            return None
        growth = [(after - before) // step for before, after in zip(start, end, strict=True)]
        if any(_grown(register, growth, at - values[0]) != one for at, one in zip(values, samples, strict=True)):
            return None
        registers.append(
            replace(register, attrs={**(register.attrs or {}), _GROWTH: growth}) if any(growth) else register
        )
    return _at(replace(first, registers=tuple(registers)), name, values[0])


def resized(graph: Graph, dims: Mapping[str, int]) -> Graph:
    own = open_dimension(graph.attrs)
    if unknown := [name for name in dims if name not in own]:
        raise InputError(f"there is no dimension {listed(unknown)}, only {listed(own)}")
    (name, value), registers = next(iter(own.items())), []
    if not (change := dims.get(name, value) - value):
        return replace(graph, dims={**graph.dims, name: value})
    for register in graph.registers:
        growth = (register.attrs or {}).get(_GROWTH)
        try:
            registers.append(register if growth is None else _grown(register, growth, change))
        except (TypeError, ValueError):
            raise InputError(
                f"register {quoted(register.id)}: its 'growth' attribute, {quoted(growth)}, "
                "does not match its size or its shape"
            ) from None
        if min(_numbers(registers[-1])) < 0:
            raise InputError(f"register {quoted(register.id)} would have a negative size at {name}={dims[name]}")
    return validate_graph(_at(replace(graph, registers=tuple(registers)), name, dims[name]))


def _at(graph: Graph, name: str, value: int) -> Graph:
    attrs = {**(graph.attrs or {}), _DIMENSION: {"name": name, "value": value}}
    return replace(graph, attrs=attrs, dims={**graph.dims, name: value})


def _numbers(register: Register) -> list[int]:
    """In the order of `growth`: the offset, and then the extents and the strides, or else the bytes."""
    sizes = [register.bytes] if register.shape is None else [*register.shape, *(register.strides or ())]
    return [register.view_offset, *sizes]


def _grown(register: Register, growth: Sequence[int], change: int) -> Register:
    offset, *sizes = (old + _whole(each) * change for old, each in zip(_numbers(register), growth, strict=True))
    if register.shape is None or register.dtype is None:
        return replace(register, view_offset=offset, bytes=sizes[0])
    shape, strides = tuple(sizes[: len(register.shape)]), tuple(sizes[len(register.shape) :]) or None
    size = tensor_bytes(shape, register.dtype, strides)
    return replace(register, view_offset=offset, shape=shape, strides=strides, bytes=size)


def _whole(number: float) -> int:
    """Some programs write 8 as 8.0."""
    if number % 1 != 0:
        raise ValueError(number)
    return int(number)
