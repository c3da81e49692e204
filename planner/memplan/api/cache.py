"""Plans for a model whose input shapes change from call to call."""

import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from memplan.api.planning import plan
from memplan.formats.registry import ModelFile
from memplan.model.graph import Graph
from memplan.model.options import (
    Size,
    check_options,
    check_path,
    items_option,
    mapping_option,
    named_values,
    whole_number,
)
from memplan.model.plans import Plan
from memplan.model.source import check_bindings
from memplan.model.tensors import TensorMeta
from memplan.util.errors import InputError, listed, located, quoted

Guard = dict[str, TensorMeta]  # only shape, dtype and stop_gradient are set
Axis = int | tuple[str, int]


class PlanCache:
    """Keeps each plan behind a guard on the inputs' shape, dtype and stop_gradient, and on nothing else.

    `model` is a file, or a function from each input's `TensorMeta` to a graph. `buckets` rounds extents up to the
    next of the given values, for an axis of every input or for `(input, axis)`. The plan is for the rounded shapes,
    so pad the inputs to them. `options` go to `memplan.plan`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Callable[[Guard], Graph],
        *,
        buckets: Mapping[Axis, Sequence[int]] | None = None,
        sizes: Mapping[str, Size] | None = None,
        max_plans: int = 128,
        **options: Any,
    ) -> None:
        self._options, bindings = check_options(options), check_bindings(sizes=sizes)
        if not callable(model):
            check_path("the model, unless it is a function,", model)
        elif bindings.sizes:
            raise InputError("sizes apply to a model's file; a function sizes its own graph")
        self._model = model if callable(model) else ModelFile(model, bindings)
        self._buckets = {
            _bucket_axis(key): _bucket_steps(key, steps) for key, steps in mapping_option("buckets", buckets).items()
        }
        self._max_plans = whole_number("max_plans", max_plans, 1)
        self._plans: OrderedDict[frozenset[tuple[str, TensorMeta]], Plan] = OrderedDict()
        self.hits = self.misses = 0

    def __len__(self) -> int:
        return len(self._plans)

    def get(self, inputs: Mapping[str, Any]) -> Plan:
        """The plan for these inputs, by name: arrays, a framework's tensors, or `TensorMeta`."""
        inputs = named_values("inputs", inputs)
        guard = {name: self._rounded(name, _guard_of(name, value)) for name, value in inputs.items()}
        key = frozenset(guard.items())
        if key in self._plans:
            self.hits += 1
            self._plans.move_to_end(key)
            return self._plans[key]
        self.misses += 1
        graph = self._graph(guard)
        self._check_buckets(guard, graph)
        result = plan(graph, **self._options)
        self._plans[key] = result
        if len(self._plans) > self._max_plans:
            self._plans.popitem(last=False)
        return result

    def _rounded(self, name: str, meta: TensorMeta) -> TensorMeta:
        shape = []
        for axis, extent in enumerate(meta.extents):
            buckets = self._buckets.get((name, axis), self._buckets.get(axis, ()))
            shape.append(next((bucket for bucket in buckets if bucket >= extent), extent))
        return replace(meta, shape=tuple(shape))

    def _check_buckets(self, guard: Guard, graph: Graph) -> None:
        """A file's inputs are fixed, but a function may take others in a later call, so it only gets a warning."""
        ranks = {name: meta.ndim for name, meta in guard.items()}
        if isinstance(self._model, ModelFile):
            inputs = (register for register in graph.registers if register.id in graph.inputs)
            ranks |= {name: len(r.shape) for r in inputs if r.shape for name in (r.id, r.name or r.id)}
        known = {key for name, rank in ranks.items() for axis in range(rank) for key in (axis, (name, axis))}
        if unused := [key for key in self._buckets if key not in known]:
            message = f"the buckets for {listed(unused)} match no axis of the inputs {listed(ranks)}"
            if isinstance(self._model, ModelFile):
                raise InputError(message)
            if self.misses == 1:
                warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _graph(self, guard: Guard) -> Graph:
        if not isinstance(self._model, ModelFile):
            return self._model(dict(guard))
        graph = self._model.graph(shapes={name: meta.extents for name, meta in guard.items()})
        inputs = set(graph.inputs)
        for register in graph.registers:
            meta = guard.get(register.id) or guard.get(register.name or register.id)
            if register.id in inputs and meta and register.dtype not in (None, meta.dtype):
                name = quoted(register.name or register.id)
                raise InputError(f"input {name} is {meta.dtype}, but the model takes {register.dtype}")
        return graph


def _bucket_axis(key: object) -> Axis:
    match key:
        case (str(name), axis):
            return name, whole_number(f"the axis of {quoted(name)} in buckets", axis)
    return whole_number("a key of buckets, unless it is an (input, axis) pair,", key)


def _bucket_steps(key: object, steps: object) -> list[int]:
    items = items_option(f"the buckets for {quoted(key)}", steps, ordered=False)
    return sorted(whole_number("a bucket", step) for step in items)


def _guard_of(name: str, value: Any) -> TensorMeta:
    if not hasattr(value, "shape") or not hasattr(value, "dtype"):
        raise InputError(f"input {quoted(name)} has no shape and dtype: it is {quoted(type(value).__name__)}")
    stop_gradient = getattr(value, "stop_gradient", None)
    if stop_gradient is None:
        stop_gradient = not getattr(value, "requires_grad", False)
    with located(f"input {quoted(name)}"):
        return TensorMeta(shape=value.shape, dtype=str(value.dtype), stop_gradient=stop_gradient)
