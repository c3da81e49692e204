"""`memplan run` with more chains than the system allows threads."""

import json
import os
import subprocess
import sys
import threading

import pytest

from gate_models import chain, save
from places import MEMPLAN


def many_chains(folder, count):
    document = chain([64] * (count + 1)) | {"execution": "dataflow"}
    for number, task in enumerate(document["tasks"]):
        task["chain_id"] = number
    return save(folder / "chains.json", document)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap needs Linux")
def test_500_chains_run_under_a_cap_on_address_space(tmp_path):
    capped = ["sh", "-c", f'ulimit -v {3 << 20} && exec "$@"', "sh", *MEMPLAN]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    call = [*capped, "run", many_chains(tmp_path, 500), "--device=cpu"]
    run = subprocess.run(call, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert "The chains shared 12 threads" in run.stdout


@pytest.mark.parametrize("allowed", [0, 3])
def test_chains_share_the_threads_that_could_be_started(cli, tmp_path, monkeypatch, allowed):
    start, started = threading.Thread.start, []

    def start_or_refuse(thread):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    report = json.loads(cli("run", many_chains(tmp_path, 20), "--device=cpu", "--json").stdout)
    assert (report["clean"], report["run"]["scarce_threads"]) == (True, allowed + 1)
