"""Every command and library function gives the same answer to "does it fit", for the plan that is written."""

import json
import shutil
from dataclasses import replace

import pytest

import memplan
from places import CORPUS, FAULTS, SAMPLES, needs_corpus

ONE_SUBGRAPH = FAULTS / "gate_one_subgraph.tflite"
VWW = CORPUS / "tflite" / "vww_mobilenet_96.tflite"
OWN_MODELS = [
    ONE_SUBGRAPH,
    FAULTS / "two_signatures.tflite",
    FAULTS / "gather_open.tflite",
    SAMPLES / "tflite" / "branch_and_loop.tflite",
    SAMPLES / "pipeline.json",
    SAMPLES / "buffers.csv",
    SAMPLES / "paddle" / "control_flow_infer.json",
]
MICRO_MODELS = sorted(CORPUS.glob("tflite/*.tflite"))


def passes_assertion(model, capacity):
    try:
        memplan.assert_memory(model, capacity=capacity)
    except AssertionError:
        return False
    return True


def answers(cli, tmp_path, path, capacity):
    plan = memplan.plan(memplan.load(path), capacity=capacity)
    plan.save(saved := tmp_path / "plan.json")
    page = memplan.report(path, capacity=capacity)
    found = {
        "plan()": plan.status == "fits",
        "load_plan()": memplan.load_plan(saved).status == "fits",
        "fit()": memplan.fit(path, capacity=capacity, reorder=False).status == "fits",
        "explain()": memplan.explain(path, capacity=capacity).fits,
        "explain() of the plan": memplan.explain(plan).fits,
        "report()": page.fits,
        "the page": 'id="capacity" class="tile good"' in page.text,
        "check()": memplan.check(path, capacity=capacity).passed,
        "assert_memory()": passes_assertion(path, capacity),
        "assert_memory() of the plan": passes_assertion(plan, capacity),
    }
    for command in (
        ["plan", path],
        ["fit", path, "--no-reorder"],
        ["explain", path],
        ["report", path, "-o", tmp_path / "arena.svg", "--view", "arena"],
        ["check", path],
        ["run", path, "--orders", 0, "--device", "cpu"],
        ["verify", saved],
    ):
        found[command[0]] = {0: True, 1: False}[cli(*command, "--capacity", capacity).exit_code]
    return found


def assert_all_agree(cli, tmp_path, path):
    needed = memplan.explain(path).plan.runtime.total_bytes
    for capacity, expected in ((needed, True), (needed - 1, False)):
        found = answers(cli, tmp_path, path, capacity)
        assert found == dict.fromkeys(found, expected), capacity


@pytest.mark.parametrize("path", OWN_MODELS + MICRO_MODELS[::4], ids=lambda path: path.name)
@pytest.mark.filterwarnings("ignore:.*does not fit as it stands")
def test_all_agree_just_above_and_just_below_what_a_model_needs(cli, tmp_path, path):
    assert_all_agree(cli, tmp_path, path)


@pytest.mark.parametrize("passes", [{}, {"reorder": True, "overlap": True}, {"mode": "blocks"}], ids=str)
def test_the_plan_that_is_shown_is_the_one_that_is_written(tmp_path, passes):
    for path in (path for path in OWN_MODELS + MICRO_MODELS if path.suffix == ".tflite"):
        plan = memplan.plan(memplan.load(path), **passes)
        plan.save(tmp_path / "out.tflite")
        written = memplan.load_plan(tmp_path / "out.tflite")
        assert written.summary.arena_bytes == plan.summary.arena_bytes, path.name
        solid = [r.id for r in plan.graph.registers if r.bytes and not r.external]
        assert all(written.placements[name].offset == plan.placements[name].offset for name in solid), path.name
        assert [task.writes for task in written.graph.tasks] == [task.writes for task in plan.graph.tasks]


def test_a_plan_that_is_never_written_does_not_count(cli, tmp_path):
    plan = memplan.plan(memplan.load(ONE_SUBGRAPH), capacity=1100)
    assert (plan.status, plan.summary.arena_bytes, plan.runtime.placed_by) == ("unknown", 1280, "the runtime")
    plan.save(tmp_path / "plan.json")
    assert memplan.load_plan(tmp_path / "plan.json").runtime.placed_by == "the runtime"
    assert "Does not fit in 1,100 B" in cli("explain", ONE_SUBGRAPH, "--capacity", 1100).stdout


