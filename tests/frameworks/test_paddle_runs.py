"""The shapes that memplan works out for open dimensions, against those of a run in Paddle."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import memplan


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    subprocess.run([os.environ["PADDLE_PYTHON"], Path(__file__).with_name("paddle_models.py"), folder], check=True)
    return folder


@pytest.mark.parametrize("name", ["convolutions", "attention", "layouts", "training"])
def test_open_shapes_are_those_of_a_real_run(folder, name):
    for run in json.loads((folder / f"{name}.runs").read_text()):
        graph = memplan.load(folder / f"{name}.json", shapes={"x": run["x"]})
        ours = {register.id: list(register.shape) for register in graph.registers}
        assert len(run["shapes"]) > 10
        assert {value: ours[value] for value in run["shapes"]} == run["shapes"]
        assert memplan.verify(memplan.plan(graph)) == []
        print(f"{len(run['shapes'])} shapes")
