import json
import random
import zipfile

import pytest

import memplan
from memplan.formats.torch.layouts import TensorLayout
from memplan.formats.torch.symbols import evaluate
from mutations import mutated_archive
from places import SAMPLES
from region_walks import assert_every_path_is_safe

VIEWS, LOOP = SAMPLES / "torch" / "tiny_views.pt2", SAMPLES / "torch" / "branches_and_loop.pt2"


def model_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(f"{path.stem}/models/model.json"))


def saved(folder, model, member="any/models/model.json"):
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        archive.writestr(member, json.dumps(model))
    return folder / "model.pt2"


def registers(graph):
    return {register.id: register for register in graph.registers}


def test_storages_are_those_that_torch_has():
    graph = memplan.load(VIEWS)
    uses = {r.id: [] for r in graph.registers if r.view_of is None and not r.external}
    for step, task in enumerate(graph.tasks):
        for name in task.reads + task.writes:
            uses.get(registers(graph)[name].view_of or name, []).append(step)
    found = {
        name: (steps[0], len(graph.tasks) if name in graph.outputs else steps[-1] + 1, registers(graph)[name].bytes)
        for name, steps in uses.items()
    }
    assert found == {
        "x": (0, 1, 128),
        "conv2d": (0, 8, 256),
        "reshape": (6, 13, 256),
        "add": (7, 11, 128),
        "add_1": (10, 12, 128),
        "linear": (11, 13, 12),
        "getitem_2": (12, 13, 4),
        "getitem_3": (12, 13, 8),
    }
    assert memplan.plan(graph, inplace=False).summary.arena_bytes == 640


def test_mutation_layers_and_the_names_of_weights():
    graph = memplan.load(VIEWS)
    assert [task.updates for task in graph.tasks if task.updates] == [("conv2d",), ("b_calls",)]
    assert [task.layer for task in graph.tasks if task.layer] == ["c", "l"]
    assert registers(graph)["p_c_weight"].name == "c.weight"
    assert registers(graph)["getitem_1"].view_offset == 128


@pytest.mark.parametrize("options", [[], ["--mode", "blocks"], ["--execution", "dataflow"]], ids=str)
def test_a_saved_plan_verifies(cli, tmp_path, options):
    for model in ([VIEWS], [LOOP, "--dim", "batch=3"]):
        assert cli("plan", *model, *options, "--effort", "0", "-o", tmp_path / "plan.json").exit_code == 0
        assert cli("verify", tmp_path / "plan.json").exit_code == 0


@pytest.mark.parametrize("inplace", [True, False])
def test_two_conds_and_a_loop_are_safe_on_every_path(inplace):
    assert_every_path_is_safe(memplan.plan(memplan.load(LOOP, dims={"batch": 3}), inplace=inplace, effort=0))


def test_outputs_that_are_not_tensors_are_accepted():
    assert len(model_of(LOOP)["graph_module"]["signature"]["output_specs"]) == 3
    assert len(memplan.load(LOOP, dims={"batch": 3}).outputs) == 1


def test_a_symbol_is_bound_by_the_user_and_never_by_its_hint():
    (symbol,) = model_of(LOOP)["range_constraints"]
    with pytest.raises(memplan.InputError, match=f"'x' cannot be sized.*--dim {symbol}=N or --shape x=Nx8"):
        memplan.load(LOOP)
    for way in ({"dims": {symbol: 5}}, {"dims": {"batch": 5}}, {"dims": {"x.0": 5}}, {"shapes": {"x": (5, 8)}}):
        graph = memplan.load(LOOP, **way)
        assert registers(graph)[graph.outputs[0]].shape == (80,)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({"dims": {"batch": 65}}, "64 at most"),
        ({"dims": {"length": 1}}, "no dimension 'length'"),
        ({"shapes": {"x": (5, 9)}}, "'x.1' cannot be 9"),
        ({"shapes": {"x": (5,)}}, "2 dimensions"),
        ({"shapes": {"x": (5, 8)}, "dims": {"batch": 4}}, "cannot be"),
    ],
)
def test_a_binding_that_the_program_does_not_allow_is_refused(bindings, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.load(LOOP, **bindings)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Add(Mul(Integer(2), Symbol('s1', positive=True, integer=True)), Integer(-1))", 13),
        ("FloorDiv(Add(Symbol('s1'), Integer(1)), Integer(2))", 4),
        ("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1'))))", 10),
        ("Max(1, s1**2 - (s1//2))", 46),
    ],
)
def test_sizes_are_worked_out(text, value):
    assert evaluate({"as_expr": {"expr_str": text}}, {"s1": 7}) == value


@pytest.mark.parametrize(
    "text", ["print(1)", "s1.real", "9**9**9", "1//0", "Rational(1, 2)", "(" * 999, "Max('a', 'b')"]
)
def test_a_size_that_is_not_whole_arithmetic_is_refused(text, capsys):
    with pytest.raises(memplan.InputError):
        evaluate({"as_expr": {"expr_str": text}}, {"s1": 7})
    assert not capsys.readouterr().out


def test_a_reshape_is_a_view_only_within_runs_of_evenly_spaced_elements():
    sliced = TensorLayout((2, 4, 3), (24, 6, 1), 0, "float32", "default")
    assert [sliced.can_be_viewed_as(shape) for shape in ((8, 3), (4, 2, 1, 3), (2, 12), (24,))] == [1, 1, 0, 0]


def test_a_transposed_operand_is_not_overwritten(tmp_path):
    model = model_of(VIEWS)
    assert "reshape_1" in registers(memplan.load(VIEWS))["add_1"].may_overwrite
    model["graph_module"]["graph"]["tensor_values"]["add"]["strides"] = [{"as_int": n} for n in (32, 16, 1, 4)]
    assert registers(memplan.load(saved(tmp_path, model)))["add"].may_overwrite == ()


def test_a_custom_operator_may_change_its_operands(tmp_path):
    model = model_of(VIEWS)
    model["graph_module"]["graph"]["nodes"][0]["target"] = "torch.ops.mine.conv.default"
    graph = memplan.load(saved(tmp_path, model))
    assert graph.tasks[0].effects and "x" in graph.tasks[0].updates and "x" in graph.outputs


def test_a_checkpoint_is_refused_unopened(cli, tmp_path):
    result = cli("plan", saved(tmp_path, {}, "model/data.pkl"))
    assert result.exit_code == 2 and "torch.export.save" in result.output


def test_a_damaged_archive_is_read_or_refused_and_never_crashes(tmp_path):
    (tmp_path / "cut.pt2").write_bytes(VIEWS.read_bytes()[:9000])
    with pytest.raises(memplan.InputError, match="cut off"):
        memplan.load(tmp_path / "cut.pt2")
    rng, refused = random.Random(0), 0
    for _ in range(200):
        (tmp_path / "damaged.pt2").write_bytes(mutated_archive(rng, LOOP.read_bytes()))
        try:
            memplan.load(tmp_path / "damaged.pt2", dims={"batch": 2})
        except memplan.InputError:
            refused += 1
    assert refused
