"""Training in the real OneFlow with our Plans, against the same script with OneFlow's own."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

import memplan
from memplan.api.oneflow import replan_for_cpu
from memplan.formats.oneflow import writing
from memplan_cli.oneflow_hook.launching import run_with_hook
from oneflow_edits import binary, block_bytes, regsts_of, with_lifetimes_cut_short
from places import ROOT

PYTHON = os.environ.get("ONEFLOW_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="ONEFLOW_PYTHON names no Python with OneFlow 0.9.0")

TRAINING, OPERATORS = (str(ROOT / f"tests/support/oneflow_{name}.py") for name in ("training", "operators"))
MODELS = ("mlp", "lenet", "resnet", "attention", "mlp-accumulated", "resnet-accumulated")
LENET_BY_A_PLAIN_LAYOUT = 973_312


def run(*arguments, options=None):
    """With `options`, through `memplan oneflow`. A wrong wait would hang, hence the time limit."""
    prefix = [] if options is None else [sys.executable, "-m", "memplan_cli", "oneflow", *options]
    with subprocess.Popen([*prefix, PYTHON, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        try:
            output, errors = (stream.decode() for stream in program.communicate(timeout=150))
        finally:
            program.terminate()
    assert program.returncode == 0, errors
    return output, errors


def results(output):
    rows = (json.loads(line) for line in output.splitlines() if line.startswith("{"))  # the launcher prints too
    return {row["model"]: (row["losses"], row["weights"]) for row in rows}


@pytest.fixture(scope="module")
def unedited():
    found = results(run(TRAINING, *MODELS)[0])
    for losses, _ in found.values():
        assert len(set(losses)) >= 20
        assert float.fromhex(losses[0]) > float.fromhex(losses[-1]) > 0, "it does not learn"
    return found


@pytest.mark.parametrize("options", ["--mode offsets", "--mode blocks", "--reorder", "--mode blocks --reorder"])
def test_losses_and_weights_are_bit_identical_in_fewer_bytes(tmp_path, unedited, options):
    output, report = run(TRAINING, *MODELS, options=[*options.split(), "--save", tmp_path])
    assert results(output) == unedited
    is_reordered = False
    for number in range(len(MODELS)):
        theirs, ours = saved_plans(tmp_path, number)
        before, after = block_bytes(theirs), block_bytes(ours)
        assert f"Training_{number} now needs {after:,} B. It needed {before:,} B " in report
        assert after < before
        is_reordered |= task_order(theirs) != task_order(ours)
    assert is_reordered == ("--reorder" in options)
    if "blocks" not in options:  # that layout had an offset for each regst
        theirs, ours = saved_plans(tmp_path, MODELS.index("lenet"))
        assert reusable_bytes(theirs) == 3_566_912
        assert reusable_bytes(ours) <= LENET_BY_A_PLAIN_LAYOUT


def saved_plans(folder, number):
    return [folder / f"Training_{number}.{maker}.pb" for maker in ("oneflow", "memplan")]


def task_order(path):
    return {task.task_id: task.task_set_info.order_in_graph for task in binary(path).task}


def reusable_bytes(path):
    """The blocks of the regsts that OneFlow flags as reusable, and of their headers."""
    plan = binary(path)
    regsts = [regst for _, regst in regsts_of(plan).values() if regst.enable_reuse_mem]
    ids = {regst.mem_block_id for regst in regsts}
    ids |= {regst.separated_header_mem_block_id for regst in regsts if regst.HasField("separated_header_mem_block_id")}
    return sum(block.mem_size for block in plan.block_chunk_list.mem_block if block.mem_block_id in ids)


def test_lifetimes_that_are_cut_short_give_wrong_losses_and_are_rejected(cli, tmp_path, unedited, monkeypatch, capfd):
    path = tmp_path / "cut.pb"

    def cut_short(data):
        plan = with_lifetimes_cut_short(replan_for_cpu(data, {}, None)[0])
        with pytest.raises(memplan.OutputError, match="unsafe"):
            writing.write_back(plan, path)
        monkeypatch.setattr(writing, "check_source", lambda source: SimpleNamespace(faults=[]))
        path.write_bytes(writing.write_back(plan, path))
        return path.read_bytes()

    assert run_with_hook([PYTHON, TRAINING, "lenet"], cut_short) == (0, 1)
    (losses, weights), (right_losses, right_weights) = results(capfd.readouterr().out)["lenet"], unedited["lenet"]
    assert losses[0] == right_losses[0], "the first forward pass is whole"
    assert losses[-1] != right_losses[-1]
    assert weights != right_weights
    verdict = cli("verify", path, "--json")
    assert verdict.exit_code == 1
    assert {fault["kind"] for fault in json.loads(verdict.stdout)["faults"]} == {"clobber"}


def test_no_kernel_counts_on_what_its_bytes_held_before():
    theirs, ours = (json.loads(run(OPERATORS, options=options)[0]) for options in (None, ["--effort", "0"]))
    assert len(theirs) > 150
    assert all(theirs.values()), "a result that is not finite could hide a difference"
    assert ours == theirs


def on_two_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m oneflow.distributed.launch --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}"
    return *launcher.split(), *arguments


def test_data_parallel_training_on_two_ranks():
    theirs, _ = run(*on_two_ranks(TRAINING, "lenet"))
    ours, report = run(*on_two_ranks(TRAINING, "lenet"), options=["--reorder"])
    assert results(ours)["lenet"] == results(theirs)["lenet"]
    assert report.count("verified safe") == 2
