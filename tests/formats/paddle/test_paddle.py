import gzip
import json
import random

import pytest

import memplan
from memplan.formats.inlining import InliningBuilder
from memplan.formats.registry import detect
from mutations import mutated_bytes
from paddle_programs import Pir, legacy_op, save_legacy, tensor, vector
from places import SAMPLES
from region_walks import assert_every_path_is_safe

FOLDER = SAMPLES / "paddle"
OPEN_BATCH = FOLDER / "transformer_dynbatch_infer.json.gz"
ROW, FLAG = tensor(64), tensor(1, dtype="bool")


def content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def registers(graph):
    return {register.id: register for register in graph.registers}


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("options", [[], ["--mode", "blocks"], ["--execution", "dataflow"]], ids=str)
def test_each_sample_plans_and_its_plan_verifies(cli, tmp_path, path, options):
    dims = ["--dim", "batch=2"] if path == OPEN_BATCH else []
    assert cli("plan", path, *dims, *options, "--effort", "0", "-o", tmp_path / "plan.json").exit_code == 0
    assert cli("verify", tmp_path / "plan.json").exit_code == 0


@pytest.mark.parametrize("name", ["lenet_train.json.gz", "lenet_train_legacy.pdmodel.gz"])
def test_an_optimizer_updates_weights_and_state_where_they_lie(name):
    graph = memplan.load(FOLDER / name)
    assert {"forward", "backward", "optimizer"} <= {task.role for task in graph.tasks}
    steps = [task for task in graph.tasks if task.role == "optimizer" and task.op.startswith("momentum")]
    assert len(steps) == 10
    for weight, velocity in ((registers(graph)[name] for name in task.updates) for task in steps):
        assert weight.external and velocity.persistable and not velocity.external


def test_layers_and_the_roles_of_feeds_and_fetches():
    tasks = memplan.load(FOLDER / "tiny_mlp_infer.json").tasks
    assert [task.layer for task in tasks] == [None, "Linear", "Linear", "ReLU", "Linear_1", "Linear_1", None]
    assert (tasks[0].role, tasks[-1].role) == ("feed", "fetch")


