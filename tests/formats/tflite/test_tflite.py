import csv
import json
import random
from dataclasses import replace

import pytest

import memplan
import tflite_models as models
from memplan.formats.registry import parse_source
from memplan.formats.tflite.model import Root, parse_model, plan_entry, stored_offsets
from memplan.formats.tflite.writing import with_offsets, write_back
from memplan.model.graph import Origin
from memplan.model.source import Bindings
from memplan.passes.driver import planning
from memplan.runtimes.tflite_micro import measuring
from memplan.verifier import check_source
from mutations import mutated_bytes, mutated_words
from places import CORPUS, needs_corpus
from tflite_models import ROW, Net, serialised

MODELS = CORPUS / "tflite"


@pytest.fixture
def saved(tmp_path):
    def save(*nets, offsets=None):
        (path := tmp_path / "model.tflite").write_bytes(serialised(*nets, offsets=offsets))
        return path

    return save


@pytest.fixture
def replan(cli, tmp_path):
    """The summary, and the model that was written."""

    def run(path, *options):
        result = cli("plan", path, "-o", out := tmp_path / "out.tflite", "--json", *options)
        assert result.exit_code == 0, result.output
        assert memplan.verify(out) == []
        return json.loads(result.stdout)["tflite"], parse_model(out.read_bytes())

    return run


def registers(path, **keys):
    return {register.id: register for register in memplan.load(path, **keys).registers}


def faults_with(path, lost, over):
    """With every tensor apart but these two."""
    model = parse_model(path.read_bytes())
    apart = {key.id: 1024 * position for position, key in enumerate(model.tensors)}
    apart[over] = apart[lost]
    path.write_bytes(with_offsets(model, {key: apart[key.id] for key in model.tensors}))
    return [(fault.kind, *fault.registers) for fault in memplan.verify(path)]


def apart(plan, one, other):
    size = {register.id: register.bytes for register in plan.graph.registers}
    low, high = sorted((one, other), key=lambda name: plan.placements[name].offset)
    return plan.placements[low].offset + size[low] <= plan.placements[high].offset


def placed(plan, prefixes):
    return [name for name in plan.placements if name.startswith(prefixes)]


@pytest.mark.parametrize(("shared", "branches"), [(False, ("s3.", "s4.")), (True, ("s1.", "s2."))])
def test_a_second_if_spares_the_first_ones_result(saved, shared, branches):
    path = saved(*models.two_ifs(share_branches=shared))
    plan = memplan.plan(memplan.load(path))
    assert {apart(plan, "t3", name) for name in ("t4", "t5", *placed(plan, branches))} == {True}
    assert ("clobber", "t3", "t5") in faults_with(path, "t3", "t5")


def test_a_loop_spares_what_its_next_iteration_reads(saved):
    main, cond, body = models.loop()
    plan = memplan.plan(memplan.load(path := saved(main, cond, body)))
    (carried,) = (results for op, _, results, _ in main.operators if op == "WHILE")
    pairs = [(f"t{index}", name) for index in (2, *carried) for name in placed(plan, ("s1.", "s2."))]
    assert {apart(plan, *pair) for pair in pairs} == {True}
    # Nothing after the loop reads the limit: only the next test does.
    assert ("clobber", f"t{carried[1]}", "s2.t4") in faults_with(path, f"t{carried[1]}", "s2.t4")


def test_the_branches_of_an_if_share_bytes(saved):
    assert faults_with(saved(*models.two_ifs()), "s1.t2", "s2.t2") == []


def test_the_sample_is_what_its_script_makes_and_plans_below_the_runtime(cli, saved):
    assert memplan.load(models.SAMPLE) == memplan.load(saved(*models.branch_and_loop()))
    text = cli("plan", models.SAMPLE).stdout
    assert "needs 576 B for its tensors" in text and "the 880 B that it needs with TFLite Micro's own planner" in text
    assert "To count those, name your chip" in text


