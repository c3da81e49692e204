"""The library gives what the commands give, from a path, a graph or a plan."""

import json
import re
from importlib.metadata import version

import pytest

import memplan
from graph_builders import graph
from places import FAULTS, SAMPLES

TRAINING = SAMPLES / "training_step.json"


def small():
    registers = {"x": 8, "a": {"bytes": 32, "name": "conv/out"}, "v": {"bytes": 8, "view_of": "a", "view_offset": 16}}
    registers |= {"w": {"bytes": 4, "external": True}, "y": 4}
    return graph(registers, "x w > a", "v > y", inputs=["x"], outputs=["y"])


def test_the_version_is_the_packages():
    assert memplan.__version__ == version("memplan")
    assert {"plan", "__version__"} <= set(dir(memplan)) and not hasattr(memplan, "planner")


def test_lifetimes_and_the_peak():
    found = memplan.explain(small())
    assert [(one.id, one.first_task, one.last_task) for one in found.lifetimes] == [
        ("x", None, "t0"),
        ("a", "t0", "t1"),
        ("v", "t0", "t1"),
        ("y", "t1", "t1"),
    ]
    named = found.lifetime("conv/out")
    assert (named.id, named.writer, named.readers, named.bytes) == ("a", "t0", ("t1",), 32)
    assert found.lifetime("v").offset == named.offset + 16
    peak = found.peaks["default"]
    assert (peak.task, peak.live_bytes, [live.name for live in peak.live]) == ("t0", 40, ["conv/out", "x"])


@pytest.mark.parametrize(("name", "message"), [("conv/ou", "did you mean 'conv/out'"), ("w", "no place in an arena")])
def test_a_register_with_no_lifetime_is_an_error(name, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.explain(small()).lifetime(name)


def test_a_plan_prints_as_a_short_summary():
    assert str(memplan.plan(small(), capacity=39)).splitlines() == [
        "A plan for 2 tasks and 5 registers in 40 B, which is optimal for this order.",
        "It needs 40 B, and the capacity is 39 B.",
        "Its status is 'infeasible'.",
    ]


def test_a_path_a_graph_and_a_plan_give_the_same():
    path = SAMPLES / "pipeline.json"
    models = (path, str(path), json.loads(path.read_text()), memplan.load(path), memplan.plan(memplan.load(path)))
    assert len({repr(memplan.explain(model).peaks) for model in models}) == 1
    charts = (memplan.report(model, view="arena").text for model in models)
    assert len({re.sub(r'[^">]*: where each register lies', "", chart) for chart in charts}) == 1  # but for the name
    assert all(memplan.diff(models[0], model).same for model in models)
    assert all(memplan.check(model, capacity=14592).passed for model in models)
    assert not any(memplan.check(model, capacity=14591).passed for model in models)
    assert all(memplan.fit(model, capacity=14592).status == "fits" for model in models)


def test_fit_finds_the_largest_value_that_the_command_does(cli):
    plan = memplan.fit(TRAINING, capacity="2MiB", largest="batch")
    entry = json.loads(cli("fit", TRAINING, "--capacity", "2MiB", "--largest", "batch", "--json").stdout)
    assert entry["largest"] == {"batch": plan.largest.value} == plan.graph.dims
    assert memplan.plan(memplan.load(TRAINING, dims={"batch": plan.largest.value + 1})).summary.arena_bytes > 2**21
    assert memplan.fit(TRAINING, capacity=1, largest="batch").largest.value is None


def test_diff_names_what_changed():
    comparison = memplan.diff(FAULTS / "skip_before.json", FAULTS / "skip_after.json")
    assert comparison.delta == 1000 and comparison.memories[0].layers == ("l4",)
    assert [(change.kind, change.register) for change in comparison.changes] == [("longer", "a")]


def test_check_writes_a_baseline_and_judges_by_it(tmp_path):
    baseline = tmp_path / "baseline.json"
    assert memplan.check(FAULTS / "skip_before.json", baseline=baseline).models[0].status == "error"
    assert memplan.check(FAULTS / "skip_before.json", baseline=baseline, update=True).models[0].status == "updated"
    checked = memplan.check(FAULTS / "skip_after.json", baseline=baseline)
    assert (checked.exit_status, checked.models[0].comparison.delta) == (1, 1000)
    assert memplan.check(FAULTS / "skip_after.json", baseline=baseline, tolerance="50%").passed


def test_check_with_no_model_takes_the_configuration(tmp_path):
    (config := tmp_path / "memplan.toml").write_text('[[models]]\npath = "net.json"\ncapacity = 14591\n')
    (tmp_path / "net.json").write_bytes((SAMPLES / "pipeline.json").read_bytes())
    [model] = memplan.check(config=config, update=True).models
    assert (model.status, model.verdict.excess_bytes) == ("failed", {"default": 1})


def test_report_writes_what_it_returns_and_never_over_its_input(tmp_path):
    assert memplan.report(small(), tmp_path / "page.html").text == (tmp_path / "page.html").read_text(encoding="utf-8")
    assert memplan.report(small(), tmp_path / "graph.dot", view="graph").text.startswith("digraph")
    (model := tmp_path / "model.svg").write_bytes((SAMPLES / "pipeline.json").read_bytes())
    with pytest.raises(memplan.OutputError, match="this is the input"):
        memplan.report(model, model)


def test_pipeline_gives_the_commands_figures(cli):
    result = memplan.pipeline(TRAINING, dims={"batch": 4}, stages=2, microbatches=4, schedule="gpipe", capacity=1)
    flags = ["--dim", "batch=4", "--stages", 2, "--microbatches", 4, "--schedule", "gpipe", "--json"]
    entry = json.loads(cli("pipeline", TRAINING, *flags).stdout)
    assert [stage.arena_bytes for stage in result.stages] == [stage["arena_bytes"] for stage in entry["stages"]]
    assert (result.bubble, result.fits) == (entry["bubble"], False)
    assert all(stage.excess_bytes for stage in result.stages)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: memplan.fit(small(), capacity=None), "needs a capacity"),
        (lambda: memplan.fit(small(), capacity=8, largest="batch"), "needs a model's file"),
        (lambda: memplan.fit(small(), capacity=8, dims={"batch": 1}), "has its sizes already"),
        (lambda: memplan.explain(small(), reorde=True), "did you mean 'reorder'"),
        (lambda: memplan.explain(small(), as_is="no"), "True or False"),
        (lambda: memplan.explain(memplan.plan(small()), reorder=True), "--reorder cannot apply"),
        (lambda: memplan.explain(3), "expected a path"),
        (lambda: memplan.diff(small(), small(), capacity=8), "no capacity"),
        (lambda: memplan.diff(small(), small(), dims={"batch": 1}), "has its sizes already"),
        (lambda: memplan.report(small(), view="map"), "view must be one of"),
        (lambda: memplan.check(small(), against="main"), "needs a file"),
        (lambda: memplan.pipeline(small(), microbatches=2, fuse=True), "does not take the option 'fuse'"),
        (lambda: memplan.pipeline(small(), microbatches=2, chunks=2), "interleaved"),
        (lambda: memplan.plan(small(), target="z80"), "there is no target 'z80'"),
    ],
)
def test_no_argument_is_ignored_in_silence(call, message):
    with pytest.raises(memplan.InputError, match=message):
        call()
