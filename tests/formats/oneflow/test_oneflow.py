import csv
import difflib
import json
import re
from dataclasses import replace
from itertools import accumulate

import pytest

import memplan
from memplan.formats.oneflow import schema
from oneflow_edits import (
    ONEFLOW,
    as_version_1,
    binary,
    content,
    legacy_text,
    parsed,
    regsts_of,
    sample_text,
    without_guard,
)
from places import CORPUS, needs_corpus

INDEX = list(csv.DictReader((CORPUS / "oneflow/index.csv").read_text().splitlines())) if CORPUS.is_dir() else []


def saved(tmp_path, data, name="job.txt"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return tmp_path / name


@needs_corpus
@pytest.mark.parametrize("suffix", ["txt", "pb"])
@pytest.mark.parametrize("row", INDEX, ids=[row["name"] for row in INDEX])
def test_corpus_plans_reach_the_floor_and_write_back(tmp_path, row, suffix):
    [path] = (CORPUS / "oneflow").glob(f"{row['name']}.plan.{suffix}*")
    theirs = memplan.load_plan(path)
    assert (len(theirs.graph.tasks), len(theirs.graph.registers)) == (int(row["tasks"]), int(row["regsts"]))
    assert theirs.summary.shared_bytes == int(row["oneflow_reused_block_bytes"])
    assert memplan.verify(theirs) == []
    plan = memplan.plan(theirs.graph)
    assert plan.summary.shared_bytes == int(row["lower_bound_bytes"])
    assert sum(spot.overwrites is not None for spot in plan.placements.values()) == int(row["inplace_regsts"])
    plan.save(tmp_path / f"out.{suffix}")
    written = memplan.load_plan(tmp_path / f"out.{suffix}")
    assert memplan.verify(written) == []
    assert written.summary.shared_bytes == plan.summary.shared_bytes


@pytest.mark.parametrize("name", ["tiny_mlp_infer", "resnet18_infer"])
def test_the_text_reader_agrees_with_protobuf_and_the_binary_twin(tmp_path, name):
    text = sample_text(name)
    ours = memplan.load(ONEFLOW / f"{name}.plan.txt.gz")
    assert ours == memplan.load(saved(tmp_path, parsed(text).SerializeToString()))
    assert ours == memplan.load(ONEFLOW / f"{name}.plan.pb.gz")


@pytest.mark.parametrize(
    "restyle",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff# a dump {\n" + text.replace(" {\n", ": { # opens }\n"),
        lambda text: re.sub(r"\s+", " ", text),
        lambda text: re.sub(r"( *)dim: (\d+)\n *dim: (\d+)\n", r"\1dim: [\2, \3]\n", text),
        lambda text: re.sub(r"\{$", "<", re.sub(r"\}$", ">;", text, flags=re.M), flags=re.M),
        lambda text: text.replace('"in_ctrl"', "'in_' \"\\143trl\""),
    ],
)
def test_other_spellings_of_the_text_format(tmp_path, restyle):
    graph = memplan.load(saved(tmp_path, restyle(sample_text("tiny_mlp_infer"))))
    assert graph == memplan.load(ONEFLOW / "tiny_mlp_infer.plan.txt.gz")
    memplan.plan(graph, mode="blocks").save(tmp_path / "out.txt")
    assert memplan.verify(tmp_path / "out.txt") == []


def test_a_plan_without_its_guard_is_unsafe_until_planned(cli, tmp_path):
    path = saved(tmp_path, without_guard(sample_text("resnet18_infer")))
    result = cli("verify", path)
    assert result.exit_code == 1
    assert "in the iteration before" in result.output
    assert cli("plan", path, "-o", tmp_path / "out.txt").exit_code == 0
    assert cli("verify", tmp_path / "out.txt").exit_code == 0


def test_micro_batches_need_a_guard_although_a_path_through_the_optimizer_exists(cli):
    path = ONEFLOW / "mlp_train_gradacc.plan.pb.gz"
    assert "several times" in cli("verify", path).output
    plan = memplan.plan(memplan.load(path))
    runs = {task.id: task.runs for task in plan.graph.tasks}
    assert all(runs[ctrl.source] == runs[ctrl.target] for ctrl in plan.ctrl_registers)
    slow = tuple(ctrl for ctrl in plan.ctrl_registers if runs[ctrl.target] == 1)
    assert memplan.verify(replace(plan, ctrl_registers=slow))


