"""`--target`: the whole arena, scratch as registers, and files that say what they were planned for."""

import csv
import json
import pickle
import random
import shutil

import pytest

import memplan
import tflite_models as models
from memplan.formats.tflite.model import parse_model, plan_entry, recorded_target
from memplan.model.graph import is_scratch
from places import CORPUS, SAMPLES, needs_corpus
from tflite_kernels import random_cnn
from tflite_layers import Layer, layer_net
from tflite_models import Net, serialised
from tiling_models import ImageNet

SMALL_CNN = SAMPLES / "tflite" / "small_cnn.tflite"
TARGETS = ("host", "reference", "cortex-m0", "cortex-m4", "cortex-m55", "esp32", "esp32-s3")


@pytest.fixture
def saved(tmp_path):
    def save(*nets):
        (path := tmp_path / "model.tflite").write_bytes(serialised(*nets))
        return path

    return save


def planned(path, target, **options):
    return memplan.plan(memplan.load(path), target=target, **options)


@needs_corpus
@pytest.mark.parametrize("target", TARGETS[3:])
def test_the_original_needs_what_was_measured(target):
    rows = csv.DictReader((CORPUS / "microcontroller" / "targets.csv").read_text().splitlines())
    for row in (row for row in rows if row["target"] == target):
        runtime = planned(next(CORPUS.glob(f"*/{row['name']}.tflite")), target, effort=0).runtime
        assert runtime.original_head_bytes == int(row["head_bytes"]), row
        assert all("resource variables" in sentence for sentence in runtime.not_counted), row
        assert runtime.head_bytes <= runtime.original_head_bytes
        if row["min_arena_bytes"]:
            assert runtime.original_total_bytes == int(row["min_arena_bytes"]), row


@pytest.mark.parametrize("target", TARGETS)
def test_a_written_file_needs_what_its_plan_said_and_is_never_worse(saved, tmp_path, target):
    out, gains = tmp_path / "out.tflite", 0
    for seed in range(12):
        path = saved(random_cnn(random.Random(seed), "int8"))
        plan = planned(path, target, overlap=seed % 3 > 0, reorder=seed % 2 > 0, effort=0.02)
        plan.save(out)
        written, runtime = memplan.explain(out, target=target, as_is=True), plan.runtime
        assert written.safe and written.plan.runtime.total_bytes == runtime.total_bytes, seed
        assert runtime.head_bytes == plan.summary.arena_bytes == written.plan.summary.arena_bytes
        assert sorted(spot.offset for spot in plan.placements.values()) == sorted(
            spot.offset for spot in written.plan.placements.values()
        )
        gains += (is_smaller := runtime.total_bytes < runtime.original_total_bytes)
        assert (plan_entry(parse_model(out.read_bytes())) is not None) == is_smaller, seed
        assert is_smaller or out.read_bytes() == path.read_bytes()
    assert gains


def test_every_command_bounds_the_whole_arena(cli, tmp_path):
    runtime = json.loads(cli("plan", SMALL_CNN, "--target", "cortex-m4", "--json").stdout)["runtime"]
    assert runtime["total_bytes"] >= runtime["head_bytes"] + runtime["tail_bytes"] > runtime["head_bytes"]
    assert set(runtime) == {"target", "not_counted"} | {
        f"{prefix}{part}_bytes" for prefix in ("", "original_") for part in ("total", "head", "tail")
    }
    page = tmp_path / "page.html"
    for command in (["plan"], ["fit"], ["explain"], ["report", "-o", page], ["check"], ["verify"], ["run"]):
        for capacity, status in ((runtime["total_bytes"], 0), (runtime["total_bytes"] - 1, 1)):
            result = cli(*command, SMALL_CNN, "--target", "cortex-m4", "--capacity", capacity)
            assert result.exit_code == status, command
    assert "Whole arena on cortex-m4" in page.read_text(encoding="utf-8")


