"""ExecuTorch programs, without ExecuTorch. tests/frameworks/test_executorch_runs.py runs what is written."""

import csv
import gzip
import json
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import memplan
from memplan.formats.executorch.editing import Editor
from memplan.formats.executorch.parsing import parse_program
from places import CORPUS, SAMPLES, needs_corpus
from pte_files import Method, program, random_method

PROGRAMS = SAMPLES / "executorch"


@pytest.fixture
def saved(tmp_path):
    def save(*methods, **keys):
        (tmp_path / "in.pte").write_bytes(program(*methods, **keys))
        return tmp_path / "in.pte"

    return save


@pytest.fixture
def rewritten(tmp_path):
    """The methods of the file that is written."""

    def rewrite(path, **options):
        memplan.plan(memplan.load(path), **options).save(tmp_path / "out.pte")
        assert memplan.verify(tmp_path / "out.pte") == []
        return parse_program((tmp_path / "out.pte").read_bytes()).methods

    return rewrite


def offset(method, tensor):
    return method.values[tensor.index].place.offset


def chain(*ops, name="forward", size=16):
    method = Method(name)
    x = method.input(size)
    for op in ops:
        x = method.call(op, x)
    method.output(x)
    return method


@pytest.mark.parametrize("path", sorted(PROGRAMS.iterdir()), ids=lambda path: path.stem)
def test_each_sample_is_safe_and_shrinks(path, rewritten):
    before = parse_program(path.read_bytes()).methods
    assert memplan.verify(path) == []
    pairs = list(zip(rewritten(path, reorder=True), before, strict=True))
    assert all(a <= b for new, old in pairs for a, b in zip(new.buffer_sizes, old.buffer_sizes, strict=True))
    assert sum(sum(new.buffer_sizes) - sum(old.buffer_sizes) for new, old in pairs) < 0
    assert all(sorted(map(repr, new.instructions)) == sorted(map(repr, old.instructions)) for new, old in pairs)


@needs_corpus
def test_the_corpus_needs_no_more_than_its_index_says(rewritten):
    for row in csv.DictReader((CORPUS / "executorch/index.csv").read_text().splitlines()):
        path = CORPUS / f"executorch/{row['name']}.pte.gz"
        assert memplan.load_plan(path).runtime.total_bytes == int(row["executorch_bytes"])
        assert sum(rewritten(path, reorder=True)[0].buffer_sizes) <= int(row["trial_without_copies"])


