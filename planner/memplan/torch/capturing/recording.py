"""Writes down each operator that runs, and the moment at which each storage is really freed."""

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from memplan.formats.builder import GraphBuilder
from memplan.model.graph import DEFAULT_MEMORY, FLOPS_PER_BYTE, THREADS, TRAFFIC_PRICE, Graph, Register
from memplan.model.source import Bindings
from memplan.runtimes.pytorch import (
    ACTIVATION,
    BATCH,
    CATEGORY,
    FREED_AFTER,
    GENERATOR_STATE,
    LAYER,
    TEMPORARY,
    WEIGHT,
)
from memplan.torch import operators
from memplan.torch.capturing.fakes import with_real_sizes
from memplan.torch.capturing.layers import LayerTracker
from memplan.torch.operators import register_of, tensors_in
from memplan.util.errors import InputError, listed

_SCATTERS = ("scatter", "scatter_add", "index_add", "index_put")  # with which gathers and indexing get their gradients


@dataclass(eq=False)
class _Storage:
    """An operator that replaces all of it in place starts a new register, so that a pass can clone that operator."""

    roots: list[str]
    attrs: dict[str, Any]
    is_written: bool
    views: dict[Register, str] = field(default_factory=dict)  # of the latest root, by layout
    last_use: int = -1
    freed_after: int | None = None


