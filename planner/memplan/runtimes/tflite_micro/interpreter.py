"""Runs one model in the real TFLite Micro interpreter: `python -m` this, with the model on standard input.

Its one argument is a `Request`, as JSON.

It is a process of its own because the runtime prints from C, and a bad plan or a short arena can crash or hang it.
"""

import hashlib
import importlib
import json
import os
import signal
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from memplan.formats.tflite.model import ALIGNMENT, Key, Model, parse_model
from memplan.runtimes.tflite_micro.probes import ProbedModel, add_probes

INVOKES = 8
RESULT_MARK = "memplan result: "
_SECONDS_FOR_AN_INVOKE = 60


class Request(NamedTuple):
    arena: int
    smallest: bool = False  # also find the smallest arena that works
    decompression_memory: int = 0  # the bytes of alternate memory for DECODE
    fills: Sequence[int] = ()  # return the intermediate tensors instead: a run for each byte that memory is filled with
    head: int | None = None  # with `fills`: see `add_probes`
    tiles: Sequence[tuple[int, int, int, int]] = ()  # with `fills`: a tensor, an axis and a range, for more digests


def _start(data: bytes, arena: int, decompression_memory: int = 0) -> Any:
    signal.alarm(_SECONDS_FOR_AN_INVOKE)
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    # Older versions of the package do not know this argument.
    alternate = {"alt_decompression_memory_size": decompression_memory} if decompression_memory else {}
    return runtime.Interpreter.from_bytes(data, arena_size=arena, **alternate)


def _sample(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], invoke: int) -> Any:
    if dtype.kind == "b":
        return (random.integers(0, 2, shape) if invoke > 1 else np.full(shape, invoke)).astype(dtype)
    if dtype.kind not in "iu":
        return random.standard_normal(shape).astype(dtype)
    # Wide integers tend to be indices or counts of iterations.
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 7)
    return random.integers(low, high, shape, endpoint=True).astype(dtype)


def _run_invokes(interpreter: Any, model: Model, invokes: int, fill: int | None = None) -> Iterator[list[str]]:
    """A digest of each output, after each invoke. The inputs are the same for every model with the same signature."""
    random, inputs = np.random.default_rng(0), len(model.subgraphs[0].inputs)
    # The interpreter would copy the wrong number of bytes out of a resized output, so it is left to the probes.
    is_readable = [not model.tensors[key].is_resized for key in model.subgraphs[0].outputs]
    for invoke in range(invokes):
        signal.alarm(_SECONDS_FOR_AN_INVOKE)
        if fill is not None:  # first, because the other inputs may lie inside this one
            interpreter.set_input(np.full(interpreter.get_input_details(inputs)["shape"], fill, np.uint8), inputs)
        for index in range(inputs):
            details = interpreter.get_input_details(index)
            sample = _sample(random, tuple(details["shape"]), np.dtype(details["dtype"]), invoke)
            interpreter.set_input(np.asarray(sample), index)
        interpreter.invoke()
        yield [_digest(interpreter.get_output(index)) if readable else "" for index, readable in enumerate(is_readable)]
    signal.alarm(0)


def _digest(array: Any) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _tensor_digests(model: Model, probed: ProbedModel, request: Request, fill: int) -> Iterator[dict[str, str]]:
    interpreter = _start(probed.data, request.arena)
    for _ in _run_invokes(interpreter, model, INVOKES, fill):
        copies = interpreter.get_output(len(model.subgraphs[0].outputs))
        digests = {key.id: _digest(copies[place]) for key, place in probed.copies.items()}
        for index, axis, start, stop in request.tiles:
            whole = copies[probed.copies[Key(0, index)]].reshape(*model.tensors[Key(0, index)].shape, -1)
            digests[str((index, axis, start, stop))] = _digest(whole.take(range(start, stop), axis))
        yield digests


def _works(model: Model, arena: int, expected: list[list[str]]) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        status = int(list(_run_invokes(_start(model.root.file.data, arena), model, 1)) != expected[:1])
    finally:
        os._exit(status)


def _smallest_arena(model: Model, enough: int, expected: list[list[str]]) -> int:
    sizes = range(enough, 0, -ALIGNMENT)
    first_too_small = bisect_left(sizes, True, lo=1, key=lambda size: not _works(model, size, expected))
    return sizes[first_too_small - 1]


def main() -> None:
    data, request = sys.stdin.buffer.read(), Request(**json.loads(sys.argv[1]))
    model = parse_model(data)
    if request.fills:
        probed = add_probes(model, request.head)
        runs = [list(_tensor_digests(model, probed, request, fill)) for fill in request.fills]
        print(RESULT_MARK + json.dumps(runs))
        return
    interpreter = _start(data, request.arena, request.decompression_memory)
    digests = list(_run_invokes(interpreter, model, INVOKES))
    interpreter.print_allocations()
    smallest = _smallest_arena(model, request.arena, digests) if request.smallest else None
    print(RESULT_MARK + json.dumps({"digests": digests, "smallest_arena": smallest}))


if __name__ == "__main__":
    main()