def test_an_open_batch_is_refused_until_it_is_bound(cli):
    result = cli("plan", OPEN_BATCH)
    assert result.exit_code == 2
    assert "'x'" in result.output and "--dim batch=N" in result.output and "--shape x=Nx64" in result.output
    ways = ({"dims": {"batch": 8}}, {"dims": {"x.0": 8}}, {"shapes": {"x": (8, 64)}})
    first, *others = (memplan.load(OPEN_BATCH, **way).registers for way in ways)
    assert others == [first, first]
    assert first[-1].shape[0] == 8


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({"dims": {"bach": 1}}, "no dimension 'bach'"),
        ({"shapes": {"y": (1, 64)}}, "no input 'y'"),
        ({"shapes": {"x": (1, 65)}}, "cannot be"),
        ({"shapes": {"x": (1, 64)}, "dims": {"batch": 2}}, "cannot be"),
        ({"dims": {"batch": 1}, "sizes": {"nothing": 1}}, "no tensor 'nothing'"),
    ],
)
def test_a_binding_that_fits_nothing_is_refused(bindings, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.load(OPEN_BATCH, **bindings)


def test_two_unnamed_dimensions_are_not_taken_as_equal(tmp_path):
    p = Pir()
    x, y = p.data("x", tensor(-1, 4)), p.data("y", tensor(-1, 4))
    total = p.op("add", [x, y], tensor(-1, 4))
    path = p.save(tmp_path, total)
    for dims, message in (({"batch": 8}, "does not say"), ({"x.0": 8}, "'y.0'"), ({"x.0": 8, "y.0": 3}, "broadcast")):
        with pytest.raises(memplan.InputError, match=message):
            memplan.load(path, dims=dims)
    result = registers(memplan.load(path, dims={"x.0": 1, "y.0": 8}))[f"v{total}"]
    assert (result.shape, result.may_overwrite) == ((8, 4), ())


def test_an_open_dimension_that_is_no_batch_is_worked_out_or_refused(tmp_path):
    p = Pir()
    x = p.data("x", tensor(-1, 6))
    shape = p.op("full_int_array", [], tensor(2, dtype="i64"), value=[-1, 2])
    pairs = p.op("reshape", [x, shape], tensor(-1, 2))
    found = p.op("3.custom", [pairs], tensor(-1, 2, dtype="i64"))
    path = p.save(tmp_path, found)
    with pytest.raises(memplan.InputError, match=f"'v{found}' cannot be sized.*--size"):
        memplan.load(path, dims={"batch": 5})
    sized = registers(memplan.load(path, dims={"batch": 5}, sizes={f"v{found}": 480}))
    assert (sized[f"v{pairs}"].shape, sized[f"v{found}"].bytes) == ((15, 2), 480)


@pytest.mark.parametrize("saved", [tensor(1, 0), tensor(-1, 0), tensor(1, 2)])
def test_a_saved_shape_that_the_operands_contradict_is_corrected(tmp_path, saved):
    p = Pir()
    graph = memplan.load(p.save(tmp_path, p.op("relu", [p.data("x", tensor(1, -1))], saved)), dims={"x.1": 9})
    assert graph.registers[-1].shape == (1, 9)
    assert "wrong shape for 'output of relu#1'" in graph.notes[0]


def test_a_shape_is_not_taken_from_a_constant_that_is_changed(tmp_path):
    p = Pir()
    shape = p.op("full_int_array", [], tensor(1, dtype="i64"), value=[2])
    p.op("increment_", [shape], tensor(1, dtype="i64"))
    grown = p.op("expand", [p.data("x", tensor(1)), shape], tensor(-1))
    with pytest.raises(memplan.InputError, match="depends on the data"):
        memplan.load(p.save(tmp_path, grown))


def test_the_reserve_space_of_a_batch_norm_is_no_batch(cli, tmp_path):
    p = Pir()
    state = [p.data(name, tensor(3), persistable=True) for name in "mvsb"]
    types = (tensor(-1, 3), *[tensor(3)] * 4, tensor(-1, dtype="ui8"))
    out, mean, *_, reserve = p.op("batch_norm_", [p.data("x", tensor(-1, 3)), *state], *types)
    path = p.save(tmp_path, out)
    sized = registers(memplan.load(path, dims={"batch": 8}))
    assert (sized[f"v{out}"].bytes, sized[f"v{reserve}"].bytes, sized[f"v{mean}"].view_of) == (96, 1, "m")
    assert "1 byte each" in cli("plan", path, "--dim", "batch=8").output


def test_members_of_a_vector_live_until_its_last_use_and_count_once():
    graph = memplan.load(FOLDER / "split_concat_views_infer.json")
    split, concat = (next(task for task in graph.tasks if task.op == op) for op in ("split_with_num", "concat"))
    assert (split.writes, concat.reads) == (("v9.0", "v9.1", "v9.2"), ("v13", "v14", "v15"))
    assert memplan.plan(graph, inplace=False).summary.shared_bytes == 772


def test_only_dense_tensors_and_selected_rows_that_do_not_persist_are_shared(tmp_path):
    p = Pir()
    x = p.data("x", ROW)
    kept = p.op("relu", [x], ROW, persistable=True)
    array = p.op("create_array", [], {"#": "0.t_dtensor_array"})
    rows = p.op("embedding_sparse_grad", [kept], {"#": "1.t_selected_rows"})
    last = p.op("relu", [kept], ROW)
    sizes = {f"v{array}": 256, f"v{rows}": 256}
    plan = memplan.plan(memplan.load(p.save(tmp_path, last), sizes=sizes))
    shared = {name for name, placement in plan.placements.items() if placement.mem_shared_id != -1}
    assert shared == {"x", f"v{rows}", f"v{last}"}
    assert not any(placement.overwrites for placement in plan.placements.values())


def test_unknown_operators_have_effects_and_may_hold_on_to_an_operand(tmp_path):
    p = Pir()
    hidden = p.op("3.custom", [p.data("x", ROW)], ROW)
    summed = p.op("all_reduce", [p.op("mystery_", [hidden], ROW)], ROW)
    graph = memplan.load(p.save(tmp_path, summed))
    assert all(task.effects for task in graph.tasks)
    assert graph.tasks[-2].role == "communication"
    assert not registers(graph)[f"v{hidden}"].enable_mem_sharing


def test_a_tensor_that_is_passed_twice_is_overwritten_only_element_by_element(tmp_path):
    p = Pir()
    x, index = p.data("x", ROW), p.data("i", tensor(64, dtype="i64"))
    square = p.op("multiply", [x, x], ROW)
    shuffled = p.op("scatter", [square, index, square], ROW)
    sized = registers(memplan.load(p.save(tmp_path, shuffled)))
    assert (sized[f"v{square}"].may_overwrite, sized[f"v{shuffled}"].may_overwrite) == (("x",), ())


def test_an_output_that_is_not_a_tensor_is_accepted(tmp_path):
    p = Pir()
    halves = p.op("split_with_num", [p.data("x", ROW)], vector(tensor(32), tensor(32)))
    assert memplan.load(p.save(tmp_path, halves)).outputs == (f"v{halves}.0", f"v{halves}.1")


def branch(op, value, kind=ROW):
    block = Pir()
    return block.yielding(block.op("softmax", [block.op(op, [value], kind)], kind))


def test_a_second_if_leaves_the_first_ones_result_alone(tmp_path):
    p = Pir()
    x, flag = p.data("x", ROW), p.data("flag", FLAG)
    first, second = (p.op("if", [flag], ROW, blocks=[branch("sin", x), branch("cos", x)]) for _ in range(2))
    plan = memplan.plan(memplan.load(p.save(tmp_path, p.op("add", [first, second], ROW))))
    assert abs(plan.placements[f"v{first}"].offset - plan.placements[f"v{second}"].offset) >= 256
    assert_every_path_is_safe(plan)


def test_the_larger_branch_sizes_an_if(tmp_path):
    p = Pir()
    x, flag = p.data("x", ROW), p.data("flag", FLAG)
    result = p.op("if", [flag], tensor(-1), blocks=[branch("sin", x), branch("tile", x, tensor(128))])
    assert registers(memplan.load(p.save(tmp_path, result)))[f"v{result}"].bytes == 512


def random_loop(rng, folder):
    p, body = Pir(), Pir(ROW, ROW, ROW)
    x, flag = p.data("x", ROW), p.data("flag", FLAG)
    outer = [p.op("gelu", [x], ROW) for _ in range(3)]
    values = [*body.args, *outer]
    for _ in range(rng.randrange(8)):
        values.append(body.op(rng.choice(["add", "matmul", "add_"]), rng.choices(values, k=2), ROW))
    body.yielding(body.op("any", [rng.choice(values)], FLAG), *rng.choices(values, k=3))
    results = p.op("while", [flag, *rng.choices([x, *outer], k=3)], ROW, ROW, ROW, blocks=[body])
    return p.save(folder, p.op("matmul", rng.choices(results, k=2), ROW))


@pytest.mark.parametrize("inplace", [True, False])
def test_a_loop_keeps_what_its_next_iteration_reads(tmp_path, inplace):
    paths = (random_loop(random.Random(seed), tmp_path) for seed in range(40))
    for path in paths:
        assert_every_path_is_safe(memplan.plan(memplan.load(path), inplace=inplace, effort=0))
    assert_every_path_is_safe(memplan.plan(memplan.load(FOLDER / "control_flow_infer.json"), inplace=inplace))


def test_the_walk_notices_a_loop_that_lets_go_of_outer_values(monkeypatch):
    monkeypatch.setattr(InliningBuilder, "close_loop", lambda self, op, start, **keys: self.add_task(op))
    with pytest.raises(AssertionError, match="overwritten"):
        assert_every_path_is_safe(memplan.plan(memplan.load(FOLDER / "control_flow_infer.json")))


def test_a_loop_that_swaps_its_values_saves_one_first(tmp_path):
    p, body = Pir(), Pir(ROW, ROW)
    x, flag = p.data("x", ROW), p.data("flag", FLAG)
    results = p.op("while", [flag, x, x], ROW, ROW, blocks=[body.yielding(flag, *reversed(body.args))])
    copies = [task for task in memplan.load(p.save(tmp_path, *results)).tasks if task.op == "while.yield"]
    assert [bool(task.updates) for task in copies] == [False, True, True]


def test_a_carried_value_that_grows_is_refused(tmp_path):
    p, body = Pir(), Pir(tensor(-1))
    x, flag = p.data("x", ROW), p.data("flag", FLAG)
    twice = body.op("tile", [body.args[0]], tensor(-1), repeat_times=[2])
    path = p.save(tmp_path, p.op("while", [flag, x], tensor(-1), blocks=[body.yielding(flag, twice)]))
    with pytest.raises(memplan.InputError, match=r"changes from one iteration to the next.*--size"):
        memplan.load(path)
    sizes = {f"arg{-body.args[0]}": 4096, f"v{twice}": 4096}
    assert memplan.plan(memplan.load(path, sizes=sizes)).summary.arena_bytes >= 8192


def test_a_program_desc_loop_keeps_outer_variables(tmp_path):
    outer = [
        legacy_op("gelu", {"X": "x"}, {"Out": "scale"}),
        legacy_op("gelu", {"X": "x"}, {"Out": "h"}),
        legacy_op("while", {"X": "h scale", "Condition": "go"}, {"Out": "h last"}, sub_block=1),
        legacy_op("fetch", {"X": "h"}, {}),
    ]
    body = [
        legacy_op("matmul_v2", {"X": "h", "Y": "scale"}, {"Out": "a"}),
        legacy_op("gelu", {"X": "a"}, {"Out": "last"}),
        legacy_op("gelu", {"X": "last"}, {"Out": "b"}),
        legacy_op("assign", {"X": "b"}, {"Out": "h"}),
    ]
    shapes = {name: [8, 8] for name in ("x", "scale", "h", "last")} | {"go": [1]}
    graph = memplan.load(save_legacy(tmp_path, (shapes, outer), ({"a": [8, 8], "b": [8, 8]}, body)))
    assert {"scale", "h", "last", "go"} == set(graph.tasks[-2].reads)
    assert_every_path_is_safe(memplan.plan(graph))


def test_a_program_desc_has_its_open_dimensions_worked_out(tmp_path):
    ops = [legacy_op("reshape2", {"X": "x"}, {"Out": "y", "XShape": "s"}, shape=[-1, 2])]
    path = save_legacy(tmp_path, ({"x": [-1, 6], "y": [-1, 2], "s": [0, -1, 6]}, ops))
    assert [register.bytes for register in memplan.load(path, dims={"batch": 5}).registers] == [120, 120, 0]


def test_paddle_and_oneflow_files_are_told_apart_however_they_are_cut():
    ours = content(FOLDER / "lenet_infer_legacy.pdmodel")
    theirs = content(next((SAMPLES / "oneflow").glob("*.pb.gz")))
    for length in (5, 6, 7, 20, 1000):
        assert detect(ours[:length]).title == "a Paddle program"
        assert "OneFlow" in detect(theirs[:length]).title
    assert detect(json.dumps({"name": "base_code", "registers": []}).encode()).title == "memplan JSON"


@pytest.mark.parametrize("name", ["control_flow_infer.json", "lenet_infer_legacy.pdmodel"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name):
    data, rng, path = content(FOLDER / name), random.Random(0), tmp_path / name
    for length in range(20, len(data) // 2, 397):
        path.write_bytes(data[:length])
        with pytest.raises(memplan.InputError, match="cut off"):
            memplan.load(path)
    refused = 0
    for _ in range(150):
        path.write_bytes(mutated_bytes(rng, data))
        try:
            memplan.load(path)
        except memplan.InputError:
            refused += 1
    assert refused
