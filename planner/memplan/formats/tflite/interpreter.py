"""Runs one model in the real TFLite Micro interpreter: `python -m` this, with the model on standard input.

It is a process of its own because the runtime prints from C, and a bad plan or a short arena can crash or hang it.
"""

import hashlib
import importlib
import json
import os
import signal
import sys
from typing import Any

import numpy as np

from memplan.formats.tflite.model import ALIGNMENT, parse_model

INVOKES = 8
RESULT_MARK = "memplan result: "
_SECONDS_FOR_AN_INVOKE = 60


def _start(data: bytes, arena: int) -> Any:
    signal.alarm(_SECONDS_FOR_AN_INVOKE)
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_bytes(data, arena_size=arena)


def _sample(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], invoke: int) -> Any:
    if dtype.kind == "b":
        return (random.integers(0, 2, shape) if invoke > 1 else np.full(shape, invoke)).astype(dtype)
    if dtype.kind not in "iu":
        return random.standard_normal(shape).astype(dtype)
    # Wide integers tend to be indices or counts of iterations.
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 7)
    return random.integers(low, high, shape, endpoint=True).astype(dtype)


def _digests(interpreter: Any, counts: tuple[int, int], invokes: int) -> list[list[str]]:
    """Of each output, for each invoke. The inputs are the same for every model with the same signature."""
    random, digests = np.random.default_rng(0), []
    for invoke in range(invokes):
        signal.alarm(_SECONDS_FOR_AN_INVOKE)
        for index in range(counts[0]):
            details = interpreter.get_input_details(index)
            sample = _sample(random, tuple(details["shape"]), np.dtype(details["dtype"]), invoke)
            interpreter.set_input(np.asarray(sample), index)
        interpreter.invoke()
        outputs = (interpreter.get_output(index) for index in range(counts[1]))
        digests.append([hashlib.sha256(output.tobytes()).hexdigest() for output in outputs])
    signal.alarm(0)
    return digests


def _works(data: bytes, arena: int, counts: tuple[int, int], expected: list[list[str]]) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        status = int(_digests(_start(data, arena), counts, 1) != expected[:1])
    finally:
        os._exit(status)


def _smallest_arena(data: bytes, enough: int, counts: tuple[int, int], expected: list[list[str]]) -> int:
    short, enough = 0, enough // ALIGNMENT
    while enough - short > 1:
        middle = (short + enough) // 2
        short, enough = (short, middle) if _works(data, middle * ALIGNMENT, counts, expected) else (middle, enough)
    return enough * ALIGNMENT


def main() -> None:
    data, arena = sys.stdin.buffer.read(), int(sys.argv[1])
    subgraph = parse_model(data).subgraphs[0]
    counts = len(subgraph.inputs), len(subgraph.outputs)
    interpreter = _start(data, arena)
    digests = _digests(interpreter, counts, INVOKES)
    interpreter.print_allocations()
    smallest = _smallest_arena(data, arena, counts, digests) if "--smallest" in sys.argv else None
    print(RESULT_MARK + json.dumps({"digests": digests, "smallest_arena": smallest}))


if __name__ == "__main__":
    main()
