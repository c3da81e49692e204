"""The target oneflow-cpu, on paper. tests/frameworks/test_oneflow_runs.py trains with its Plans."""

import json
from dataclasses import replace
from functools import cache

import pytest

import memplan
from oneflow_edits import (
    ONEFLOW,
    as_version_1,
    binary,
    block_bytes,
    legacy_text,
    regsts_of,
    sample_text,
    with_lifetimes_cut_short,
)
from places import CORPUS, needs_corpus

LENET, ACCUMULATED = (ONEFLOW / f"{name}_cpu.plan.pb.gz" for name in ("lenet_train", "mlp_train_gradacc"))
IN_PLACE = "inplace_consumed_regst_desc_id"
OPTIONS = [{}, {"mode": "blocks"}, {"reorder": True}, {"inplace": False}, {"align": 1024}, {"across_chains": True}]


def planned(path, **options):
    return memplan.plan(memplan.load(path), target="oneflow-cpu", **options)


@cache
def lenet():
    return planned(LENET)


def written(tmp_path, plan):
    plan.save(tmp_path / "out.pb")
    return binary(tmp_path / "out.pb")


def faults_of(tmp_path, message):
    (tmp_path / "edited.pb").write_bytes(message.SerializeToString())
    return {fault.kind for fault in memplan.verify(tmp_path / "edited.pb")}


def moved(message):
    return [regst for _, regst in regsts_of(message).values() if regst.variable_op_name == b"memplan"]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("path", [LENET, ACCUMULATED], ids=["lenet", "accumulated"])
def test_the_total_is_the_sum_of_the_blocks_that_are_written(tmp_path, path, options):
    plan = planned(path, **options)
    message = written(tmp_path, plan)
    assert plan.needed_bytes == {"cpu": plan.runtime.total_bytes}
    assert block_bytes(tmp_path / "out.pb") == plan.runtime.total_bytes < block_bytes(path)
    assert plan.runtime.original_total_bytes == block_bytes(path)
    assert memplan.verify(tmp_path / "out.pb") == []
    sizes = {block.mem_block_id: block.mem_size for block in message.block_chunk_list.mem_block}
    for regst in moved(message):
        is_scalar = not regst.regst_desc_type.data_regst_desc.lbi2blob_desc[0].blob_desc.shape.dim
        assert sizes.get(regst.separated_header_mem_block_id or -1) == (None if is_scalar else 64)


def test_variables_inputs_and_outputs_keep_their_blocks(tmp_path):
    before, after = regsts_of(binary(LENET)), regsts_of(written(tmp_path, lenet()))
    kept = [key for key, (_, regst) in before.items() if not regst.enable_reuse_mem]
    assert len(kept) > 50
    assert all(after[key][1].SerializeToString() == before[key][1].SerializeToString() for key in kept)


@pytest.mark.parametrize("inplace", [True, False])
def test_the_plan_names_just_the_results_that_lie_on_their_operand(tmp_path, inplace):
    plan = planned(LENET, inplace=inplace)
    regsts = {key: regst for key, (_, regst) in regsts_of(written(tmp_path, plan)).items()}
    named = {key: r.inplace_consumed_regst_desc_id for key, r in regsts.items() if r.HasField(IN_PLACE)}
    assert named == {int(key): int(spot.overwrites) for key, spot in plan.placements.items() if spot.overwrites}
    assert all(regsts[key].mem_block_offset == regsts[operand].mem_block_offset for key, operand in named.items())
    ops = {task.op for task in plan.graph.tasks if not named.keys().isdisjoint(map(int, task.writes))}
    assert ops >= {"relu", "relu_grad", "bias_add", "reshape"} if inplace else not ops


def test_a_chain_and_its_waits_keep_to_one_rate():
    plan = planned(ACCUMULATED)
    tasks = {task.id: task for task in plan.graph.tasks}
    assert {(tasks[ctrl.source].runs, tasks[ctrl.target].runs) for ctrl in plan.ctrl_registers} == {(1, 1), (4, 4)}
    assert {ctrl.lag for ctrl in plan.ctrl_registers} == {0, 1}


def test_new_ids_cannot_meet_those_of_another_graph(tmp_path):
    """The two samples were compiled in one process, which numbers regsts and blocks through."""
    messages = [written(tmp_path, planned(path)) for path in (LENET, ACCUMULATED)]
    for ids_of in (regsts_of, lambda message: [block.mem_block_id for block in message.block_chunk_list.mem_block]):
        new, others = set(ids_of(messages[0])) - set(ids_of(binary(LENET))), set(ids_of(messages[1]))
        assert min(new) > 2**32
        assert new.isdisjoint(others)