def test_the_search_aims_at_what_the_tail_leaves():
    path = SMALL_CNN
    best = planned(path, "cortex-m4", overlap=True, reorder=True).runtime.total_bytes
    assert best < planned(path, "cortex-m4").runtime.total_bytes
    fitted = memplan.fit(path, target="cortex-m4", capacity=best, overlap=True)
    assert fitted.status == "fits" and fitted.ladder[-1].arena_bytes == fitted.runtime.total_bytes == best


def test_scratch_is_a_register_that_explain_shows(cli, saved):
    path = saved(layer_net(Layer("CONV_2D", (1, 8, 8, 4), 4, taps=(3, 3))))
    [scratch] = filter(is_scratch, planned(path, "cortex-m4").graph.registers)
    assert scratch.bytes == 2 * 2 * 3 * 3 * 4  # two columns of the window, widened to 16 bits
    assert not any(map(is_scratch, planned(path, "reference").graph.registers))
    assert "scratch, which the kernel needs" in cli("explain", path, "--target", "cortex-m4").stdout


def test_scratch_is_never_put_on_a_kept_input(saved, tmp_path):
    for seed in range(12):
        plan = planned(saved(random_cnn(random.Random(seed), "int8")), "esp32-s3", keep_inputs=True, effort=0.02)
        plan.save(tmp_path / "out.tflite")
        written = memplan.explain(tmp_path / "out.tflite", target="esp32-s3", as_is=True)
        kept = written.lifetime(plan.graph.inputs[0])
        for other in (one for one in written.lifetimes if one.id.startswith("scratch")):
            assert other.offset + other.bytes <= kept.offset or kept.offset + kept.bytes <= other.offset, seed


@pytest.mark.parametrize("options", [{"mode": "blocks"}, {"align": 64}, {"execution": "dataflow"}], ids=str)
def test_options_that_only_our_offsets_honour_count_the_real_head(saved, tmp_path, options):
    plan = planned(saved(random_cnn(random.Random(3), "int8")), "cortex-m55", **options)
    plan.save(tmp_path / "out.tflite")
    assert (
        memplan.explain(tmp_path / "out.tflite", target="cortex-m55").plan.runtime.total_bytes
        == plan.runtime.total_bytes
    )


def test_scratch_in_a_subgraph_that_is_called_twice(saved, tmp_path):
    main, *branches = models.two_ifs(share_branches=True)
    plan = planned(saved(main, *map(models.with_mean, branches)), "reference")
    assert sum(map(is_scratch, plan.graph.registers)) >= 2 and not memplan.verify(plan)


def test_a_file_records_its_target_and_is_rejected_where_it_is_unsafe(cli, saved, tmp_path):
    path, out = saved(layer_net(Layer("CONV_2D", (1, 16, 16, 8), 8))), tmp_path / "out.tflite"
    assert cli("plan", path, "--target", "reference", "--overlap", "-o", out).exit_code == 0
    assert recorded_target(parse_model(out.read_bytes())) == "reference"
    assert "the target 'reference'" in cli("verify", out).stdout
    assert cli("verify", out, "--target", "host").exit_code == 0
    for command in (["verify"], ["check", "--capacity", "1MiB"], ["explain"]):
        assert cli(*command, out, "--target", "cortex-m4").exit_code == 1
    again = tmp_path / "again.tflite"
    for flags, target in ((["--target", "esp32", "--overlap"], "esp32"), (["--overlap"], None), ([], None)):
        assert cli("plan", out, *flags, "-o", again).exit_code == 0
        assert recorded_target(parse_model(again.read_bytes())) == target


def test_a_files_own_plan_is_not_kept_where_it_is_unsafe(saved, tmp_path):
    path, out = saved(layer_net(Layer("CONV_2D", (1, 16, 16, 8), 8))), tmp_path / "out.tflite"
    planned(path, "reference", overlap=True).save(out)
    as_it_stands = planned(out, "cortex-m4").runtime.original_total_bytes
    assert planned(out, "cortex-m4", capacity=as_it_stands).status != "fits"