def test_offsets_are_written_where_they_beat_the_runtime(saved, replan):
    summary, model = replan(saved(models.awkward()))
    assert (summary["runtime_head_bytes"], summary["head_bytes"], summary["writes_offsets"]) == (448, 384, True)
    assert {key.id for key in stored_offsets(model)} == {"t0", "t2", "t4", "t6"}


def test_no_entry_is_written_where_the_runtime_does_as_well(saved, replan):
    summary, model = replan(path := saved(models.chain(8, 8)))
    assert model.root.file.data == path.read_bytes() and plan_entry(model) is None
    assert not summary["writes_offsets"]


@pytest.mark.parametrize("offsets", [[-1, -1, -1], [0, -1, 64], [0]])
def test_an_earlier_entry_is_removed_where_the_runtime_does_as_well(saved, replan, cli, offsets):
    path = saved(models.chain(8, 8), offsets=offsets)
    assert "loses the OfflineMemoryAllocation entry" in cli("plan", path).stdout
    model = replan(path)[1]
    assert model.metadata == {} and b"OfflineMemoryAllocation" not in model.root.file.data


def test_removing_the_entry_keeps_other_metadata():
    data = serialised(models.chain(8, 8), offsets=[0, -1, 64], metadata=("before", "after"))
    assert list(parse_model(data).metadata) == ["before", "OfflineMemoryAllocation", "after"]
    assert parse_model(with_offsets(parse_model(data), {})).metadata == {"before": 0, "after": 0}


def test_kept_inputs_get_offsets_even_at_a_loss(saved, replan):
    summary, model = replan(saved(models.chain(64, 8, 64)), "--keep-inputs")
    assert summary["head_bytes"] > summary["runtime_head_bytes"]
    assert len(stored_offsets(model)) == 3


def test_room_is_left_for_unknown_scratch(saved, replan):
    net = models.chain(64, 32, 32, 48, 16, dtype="int8")
    summary, model = replan(saved(models.with_mean(net)))
    offsets = {key.tensor: offset for key, offset in stored_offsets(model).items()}
    assert summary["scratch_operators"] == ["MEAN"]
    assert summary["head_bytes"] == 96 < summary["runtime_head_bytes"]
    assert sorted(offsets[tensor] for tensor in (8, *net.outputs)) == [0, 16]


def spoilt():
    """The smallest plan has a hole at the custom operator, between a tensor at each end of the head."""
    net = Net()
    low = net.op("one", net.input([96], "int8"), shape=[16])
    high = net.op("mine", low)
    return net.returning(net.op("two", high, shape=[96]))


def test_planning_again_for_scratch_does_not_take_an_effort_meant_for_a_time_limit(saved, monkeypatch):
    efforts, run_passes = [], planning.run_passes
    monkeypatch.setattr(planning, "run_passes", lambda *given: efforts.append(given[2].effort) or run_passes(*given))
    memplan.plan(memplan.load(saved(spoilt())), effort=1e9, time_limit=60)
    assert efforts == [1e9, 1]


def test_no_entry_is_written_where_scratch_could_spoil_the_plan(saved, replan, cli):
    summary, model = replan(path := saved(spoilt()))
    assert plan_entry(model) is None
    assert summary["head_bytes"] == summary["runtime_head_bytes"] == 128
    assert "no offsets, because the scratch of 'mine#1'" in cli("plan", path, "--show", "details").stdout


def test_a_model_does_not_fit_when_only_the_plan_fits(saved, cli, tmp_path):
    result = cli("plan", saved(spoilt()), "--capacity", 112, "-o", out := tmp_path / "out.tflite")
    assert result.exit_code == 1 and "Does not fit in" in result.output and out.exists()
    plan = memplan.plan(memplan.load(saved(spoilt())), capacity=112)
    assert (plan.status, plan.summary.arena_bytes) == ("unknown", 128)


def test_packed_weights_count_as_scratch(saved, replan):
    net = Net()
    weights = net.tensor((4, 16), "int4", data=bytes(32))
    path = saved(net.returning(net.op("FULLY_CONNECTED", net.input(ROW, "int8"), weights, shape=(1, 4))))
    assert replan(path)[0]["scratch_operators"] == ["FULLY_CONNECTED"]
    assert registers(path)["t0"].bytes == 32


