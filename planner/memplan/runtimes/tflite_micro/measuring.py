"""A planned model beside its original, in the real interpreter."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from memplan.formats.tflite import FORMAT, decoding
from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, parse_model
from memplan.formats.tflite.shapes import Shape
from memplan.formats.tflite.stored import layout_of
from memplan.formats.tflite.tiles import TileOf, tile_of
from memplan.model.graph import Origin
from memplan.model.measurements import AlternateMemoryRun, InterpreterComparison, Measurement, TensorComparison
from memplan.runtimes.tflite_micro import interpreter
from memplan.runtimes.tflite_micro.interpreter import Request
from memplan.runtimes.tflite_micro.probes import intermediate_tensors
from memplan.util.errors import InputError, located, quoted
from memplan.util.units import round_up

_LARGEST_ARENA = 2**31 - ALIGNMENT


class DoesNotRun(InputError):
    pass


def compare_in_interpreter(planned: Origin, original: Origin) -> InterpreterComparison:
    for origin in (planned, original):
        if not FORMAT.recognises(origin.data):
            raise InputError(f"{origin.name}: --against compares two TFLite models, and this is not one")
    if not hasattr(os, "fork"):
        raise InputError("--against runs the interpreter in forked processes, so it needs Linux or macOS")
    if find_spec("tflite_micro") is None:
        raise InputError('--against needs the real interpreter; in a checkout, run pip install ".[tflite-micro]"')
    with located(original.name):
        expected = measure(original.data)
    try:
        found = measure(planned.data)
    except DoesNotRun as error:
        not_compared = TensorComparison(why_not="the planned model does not run")
        return InterpreterComparison(expected, None, str(error), not_compared)
    models = parse_model(planned.data), parse_model(original.data)
    tensors, alternate = _compare_tensors(*models, found.head), _try_alternate_memory(*models, expected)
    differences = (_first_difference(found, expected), tensors.difference, alternate.difference if alternate else None)
    difference = "; ".join(filter(None, differences)) or None
    return InterpreterComparison(expected, found, difference, tensors, alternate, difference and mismatch(*models))


def mismatch(planned: Model, original: Model) -> str | None:
    """No pass changes what a model takes or returns."""
    for verb, ours, theirs in zip(("takes", "returns"), _interface(planned), _interface(original), strict=True):
        if ours != theirs:
            return f"it {verb} {', '.join(ours) or 'nothing'}, and the other {verb} {', '.join(theirs) or 'nothing'}"
    return None


def _interface(model: Model) -> list[list[str]]:
    sides = model.subgraphs[0].inputs, model.subgraphs[0].outputs
    return [[f"{model.tensors[key].type}{list(model.tensors[key].shape)}" for key in keys] for keys in sides]


def measure(data: bytes, *, smallest: bool = True, decompression_memory: int = 0) -> Measurement:
    """Raises InputError if the model does not run."""
    result, log = _run(data, Request(_ample_arena(parse_model(data)), smallest, decompression_memory))
    if len(sizes := dict(re.findall(r"Arena allocation (head|tail) (\d+) bytes", log))) != 2:
        raise DoesNotRun("the tflite-micro interpreter did not report its head and tail")
    return Measurement(head=int(sizes["head"]), tail=int(sizes["tail"]), **result)


def _ample_arena(model: Model, more: int = 0) -> int:
    """Scratch is at most a few times a tensor or a filter, and the tail grows with the file."""
    needed = 16 * (layout_of(model).head + len(model.root.file.data)) + more + (1 << 20)
    return min(round_up(needed, ALIGNMENT), _LARGEST_ARENA)


def _run(data: bytes, request: Request) -> tuple[Any, str]:
    """The result, and what the runtime printed."""
    command = [sys.executable, "-P", "-m", interpreter.__name__, json.dumps(request._asdict())]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    log = done.stderr.decode(errors="replace")
    _, mark, result = done.stdout.decode(errors="replace").rpartition(interpreter.RESULT_MARK)
    if done.returncode or not mark:
        raise DoesNotRun(f"it does not run in the tflite-micro interpreter: {_failure_cause(done.returncode, log)}")
    return json.loads(result), log


def _compare_tensors(planned: Model, original: Model, head: int) -> TensorComparison:
    """The original runs with no bytes shared, and twice, to tell which values depend on what memory held before."""
    writers, signatures = intermediate_tensors(planned), _tensor_signatures(original)
    others = {key: tile_of(own[0]) for key, own in _tensor_signatures(planned).items() if own != signatures.get(key)}
    lost = {operation.op for key, operation in intermediate_tensors(original).items() if key not in writers}
    if None in others.values() or (not others and lost - {"PAD"}):  # tiling may fold a PAD and cut nothing
        return TensorComparison(why_not="the two files do not have the same tensors")
    tiles = {
        key: (t.key.tensor, t.axis, t.span.start, t.span.stop)
        for key, t in others.items()
        if t and _lies_in(t, signatures)
    }
    names = {key: str(tiles[key]) if key in tiles else key.id for key in writers if key in tiles or key not in others}
    if not names:
        return TensorComparison(why_not="the model has none")
    try:
        runs = _probe(planned, Request(0, fills=(0,), head=head))
        runs += _probe(original, Request(0, fills=(0, 255), tiles=list(tiles.values())))
    except DoesNotRun as error:
        return TensorComparison(why_not=f"with a copy after each operator, {error}")
    compared, difference = set(), None
    for invoke, (found, expected, again) in enumerate(zip(*runs, strict=True), start=1):
        for key in (key for key, name in names.items() if expected[name] == again[name]):
            compared.add(key)
            if difference is None and found[key.id] != expected[names[key]]:
                name = quoted(planned.tensors[key].name or key.id)
                difference = f"the first tensor to differ is {name}, from {writers[key].id}, in run {invoke}"
    left_out = tuple(key.id for key in names if key not in compared)
    return TensorComparison(len(compared), left_out, difference=difference)


def _tensor_signatures(model: Model) -> dict[Key, tuple[str, Shape, str]]:
    tensors = {key: model.tensors[key] for key in intermediate_tensors(model)}
    return {key: (tensor.name, tensor.shape, tensor.type) for key, tensor in tensors.items()}


def _lies_in(tile: TileOf, signatures: Mapping[Key, tuple[str, Shape, str]]) -> bool:
    """Whether it is a layer's own result, and a part of an intermediate tensor. Copies show in what reads them."""
    shape = signatures[tile.key][1] if tile.key in signatures else ()
    return not tile.role and len(shape) == 4 and 0 <= tile.span.start < tile.span.stop <= shape[tile.axis]