def test_a_shared_regst_whose_header_is_left_beside_it_is_a_fault(tmp_path):
    message = written(tmp_path, lenet())
    regst = next(regst for regst in moved(message) if regst.mem_block_offset == 0)
    regst.ClearField("variable_op_name")
    regst.ClearField("separated_header_mem_block_id")
    assert faults_of(tmp_path, message)


@pytest.mark.parametrize("field", ["mem_block_id", "separated_header_mem_block_id"])
def test_a_header_shares_its_block_with_nothing(tmp_path, field):
    message = written(tmp_path, lenet())
    one, other, *_ = (regst for regst in moved(message) if regst.HasField("separated_header_mem_block_id"))
    one.separated_header_mem_block_id = getattr(other, field)
    assert faults_of(tmp_path, message) == {"clobber"}


def test_a_header_must_fit_its_block(tmp_path):
    message = written(tmp_path, lenet())
    header = max(regst.separated_header_mem_block_id for regst in moved(message))
    next(block for block in message.block_chunk_list.mem_block if block.mem_block_id == header).mem_size = 4
    assert faults_of(tmp_path, message) == {"bounds"}


@pytest.mark.parametrize("lag", [0, 1])
def test_the_plan_needs_both_kinds_of_ctrl_regst(lag):
    kept = tuple(ctrl for ctrl in lenet().ctrl_registers if ctrl.lag != lag)
    assert {fault.kind for fault in memplan.verify(replace(lenet(), ctrl_registers=kept))} == {"clobber"}


def test_lifetimes_that_are_cut_short_are_not_written(tmp_path):
    with pytest.raises(memplan.OutputError, match="unsafe"):
        with_lifetimes_cut_short(lenet()).save(tmp_path / "out.pb")


@pytest.mark.parametrize("target", ["oneflow-cpu", None])
def test_a_written_plan_can_be_planned_again(tmp_path, target):
    lenet().save(tmp_path / "once.pb")
    memplan.plan(memplan.load(tmp_path / "once.pb"), target=target).save(tmp_path / "twice.pb")
    assert block_bytes(tmp_path / "twice.pb") == block_bytes(tmp_path / "once.pb")


def test_a_capacity_bounds_what_oneflow_allocates(cli, tmp_path):
    total = lenet().runtime.total_bytes
    for capacity, status in ((total, 0), (total - 1, 1)):
        result = cli("plan", LENET, "--target", "oneflow-cpu", "--capacity", capacity, "-o", tmp_path / "plan.json")
        assert result.exit_code == status
    assert memplan.load_plan(tmp_path / "plan.json").needed_bytes == planned(LENET, capacity=total - 1).needed_bytes
    lenet().save(tmp_path / "out.pb")
    for path, size in ((LENET, block_bytes(LENET)), (tmp_path / "out.pb", total)):
        judged = json.loads(cli("verify", path, "--target", "oneflow-cpu", "--capacity", total, "--json").stdout)
        assert (judged["runtime"]["total_bytes"], judged["fits"]) == (size, size == total)


def test_what_a_plan_cannot_hold_saves_nothing():
    assert planned(LENET, fuse=True).runtime.total_bytes == lenet().runtime.total_bytes


def test_other_plans_and_changed_graphs_are_refused(tmp_path):
    text = sample_text("tiny_mlp_infer")
    for content, message in (
        (text, "runs on a device"),
        (as_version_1(text), "from another version"),
        (legacy_text(), "from another version"),
    ):
        (tmp_path / "job.txt").write_text(content)
        with pytest.raises(memplan.InputError, match=message):
            planned(tmp_path / "job.txt")
    with pytest.raises(memplan.InputError, match="pipelined"):
        planned(LENET, execution="sequential")
    graph = memplan.load(LENET)
    changed = replace(graph, tasks=tuple(replace(task, effects=True) for task in graph.tasks))
    with pytest.raises(memplan.InputError, match="has been changed"):
        memplan.plan(changed, target="oneflow-cpu")


@needs_corpus
@pytest.mark.parametrize("name", ["lenet_train_cpu", "mlp_train_pipe2_cpu"])
def test_text_and_binary_get_the_same_plan(tmp_path, name):
    for suffix in ("txt", "pb"):
        plan = planned(CORPUS / f"oneflow/{name}.plan.{suffix}.gz", reorder=True)
        plan.save(tmp_path / f"out.{suffix}")
    assert memplan.load_plan(tmp_path / "out.txt") == memplan.load_plan(tmp_path / "out.pb")
    assert sum(plan.needed_bytes.values()) == block_bytes(tmp_path / "out.pb")
