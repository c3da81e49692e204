"""Parameters, buffers and constants, with each storage counted once and at its real size."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from memplan.formats.torch.tensors import TorchSizer
from memplan.model.graph import Register
from memplan.util.errors import listed


class WeightStorage(NamedTuple):
    """What is known of the bytes behind a weight."""

    key: object  # equal for weights that share them
    subclass_bytes: int | None = None  # of the tensors inside a subclass, whose own shape and dtype are only nominal


class _WeightRange(NamedTuple):
    start: int
    end: int
    name: str


def share_storages(
    tensors: TorchSizer, weights: Mapping[str, str], storages: Mapping[str, WeightStorage], used: Collection[str]
) -> list[str]:
    """`weights` has each register's name in the module, and `used` has those that an operator reads. Returns notes."""
    groups: dict[WeightStorage, list[str]] = defaultdict(list)
    sizes = tensors.builder.bindings.sizes
    for name, label in weights.items():
        if label in storages and tensors.layouts[name] and name not in sizes and label not in sizes:
            groups[storages[label]].append(name)
    for storage, names in groups.items():
        if storage.subclass_bytes is not None:
            _resize_subclass(tensors, names, storage.subclass_bytes, used)
        elif len(names) > 1:
            for spans in _overlapping(tensors, names):
                _share_storage(tensors, spans, used)
    registers = tensors.builder.registers
    kinds = {name: (registers[name].shape, registers[name].dtype) for name in weights if registers[name].shape}
    in_use = {kind for name, kind in kinds.items() if name in used}
    unknown = [name for name, label in weights.items() if label not in storages and name not in used]
    if doubtful := [weights[name] for name in unknown if kinds.get(name) in in_use]:
        return [
            f"The weights {listed(doubtful)} are never read, and may be tied to other weights. "
            "The archive does not say so, and they may therefore be counted twice."
        ]
    return []


def _resize_subclass(tensors: TorchSizer, names: list[str], size: int, used: Collection[str]) -> None:
    """An archive repeats a tied subclass under each name, but the program reads only one of them."""
    root = next((name for name in names if name in used), names[0])
    for name in names:
        tensors.builder.change(name, bytes=size, shape=None, dtype=None, strides=None)
        if name != root and name not in used:
            tensors.builder.change(name, view_of=root)


def _overlapping(tensors: TorchSizer, names: list[str]) -> list[list[_WeightRange]]:
    """Slices of one storage that do not touch each other stay separate registers."""
    starts = {name: layout.start for name in names if (layout := tensors.layouts[name])}
    spans = sorted(
        _WeightRange(start, start + tensors.builder.registers[name].bytes, name) for name, start in starts.items()
    )
    groups: list[list[_WeightRange]] = []
    end = 0
    for span in (span for span in spans if span.end > span.start):
        if span.start >= end:
            groups.append([])
        groups[-1].append(span)
        end = max(end, span.end)
    return groups


def _share_storage(tensors: TorchSizer, spans: list[_WeightRange], used: Collection[str]) -> None:
    builder = tensors.builder
    start, end = spans[0].start, max(span.end for span in spans)
    whole = [span.name for span in spans if (span.start, span.end) == (start, end)]
    root = max(whole, key=used.__contains__, default=f"{spans[0].name}.storage")
    if not whole:
        memory = builder.registers[spans[0].name].memory
        builder.registers[root] = Register(id=root, bytes=end - start, external=True, memory=memory)
        tensors.layouts[root] = None
    for span in spans:
        if span.name != root:
            builder.change(span.name, view_of=root, view_offset=span.start - start)
