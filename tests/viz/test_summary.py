"""The summary of `plan` and `fit`: the answer comes first, in few lines and in the input's own words."""

import json
import re

import pytest

from onnx_truth import LIGHT_MODELS, light_model
from places import CORPUS, SAMPLES, needs_corpus

SMALL_CNN = SAMPLES / "tflite" / "small_cnn.tflite"
XNNPACK = SAMPLES / "executorch" / "xnnpack_decoder.pte"
ATTENTION = (SAMPLES / "onnx" / "tiny_attention.onnx", "--dim", "tokens=64")
CHIP = ("--target", "cortex-m4")
MOST_LINES, MOST_COLUMNS = 12, 200
SUFFIXES = (".tflite", ".cc", ".pte", ".onnx", ".pt2", ".pdmodel", ".json", ".pb", ".plan.txt", "buffers.csv")
DIMS = {
    "tiny_attention": ("batch=2", "tokens=8"),
    "dynbatch": ("x.0=2",),
    "branches_and_loop": ("s77=2",),
    "sample_plans/training_step": ("batch=2",),
}


def models_in(folder):
    paths = [path for path in sorted(folder.rglob("*")) if path.name.removesuffix(".gz").endswith(SUFFIXES)]
    # A Plan in text has the summary of its binary twin, and is slow to read.
    return [path for path in paths if not (folder == CORPUS and path.name.endswith(".plan.txt.gz"))]


def cases(folder, *marks):
    return [pytest.param(path, id=str(path.relative_to(folder.parent)), marks=marks) for path in models_in(folder)]


def summary_lines(cli, path, *flags):
    """Up to the lines to paste."""
    dims = next((dims for key, dims in DIMS.items() if key in path.as_posix()), ())
    result = cli("plan", path, "--effort", 0, *(f"--dim={dim}" for dim in dims), *flags)
    assert result.exit_code == 0, result.output
    return result.stdout.replace(str(path), "MODEL").split("\nFor your ")[0].rstrip().splitlines()


def assert_short(lines):
    assert lines[0].startswith(("MODEL needs ", "TFLite Micro cannot run this model"))
    assert len(lines) <= MOST_LINES and max(map(len, lines)) <= MOST_COLUMNS, "\n".join(lines)


@pytest.mark.parametrize("path", [*cases(SAMPLES), *cases(CORPUS, needs_corpus)])
def test_a_plain_plan_prints_at_most_twelve_lines(cli, path):
    assert_short(summary_lines(cli, path))
    targets = {".tflite": "cortex-m4", ".onnx": "onnxruntime", ".pt2": "torch", "_cpu.plan.pb.gz": "oneflow-cpu"}
    for target in (target for end, target in targets.items() if path.name.endswith(end) and "pipe2" not in path.name):
        assert_short(summary_lines(cli, path, "--target", target))


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_so_does_an_onnx_model_of_the_corpus(cli, name):
    for flags in ((), ("--target", "onnxruntime")):
        assert_short(summary_lines(cli, light_model(name), *flags))


def test_a_target_has_one_figure_and_says_how_to_get_it(cli):
    runtime = json.loads(cli("plan", SMALL_CNN, *CHIP, "--overlap", "--json").stdout)["runtime"]
    need, before, advice, *rest = summary_lines(cli, SMALL_CNN, *CHIP, "--overlap", "--effort", 1)
    assert need.startswith(f"MODEL needs an arena of {runtime['total_bytes']:,} B") and need.endswith("on cortex-m4.")
    assert f"less than the {runtime['original_total_bytes']:,} B" in before
    assert "-o planned.tflite" in advice
    assert f"{runtime['head_bytes']:,}" not in "".join(rest)
    details = cli("plan", SMALL_CNN, *CHIP, "--overlap", "--show", "details").stdout
    assert f"a head of {runtime['head_bytes']:,} B" in details and "no reuse" in details and "floor" in details


def test_a_plan_file_does_not_give_a_model_its_saving(cli, tmp_path):
    asks = [
        "-o planned.tflite" in cli("plan", SMALL_CNN, *CHIP, "--overlap", "-o", tmp_path / name).stdout
        for name in ("plan.json", "plan.h", "out.tflite", "out.cc")
    ]
    assert asks == [True, True, False, False]


def test_a_plan_that_saves_nothing_names_the_passes_that_were_not_tried(cli):
    lines = summary_lines(cli, SMALL_CNN, *CHIP, "--reorder")
    assert lines[1].endswith("this plan saves nothing.")
    assert lines[2].startswith("A pass may lower it: try --overlap or --tile")
    assert "--reorder saves nothing." in lines
    assert "optimal" not in "".join(lines).lower()


