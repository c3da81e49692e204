"""What TFLite Micro does that a file does not show. tests/frameworks/ holds the same against the real interpreter."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import pytest

import memplan
import tflite_models as models
from memplan.formats.tflite import support
from memplan.formats.tflite.kernels import builtin_names
from memplan.formats.tflite.model import call_of, parse_model
from memplan.formats.tflite.shapes import has_rule, result_shape
from places import CORPUS, FAULTS, needs_corpus
from random_orders import shuffled
from tflite_kernels import IMAGE, OPS, RESIZING_OPS, alone, lone_kernel, resized_between
from tflite_models import ROW, Net, serialised


@pytest.fixture
def saved(tmp_path):
    def save(*nets):
        (path := tmp_path / "model.tflite").write_bytes(serialised(*nets))
        return path

    return save


@pytest.mark.parametrize(
    ("name", "runtime_head", "head"),
    [
        ("gather_open", 1024, 768),
        ("gather_control", 1024, 768),
        ("open_depth_to_space", 1024, 768),
        ("reshape_minus_one", 512, 256),
    ],
)
def test_a_result_is_planned_at_the_size_that_its_kernel_gives_it(cli, name, runtime_head, head):
    summary = json.loads(cli("plan", FAULTS / f"{name}.tflite", "--json").stdout)
    assert (summary["tflite"]["runtime_head_bytes"], summary["tflite"]["head_bytes"]) == (runtime_head, head)
    assert any("TFLite Micro resizes" in note for note in summary["notes"]) == (name != "gather_control")


@pytest.mark.parametrize("op", RESIZING_OPS)
def test_every_resizing_kernel_is_followed(op):
    resized = 0
    for seed in range(40):
        net, shape = resized_between(op, random.Random(seed))
        model = parse_model(serialised(net))
        if not support.defects(model):
            result = model.tensors[model.operations[1].results[0]]
            assert result.shape == shape, seed
            resized += result.stored_shape != shape
    assert resized > 3


def test_verify_finds_offsets_that_were_made_for_the_stored_shape(tmp_path):
    net = Net()
    x = net.input((4, 16))
    gathered = net.op("GATHER", x, net.constant([0, 1], "int32"), shape=ROW)
    net.returning(gathered, net.op("NEG", x))
    (path := tmp_path / "model.tflite").write_bytes(serialised(net, offsets=[512, -1, 0, 64]))
    assert [fault.registers for fault in memplan.verify(path)] == [("t2", "t3")]


def rules_agree(data):
    """How many stored shapes there are that a rule must give too."""
    model = parse_model(data)
    calls = [call_of(model.tensors, operation) for operation in model.operations if operation.results]
    calls = [call for call in calls if has_rule(call)]
    assert [(call.op, result_shape(call)) for call in calls] == [(call.op, call.stored) for call in calls]
    return len(calls)


def test_the_shape_rules_give_the_shapes_of_models_that_run():
    nets = [lone_kernel(op, "int8", random.Random(seed))[0] for op in OPS for seed in range(20)]
    unbuilt = ("BROADCAST_TO", "MIRROR_PAD", "REDUCE_PROD", "REDUCE_ANY")
    nets += [
        alone(op, "float32") for op in builtin_names().values() if op not in (*unbuilt, "IF", "WHILE", "CALL_ONCE")
    ]
    assert sum(rules_agree(serialised(net)) for net in nets) > 200


@needs_corpus
def test_public_models_agree_with_the_shape_rules_and_only_two_cannot_run():
    paths = sorted(CORPUS.glob("*/*.tflite"))
    assert sum(rules_agree(path.read_bytes()) for path in paths) > 400
    refused = [path.stem for path in paths if any(support.CANNOT_RUN in note for note in memplan.load(path).notes)]
    assert refused == ["kws_hybrid_float32", "mobilenet_v1_025_128_uint8"]


def stale_reader(op="TANH"):
    net = Net()
    return net.returning(net.op(op, net.op("GATHER", net.input((4, 16)), net.constant([0, 1], "int32"), shape=ROW)))


def single(op, dtype="float32", *, result=None, shape=None):
    net = Net()
    return net.returning(net.op(op, net.input(ROW, dtype), dtype=result, shape=shape))


def wrong_branch():
    main = Net()
    chosen = main.op("IF", main.input([1], "bool"), main.input((2, 16)), shape=ROW, dtype="float32", options=(1, 1))
    return serialised(main.returning(chosen), models.branch())


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ((FAULTS / "reshape_stale.tflite").read_bytes(), "the 64 elements of its operand do not have the shape [1, 4]"),
        ((FAULTS / "weights_by_offset.tflite").read_bytes(), "'n1_1', 'n1_3' are stored by offset"),
        (serialised(stale_reader()), "TANH#1 makes a result of shape [2, 16], but the file gives it [1, 16]"),
        (serialised(single("TANH", shape=(-1, 16))), "no full shape for 't1'"),
        (serialised(single("RESHAPE", result="int8")), "cannot make a result of type int8 from float32"),
        (serialised(single("TFLite_Detection_PostProcess", shape=())), "has results with no shape"),
        (serialised(single("NEG"), stale_reader()), "s1.TANH#1 makes a result"),
        (wrong_branch(), "IF#0 copies the tensor number 1, of 128 B, into the tensor number 0 of subgraph 1, of 64 B"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_defective_model_is_said_not_to_run_and_is_not_written(cli, tmp_path, data, reason):
    (path := tmp_path / "model.tflite").write_bytes(data)
    planned, written = cli("plan", path), cli("plan", path, "-o", out := tmp_path / "out.tflite")
    assert "Verified safe" not in planned.output and written.exit_code == 2 and not out.exists()
    for result in (planned, written):
        assert "TFLite Micro cannot run this model" in result.output and reason in result.output
    assert cli("verify", path).exit_code != 0


def test_weights_by_offset_take_room_in_the_runtimes_head():
    assert memplan.load_plan(FAULTS / "weights_by_offset.tflite").summary.arena_bytes == 1024


def lacking_kernels():
    hybrid, wide, moving = Net(), Net(), Net()
    weights = hybrid.constant([[1] * 16] * 4, "int8")
    hybrid.op("FULLY_CONNECTED", hybrid.input(ROW), weights, shape=(1, 4))
    wide.op("CONCATENATION", *[wide.input(ROW)] * 11, shape=(11, 16))
    moving.op("TRANSPOSE", moving.input(ROW), moving.input([2], "int32"))
    return [
        ([alone("CONV_2D", "uint8")], "CONV_2D on uint8"),
        ([hybrid], "a hybrid FULLY_CONNECTED, with int8 weights on float32"),
        ([single("NEG"), single("GELU")], "GELU ('s1.GELU#0')"),
        ([wide], "CONCATENATION of more than 10 operands"),
        ([moving], "TRANSPOSE with parameters that are not constant"),
    ]


@pytest.mark.parametrize(("nets", "reason"), lacking_kernels())
def test_a_missing_kernel_is_named_and_a_firmware_may_bring_its_own(cli, saved, tmp_path, nets, reason):
    out = tmp_path / "out.tflite"
    for result in (cli("plan", saved(*nets), "-o", out), cli("verify", out)):
        assert result.exit_code == 0 and "Verified safe" not in result.output
        assert f"TFLite Micro cannot run this model: it has no kernel for {reason}" in result.output


def test_a_reader_of_a_resized_tensor_that_no_rule_checks_is_named(saved):
    assert "shapes that the file gives for 'mine#1'" in " ".join(memplan.load(saved(stale_reader("mine"))).notes)


def decodes_are_next_to_their_readers(graph):
    return all(task.writes[0] in after.reads for task, after in pairwise(graph.tasks) if task.op == "TFLM_DECODE")


def test_a_decode_stays_just_before_its_reader_in_a_new_order(saved, tmp_path):
    out, moved = tmp_path / "out.tflite", 0
    graphs = [memplan.load(saved(models.compressed_tree(random.Random(seed)))) for seed in range(20)]
    for graph in [*graphs, memplan.load(FAULTS / "compressed_branches.tflite")]:
        (plan := memplan.plan(graph, reorder=True, effort=0.02)).save(out)
        assert decodes_are_next_to_their_readers(plan.graph) and decodes_are_next_to_their_readers(memplan.load(out))
        moved += memplan.load(out).tasks != graph.tasks
    assert moved > 5 and memplan.load_plan(out).summary.arena_bytes == 9728


def test_an_order_in_which_one_decode_overwrites_another_is_not_written(tmp_path):
    graph = memplan.load(FAULTS / "compressed_branches.tflite")
    tasks = tuple(replace(graph.tasks[at], order_in_graph=rank) for rank, at in enumerate([0, 2, 1, 3, 4, 5]))
    with pytest.raises(
        memplan.OutputError,
        match="with alternate decompression memory, TFLM_DECODE#1 overwrites the tensor 'w0_decoded'",
    ):
        memplan.plan(replace(graph, tasks=tasks), keep_inputs=True).save(tmp_path / "out.tflite")


def test_no_decode_moves_between_another_and_its_second_reader(saved, tmp_path):
    net, rng = Net(), random.Random(0)
    x = net.input((16, 8), "int8")
    for _ in range(2):
        weights = models.decoded(net, (8, 8), rng)
        net.outputs += [net.op("FULLY_CONNECTED", x, weights, -1) for _ in range(2)]
    graph = memplan.load(saved(net))
    assert {tuple(task.id for task in shuffled(graph, seed).tasks) for seed in range(10)} == {
        tuple(task.id for task in graph.tasks)
    }
    net.operators.insert(1, net.operators.pop(3))  # as it stands, this works only without alternate memory
    path = saved(net)
    assert {fault.kind for fault in memplan.verify(path)} == {"clobber"}
    memplan.plan(memplan.load(path), keep_inputs=True).save(out := tmp_path / "out.tflite")
    assert memplan.load(out).tasks == memplan.load(path).tasks


def open_shapes():
    net = Net()
    x = net.op("TANH", net.input((-1, *IMAGE[1:]), name="image"), name="follows")
    boxes = net.op("mine", x, shape=(-1, 4), name="boxes")
    pooled = net.op("MAX_POOL_2D", x, shape=(-1, 2, 2, 8), options=(1, 2, 2, 2, 2), name="pooled")
    flat = net.op("RESHAPE", pooled, shape=(-1, 4), name="flat")
    return net.returning(net.op("CONCATENATION", boxes, flat, name="all"))


def test_one_message_names_the_tensors_that_need_a_shape_and_later_shapes_follow(saved):
    with pytest.raises(memplan.InputError, match=r"2 tensors cannot be sized.*\n  'image' .*\n  'boxes' .*4\]\)$"):
        memplan.load(path := saved(open_shapes()))
    graph = memplan.load(path, shapes={"image": (3, 4, 4, 8), "t2": (5, 4)})
    assert {register.name: register.shape for register in graph.registers}["all"] == (29, 4)
    assert "no full shape" in graph.notes[0]
    with pytest.raises(memplan.InputError, match="tensor 'all' cannot be sized"):
        memplan.load(path, shapes={"image": (3, 4, 4, 8)}, sizes={"boxes": 80})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"box": (5, 4)}, "there is no tensor 'box'; did you mean 'boxes'"),
        ({"boxes": (5, 3)}, "only its negative dimensions can be set"),
        ({"boxes": (5,)}, "only its negative dimensions can be set"),
        ({"boxes": (5, 4), "pooled": (2, 2, 2, 8)}, r"MAX_POOL_2D#2 gives 'pooled' the shape \[3, 2, 2, 8\]"),
    ],
)
def test_a_shape_that_contradicts_the_model_is_refused(saved, shapes, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.load(saved(open_shapes()), shapes={"image": (3, 4, 4, 8)} | shapes)
