"""onnxruntime shortens a run of Cast nodes even when its graph optimizations are off."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.model.dtypes import BITS

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_SIGNED = ("int8", "int16", "int32", "int64")
_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")


def without_needless_casts(block: OnnxBlock, dtypes: Mapping[str, str]) -> list[OnnxNode]:
    """The block's nodes less those casts, with their readers turned to what the casts read."""
    chains = _CastChains(block, dtypes)
    for step in sorted(block.steps, key=lambda step: step.index):
        if chains.is_cast(step.index):
            chains.shorten(step.index)
    return list(chains.steps.values())


def _is_lossy(source: str | None, result: str | None) -> bool:
    if source is None or result is None or not {source, result} <= {"bool", *_FLOATS, *_SIGNED, *_UNSIGNED}:
        return True
    if source == "bool":
        return False
    if result == "bool" or (source in _FLOATS and result not in _FLOATS) or (source in _SIGNED and result in _UNSIGNED):
        return True
    return source != result and BITS[source] >= BITS[result]


class _CastChains:
    def __init__(self, block: OnnxBlock, dtypes: Mapping[str, str]) -> None:
        self.steps, self.dtypes = {step.index: step for step in block.steps}, dtypes
        self.kept = {*block.outputs, *(name for step in block.steps for body in step.bodies for name in body.captures)}
        self.readers: defaultdict[str | None, set[int]] = defaultdict(set)
        for step in block.steps:
            for name in step.needs:
                self.readers[name].add(step.index)

    def is_cast(self, index: int) -> bool:
        step = self.steps.get(index)
        return step is not None and step.op == "Cast" and len(step.operands) == len(step.results) == 1

    def shorten(self, index: int) -> None:
        """A cast back to the first type goes, and then the first cast too if only casts read it."""
        [source], [middle] = self.steps[index].operands, self.steps[index].results
        first, second = self.dtypes.get(source or ""), self.dtypes.get(middle or "")
        ends = {one: self.steps[one].results[0] for one in self.readers[middle] if self.is_cast(one)}
        thirds = [self.dtypes.get(end or "") for end in ends.values()]
        if not ends or (
            _is_lossy(first, second) and any(_is_lossy(third, second) or third == "bool" for third in thirds)
        ):
            return
        is_read_by_casts_alone = len(ends) == len(self.readers[middle])
        for (one, end), third in zip(ends.items(), thirds, strict=True):
            if third == first and end not in self.kept:
                self._bypass(one, source)
        if is_read_by_casts_alone and middle not in self.kept:
            self._bypass(index, source)

    def _bypass(self, index: int, source: str | None) -> None:
        cast = self.steps.pop(index)
        self.readers[cast.operands[0]].discard(index)
        for reader in self.readers.pop(cast.results[0], ()):
            operands = tuple(source if name == cast.results[0] else name for name in self.steps[reader].operands)
            self.steps[reader] = replace(self.steps[reader], operands=operands)
            self.readers[source].add(reader)