def test_cpu_plans_say_why_nothing_is_shared(cli):
    result = cli("plan", ONEFLOW / "tiny_mlp_infer_cpu.plan.pb.gz")
    assert result.exit_code == 0
    assert "No memory is reused, because on the CPU reuse would overwrite the header" in result.output


@pytest.mark.parametrize("options", [{}, {"mode": "blocks"}, {"inplace": False}, {"align": 1024}])
@pytest.mark.parametrize("name", ["lenet_train", "mlp_train_gradacc"])
def test_a_written_plan_keeps_oneflows_invariants(tmp_path, name, options):
    plan = memplan.plan(memplan.load(ONEFLOW / f"{name}.plan.pb.gz"), **options)
    plan.save(tmp_path / "out.pb")
    message = binary(tmp_path / "out.pb")
    regsts = regsts_of(message)
    blocks = {block.mem_block_id: block for block in message.block_chunk_list.mem_block}
    assert len(blocks) == len(message.block_chunk_list.mem_block)
    [chunk] = message.block_chunk_list.chunk
    in_chunk = [block for block in blocks.values() if block.HasField("chunk_id") and block.chunk_id >= 0]
    ends = [0, *accumulate(block.mem_size for block in in_chunk)]
    assert [*(block.chunk_offset for block in in_chunk), chunk.mem_size] == ends
    assert {block.mem_block_id for block in in_chunk} <= {regst.mem_block_id for _, regst in regsts.values()}
    consumed = {(t.task_id, i) for t in message.task for e in t.consumed_regst_desc_id for i in e.value.regst_desc_id}
    assert consumed == {(task, key) for key, (_, regst) in regsts.items() for task in regst.consumer_task_id}
    table = {row.key: row.value for row in message.ctrl_regst_desc_info.ctrl_regst_desc_id2producer_task_id}
    assert table == {
        k: r.producer_task_id for k, (_, r) in regsts.items() if r.regst_desc_type.HasField("ctrl_regst_desc")
    }
    guards = {
        (c, r.producer_task_id) for key, r in regsts.values() if key == schema.GUARD_KEY for c in r.consumer_task_id
    }
    assert guards == {(int(ctrl.source), int(ctrl.target)) for ctrl in plan.ctrl_registers}


def test_binary_write_back_keeps_the_fields_that_we_do_not_know(tmp_path):
    source = ONEFLOW / "lenet_train.plan.pb.gz"
    memplan.plan(memplan.load(source)).save(tmp_path / "out.pb")
    messages = binary(source), binary(tmp_path / "out.pb")
    for message in messages:
        for name in ("block_chunk_list", "ctrl_regst_desc_info"):
            message.ClearField(name)
        for task in message.task:
            for entry in list(task.produced_regst_desc):
                entry.value.ClearField("mem_block_offset")
                if entry.key.decode() == schema.GUARD_KEY:
                    task.produced_regst_desc.remove(entry)
            for entry in [entry for entry in task.consumed_regst_desc_id if entry.key == b"in_ctrl"]:
                task.consumed_regst_desc_id.remove(entry)
    assert messages[0].SerializeToString() == messages[1].SerializeToString()
    assert messages[1].ByteSize() > 0.9 * len(content(source))


def test_text_is_edited_where_it_stands(tmp_path):
    before = without_guard(sample_text("tiny_mlp_infer"))
    memplan.plan(memplan.load(saved(tmp_path, before))).save(tmp_path / "out.txt")
    after = (tmp_path / "out.txt").read_text()
    lost = [
        line for line in difflib.unified_diff(before.splitlines(), after.splitlines(), n=0) if line.startswith("- ")
    ]
    assert all("mem_block_offset" in line for line in lost)
    assert any(key == schema.GUARD_KEY for key, _ in regsts_of(parsed(after)).values())