def test_a_runtime_of_ones_own_gets_our_plan():
    plan = memplan.plan(memplan.load(ONE_SUBGRAPH), capacity=1100, target="custom")
    assert (plan.status, plan.runtime.total_bytes, plan.runtime.target) == ("fits", 768, "custom")


@pytest.mark.parametrize("options", [{"fuse": True}, {"align": 8}, {"recompute": True}], ids=str)
@pytest.mark.parametrize(
    ("path", "capacity"), [(ONE_SUBGRAPH, 1100), (CORPUS / "tflite/audio_preprocessor.tflite", 2500)]
)
def test_a_plan_that_the_runtime_cannot_follow_counts_only_if_it_saves_a_byte(path, capacity, options):
    if not path.exists():
        pytest.skip("the corpus is not beside the checkout")
    graph = memplan.load(path)
    # Without a target, a model's copies are never made onto themselves.
    apart = replace(graph, registers=tuple(replace(register, copy_of=()) for register in graph.registers))
    plain, plan = memplan.plan(apart, target="custom"), memplan.plan(graph, capacity=capacity, **options)
    saves = plan.runtime.obstacle is not None and plan.summary.arena_bytes < plain.summary.arena_bytes
    assert (plan.status == "fits") == saves
    assert not saves or "only for a runtime of your own" in " ".join(plan.runtime.caveats)


def test_every_signature_is_gated(cli, tmp_path):
    model, baseline = shutil.copy(FAULTS / "two_signatures.tflite", tmp_path / "net.tflite"), tmp_path / "old.json"
    assert cli("check", model, "--baseline", baseline, "--update").exit_code == 0
    assert cli("check", model, "--baseline", baseline).exit_code == 0
    shutil.copy(FAULTS / "two_signatures_grown.tflite", model)
    result = cli("check", model, "--baseline", baseline)
    assert result.exit_code == 1
    assert "from 12,288 to 98,304 B" in result.stdout and "main graph never calls" in result.stdout


@needs_corpus
def test_every_command_says_what_the_file_needs_as_it_stands(cli, tmp_path):
    for command in (["check"], ["explain"], ["verify"], ["plan"], ["fit"], ["report", "-o", tmp_path / "page.html"]):
        text = cli(*command, VWW, "--capacity", "60KiB").stdout
        assert "73,728" in text and "55,296" in text, command
    assert "73,728" in (tmp_path / "page.html").read_text()
    entry = json.loads(cli("check", VWW, "--capacity", "60KiB", "--json").stdout)["models"][0]
    assert entry["status"] == "passed" and entry["file_bytes"] == {"as_it_stands": 73728, "once_planned": 55296}


@needs_corpus
def test_a_model_with_an_offline_plan_is_judged_as_it_stands(cli, tmp_path):
    out = tmp_path / "out.tflite"
    assert cli("plan", VWW, "--overlap", "--reorder", "-o", out).exit_code == 0
    result = cli("check", out, "--capacity", "40KiB")
    assert result.exit_code == 0 and "36,880" in result.stdout and "55,296" not in result.stdout
    assert memplan.diff(VWW, out).delta == 36880 - 55296
    assert_all_agree(cli, tmp_path, out)
    assert memplan.plan(memplan.load(out)).summary.arena_bytes == 55296  # overlap is kept only where it is needed


def test_explain_gives_the_ladder_for_a_model_with_an_offline_plan(tmp_path):
    memplan.plan(memplan.load(SAMPLES / "tflite" / "branch_and_loop.tflite")).save(out := tmp_path / "out.tflite")
    assert memplan.explain(out, capacity=100).plan.ladder
    assert not memplan.explain(out, capacity=100, as_is=True).plan.ladder


def test_the_writer_refuses_a_plan_that_understates_the_head(tmp_path):
    plan = memplan.plan(memplan.load(FAULTS / "two_signatures.tflite"), target="custom")
    with pytest.raises(memplan.OutputError, match="would need 12,288 B for the tensors"):
        plan.save(tmp_path / "out.tflite")