def test_weights_keep_their_bytes_and_alignment_and_replanning_changes_nothing(saved, replan, tmp_path):
    before = parse_model((path := saved(models.awkward())).read_bytes())
    after = replan(path)[1]
    for old, new in zip(before.root.children(Root.BUFFERS)[1:], after.root.children(Root.BUFFERS)[1:-1], strict=True):
        old, new = old.vector(0), new.vector(0)
        assert old.start % 64 == new.start % 64
        assert before.root.file.data[old.start : old.stop] == after.root.file.data[new.start : new.stop]
    path.write_bytes(after.root.file.data)
    assert replan(path)[1].root.file.data == after.root.file.data


def test_weights_that_follow_the_flatbuffer_are_still_found(tmp_path, replan):
    (path := tmp_path / "model.tflite").write_bytes(serialised(models.awkward(), trailing=b"weights"))
    model = replan(path)[1]
    buffer = model.root.children(Root.BUFFERS)[-2]
    assert model.root.file.data[buffer.number(1, "Q") :] == b"weights"


def test_aliases_follow_the_table(saved):
    net = Net()
    flat = net.op("RESHAPE", net.input((4, 4)), shape=ROW)
    total = net.op("ADD", net.input([1]), flat, shape=ROW)
    copied = net.op("RESHAPE", net.constant([1.0] * 16), shape=ROW)
    found = registers(saved(net.returning(net.op("QUANTIZE", total, dtype="int8"), copied)))
    assert found[f"t{flat}"].view_of == "t0"
    assert found[f"t{total}"].may_overwrite == (f"t{flat}",)
    assert found[f"t{copied}"].view_of is None
    assert found[f"t{net.outputs[0]}"].may_overwrite == ()


def test_variables_stay_out_of_the_head_and_may_not_be_given_shared_bytes(saved, replan):
    net = Net()
    x, state = net.input(ROW), net.tensor(ROW, variable=True)
    net.returning(net.op("TANH", net.op("SVDF", x, state)))
    assert {key.id for key in stored_offsets(replan(saved(net), "--keep-inputs")[1])} == {"t0", "t2", "t3"}
    assert memplan.verify(saved(net, offsets=[0, 64, 128, 0])) == []
    assert "'state of SVDF#0' must keep its value" in str(memplan.verify(saved(net, offsets=[0, 64, 128, 64]))[0])


def test_call_once_and_resource_variables(saved, replan):
    summary, model = replan(saved(*models.accumulator()))
    assert summary["head_bytes"] == 128
    assert not [key for key in stored_offsets(model) if model.tensors[key].type == "resource"]


def npu_model():
    net = Net()
    x, commands, scratch = net.input([64], "int8"), net.constant([1], "uint8"), net.tensor([256], "uint8")
    y = net.op("ethos-u", commands, commands, scratch, scratch, x, shape=[32], dtype="int8")
    return net.returning(net.op("SOFTMAX", y))


def test_velas_overlaps_are_deliberate_and_are_kept(saved, replan, cli):
    result = cli("verify", path := saved(npu_model(), offsets=[0, -1, 0, 0, 32]))
    assert (
        result.exit_code == 0
        and "Arm Vela overlaps 'input 0', 'input 1', 'output of ethos-u#0' on purpose" in result.stdout
    )
    assert replan(path)[1].root.file.data == path.read_bytes()
    assert [fault.registers for fault in memplan.verify(saved(npu_model(), offsets=[0, -1, 0, 0, 16]))] == [
        ("t3", "t4")
    ]