def test_a_failed_fit_starts_with_the_verdict_and_its_advice_works(cli, tmp_path):
    command = ("fit", SMALL_CNN, *CHIP, "--capacity", "32KiB", "-o", tmp_path / "out.tflite")
    missed = cli(*command)
    lines = missed.stdout.splitlines()
    assert missed.exit_code == 1 and lines[0].startswith("Does not fit in 32,768 B")
    assert lines[4].endswith("out.tflite all the same, but it does not fit.")
    assert "Wrote" not in missed.stdout and "kTensorArenaSize" not in missed.stdout
    ways = re.findall(r"(--\w+) \(([\d,]+) B\)", lines[3])
    assert [flag for flag, _ in ways] == ["--overlap", "--tile"]
    for flag, size in ways:
        verdict, need, *_ = cli(*command, flag).stdout.splitlines()
        assert verdict.startswith("Fits in 32,768 B") and f"needs an arena of {size} B" in need


def test_one_capacity_for_a_program_of_several_methods_has_one_verdict(cli):
    path = SAMPLES / "executorch" / "methods.pte"
    total = json.loads(cli("plan", path, "--capacity", 1000, "--json").stdout)["runtime"]["total_bytes"]
    lines = cli("plan", path, "--capacity", 1000).stdout.splitlines()
    assert lines[0].startswith(f"Does not fit in 1,000 B for its 3 memories together: it needs {total - 1000:,} B")
    assert "memory count.1" in cli("plan", path, "--capacity", "count.1=1000").stdout.splitlines()[0]


def test_eager_pytorch_is_given_no_arena(cli):
    text = cli("plan", SAMPLES / "torch" / "training_step.json", "--target", "torch").stdout
    assert "at its peak in eager PyTorch" in text.splitlines()[0]
    assert not re.search("arena|layout|[Ee]xternal|register", text)


def test_verify_gives_the_figure_that_plan_gave(cli, tmp_path):
    planned = cli("plan", XNNPACK, "-o", tmp_path / "out.pte").stdout.splitlines()[0]
    verified = cli("verify", tmp_path / "out.pte").stdout.splitlines()[0]
    assert planned.partition(" needs ")[2] == verified.partition(" needs ")[2] != ""


def test_the_table_of_dimensions_has_the_targets_figure(cli):
    flags = (*ATTENTION, "--target", "onnxruntime")
    rows = cli("plan", *flags, "--dim", "batch=1,2").stdout.splitlines()[1:3]
    entries = json.loads(cli("plan", *flags, "--dim", "batch=1,2", "--json").stdout)["plans"]
    for batch, row, entry in zip((1, 2), rows, entries, strict=True):
        total = json.loads(cli("plan", *flags, "--dim", f"batch={batch}", "--json").stdout)["runtime"]["total_bytes"]
        assert row.split()[2] == f"{total:,}" and entry["runtime"]["total_bytes"] == total


@pytest.mark.parametrize(
    ("sample", "noun", "an_id"),
    [
        ("tflite/branch_and_loop.tflite", "tensor", r"\bt\d+\b"),
        ("executorch/unet.pte", "tensor", r"\bv\d+\b"),
        ("paddle/tiny_mlp_infer.json", "tensor", r"\bv\d+\b"),
        ("oneflow/tiny_mlp_infer.plan.pb.gz", "regst", r"\d{12}"),
        ("buffers.csv", "buffer", r"step \d"),
    ],
)
def test_it_speaks_the_inputs_language(cli, sample, noun, an_id):
    shown = ("--show", "details", "--show", "chains", "--show", "registers")
    for command in (("plan", *shown), ("fit", *shown), ("explain",)):
        text = cli(*command, SAMPLES / sample, "--capacity", 16).stdout.replace(str(SAMPLES), "")
        assert f" {noun}s" in text
        assert not re.search(rf"{an_id}|register|\bdefault\b(?<!\.default)|ladder", text), text


def test_recomputed_tensors_do_not_inflate_what_it_needed_before(cli):
    path = SAMPLES / "torch" / "training_step.json"
    plain = json.loads(cli("plan", path, "--json").stdout)["arena_bytes"]
    assert f"less than the {plain:,} B" in cli("plan", path, "--recompute", "--capacity", "2MiB").stdout


def test_a_plan_that_is_worse_than_the_files_own_is_not_recommended(cli, tmp_path):
    cli("plan", SMALL_CNN, *CHIP, "--overlap", "-o", planned := tmp_path / "planned.tflite")
    _, before, advice, *_ = summary_lines(cli, planned, *CHIP)
    assert "more than" in before and advice.startswith("The input needs less as it is.")
    early = cli("fit", SAMPLES / "oneflow" / "lenet_train.plan.pb.gz", "--capacity", "2MiB").stdout
    assert "stopped at the first plan that fits" in early and "unsafe" not in early


def test_a_fit_with_no_chip_says_that_only_tensors_are_counted(cli):
    verdicts = [cli("plan", SMALL_CNN, "--capacity", "40KiB", *flags).stdout.splitlines()[0] for flags in ((), CHIP)]
    assert [verdict.endswith("counting only its tensors.") for verdict in verdicts] == [True, False]
