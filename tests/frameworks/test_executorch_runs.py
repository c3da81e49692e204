"""Rewritten programs, and programs exported with our pass, against the original in ExecuTorch's own runtime."""

import csv
import gzip
import logging
from functools import partial

import pytest
import torch
from executorch.runtime import Runtime

import memplan
from executorch_programs import CASES, Case, Function, both_ways, buffer_sizes, run, two_conditions
from memplan.executorch import MemoryPlanningPass
from memplan.formats.executorch import xnnpack
from places import CORPUS, needs_corpus
from pte_files import program, random_method


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A case's program from ExecuTorch's own planner, and a function that tells whether another computes the same."""
    done = {}

    def export(name):
        if name not in done:
            case = CASES[name]
            path = case.export(tmp_path_factory.mktemp(name) / "original.pte")
            weights = next(path.parent.glob("*.ptd"), None)
            assert (weights is not None) == ("external_constants" in case.config)
            expected = run(path, case.calls(), weights)
            done[name] = path, lambda other: run(other, case.calls(), weights) == expected
        return done[name]

    return export


def rewrite(path, output, **options):
    plan = memplan.plan(memplan.load(path), **options)
    plan.save(output)
    return plan


def total(path):
    return sum(map(sum, buffer_sizes(path).values()))


def has_grown(new, old):
    sizes = buffer_sizes(old)
    return any(a > b for name, ours in buffer_sizes(new).items() for a, b in zip(ours, sizes[name], strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_rewritten_program_is_smaller_and_computes_the_same(exported, tmp_path, name):
    path, is_same = exported(name)
    assert memplan.verify(path) == []
    runtime = rewrite(path, once := tmp_path / "once.pte", reorder=True).runtime
    assert (runtime.total_bytes, runtime.original_total_bytes) == (total(once), total(path))
    assert total(once) < total(path)
    assert not has_grown(once, path)
    assert is_same(once)
    rewrite(once, twice := tmp_path / "twice.pte", inplace=False)
    assert is_same(twice)


@pytest.mark.parametrize("name", CASES)
def test_the_export_pass_plans_no_more_and_computes_the_same(exported, tmp_path, name):
    path, is_same = exported(name)
    ours = CASES[name].export(tmp_path / "ours.pte", MemoryPlanningPass)
    assert not has_grown(ours, path)
    assert total(ours) < total(path) or name in ("map", "scan")
    assert memplan.verify(ours) == []
    assert is_same(ours)


@pytest.mark.parametrize("inplace", [True, False])
def test_the_pass_meets_the_check_that_executorch_makes_when_it_logs(exported, tmp_path, caplog, inplace):
    _, is_same = exported("decoder")
    with caplog.at_level(logging.DEBUG):
        ours = CASES["decoder"].export(tmp_path / "ours.pte", partial(MemoryPlanningPass, inplace=inplace))
    assert "reuses storage" in caplog.text
    assert any(placement.overwrites for placement in memplan.load_plan(ours).placements.values()) == inplace
    assert is_same(ours)


def test_nearly_every_kernel_of_that_case_runs_in_place(exported):
    plan = memplan.plan(memplan.load(exported("every_kernel")[0]))
    ops = {task.op for task in plan.graph.tasks if any(plan.placements[name].overwrites for name in task.writes)}
    assert len(ops) >= 60
    assert "_log_softmax.out" not in ops


def test_a_delegate_whose_writes_are_unknown(exported, tmp_path, monkeypatch):
    path, is_same = exported("xnnpack_decoder")
    monkeypatch.setattr(xnnpack, "BACKEND", "another")
    (copy := tmp_path / "copy.pte").write_bytes(path.read_bytes())
    assert "cannot tell which tensors" in rewrite(copy, tmp_path / "out.pte", reorder=True).graph.notes[0]
    assert is_same(tmp_path / "out.pte")


def test_a_branch_that_overwrites_the_result_of_another_is_found_and_mended(tmp_path):
    case = Case(lambda: Function(two_conditions), both_ways)
    calls = case.calls()

    def agrees_with_torch(path):
        results = (torch.frombuffer(bytearray(data), dtype=torch.float32) for ((_, data),) in run(path, calls))
        expected = (two_conditions(*inputs).flatten() for _, inputs in calls)
        return all(torch.allclose(a, b, atol=1e-5) for a, b in zip(results, expected, strict=True))

    path = case.export(tmp_path / "original.pte")
    assert memplan.verify(path)
    assert not agrees_with_torch(path)
    assert "mends" in rewrite(path, tmp_path / "out.pte").runtime.warnings[-1]
    assert agrees_with_torch(tmp_path / "out.pte")


def test_random_programs(tmp_path):
    path, once, twice = (tmp_path / f"{name}.pte" for name in ("original", "once", "twice"))
    for seed in range(150):
        path.write_bytes(program(method := random_method(seed), segment=b"x" * (seed % 2)))
        calls = [("forward", [torch.randn(x.shape) for x in method.inputs]) for _ in range(3)]
        rewrite(path, once, reorder=seed % 3 > 0)
        rewrite(once, twice, reorder=seed % 3 == 0, inplace=seed % 4 < 2)
        assert run(path, calls) == run(once, calls) == run(twice, calls), seed


def corpus_calls(path):
    """Eight steps. An integer input is a token or a position, so it counts them."""
    loaded = Runtime.get().load_program(path)
    meta = loaded.metadata("forward")
    inputs = [meta.input_tensor_meta(number) for number in range(meta.num_inputs())]
    is_long = [tensor.dtype() == 4 for tensor in inputs]
    return [
        (
            "forward",
            [
                torch.full(t.sizes(), step) if long else torch.randn(t.sizes())
                for t, long in zip(inputs, is_long, strict=True)
            ],
        )
        for step in range(8 if any(is_long) else 2)
    ]


@needs_corpus
def test_the_corpus(tmp_path):
    path, out = tmp_path / "original.pte", tmp_path / "out.pte"
    for row in csv.DictReader((CORPUS / "executorch/index.csv").read_text().splitlines()):
        path.write_bytes(gzip.decompress((CORPUS / f"executorch/{row['name']}.pte.gz").read_bytes()))
        rewrite(path, out, reorder=True)
        assert total(out) <= int(row["trial_without_copies"])
        calls = corpus_calls(path)
        assert len(calls) == 8 or "decoder" not in row["name"]
        outputs = run(path, calls)
        assert len(set(map(str, outputs))) == len(calls)
        assert run(out, calls) == outputs