def _probe(model: Model, request: Request) -> list[list[dict[str, str]]]:
    """For each fill and invoke, a digest of each intermediate tensor."""
    arena = _ample_arena(model, 2 * int(head_of(model, {}).size.sum()))
    return list(_run(model.root.file.data, request._replace(arena=arena))[0])


def _try_alternate_memory(planned: Model, original: Model, expected: Measurement) -> AlternateMemoryRun | None:
    if not (size := decoding.decompression_bytes(planned)):
        return None
    try:
        before = measure(original.root.file.data, smallest=False, decompression_memory=size)
    except DoesNotRun as error:
        return AlternateMemoryRun(size, why_not=f"given that memory, the original fails: {error}")
    if _first_difference(before, expected):
        return AlternateMemoryRun(size, before, why_not="given that memory, the original's own outputs change")
    try:
        after = measure(planned.root.file.data, smallest=False, decompression_memory=size)
    except DoesNotRun as error:
        return AlternateMemoryRun(size, before, difference=f"with alternate decompression memory, {error}")
    found = _first_difference(after, expected)
    return AlternateMemoryRun(size, before, after, difference=found and f"with alternate decompression memory, {found}")


def _failure_cause(status: int, log: str) -> str:
    if status < 0:
        return "a run did not finish in time" if status == -signal.SIGALRM else f"it crashed with signal {-status}"
    from_runtime, _, traceback = log.partition("Traceback (most recent call last):")
    lines = from_runtime.strip().splitlines()[-3:] or traceback.strip().splitlines()[-1:]
    return "; ".join(line.strip()[:200] for line in lines if line.strip()) or f"exit status {status}"


def _first_difference(found: Measurement, expected: Measurement) -> str | None:
    for invoke, (ours, theirs) in enumerate(zip(found.digests, expected.digests, strict=True), start=1):
        if len(ours) != len(theirs):
            return f"it has {len(ours)} outputs, and the original has {len(theirs)}"
        for index in (index for index, digest in enumerate(ours) if digest != theirs[index]):
            return f"output {index} differs from the original's in run {invoke}"
    return None