@pytest.mark.parametrize(
    "command",
    [["verify"], ["explain"], ["run", "--device", "cpu"], ["graph"], ["fit", "--capacity", "1MiB"], ["plan"]],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("name", ["branches", "shared_state"])
def test_commands(cli, command, name):
    result = cli(*command, PROGRAMS / f"{name}.pte")
    assert result.exit_code == 0, result.output


def test_the_gate_judges_the_plan_that_the_file_holds(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("plan", PROGRAMS / "unet.pte", "-o", "model.pte").exit_code == 0
    assert cli("init").exit_code == 0
    assert cli("check", "--update").exit_code == cli("check").exit_code == 0
    (tmp_path / "model.pte").write_bytes((PROGRAMS / "unet.pte").read_bytes())
    assert cli("check").exit_code == 1


@pytest.mark.parametrize("target", [[], ["--target", "executorch"]])
def test_the_target_counts_the_buffers_and_names_the_workspace(cli, tmp_path, target):
    path, out = PROGRAMS / "xnnpack_decoder.pte", tmp_path / "out.pte"
    runtime = json.loads(cli("plan", path, "--json", "-o", out, *target).stdout)["runtime"]
    (old,), (new,) = (parse_program(one.read_bytes()).methods for one in (path, out))
    assert (runtime["total_bytes"], runtime["original_total_bytes"]) == (new.buffer_sizes[1], old.buffer_sizes[1])
    assert new.buffer_sizes[1] - max(tensor.place.end for tensor in new.tensors().values() if tensor.place) >= 64
    assert runtime["target"] == "executorch"
    assert "XNNPACK delegate's workspace" in runtime["not_counted"][0]


def test_one_capacity_bounds_all_the_buffers_together(cli):
    path = PROGRAMS / "methods.pte"
    runtime = memplan.plan(memplan.load(path)).runtime
    for command, total in [("plan", runtime.total_bytes), ("verify", runtime.original_total_bytes)]:
        assert cli(command, path, "--capacity", total).exit_code == 0
        assert cli(command, path, "--capacity", total - 1).exit_code == 1
    assert cli("plan", path, "--capacity", "small.1=128").exit_code == 0


@pytest.mark.parametrize("command", ["plan", "fit", "verify", "explain", "check", "report"])
def test_one_capacity_is_shown_as_it_was_given(cli, tmp_path, command):
    page = tmp_path / "report.html"
    result = cli(command, PROGRAMS / "shared_state.pte", "--capacity", "5K", *["-o", page] * (command == "report"))
    text = page.read_text() if command == "report" else result.stdout
    assert result.exit_code == 1 and "together" in text
    assert set(re.findall(r"(?:fit in|capacity of) ([\d,]+) B", text)) == {"5,120"}
    if command == "check":
        assert [line.split()[-2:] for line in text.splitlines() if line.startswith("failed")][-2:] == [
            ["prefill.2", "1,536"],
            ["11,504", "5,120"],
        ]


def test_capacities_of_named_buffers_are_not_added_up(cli):
    limits = {"prefill.1": 10, "prefill.2": 20, "decode.1": 30, "decode.2": 40}
    text = cli("plan", PROGRAMS / "shared_state.pte", *(f"--capacity={k}={v}" for k, v in limits.items())).stdout
    assert "Does not fit in 30 B of memory decode.1" in text and "together" not in text


def test_a_total_below_the_floor_gets_no_advice_in_vain(cli):
    path = PROGRAMS / "shared_state.pte"
    text = cli("plan", path, "--capacity", "5K").stdout
    assert "No layout can fit" in text and "--effort" not in text and "--across-chains" not in text
    assert memplan.plan(memplan.load(path), capacity="5K").status == "infeasible"


def test_the_summary_says_what_shared_buffers_take_if_state_survives_in_them(cli, saved):
    lines = cli("plan", PROGRAMS / "shared_state.pte").stdout.splitlines()
    assert len(lines) <= 12 and any("same buffers, it needs only 5,920 B" in line for line in lines)
    stateful = Method("count")
    stateful.output(stateful.call("sin.out", stateful.state(16)))
    text = cli("plan", saved(stateful, chain("sin.out", "cos.out"))).stdout
    assert "Give each its own buffers" in text and "needs only" not in text


@pytest.mark.parametrize("flag", ["--keep-inputs", "--no-inplace", "--align 4096"])
def test_a_file_that_breaks_an_option_is_not_recommended(cli, saved, tmp_path, flag):
    cli("plan", saved(chain("sin.out", "cos.out")), "-o", small := tmp_path / "small.pte")
    text, cost = cli("plan", small, *flag.split()).stdout, "4,032 B (3.94 KiB)" if "align" in flag else "64 B"
    assert f"Your options cost {cost}, since the file's own plan does not meet {flag}. Write this plan" in text
    assert "needs less as it is" not in text and "unsafe" not in text
    assert f"does not meet {flag}." in cli("check", small, "--capacity", "1M", *flag.split()).stdout
    assert "does not meet" not in cli("plan", small).stdout


def test_a_kept_plan_below_our_floor_is_not_said_to_be_0_bytes_from_it(cli, saved):
    """We pack the state of two methods together, which leaves the smaller one no room below it."""
    large, small = Method("large"), Method("small")
    for method, size, at in [(large, 64, 256), (small, 16, 64)]:
        x = method.input(size, offset=0)
        method.kernel("add.out", x, method.state(16, offset=at), 1, y := method.tensor(size, offset=0), y)
        method.output(y)
    text = cli("plan", saved(large, small)).stdout
    assert "memplan found no smaller layout" in text and "0 B smaller" not in text


def test_fit_offers_no_pass_that_a_file_cannot_hold(cli):
    text = cli("fit", PROGRAMS / "unet.pte", "--capacity", "1K").stdout
    assert re.search("found no gain from .*--fuse or --recompute", text) and "added one more" not in text
    assert "No layout can fit with this order and these options.\n" in text  # the proof is of other tensors


def test_the_advice_on_copies_can_be_followed(cli):
    assert re.search("Check that .* --no-inplace.\nCheck that .* x86-64", cli("plan", PROGRAMS / "unet.pte").stdout)
    assert "Check that" not in cli("plan", PROGRAMS / "unet.pte", "--no-inplace").stdout


def test_a_wrong_target_or_input_is_told_what_to_do(cli, tmp_path):
    assert "leave out --target" in cli("plan", PROGRAMS / "unet.pte", "--target", "cortex-m4").stderr
    assert "export a .pte file" in cli("plan", SAMPLES / "pipeline.json", "-o", tmp_path / "net.pte").stderr


def test_a_reordered_file_has_a_narrow_diff_with_no_column_of_zeros(cli, tmp_path):
    cli("plan", PROGRAMS / "unet.pte", "--reorder", "-o", out := tmp_path / "out.pte")
    table = cli("diff", PROGRAMS / "unet.pte", out).stdout.split("and not in size:\n")[1].splitlines()
    assert table[0].split() == ["what", "tensor", "bytes"] and max(map(len, table)) <= 120


def test_a_file_that_cannot_gain_is_written_as_it_is(cli, tmp_path):
    once, twice = tmp_path / "once.pte", tmp_path / "twice.pte"
    assert cli("plan", PROGRAMS / "unet.pte", "--reorder", "-o", once).exit_code == 0
    assert "keeps its own plan" in cli("plan", once, "-o", twice, "--show", "details").stdout
    assert once.read_bytes() == twice.read_bytes()


@pytest.mark.parametrize("options", [{"inplace": False}, {"keep_inputs": True}, {"align": 256}])
def test_an_option_that_restricts_the_plan_outweighs_the_files_own(saved, rewritten, tmp_path, options):
    assert rewritten(saved(chain("sin.out", "cos.out")))[0].buffer_sizes == (0, 64)
    (tmp_path / "out.pte").rename(tmp_path / "small.pte")
    assert rewritten(tmp_path / "small.pte", **options)[0].buffer_sizes[1] >= 128


def test_fusion_and_recomputation_save_nothing_in_a_file(cli, tmp_path):
    graph = memplan.load(PROGRAMS / "unet.pte")
    assert memplan.plan(graph, fuse=True).runtime.total_bytes == memplan.plan(graph).runtime.total_bytes
    assert "cannot express --fuse" in cli("plan", PROGRAMS / "unet.pte", "--fuse", "-o", tmp_path / "o.pte").stderr


@pytest.mark.parametrize(("op", "size"), [("_softmax.out", 64), ("_log_softmax.out", 128), ("mine::relu.out", 128)])
def test_only_kernels_that_allow_it_run_in_place(saved, rewritten, op, size):
    assert rewritten(saved(chain(op)))[0].buffer_sizes == (0, size)


def scatter(*, role, is_state=False, offset=None):
    """Its first operand is also its values or its index, or a view of it is."""
    method = Method()
    x, other = (method.state if is_state else method.input)(16, offset=0), method.input(16, offset=64)
    index, values = {"index": (x, other), "values": (other, x), "view": (other, method.view(x, 16))}[role]
    result = method.call("index_put.out", x, [index], values, False, offset=offset)
    if is_state:
        method.kernel("copy_", x, result, False, x)
    method.output(method.call("sum.IntList_out", result, shape=(4,)))
    return method, x, result


@pytest.mark.parametrize("is_state", [False, True])
@pytest.mark.parametrize("role", ["index", "values", "view"])
def test_a_tensor_is_not_scattered_into_while_it_is_read(saved, rewritten, role, is_state):
    method, x, result = scatter(role=role, is_state=is_state)
    (new,) = rewritten(saved(method))
    assert offset(new, x) != offset(new, result)
    unsafe, _, _ = scatter(role=role, is_state=is_state, offset=0)
    assert memplan.verify(saved(unsafe))


def test_a_pointwise_kernel_may_overwrite_what_it_reads_twice(saved, rewritten):
    method = Method()
    method.output(method.call("mul.out", x := method.input(16), x))
    assert rewritten(saved(method))[0].buffer_sizes == (0, 64)


@pytest.mark.parametrize(("is_dynamic", "size"), [(False, 128), (True, 192)])
def test_a_dynamic_operand_might_be_broadcast(saved, rewritten, is_dynamic, size):
    method = Method()
    x, y = (method.input(4, 4, is_dynamic=is_dynamic) for _ in range(2))
    method.output(method.call("add.out", x, y, 1, is_dynamic=is_dynamic))
    assert rewritten(saved(method))[0].buffer_sizes == (0, size)


def test_the_parts_of_a_concatenation_are_written_into_it(saved, rewritten):
    method = Method()
    x, y = method.input(2, 4), method.input(4, 4)
    method.output(whole := method.call("cat.out", [x, y], 0, shape=(6, 4)))
    (new,) = rewritten(saved(method))
    assert (new.buffer_sizes[1], offset(new, whole), offset(new, x), offset(new, y)) == (96, 0, 0, 32)


@pytest.mark.parametrize(("is_input", "size"), [(False, 64), (True, 96)])
def test_a_slice_lies_in_its_operand_only_if_its_start_is_fixed(saved, rewritten, is_input, size):
    method = Method()
    method.output(method.call("slice_copy.Tensor_out", method.input(4, 4), 0, 1, 3, 1, shape=(2, 4)))
    start = SimpleNamespace(index=3)  # after the two tensors and the axis
    method.inputs += [start] * is_input
    assert rewritten(saved(method))[0].buffer_sizes == (0, size)


def cache_update(*, reads_the_old_value):
    method = Method()
    cache, x = method.state(16), method.input(4)
    new = method.call("sin.out", cache)
    y = method.call("mm.out", method.view(cache if reads_the_old_value else new, 4, 4), x, shape=(4,))
    method.kernel("copy_", cache, new, False, cache)
    method.output(y)
    return method, cache, new


@pytest.mark.parametrize(
    ("reads_the_old_value", "inplace", "is_shared"), [(False, True, True), (True, True, False), (False, False, False)]
)
def test_state_is_updated_where_it_lies(saved, rewritten, reads_the_old_value, inplace, is_shared):
    method, cache, result = cache_update(reads_the_old_value=reads_the_old_value)
    (new,) = rewritten(saved(method), inplace=inplace)
    assert (offset(new, cache) == offset(new, result)) == is_shared


def test_no_inplace_warns_of_state_that_the_file_already_updates_in_place(saved, rewritten, tmp_path):
    def warnings(path, inplace):
        return memplan.plan(memplan.load(path), inplace=inplace).runtime.warnings

    rewritten(path := saved(cache_update(reads_the_old_value=False)[0]))
    assert warnings(path, False) == warnings(tmp_path / "out.pte", True) == ()
    assert "runs 'sin.out' in place on state" in warnings(tmp_path / "out.pte", False)[0]


def counter(name, size):
    method = Method(name)
    total, x = method.state(4, offset=1024), method.input(size)
    y = method.call("sum.IntList_out", method.call("sin.out", x), shape=(4,))
    method.kernel("copy_", total, y, False, total)
    method.output(y)
    return method, total


def test_state_that_methods_share_moves_in_all_of_them_and_others_still_spare_it(saved, rewritten):
    (one, first), (other, second), below = (
        counter("one", 64),
        counter("other", 32),
        chain("flip.out", name="below", size=4),
    )
    around = Method("around")
    around.output(around.call("flip.out", around.input(64, offset=0), offset=2048))
    new = rewritten(saved(one, other, below, around))
    place = new[0].values[first.index].place
    assert place == new[1].values[second.index].place
    assert place.offset < 1024
    assert not any(tensor.place.overlaps(place) for method in new[2:] for tensor in method.tensors().values())


def test_state_that_methods_share_is_updated_where_it_lies(saved, rewritten):
    one, cache, result = cache_update(reads_the_old_value=False)
    other, _, _ = cache_update(reads_the_old_value=False)
    other.name = "other"
    methods = rewritten(saved(one, other))
    assert len({offset(method, tensor) for method in methods for tensor in (cache, result)}) == 1


def test_a_method_that_has_to_grow_still_spares_the_state_above_it(rewritten, tmp_path):
    rewritten(PROGRAMS / "methods.pte")
    count, _, small, _ = rewritten((tmp_path / "out.pte").rename(tmp_path / "once.pte"), inplace=False)
    assert not any(tensor.place.overlaps(count.values[0].place) for tensor in small.tensors().values())


def test_a_buffer_of_shared_state_stays_as_it_is(rewritten):
    path = PROGRAMS / "shared_state.pte"
    for new, old in zip(rewritten(path), parse_program(path.read_bytes()).methods, strict=True):
        assert new.buffer_sizes[2:] == old.buffer_sizes[2:]
        state = {index: t.place for index, t in old.tensors().items() if t.place and t.place.memory_id == 2}
        assert state == {index: new.values[index].place for index in state}


def test_the_arguments_of_an_unknown_delegate_stay_where_they_are(cli, saved, rewritten):
    method = Method()
    x = method.call("sum.IntList_out", method.call("sin.out", method.input(256)), shape=(16,), offset=1024)
    method.values[0].offset, method.values[1].offset, method.padding = 0, 2048, 48
    method.delegate("Npu", x, y := method.tensor(32, offset=128))
    method.output(method.call("flip.out", y, offset=512))
    (new,) = rewritten(path := saved(method))
    assert (offset(new, x), offset(new, y), new.buffer_sizes[1]) == (1024, 128, 1024 + 64 + 48)
    said = cli("plan", path).stdout
    assert "cannot tell which tensors the delegate 'Npu' writes" in said
    assert "workspace of the delegate 'Npu'" in said


@pytest.mark.parametrize("size", [16, 8])
def test_unknown_delegates_in_both_branches(saved, rewritten, size):
    method = Method()
    x, result = method.input(16, offset=64), method.tensor(16, offset=128)
    for condition, destination, elements in [(True, 4, 16), (False, 6, size)]:
        method.jump_unless(condition, destination)
        method.delegate("Npu", x, y := method.tensor(elements, offset=0))
        method.move(y, result)
    method.output(method.call("flip.out", method.call("flip.out", result, offset=1024), offset=2048))
    (new,) = rewritten(saved(method))
    assert offset(new, x) == 64
    assert new.buffer_sizes[1] <= 256


@pytest.mark.parametrize(("at", "kinds"), [(32, []), (16, ["clobber"])])
def test_the_scratch_of_a_delegate_is_part_of_the_plan(saved, rewritten, at, kinds):
    method = Method()
    method.delegate("Npu", method.input(4, offset=0), y := method.tensor(4, offset=16), scratch=[(at, 100)])
    method.output(method.call("flip.out", y, offset=4096))
    path = saved(method)
    assert [fault.kind for fault in memplan.verify(path)] == kinds
    assert kinds or rewritten(path)[0].buffer_sizes == (0, 144)


def test_an_unknown_kernel_may_store_into_state_and_use_scratch(saved, rewritten):
    method = Method()
    cache, x = method.state(16, offset=0), method.input(16, offset=64)
    scratch = method.tensor(8, offset=192)
    y = method.call("mine::update.out", cache, x, scratch, offset=0)
    method.output(method.call("sin.out", method.call("sin.out", y, offset=192), offset=320))
    (new,) = rewritten(path := saved(method))
    assert offset(new, y) == offset(new, cache)
    assert new.buffer_sizes == (0, 64 + 64 + 32)
    assert "does not know the operator 'mine::update.out'" in memplan.load(path).notes[0]


def test_verify_finds_a_clobbered_view_and_nothing_is_written(cli, saved, tmp_path):
    method = Method()
    x = method.input(16, offset=0)
    view = method.view(method.call("sin.out", x, offset=64), 4, 4)
    other = method.call("cos.out", x, offset=64)
    method.output(method.call("mm.out", view, other, offset=128))
    path = saved(method)
    assert [fault.kind for fault in memplan.verify(path)] == ["clobber"]
    assert cli("verify", path).exit_code == 1
    assert "own plan is unsafe" in cli("plan", path).stdout
    assert "own plan is unsafe" in cli("plan", path, "-o", tmp_path / "out.pte").stderr
    assert not (tmp_path / "out.pte").exists()


@pytest.mark.parametrize(
    ("op", "at", "kinds"), [("sin.out", 0, []), ("sin.out", 16, ["clobber"]), ("flip.out", 0, ["clobber"])]
)
def test_verify_knows_which_kernels_run_in_place(saved, op, at, kinds):
    method = Method()
    method.output(method.call(op, method.input(16, offset=0), offset=at))
    assert [fault.kind for fault in memplan.verify(saved(method))] == kinds


@pytest.mark.parametrize("name", ["branches", "scan"])
def test_verify_follows_values_out_of_branches_and_around_loops(tmp_path, name):
    """A later tensor is put on the result of the first branch, or on what the next iteration reads."""
    data = (PROGRAMS / f"{name}.pte").read_bytes()
    (method,) = parse_program(data).methods
    calls = list(method.instructions)
    if name == "branches":
        culprit = next(call for call in reversed(calls) if call.op == "mul.out").arguments[-1]
        victim = [call for call in calls if call.kind == "move"][1].arguments[0]
    else:
        loop = calls[next(call for call in calls if call.kind == "jump").destination :]
        victim, culprit = loop[0].arguments[0], next(call for call in loop if call.op == "exp.out").arguments[-1]
    editor = Editor(data, parse_program(data))
    editor.move_tensor(method.values[culprit].allocation, method.values[victim].place)
    (tmp_path / "bad.pte").write_bytes(editor.finish()[:])
    assert {fault.kind for fault in memplan.verify(tmp_path / "bad.pte")} == {"clobber"}


def test_a_larger_alignment_is_kept(saved, rewritten):
    method = Method()
    x, y = method.input(3, offset=0), method.input(3, offset=128)
    method.output(method.call("add.out", x, y, 1, offset=256))
    method.padding = 112
    (new,) = rewritten(saved(method))
    assert ({offset(new, x), offset(new, y)}, new.buffer_sizes[1]) == ({0, 128}, 256)


def test_random_programs_are_safe_when_rewritten_twice(saved, rewritten, tmp_path):
    for seed in range(25):
        (once,) = rewritten(saved(random_method(seed)), reorder=True)
        (twice,) = rewritten((tmp_path / "out.pte").rename(tmp_path / "again.pte"), inplace=bool(seed % 2))
        assert len(once.instructions) == len(twice.instructions)


def with_many_offsets_of_zero():
    """Its result needs a table for each tensor that leaves offset 0, which is more than fits before the segments."""
    method = Method()
    kept = x = method.input(64, offset=4096)
    for number in range(40):
        x = method.call("flip.out", x, shape=(4,), offset=number % 2 * 16)
    method.output(x, kept)
    return method


@pytest.mark.parametrize("size", [1000, 17 << 20])
@pytest.mark.parametrize("where", ["segment", "inline"])
def test_data_is_copied_through_and_stays_aligned(saved, rewritten, tmp_path, size, where):
    weights = bytes(range(251)) * (size // 251)
    path = saved(with_many_offsets_of_zero(), **{where: weights})
    assert rewritten(path)[0].buffer_sizes == (0, 288)
    old, new = path.read_bytes(), (tmp_path / "out.pte").read_bytes()
    assert len(new) > len(old)
    assert new.index(weights) % 128 == old.index(weights) % 128
    assert where == "inline" or new[parse_program(new).segments_start :] == weights
    memplan.plan(memplan.load(path)).save(tmp_path / "out.pte.gz")
    assert gzip.decompress((tmp_path / "out.pte.gz").read_bytes()) == new


def test_the_weights_of_a_large_file_stay_on_disk(saved, tmp_path):
    path = saved(chain("sin.out"), segment=b"x")
    with path.open("r+b") as stream:
        stream.truncate(3 << 30)
    graph = memplan.load(path)
    assert len(graph.origin.data) <= 1024
    assert memplan.plan(graph).runtime.total_bytes == 64


def test_a_large_file_that_changes_meanwhile_is_not_written(saved, tmp_path):
    plan = memplan.plan(memplan.load(path := saved(chain("sin.out"), segment=bytes(17 << 20))))
    saved(chain("sin.out"), segment=bytes(18 << 20))
    with pytest.raises(memplan.MemplanError, match="has changed since it was opened"):
        plan.save(tmp_path / "out.pte")
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_program_is_refused(cli, saved):
    plain, method = program(chain("sin.out"), segment=b"x"), chain("sin.out")
    method.values[0].more_slots = {10: ("I", 1)}
    newer = {
        "the identifier 'ET13'": plain.replace(b"ET12", b"ET13"),
        "the header 'eh01'": plain.replace(b"eh00", b"eh01"),
        "the schema version 1": program(chain("sin.out"), more_slots={0: ("I", 1)}),
        "a new field in the program": program(chain("sin.out"), more_slots={8: "new"}),
        "a new field in a tensor": program(method),
    }
    for cause, data in newer.items():
        (path := saved(method)).write_bytes(data)
        result = cli("plan", path)
        assert (result.exit_code, cause in result.stderr, "newer ExecuTorch" in result.stderr) == (2, True, True)


def test_weights_and_bindings_are_refused(cli, tmp_path):
    (tmp_path / "model.ptd").write_bytes(b"\x44\0\0\0FT01FH01" + bytes(64))
    assert "give the .pte file" in cli("plan", tmp_path / "model.ptd").stderr
    assert "--size cannot set 'rows'" in cli("plan", PROGRAMS / "dynamic.pte", "--dim", "rows=3").stderr


def test_no_framework_is_imported(tmp_path):
    code = "import memplan, sys; memplan.plan(memplan.load(sys.argv[1])).save(sys.argv[2]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, PROGRAMS / "unet.pte", tmp_path / "o.pte"], capture_output=True)
    assert b"memplan.formats.executorch" in (modules := done.stdout.split())
    assert not {b"torch", b"executorch"}.intersection(modules)


def test_a_buffer_without_xnnpacks_padding_is_named_for_the_user_to_check(cli, tmp_path):
    path = PROGRAMS / "xnnpack_decoder.pte"
    parsed = parse_program(data := path.read_bytes())
    editor, method = Editor(data, parsed), parsed.methods[0]
    editor.resize_buffer(method, 1, method.buffer_sizes[1] - 48)
    (tmp_path / "short.pte").write_bytes(b"".join(editor.finish().chunks()))
    whole, short = (json.loads(cli("verify", one, "--json").stdout) for one in (path, tmp_path / "short.pte"))
    [added] = [assumption for assumption in short["assumptions"] if assumption not in whole["assumptions"]]
    assert short["safe"] and added.startswith("your program leaves 64 readable bytes after the planned buffer '")


def test_a_graph_with_other_sizes_never_gets_the_plan_of_its_file():
    graph = memplan.load(PROGRAMS / "unet.pte")
    doubled = (replace(r, bytes=2 * r.bytes, shape=None, strides=None, copy_of=()) for r in graph.registers)
    with pytest.raises(memplan.InputError, match="have been changed since the program was read"):
        memplan.plan(larger := replace(graph, registers=tuple(doubled)))
    assert memplan.plan(replace(larger, origin=None)).summary.arena_bytes >= 2 * memplan.plan(graph).summary.arena_bytes
