"""What onnxruntime really allocates, and in which order it runs the nodes. Linux with glibc, and a C compiler."""

import ctypes
import json
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnxruntime

PLAIN = {
    "graph_optimization_level": "ORT_DISABLE_ALL",
    "enable_cpu_mem_arena": False,
    "enable_mem_pattern": False,
    "intra_op_num_threads": 1,
}
_ENUMS = {"graph_optimization_level": onnxruntime.GraphOptimizationLevel, "execution_order": onnxruntime.ExecutionOrder}


class Measured(NamedTuple):
    weights: int  # what the session holds before its first run
    inputs: int
    events: list[int]  # of the run: the size of a block that is taken, or minus that of one that is freed

    @property
    def run_peak(self):
        return int(np.cumsum([0, *self.events]).max())

    @property
    def total(self):
        return self.weights + self.inputs + self.run_peak


def open_session(path, settings):
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, getattr(_ENUMS[name], value) if name in _ENUMS else value)
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run_order(path, feeds, settings):
    """The nodes' names, from the profiler."""
    session = open_session(path, {**settings, "enable_profiling": True, "profile_file_prefix": str(path)})
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["name"].removesuffix("_kernel_time") for event in events if event["name"].endswith("_kernel_time")]


def _take_events():
    process = ctypes.CDLL(None)
    count = ctypes.c_int64.in_dll(process, "event_count")
    events, count.value = list((ctypes.c_int64 * count.value).in_dll(process, "events")), 0
    return events


def measure_here(path, feeds, settings):
    _take_events()
    session = open_session(path, settings)
    weights = sum(_take_events())
    session.run(None, feeds)
    return Measured(weights, sum(feed.nbytes for feed in feeds.values()), _take_events())


@contextmanager
def measuring_process(folder):
    """Gives a function like `measure_here`, which runs in a process whose allocations are recorded."""
    library, source = folder / "aligned_allocations.so", Path(__file__).with_name("aligned_allocations.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
            pool.submit(_take_events).result()
        yield lambda *arguments: pool.submit(measure_here, *arguments).result()