def _as_fake(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if isinstance(tensor, FakeTensor) else active_fake_mode().from_tensor(tensor)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, layers: LayerTracker) -> None:
        super().__init__()
        self.role: str | None = None  # nothing is recorded without one
        self._layers = layers
        self._builder = GraphBuilder({}, Bindings())
        self._labels: Counter[str] = Counter()
        self._storages: list[_Storage] = []
        self._alive: dict[int, _Storage] = {}
        self._last_draw: tuple[str, ...] = ()
        self._sums: dict[int, _Storage] = {}  # by task: the first operand of an addition in the backward pass
        self._guessed: dict[str, None] = {}

    def declare(self, tensor: torch.Tensor, category: str, name: str, layer: str | None = None) -> None:
        """A tensor that is there before the step starts."""
        if id(tensor.untyped_storage()) not in self._alive:
            self._add_storage(tensor, name, category, layer, is_written=False)

    def relabel(self, tensor: torch.Tensor, category: str, name: str, layer: str | None) -> None:
        storage = self._alive[id(tensor.untyped_storage())]
        storage.attrs |= {CATEGORY: category, LAYER: layer}
        self._builder.change(storage.roots[-1], name=name)

    def __torch_dispatch__(self, target: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = list(tensors_in([*args, *(kwargs := kwargs or {}).values()]))
        if target.namespace in ("prim", "profiler"):
            return target(*args, **kwargs)
        real = [tensor for tensor in operands if not isinstance(tensor, FakeTensor)]
        if any(tensor.requires_grad for tensor in real):
            raise InputError(
                "the loss uses a trainable tensor that is not the model's, or that it took from the model before the "
                "capture; put all of them in one module, and take them from loss_fn's first argument"
            )
        if real and target._schema.is_mutable:  # with only real operands, torch would really change them
            args, kwargs = tree_map_only(torch.Tensor, _as_fake, (args, kwargs))
            operands = list(tensors_in([*args, *kwargs.values()]))
        try:
            value = with_real_sizes(target, args, target(*args, **kwargs))
        except DataDependentOutputException:
            return self._guess(target, operands)
        if self.role and not target.is_view:
            self._add_operator(target, operators.arguments_by_name(target, args, kwargs), operands, value)
        return value

    def _guess(self, target: Any, operands: Sequence[torch.Tensor]) -> Any:
        """False drops no layer and skips no mask. A whole number may be a length, so none is made up."""
        place = self._layers.current() or "the model or the loss"
        if target is not torch.ops.aten._local_scalar_dense.default or not (
            operands[0].dtype == torch.bool or operands[0].is_floating_point()
        ):
            raise InputError(f"{place} takes a number from a tensor's data, with {target}, and a capture has no data")
        if self.role in ("forward", "backward"):
            self._guessed[place] = None
        return 1.0 if operands[0].is_floating_point() else False

    def _add_operator(self, target: Any, arguments: Mapping[str, Any], operands: list[Any], value: Any) -> None:
        if any(tensor.layout != torch.strided for tensor in tensors_in(value)):
            raise InputError(f"{target} gives a sparse tensor, whose size depends on data")
        op, updated = operators.name_of(target), operators.updated_arguments(target, arguments)
        given = {id(tensor.untyped_storage()) for tensor in operands}
        results = {id(tensor.untyped_storage()): tensor for tensor in tensors_in(value)}  # one may be there twice
        made = [tensor for storage, tensor in results.items() if storage not in given]
        if not (made or updated) or torch.Tag.inplace_view in target.tags:
            return
        entry, builder = operators.table_entry(op.removesuffix("_")), self._builder
        operands = [tensor for position, tensor in enumerate(operands) if position not in entry.shape_only]
        is_random = operators.draws_random_numbers(target, arguments)
        is_known = operators.is_aten(target) and arguments.get("generator") is None
        state = [self._add_generator_state()] if is_random and is_known else []
        reads = [self._use(tensor) for tensor in operands]
        layer = self._layers.current() or next(filter(None, map(self._layer_of, operands)), None)
        category = TEMPORARY if self.role == "optimizer" else ACTIVATION
        label = f"{layer or self.role}/{op}"
        writes = [self._add_storage(tensor, label, category, layer, is_written=True) for tensor in made]
        if op.endswith("_") and not made and self._replaces_whole(updated, operands):
            writes, updated = [self._add_version(updated[0], reads[0], label)], []
        elif len(writes) == 1:
            self._allow_in_place(entry.inplace, list(arguments.values()), operands, writes[0])
        is_sum = op in _SCATTERS or (op == "add" and len(operands) == 2)
        if is_sum and self.role == "backward" and not operands[0]._is_view():
            self._sums[len(builder.tasks)] = self._alive[id(operands[0].untyped_storage())]
        builder.add_task(
            op,
            [*reads, *state],
            writes,
            updates=tuple(dict.fromkeys(map(self._use, updated))),
            statistics=tuple(map(self._use, operators.running_statistics(target, arguments))),
            effects=not is_known,
            kind=entry.kind,
            layer=layer,
            role=self.role,
        )
        self._last_draw = (builder.tasks[-1].id,) if is_random else self._last_draw

    def _add_generator_state(self) -> str:
        """With the state as an operand, a draw can be cloned. Each state is read only after the draw before it."""
        name = self._declare("generator_state", Register(id="", bytes=operators.CPU_GENERATOR_BYTES))
        keys = {"after": self._last_draw, "effects": True, "role": self.role, "layer": self._layers.current()}
        self._builder.add_task(GENERATOR_STATE, (), [name], **keys)
        return name

    def _layer_of(self, tensor: torch.Tensor) -> str | None:
        """The optimizer's operators belong to the weight that they work on."""
        return self._alive[id(tensor.untyped_storage())].attrs[LAYER] if self.role == "optimizer" else None

    def _layout(self, tensor: torch.Tensor) -> Register:
        memory = DEFAULT_MEMORY if tensor.device.type == "cpu" else str(tensor.device)
        register = register_of("", tensor, memory=memory)
        return replace(register, view_offset=tensor.storage_offset() * tensor.element_size() * bool(register.bytes))

    def _declare(self, label: str, layout: Register, **keys: Any) -> str:
        self._labels[label] += 1
        name = label if self._labels[label] == 1 else f"{label}#{self._labels[label]}"
        self._builder.registers[name] = replace(layout, id=name, **keys)
        return name

    def _add_storage(
        self, tensor: torch.Tensor, label: str, category: str, layer: str | None, *, is_written: bool
    ) -> str:
        layout, real = self._layout(tensor), tensor.untyped_storage()
        if layout.bytes != real.nbytes():
            layout = Register(id="", bytes=real.nbytes(), memory=layout.memory)
        root = self._declare(label, layout, external=not is_written and category != BATCH)
        storage = _Storage([root], {CATEGORY: category, LAYER: layer}, is_written)
        storage.views[layout], storage.last_use = storage.roots[0], len(self._builder.tasks)
        self._storages.append(storage)
        self._alive[id(real)] = storage
        weakref.finalize(real, self._free, id(real)).atexit = False
        return storage.roots[0]

    def _free(self, key: int) -> None:
        self._alive.pop(key).freed_after = len(self._builder.tasks) - 1

    def _use(self, tensor: torch.Tensor) -> str:
        self.declare(tensor, WEIGHT, "constant")  # if it is new
        storage, layout = self._alive[id(tensor.untyped_storage())], self._layout(tensor)
        storage.last_use = len(self._builder.tasks)
        if layout not in storage.views:
            storage.views[layout] = self._declare(f"{storage.roots[-1]}/view", layout, view_of=storage.roots[-1])
        return storage.views[layout]

    def _replaces_whole(self, updated: Sequence[torch.Tensor], operands: Sequence[torch.Tensor]) -> bool:
        if len(updated) != 1 or updated[0] is not operands[0]:
            return False
        real = updated[0].untyped_storage()
        is_alone = sum(tensor.untyped_storage() is real for tensor in operands) == 1
        is_whole = updated[0].nbytes == self._layout(updated[0]).bytes == real.nbytes() > 0
        return is_alone and is_whole and self._alive[id(real)].is_written

    def _add_version(self, tensor: torch.Tensor, old: str, name: str) -> str:
        storage, layout = self._alive[id(tensor.untyped_storage())], self._layout(tensor)
        storage.roots.append(self._declare(name, layout, may_overwrite=(old,)))
        storage.views = {layout: storage.roots[-1]}
        return storage.roots[-1]

    def _allow_in_place(self, pairs: Any, arguments: Sequence[Any], operands: Sequence[Any], result: str) -> None:
        like = replace(self._builder.registers[result], id="")
        for operand in (arguments[position] for position, _ in pairs if position < len(arguments)):
            if any(operand is tensor for tensor in operands) and self._layout(operand) == like and like.shape:
                self._builder.allow_overwrite(result, self._use(operand))

    def finish(self, loss: torch.Tensor, name: str) -> Graph:
        builder = self._builder
        for position, storage in self._sums.items():
            self._accumulate_in_place(position, storage)
        outputs = [self._alive[id(loss.untyped_storage())].roots[-1]]
        inputs = [storage.roots[0] for storage in self._storages if storage.attrs[CATEGORY] == BATCH]
        for storage in self._storages:
            self._describe(storage)
        notes = []
        if self._guessed:
            notes.append(
                f"The step reads a tensor's value in {listed(self._guessed)}. A capture has no data, so it took each "
                "test to be false and each number to be 1; a step that goes another way may need other memory."
            )
        attrs = {THREADS: torch.get_num_threads(), TRAFFIC_PRICE: FLOPS_PER_BYTE}
        return builder.finish(inputs, outputs, name=name, notes=tuple(notes), attrs=attrs)

    def _accumulate_in_place(self, position: int, storage: _Storage) -> None:
        """Autograd adds a gradient onto one that nobody else holds, but never while a dispatch mode watches."""
        builder, task = self._builder, self._builder.tasks[position]
        is_allowed = task.reads[0] in builder.registers[task.writes[0]].may_overwrite
        is_onto_zeros = task.op in _SCATTERS and "zeros" in task.reads[0].rpartition("/")[2]
        if storage.freed_after == position and (is_allowed or is_onto_zeros):
            builder.tasks[position] = replace(task, op=f"{task.op}_")
            builder.change(task.writes[0], may_overwrite=task.reads[:1])

    def _describe(self, storage: _Storage) -> None:
        builder = self._builder
        attrs = {key: value for key, value in storage.attrs.items() if value is not None}
        for root in storage.roots:
            builder.change(root, attrs=attrs)
        freed_after = len(builder.tasks) - 1 if storage.freed_after is None else storage.freed_after
        if storage.is_written and freed_after > storage.last_use:
            builder.change(storage.roots[-1], attrs=attrs | {FREED_AFTER: builder.tasks[freed_after].id})