def test_an_unknown_operator_is_named(saved):
    net = Net()
    path = saved(net.returning(net.op("mine", net.input([16], "int8"))))
    not_counted = planned(path, "cortex-m4").runtime.not_counted
    assert len(not_counted) == 2 and all("'mine'" in sentence for sentence in not_counted)
    assert set(not_counted) <= set(memplan.check(path, target="cortex-m4", capacity="1MiB").models[0].notes)


def test_what_another_build_or_a_second_arena_needs_is_said(saved):
    assert "second arena" in planned(saved(*models.accumulator()), "cortex-m4").runtime.not_counted[0]
    net = Net()
    path = saved(net.returning(net.dense(net.input([1, 8], "int8"), 4)))
    for target, is_said in (("cortex-m55", True), ("cortex-m4", False)):
        notes = memplan.check(path, target=target, capacity="1MiB").models[0].notes
        assert any("KERNELS_OPTIMIZED_FOR_SPEED" in note for note in notes) == is_said


def test_no_offsets_are_written_that_a_softmax_would_overrun(saved):
    net = Net()
    wide = net.op("RELU", net.input([1, 4, 4, 64], "int8"))
    path = saved(net.returning(net.op("ADD", wide, net.op("SOFTMAX", wide, options=(1.0,)))))
    assert planned(path, "reference").runtime.placed_by == "memplan"
    assert "would write past its scratch" in " ".join(planned(path, "esp32").runtime.background)
    planned(path, "reference").save(out := path.with_name("out.tflite"))
    assert "past its scratch in 'SOFTMAX#1'" in memplan.explain(out, target="esp32").plan.runtime.warnings[0]


def test_a_pass_that_the_target_cannot_run_saves_nothing(saved):
    net = Net()
    x = net.input([1, 64], "float32")
    path = saved(net.returning(net.op("ADD", net.op("TANH", x), net.op("LOGISTIC", x))))
    plain, fused = planned(path, "reference"), planned(path, "reference", fuse=True)
    assert fused.summary.arena_bytes < plain.summary.arena_bytes
    assert fused.runtime.total_bytes == plain.runtime.total_bytes


def test_the_gate_takes_a_target_and_counts_the_tail(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SMALL_CNN, "net.tflite")
    assert cli("init", "--target", "cortex-m55").exit_code == 0
    [model] = memplan.check().models
    assert model.status == "passed" and model.comparison.same
    assert model.comparison.memories[0].old_bytes == planned(SMALL_CNN, "cortex-m55").runtime.total_bytes
    config = tmp_path / "memplan.toml"
    config.write_text(config.read_text().replace("cortex-m55", "esp32"))
    assert "target was 'cortex-m55', now 'esp32'" in memplan.check().models[0].error


def test_a_plan_file_keeps_its_target(cli, tmp_path):
    (plan := planned(SMALL_CNN, "esp32-s3")).save(path := tmp_path / "plan.json")
    assert memplan.load_plan(path).runtime.as_json() == plan.runtime.as_json()
    result = cli("verify", path, "--target", "esp32")
    assert result.exit_code == 2 and "was made for 'esp32-s3'" in result.stderr
    for command in ("verify", "explain"):
        assert f"On esp32-s3 the whole arena is {plan.runtime.total_bytes:,} B" in cli(command, path).stdout
    again = cli("plan", path).stdout
    assert "was made with --target esp32-s3" in again and "tail is not counted" in again


def test_the_arena_chart_tells_the_head_from_the_whole_arena():
    chart = memplan.report(SMALL_CNN, view="arena", target="cortex-m4", capacity=38_000).text
    assert "The head is 36.28 KiB" in chart and "On cortex-m4 the whole arena is 38,784 B (37.88 KiB)" in chart
    assert "capacity, 37.11 KiB" in chart and ">scratch</text>" in chart
    lifetimes = memplan.report(SMALL_CNN, view="lifetimes", target="cortex-m4", capacity=38_000).text
    assert "capacity left for the head, 35.52 KiB" in lifetimes
    assert "The arena is 36.00 KiB" in memplan.report(SMALL_CNN, view="arena").text


