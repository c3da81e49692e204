"""The ladder of `memplan fit`."""

import json

import pytest

import memplan
from memplan.model.plans import LadderStep
from memplan.passes.context import PassResult
from pass_contexts import replace_pass
from places import SAMPLES


@pytest.fixture
def model(tmp_path):
    """Each step lowers this peak: 2,200 B as it stands, 1,800 in place, 1,300 in another order, and 400 fused."""
    sizes = {"x": 200, "a": 1000, "b": 600, "b2": 600, "a_sum": 100, "b_sum": 200}
    registers = [{"id": name, "bytes": size} for name, size in sizes.items()]
    registers[3]["may_overwrite"] = ["b"]
    steps = [
        ("make_a", [], "a", "broadcast"),
        ("make_b", ["x"], "b", "broadcast"),
        ("relu", ["b"], "b2", "elementwise"),
        ("sum_a", ["a"], "a_sum", "reduction"),
        ("sum_b", ["b2"], "b_sum", "reduction"),
    ]
    tasks = [{"id": name, "reads": reads, "writes": [result], "kind": kind} for name, reads, result, kind in steps]
    document = {"inputs": ["x"], "outputs": ["a_sum", "b_sum"], "registers": registers, "tasks": tasks}
    (tmp_path / "model.json").write_text(json.dumps(document))
    return tmp_path / "model.json"


def fitted(cli, *arguments):
    result = cli("fit", *arguments, "--json")
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("capacity", "ladder"),
    [
        (2200, {"packing": 2200}),
        (2199, {"packing": 2200, "inplace": 1800}),
        (1799, {"packing": 2200, "inplace": 1800, "reorder": 1300}),
        (1299, {"packing": 2200, "inplace": 1800, "reorder": 1300, "fuse": 400}),
    ],
)
def test_it_stops_at_the_first_step_that_fits(cli, model, tmp_path, capacity, ladder):
    code, summary = fitted(cli, model, "--capacity", capacity, "--fuse", "--recompute", "-o", tmp_path / "plan.json")
    assert code == 0
    assert {rung["step"]: rung["arena_bytes"] for rung in summary["ladder"]} == ladder
    assert [rung["fits"] for rung in summary["ladder"]] == [False] * (len(ladder) - 1) + [True]
    plan = memplan.load_plan(tmp_path / "plan.json")
    assert plan.ladder == tuple(LadderStep(**rung) for rung in summary["ladder"])
    assert [record["pass"] for record in plan.passes] == list(ladder)[2:]
    assert memplan.verify(plan) == []


def test_a_miss_names_the_limit_and_what_the_other_passes_would_give(cli, model):
    code, summary = fitted(cli, model, "--capacity", 500)
    assert (code, summary["arena_bytes"]) == (1, 1300)
    assert summary["limit"] == {"memory": "default", "task": "sum_a", "live_bytes": 1300}
    previews = {rung["step"]: rung["fits"] for rung in summary["ladder"] if not rung["allowed"]}
    assert previews == {"overlap": False, "across_chains": False, "fuse": True, "recompute": False}
    text = cli("fit", model, "--capacity", 500).stdout
    assert "The peak is at sum_a" in text
    assert "It fits if you add --fuse (400 B)." in text


def test_steps_that_are_on_by_default_can_be_forbidden(cli, model):
    code, summary = fitted(cli, model, "--capacity", 1800, "--no-inplace", "--no-reorder")
    assert (code, summary["arena_bytes"]) == (1, 2200)
    assert [rung["step"] for rung in summary["ladder"] if rung["fits"]][:2] == ["inplace", "reorder"]


def test_explain_and_the_report_show_the_same_ladder(cli, model, tmp_path):
    shown = cli("fit", model, "--capacity", 500, "-o", tmp_path / "plan.json").stdout
    ladder = shown[shown.index("What `memplan fit` reaches") :].split("\n\n")[0]
    for arguments in ([tmp_path / "plan.json"], [model, "--capacity", 500]):
        assert ladder in cli("explain", *arguments).stdout
        cli("report", *arguments, "-o", tmp_path / "report.html")
        section = (tmp_path / "report.html").read_text(encoding="utf-8").split('id="ladder"')[1].split("</section>")[0]
        assert all(text in section for text in ("--fuse", "2,200 B", "400 B", "if you added one more"))


def test_passes_are_off_unless_asked_for(model):
    graph = memplan.load(model)
    plan = memplan.plan(graph, capacity=500)
    assert (plan.graph, plan.passes, plan.summary.arena_bytes) == (graph, (), 1800)


def test_a_pass_that_makes_it_worse_is_taken_back(model, monkeypatch):
    graph = memplan.load(model)
    best = memplan.plan(graph, reorder=True).graph
    replace_pass(monkeypatch, "reorder", lambda *_: PassResult(graph, {}))
    plan = memplan.plan(best, reorder=True)
    assert (plan.graph, plan.passes[0]["changed"]) == (best, False)


def test_a_table_can_only_be_packed(cli):
    assert cli("fit", SAMPLES / "buffers.csv", "--capacity", "1MiB").exit_code == 0
    result = cli("fit", SAMPLES / "buffers.csv", "--capacity", "1MiB", "--recompute")
    assert (result.exit_code, "fixed lifetimes" in result.stderr) == (2, True)


def test_passes_that_were_not_asked_for_get_less_effort_on_a_large_graph(cli, model, monkeypatch):
    efforts = []
    monkeypatch.setattr("memplan.passes.driver.ladder._TASKS_PREVIEWED_IN_FULL", 1)
    replace_pass(monkeypatch, "recompute", lambda _, goal: efforts.append(goal.budget.effort))
    _, summary = fitted(cli, model, "--capacity", 1)
    assert efforts == [0.2]
    assert [rung["step"] for rung in summary["ladder"] if "quick search" in rung["price"]] == ["fuse"]


def test_passes_that_fit_only_together_are_named_and_no_others(cli):
    """Tiling alone has the smallest layout here, but not the smallest arena."""
    command = ("fit", SAMPLES / "tflite/small_cnn.tflite", "--target", "cortex-m4", "--capacity", "20K")
    assert "It fits if you add --overlap --tile (" in cli(*command).stdout
    assert cli(*command, "--overlap", "--tile").exit_code == 0
