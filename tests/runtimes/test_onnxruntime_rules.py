"""The onnxruntime target without onnxruntime. tests/frameworks holds the same rules against the real one."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import memplan
import onnx_models
from memplan.runtimes.onnxruntime.file_orders import default_peak, is_harmless, priority_peak
from memplan.runtimes.onnxruntime.orders import deciding_pairs, default_order, priority_order
from memplan.runtimes.onnxruntime.reading import program_of
from onnx_truth import light_model
from onnxruntime_models import load_random

TARGET = ["--target", "onnxruntime"]
K = 1024  # bytes in a float[256]
# The default order runs `kept` first and holds it beside `wide`. The file's own order does not.
BRANCHES = """g (float[256] x) => (float[?] y) {
    wide = Concat<axis = 0>(x, x, x, x) narrow = ReduceSum(wide) kept = Neg(x) y = Add(narrow, kept) }"""
# The file's order holds `kept` beside `wide`, and the default order does not.
BEST_BY_DEFAULT = """g (float[256] x) => (float[?] y) {
    kept = Concat<axis = 0>(x, x) wide = Concat<axis = 0>(x, x, x, x) narrow = ReduceSum(wide)
    y = Add(narrow, kept) }"""
# Both orders of this file hold `kept` beside `wide`.
WORTH_WRITING = """g (float[256] x) => (float[?] y) {
    early = Concat<axis = 0>(x, x) wide = Concat<axis = 0>(x, x, x, x) narrow = ReduceSum(wide)
    kept = Relu(early) y = Add(narrow, kept) }"""


def saved(folder, text):
    onnx.save(onnx_models.model(text), folder / "model.onnx")
    return folder / "model.onnx"


def planned(folder, text, **options):
    return memplan.plan(memplan.load(saved(folder, text)), target="onnxruntime", **options)


def results_of(plan):
    return [task.writes[0] for task in plan.graph.tasks]


def test_the_default_order_starts_with_the_branch_that_stands_last(tmp_path):
    plan = planned(tmp_path, BRANCHES)
    assert results_of(plan) == ["kept", "wide", "narrow", "y"]
    assert plan.runtime.total_bytes == plan.runtime.original_total_bytes == K + 5 * K + 64
    plan.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


def test_the_priority_order_runs_a_shape_as_soon_as_it_can(tmp_path):
    text = "g (float[4] x) => (float[?] y) { a = Neg(x) b = Abs(a) s = Shape(a) y = Reshape(b, s) }"
    assert priority_order(program_of(memplan.load(saved(tmp_path, text))), range(4)) == [0, 2, 1, 3]


@pytest.mark.parametrize(
    ("nodes", "blocks"),
    [
        ("a = Neg(x) b = Relu(a) c = Tanh(b) y = ReduceSum(c)", 1),
        ("a = Neg(x) b = Abs(a) y = ReduceSum(b)", 2),
        ("a = Relu(x) y = Relu(a)", 2),  # neither an input nor an output is shared
        ("a = Neg(x) b = Flatten(a) y = ReduceSum(b)", 1),
        ("a = Neg(x) y = Flatten(a)", 2),
        ("a = Neg(x) s = Shape(a) b = Relu(a) c = Reshape(b, s) y = ReduceSum(c)", 2),  # a Shape needs its operand
        ("a = Cast<to = 11>(x) b = Cast<to = 1>(a) y = ReduceSum(b)", 0),  # casts that cancel out do not run
        ("y = Neg(x) unread = Abs(x)", 2),
    ],
)
def test_what_shares_a_block(tmp_path, nodes, blocks):
    runtime = planned(tmp_path, f"g (float[256] x) => (float[?] y) {{ {nodes} }}").runtime
    assert (runtime.total_bytes - runtime.resident_bytes) // K == blocks


def test_a_block_that_is_kept_for_reuse_counts_and_the_option_is_named(tmp_path):
    runtime = planned(
        tmp_path,
        """g (float[256] x) => (float[?] y) { a = Neg(x) b = ReduceSum(a) wide = Concat<axis = 0>(b, x, x, x, x)
        c = ReduceSum(wide) again = Add(x, c) y = ReduceSum(again) }""",
    ).runtime
    assert runtime.total_bytes == K + K + (4 * K + 64) + 64
    assert "To lower the peak by 1,024 B (1.00 KiB), set enable_mem_reuse = False" in runtime.notes[-1]


def test_a_files_own_order_needs_only_the_option(cli, tmp_path):
    path, out = saved(tmp_path, BRANCHES), tmp_path / "out.onnx"
    text = cli("plan", path, "--reorder", *TARGET).stdout
    assert "The whole saving comes from execution_order = PRIORITY_BASED" in text
    assert "only copies it" in text
    assert "For your program:\n" in text
    assert text.endswith("options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED\n")
    assert cli("plan", path, "--reorder", "-o", out, *TARGET).exit_code == 0
    assert out.read_bytes() == path.read_bytes()


def test_a_written_order_gives_the_saving_that_was_said(cli, tmp_path):
    path, out = saved(tmp_path, WORTH_WRITING), tmp_path / "out.onnx"
    answer = json.loads(cli("plan", path, "--reorder", "-o", out, "--json", *TARGET).stdout)
    assert (answer["runtime"]["original_total_bytes"], answer["runtime"]["total_bytes"]) == (7 * K + 64, 5 * K + 64)
    assert answer["session_options"]["execution_order"] == "PRIORITY_BASED"
    program = program_of(memplan.load(out))
    assert program.resident_bytes + priority_peak(program, range(5)) == 5 * K + 64
    assert "For your program, with the planned model:" in cli("plan", path, "--reorder", *TARGET).stdout


@pytest.mark.parametrize(("capacity", "status"), [(7 * K + 64, 0), (7 * K + 63, 1)])
def test_every_command_judges_the_peak_with_the_weights_and_inputs(cli, tmp_path, capacity, status):
    path = saved(tmp_path, WORTH_WRITING)
    for command in ("plan", "explain", "check"):
        result = cli(command, path, "--capacity", capacity, *TARGET)
        assert result.exit_code == status
        assert "enable_cpu_mem_arena = False" in result.stdout
        assert "tail" not in result.stdout
    fitted = memplan.fit(path, capacity=capacity, target="onnxruntime")
    assert (fitted.status, fitted.ladder[-1].step) == ("fits", "reorder" if status else "packing")


def test_a_saved_plan_keeps_the_peak(cli, tmp_path):
    plan = planned(tmp_path, WORTH_WRITING, reorder=True)
    plan.save(tmp_path / "plan.json")
    assert plan.runtime.headline in cli("explain", tmp_path / "plan.json").stdout
    assert cli("verify", tmp_path / "plan.json", "--capacity", plan.runtime.total_bytes - 1).exit_code == 1


def test_the_largest_batch_is_that_of_the_peak():
    def total(batch):
        graph = memplan.load(onnx_models.SAMPLE, dims={"batch": batch, "tokens": 8})
        return memplan.plan(graph, target="onnxruntime").runtime.total_bytes

    best = memplan.fit(onnx_models.SAMPLE, capacity=total(5), largest="batch", dims={"tokens": 8}, target="onnxruntime")
    assert best.largest.value == 5


@pytest.mark.parametrize("option", ["fuse", "recompute", "overlap"])
def test_a_pass_that_onnxruntime_cannot_follow_saves_nothing(tmp_path, option):
    _, graph = load_random(tmp_path, 2)
    plain = memplan.plan(graph, target="onnxruntime", effort=0)
    plan = memplan.plan(graph, target="onnxruntime", effort=0.05, **{option: True})
    assert (plan.runtime.total_bytes, plan.graph.tasks) == (plain.runtime.total_bytes, plain.graph.tasks)


@pytest.mark.parametrize("name", ["TWO_IFS", "LOOP", "SCAN", "SEQUENCE_LOOP", "NON_TENSOR_OUTPUTS"])
def test_a_plans_graph_can_be_planned_again(tmp_path, name):
    plan = planned(tmp_path, getattr(onnx_models, name), reorder=True)
    assert memplan.plan(plan.graph, target="onnxruntime", reorder=True).runtime == plan.runtime
    assert any("may be too high" in line for line in plan.runtime.warnings) == (name != "NON_TENSOR_OUTPUTS")


def test_what_is_not_counted_is_named(tmp_path):
    text = 'g (float16[4, 4] x) => (float16[?, ?] y) { y = Einsum<equation = "ij,jk->ik">(x, x) }'
    missing = " ".join(planned(tmp_path, text).runtime.not_counted)
    assert "the scratch of 'Einsum'" in missing
    assert "float32 copies" in missing
    assert "keep as weights" not in missing
    light = memplan.plan(memplan.load(light_model("squeezenet")), target="onnxruntime", effort=0)
    assert "keep as weights" in light.runtime.not_counted[3]


def test_without_a_target_a_file_is_not_given_a_worse_order(cli, tmp_path):
    path, out = light_model("shufflenet"), tmp_path / "out.onnx"
    result = cli("plan", path, "--reorder", "--effort", "0", "-o", out)
    assert "The file keeps its order" in result.stdout
    assert "2,885,120" not in result.stdout
    assert out.read_bytes() == path.read_bytes()
    plan = memplan.plan(memplan.load(path), reorder=True, effort=0)
    assert plan.summary.arena_bytes == 2_885_120  # for a .json or a .h file
    with pytest.warns(UserWarning, match="written as it is, since onnxruntime would need more"):
        plan.save(out)
    assert out.read_bytes() == path.read_bytes()
    assert cli("plan", path, "--reorder", "--effort", "0", "-o", out, "--target", "custom").exit_code == 0
    assert memplan.plan(memplan.load(out), effort=0).summary.arena_bytes == 2_885_120


def test_without_a_target_the_written_file_has_the_arena_that_was_shown(cli, tmp_path):
    out, changed = tmp_path / "out.onnx", 0
    for seed in range(0, 24, 2):
        path, graph = load_random(tmp_path, seed, nodes=14)
        answer = json.loads(cli("plan", path, "--reorder", "--effort", "0.05", "-o", out, "--json").stdout)
        written = memplan.load(out)
        assert memplan.plan(written, effort=0.05).summary.lower_bound_bytes == answer["lower_bound_bytes"]
        assert all(record["bytes_after"] == answer["arena_bytes"] for record in answer["passes"])
        old, new = program_of(graph), program_of(written)
        assert default_peak(new, list(new.nodes)) <= default_peak(old, list(old.nodes))
        changed += out.read_bytes() != path.read_bytes()
    assert changed >= 3


def test_a_callers_own_order_is_written_with_a_warning(tmp_path):
    graph = memplan.load(saved(tmp_path, BEST_BY_DEFAULT))
    kept, wide, narrow, y = graph.tasks
    tasks = tuple(replace(task, order_in_graph=rank) for rank, task in enumerate((wide, narrow, kept, y)))
    plan = memplan.plan(replace(graph, tasks=tasks))
    assert "onnxruntime would need more" in plan.runtime.warnings[0]
    assert not is_harmless(program_of(graph), [1, 2, 0, 3])


@pytest.mark.parametrize("seed", range(10))
def test_any_file_that_keeps_the_deciding_pairs_has_the_same_default_order(tmp_path, seed):
    program = program_of(load_random(tmp_path, seed)[1])
    given, rng = list(program.nodes), random.Random(seed)
    waits = {index: set(producers) for index, producers in program.producers.items()}
    for earlier, later in deciding_pairs(program, given):
        waits[later].add(earlier)
    file = []
    while len(file) < len(given):
        file.append(rng.choice([index for index in given if index not in file and waits[index] <= set(file)]))
    assert file != given
    assert default_order(program, file) == default_order(program, given)


def test_each_command_says_what_is_true_of_a_reordered_file(cli, tmp_path):
    path, out = saved(tmp_path, WORTH_WRITING), tmp_path / "out.onnx"
    assert "The saving needs both the planned model" in cli("plan", path, "--reorder", "-o", out, *TARGET).stdout
    again = cli("plan", out, *TARGET).stdout
    assert f"runs the nodes as this file lists them, and needs only {5 * K + 64:,} B" in again
    assert "saves nothing" not in again
    assert "needs only" not in cli("plan", path, *TARGET).stdout
    assert (
        f"the peak goes from {7 * K + 64:,} B (7.06 KiB) to {5 * K + 64:,} B" in cli("diff", path, out, *TARGET).stdout
    )
    assert cli("diff", out, out, *TARGET).stdout.startswith("No change. Both files need the same, with and without")
    assert cli("diff", path, out, *TARGET).stdout.count("The peak holds only") == 1
    refused = cli("verify", out)
    assert (refused.exit_code, "an ONNX file holds no offsets, even if memplan wrote it" in refused.output) == (2, True)


def test_orders_are_compared_only_if_that_was_asked(cli, tmp_path):
    path = saved(tmp_path, BEST_BY_DEFAULT)
    assert not re.search("by default|saves nothing", cli("plan", path, *TARGET).stdout)
    assert "--reorder saves nothing" in cli("plan", path, "--reorder", *TARGET).stdout


def with_table(folder, nodes="y = Add(x, part)"):
    """`table` has 256 KiB of weights, and ends at 256 rows."""
    made = onnx_models.model(
        f"""g (float[batch, tokens, 256] x) => (float[?, ?, ?] y) {{
        zero = Constant<value_ints = [0]>() length = Shape<start = 1, end = 2>(x)
        part = Slice(table, zero, length) {nodes} }}"""
    )
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((256, 256), np.float32), "table"))
    onnx.save(made, folder / "table.onnx")
    return folder / "table.onnx"


@pytest.mark.parametrize("command", [["plan", "--dim", "tokens=4"], ["fit", "--largest", "tokens", "--reorder"]])
def test_no_tensor_is_blamed_if_the_weights_alone_are_too_much(cli, tmp_path, command):
    result = cli(*command, with_table(tmp_path), "--dim", "batch=1", "--capacity", "200K", *TARGET)
    assert result.exit_code == 1
    assert "The weights alone exceed the capacity: they take 262,208 B" in result.stdout
    assert not re.search("may make it fit|no room for|The peak is at|found no plan", result.stdout)


@pytest.mark.parametrize(("capacity", "said"), [("300K", True), ("400K", False)])
def test_the_inputs_may_leave_no_room_either(cli, tmp_path, capacity, said):
    for command in ("plan", "explain"):
        dims = ["--dim", "batch=1", "--dim", "tokens=100"]
        result = cli(command, with_table(tmp_path), *dims, "--capacity", capacity, *TARGET)
        assert (result.exit_code, "The weights and inputs alone exceed" in result.stdout) == (1, said)


@pytest.mark.parametrize(("tokens", "said"), [(1, True), (200, False)])
def test_the_summary_says_what_the_process_needs_besides(cli, tmp_path, tokens, said):
    text = cli("plan", with_table(tmp_path), "--dim", "batch=1", "--dim", f"tokens={tokens}", *TARGET).stdout
    assert all("MALLOC_MMAP_THRESHOLD_=65536" in part for part in text.split("For your program"))
    assert ("loading the model can take about 512.06 KiB" in text) == said


def test_a_dimension_with_no_value_asks_for_dim_and_nothing_else(tmp_path):
    with pytest.raises(memplan.InputError) as refusal:
        memplan.load(with_table(tmp_path))
    assert str(refusal.value).endswith("give --dim batch=N --dim tokens=N (in Python, dims={'batch': N, 'tokens': N})")
    assert "--shape" not in str(refusal.value)


def test_a_model_may_stop_before_the_capacity_does(cli, tmp_path):
    path = with_table(tmp_path)
    error = cli("plan", path, "--dim", "batch=1", "--dim", "tokens=300").output
    assert "does not accept inputs with batch=1, tokens=300" in error
    assert "shaped [1, 300, 256], [256, 256]" in error
    assert "--shape" not in error
    lines = cli("fit", path, "--dim", "batch=1", "--largest", "tokens", "--capacity", "1G", *TARGET).stdout.splitlines()
    assert lines[0] == "The largest value of tokens that fits is 256; 257 cannot be planned at any capacity."
    assert any(line.startswith("257 cannot be planned: the model does not accept") for line in lines)


def test_a_search_for_the_largest_names_no_option_that_was_not_given(cli, tmp_path):
    result = cli("fit", with_table(tmp_path), "--dim", "batch=1", "--largest", "tokens", "--capacity", "400K", *TARGET)
    assert re.match(r"The largest value of tokens that fits is \d+; ", result.stdout)
    assert "--effort" not in result.stdout


def test_a_small_gain_from_turning_reuse_off_is_not_worth_a_line(tmp_path):
    text = """g (float[256] x, float[1000000] z) => (float[?] y) { a = Neg(x) b = ReduceSum(a)
        wide = Concat<axis = 0>(b, x, x, x, x) c = ReduceSum(wide) again = Add(x, c) y = ReduceSum(again) }"""
    assert not any("enable_mem_reuse" in note for note in planned(tmp_path, text).runtime.notes)


@pytest.mark.parametrize(
    "flag", ["--dim batch=1,tokens=32", "--dim batch=1,2,tokens=32", "--shape x=1x2,y=3", "--capacity cpu=1M,gpu=2G"]
)
def test_several_names_in_one_option(cli, tmp_path, flag):
    result = cli("plan", with_table(tmp_path), *flag.split())
    assert (result.exit_code, "repeat the option, once for each" in result.output) == (2, True)