def test_a_plan_for_a_target_can_be_pickled():
    plan = planned(SMALL_CNN, "cortex-m4", overlap=True)
    copy = pickle.loads(pickle.dumps(plan))
    assert copy == plan and copy.runtime == plan.runtime


@pytest.mark.parametrize("target", [(), ("--target", "cortex-m4")])
@pytest.mark.parametrize("op", ["TILE", "RESHAPE"])
def test_every_command_says_once_that_a_model_cannot_run(cli, saved, tmp_path, op, target):
    net = Net()
    path = saved(net.returning(net.op(op, net.input([1, 4]), net.constant([2, 1], "int32"), shape=[2, 1])))
    commands = ("plan", "fit", "explain", "verify", "check", "run", f"report -o {tmp_path / 'page.html'}")
    for command in commands:
        text = cli(*command.split(maxsplit=2), path, "--capacity", "1MiB", *target).stdout
        assert text.count("TFLite Micro cannot run this model") == 1, command
        assert ("the kernels that TFLite Micro lacks" in text) == (op == "TILE" and bool(target)), command
    assert "Verified safe" not in (tmp_path / "page.html").read_text()
    if target:
        cli("plan", path, *target, "-o", plan := tmp_path / "plan.json")
        assert "TFLite Micro cannot run this model" in cli("verify", plan).stdout


def test_targets_lists_the_names_and_each_alias_is_its_target(cli):
    listed = json.loads(cli("targets", "--json").stdout)["targets"]
    others = ["executorch", "onnxruntime", "torch", "oneflow-cpu", "custom"]
    assert [target["name"] for target in listed] == [*TARGETS, *others]
    text = cli("targets").stdout
    for target in listed[: len(TARGETS)]:
        assert target["versions"] in text and target["checked"] in text
        total = planned(SMALL_CNN, target["name"]).runtime.total_bytes
        assert all(planned(SMALL_CNN, alias).runtime.total_bytes == total for alias in target["aliases"][:2])
    assert "did you mean 'cortex-m4'" in cli("plan", SMALL_CNN, "--target", "cortexm4").stderr
    assert cli("plan", SAMPLES / "pipeline.json", "--target", "esp32").exit_code == 2


def test_the_output_ends_with_the_lines_to_paste(cli):
    text = cli("plan", SMALL_CNN, "--target", "cortex-m4").stdout
    assert f"\nconstexpr int kTensorArenaSize = {planned(SMALL_CNN, 'cortex-m4').runtime.total_bytes};\n" in text
    assert text.splitlines()[-1].startswith("resolver.Add")


def test_without_a_target_the_summary_says_what_is_missing(cli):
    plain, overlapped = (cli("plan", SMALL_CNN, *flags).stdout for flags in ([], ["--overlap"]))
    assert "The whole arena is larger" in plain and "--target" in plain and "corrupts" not in plain
    assert "With CMSIS-NN it corrupts results" in overlapped
    assert "corrupts" not in cli("plan", SMALL_CNN, "--overlap", "--target", "cortex-m4").stdout
    assert "runtime" not in json.loads(cli("plan", SMALL_CNN, "--json").stdout)


def test_the_tail_is_that_of_the_written_order(saved, tmp_path):
    """A pooling's record is padded in another way than a convolution's, so it matters which comes first."""
    changed = 0
    for seed in range(30):
        net = ImageNet(rng := random.Random(seed), "int8")
        x = net.input((1, 12, 4, 4), "int8")
        ends = [
            net.window("CONV_2D", net.random_window(x), (1, 1), (3, 3), channels=2) for _ in range(rng.randint(2, 3))
        ]
        net.operators.sort(key=lambda operator: operator[2][0] in ends)
        plan = planned(saved(net.returning(*ends)), "cortex-m4", reorder=True, effort=0)
        plan.save(out := tmp_path / "out.tflite")
        written = memplan.explain(out, target="cortex-m4", as_is=True).plan.runtime
        assert (written.tail_bytes, written.total_bytes) == (plan.runtime.tail_bytes, plan.runtime.total_bytes)
        changed += written.tail_bytes != plan.runtime.original_tail_bytes
    assert changed
