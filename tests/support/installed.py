"""Tries an installed memplan outside the checkout, whose path is the argument. It needs nothing but memplan."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from oneflow_stand_in import make_stand_in

COMMANDS = """
--version
plan sample_plans/oneflow/resnet18_infer.plan.txt.gz -o plan.json
check sample_plans/oneflow/resnet18_infer.plan.txt.gz --baseline plan.json
report plan.json -o report.html
report sample_plans/pipeline.json --view graph -o graph.svg
run sample_plans/tflite/branch_and_loop.tflite
run sample_plans/paddle/tiny_mlp_infer.json
run sample_plans/torch/tiny_views.pt2
plan sample_plans/oneflow/lenet_train.plan.pb.gz --mode blocks --reorder --recompute
"""


def plan_for_a_target(memplan, call):
    """What a firmware engineer does first. It needs the tables of the kernels, which are data files."""

    def run(*arguments):
        return subprocess.run([memplan, *arguments, "--target", "cortex-m4"], stdout=subprocess.PIPE, **call)

    fitted = run(
        "fit", "sample_plans/tflite/small_cnn.tflite", "--capacity", "32K", "--overlap", "--json", "-o", "a.tflite"
    )
    planned = run("plan", "sample_plans/tflite/small_cnn.tflite", "--json")
    assert (fitted.returncode, planned.returncode) == (0, 0), (fitted, planned)
    before, after = (json.loads(result.stdout)["runtime"] for result in (planned, fitted))
    assert before["target"] == "cortex-m4" and before["tail_bytes"] > 0, before
    assert after["total_bytes"] <= 32 * 1024 < before["total_bytes"], (before, after)
    for capacity, status in ((after["total_bytes"], 0), (after["total_bytes"] - 1, 1)):
        assert run("verify", "a.tflite", "--capacity", str(capacity)).returncode == status, capacity


def main(root):
    packages, scripts = Path(sysconfig.get_path("platlib")), sysconfig.get_path("scripts")
    for package in ("planner/memplan", "viz/memplan_viz", "cli/memplan_cli"):
        for file in (root / package).rglob("*.*"):
            if "__pycache__" not in file.parts and file.suffix != ".so":
                assert (packages / file.relative_to((root / package).parent)).exists(), f"{file} is not installed"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(root / "sample_plans", Path(folder, "sample_plans"))
        # With no dot on the path, the Graphviz from pip is the one used.
        call = {"cwd": folder, "env": os.environ | {"PATH": scripts, "PYTHONPATH": ""}}
        memplan = shutil.which("memplan", path=scripts)
        for command in COMMANDS.strip().splitlines():
            subprocess.run([memplan, *command.split()], check=True, stdout=subprocess.DEVNULL, **call)
        plan_for_a_target(memplan, call)
        onnx = subprocess.run([memplan, "plan", "sample_plans/onnx/tiny_attention.onnx"], capture_output=True, **call)
        assert (onnx.returncode, b'pip install ".[onnx]"' in onnx.stderr) == (2, True), onnx
        if sys.platform == "linux":
            call["env"]["PYTHONPATH"] = folder
            program = make_stand_in(Path(folder), "sample_plans/oneflow/tiny_mlp_infer_cpu.plan.pb.gz")
            subprocess.run([memplan, "oneflow", *program], check=True, **call)
            subprocess.run([memplan, "verify", "started.pb"], check=True, stdout=subprocess.DEVNULL, **call)
    print(f"memplan works as installed for Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