def test_an_order_that_sharing_needs_becomes_a_ctrl_regst(tmp_path):
    message = binary(ONEFLOW / "lenet_train.plan.pb.gz")
    ordering = {number for number, (key, _) in regsts_of(message).items() if re.fullmatch(r"out_ctrl_\d+", key)}
    for task in message.task:
        for entry in [e for e in task.produced_regst_desc if e.value.regst_desc_id in ordering]:
            task.produced_regst_desc.remove(entry)
        for entry in task.consumed_regst_desc_id:
            entry.value.regst_desc_id[:] = [i for i in entry.value.regst_desc_id if i not in ordering]
    path = saved(tmp_path, message.SerializeToString(), "loose.pb")
    assert memplan.verify(path)
    plan = memplan.plan(memplan.load(path))
    assert any(ctrl.lag == 0 for ctrl in plan.ctrl_registers)
    plan.save(tmp_path / "out.pb")
    assert memplan.verify(tmp_path / "out.pb") == []


@pytest.mark.parametrize(
    ("source", "arguments", "reason"),
    [
        ("pb", ["-o", "out.txt"], "other encoding"),
        ("txt", ["-o", "out.pb"], "other encoding"),
        ("pb", ["-o", "out.pb", "--execution", "sequential"], "overlaps its iterations"),
        ("pb", ["-o", "out.pb", "--align", "64"], "multiple of 512"),
    ],
)
def test_what_a_plan_cannot_hold_is_refused(cli, tmp_path, monkeypatch, source, arguments, reason):
    monkeypatch.chdir(tmp_path)
    result = cli("plan", ONEFLOW / f"tiny_mlp_infer.plan.{source}.gz", *arguments)
    assert result.exit_code == 2
    assert reason in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_block_too_small_for_its_regsts_is_a_fault(tmp_path):
    text = sample_text("tiny_mlp_infer").replace("mem_size: 3072", "mem_size: 2048", 1)
    assert "of block 0, which has only 2048 B" in str(memplan.verify(saved(tmp_path, text))[0])


@pytest.mark.parametrize("suffix", ["txt", "pb"])
def test_a_cut_off_plan_is_refused(cli, tmp_path, suffix):
    data = content(ONEFLOW / f"tiny_mlp_infer.plan.{suffix}.gz")
    between_tasks = [data.index(b"\ntask {", 5000) + 1] if suffix == "txt" else []
    for length in [*range(200, len(data) - 10, len(data) // 40), *between_tasks]:
        result = cli("plan", saved(tmp_path, data[:length], "cut"))
        assert result.exit_code == 2, length
        assert "cut: " in result.stderr
        assert "cut off" in result.stderr, length


def test_the_layout_of_1_0(tmp_path):
    text = as_version_1(sample_text("resnet18_infer"))
    assert "order_in_graph" not in text
    for data, name in ((text, "out.txt"), (parsed(text).SerializeToString(), "out.pb")):
        path = saved(tmp_path, data)
        assert memplan.verify(path) == []
        plan = memplan.plan(memplan.load(path))
        assert plan.summary.shared_bytes == 6422528
        plan.save(tmp_path / name)


@pytest.mark.parametrize("suffix", ["txt", "pb"])
def test_the_layout_of_2018(cli, tmp_path, suffix):
    def encoded(text):
        return saved(tmp_path, text if suffix == "txt" else parsed(text, schema.LEGACY).SerializeToString())

    out = tmp_path / f"out.{suffix}"
    assert memplan.verify(encoded(legacy_text())) == []
    assert cli("verify", encoded(legacy_text((0, 1, 0, 1, 0)))).exit_code == 1  # it has no guard
    summary = json.loads(cli("plan", encoded(legacy_text()), "--json", "-o", out).stdout)
    assert (summary["shared_bytes"], summary["arena_bytes"]) == (440, 448)
    written = memplan.load_plan(out)
    assert memplan.verify(written) == []
    assert [written.placements[str(regst)].mem_shared_id for regst in range(1, 7)] == [0, 1, 0, 1, 0, -1]
    assert "cannot hold offsets" in cli("plan", encoded(legacy_text()), "--mode", "offsets", "-o", out).stderr