def test_an_unsized_tensor_needs_its_size(saved, cli, tmp_path):
    net = Net()
    path = saved(net.returning(net.op("mine", net.input([1], "string", name="words"), dtype="int32")))
    assert "'words' cannot be sized (its type is string, so only --size helps)" in cli("plan", path).output
    assert registers(path, sizes={"words": 100})["t0"].bytes == 100
    assert cli("plan", path, "--size", "words=100").exit_code == 0
    assert cli("plan", path, "--size", "words=100", "-o", tmp_path / "out.tflite").exit_code == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shape", "features=2x16"], "only at the shapes in its file"),
        (["--shape", "feature=1x16"], "did you mean 'features'"),
        (["--dim", "batch=2"], "no dimension 'batch'"),
        (["--size", "features=16"], "changes the model's operators or sizes"),
        (["--align", "4"], "--align must be a multiple"),
    ],
)
def test_what_the_runtime_cannot_follow_is_refused(cli, tmp_path, options, message):
    result = cli("plan", models.SAMPLE, *options, "-o", out := tmp_path / "out.tflite")
    assert result.exit_code == 2 and message in result.output and not out.exists()


def test_an_unsafe_plan_is_not_written(saved):
    plan = memplan.plan(memplan.load(saved(models.awkward())))
    piled = {name: placement._replace(offset=0) for name, placement in plan.placements.items()}
    with pytest.raises(memplan.OutputError, match="unsafe"):
        write_back(replace(plan, placements=piled), None)


def test_endless_and_impossible_programs_are_refused(saved):
    def calling(*indices):
        net = Net()
        net.operators = [("CALL_ONCE", [], [], (index,)) for index in indices]
        return net

    backwards = models.chain(4, 4, 4)
    backwards.operators.reverse()
    for nets, message in [
        ([calling(1), calling(0)], "calls itself"),
        ([calling(5)], "refers to subgraph 5"),
        ([*(calling(n + 1, n + 1) for n in range(40)), calling()], "with its subgraphs inlined"),
        ([*(calling(n + 1) for n in range(80)), calling()], "nested more than"),
        ([backwards], "read before it is written"),
    ]:
        with pytest.raises(memplan.InputError, match=message):
            memplan.load(saved(*nets))


def test_a_plan_of_the_wrong_length_fails_verify_but_can_be_replaced(saved, replan, cli):
    result = cli("verify", path := saved(models.awkward(), offsets=[0, 0]))
    assert result.exit_code == 2 and "one offset for each of the 7 tensors" in result.output
    assert replan(path)[0]["head_bytes"] == 384


def test_damaged_files_give_only_our_errors():
    data, numbers, outcomes = serialised(*models.accumulator(), offsets=[-1] * 8), random.Random(0), set()
    for mutate in [mutated_bytes, mutated_words, mutated_words] * 200:
        try:
            source = parse_source(Origin("model", None, mutate(numbers, data)), Bindings())
            check_source(source)
            write_back(memplan.plan(source.graph(), effort=0), None)
            outcomes.add("written")
        except (memplan.InputError, memplan.OutputError):
            outcomes.add("refused")
    assert outcomes == {"written", "refused"}


def test_against_names_the_extra_and_takes_only_tflite(cli, monkeypatch):
    monkeypatch.setattr(measuring, "find_spec", lambda _: None)
    result = cli("verify", models.SAMPLE, "--against", models.SAMPLE)
    assert result.exit_code == 2 and 'pip install ".[tflite-micro]"' in result.output
    result = cli("verify", models.SAMPLE, "--against", __file__)
    assert result.exit_code == 2 and "compares two TFLite models" in result.output


@needs_corpus
def test_the_corpus(replan, cli):
    for row in csv.DictReader((MODELS / "index.csv").read_text().splitlines()):
        summary = replan(path := MODELS / f"{row['name']}.tflite")[0]
        assert memplan.plan(memplan.load(path), target="custom").summary.arena_bytes <= int(row["peak_live_bytes"])
        if not summary["scratch_operators"]:
            assert summary["runtime_head_bytes"] == int(row["tflm_head_bytes"])
            assert summary["head_bytes"] <= int(row["peak_live_bytes"])
    result = cli("verify", MODELS / "person_detect_vela.tflite")
    assert result.exit_code == 0 and "on purpose" in result.stdout
