"""The resident memory of a whole process, by the guide's own script. Linux with glibc. Run by .ci/slow/onnx."""

import os
import re
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx

import memplan
from manual import examples_of
from onnx_models import model
from places import ROOT

MIB = 2**20
LIBRARY = 16  # MiB that onnxruntime may take for its code and for a small graph
WIDTHS = (256, 1024, 384, 1536, 512, 2048, 256) * 3


def saved_layers(folder, widths):
    names = ["x", *(f"t{index}" for index in range(1, len(widths)))]
    nodes = " ".join(f"m{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Neg(m{i})" for i in range(len(widths) - 1))
    made = model(f"g (float[rows, {widths[0]}] x) => (float[?, ?] {names[-1]}) {{ {nodes} }}")
    for index, shape in enumerate(pairwise(widths)):
        weight = np.full(shape, 1 / (2000 + index), np.float32)  # onnxruntime keeps only one of equal packed weights
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{index}"))
    onnx.save(made, folder / "layers.onnx")
    return folder / "layers.onnx"


def predict(path, rows):
    """The assessment, and the environment that it asks for."""
    runtime = memplan.plan(memplan.load(path, dims={"rows": rows}), target="onnxruntime", effort=0).runtime
    return runtime, dict(re.findall(r"(MALLOC_\w+)=(\d+)", "\n".join(runtime.settings)))


def measure(path, rows, environment):
    """In MiB: the peak once the model is loaded, and the peak of the runs."""
    (script,) = (each.text for each in examples_of(ROOT / "docs/guides/onnx.md") if each.file_name == "peak.py")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    command = [sys.executable, "-c", script, path, f"rows={rows}"]
    output = subprocess.run(command, env=plain | environment, capture_output=True, text=True, check=True).stdout
    return [float(figure) for figure in re.findall(r"([\d.]+) MiB", output)]


def test_a_run_takes_the_predicted_peak_only_in_the_printed_environment(tmp_path):
    runtime, environment = predict(path := saved_layers(tmp_path, WIDTHS), 2000)
    predicted = runtime.total_bytes / MIB
    assert predicted <= measure(path, 2000, environment)[1] <= predicted + LIBRARY
    assert measure(path, 2000, {})[1] > predicted + LIBRARY


def test_loading_takes_what_the_summary_says(tmp_path):
    runtime, environment = predict(path := saved_layers(tmp_path, (2048, 4096, 512, 1024)), 1)
    (said,) = map(float, re.findall(r"loading the model can take about ([\d.]+) MiB", " ".join(runtime.not_counted)))
    loading, running = measure(path, 1, environment)
    assert running + LIBRARY < said <= loading <= said + LIBRARY
